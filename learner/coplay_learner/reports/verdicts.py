"""Decides whether two arms differ.

docs/reference/statistics.md gives the method and its measured error rates.

A report has one table of verdicts for each metric of each comparison. All of its verdicts together
may claim a difference between equal arms 5% of the time. That chance is split evenly among the
tables, and then among each table's pairs of arms (Bonferroni's correction).
"""

import enum
import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from coplay.tensors import Array
from coplay_learner.reports.statistics import Estimate, varies

ERROR_RATE = 0.05
_FEWEST_PERMUTATIONS = 2000


class Verdict(enum.StrEnum):
    """What can be said of the first arm's mean, beside the second's."""

    HIGHER = "higher"
    LOWER = "lower"
    UNCLEAR = "no clear difference"
    TOO_FEW_SEEDS = "too few seeds to tell"
    IDENTICAL = "identical runs"


class Gap(NamedTuple):
    """The first arm's mean minus the second's. Only a clear verdict's interval excludes 0."""

    estimate: Estimate
    verdict: Verdict


def compare(
    samples: Sequence[Array], pairs: Sequence[tuple[int, int]], tables: int = 1
) -> list[Gap]:
    """Returns the gap for each pair of indices into `samples`, which hold each arm's scores.

    `tables` is the number of such tables in the whole report.
    """
    table_rate = ERROR_RATE / tables
    return [
        _compare_pair(samples[first], samples[second], samples, table_rate, len(pairs))
        for first, second in pairs
    ]


def has_enough_seeds(first: int, second: int, tables: int) -> bool:
    """Returns whether arms with these numbers of seeds could ever be found to differ."""
    return _can_reject(first, second, ERROR_RATE / tables)


def seeds_needed(tables: int) -> int:
    """Returns the fewest seeds for each arm that allow a verdict."""
    return next(seeds for seeds in itertools.count(2) if has_enough_seeds(seeds, seeds, tables))


def _compare_pair(
    first: Array, second: Array, all_arms: Sequence[Array], table_rate: float, pairs: int
) -> Gap:
    """Returns the gap. A clear verdict needs both Welch's t test and a permutation test.

    Welch's allows for unequal spreads, but is misled by seeds that agree by luck, as those of a
    method that either learns or fails often do. The permutation test keeps its error rate for
    equal arms of any distribution.
    """
    difference = float(first.mean() - second.mean())
    if not _can_reject(len(first), len(second), table_rate):
        return Gap(Estimate(difference), Verdict.TOO_FEW_SEEDS)

    pair_rate = table_rate / pairs
    margin, permutation_rate = _welch_margin(first, second, pair_rate), pair_rate
    if not _can_reject(len(first), len(second), pair_rate):
        # These seeds have too few permutations for so small a rate. The other arms then have to
        # show that seeds do not agree by luck: the gap must be large against any arm's spread.
        margin = max(margin, _noisiest_margin(first, second, all_arms, pair_rate))
        permutation_rate = table_rate

    low, high = difference - margin, difference + margin
    if abs(difference) > margin and _permutation_test_rejects(first, second, permutation_rate):
        verdict = Verdict.HIGHER if difference > 0 else Verdict.LOWER
    else:
        # If only the permutation test doubts the difference, the interval must still hold 0.
        verdict, low, high = Verdict.UNCLEAR, min(low, 0.0), max(high, 0.0)
    return Gap(Estimate(difference, low, high) if margin else Estimate(difference), verdict)


def _can_reject(first: int, second: int, error_rate: float) -> bool:
    """Returns whether a permutation test on this many seeds has a p-value that small."""
    return min(first, second) > 1 and math.comb(first + second, first) >= 2 / error_rate


def _welch_margin(first: Array, second: Array, error_rate: float) -> float:
    """Returns half the width of Welch's interval, which is 0 if neither arm varies."""
    if not (varies(first) or varies(second)):
        return 0.0
    with warnings.catch_warnings():
        # scipy warns of an arm whose seeds all agree, though it finds the right variance of 0.
        warnings.filterwarnings("ignore", "Precision loss", RuntimeWarning)
        welch: Any = stats.ttest_ind(first, second, equal_var=False)
    low, high = welch.confidence_interval(1 - error_rate)
    return float(high - low) / 2


def _noisiest_margin(
    first: Array, second: Array, all_arms: Sequence[Array], error_rate: float
) -> float:
    """Returns half the width of the t interval that gives every arm the noisiest one's variance."""
    degrees_of_freedom = sum(len(arm) - 1 for arm in all_arms)
    variance = max((arm.var(ddof=1) for arm in all_arms if varies(arm)), default=0.0)
    standard_error = math.sqrt(variance * (1 / len(first) + 1 / len(second)))
    return float(stats.t.isf(error_rate / 2, degrees_of_freedom) * standard_error)


def _permutation_test_rejects(first: Array, second: Array, error_rate: float) -> bool:
    """Tries every way to deal the scores to the two arms or, if those are many, a seeded sample."""
    result = stats.permutation_test(
        (np.sort(first), np.sort(second)),
        _difference_of_means,
        vectorized=True,
        n_resamples=max(_FEWEST_PERMUTATIONS, math.ceil(10 / error_rate)),
        batch=_FEWEST_PERMUTATIONS,
        rng=0,
    )
    return bool(result.pvalue <= error_rate)


def _difference_of_means(first: Array, second: Array, axis: int) -> Any:
    return first.mean(axis=axis) - second.mean(axis=axis)
