"""The queries with which the docs quote the results that are committed under docs/.

Each returns the text that stands in a mark, which `fill_docs` explains.
"""

import contextlib
import csv
import functools
import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from coplay.tensors import Array
from coplay_learner.reports import formatting, statistics
from coplay_learner.reports.statistics import Estimate
from coplay_learner.reports.tables import Sheet, markdown
from coplay_learner.studies.analysis import Analysis, StudyResults
from coplay_learner.studies.report import task_table
from coplay_learner.studies.storage import findings

ROOT = Path(__file__).resolve().parent.parent
FINDINGS = ROOT / "docs/findings"


@functools.cache
def read_study(name: str) -> StudyResults:
    return findings.read(FINDINGS / name)


def _analysis(study: str, comparison: str) -> Analysis:
    return {each.comparison.name: each for each in read_study(study).analyses}[comparison]


def _final(study: str, comparison: str, name: str, metric: str) -> Estimate:
    analysis = _analysis(study, comparison)
    metric = metric or analysis.metrics[0]
    for reference in analysis.references:
        if reference.name == name:
            return Estimate(reference.means[metric])
    return {final.arm: final.mean for final in analysis.finals(metric)}[name]


def mean(study: str, comparison: str, name: str, metric: str = "") -> str:
    """Returns an arm's final mean with its interval, or a reference's result."""
    return formatting.interval(_final(study, comparison, name, metric))


def value(study: str, comparison: str, name: str, metric: str = "") -> str:
    """Does the same as `mean`, without the interval."""
    return formatting.number(_final(study, comparison, name, metric).value)


def gap(study: str, comparison: str, first: str, second: str, metric: str = "") -> str:
    """Returns the earlier arm's mean minus the later one's, with its interval and verdict."""
    analysis = _analysis(study, comparison)
    differences = analysis.differences[metric or analysis.metrics[0]]
    found = {(each.first, each.second): each for each in differences}[first, second]
    return f"{formatting.interval(found.difference)}, {found.verdict}"


def reach(study: str, comparison: str, arm: str) -> str:
    """Returns an arm's median steps to the threshold, with their interval."""
    reaches = _analysis(study, comparison).reaches()
    return formatting.interval({each.arm: each.median_steps for each in reaches}[arm])


def short(study: str, comparison: str, arm: str) -> str:
    """Returns how many of an arm's seeds ended short of the threshold."""
    found = {each.arm: each for each in _analysis(study, comparison).reaches()}[arm]
    return f"{found.never} of {found.never + found.reached}"


def deviation(study: str, comparison: str, arm: str) -> str:
    """Returns the standard deviation of an arm's final results over its seeds."""
    analysis = _analysis(study, comparison)
    finals = {final.arm: final for final in analysis.finals(analysis.metrics[0])}
    return formatting.number(finals[arm].deviation)


def at(study: str, comparison: str, arm: str, steps: str) -> str:
    """Returns an arm's mean with its interval, after these steps on the target task."""
    analysis = _analysis(study, comparison)
    found = analysis.at_budget({each.name: each for each in analysis.with_curves}[arm], int(steps))
    if found is None:
        raise KeyError(f"evaluation after {steps} steps")
    return formatting.interval(
        statistics.mean(found[1], is_rate=analysis.is_rate(analysis.metrics[0]))
    )


def saving(study: str, comparison: str, arm: str, cost: str) -> str:
    """Returns the share of direct training's cost that a curriculum saves, with its interval."""
    savings = _analysis(study, comparison).savings()
    return formatting.interval({(each.arm, each.cost): each.saved for each in savings}[arm, cost])


def seconds(study: str, comparison: str, arm: str) -> str:
    """Returns the whole seconds of an arm's slowest run."""
    result = {each.name: each for each in _analysis(study, comparison).results}[arm]
    return f"{max(summary['seconds'] for summary in result.summaries):,.0f}"


def crossing(study: str, comparison: str, line: str) -> str:
    """Returns where a line of a sweep crosses the threshold, with its interval."""
    series = _analysis(study, comparison).series
    return formatting.interval({each.name: each.crossing for each in series}[line])


def _rows(path: str, conditions: Sequence[str] = ()) -> list[dict[str, str]]:
    wanted = dict(condition.split("=", 1) for condition in conditions)
    with (ROOT / "docs" / path).open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if wanted.items() <= row.items()]
    if not rows:
        raise KeyError(f"row of {path} with {' '.join(conditions)}")
    return rows


def baselines(study: str, path: str, *maps: str) -> str:
    """Returns a study's win rates by map, beside the shipped policy's from a CSV file under docs/.

    The table has the maps that are named, or else all. The scripted teams share one column, which
    has the best of them on each map.
    """

    def shown(cell: task_table.Cell | None) -> str:
        if cell is None:
            return formatting.ABSENT
        value, low, high = cell.mean
        return f"{value:.2f} [{low:.2f}, {high:.2f}]" if cell.seeds else f"{value:.2f}"

    (table,) = task_table.task_tables(read_study(study).analyses)
    shipped = {row["scenario"]: float(row["won"]) for row in _rows(path)}
    scripts = [name for name in table.references if name not in (*table.sources, "random")]
    others = ["random", *table.sources]
    chosen = {task: table.rows[task] for task in maps or table.rows}
    rows = [
        [
            task,
            *(shown(cells.get(name)) for name in table.methods),
            f"{shipped[task]:.2f}",
            f"{max(cells[name].mean.value for name in scripts):.2f}",
            *(shown(cells.get(name)) for name in others),
        ]
        for task, cells in chosen.items()
    ]
    headings = [(name, "") for name in ("Map", *table.methods, "shipped", "best script", *others)]
    return f"\n\n{markdown(Sheet('Win rates.', headings, rows))}\n"


def overall(study: str, arm: str) -> str:
    """Returns an arm's mean over all the comparisons that have it, with its interval over seeds."""
    finals = [
        result.finals(analysis.metrics[0])
        for analysis in read_study(study).analyses
        for result in analysis.results
        if result.name == arm
    ]
    if not finals:
        raise KeyError(arm)
    return formatting.interval(statistics.mean(np.mean(finals, axis=0)))


def cost(study: str, comparison: str, arm: str) -> str:
    """Returns the median seconds until an arm stays at the threshold, with their interval."""
    analysis = _analysis(study, comparison)
    result = {each.name: each for each in analysis.with_curves}[arm]
    seconds = analysis.cost_to_threshold(result, "seconds").round()
    return formatting.interval(statistics.median(seconds))


def arms(study: str, caption: str, *columns: str) -> str:
    """Returns a table with a row for each arm that some column has, and then the reference players.

    A column is "HEADING=QUERY COMPARISON [ARGUMENT]", where QUERY is one that takes a study, a
    comparison and an arm. For example: "Win rate=mean 3v2" or "Steps=value 3v2 length".
    """
    queries = {query.__name__: query for query in QUERIES}
    cells: dict[str, dict[str, str]] = {}
    players: set[str] = set()
    for each in columns:
        heading, _, words = each.partition("=")
        query, comparison, *rest = shlex.split(words)
        answer, analysis = queries[query], _analysis(study, comparison)
        cells[heading] = {}
        references = [reference.name for reference in analysis.references]
        players.update(references)
        for name in [result.name for result in analysis.results] + references:
            # A reference player has no learning curve, and direct training has no saving.
            with contextlib.suppress(KeyError):
                cells[heading][name] = answer(study, comparison, name, *rest)
        if not cells[heading]:
            raise KeyError(f"cell for the column {each}")
    names = dict.fromkeys(name for found in cells.values() for name in found)
    rows = [
        [name, *(found.get(name, formatting.ABSENT) for found in cells.values())]
        for name in sorted(names, key=lambda name: name in players)
    ]
    headings = [(heading, "") for heading in ("Arm", *cells)]
    return f"\n\n{markdown(Sheet(caption, headings, rows))}\n"


def sheet(path: str, caption: str, *words: str) -> str:
    """Returns some columns of a CSV file under docs/ as a table, with fractions to two places.

    Each word is a column's name, or else a KEY=VALUE that the rows must have.
    """
    names = [word for word in words if "=" not in word]

    def shown(cell: str) -> str:
        if cell.isdecimal():
            return f"{int(cell):,}"
        return f"{float(cell):.2f}" if re.fullmatch(r"\d+\.\d+", cell) else cell

    headings = [(name.replace("_", " ").capitalize(), "") for name in names]
    rows = [
        [shown(row[name]) for name in names] for row in _rows(path, [w for w in words if "=" in w])
    ]
    return f"\n\n{markdown(Sheet(caption, headings, rows))}\n"


def _column(path: str, name: str, conditions: Sequence[str]) -> Array:
    return np.array([float(row[name]) for row in _rows(path, conditions)])


def column(path: str, name: str, *conditions: str) -> str:
    """Returns the mean of a column of a CSV file under docs/, in the rows with each KEY=VALUE."""
    return formatting.number(float(_column(path, name, conditions).mean()))


def interval(path: str, name: str, *conditions: str) -> str:
    """Does the same as `column`, with the interval of a mean over rows that are seeds."""
    return formatting.interval(statistics.mean(_column(path, name, conditions)))


def rate(path: str, name: str, *conditions: str) -> str:
    """Does the same as `interval` for a column that can only be from 0 to 1."""
    return formatting.interval(statistics.mean(_column(path, name, conditions), is_rate=True))


QUERIES: list[Callable[..., str]] = [
    mean,
    value,
    gap,
    reach,
    crossing,
    baselines,
    arms,
    overall,
    cost,
    column,
    sheet,
    interval,
    rate,
    deviation,
    short,
    at,
    saving,
    seconds,
]
