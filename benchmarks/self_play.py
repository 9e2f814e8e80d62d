"""Measures docs/findings/self-play.md, and writes each result as a table of the players.

    python benchmarks/self_play.py battle|pursuit|hosted [--seeds 0 1 2 3 4] [--out DIR]

Finished runs in --runs are used again. Each run's own CPU time is kept in its folder.
"""

import argparse
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import battle_hunt
import coplay
from coplay.battles import TACTICS, play_episodes
from coplay.steps import Policy
from coplay.teams import TeamView
from coplay_learner import load_policy
from coplay_learner.config import sources
from coplay_learner.config.schema import parse_config
from coplay_learner.store.folder import RunFolder
from coplay_learner.teams.scripts import scripted_policy
from coplay_learner.training import lifecycle
from results import Row, write

EVALUATION_SEED = 20_000
BATTLES, CROSS_GAMES, CHASES = 512, 64, 8192
HOSTED = {"tag": "mpe2.simple_tag_v4", "adversary": "mpe2.simple_adversary_v3"}
HOSTED_SETTINGS = {
    "steps": 160_000,
    "env": {"num_envs": 32, "teams": ["adversary", "agent"]},
    "eval": {"every": 160_000, "episodes": 512, "num_envs": 32, "greedy": False},
    "algorithm": {
        "rollout_steps": 25,
        "minibatch_size": 400,
        "learning_rate": 3e-3,
        "gamma": 0.9,
        "normalize_values": True,
    },
}


def cpu_seconds() -> float:
    """Returns the CPU time of this process and of its private server."""
    children = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in children)


def train(client: coplay.Client, folder: Path, values: Mapping[str, Any], seed: int) -> Row:
    """Trains a run unless it has finished, and returns the columns that describe it."""
    run, cost = RunFolder(folder), folder / "cpu_seconds.txt"
    if not cost.is_file():
        start = cpu_seconds()
        lifecycle.train(parse_config({**values, "seed": seed}), run, client)
        cost.write_text(f"{cpu_seconds() - start:.0f}")
    return {"seed": seed, "steps": run.rows()[-1]["steps"], "cpu_seconds": cost.read_text()}


def script(name: str, spec: coplay.Spec) -> Policy:
    return scripted_policy(name, spec, np.random.default_rng(0))


def against_the_scripted_enemy(client: coplay.Client, policy: Policy) -> Row:
    with client.make("battle-2s3z", BATTLES, EVALUATION_SEED, autoreset=False) as env:
        results = play_episodes(env, policy)
    return {key: results[key].mean() for key in ("won", "return", "length")}


def against_its_history(client: coplay.Client, run: Path) -> Iterator[Row]:
    """Plays the latest policy against each earlier one, on both sides, with sampled actions."""
    kept = [entry.steps for entry in RunFolder(run).policies.entries()]
    with client.make("battle-2s3z", CROSS_GAMES, 0, autoreset=False, opponent="agents") as env:
        for steps in kept[:-1]:
            won = lost = 0
            for own, other in (("allies", "enemies"), ("enemies", "allies")):
                env.reset(seed=EVALUATION_SEED + steps)
                latest = load_policy(run, team=own, seed=1)
                earlier = load_policy(run, team=other, seed=2, checkpoint=steps)
                results = play_episodes(env, {own: latest, other: earlier})
                won += int(results[f"won/{own}"].sum())
                lost += int(results[f"won/{other}"].sum())
            drawn = 2 * CROSS_GAMES - won - lost
            yield {"earlier_steps": steps, "won": won, "drawn": drawn, "lost": lost}


def battle(client: coplay.Client, runs: Path, seeds: Sequence[int]) -> dict[str, list[Row]]:
    spec = client.describe("battle-2s3z")
    rows, history = [], []
    for seed in seeds:
        run = runs / f"battle-{seed}"
        row = {"player": "battle-selfplay"}
        row |= train(client, run, sources.read_run("battle-selfplay"), seed)
        watcher = battle_hunt.Watcher(spec, load_policy(run, spec=spec))
        row |= against_the_scripted_enemy(client, watcher)
        sampled = against_the_scripted_enemy(client, load_policy(run, spec=spec, seed=0))
        blind = against_the_scripted_enemy(client, battle_hunt.open_loop(watcher.counts))
        row |= {"sampled_won": sampled["won"], "open_loop_won": blind["won"]}
        rows.append(row | {"idle": watcher.idle_share})
        history += [{"seed": seed, **games} for games in against_its_history(client, run)]
        battle_hunt.film(client, spec, load_policy(run, spec=spec), run / "film.png")
        print(rows[-1], flush=True)
    for name in ("random", *TACTICS):
        rows.append({"player": name, **against_the_scripted_enemy(client, script(name, spec))})
    return {"battle": rows, "battle-history": history}


def pursuit(client: coplay.Client, runs: Path, seeds: Sequence[int]) -> dict[str, list[Row]]:
    """Sets each kind of prey against the pursuit-ppo team of each seed, from the same starts."""
    rows = []
    for seed in seeds:
        predators, self_play = runs / f"pursuit-ppo-{seed}", runs / f"pursuit-{seed}"
        train(client, predators, sources.read_run("pursuit-ppo"), seed)
        row = train(client, self_play, sources.read_run("pursuit-selfplay"), seed)
        spec = client.describe("pursuit-3v1", prey="agents")
        view = TeamView(spec, "prey").spec
        players: dict[str, Policy] = {
            "learnt": load_policy(self_play, team="prey"),
            "flee": script("flee", view),
            "random": script("random", view),
            "constant": lambda step: np.ones((*step.alive.shape, 2), np.float32),
        }
        for name, prey in players.items():
            with client.make(spec.name, CHASES, EVALUATION_SEED, prey="agents") as env:
                results = play_episodes(env, {"predators": load_policy(predators), "prey": prey})
            row[f"{name}_escaped"] = results["won/prey"].mean()
        rows.append(row)
        print(row, flush=True)
    return {"pursuit": rows}


def hosted(client: coplay.Client, runs: Path, seeds: Sequence[int]) -> dict[str, list[Row]]:
    """Trains each game's adversaries against random agents. An untrained policy is random too."""
    rows = []
    for name in HOSTED:
        values = sources.override(
            HOSTED_SETTINGS, {"env.name": name, "teams.agent.player": "random"}
        )
        for seed in seeds:
            run = runs / f"{name}-{seed}"
            row = {"game": HOSTED[name], **train(client, run, values, seed)}
            first, *_, last = RunFolder(run).rows()
            for team in ("adversary", "agent"):
                row[f"{team}_before"] = first[f"eval/return/{team}"]
                row[f"{team}_after"] = last[f"eval/return/{team}"]
            rows.append(row)
            print(row, flush=True)
    return {"hosted": rows}


MEASUREMENTS: dict[str, Callable[..., dict[str, list[Row]]]] = {
    "battle": battle,
    "pursuit": pursuit,
    "hosted": hosted,
}


def rounded(row: Row) -> Row:
    return {key: round(it, 3) if isinstance(it, float) else it for key, it in row.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=MEASUREMENTS)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--runs", type=Path, default=Path("runs/self-play"))
    parser.add_argument("--out", type=Path, default=Path("docs/results/teams"))
    arguments = parser.parse_args()
    games = HOSTED if arguments.measurement == "hosted" else {}
    with coplay.connect(timeout=600, pettingzoo=games) as client:
        tables = MEASUREMENTS[arguments.measurement](client, arguments.runs, arguments.seeds)
    for name, rows in tables.items():
        write(arguments.out / f"{name}.csv", [rounded(row) for row in rows])


if __name__ == "__main__":
    main()
