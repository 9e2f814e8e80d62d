"""Measures training through a network, beside the same training on loopback.

The learner has one core. The server and a proxy, which stands for the network, share the other.
"""

import argparse
import contextlib
import os
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from learners import Learner
from proxy import Proxy
from results import Row, report
from serving import server

LINKS = [(0.001, 1e9), (0.02, 1e9), (0.02, 100e6)]
"""Each has the seconds that it adds to a round trip, and its bits a second."""
_8M = {"env.name": "battle-8m"}
RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "battle-generalist": ("battle-generalist", {}),
    "battle-ppo on 8m": ("battle-ppo", _8M),
    "the same with 2,048 copies in 4 batches": (
        "battle-ppo",
        _8M | {"env.num_envs": 2048, "env.batches": 4},
    ),
}
TURNS, STEPS_IN_A_TURN = 5, 16_000


def measure(label: str, address: str, server_id: int, proxies: list[Proxy]) -> Iterator[Row]:
    """Yields one run's speed on each link. All train alike, since a link changes no weight."""
    with contextlib.ExitStack() as stack:
        addresses = [address, *(proxy.address for proxy in proxies)]
        learners = [
            stack.enter_context(contextlib.closing(Learner(each, server_id))) for each in addresses
        ]
        for learner in learners:
            learner.start(*RUNS[label])
            learner.rate(1)
        turns = [[learner.rate(STEPS_IN_A_TURN) for learner in learners] for _ in range(TURNS)]
        waits = [learner.trainer.waiting.share for learner in learners]
    direct, *others = zip(*turns, strict=True)
    for (delay, bits), rates, wait in zip(LINKS, others, waits[1:], strict=True):
        ratios = [far / near for far, near in zip(rates, direct, strict=True)]
        yield {
            "run": label,
            "link": f"{1000 * delay:g} ms, {bits / 1e6:,g} Mbit/s",
            "steps_a_second": round(statistics.median(rates)),
            "on_loopback": round(statistics.median(direct)),
            "ratio": round(statistics.median(ratios), 2),
            "lowest": round(min(ratios), 2),
            "highest": round(max(ratios), 2),
            "waiting_share": round(wait, 2),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the runs whose label has this text")
    parser.add_argument("--out", type=Path, default=Path("runs/bench"))
    arguments = parser.parse_args()
    learner_core, server_core, *_ = sorted(os.sched_getaffinity(0))
    with contextlib.ExitStack() as stack:
        limits = "--max-simulators=1000", "--max-memory-mib=8192"
        address, server_id = stack.enter_context(server(*limits, core=server_core))
        os.sched_setaffinity(0, {server_core})  # The proxies' threads keep this.
        proxies = [
            stack.enter_context(Proxy(address, delay=delay, bits_a_second=bits))
            for delay, bits in LINKS
        ]
        os.sched_setaffinity(0, {learner_core})
        labels = [label for label in RUNS if arguments.only in label]
        rows = (row for label in labels for row in measure(label, address, server_id, proxies))
        report(arguments.out / "links.csv", rows)


if __name__ == "__main__":
    main()
