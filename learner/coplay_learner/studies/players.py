"""The players that a study can set its arms beside. None of them learns."""

import numpy as np

from coplay.errors import InvalidArgumentError
from coplay.specs import Spec
from coplay_learner.algorithms.base import Policy
from coplay_learner.policies.play_only import PlayOnly
from coplay_learner.studies.schema import ConstantPlayer
from coplay_learner.teams.scripts import constant_policy, fixed_policy

Player = str | ConstantPlayer
"""A name that `fixed_policy` takes, or a constant action."""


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
        if isinstance(self._player, ConstantPlayer):
            return constant_policy(self.spec, self._player.constant)
        return fixed_policy(self._player, self.spec, rng or self.rng)
