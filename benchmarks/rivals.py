"""Measures Coplay beside its peers, in one run: rivals.py PEERS_PYTHON [--only WORD]"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from coplay_learner.reports import plotting
from results import Row, write

HERE = Path(__file__).parent
PEERS = ("jaxmarl-tag", "jaxmarl-smax", "jaxmarl-smacv2", "jaxmarl-corridor", "mpe2", "benchmarl")
SECONDS, REPEATS = 0.5, 9


class Race(NamedTuple):
    label: str
    ours: str
    theirs: str
    copies: tuple[int, ...]


BATCHES, ROLLOUTS = (1024, 2048, 4096, 8192), (512, 1024, 2048)
BATTLES, SPLIT = (64, 256, 512), (256, 512, 1024)
RACES = [
    Race("pursuit-3v1 kernel / JaxMARL simple_tag", "pursuit-kernel", "jaxmarl-tag", BATCHES),
    Race("pursuit-3v1 remote / JaxMARL simple_tag", "pursuit-remote", "jaxmarl-tag", BATCHES),
    Race("battle-8m kernel / JaxMARL SMAX 8m", "battle-kernel", "jaxmarl-smax", BATTLES),
    Race("battle-8m remote / JaxMARL SMAX 8m", "battle-remote", "jaxmarl-smax", BATTLES),
    Race("battle-protoss_5_vs_5 remote / JaxMARL SMAX", "smacv2-remote", "jaxmarl-smacv2", BATTLES),
    Race("battle-corridor remote / JaxMARL SMAX", "corridor-remote", "jaxmarl-corridor", BATTLES),
    Race("one remote copy / mpe2 in process", "adapter", "mpe2", (1,)),
    Race("PPO / BenchMARL MAPPO on VMAS", "ppo", "benchmarl", ROLLOUTS),
    Race("PPO with precision auto / the same", "ppo-auto", "benchmarl", ROLLOUTS),
    Race("PPO / torch's passes alone", "ppo", "passes", ROLLOUTS),
    Race(
        "battle-entity, agent steps, 27m_vs_30m / 5m_vs_6m", "entity-large", "entity-small", (128,)
    ),
    Race("battle-25m, two servers / one", "two-servers", "one-server", SPLIT),
    Race("the same, with two batches in flight", "two-in-flight", "one-server", SPLIT),
]


class Side:
    """Drives a process that runs `timing.serve`, on these cores."""

    def __init__(self, stack: contextlib.ExitStack, cores: str, *command: str | Path) -> None:
        self._process = stack.enter_context(
            subprocess.Popen(
                ["taskset", "--cpu-list", cores, *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=os.environ | {"TQDM_DISABLE": "1", "JAX_PLATFORMS": "cpu"},
            )
        )

    def rate(self, name: str, copies: int) -> float:
        assert self._process.stdout is not None
        print(name, copies, SECONDS, file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline() or sys.exit(f"{name} failed"))

    def best_size(self, name: str, sizes: tuple[int, ...]) -> int:
        """Returns the fastest batch size, from three turns of each, as one is too noisy."""
        turns = [[self.rate(name, copies) for copies in sizes] for _ in range(3)]
        return max(zip(map(statistics.median, zip(*turns, strict=True)), sizes, strict=True))[1]


def run(race: Race, sides: dict[str, Side]) -> Row:
    """Each side takes its best batch size. Then they take turns, so that drift hits both."""
    names = race.ours, race.theirs
    best = [sides[name].best_size(name, race.copies) for name in names]
    rounds = [
        [sides[name].rate(name, copies) for name, copies in zip(names, best, strict=True)]
        for _ in range(REPEATS)
    ]
    ratios = [ours / theirs for ours, theirs in rounds]
    ours, theirs = (round(statistics.median(rates)) for rates in zip(*rounds, strict=True))
    figures = {"ratio": statistics.median(ratios), "lowest": min(ratios), "highest": max(ratios)}
    print(
        f"{race.label:<45}{ours:>11,} at {best[0]:<6}{theirs:>9,} at {best[1]:<6}",
        "{ratio:.2f}x ({lowest:.2f} to {highest:.2f})".format(**figures),
        flush=True,
    )
    sizes = {"our_copies": best[0], "their_copies": best[1]}
    rounded = {key: round(value, 2) for key, value in figures.items()}
    return {"work": race.label, "ours": ours, "theirs": theirs, **sizes, **rounded}


def draw(path: Path, rows: list[Row]) -> None:
    with plotting.figure([path], 9, 1 + 0.4 * len(rows)) as drawing:
        axes = drawing.subplots()
        for place, row in enumerate(rows):
            ratio, low, high = (float(row[key]) for key in ("ratio", "lowest", "highest"))
            axes.barh(place, ratio - 1, 0.6, 1, color="C0")
            axes.plot([low, high], [place, place], color="black", linewidth=1)
            axes.text(1.08 * max(high, 1), place, f"{ratio:.2f}x", va="center")
        axes.set_yticks(range(len(rows)), [str(row["work"]) for row in rows])
        axes.set(xscale="log", xlim=(0.5, 60), ylim=(len(rows) - 0.5, -0.5))
        axes.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20, 50], [f"{tick}x" for tick in ticks])
        axes.set_xlabel("ratio of steps a second: median and range")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers_python")
    parser.add_argument("--only", default="", help="the races whose label has this text")
    parser.add_argument("--out", type=Path, default=Path("runs/bench"))
    arguments = parser.parse_args()
    first, second, *_ = map(str, sorted(os.sched_getaffinity(0)))
    races = [race for race in RACES if arguments.only in race.label]
    with contextlib.ExitStack() as stack:
        contenders = sys.executable, HERE / "contenders.py", first, second
        ours = Side(stack, first, *contenders)
        theirs = Side(stack, first, arguments.peers_python, HERE / "peers.py")
        names = {name for race in races for name in (race.ours, race.theirs)}
        sides = {name: theirs if name in PEERS else ours for name in names}
        sides["two-servers"] = sides["two-in-flight"] = Side(
            stack, f"{first},{second}", *contenders
        )
        rows = [run(race, sides) for race in races]
    write(arguments.out / "rivals.csv", rows)
    draw(arguments.out / "rivals.png", rows)


if __name__ == "__main__":
    main()
