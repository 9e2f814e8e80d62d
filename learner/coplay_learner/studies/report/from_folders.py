"""Makes comparisons out of stored runs and studies, for `coplay report`."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from coplay.errors import NotFoundError, PreconditionError, naming
from coplay.validation import validate
from coplay_learner.config.schema import RunConfig
from coplay_learner.store.folder import RunFolder
from coplay_learner.studies.analysis import Analysis, StudyResults, in_one_report
from coplay_learner.studies.identity import may_be_pooled, portable_key, settings_key
from coplay_learner.studies.names import first_free
from coplay_learner.studies.plan import Arm, Comparison, check_metrics
from coplay_learner.studies.report.caveats import environment_differences
from coplay_learner.studies.results import ArmResult, RunResult
from coplay_learner.studies.schema import REPORT_KEYS, ComparisonFile
from coplay_learner.studies.storage import findings
from coplay_learner.studies.storage import folder as study_folder


class _Found(NamedTuple):
    """A run, with the name that its place gives it."""

    origin: str
    """The study and comparison, or the folder, that it was found in."""
    name: str
    config: RunConfig
    run: RunResult
    stored: Analysis | None = None
    """The study's comparison that it was found in, if any."""


@dataclass
class _Pool:
    """Runs that differ only in their seed, and so make one arm."""

    first: _Found
    runs: dict[int, RunResult] = field(default_factory=dict)

    def accepts(self, found: _Found) -> bool:
        """Returns whether a run with this arm's `portable_key` also had its code and weights."""
        ours, run = self.first.run, found.run
        if run.path.resolve() == ours.path.resolve():
            return True
        if settings_key(found.config) != settings_key(self.first.config):
            # They name runs in other folders. Within one arm, their weights' digests decide.
            if (found.origin, found.name) != (self.first.origin, self.first.name):
                return False
            if run.provenance and run.provenance.start_digest is None:
                return False
        if not run.summary:
            return True  # It only counts as missing.
        return may_be_pooled(ours.provenance, run.provenance)

    def add(self, run: RunResult) -> None:
        """Adds the run. A seed counts once, however many copies of its run there are."""
        held = self.runs.get(run.seed)
        if held is None or not held.summary:
            self.runs[run.seed] = run
        elif run.summary and held.summary["eval"] != run.summary["eval"]:
            raise PreconditionError(
                f"{held.path} and {run.path} have the same settings and seed, but "
                "other results, as on another build or machine: name only one"
            )


def read(folders: Sequence[Path], given: dict[str, Any], *, mix: bool) -> StudyResults:
    """Returns the comparisons of a lone folder of findings, or else one for each environment id.

    `given` holds study keys that override those of any stored study. Without `mix`, runs on
    different versions or options of an environment, or against different players, are refused.
    """
    if len(folders) == 1 and findings.are_in(folders[0]):
        name, description, stored = findings.read(folders[0])
        analyses = [_with_settings(each, given) for each in stored]
    else:
        name = ", ".join(dict.fromkeys(folder.resolve().name for folder in folders))
        description, analyses = "", _by_environment(folders, given, mix=mix)
    return StudyResults(name, description, in_one_report(analyses))


def _by_environment(folders: Sequence[Path], given: dict[str, Any], *, mix: bool) -> list[Analysis]:
    unstarted: list[Analysis] = []
    by_task: dict[str, list[_Found]] = {}
    for folder in folders:
        for found in _search(folder, unstarted):
            by_task.setdefault(found.config.title, []).append(found)
    analyses = [_compare(task, runs, given) for task, runs in by_task.items()]
    if not any(analysis.measured for analysis in analyses):
        raise PreconditionError("none of these runs has finished")
    for analysis in analyses:
        mixed = environment_differences(analysis)
        if mixed and not mix:
            raise PreconditionError(
                f"the runs on {analysis.comparison.name} had different environments: "
                f"{'; '.join(mixed)}. Pass --mix to compare them anyway, with a note that says so"
            )
    return analyses + unstarted


def _with_settings(analysis: Analysis, given: dict[str, Any]) -> Analysis:
    """Returns a comparison with other values of the study keys that say how it is shown."""
    stored = analysis.comparison.settings.model_dump()
    settings = _settings(analysis.comparison.name, analysis.results, stored, given)
    comparison = dataclasses.replace(analysis.comparison, settings=settings)
    return dataclasses.replace(analysis, comparison=comparison)


def _search(folder: Path, unstarted: list[Analysis]) -> Iterator[_Found]:
    """Yields the runs in a folder, and adds to `unstarted` any comparison that has none."""
    if findings.are_in(folder):
        yield from _runs_of(findings.read(folder), unstarted)
    elif (folder / study_folder.MANIFEST).is_file():
        yield from _runs_of(study_folder.read(folder), unstarted)
    elif (run := RunFolder(folder)).config_path.is_file():
        place, config = folder.resolve(), run.config()
        name = place.parent.name if place.name.startswith("seed-") else place.name
        yield _Found(place.parent.name, name, config, RunResult.read(config.seed, folder))
    elif inner := sorted(folder.glob("*/config.toml")):
        for path in inner:
            yield from _search(path.parent, unstarted)
    else:
        raise NotFoundError(f"{folder} is no run, no study and no folder of runs")


def _runs_of(study: StudyResults, unstarted: list[Analysis]) -> Iterator[_Found]:
    for analysis in study.analyses:
        comparison = analysis.comparison
        if comparison.is_tuning:
            continue
        if not analysis.results:
            unstarted.append(analysis)
        origin = f"{study.name}: {comparison.name}"
        for result in analysis.results:
            for run in result.runs:
                # A run may have been resumed by hand with other steps, so its own config counts.
                own = RunFolder(run.path)
                config = own.config() if own.config_path.is_file() else result.arm.config
                yield _Found(origin, result.name, config, run, analysis)


def _pools(runs: Sequence[_Found]) -> list[_Pool]:
    """Groups the runs into arms, in the order in which their settings were first found."""
    by_settings: dict[str, list[_Found]] = {}
    for found in runs:
        by_settings.setdefault(portable_key(found.config), []).append(found)
    arms: list[_Pool] = []
    for alike in by_settings.values():
        pools: list[_Pool] = []
        # Finished runs come first, since it is their code that an arm stands for.
        for found in sorted(alike, key=lambda found: not found.run.summary):
            fitting = [pool for pool in pools if pool.accepts(found)]
            if not fitting:
                pools.append(_Pool(found))
                fitting = pools[-1:]
            at_home = [pool for pool in fitting if pool.first.origin == found.origin]
            (at_home or fitting)[0].add(found.run)
        arms += pools
    return arms


def _names(pools: Sequence[_Pool]) -> list[str]:
    """Returns a different name for each arm, by adding its origin, and then a number."""
    plain = Counter(pool.first.name for pool in pools)
    names: list[str] = []
    for pool in pools:
        stem = pool.first.name
        if plain[stem] > 1:
            stem = f"{pool.first.origin} {stem}"
        names.append(first_free(stem, lambda name: name in names, "{} ({})"))
    return names


def _compare(task: str, runs: Sequence[_Found], given: dict[str, Any]) -> Analysis:
    pools = _pools(runs)
    results = [
        ArmResult(Arm(name, pool.first.config), [pool.runs[seed] for seed in sorted(pool.runs)])
        for name, pool in zip(_names(pools), pools, strict=True)
    ]
    studies = [pool.first.stored.comparison for pool in pools if pool.first.stored]
    inherited = studies[0].settings.model_dump(include=REPORT_KEYS | {"outside"}) if studies else {}
    settings = _settings(task, results, inherited, given)
    references = next((each.references for each in studies if each.references), [])
    seeds = sorted({run.seed for result in results for run in result.runs})
    arms = [result.arm for result in results]
    stored = [found.stored for found in runs if found.stored]
    notes = list(dict.fromkeys(note for each in stored for note in each.comparison.notes))
    unstarted = list(dict.fromkeys(name for each in stored for name in each.unstarted_arms))
    comparison = Comparison(task, settings, arms, seeds, references, notes=notes)
    return Analysis(comparison, results, unstarted_arms=unstarted)


def _settings(
    task: str, results: Sequence[ArmResult], stored: dict[str, Any], given: dict[str, Any]
) -> ComparisonFile:
    """Returns a study's stored keys, with those that the user gave laid over them."""
    if "metrics" in given and given["metrics"][:1] != stored.get("metrics", [])[:1]:
        # A study's goal, threshold and unmarked outside figures belong to its own first metric.
        named = {name: each for name, each in stored.get("outside", {}).items() if each["metric"]}
        stored = stored | {"goal": "max", "threshold": None, "outside": named}
    labels = stored.get("labels", {}) | given.get("labels", {})
    settings = validate(ComparisonFile, stored | given | {"labels": labels}, noun="study key")
    reported = [key for result in results for each in result.summaries for key in each["eval"]]
    if reported and "metrics" in given:
        with naming(task):
            check_metrics(settings.metrics, list(dict.fromkeys(reported)))
    return settings
