"""Measures how soon sampled play wins, for Coplay's presets and for JaxMARL's MAPPO on SMAX.

A second is processor time on one core, with the server's, and without start-up or compiling.
"""

import argparse
import itertools
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from learners import Learner
from results import Row, report
from serving import server

LEVEL = 0.9


def own_runs(name: str, seeds: list[int], limit: float) -> Iterator[Row]:
    with server() as (address, server_id):
        learner = Learner(address, server_id)
        for preset in ("battle-entity", "battle-ppo"):
            learner.start(preset, {"env.name": f"battle-{name}"})
            learner.rate(1)
            for seed in seeds:
                learner.start(preset, {"env.name": f"battle-{name}", "seed": seed})
                yield {"learner": preset, "seed": seed, **learner.train_to(LEVEL, limit)}


def peer_runs(
    python: str, checkout: str, name: str, seeds: list[int], limit: float
) -> Iterator[Row]:
    for seed in seeds:
        command = [python, str(Path(__file__).parent / "mappo.py"), checkout, name, str(seed)]
        settings = os.environ | {"JAX_PLATFORMS": "cpu"}
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=settings) as peer:
            assert peer.stdout is not None
            updates = (line.split()[1:] for line in peer.stdout if line.startswith("update"))
            for update in updates:
                seconds, steps, won = map(float, update)
                if won >= LEVEL or seconds >= limit:
                    peer.kill()
                    break
            else:
                raise SystemExit("JaxMARL's MAPPO has ended before the limit, without the win rate")
        result = {"seconds": round(seconds, 1), "steps": int(steps), "won": round(won, 3)}
        yield {"learner": "JaxMARL's MAPPO", "seed": seed, **result}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", nargs=2, metavar=("PYTHON", "JAXMARL_CHECKOUT"))
    parser.add_argument("--map", default="2s3z")
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2])
    parser.add_argument("--peer-seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--limit", type=float, default=1200, help="the seconds of the longest run")
    parser.add_argument("--out", type=Path, default=Path("runs/bench"))
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    runs = own_runs(arguments.map, arguments.seeds, arguments.limit)
    if arguments.peer:
        python, checkout = arguments.peer
        peer = peer_runs(python, checkout, arguments.map, arguments.peer_seeds, arguments.limit)
        runs = itertools.chain(runs, peer)
    rows = (row | {"steps_a_second": round(row["steps"] / row["seconds"])} for row in runs)
    report(arguments.out / "time_to_win.csv", rows)


if __name__ == "__main__":
    main()
