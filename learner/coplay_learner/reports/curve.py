"""Draws a run's learning curves."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.ticker import EngFormatter, MaxNLocator

from coplay_learner.reports.plotting import figure
from coplay_learner.store.formats import Row, split_by_task
from coplay_learner.store.logbook import evaluation_in, on_target
from coplay_learner.tasks.coach import needs_win_rate
from coplay_learner.tasks.mixture import Mixture
from coplay_learner.tasks.stages import Stage

_MOST_TASK_LINES = 10
"""With more tasks than there are colours, each gets a small panel in place of a line."""
_SMALL_COLUMNS = 7


class _Line(NamedTuple):
    key: str
    style: str
    colour: str
    label: str


def draw_curve(path: Path, title: str, rows: Sequence[Row], stages: Sequence[Stage]) -> None:
    """Draws a panel for the return and for each `info` key, with a band for each stage.

    A panel also has a line for each task of a mixture, or for each team and opponent. Many tasks,
    or those of an automatic curriculum, get a small panel each.
    """
    means = {key: 0.0 for row in on_target(rows) for key in evaluation_in(row)}
    mixture = stages[int(rows[-1].get("stage", 0))].mixture
    keys = list(split_by_task(means, mixture.task_names)[0])
    if mixture.spec.opposing_teams:
        panels = _lines_of_teams(keys)
    else:
        panels = {key: _lines_of_tasks(key, mixture) for key in keys}
    columns = min(len(panels), 3)
    lines = math.ceil(len(panels) / columns)
    legend_lines = len({line.label for own in panels.values() for line in own}) / columns
    heights = [3.2 * lines + 0.22 * legend_lines]
    is_followed = any(needs_win_rate(mixture, number) for number in range(len(mixture.tasks)))
    if is_followed or _has_many(mixture):
        heights.append(0.9 + 1.4 * math.ceil(len(mixture.all_tasks) / _SMALL_COLUMNS))
    with figure([path], max(3.8 * columns, 5), sum(heights)) as drawing:
        drawing.suptitle(title)
        top, *below = drawing.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
        for place, (panel, own) in enumerate(panels.items(), start=1):
            axes = top.add_subplot(lines, columns, place)
            _plot(axes, own, rows)
            _mark_stages(axes, rows, stages)
            axes.set(xlabel="environment steps", ylabel=panel)
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        _add_legend(top, columns)
        for part in below:
            _draw_each_task(part, mixture, on_target(rows), keys)


def _has_many(mixture: Mixture) -> bool:
    return len(mixture.all_tasks) > _MOST_TASK_LINES


def _plot(axes: Axes, lines: Sequence[_Line], rows: Sequence[Row]) -> None:
    for key, style, colour, label in lines:
        if known := [row for row in rows if key in row]:
            points = [row["steps"] for row in known], [row[key] for row in known]
            axes.plot(*points, style, color=colour, label=label, markersize=4)


def _add_legend(part: SubFigure, columns: int) -> None:
    by_label = {it.get_label(): it for axes in part.axes for it in (*axes.lines, *axes.collections)}
    part.legend(handles=by_label.values(), loc="outside lower center", ncols=columns)


def _draw_each_task(
    part: SubFigure, mixture: Mixture, rows: Sequence[Row], keys: Sequence[str]
) -> None:
    """Draws each task's main result, beside what the automatic curriculum did with it."""
    metric = mixture.config.curriculum.metric
    metric = metric if metric in keys else "return"
    tasks = mixture.all_tasks
    columns = min(len(tasks), _SMALL_COLUMNS)
    largest_share = max(row.get(f"train/{task.name}/share", 0) for row in rows for task in tasks)
    for place, task in enumerate(tasks, start=1):
        first = part.axes[0] if part.axes else None
        axes = part.add_subplot(
            math.ceil(len(tasks) / columns), columns, place, sharex=first, sharey=first
        )
        own = f"{task.name}/" if mixture.task_names else ""
        colour, label = ("C0", metric) if task.share else ("C3", f"{metric}, not trained on")
        lines = [_Line(f"eval/{own}{metric}", ".-", colour, label)]
        lines += [_Line(f"train/{own}{key}", ":", "C1", key) for key in task.config.env.schedule]
        _plot(axes, lines, rows)
        if any(f"train/{own}share" in row for row in rows):
            # A row's share is that of the steps since the row before it.
            shares = [row.get(f"train/{own}share", 0) / largest_share for row in rows]
            steps, label = [row["steps"] for row in rows], "share of the steps, of the largest"
            axes.fill_between(steps, shares, step="pre", color="0.85", linewidth=0, label=label)
        axes.set_title(task.name, size=8)
        axes.tick_params(labelsize=7, labelleft=place % columns == 1 or columns == 1)
        axes.xaxis.set(major_locator=MaxNLocator(3), major_formatter=EngFormatter(sep=""))
    _add_legend(part, 4)


def _lines_of_tasks(key: str, mixture: Mixture) -> list[_Line]:
    lines = [_Line(f"train/{key}", ".-", "0.65", "training")]
    if not mixture.task_names:
        return [*lines, _Line(f"eval/{key}", ".-", "C0", "evaluation")]
    for number, task in enumerate(() if _has_many(mixture) else mixture.all_tasks):
        style = ".-" if task.share else ".--"
        label = task.name if task.share else f"{task.name} (not trained on)"
        lines.append(_Line(f"eval/{task.name}/{key}", style, f"C{number}", label))
    if len(mixture.tasks) > 1:
        lines.append(_Line(f"eval/{key}", ".-", "black", "mean of the training tasks"))
    return lines


def _lines_of_teams(keys: Sequence[str]) -> dict[str, list[_Line]]:
    """Returns each panel's lines. Keys that differ only in team and opponent share a panel."""
    panels: dict[str, list[_Line]] = {}
    colours: dict[str, str] = {}
    for key in keys:
        panel = key if key.endswith("/reported") else key.partition("/")[0]
        owner = key.removeprefix(panel).removeprefix("/").replace("/vs-", " vs ") or "the game"
        colour = colours.setdefault(owner, f"C{len(colours)}")
        trained = _Line(f"train/{key}", ":", colour, f"{owner}, training")
        panels.setdefault(panel, []).extend([trained, _Line(f"eval/{key}", ".-", colour, owner)])
    return panels


def _mark_stages(axes: Axes, rows: Sequence[Row], stages: Sequence[Stage]) -> None:
    ends = {int(row["stage"]): row for row in rows if "stage" in row}
    for stage, row in ends.items():
        start, end = row["steps"] - row["stage_steps"], row["steps"]
        axes.axvspan(start, end, color="C1", alpha=0.1 * (stage % 2), linewidth=0)
        place = axes.get_xaxis_transform()
        style: dict[str, Any] = {"rotation": 90, "size": 8, "color": "0.35", "ha": "center"}
        axes.text(
            (start + end) / 2, 0.02, stages[stage].name, transform=place, va="bottom", **style
        )
