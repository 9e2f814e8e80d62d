"""Checks a config against the server that it is to train on."""

import itertools

import coplay
from coplay.errors import (
    InvalidArgumentError,
    LimitError,
    PreconditionError,
    UnsupportedError,
    naming,
)
from coplay.hints import brief, suggest
from coplay_learner.algorithms import ALGORITHMS
from coplay_learner.algorithms.base import action_kind
from coplay_learner.algorithms.pymarl import refuse_training
from coplay_learner.config.building import choose_device, learner_configs
from coplay_learner.config.schema import RunConfig
from coplay_learner.config.sources import flatten
from coplay_learner.teams.outcomes import reports_wins


def check(
    config: RunConfig, client: coplay.Client, *, must_be_available: bool = True
) -> coplay.Spec:
    """Refuses a config that could not train, and returns its environment's spec with its teams."""
    spec, unknown_options = describe(config, client)
    if spec.unavailable and must_be_available:
        raise PreconditionError(f"{spec.name} is not available: {spec.unavailable}")
    spec = config.with_teams(spec)
    if not spec.opposing_teams:
        _check_actions(config, spec)
    if unknown_options:
        key = min(unknown_options)
        raise InvalidArgumentError(
            f"unknown {spec.name} option {brief(key)}: {suggest(key, spec.options)} "
            "(--set 'env.options={}' drops the options of a preset)"
        )
    if spec.opposing_teams:
        _check_teams(config, spec)
    elif config.players or config.pool.share:
        raise needs_teams(next(iter(config.players), "pool.share"), spec)
    else:
        _check_algorithm(config, spec)
    _check_schedules(config, spec, client)
    for key, copies in (("env", config.env.num_envs), ("eval", config.eval.num_envs)):
        if copies > client.max_copies:
            raise LimitError(
                f"{key}.num_envs is {copies:,}, over the server's limit of {client.max_copies:,}. "
                "`coplay serve --max-copies` raises it, or COPLAY_MAX_COPIES for a private server"
            )
    choose_device(config)
    return spec


def require_trainable(config: RunConfig) -> None:
    """Refuses a config in which an imported agent has the place of a learner."""
    tables = [config.algorithm, *map(config.algorithm_of, config.teams)]
    if any(table["name"] == "pymarl" for table in tables):
        refuse_training()


def require_effect(config: RunConfig) -> None:
    """Refuses, for a new run, the settings that would be passed over, or would train nothing."""
    tables = [config.algorithm, *map(config.algorithm_of, config.teams)]
    for table, key in itertools.product(tables, ("rollout_steps", "window")):
        if table.get("recurrent") and table.get(key) == 1:
            raise InvalidArgumentError(
                f"algorithm.recurrent learns to remember only within algorithm.{key}, which is 1: "
                "raise that to the steps that an agent must remember"
            )
    for key in flatten(config.curriculum.meta):
        if key.startswith(("tasks", "env.name", "env.options", "env.schedule")):
            raise InvalidArgumentError(
                f"curriculum.meta cannot set {key}, as it plays the tasks of the stages before it"
            )


def needs_teams(key: str, spec: coplay.Spec) -> InvalidArgumentError:
    """Returns the error for a key that is about teams, in a game that has none."""
    return InvalidArgumentError(
        f"{key} needs a game with several teams, but all agents of {spec.name} train as one here. "
        "Declare its teams in env.teams, or choose options that give it an opponent"
    )


def reported_metrics(config: RunConfig, spec: coplay.Spec) -> list[str]:
    """Lists the means that a run's evaluations can have, given the spec that `check` returned."""
    if not spec.opposing_teams:
        return ["return", *spec.infos]
    roles = config.roles(spec)
    results = ["won", "return"] if reports_wins(spec) else ["return"]
    against_opponents = [
        f"{key}/{team}/vs-{name}"
        for team in roles.learners
        for name in roles.opponents
        for key in results
    ]
    return [*against_opponents, *(f"return/{team}" for team in spec.teams), *spec.infos]


def describe(config: RunConfig, client: coplay.Client) -> tuple[coplay.Spec, set[str]]:
    """Returns the spec, and the names of any options that the environment does not have.

    Such options are usually left over from a preset for another environment. They are not refused
    here, so that the user first learns whether the algorithm fits this one at all.
    """
    try:
        return client.describe(config.env.name, options=config.env.options), set()
    except InvalidArgumentError:
        spec = client.describe(config.env.name)
        unknown = config.env.options.keys() - spec.options.keys()
        if not unknown or spec.options_schema.get("additionalProperties"):
            raise
        return spec, unknown


def _check_teams(config: RunConfig, spec: coplay.Spec) -> None:
    unsupported = {
        "workers": config.workers > 1,
        "env.batches": config.env.batches > 1,
        "curriculum.stages": bool(config.curriculum.stages),
    }
    for key, is_used in unsupported.items():
        if is_used:
            raise UnsupportedError(
                f"{key} cannot be used with several teams, and {spec.name} has "
                f"{', '.join(spec.teams)} here"
            )
    config.require_players_named()
    roles = config.roles(spec)
    roles.check(config.env.num_envs)
    for team, own in learner_configs(config, roles).items():
        with naming(f"team {team!r}"):
            _check_actions(own, roles.views[team].spec)
            _check_algorithm(own, roles.views[team].spec)


def _check_algorithm(config: RunConfig, spec: coplay.Spec) -> None:
    config.algorithm_type.check(config.algorithm_options, spec)
    config.algorithm_type.transforms(config.algorithm_options, spec)


def _check_actions(config: RunConfig, spec: coplay.Spec) -> None:
    kind = action_kind(spec)
    if kind not in config.algorithm_type.action_kinds:
        fitting = [name for name, other in ALGORITHMS.items() if kind in other.action_kinds]
        raise UnsupportedError(
            f"{spec.name} has {kind} actions, which {config.algorithm['name']} cannot learn. "
            f"The algorithms that can: {', '.join(fitting) or 'none'}"
        )


def _check_schedules(config: RunConfig, spec: coplay.Spec, client: coplay.Client) -> None:
    for key, schedule in config.env.schedule.items():
        if key not in spec.mutable_options:
            raise InvalidArgumentError(
                f"env.schedule has {brief(key)}, which is no mutable option of {spec.name}: "
                f"{suggest(key, spec.mutable_options)}"
            )
        client.describe(spec.name, options={**config.env.options, key: schedule.start})
