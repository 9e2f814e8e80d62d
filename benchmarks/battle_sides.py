"""Measures whether even battles are even: python benchmarks/battle_sides.py [--out FILE]

One policy plays both sides of each, with `opponent="agents"`.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import binomtest

import coplay
from coplay.battles import ScriptedTeam, play_episodes
from coplay.teams import TeamView, join_actions
from coplay.tensors import Array
from results import Row, report

SEED = 100
GAMES, BATCH = 10_000, 1000
NOISE = 0.1
"""The chance that a random legal action replaces the script's."""

_WALL, _FLOOR = "." * 32, "." * 12 + "#" * 8 + "." * 12
PEN: dict[str, Any] = {
    "ground": [_WALL] * 12 + [_FLOOR] * 8 + [_WALL] * 12,
    "ally_start": [[14, 16]],
    "enemy_start": [[18, 16]],
    "max_steps": 1000,
}
"""On the usual grounds, two random teams hardly ever meet. Here they fight to the end."""


def play(env: coplay.RemoteEnv, noise: float, seed: int) -> Array:
    """Returns each side's wins in one game of every copy, under "focus" with this much noise."""
    views = [TeamView(env.spec, team) for team in env.spec.opposing_teams]
    scripts = {view: ScriptedTeam(view.spec, "focus") for view in views}
    rng = np.random.default_rng(seed)

    def policy(step: coplay.Step) -> Array:
        random = np.asarray(env.sample_actions())
        if noise == 1:
            return random
        scripted = {view.team: script(view.step(step)) for view, script in scripts.items()}
        joined = np.asarray(join_actions(env.spec, scripted))
        return np.where(rng.random(random.shape) < noise, random, joined)

    results = play_episodes(env, policy)
    return np.array([results[f"won/{view.team}"].sum() for view in views], int)


def measure(client: coplay.Client, scenario: str, policy: str, games: int, seed: int) -> Row:
    """Plays "scripted" or "random" games. `p` is that of a binomial test for equal chances."""
    noise, options = (1.0, PEN) if policy == "random" else (NOISE, {})
    options = {**options, "opponent": "agents"}
    wins = np.zeros(2, int)
    for first in range(0, games, BATCH):
        copies, name = min(BATCH, games - first), f"battle-{scenario}"
        with client.make(name, copies, seed + first, autoreset=False, options=options) as env:
            wins += play(env, noise, seed + first)
    allies, enemies = wins.tolist()
    return {
        "scenario": scenario,
        "policy": policy,
        "games": games,
        "allies_won": allies,
        "enemies_won": enemies,
        "p": round(binomtest(allies, allies + enemies).pvalue, 3),
    }


def rows(client: coplay.Client) -> Iterator[Row]:
    for scenario in ("3m", "8m", "2s3z"):
        for policy in ("scripted", "random"):
            yield measure(client, scenario, policy, GAMES, SEED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/battles/sides.csv"))
    out = parser.parse_args().out
    with coplay.connect(timeout=600) as client:
        report(out, rows(client))


if __name__ == "__main__":
    main()
