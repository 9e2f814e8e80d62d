"""The benchmark that replays the game's recordings, on a replay that is worked out on paper."""

import csv
import json
import subprocess
import sys

import pytest

from support import ROOT

UNITS = [
    *(["Marine_RL", 1, 9, y] for y in (16, 15, 16)),
    *(["Marine", 2, 23, y] for y in (16, 15, 16)),
]


def episode(second_start):
    """Marine 2 starts at (9.6885, 16), goes north twice, and dies in the second step."""
    orders = [[0, 2, "move", -1, 9.6885, 18], [8, 2, "move", -1, 9.6885, second_start + 2]]
    return {"units": UNITS, "orders": orders, "deaths": [[12, 2, 3, 9, 17]], "places": []}


@pytest.mark.slow
def test_a_replay_is_compared_by_places_damage_and_killers(tmp_path):
    """A step takes it to y = 17.125, so the second episode is off by half a cell."""
    (tmp_path / "replays").mkdir()
    replay = {"episodes": [episode(17.125), episode(16.625)]}
    (tmp_path / "replays/3m_example.json").write_text(json.dumps(replay))
    script = ROOT / "benchmarks/battle_fidelity.py"
    command = [sys.executable, script, tmp_path, "--only", "replays", "--out", tmp_path]
    subprocess.run(command, check=True)

    with (tmp_path / "replays.csv").open() as file:
        allies, _ = csv.DictReader(file)
    assert float(allies["place_error"]) == pytest.approx(0.25, abs=1e-3)
    assert float(allies["place_spread"]) == 0
    assert float(allies["damage_at_death"]) == float(allies["same_killer"]) == 0
