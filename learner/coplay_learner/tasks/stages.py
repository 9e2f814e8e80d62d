"""Turns a config into the stages that it trains in.

docs/guides/curriculum.md describes the method.
"""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import coplay
from coplay.errors import InvalidArgumentError, PreconditionError, UnsupportedError, naming
from coplay.hints import brief, suggest
from coplay_learner.algorithms.ppo import PPO
from coplay_learner.config import checking
from coplay_learner.config.schema import RunConfig
from coplay_learner.config.sources import flatten, leaves
from coplay_learner.tasks import coach, fitting
from coplay_learner.tasks.mixture import Mixture

_log = logging.getLogger(__name__)
_STAGE_KEYS = ("steps", "env", "tasks", "eval", "algorithm", "win_rate")
_FEWEST_AGENTS = 3


@dataclass(frozen=True)
class Stage:
    """A stretch of a run, which trains on one mixture of tasks."""

    name: str
    mixture: Mixture
    win_rate: float | None = None
    """The stage ends before its budget does once the curriculum's metric reaches this level."""
    parent: int | None = None
    """The index of the stage whose weights it starts from."""
    teachers: tuple[int, ...] = ()
    """For each training task, the index of the stage whose policy it distils."""
    distillation: float = 0.0
    """The weight of the distillation loss."""

    @property
    def config(self) -> RunConfig:
        return self.mixture.config


def plan(config: RunConfig, client: coplay.Client) -> list[Stage]:
    """Returns a new run's stages, of which the last is its own, or refuses what cannot train."""
    stages = stages_of(config, client)
    target = stages[-1]
    for stage in stages:
        checking.require_effect(stage.config)
        stage.mixture.require_right_aims()
        stage.mixture.require_used_options()
        coach.check(stage.mixture)
    target.mixture.require_one_policy()
    for number, stage in enumerate(stages[:-1], start=1):
        with naming(f"stage {number}"):
            stage.mixture.require_one_policy()
            if reason := fitting.obstacle(
                stage.config, stage.mixture.spec, target.config, target.mixture.spec
            ):
                raise PreconditionError(f"it cannot share a policy with the target: {reason}")
    return stages


def stages_of(config: RunConfig, client: coplay.Client) -> list[Stage]:
    """Returns a run's stages without the checks of `plan`, so that a stored run can go on."""
    checking.require_trainable(config)
    mixture = Mixture.resolve(config, client)
    target = Stage(config.title, mixture)
    if config.checkpoint.metric:
        _check_metric("checkpoint.metric", config.checkpoint.metric, mixture)
    settings = config.curriculum
    if not settings.stages or settings.method == "direct":
        return [target]
    listed = _smaller_tasks(mixture) if settings.stages == "auto" else settings.stages
    stages: list[Stage] = []
    for number, keys in enumerate(listed):
        with naming(f"stage {number + 1}"):
            parent = number - 1 if settings.chain and number else None
            stages.append(replace(_stage(config, keys, client, {}), parent=parent))
    if settings.method == "meta":
        with naming("curriculum.meta"):
            stages.append(_meta_stage(config, stages, client))
    last, weight = len(stages) - 1, settings.target_distillation
    teachers = (last,) * len(mixture.tasks) if weight else ()
    stages.append(replace(target, parent=last, teachers=teachers, distillation=weight))
    for stage in stages:
        can_distil = (
            issubclass(config.algorithm_type, PPO) and not stage.config.algorithm["recurrent"]
        )
        if stage.teachers and not can_distil:
            raise UnsupportedError(
                f"{config.algorithm['name']} cannot distil with these options, as that needs a "
                "stochastic policy without memory: set curriculum.method to 'warm'"
            )
    return stages


def _smaller_tasks(mixture: Mixture) -> list[dict[str, Any]]:
    """Halves the target's counts, rounding up, for as long as three agents are left."""
    target = mixture.spec
    counts = {} if mixture.config.tasks else _unit_counts(target)
    tasks = []
    divisor = 2
    while counts and math.ceil(target.num_agents / divisor) >= _FEWEST_AGENTS:
        tasks.append(
            {f"env.options.{key}": math.ceil(count / divisor) for key, count in counts.items()}
        )
        divisor *= 2
    if not tasks:
        raise InvalidArgumentError(
            f"no smaller task can be made from {mixture.config.title}: "
            "list curriculum.stages by hand"
        )
    return tasks[::-1]


def _unit_counts(spec: coplay.Spec) -> dict[str, int]:
    """Finds the options that are tables of whole numbers, or else those that equal the agents."""
    tables = {
        key: value
        for key, value in spec.options.items()
        if isinstance(value, dict) and all(type(count) is int for count in value.values())
    }
    if leaves(tables):
        return leaves(tables)
    return {
        key: value
        for key, value in spec.options.items()
        if type(value) is int and value == spec.num_agents
    }


def _stage(
    config: RunConfig, keys: Mapping[str, Any], client: coplay.Client, fixed: Mapping[str, Any]
) -> Stage:
    """Plans a stage that has these keys, over which the `fixed` ones are laid."""
    changes = flatten(config.curriculum.set) | flatten(keys)
    for key in changes:
        table = key.partition(".")[0]
        if table not in _STAGE_KEYS:
            raise InvalidArgumentError(f"it cannot set {brief(key)}: {suggest(table, _STAGE_KEYS)}")
    level = changes.pop("win_rate", None)
    if level is not None and type(level) not in (int, float):
        raise InvalidArgumentError(f"win_rate is {brief(level)}, but should be a number")
    # The target's tasks are its own, though a stage takes all its other keys.
    own = config.changed({"tasks": [], "eval.tasks": [], **changes}).changed(fixed)
    mixture = Mixture.resolve(own, client)
    if level is not None:
        _check_metric("curriculum.metric", config.curriculum.metric, mixture)
    name = own.title
    if name == config.env.name:
        name = f"{mixture.spec.num_agents} agents"
    return Stage(name, mixture, level)


def _meta_stage(config: RunConfig, sources: list[Stage], client: coplay.Client) -> Stage:
    """Plans the stage that plays all source tasks at once, each with its policy as the teacher."""
    settings, entries, teachers = config.curriculum, [], []
    for number, source in enumerate(sources):
        for task in source.mixture.tasks:
            entries.append(
                {"env": task.config.env.model_dump(include={"name", "options", "teams"})}
            )
            teachers.append(number)
    stage = _stage(
        config, settings.meta, client, {"tasks": entries, "env.options": {}, "env.schedule": {}}
    )
    return replace(
        stage,
        name="meta-model",
        parent=len(sources) - 1 if settings.chain else None,
        teachers=tuple(teachers) if settings.distillation else (),
        distillation=settings.distillation,
    )


def _check_metric(key: str, metric: str, mixture: Mixture) -> None:
    """Refuses the value `metric` for the config key `key`, if no evaluation will measure it."""
    known, spec = mixture.reported_metrics(), mixture.spec
    if metric in known:
        return
    hint = suggest(metric, known)
    if not spec.hosted:
        raise InvalidArgumentError(
            f"{key} is {brief(metric)}, which {spec.name} does not report: {hint}"
        )
    # A hosted environment may report further keys later in an episode.
    _log.warning("%s is %s, which %s has not reported yet: %s", key, brief(metric), spec.name, hint)
