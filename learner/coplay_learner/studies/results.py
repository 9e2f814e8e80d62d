"""Reads what runs have measured."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from coplay.errors import CoplayError, PreconditionError
from coplay.tensors import Array
from coplay_learner.store.folder import RunFolder
from coplay_learner.store.formats import Row, mean_of
from coplay_learner.store.logbook import evaluation_in, on_target
from coplay_learner.store.migrations.records import tasks_of_summary
from coplay_learner.store.provenance import Provenance
from coplay_learner.studies.plan import Arm
from coplay_learner.tasks.task import TaskRecord, from_json


@dataclass(frozen=True)
class RunResult:
    """One seed of one arm. Its summary, code and rows are empty until it has finished."""

    seed: int
    path: Path
    summary: dict[str, Any] = field(default_factory=dict)
    provenance: Provenance | None = None
    """The code that it was trained with, or None if that cannot be read."""
    rows: dict[float, Row] = field(default_factory=dict)
    """Its evaluations, by its steps on the target task. It is empty if they cannot be read."""
    failure: str | None = None

    @classmethod
    def read(cls, seed: int, path: Path) -> "RunResult":
        """Reads a run's folder. A summary that cannot be read makes it a failed run."""
        run, provenance, rows = RunFolder(path), None, {}
        try:
            if summary := run.summary():
                check_summary(summary, run.summary_path)
        except CoplayError as error:
            return cls(seed, path, failure=str(error))
        if not summary:
            return cls(seed, path)
        with contextlib.suppress(CoplayError):
            provenance = run.provenance()
        with contextlib.suppress(OSError, ValueError, CoplayError):
            rows = by_steps(run.rows())
        return cls(seed, path, summary, provenance, rows)

    @property
    def status(self) -> str:
        if self.summary:
            return "finished"
        return "failed" if self.failure else "not finished"

    @property
    def cause(self) -> str | None:
        """Returns the last line of why it failed. A traceback's has no paths of this machine."""
        return self.failure.splitlines()[-1] if self.failure else None

    def nearest_row(self, steps: float) -> Row:
        """Returns the evaluation that is nearest to these steps on the target task."""
        return self.rows.get(steps) or self.rows[min(self.rows, key=lambda own: abs(own - steps))]

    def final(self, metric: str) -> float:
        """Returns the metric in the last evaluation, or NaN if that is not known."""
        return self.value(self.summary["eval"], metric) if self.summary else math.nan

    @cached_property
    def tasks(self) -> list[TaskRecord]:
        """Returns what its last evaluation played, or nothing if it has not finished."""
        if "task" in self.summary:
            return from_json(self.summary["task"])
        return tasks_of_summary(self.summary, self.provenance.tasks if self.provenance else [])

    def value(self, evaluation: Row, metric: str) -> float:
        """Returns the metric in one of this run's evaluations, or NaN if that is not known.

        Only a user's environment may report a key in some evaluations, and not in others.
        """
        is_users = any(task.code_digest for task in self.tasks)
        return mean_of(evaluation, metric) if is_users else evaluation.get(metric, math.nan)


@dataclass(frozen=True)
class ArmResult:
    """All seeds of one arm."""

    arm: Arm
    runs: list[RunResult]

    @property
    def name(self) -> str:
        return self.arm.name

    @property
    def finished(self) -> list[RunResult]:
        return [run for run in self.runs if run.summary]

    @property
    def summaries(self) -> list[dict[str, Any]]:
        return [run.summary for run in self.runs if run.summary]

    @property
    def has_curriculum(self) -> bool:
        return any("stages" in summary for summary in self.summaries)

    @property
    def logged(self) -> list[RunResult]:
        """Returns the finished runs that have a learning curve."""
        return [run for run in self.finished if run.rows]

    def reporting(self, metric: str) -> "ArmResult":
        """Returns the arm with only those runs that have a final value of the metric."""
        return ArmResult(self.arm, [run for run in self.runs if math.isfinite(run.final(metric))])

    @cached_property
    def by_seed(self) -> list["ArmResult"]:
        """Returns each logged run as an arm by itself, whose `steps` are then that run's own."""
        return [ArmResult(self.arm, [run]) for run in self.logged]

    @cached_property
    def steps(self) -> Array:
        """Returns the steps on the target task at which most of the logged runs were evaluated.

        A run that was resumed may have others. Its nearest evaluation then stands for each.
        """
        counts = Counter(tuple(sorted(run.rows)) for run in self.logged)
        return np.array(counts.most_common(1)[0][0] if counts else [])

    def column(self, key: str) -> Array:
        """Returns the [seeds, steps] values of a key that every line of metrics.jsonl has."""
        return self._table(lambda _, row: row[key])

    def finals(self, metric: str) -> Array:
        return np.array([run.final(metric) for run in self.finished])

    def curves(self, metric: str) -> Array:
        """Returns the [seeds, steps] evaluations of a metric, with NaN where it is not known."""
        return self._table(lambda run, row: run.value(evaluation_in(row), metric))

    def training_curves(self, metric: str) -> Array:
        """Returns the [seeds, steps] means of the training episodes before each evaluation."""
        return self._table(lambda _, row: row.get(f"train/{metric}", math.nan))

    def _table(self, read: Callable[[RunResult, Row], float]) -> Array:
        values = [[read(run, run.nearest_row(step)) for step in self.steps] for run in self.logged]
        return np.array(values, float).reshape(len(values), len(self.steps))


def check_summary(summary: dict[str, Any], path: Path) -> None:
    """Refuses a run's summary, from that file, if it lacks what every report reads."""
    for key in ("steps", "seconds", "eval", "weights_sha256", "versions"):
        if key not in summary:
            raise PreconditionError(f"{path} is damaged: it lacks {key!r}")


def by_steps(rows: Sequence[Row]) -> dict[float, Row]:
    """Returns a run's evaluations on its own task, by the steps that it had trained there."""
    return {row.get("stage_steps", row["steps"]): row for row in on_target(rows)}


def by_series(results: Sequence[ArmResult]) -> dict[str, list[ArmResult]]:
    """Returns the points of each line of a sweep, from the lowest position to the highest."""
    lines: dict[str, list[ArmResult]] = {result.arm.series: [] for result in results}
    for result in sorted(results, key=lambda result: result.arm.position):
        lines[result.arm.series].append(result)
    return lines
