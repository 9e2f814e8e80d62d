"""Configs that mix features at random. Each is refused before it trains, or keeps every promise.

`COMBINATIONS=300 pytest -m long tests/learner/training/test_combinations.py` draws that many.
"""

import functools
import json
import os
import random

import pytest

import coplay
from coplay.errors import CoplayError
from coplay_learner.training.workers.launching import local_group
from support import ROOT, Server, config_for, logged, stop_after, train

GAMES = {
    "battle": {
        "env": {"name": "battle-3m", "options": {"max_steps": 8}},
        "other": {"env.name": "battle-5m_vs_6m"},
        "opposed": {"env.options.opponent": "agents"},
        "rival": ("enemies", "focus"),
        "algorithms": ["ppo", "ippo", "decomposed", "decomposed-total", "vdn", "qmix"],
    },
    "battle as entities": {
        "env": {"name": "battle-3m", "options": {"max_steps": 8, "observation": "entities"}},
        "other": {"env.name": "battle-2s3z"},
        "opposed": {"env.options.opponent": "agents"},
        "rival": ("enemies", "focus"),
        "schedule": {"enemy_health": {"start": 0.1, "steps": 200, "win_rate": 0.1}},
        "algorithms": ["ppo", "ippo", "vdn"],
    },
    "pursuit": {
        "env": {"name": "pursuit-3v1", "options": {"max_steps": 7}},
        "other": {"env.name": "pursuit-4v2"},
        "opposed": {"env.options.prey": "agents"},
        "rival": ("prey", "flee"),
        "schedule": {"capture_radius": {"start": 0.5, "steps": 200}},
        "algorithms": ["ppo", "decomposed", "ige", "maddpg", "iddpg"],
    },
    "public goods": {
        "env": {"name": "public-goods", "options": {"agents": 4, "rounds": 3}},
        "other": {"env.options.agents": 6},
        "schedule": {"multiplier": {"start": 9, "steps": 200}},
        "algorithms": ["ppo", "grouped-ppo", "vdn", "changed_ppo:CuriousPPO"],
    },
    "hosted": {
        "env": {"name": "tug", "options": {"friendly": True}},
        "other": {"name": "again"},
        "opposed": {"env.teams": {"red": ["red_*"], "blue": ["blue_*"]}},
        "rival": ("blue", "random"),
        "algorithms": ["ppo", "ippo", "vdn"],
    },
}
REPLAY = {"warmup_steps": 16, "batch_size": 4, "replay_size": 100}


def draw(seed):
    """Returns a config's changes. Each feature has its own chance, whatever the others are."""
    rng = random.Random(seed)
    game = GAMES[rng.choice(list(GAMES))]
    name = rng.choice(game["algorithms"])
    has_replay = name in ("vdn", "qmix", "ige", "maddpg", "iddpg")
    algorithm = {"name": name, "hidden": [6, 6]} | (REPLAY if has_replay else {"rollout_steps": 3})
    changes = {"seed": seed, "steps": 160, "env": game["env"], "env.num_envs": 8}
    changes |= {"eval": {"every": 64, "episodes": 3, "greedy": rng.random() < 0.5}}
    changes["algorithm"] = algorithm
    other = {key: value for key, value in game["other"].items() if key != "name"}
    features = [
        (0.25, {"algorithm.recurrent": True}),
        (0.15, {"algorithm.share_weights": False}),
        (0.25, {"env.batches": 2}),
        (0.08, {"workers": 2}),
        (0.3, {"env.schedule": game.get("schedule", {})}),
        (0.3, {"tasks": [{"weight": 3}, game["other"]]}),
        (0.2, {"eval.tasks": [other]}),
        (0.3, {"curriculum.stages": [other, {}], "curriculum.set.steps": 48}),
        (0.5, {"curriculum.method": "warm"}),
        (0.2, {"curriculum.target_distillation": 0.5}),
        (0.3, {"curriculum.active_tasks": 1}),
        (0.03, {"seats.guests": ["enemies"]}),
    ]
    if "opposed" in game and rng.random() < 0.35:
        team, script = game["rival"]
        features = [(chance / 2, keys) for chance, keys in features]
        features += [
            (1, game["opposed"]),
            (0.4, {f"teams.{team}.player": rng.choice([script, "mirror"])}),
            (0.5, {"pool": {"share": 0.5, "every": 40}}),
            (0.4, {"eval.opponents.fixed.player": script}),
        ]
    for chance, keys in features:
        if rng.random() < chance:
            changes |= keys
    return changes, rng.randrange(2, 19)


@pytest.fixture(scope="module")
def host():
    with Server(
        "--pettingzoo=tug=tug:SavedTug", environment={"PYTHONPATH": str(ROOT / "tests")}
    ) as server:
        yield server


def check(seed, host, command, tmp_path):
    """Returns whether the drawn config trains."""

    def run(folder, preset, changes, **settings):
        config = config_for(preset, changes)
        connect = functools.partial(coplay.connect, host.address, timeout=120)
        with local_group(config, connect, 120), connect() as client:
            return train(client, tmp_path / folder, preset, changes, **settings)

    changes, stop = draw(seed)
    try:
        stopped = run("broken", None, changes, should_stop=stop_after(stop))
    except CoplayError:
        assert not (tmp_path / "broken").exists(), "it was refused only after it had begun"
        return False
    resumed = stopped or run("broken", None, changes, resume=True)
    rerun = run("whole", str(tmp_path / "broken/config.toml"), {})
    assert rerun["weights_sha256"] == resumed["weights_sha256"]
    assert logged(tmp_path / "whole") == logged(tmp_path / "broken")
    code = f"--set=algorithm.name={changes['algorithm']['name']}"
    status, printed = command("eval", tmp_path / "broken", code, "--server", host.address)
    assert status == 0
    assert json.loads(printed).items() >= (resumed["eval"] | {"task": resumed["task"]}).items()
    return True


@pytest.fixture(autouse=True)
def examples(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")


@pytest.mark.slow
def test_a_few(host, command, tmp_path):
    trained = [check(seed, host, command, tmp_path / str(seed)) for seed in range(8)]
    assert sum(trained) >= 3


@pytest.mark.long
@pytest.mark.parametrize("seed", range(8, int(os.environ.get("COMBINATIONS", 32))))
def test_many(host, command, tmp_path, seed):
    if not check(seed, host, command, tmp_path):
        pytest.skip("it is refused before it trains")
