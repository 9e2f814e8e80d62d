"""Finds what a reader must know before trusting a comparison.

This is the one source for the page, the terminal, the CSV files and the LaTeX caption.
"""

import functools
import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from coplay_learner.config.schema import RunConfig
from coplay_learner.reports import verdicts
from coplay_learner.reports.formatting import counted
from coplay_learner.store.provenance import Provenance
from coplay_learner.studies.analysis import Analysis, disagreements
from coplay_learner.studies.results import RunResult
from coplay_learner.tasks.task import TaskRecord, added_options

_MOST_LISTED = 8
_NO_WEIGHTS = hashlib.sha256().hexdigest()
"""The digest of an algorithm that has no networks."""


def caveats(analysis: Analysis) -> list[str]:
    """Returns each caveat as one or two sentences of plain text."""
    checks = (
        _missing_runs,
        _missing_metrics,
        _missing_curves,
        _cut_episodes,
        _too_few_seeds,
        _unequal_budgets,
        _false_rates,
        _unequal_evaluations,
        _mixed_environments,
        _learning_opponents,
        _mixed_code,
        _uncertain_code,
        _mixed_builds,
        _identical_arms,
        _identical_seeds,
    )
    return [caveat for check in checks for caveat in check(analysis)] + analysis.comparison.notes


def caveats_across(analyses: Sequence[Analysis]) -> list[str]:
    """Returns the caveats of several comparisons. One that they share names them all, once."""
    names: dict[str, list[str]] = {}
    for analysis in analyses:
        for caveat in caveats(analysis):
            names.setdefault(caveat, []).append(analysis.comparison.name)
    return [f"{_listed(affected)}: {caveat}" for caveat, affected in names.items()]


def environment_differences(analysis: Analysis) -> list[str]:
    """Returns each thing in which the runs' environments or opponents differ, with its values."""
    runs = analysis.finished
    digests: dict[str, set[str]] = {}
    for task in (task for run in runs if run.provenance for task in run.provenance.tasks):
        if task.code_digest:
            digests.setdefault(task.env, set()).add(task.code_digest)
    edited = [f"the code of {name} differs" for name, found in digests.items() if len(found) > 1]
    ignored = _ignored_options(analysis)
    found = _differences([_described(run.tasks, ignored) for run in runs]) + edited
    return found + _player_differences(analysis, is_one_game=not found)


def _player_differences(analysis: Analysis, *, is_one_game: bool) -> list[str]:
    """Returns how the teams differ, and the players that do not learn."""
    players: list[dict[str, str]] = []
    recorded, declared = set(), set()
    for result in analysis.measured:
        for run in result.finished:
            players.append(_players(run, result.arm.config))
            declared.add(repr(result.arm.config.env.teams))
            for task in run.tasks[:1]:
                recorded.add(repr(sorted((key, own["agents"]) for key, own in task.teams.items())))
    # A run without a record tells its teams only in its config.
    have_other_teams = len(declared if "[]" in recorded else recorded) > 1
    found = ["the teams differ"] if have_other_teams and is_one_game else []
    for key in dict.fromkeys(key for table in players for key in table):
        # A further evaluation opponent changes no result against the others.
        playing = [table for table in players if key in table or key.startswith("teams.")]
        shown = dict.fromkeys(table.get(key, "a learner") for table in playing)
        if len(shown) > 1:
            found.append(f"{key} is {' or '.join(shown)}")
    return found


def _players(run: RunResult, config: RunConfig) -> dict[str, str]:
    """Describes each player that does not learn. A run without a record has only its config."""
    tables: dict[str, dict[str, Any]] = {}
    if not any(task.teams for task in run.tasks):
        for key, own in config.players.items():
            if not own.learns:
                tables[key] = {"player": own.player, "greedy": own.greedy, "weights": own.run}
    for task in run.tasks:
        tables |= {key: tables.get(key, {}) | own for key, own in task.players.items()}
    described = {}
    for key, table in tables.items():
        greedy = "greedy " if table.get("greedy") else ""
        weights = table.get("weights")
        described[key] = f"the {greedy}run {weights[-12:]}" if weights else table["player"]
    return described


def _ignored_options(analysis: Analysis) -> set[str]:
    """Returns the `added_options` that no arm's config sets, and that so have their defaults."""
    tasks = [task for run in analysis.finished for task in run.tasks]
    ignored: set[str] = set()
    for env in {task.env for task in tasks}:
        ignored |= added_options(*(task for task in tasks if task.env == env))
    for config in (result.arm.config for result in analysis.measured):
        tables = [config.env.options, *(task.env.get("options", ()) for task in config.tasks)]
        ignored.difference_update(*tables)
    return ignored


def _described(tasks: Sequence[TaskRecord], left_out: set[str]) -> dict[str, Any]:
    """Returns a run's training tasks as a table, in which those of a mixture have their names."""
    tables = {
        task.name: {
            "name": task.env,
            "version": task.version,
            "options": {key: task.options[key] for key in task.options if key not in left_out},
        }
        for task in tasks
        if task.share
    }
    return next(iter(tables.values())) if len(tables) == 1 else tables


def builds(analysis: Analysis) -> list[str]:
    """Returns each environment version and library build that a finished run had."""
    found = set()
    for run in analysis.finished:
        played = dict.fromkeys(f"{task.env} version {task.version}" for task in run.tasks)
        libraries = [f"{name} {run.summary['versions'][name]}" for name in ("coplay", "torch")]
        found.add(", ".join([*played, *libraries]))
    return sorted(found)


def _missing_runs(analysis: Analysis) -> Iterator[str]:
    if failed := _runs_where(analysis, lambda run: run.status == "failed"):
        yield f"These runs failed, and are in no statistic: {failed}."
    if unfinished := _runs_where(analysis, lambda run: run.status == "not finished"):
        yield f"These runs have not finished, and are in no statistic: {unfinished}."
    if analysis.unstarted_arms:
        yield f"These arms have not started: {_listed(analysis.unstarted_arms)}."


def _missing_metrics(analysis: Analysis) -> Iterator[str]:
    def lacks(metric: str, run: RunResult) -> bool:
        return bool(run.summary) and not math.isfinite(run.final(metric))

    def is_filled_in(metric: str, run: RunResult) -> bool:
        return run.final(metric) == 0 and metric not in run.summary["eval"]

    for metric in analysis.metrics:
        if silent := _runs_where(analysis, functools.partial(is_filled_in, metric)):
            yield f"No episode of these runs' last evaluation had {metric}, so it is 0: {silent}."
        if lacking := _runs_where(analysis, functools.partial(lacks, metric)):
            yield f"These runs report no final {metric}, and are not in its statistics: {lacking}."


def _missing_curves(analysis: Analysis) -> Iterator[str]:
    if unread := _runs_where(analysis, lambda run: bool(run.summary) and not run.rows):
        yield f"These runs have no readable metrics.jsonl, and so no learning curve: {unread}."
    for budget in analysis.comparison.settings.budgets:
        absent = [arm.name for arm in analysis.with_curves if not analysis.at_budget(arm, budget)]
        if absent:
            yield f"These arms stopped before the budget of {budget:,} steps: {_listed(absent)}."


def _cut_episodes(analysis: Analysis) -> Iterator[str]:
    if cut := _runs_where(analysis, lambda run: "cut_episodes" in run.summary):
        yield f"The last evaluation of these runs cut short episodes that did not end: {cut}."


def _too_few_seeds(analysis: Analysis) -> Iterator[str]:
    if analysis.comparison.is_tuning:
        return
    few: dict[str, None] = {}
    for metric in analysis.metrics:
        arms = analysis.reporting(metric)
        for first, second in analysis.pairs(metric):
            counts = len(arms[first].runs), len(arms[second].runs)
            if not verdicts.has_enough_seeds(*counts, analysis.verdict_tables):
                few[f"{arms[first].name} and {arms[second].name}"] = None
    if few:
        needed = verdicts.seeds_needed(analysis.verdict_tables)
        yield (
            f"There are too few seeds to compare {_listed(few)}. "
            f"A verdict in this report needs {needed} seeds for each arm."
        )
    single = [result.name for result in analysis.measured if len(result.finished) == 1]
    if single:
        yield f"These arms have a single seed, and so no interval: {_listed(single)}."


def _unequal_budgets(analysis: Analysis) -> Iterator[str]:
    if len({result.arm.config.steps for result in analysis.measured}) > 1:
        budgets = [f"{result.name} ({result.arm.config.steps:,})" for result in analysis.measured]
        yield f"These arms trained for different numbers of steps: {_listed(budgets)}."
    staged = [result.name for result in analysis.measured if result.has_curriculum]
    if 0 < len(staged) < len(analysis.measured):
        yield f"These arms also trained on the earlier stages of a curriculum: {_listed(staged)}."
    started = [result.name for result in analysis.measured if result.arm.config.start_from]
    if started:
        yield (
            "These arms start from another run's weights, whose steps and luck are not counted: "
            f"{_listed(started)}."
        )


def _false_rates(analysis: Analysis) -> Iterator[str]:
    named = analysis.comparison.settings.rates or []
    if beyond := [metric for metric in named if not analysis.is_rate(metric)]:
        yield f"These are not always from 0 to 1, and so count as no rates: {_listed(beyond)}."


def _learning_opponents(analysis: Analysis) -> Iterator[str]:
    def meets_a_learner(run: RunResult) -> bool:
        return any(
            sum(f"teams.{team}" not in task.players for team in task.teams) > 1
            for task in run.tasks
        )

    arms = [result.name for result in analysis.measured if meets_a_learner(result.finished[0])]
    own_games = [name for name in analysis.metrics if "/vs-" not in name and analysis.pairs(name)]
    if arms and own_games:
        yield (
            f"In {' and '.join(own_games)}, each run of these arms meets an opponent that it "
            f"trained itself, so they do not show which is stronger: {_listed(arms)}."
        )


def _unequal_evaluations(analysis: Analysis) -> Iterator[str]:
    settings = [
        {"eval": result.arm.config.eval.model_dump(exclude={"num_envs"})}
        for result in analysis.measured
    ]
    if differences := _differences(settings):
        yield f"These arms were evaluated in different ways: {_listed(differences)}."


def _mixed_environments(analysis: Analysis) -> Iterator[str]:
    if differences := environment_differences(analysis):
        yield f"These runs had different environments: {_listed(differences)}."
        if any(not reference.source for reference in analysis.references):
            yield f"The reference players had the environment of {analysis.results[0].name}."


def _mixed_code(analysis: Analysis) -> Iterator[str]:
    arms_by_digest: dict[str, dict[str, list[str]]] = {}
    for result in analysis.measured:
        stored = result.finished[0].provenance
        if stored and stored.algorithm_digest:
            versions = arms_by_digest.setdefault(result.arm.config.algorithm["name"], {})
            versions.setdefault(stored.algorithm_digest, []).append(result.name)
        for key, digest in stored.built_in.items() if stored else ():
            arms_by_digest.setdefault(key, {}).setdefault(digest, []).append(result.name)
    for algorithm, versions in arms_by_digest.items():
        if len(versions) > 1:
            arms = [f"{' and '.join(names)} ({digest[:8]})" for digest, names in versions.items()]
            yield f"These arms ran different code under the name {algorithm}: {_listed(arms)}."


def _uncertain_code(analysis: Analysis) -> Iterator[str]:
    switched, unrecorded = [], {}
    for result in analysis.measured:
        for run in result.finished:
            stored = run.provenance
            if stored and stored.switches:
                switched.append(f"{result.name}, seed {run.seed} ({'; '.join(stored.switches)})")
            if not _records_its_code(stored, result.arm.config):
                unrecorded[result.name] = True
    if switched:
        yield f"These runs changed code midway, and are pooled with no other: {_listed(switched)}."
    if unrecorded:
        yield (
            "These arms did not record their outside code, so their seeds may have run different "
            f"versions of it: {_listed(unrecorded)}."
        )


def _records_its_code(stored: Provenance | None, config: RunConfig) -> bool:
    if stored is None or stored.algorithm_digest is None or stored.unverified:
        return False
    is_hosted = bool(config.env.hosting_keys)
    return not is_hosted or (all(stored.stages) and all(task.code_digest for task in stored.tasks))


def _mixed_builds(analysis: Analysis) -> Iterator[str]:
    libraries = [
        {name: run.summary["versions"][name] for name in ("coplay", "torch")}
        for run in analysis.finished
    ]
    if differences := _differences(libraries):
        yield f"These runs had different library versions: {_listed(differences)}."
    for result in analysis.measured:
        builds = [build for summary in result.summaries for build in summary.get("builds", [])]
        if len(precisions := sorted({build["precision"] for build in builds})) > 1:
            yield f"The runs of {result.name} had different precisions: {_listed(precisions)}."


def _identical_arms(analysis: Analysis) -> Iterator[str]:
    arms_by_weights: dict[tuple[int, str], list[str]] = {}
    for result in analysis.measured:
        for run in result.finished:
            if (digest := run.summary["weights_sha256"]) != _NO_WEIGHTS:
                arms_by_weights.setdefault((run.seed, digest), []).append(result.name)
    groups = Counter(" and ".join(names) for names in arms_by_weights.values() if len(names) > 1)
    if groups:
        listed = _listed(f"{names} ({counted(seeds, 'seed')})" for names, seeds in groups.items())
        yield (
            "These arms ended with identical weights, so nothing that sets them apart changed "
            f"their training: {listed}."
        )


def _identical_seeds(analysis: Analysis) -> Iterator[str]:
    repeating = []
    for result in analysis.measured:
        digests = [summary["weights_sha256"] for summary in result.summaries]
        if _NO_WEIGHTS not in digests and len(set(digests)) < len(digests):
            repeating.append(result.name)
    if repeating:
        yield (
            "Different seeds of these arms ended with identical weights, so they are not "
            f"independent runs: {_listed(repeating)}."
        )


def _differences(tables: Sequence[Mapping[str, Any]]) -> list[str]:
    """Returns phrases such as "options.cost is 1.0 or 2.0"."""
    phrases = []
    for key, values in disagreements(tables).items():
        shown = dict.fromkeys("unset" if value is None else str(value) for value in values)
        phrases.append(f"{key} is {' or '.join(shown)}")
    return phrases


def _runs_where(analysis: Analysis, applies: Callable[[RunResult], bool]) -> str:
    """Returns a phrase such as "small (seeds 0, 3); large (seed 1)", or "" if there are none."""
    phrases = []
    for result in analysis.results:
        seeds = [str(run.seed) for run in result.runs if applies(run)]
        if len(seeds) > _MOST_LISTED:
            phrases.append(f"{result.name} ({len(seeds)} seeds)")
        elif seeds:
            noun = "seed" if len(seeds) == 1 else "seeds"
            phrases.append(f"{result.name} ({noun} {', '.join(seeds)})")
    return _listed(phrases)


def _listed(phrases: Iterable[str]) -> str:
    """Joins the first few phrases, so that a large study's caveats stay readable."""
    shown = list(phrases)
    if len(shown) > _MOST_LISTED:
        shown[_MOST_LISTED:] = [f"and {len(shown) - _MOST_LISTED} more"]
    return "; ".join(shown)
