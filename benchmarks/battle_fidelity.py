"""Compares the battles with the real game: python benchmarks/battle_fidelity.py RECORDINGS

RECORDINGS is a folder of replays, episodes and policies from the game, in the formats that
docs/findings/battles.md gives. Change the engine by what `replays` shows. The win rates of
`policies` are the test of the result, and stop being one if a rule is chosen by them.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import coplay
from battle_floors import SEED, measure, random_play
from battle_recordings import read_episodes, read_replays, replay_files
from battle_replays import compare, start_battle
from coplay_learner.policies.importing.pymarl import pymarl_policy
from results import Row, read, report

PARTS = ("replays", "policies", "random")
LOGS = Path(__file__).parent.parent / "docs/results/battles/logged-random-play.csv"


def replays(folder: Path, seed: int) -> Iterator[Row]:
    """Yields how far the engine strays from each map's recordings under their orders."""
    recordings = [
        (name, "replays", read_replays(paths, start_battle(name, 1)))
        for name, paths in replay_files(folder)
    ]
    for path in sorted(folder.glob("*-episodes.npz")):
        name = path.name.removesuffix("-episodes.npz")
        recordings.append((name, "states", read_episodes(path, start_battle(name, 1))))
    for name, kind, recording in recordings:
        for figures in compare(name, recording, seed):
            yield {"map": name, "from": kind, "episodes": len(recording.lengths), **figures}


def policies(client: coplay.Client, folder: Path, episodes: int, seed: int) -> Iterator[Row]:
    """Yields the score of each policy that has one on the game, beside its score here."""
    for entry in read(folder / "policies.csv"):
        if not entry["game_won"]:
            continue
        name = f"battle-{entry['map']}"
        with client.make(name, episodes, seed, autoreset=False, pay_regeneration=True) as env:
            weights = np.load(folder / "policies" / f"{entry['policy']}.npz")
            figures = measure(env, pymarl_policy(weights, env.spec))
        yield {
            **{key: entry[key] for key in ("policy", "map", "own_log")},
            **{key: entry[key] for key in ("game_won", "game_return", "game_steps")},
            **{key: figures[key] for key in ("episodes", "won", "return", "length")},
            **{key: entry[key] for key in ("repository", "commit")},
        }


def print_gaps(scores: list[dict[str, str]]) -> None:
    by_map = defaultdict(list)
    for score in scores:
        for name in (score["map"], "all"):
            by_map[name].append((float(score["game_won"]), float(score["won"])))
    print(f"{'map':14} policies  game  here  mean gap of a policy")
    for name in sorted(by_map, key=lambda name: name == "all"):
        game, here = np.transpose(by_map[name])
        gap = np.abs(here - game).mean()
        print(f"{name:14} {len(game):8}  {game.mean():.2f}  {here.mean():.2f}  {gap:.3f}")


def random_beside_logs(client: coplay.Client) -> Iterator[Row]:
    """Yields random play's return and length, and their ratios to those logged on the game."""
    for logged in read(LOGS):
        figures = random_play(client, logged["map"])
        row: Row = {"map": logged["map"]}
        for key in ("return", "length"):
            row |= {key: figures[key], f"{key}_ratio": round(figures[key] / float(logged[key]), 2)}
        yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("--only", choices=PARTS, help="the one part to run")
    parser.add_argument("--episodes", type=int, default=256, help="for each policy")
    parser.add_argument("--seed", type=int, default=SEED, help="of the replays and the policies")
    parser.add_argument("--out", type=Path, default=Path("runs/battles"))
    arguments = parser.parse_args()
    folder, out = arguments.recordings, arguments.out
    parts = [arguments.only] if arguments.only else PARTS
    if not folder.is_dir():
        parser.error(f"{folder} is not a folder")
    if "replays" in parts:
        report(out / "replays.csv", replays(folder, arguments.seed))
    if "random" in parts:
        with coplay.connect(timeout=600) as client:
            report(out / "random.csv", random_beside_logs(client))
    if "policies" in parts:
        torch.set_num_threads(1)
        with coplay.connect(timeout=600) as client:
            scores = policies(client, folder, arguments.episodes, arguments.seed)
            report(out / "policies.csv", scores)
        print_gaps(read(out / "policies.csv"))


if __name__ == "__main__":
    main()
