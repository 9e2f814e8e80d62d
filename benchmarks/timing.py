"""Times work. The peers' environment imports this too, so it needs only the standard library."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence

Work = Callable[[], int]
"""A function that does some work, and returns the environment steps that it played."""


def rate(work: Work, seconds: float) -> float:
    steps, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        steps += work()
    return steps / elapsed


def median_and_range(ratios: Sequence[float], unit: str = "") -> str:
    """Returns a text such as "0.95 (0.91 to 1.02)"."""
    return f"{statistics.median(ratios):.2f}{unit} ({min(ratios):.2f} to {max(ratios):.2f})"


def serve(contenders: Mapping[str, Callable[[int], Work]]) -> None:
    """Answers each line "NAME COPIES SECONDS" with a rate. Set-up and warm-up are left out."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Libraries print.
    ready: dict[tuple[str, str], Work] = {}
    for name, copies, seconds in map(str.split, sys.stdin):
        if (name, copies) not in ready:
            ready[name, copies] = work = contenders[name](int(copies))
            work()
            rate(work, float(seconds) / 2)
        print(rate(ready[name, copies], float(seconds)), file=answers, flush=True)
