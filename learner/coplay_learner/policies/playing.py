"""Makes a run's policy ready to play, in its own game or in another."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import coplay
from coplay.errors import InvalidArgumentError, PreconditionError
from coplay.teams import TeamView
from coplay_learner.algorithms.base import Algorithm
from coplay_learner.config import building, checking
from coplay_learner.config.schema import RunConfig
from coplay_learner.policies import frozen_runs
from coplay_learner.policies.replacing import WithReplacements, parse_replacements
from coplay_learner.policies.saved import ChosenPolicy, SavedPolicy, choose_policy
from coplay_learner.policies.trained_policy import TrainedPolicy
from coplay_learner.store.folder import RunFolder
from coplay_learner.store.kept import Choice
from coplay_learner.tasks.mixture import Mixture
from coplay_learner.tasks.task import Task, TaskRecord

_log = logging.getLogger(__name__)


def with_changes(config: RunConfig, changes: Mapping[str, Any]) -> RunConfig:
    """Changes a run's config for playing. A new player keeps no key of the one it replaces.

    An environment or an option that the changes name is played alone, in place of any `tasks`.
    """
    cleared: dict[str, Any] = {}
    if any(key == "env.name" or key.startswith("env.options") for key in changes):
        cleared = {"tasks": [], "eval.tasks": []}
    cleared["env.schedule"] = {}
    for key, player in config.players.items():
        implied = "run" if f"{key}.run" in changes else player.player
        if changes.get(f"{key}.player", implied) != player.player:
            cleared[key] = {}
    return config.changed(cleared | dict(changes))


def config_for_playing(policy: SavedPolicy, config: RunConfig, spec: coplay.Spec) -> RunConfig:
    """Drops the settings of training that do not fit the teams of this environment.

    So a team that trained against other agents can meet the environment's own opponent, and the
    other way round.
    """
    spec = config.with_teams(spec)
    if not spec.opposing_teams:
        if not policy.has_teams:
            return config
        own = policy.for_whole_game(spec).config
        return config.for_one_team({"algorithm": own.algorithm, "env.teams": config.env.teams})
    roles = config.roles(spec)
    for team in roles.learners:
        if policy.for_team(roles.views[team].spec) is None:
            raise PreconditionError(
                f"the run has no policy for the team {team!r}: say who plays it, as with "
                f"--set teams.{team}.player=random"
            )
    dropped: dict[str, Any] = {"workers": 1, "env.batches": 1, "curriculum": {}}
    if roles.fixed:
        dropped["pool"] = {}
    return config.changed(dropped)


class Player(NamedTuple):
    """Holds a policy that is ready to play one task, with all its opponents."""

    task: Task
    algorithm: Algorithm[Any]
    record: TaskRecord


def resolve(chosen: ChosenPolicy, changes: Mapping[str, Any], client: coplay.Client) -> Mixture:
    """Checks the run's config with these changes against the server, and returns its tasks."""
    config = with_changes(chosen.run_config, changes)
    if not config.tasks:
        spec = config.with_teams(checking.describe(config, client)[0])
        for key, value in changes.items():
            if key.startswith(("teams.", "eval.opponents.")) and value and not spec.opposing_teams:
                raise checking.needs_teams(key, spec)
        config = config_for_playing(chosen.policy, config, spec)
    building.set_up_torch(config)
    return Mixture.resolve(config, client)


def ready_to_play(
    chosen: ChosenPolicy, task: Task, changes: Mapping[str, Any], replacements: Sequence[str] = ()
) -> Player:
    """Builds the chosen policy for one of the tasks that `resolve` returned.

    A frozen run whose folder or checkpoint the changes name plays as it is now. Each of the
    `replacements`, of the form AGENT=PLAYER, gives some agents to a fixed player.
    """
    algorithm = chosen.policy.transfer(task.config, task.spec)
    digests = chosen.tasks[0].weights_digests if chosen.tasks else {}
    digests |= frozen_runs.load_runs(algorithm, task.config, chosen.policy, changes)
    if not replacements:
        return Player(task, algorithm, task.record(digests))
    players = parse_replacements(replacements, task.spec)
    replaced = WithReplacements(algorithm, players, task.config.seed)
    return Player(task, replaced, replaced.record(task.record(digests)))


def load_policy(
    run: str | Path,
    *,
    checkpoint: Choice = "latest",
    spec: coplay.Spec | None = None,
    seed: int | None = None,
    algorithm: str | Sequence[str] | None = None,
    team: str | None = None,
) -> TrainedPolicy:
    """Returns a run's policy, which maps a step or plain arrays to actions. It needs no server.

    Args:
        checkpoint: Which of the kept policies: "latest", "best", or a number of steps.
        spec: The environment to play, if it has other team sizes than the run's.
        seed: Samples actions from this seed, as training does. By default it is greedy.
        algorithm: The "package.module:name" of a run that needs code from outside Coplay, such as
            an algorithm or an encoder, or a list of all such code.
        team: The policy is then this team's alone, for steps that show only its agents, as a
            `coplay.teams.TeamView` or a seat gives them. By default, it plays all teams.
    """
    folder = RunFolder(Path(run))
    named = [algorithm] if isinstance(algorithm, str) else list(algorithm or ())
    needed = sorted(set(folder.config().outside_players().values()))
    if not set(needed) <= set(named):
        raise PreconditionError(
            f"{run} needs code from outside Coplay, which is imported only if you name it. "
            f"If you trust it, pass algorithm={needed if len(needed) > 1 else needed[0]!r}"
        )
    trained, _ = load_algorithm(folder, checkpoint, needed, spec=spec, team=team)
    rng = None if seed is None else np.random.default_rng(seed)
    return TrainedPolicy(trained.policy(rng), trained.spec)


def load_algorithm(
    run: RunFolder,
    checkpoint: Choice,
    named: Sequence[str],
    *,
    spec: coplay.Spec | None = None,
    team: str | None = None,
) -> tuple[Algorithm[Any], ChosenPolicy]:
    """Builds the algorithm behind `load_policy`. It may import the `named` code."""
    with building.own_random_state():
        chosen = choose_policy(run, checkpoint, named)
        policy, config = chosen.policy, chosen.run_config
        if team is not None:
            own = policy.of_team(team)
            if not policy.has_teams and len(policy.spec.teams) > 1:
                raise InvalidArgumentError("all agents of the run trained as one: leave out `team`")
            policy, config = own, own.config
            if spec is not None and team in spec.opposing_teams:
                spec = TeamView(spec, team).spec
        spec = spec or policy.spec
        config = config_for_playing(policy, config, spec)
        trained = policy.transfer(config, spec)
        frozen_runs.load_runs(trained, config, policy)
    for caveat in chosen.caveats([trained.spec]):
        _log.warning("%s: %s", run.path, caveat)
    return trained, chosen
