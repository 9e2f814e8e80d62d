"""The players that a study can set its arms beside. None of them learns."""

import numpy as np

from coplay.errors import InvalidArgumentError
from coplay.hints import brief, suggest
from coplay.specs import Spec
from coplay_learner.algorithms import is_outside
from coplay_learner.algorithms.base import Policy
from coplay_learner.policies.play_only import PlayOnly
from coplay_learner.studies.schema import ConstantPlayer
from coplay_learner.teams.scripts import SCRIPTS, constant_policy, scripted_policy

Player = str | ConstantPlayer
"""It is "random", a built-in script, "package.module:function", or a constant action."""


class ReferencePlayer(PlayOnly):
    """Presents a player as an algorithm, so that it gets the very evaluation that the arms get."""

    def __init__(self, player: Player, spec: Spec, seed: int = 0) -> None:
        if spec.opposing_teams:
            raise InvalidArgumentError(
                f"{spec.name} has opposing teams, and a reference plays all agents: name fixed "
                "players in eval.opponents instead"
            )
        self._player = player
        super().__init__(spec, seed)

    def policy(self, rng: np.random.Generator | None) -> Policy:
        """Returns the player. Random play stays random in a greedy evaluation."""
        player, spec = self._player, self.spec
        if isinstance(player, ConstantPlayer):
            return constant_policy(spec, player.constant)
        if player == "random" or player in SCRIPTS or is_outside(player):
            return scripted_policy(player, spec, rng or self.rng)
        raise InvalidArgumentError(
            f"unknown player {brief(player)}: {suggest(player, ['random', *SCRIPTS])} "
            "(others are { constant = ACTION } and 'package.module:function')"
        )
