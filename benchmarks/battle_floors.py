"""Measures what needs no training on the battles: python benchmarks/battle_floors.py [--out DIR]

floors.csv has random play and the scripted teams on every scenario.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import coplay
from coplay.battles import TACTICS, ScriptedTeam, play_episodes
from coplay.steps import Policy
from coplay_server.envs.battle.scenarios import SCENARIOS
from results import Row, report

SEED = 0
RANDOM_EPISODES, EPISODES = 1024, 256


def measure(env: coplay.RemoteEnv, policy: Policy) -> Row:
    """Returns the means over one episode of each copy."""
    results = play_episodes(env, policy)
    keys = ("won", "return", "length", "dead_allies")
    means = {key: round(float(results[key].mean()), 3) for key in keys}
    spreads = {f"{key}_std": round(float(results[key].std()), 3) for key in ("return", "length")}
    timed_out = round(float(np.mean(results["length"] == env.spec.max_episode_steps)), 3)
    return {"episodes": env.num_envs, **means, **spreads, "timed_out": timed_out}


def random_play(client: coplay.Client, scenario: str) -> Row:
    """Measures random play. SMAC's maps pay for regeneration, as in the real game's logs."""
    options = {"pay_regeneration": "unit_weights" not in SCENARIOS[scenario]}
    name = f"battle-{scenario}"
    with client.make(name, RANDOM_EPISODES, SEED, autoreset=False, options=options) as env:
        return measure(env, lambda _: env.sample_actions())


def floors(client: coplay.Client) -> Iterator[Row]:
    for scenario in SCENARIOS:
        yield {"scenario": scenario, "policy": "random", **random_play(client, scenario)}
        for tactic in TACTICS:
            with client.make(f"battle-{scenario}", EPISODES, SEED, autoreset=False) as env:
                team = ScriptedTeam(env.spec, tactic)
                yield {"scenario": scenario, "policy": tactic, **measure(env, team)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/battles"))
    out = parser.parse_args().out
    with coplay.connect(timeout=600) as client:
        report(out / "floors.csv", floors(client))


if __name__ == "__main__":
    main()
