"""Turns a comparison's results into the numbers that its report shows.

The fields of `Final`, `Reach`, `Difference` and `Saving` are the columns of the CSV files.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from coplay.tensors import Array
from coplay_learner.config.sources import leaves
from coplay_learner.reports import statistics, verdicts
from coplay_learner.reports.statistics import Estimate
from coplay_learner.reports.verdicts import Verdict
from coplay_learner.store.logbook import evaluation_in
from coplay_learner.studies.plan import Comparison, Reference
from coplay_learner.studies.results import ArmResult, RunResult, by_series

_ALL_PAIRS_UP_TO = 8
_DEFAULT_SHARE = 0.9
_LABELS = {"return": "Episode return", "won": "Win rate", "length": "Episode length (steps)"}
_COSTS = {
    "steps on the target": "stage_steps",
    "steps in all stages": "steps",
    "seconds": "seconds",
}
"""Each way to count what a curriculum costs, with its key in metrics.jsonl."""


class Final(NamedTuple):
    """An arm's last evaluations, summed up over its seeds."""

    arm: str
    seeds: int
    mean: Estimate
    iqm: Estimate
    """The interquartile mean."""
    deviation: float


class Reach(NamedTuple):
    """An arm's steps until it stays at the threshold. A run that ends short is infinitely slow."""

    arm: str
    reached: int
    never: int
    median_steps: Estimate


class Difference(NamedTuple):
    """The first arm's mean minus the second's."""

    first: str
    second: str
    difference: Estimate
    chance_of_beating: float
    """The share of all pairs of seeds in which the first arm beats the second."""
    verdict: Verdict


class Saving(NamedTuple):
    """The share of the first arm's median cost to reach the threshold that another arm saves."""

    arm: str
    cost: str
    median: Estimate
    saved: Estimate
    is_lower_bound: bool
    """Some of the first arm's runs ended short of it, and count as reaching it at their end."""


class Series(NamedTuple):
    """One line of a sweep."""

    name: str
    positions: Array
    finals: list[Array]
    crossing: Estimate
    predicted: float | None


@dataclass(frozen=True)
class Analysis:
    """The numbers of one comparison."""

    comparison: Comparison
    results: list[ArmResult]
    verdict_tables: int = 1
    """The tables of verdicts in the whole report, which share one error rate."""
    unstarted_arms: Sequence[str] = ()
    """The names of arms that a stored study planned, but of which nothing else is known."""

    @cached_property
    def measured(self) -> list[ArmResult]:
        """Returns the arms that have a finished run."""
        return [result for result in self.results if result.finished]

    @property
    def finished(self) -> list[RunResult]:
        """Returns the finished runs of all arms."""
        return [run for result in self.results for run in result.finished]

    @property
    def has_curriculum(self) -> bool:
        return any(result.has_curriculum for result in self.results)

    @cached_property
    def metrics(self) -> list[str]:
        """Returns the study's metrics, or else the first `info` key that every run reports."""
        if self.comparison.settings.metrics:
            return self.comparison.settings.metrics
        evaluations = [run.summary["eval"] for run in self.finished]
        for key in evaluations[0] if evaluations else ():
            if key != "return" and all(key in evaluation for evaluation in evaluations):
                return [key]
        return ["return"]

    @cached_property
    def task_metrics(self) -> dict[str, str]:
        """Returns, for each task of a mixture, the key of its own value of the first metric."""
        runs = self.finished
        keys = {task.name: f"{task.name}/{self.metrics[0]}" for run in runs for task in run.tasks}
        return {
            name: key
            for name, key in keys.items()
            if any(key in run.summary["eval"] for run in runs)
        }

    @cached_property
    def references(self) -> list[Reference]:
        """Returns the measured players, and then the outside figures that this comparison has."""
        outside = [
            Reference(name, {figures.metric or self.metrics[0]: value}, figures.source)
            for name, (figures, value) in self.comparison.outside.items()
        ]
        return self.comparison.references + outside

    def label(self, key: str) -> str:
        """Returns what a reader is shown in place of a metric's key, or a config key."""
        words = key.rpartition(".")[2].replace("_", " ").replace("/", ", ")
        plain = _LABELS.get(key, words[:1].upper() + words[1:])
        return self.comparison.settings.labels.get(key, plain)

    def is_rate(self, metric: str) -> bool:
        """Returns whether the metric can only be from 0 to 1, as a win rate can."""
        chosen, parts = self.comparison.settings.rates, metric.split("/")
        if chosen is None:
            return "return" not in parts and metric not in self._beyond_0_to_1
        named = any(f"/{rate}/" in f"/{metric}/" for rate in chosen)
        return named and metric not in self._beyond_0_to_1

    @cached_property
    def _beyond_0_to_1(self) -> set[str]:
        evaluations = [evaluation_in(row) for run in self.finished for row in run.rows.values()]
        evaluations += [run.summary["eval"] for run in self.finished]
        return {key for each in evaluations for key in each if each[key] < 0 or each[key] > 1}

    def reporting(self, metric: str) -> list[ArmResult]:
        """Returns the arms that have a final value of the metric, each with only such runs."""
        arms = [result.reporting(metric) for result in self.measured]
        return [result for result in arms if result.runs]

    @cached_property
    def with_curves(self) -> list[ArmResult]:
        """Returns the arms that have learning curves of the first metric."""
        return [result for result in self.reporting(self.metrics[0]) if len(result.steps)]

    @property
    def sign(self) -> int:
        """Returns 1 if the first metric should be high, and -1 if it should be low."""
        return 1 if self.comparison.settings.goal == "max" else -1

    @cached_property
    def threshold(self) -> float:
        """Returns the level of the first metric that counts as having learnt.

        By default it is nine tenths of the way from the untrained mean to the best arm's final
        one. A sweep's default is halfway between its lowest and highest mean.
        """
        settings, metric = self.comparison.settings, self.metrics[0]
        if settings.threshold is not None:
            return settings.threshold
        means = [result.finals(metric).mean() for result in self.reporting(metric)]
        if settings.sweep and means:
            return float(min(means) + max(means)) / 2
        # An arm with a curriculum has trained before its first evaluation on the target.
        direct = [result for result in self.with_curves if not result.has_curriculum]
        starts = []
        for result in direct or self.with_curves:
            for curve in result.curves(metric):
                starts.extend(curve[np.isfinite(curve)][:1])
        if not starts:
            return math.nan
        start, best = np.mean(starts), max(means, key=lambda value: self.sign * value)
        return float(start + _DEFAULT_SHARE * (best - start))

    def finals(self, metric: str) -> Iterator[Final]:
        for result in self.reporting(metric):
            values = result.finals(metric)
            yield Final(
                result.name,
                len(values),
                statistics.mean(values, is_rate=self.is_rate(metric)),
                statistics.interquartile_mean(values, is_rate=self.is_rate(metric)),
                float(values.std(ddof=1)) if len(values) > 1 else math.nan,
            )

    def reaches(self) -> Iterator[Reach]:
        for result in self.with_curves:
            steps = self.cost_to_threshold(result, "stage_steps")
            never = int(np.isinf(steps).sum())
            yield Reach(result.name, len(steps) - never, never, statistics.median(steps))

    def savings(self) -> Iterator[Saving]:
        """Yields what each curriculum saves, if the first arm trains directly."""
        if not self.with_curves or self.with_curves[0].has_curriculum:
            return
        direct, *others = self.with_curves
        for result, (cost, key) in itertools.product(others, _COSTS.items()):
            if not result.has_curriculum:
                continue
            own, usual = (self.cost_to_threshold(each, key) for each in (result, direct))
            whole = [_spent(seed, key)[-1] for seed in direct.by_seed]
            share = statistics.saving(own, np.minimum(usual, whole))
            is_lower_bound = bool(np.isinf(usual).any())
            yield Saving(result.name, cost, statistics.median(own), share, is_lower_bound)

    def at_budget(self, result: ArmResult, budget: int) -> tuple[int, Array] | None:
        """Returns the step of the arm's first evaluation from `budget` on, with each seed's value.

        It returns None if the arm stopped before then.
        """
        steps, values = [], []
        for seed in result.by_seed:
            later = np.flatnonzero(seed.steps >= budget)
            if len(later):
                steps.append(int(seed.steps[later[0]]))
                values.append(seed.curves(self.metrics[0])[0, later[0]])
        return (max(steps), np.array(values)[np.isfinite(values)]) if steps else None

    def pairs(self, metric: str) -> list[tuple[int, int]]:
        """Returns the pairs that get a verdict, as indices into `reporting(metric)`.

        They are all pairs or, if there are many arms, the first arm with each other one.
        """
        if not self.comparison.is_task:
            return []
        count = len(self.reporting(metric))
        if count <= _ALL_PAIRS_UP_TO:
            return list(itertools.combinations(range(count), 2))
        return [(0, other) for other in range(1, count)]

    @cached_property
    def differences(self) -> dict[str, list[Difference]]:
        """Returns each metric's table of verdicts."""
        return {metric: list(self._differences(metric)) for metric in self.metrics}

    def score(self, result: ArmResult) -> float:
        """Returns a tuning trial's score, where higher is better. One that lacks a run is worst."""
        metric = self.metrics[0]
        if len(result.reporting(metric).runs) < len(result.runs):
            return -math.inf
        by_curve = self.comparison.settings.select == "curve"
        values = result.curves(metric) if by_curve else result.finals(metric)
        known = values[np.isfinite(values)]
        return self.sign * float(known.mean()) if known.size else -math.inf

    @cached_property
    def series(self) -> list[Series]:
        """Returns the lines of a sweep, and nothing for any other comparison."""
        if not self.comparison.settings.sweep:
            return []
        metric, lines = self.metrics[0], []
        for name, points in by_series(self.reporting(metric)).items():
            positions = np.array([point.arm.position for point in points])
            finals = [point.finals(metric) for point in points]
            crossing = statistics.crossing(positions, finals, self.threshold)
            lines.append(Series(name, positions, finals, crossing, points[0].arm.predicted))
        return lines

    def differing_settings(self) -> dict[str, list[Any]]:
        """Returns each config key on which the arms disagree, with each arm's value or None."""
        return disagreements([result.arm.config.model_dump() for result in self.results])

    def _differences(self, metric: str) -> Iterator[Difference]:
        arms, pairs = self.reporting(metric), self.pairs(metric)
        samples = [result.finals(metric) for result in arms]
        gaps = verdicts.compare(samples, pairs, self.verdict_tables)
        sign = self.sign if metric == self.metrics[0] else 1
        for (first, second), (estimate, verdict) in zip(pairs, gaps, strict=True):
            if _outcomes(arms[first]) == _outcomes(arms[second]):
                estimate, verdict = Estimate(estimate.value), Verdict.IDENTICAL
            if self.is_rate(metric):
                estimate = Estimate(*np.clip(estimate, -1, 1).tolist())
            chance = statistics.chance_higher(sign * samples[first], sign * samples[second])
            yield Difference(arms[first].name, arms[second].name, estimate, chance, verdict)

    def cost_to_threshold(self, result: ArmResult, key: str) -> Array:
        """Returns what each seed spent until it stayed at the threshold, by a key of `_COSTS`."""
        costs = [
            statistics.steps_to_reach(
                _spent(seed, key), seed.curves(self.metrics[0]), self.threshold, self.sign
            )
            for seed in result.by_seed
        ]
        return np.concatenate(costs)


class StudyResults(NamedTuple):
    """All that one report shows."""

    name: str
    description: str
    analyses: list[Analysis]


def in_one_report(analyses: Sequence[Analysis]) -> list[Analysis]:
    """Returns the analyses with verdicts that are corrected for each other."""
    tables = sum(1 for each in analyses for metric in each.metrics if each.pairs(metric))
    return [dataclasses.replace(each, verdict_tables=max(tables, 1)) for each in analyses]


def disagreements(tables: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Returns each dotted key on which the tables disagree, with each one's value or None."""
    flat = [leaves(table) for table in tables]
    keys = dict.fromkeys(key for table in flat for key in table)
    values = {key: [table.get(key) for table in flat] for key in keys}
    return {key: row for key, row in values.items() if any(item != row[0] for item in row)}


def _spent(seed: ArmResult, key: str) -> Array:
    """Returns one run's cost at each of its evaluations, given a key of `_COSTS`."""
    return np.asarray(seed.steps if key == "stage_steps" else seed.column(key)[0], float)


def _outcomes(result: ArmResult) -> list[tuple[str, dict[str, float]]]:
    return [(summary["weights_sha256"], summary["eval"]) for summary in result.summaries]
