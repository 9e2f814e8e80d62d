"""Two workers on two cores, beside one on one. It needs Linux and two idle cores.

Each worker shares its core with its own server. Only training is timed, and not start-up,
evaluations or checkpoints. Each run goes on until its mean win rate passes a level.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import coplay
from coplay_learner.config.schema import RunConfig
from coplay_learner.store.folder import RunFolder
from coplay_learner.training import lifecycle, loop
from coplay_learner.training.workers import launching
from coplay_learner.training.workers.barrier import Counts
from learners import read_preset
from results import Row, report

RUNS: dict[str, tuple[float, dict[str, Any]]] = {
    "battle-generalist": (0.5, {"eval": {"every": 250_000, "episodes": 16}}),
    "battle-ppo": (0.9, {"env.name": "battle-8m", "eval.every": 100_000, "eval.greedy": False}),
}
"""For each preset, the win rate to reach, and the changes to its config."""


class Stopwatch(loop.Watcher):
    """Notes the seconds of training, the steps and the win rate at each evaluation."""

    def __init__(self) -> None:
        self.curve: list[tuple[float, float, float]] = []
        self._seconds = self._mark = 0.0

    def on_counts(self, counts: Counts) -> None:
        self._mark = time.perf_counter()

    def on_step(self, steps: int) -> None:
        before, self._mark = self._mark, time.perf_counter()
        self._seconds += self._mark - before

    def on_row(self, row: Row) -> None:
        self.curve.append((self._seconds, row["steps"], row["eval/won"]))
        self._mark = time.perf_counter()


def timed_run(config: RunConfig, level: float) -> Row:
    """Trains as `coplay train --workers N` does when it is given exactly N cores."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[: config.workers])
    stopwatch = Stopwatch()
    curve = stopwatch.curve
    with (
        tempfile.TemporaryDirectory() as folder,
        launching.local_group(config, coplay.connect, timeout=120),
        coplay.connect(timeout=120) as client,
    ):
        lifecycle.train(
            config,
            RunFolder(Path(folder)),
            client,
            watchers=[stopwatch],
            should_stop=lambda: bool(curve) and curve[-1][2] >= level,
        )
    os.sched_setaffinity(0, cores)
    passed = next(place for place, (_, _, won) in enumerate(curve) if won >= level)
    seconds, steps, won = zip(*curve[passed - 1 : passed + 1], strict=True)
    return {
        "steps_a_second": round(steps[1] / seconds[1]),
        "level": level,
        "steps_to_level": int(round(np.interp(level, won, steps), -3)),
        "seconds_to_level": round(float(np.interp(level, won, seconds)), 1),
    }


def runs(presets: list[str], seeds: list[int]) -> Iterator[Row]:
    for preset in presets:
        level, changes = RUNS[preset]
        config = read_preset(preset, changes)
        for seed in seeds:
            for workers in (1, 2):
                run = {"preset": preset, "seed": seed, "workers": workers}
                yield run | timed_run(config.changed({"seed": seed, "workers": workers}), level)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presets", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[2])
    parser.add_argument("--out", type=Path, default=Path("runs/bench"))
    arguments = parser.parse_args()
    if len(os.sched_getaffinity(0)) < 2:
        sys.exit("this benchmark needs two cores")
    report(arguments.out / "workers.csv", runs(arguments.presets, arguments.seeds))


if __name__ == "__main__":
    main()
