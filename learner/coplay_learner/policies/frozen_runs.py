"""Loads the frozen runs that a config sets against its learners."""

import logging
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

from coplay.errors import PreconditionError, naming
from coplay.teams import TeamView
from coplay_learner.algorithms import is_outside
from coplay_learner.algorithms.base import Algorithm
from coplay_learner.config import building
from coplay_learner.config.schema import CODE_OPTIONS, RunConfig
from coplay_learner.policies.saved import SavedPolicy, choose_policy
from coplay_learner.store.folder import RunFolder
from coplay_learner.tasks.fitting import handicap
from coplay_learner.teams.lineup import Lineup
from coplay_learner.teams.options import PlayerConfig
from coplay_learner.teams.players import TeamPolicy

_log = logging.getLogger(__name__)


def load_runs(
    algorithm: Algorithm[Any],
    config: RunConfig,
    own: SavedPolicy | None = None,
    given: Container[str] = (),
) -> dict[str, str]:
    """Gives a new line-up the policies of its frozen runs. Any other algorithm needs none.

    Args:
        own: The stored policy that the line-up was built from. Its copies of the frozen runs play
            in place of the folders, wherever the config still has the same player.
        given: The config keys that the user has just set. A run that they name is read anew.

    Returns:
        The digest of the weights that were read from each folder, by the player's config key.
    """
    if not isinstance(algorithm, Lineup):
        return {}
    roles, digests = algorithm.roles, {}
    wanted = [(player, [team]) for team, player in roles.fixed.items()]
    wanted += [(player, roles.facing_learners()) for player in roles.opponents.values()]
    for (key, player), teams in wanted:
        if not player.run:
            continue
        views = [roles.views[team] for team in teams]
        with naming(key), building.own_random_state():
            is_named = f"{key}.run" in given or f"{key}.checkpoint" in given
            if own is not None and own.config.players.get(key) == player and not is_named:
                sources = own.frozen(key)
            else:
                sources, digests[key] = _open(key, player, views)
            algorithm.frozen[key] = {
                view.team: _fitted(sources[view.team], view)
                for view in views
                if view.team in sources
            }
            if not algorithm.frozen[key]:
                raise PreconditionError(
                    f"{player.run} has no policy that fits {' or '.join(teams)}"
                )
    return digests


def _open(
    key: str, player: PlayerConfig, views: Sequence[TeamView]
) -> tuple[dict[str, SavedPolicy], str]:
    """Returns the run's policy for each of these teams that it can play, and their digest."""
    named = [player.algorithm.get(option, "") for option in CODE_OPTIONS]
    chosen = choose_policy(RunFolder(Path(player.run)), player.checkpoint, named)
    policy = chosen.policy
    sources, caveats = {}, []
    for view in views:
        source = policy.of_team(player.team) if player.team else policy.for_team(view.spec)
        if source is None or handicap(source.spec, view.spec):
            continue
        for option in CODE_OPTIONS:
            name = source.config.algorithm.get(option)
            if is_outside(name) and name not in named:
                raise PreconditionError(
                    f"{player.run} needs code from outside Coplay, which is imported only if you "
                    f"name it. If you trust it, set {key}.algorithm.{option} to {name!r}"
                )
        sources[view.team] = source
        caveats += chosen.caveats([view.spec])
    if not sources:
        reason = policy.handicap_as(player.team or views[0].team, views[0].spec)
        raise PreconditionError(
            f"{player.run} has no policy that fits {' or '.join(view.team for view in views)}: "
            f"{reason or 'choose one of its teams with `team`'}"
        )
    for caveat in dict.fromkeys(caveats):
        _log.warning("%s: %s", player.run, caveat)
    return sources, chosen.weights_digest


def _fitted(source: SavedPolicy, view: TeamView) -> TeamPolicy:
    """Returns the policy in the shapes of this team, which may have another size than its own."""
    config = source.config
    state = source.transfer(config, view.spec).policy_state()
    return TeamPolicy(options=config.algorithm, num_envs=config.env.num_envs, algorithm=state)
