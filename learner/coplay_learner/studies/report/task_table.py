"""Arranges a report's results as a table with a row for each task and a column for each method."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from coplay_learner.reports.formatting import ABSENT, counted, number
from coplay_learner.reports.statistics import Estimate
from coplay_learner.reports.tables import Sheet
from coplay_learner.studies.analysis import Analysis


class Cell(NamedTuple):
    """One method's final result on one task. A reference has neither seeds nor steps."""

    mean: Estimate
    seeds: int = 0
    steps: int = 0
    """The mean over seeds of the steps in all stages."""


@dataclass(frozen=True)
class TaskTable:
    """The results for one metric. A method that was not run on a task has no cell in its row."""

    metric: str
    label: str
    methods: list[str]
    references: list[str]
    sources: dict[str, str]
    """Where each column of outside figures comes from."""
    rows: dict[str, dict[str, Cell]]

    @property
    def columns(self) -> list[str]:
        return self.methods + self.references

    def usual_seeds(self, column: str) -> int:
        """Returns the number of seeds that most of a column's cells have."""
        counts = Counter(row[column].seeds for row in self.rows.values() if column in row)
        return counts.most_common(1)[0][0] if counts else 0


def tasks_among(analyses: Sequence[Analysis]) -> list[Analysis]:
    """Returns the comparisons that make a row: all but sweeps and tuning."""
    return [each for each in analyses if each.comparison.is_task]


def share_a_method(tasks: Sequence[Analysis]) -> bool:
    """Returns whether these are tasks of one benchmark, in that some arm is in most of them."""
    counts = Counter(result.name for each in tasks for result in each.results)
    return len(tasks) > 1 and max(counts.values()) > len(tasks) / 2


def methods_of(analyses: Sequence[Analysis]) -> list[str]:
    return list(dict.fromkeys(result.name for each in analyses for result in each.results))


def task_tables(tasks: Sequence[Analysis]) -> list[TaskTable]:
    """Returns a table for each metric."""
    metrics = dict.fromkeys(metric for each in tasks if each.measured for metric in each.metrics)
    return [_table(tasks, metric) for metric in metrics]


def result_sheet(table: TaskTable) -> Sheet:
    """Returns the means of each method on each task, beside the references."""
    seeds = {name: table.usual_seeds(name) for name in table.columns}
    headings = [("Task", ""), *((name, counted(seeds[name], "seed")) for name in table.methods)]
    for name in table.references:
        headings.append((name, "outside" if name in table.sources else "reference"))
    rows = [
        [task, *(_result(cells.get(name), seeds[name]) for name in table.columns)]
        for task, cells in table.rows.items()
    ]
    caption = [f"{table.label} after training: the mean over seeds, with its 95% interval."]
    if set(table.references) - table.sources.keys():
        caption.append("A reference player was evaluated once, in the same way.")
    caption += [f"{name}: {source.rstrip('.')}." for name, source in table.sources.items()]
    return Sheet(" ".join(caption), headings, rows)


def steps_sheet(table: TaskTable) -> Sheet:
    """Returns how long each method trained on each task."""
    rows = [
        [task, *(f"{cells[name].steps:,}" if name in cells else ABSENT for name in table.methods)]
        for task, cells in table.rows.items()
    ]
    headings = [(name, "") for name in ("Task", *table.methods)]
    return Sheet("Environment steps of each run.", headings, rows)


def _table(tasks: Sequence[Analysis], metric: str) -> TaskTable:
    # A task that has no result yet may not know its metric, but keeps its row.
    tasks = [each for each in tasks if metric in each.metrics or not each.measured]
    methods = methods_of(tasks)
    references = [each for task in tasks for each in task.references if metric in each.means]
    references.sort(key=lambda each: bool(each.source))
    names = list(dict.fromkeys(each.name for each in references if each.name not in methods))
    sources = {each.name: each.source for each in references if each.source}
    rows = {each.comparison.name: _cells(each, metric) for each in tasks}
    return TaskTable(metric, tasks[0].label(metric), methods, names, sources, rows)


def _cells(analysis: Analysis, metric: str) -> dict[str, Cell]:
    cells = {
        reference.name: Cell(Estimate(reference.means[metric]))
        for reference in analysis.references
        if math.isfinite(reference.means.get(metric, math.nan))
    }
    for result, final in zip(analysis.reporting(metric), analysis.finals(metric), strict=True):
        steps = sum(summary["steps"] for summary in result.summaries) / final.seeds
        cells[final.arm] = Cell(final.mean, final.seeds, round(steps))
    return cells


def _result(cell: Cell | None, usual_seeds: int) -> str:
    """Returns a text such as "0.950 ± 0.021". It adds the seeds if its column has other counts."""
    if cell is None:
        return ABSENT
    value, low, high = cell.mean
    text = _aligned(value)
    if math.isclose(value - low, high - value):
        text += f" \N{PLUS-MINUS SIGN} {_aligned(high - value)}"
    elif not math.isnan(low):
        text += f" [{_aligned(low)}, {_aligned(high)}]"
    return text if cell.seeds == usual_seeds else f"{text} ({counted(cell.seeds, 'seed')})"


def _aligned(value: float) -> str:
    """Returns a number that keeps its decimals if it is whole, to line up with its column."""
    return f"{value:.3f}" if 1 <= abs(value) < 1000 else number(value)
