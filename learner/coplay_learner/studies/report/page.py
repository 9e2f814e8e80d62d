"""Writes a report: one self-contained page, with its tables and figures as files beside it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from coplay_learner.reports.pages import Report, write_page
from coplay_learner.reports.plotting import font_caveats
from coplay_learner.studies.analysis import Analysis, StudyResults
from coplay_learner.studies.names import first_free, slug
from coplay_learner.studies.report import caveats, figures, tables, task_table


class Picture(NamedTuple):
    """A figure for the page: its PNG file, or else why there is none."""

    path: Path | None = None
    problem: str = ""


class _Gallery:
    """Saves a report's figures, each under a name of its own."""

    def __init__(self, folder: Path, formats: Sequence[str], tasks: Sequence[Analysis]) -> None:
        self._folder = folder
        self._formats = ("png", *formats)
        self._stems: set[str] = set()
        self._tasks = tasks
        self.problems: list[str] = []

    def draw(self, analysis: Analysis, metric: str | None) -> Picture:
        """Saves a metric's figure or, without a metric, that of the budgets."""
        name, sweep = analysis.comparison.name, analysis.comparison.settings.sweep
        # All tasks of a benchmark share their looks.
        is_shared = task_table.share_a_method(self._tasks) and not sweep
        legend = figures.Legend(self._tasks if is_shared else [analysis])
        if metric is None:
            return self._save(f"{name}-budgets", figures.draw_budgets, analysis, legend)
        draw = figures.draw_sweep if sweep else figures.draw_arms
        return self._save(f"{name}-{metric}", draw, analysis, metric, legend)

    def draw_tasks(self, metric: str) -> Picture:
        """Saves the figure that has a metric's curves on every task."""
        shown = [each for each in self._tasks if each.measured and metric in each.metrics]
        legend = figures.Legend(self._tasks)
        return self._save(f"tasks-{metric}", figures.draw_tasks, shown, metric, legend)

    def _save(self, name: str, draw: Callable[..., None], *arguments: Any) -> Picture:
        stem = first_free(slug(name), lambda stem: stem in self._stems)
        self._stems.add(stem)
        paths = [self._folder / f"{stem}.{suffix}" for suffix in self._formats]
        try:
            draw(paths, *arguments)
        except Exception as error:
            # The numbers matter more than any one figure. An older figure must not pass for it.
            for path in paths:
                if path.is_file():
                    path.unlink()
            self.problems.append(f"The figure {stem} could not be drawn: {error!r}.")
            return Picture(problem=self.problems[-1])
        return Picture(paths[0])


def write_report(folder: Path, study: StudyResults, formats: Sequence[str] = ()) -> Report:
    """Writes the tables, the figures and the page. Figures are PNG, and any further `formats`."""
    analyses = study.analyses
    tables.write_tables(folder, analyses)

    # Equal arms share their runs, which count once.
    runs, failures = {}, {}
    for analysis in analyses:
        for result in analysis.results:
            for run in result.runs:
                runs[run.path] = run
                if run.failure:
                    failures[run.path] = f"{result.name}, seed {run.seed}: {run.failure}"

    tasks = task_table.tasks_among(analyses)
    gallery = _Gallery(folder, formats, tasks)
    boxed = font_caveats(name for analysis in analyses for name in _drawn_names(analysis))
    page = write_page(
        folder,
        "studies/report/page.html.jinja",
        title=study.name,
        description=study.description,
        analyses=analyses,
        overview=task_table.task_tables(tasks) if task_table.share_a_method(tasks) else [],
        result_sheet=task_table.result_sheet,
        steps_sheet=task_table.steps_sheet,
        shared_caveats=caveats.caveats_across(tasks),
        draw=gallery.draw,
        draw_tasks=gallery.draw_tasks,
        caveats=caveats.caveats,
        builds=caveats.builds,
        total=len(runs),
        finished=sum(run.status == "finished" for run in runs.values()),
        failures=failures.values(),
        font_caveats=boxed,
    )
    return Report(page, caveats.caveats_across(analyses) + boxed + gallery.problems)


def _drawn_names(analysis: Analysis) -> list[str]:
    if not analysis.measured:
        return []
    names = [result.name for result in analysis.measured]
    names += [reference.name for reference in analysis.references]
    keys = [*analysis.metrics, analysis.comparison.settings.sweep]
    return [analysis.comparison.name, *names, *map(analysis.label, keys)]
