"""Reads a study file into the runs that it stands for.

docs/reference/studies.md describes the format.
"""

import contextlib
import itertools
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import coplay
from coplay.errors import InvalidArgumentError, naming
from coplay.hints import brief, suggest
from coplay.validation import validate
from coplay_learner.config import sources
from coplay_learner.config.schema import RunConfig, parse_config
from coplay_learner.reports import verdicts
from coplay_learner.store import provenance
from coplay_learner.store.provenance import Provenance
from coplay_learner.studies import players, search
from coplay_learner.studies.identity import settings_key
from coplay_learner.studies.schema import ComparisonFile, OutsideFigures, StudyFile
from coplay_learner.tasks.mixture import Mixture
from coplay_learner.tasks.stages import plan

SHIPPED = Path(__file__).parent / "shipped"
MAX_RUNS = 100_000

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Arm:
    """One setting of a comparison, which is run on every seed."""

    name: str
    config: RunConfig
    series: str = ""
    """The name without the swept key."""
    position: float = math.nan
    """The swept key's value, if there is one."""
    predicted: float | None = None
    """The value of the swept key at which its series should cross the threshold."""
    trials: tuple["Arm", ...] = ()
    """The settings that it is tuned over, if that is still to do."""


@dataclass(frozen=True)
class Job:
    """One run that a study needs, whether or not it has been made yet."""

    label: str
    config: RunConfig
    path: Path
    provenance: Provenance
    """The code that it must be trained with."""
    set_aside: tuple[str, ...] = ()
    """Why no stored run with its settings could be used, if there were any."""


class Reference(NamedTuple):
    """A result to set the arms beside: that of a player who does not learn, or an outside one."""

    name: str
    means: dict[str, float]
    source: str = ""
    """Where an outside figure comes from. It is empty for a player that the study measured."""


@dataclass(frozen=True)
class Comparison:
    """Arms that are run on the same seeds, and set against each other."""

    name: str
    settings: ComparisonFile
    arms: list[Arm]
    seeds: list[int]
    references: list[Reference] = field(default_factory=list)
    is_tuning: bool = False
    """Whether its arms are the trials of another comparison."""
    notes: list[str] = field(default_factory=list)
    """Caveats that only the study's file could tell."""

    @property
    def is_task(self) -> bool:
        """Returns whether its arms are methods on a task, and not trials or a sweep's points."""
        return not (self.is_tuning or self.settings.sweep)

    @property
    def outside(self) -> dict[str, tuple[OutsideFigures, float]]:
        """Returns the outside figures that have a value for this comparison, each with it."""
        found = {}
        for name, figures in self.settings.outside.items():
            values = figures.values
            value = values.get(self.name) if isinstance(values, dict) else values
            if value is not None:
                found[name] = figures, value
        return found

    @property
    def tuning(self) -> "Comparison":
        """Returns the comparison of all its arms' trials."""
        trials = [trial for arm in self.arms for trial in arm.trials]
        settings = self.settings.model_copy(update={"description": "", "sweep": "", "budgets": []})
        return Comparison(
            f"{self.name} tuning", settings, trials, settings.tuning_seeds, is_tuning=True
        )


@dataclass(frozen=True)
class Study:
    """The comparisons that share one folder and one report."""

    name: str
    description: str
    comparisons: list[Comparison]

    def check(
        self, client_for: Callable[[RunConfig], coplay.Client], *, trains_here: bool = True
    ) -> dict[str, Provenance]:
        """Refuses any arm that could not train, and returns each one's code by `settings_key`.

        Unless the study `trains_here`, this machine need not have the GPU that an arm asks for.
        """
        provenances = {}
        for comparison in self.comparisons:
            tried = [each for arm in comparison.arms for each in arm.trials or [arm]]
            for number, arm in enumerate(tried):
                config = arm.config if trains_here else arm.config.changed({"device": "cpu"})
                with naming(f"arm {arm.name!r}"):
                    stages = plan(config, client_for(config))
                    _check_reported(comparison.settings.metrics, stages[-1].mixture)
                    provenances[settings_key(arm.config)] = provenance.of_stages(stages)
                if number == 0:
                    _check_references(comparison.settings, stages[-1].mixture)
                    _check_reported(comparison.settings.rates or [], stages[-1].mixture)
        return provenances

    def lack_of_seeds(self) -> str | None:
        """Says which comparisons could give no verdict, even once all their runs have finished."""
        judged = [each for each in self.comparisons if each.is_task and len(each.arms) > 1]
        tables = sum(len(each.settings.metrics) or 1 for each in judged)
        needed = verdicts.seeds_needed(max(tables, 1))
        few = ", ".join(each.name for each in judged if len(each.seeds) < needed)
        if not few:
            return None
        return f"{few} will have too few seeds for a verdict, which needs {needed} for each arm"


def _check_references(settings: ComparisonFile, mixture: Mixture) -> None:
    """Refuses a player or an outside figure that does not fit the comparison's first arm."""
    for name, player in settings.references.items():
        with naming(f"reference {name!r}"):
            for task in mixture.all_tasks:
                players.ReferencePlayer(player, task.spec).policy(None)
    for name, figures in settings.outside.items():
        with naming(f"outside {name!r}"):
            _check_reported([figures.metric] if figures.metric else [], mixture)


def _check_reported(metrics: Sequence[str], mixture: Mixture) -> None:
    try:
        check_metrics(metrics, mixture.reported_metrics())
    except InvalidArgumentError as unknown:
        spec = mixture.spec
        if not spec.code_digest:
            raise
        # A user's environment may first report a key late in a run, such as on its first success.
        _log.warning("%s has not reported it so far, but may yet: %s", spec.name, unknown)


def check_metrics(metrics: Sequence[str], known: Sequence[str]) -> None:
    """Refuses the first metric that is not among the known ones."""
    for metric in metrics:
        if metric not in known:
            raise InvalidArgumentError(f"unknown metric {brief(metric)}: {suggest(metric, known)}")


def read_study(source: str, seeds: int | None = None) -> Study:
    """Reads a shipped study or a file. `seeds` replaces each comparison's with that many from 0."""
    path = sources.locate(source, SHIPPED, "study")
    file = validate(StudyFile, sources.read_toml(path), noun="study key")
    headers = sources.section_headers(path)
    defaults = _tidied(file.model_dump(exclude={"comparisons", "description"}), "", headers)
    listed = file.comparisons or {path.stem: ComparisonFile.model_validate({})}
    comparisons = []
    for name, own in listed.items():
        values = _tidied(own.model_dump(exclude_unset=True), f"comparisons.{name}.", headers)
        values["set"] = _in_turn(defaults["set"], values.get("set", {}))
        settings = ComparisonFile.model_validate(defaults | values)
        with naming(f"comparison {name!r}" if file.comparisons else str(path)):
            chosen = _seeds(settings.seeds if seeds is None else seeds)
            arms = _arms(settings, path.parent, MAX_RUNS // len(chosen))
            notes = _check_tuning(settings, arms, chosen)
            _check_bisection(settings, arms)
            _check_names(settings, arms, list(listed))
        comparisons.append(Comparison(name, settings, arms, chosen, notes=notes))
    return Study(path.stem, file.description, comparisons)


def _tidied(comparison: dict[str, Any], prefix: str, headers: set[str]) -> dict[str, Any]:
    """Returns a comparison's keys without the `[header]` lines that have nothing under them.

    TOML reads those as empty tables, but only `name = {}` is meant to empty the base's table.
    """

    def changes(table: dict[str, Any], name: str) -> dict[str, Any]:
        kept = {}
        for key, value in table.items():
            if isinstance(value, dict) and value:
                if inner := changes(value, f"{name}.{key}"):
                    kept[key] = inner
            elif f"{name}.{key}" not in headers:
                kept[key] = value
        return kept

    tidied = dict(comparison)
    if "set" in comparison:
        tidied["set"] = changes(comparison["set"], f"{prefix}set")
    if "arms" in comparison:
        arms = comparison["arms"].items()
        tidied["arms"] = {name: changes(table, f"{prefix}arms.{name}") for name, table in arms}
    return tidied


def _in_turn(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """Returns both sets of changes as dotted keys, with all of the later ones last.

    The order matters, because an empty table wipes out what was set inside it before.
    """
    earlier, later = sources.as_changes(earlier), sources.as_changes(later)
    return {key: value for key, value in earlier.items() if key not in later} | later


def _seeds(seeds: int | list[int]) -> list[int]:
    count = seeds if isinstance(seeds, int) else len(seeds)
    if not 1 <= count <= MAX_RUNS:
        raise InvalidArgumentError(f"there are {count} seeds, but should be 1 to {MAX_RUNS:,}")
    if isinstance(seeds, int):
        return list(range(seeds))
    if len(set(seeds)) < count:
        raise InvalidArgumentError("a seed is listed twice, which would narrow the intervals")
    return seeds


def _arms(settings: ComparisonFile, folder: Path, runs_left: int) -> list[Arm]:
    """Returns an arm for each table in `arms` and each point of its grid."""
    if not (settings.arms or settings.grid or settings.search):
        raise InvalidArgumentError("there is nothing to compare: arms and grid are both empty")
    arms: list[Arm] = []
    for label in settings.run:
        if label not in settings.arms:
            raise InvalidArgumentError(
                f"run names the unknown arm {brief(label)}: {suggest(label, settings.arms)}"
            )
    for label, table in (settings.arms or {"": {}}).items():
        if settings.run and label not in settings.run:
            continue
        with naming(f"arm {label!r}") if label else contextlib.nullcontext():
            own = dict(table)
            grid = _grid(settings, own.pop("grid", {}))
            space = search.read_space(settings.search, own.pop("search", {}))
            tuning_runs = settings.trials * len(settings.tuning_seeds) if space else 0
            runs_left -= (1 + tuning_runs) * math.prod(map(len, grid.values()))
            if runs_left < 0:
                raise InvalidArgumentError(f"the comparison would have over {MAX_RUNS:,} runs")
            arms += _grid_points(settings, folder, label, own, grid, space)
    for name, count in Counter(arm.name for arm in arms).items():
        if count > 1:
            raise InvalidArgumentError(f"two arms would have the name {name!r}")
    return arms


def _grid_points(
    settings: ComparisonFile,
    folder: Path,
    label: str,
    own: dict[str, Any],
    grid: dict[str, list[Any]],
    space: search.Space,
) -> Iterator[Arm]:
    """Yields the arms of one table in `arms`, whose other keys are `own`."""
    source = str(own.pop("base", settings.base))
    base = sources.read_run(source, beside=folder) if source else {}
    predicted = _predicted(settings, own.pop("predicted", settings.predicted))
    here = settings.run.get(label, {})
    further = here if isinstance(here, dict) else {"steps": here}
    fixed = _in_turn(_in_turn(settings.set, own), further)
    if "seed" in fixed | grid | space:
        raise InvalidArgumentError("an arm cannot set 'seed': the key 'seeds' does")
    if both := sorted(grid.keys() & space.keys()):
        raise InvalidArgumentError(
            f"{both[0]!r} is in both grid and search, so tuning would overwrite the grid's value"
        )

    def located(changes: dict[str, Any]) -> dict[str, Any]:
        return changes | sources.resolved_folders(sources.flatten(changes), folder)

    for values in itertools.product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        unswept = {key: value for key, value in point.items() if key != settings.sweep}
        arm = Arm(
            name=_name(label, point) or "all",
            config=parse_config(
                sources.override(sources.override(base, located(fixed)), located(point))
            ),
            series=_name(label, unswept) or "all",
            position=point.get(settings.sweep, math.nan),
            predicted=predicted,
        )
        trials = [
            replace(arm, name=_name(arm.name, drawn), config=arm.config.changed(located(drawn)))
            for drawn in search.draw(space, settings.trials)
        ]
        yield replace(arm, trials=tuple(trials))


def _predicted(settings: ComparisonFile, value: Any) -> float | None:
    predicted = validate(ComparisonFile, {"predicted": value}, noun="study key").predicted
    if predicted is not None and not settings.sweep:
        raise InvalidArgumentError("predicted is where a sweep crosses, but there is no sweep")
    return predicted


def _check_tuning(settings: ComparisonFile, arms: list[Arm], seeds: list[int]) -> list[str]:
    """Refuses tuning that would leak into the published seeds, or favour an arm unannounced.

    Returns a caveat for each inequality that the study allows.
    """
    untuned = [arm.name for arm in arms if not arm.trials]
    if len(untuned) == len(arms):
        return []
    if shared := set(_seeds(settings.tuning_seeds)) & set(seeds):
        raise InvalidArgumentError(f"seed {min(shared)} is in both seeds and tuning_seeds")
    unequal = {}
    if untuned:
        unequal[f"arm {untuned[0]!r} has no search, so it would go untuned"] = (
            f"These arms were not tuned, while the others were: {'; '.join(untuned)}."
        )
    if len({trial.config.steps for arm in arms for trial in arm.trials or [arm]}) > 1:
        unequal["the arms differ in steps, so their tuning would be unequal"] = (
            "The arms or their trials differ in steps, so their tuning was unequal."
        )
    if unequal and not settings.unequal_tuning:
        raise InvalidArgumentError(f"{next(iter(unequal))}: to allow it, set unequal_tuning = true")
    return list(unequal.values())


def _check_bisection(settings: ComparisonFile, arms: list[Arm]) -> None:
    if not settings.bisect:
        return
    if not settings.sweep or settings.threshold is None:
        raise InvalidArgumentError("bisect needs a sweep and a threshold")
    if any(arm.trials for arm in arms):
        raise InvalidArgumentError("bisect adds points that a search would leave untuned")
    if min(Counter(arm.series for arm in arms).values()) < 2:
        raise InvalidArgumentError(f"bisect needs two values of {settings.sweep!r} to start from")
    if not all(isinstance(arm.position, float) for arm in arms):
        raise InvalidArgumentError(
            f"bisect needs a key that takes fractions: write the values of {settings.sweep!r} "
            "with a decimal point"
        )


def _check_names(settings: ComparisonFile, arms: list[Arm], comparisons: list[str]) -> None:
    """Refuses two columns of one name, and an outside figure that would be shown nowhere."""
    columns = Counter([*(arm.name for arm in arms), *settings.references, *settings.outside])
    name, count = columns.most_common(1)[0]
    if count > 1:
        raise InvalidArgumentError(
            f"{name!r} is the name of more than one arm, reference or outside figure"
        )
    for name, figures in settings.outside.items():
        for task in figures.values if isinstance(figures.values, dict) else ():
            if task not in comparisons:
                raise InvalidArgumentError(
                    f"outside {name!r} has a value for the unknown comparison {brief(task)}: "
                    f"{suggest(task, comparisons)}"
                )


def moved(arm: Arm, sweep: str, position: float) -> Arm:
    """Returns the arm at another value of the swept key."""
    name = _name("" if arm.series == "all" else arm.series, {sweep: position})
    return replace(arm, name=name, config=arm.config.changed({sweep: position}), position=position)


def _grid(settings: ComparisonFile, own: Any) -> dict[str, list[Any]]:
    if not isinstance(own, dict):
        raise InvalidArgumentError(f"grid is {brief(own)}, but should be a table of lists")
    grid = sources.leaves(settings.grid) | sources.leaves(own)
    for key, values in grid.items():
        if not isinstance(values, list) or not values:
            raise InvalidArgumentError(
                f"the grid has {brief(values)} for {key!r}, but needs a list that is not empty"
            )
        if len(set(map(repr, values))) < len(values):
            raise InvalidArgumentError(f"the grid lists a value of {key!r} twice")
    if key := settings.sweep:
        if key not in grid:
            raise InvalidArgumentError(f"sweep {key!r} is no key of the grid: {suggest(key, grid)}")
        if not all(isinstance(value, int | float) for value in grid[key]):
            raise InvalidArgumentError(f"a sweep needs numbers, but {key!r} has {brief(grid[key])}")
    return grid


def _name(label: str, point: Mapping[str, Any]) -> str:
    """Returns a name such as "small, sharing=0.5". Keys keep their tables only if they clash."""
    short = [key.rpartition(".")[2] for key in point]
    keys = short if len(set(short)) == len(short) else list(point)
    pairs = [f"{key}={value}" for key, value in zip(keys, point.values(), strict=True)]
    return ", ".join([label, *pairs] if label else pairs)
