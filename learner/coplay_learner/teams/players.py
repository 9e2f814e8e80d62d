"""The players of a line-up: learners, and policies that no longer change."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from coplay.specs import Spec
from coplay.steps import Step, actions_of, join
from coplay.tensors import Array
from coplay_learner.algorithms.base import Algorithm, Policy
from coplay_learner.teams.places import Place

Moves = list[tuple[Place, Array]]
"""A player's actions, for each of the places that it plays."""


class TeamPolicy(TypedDict):
    """Holds all that is needed to play one team's policy, besides that team's spec."""

    options: dict[str, Any]
    """The config's `algorithm` table that it was trained with."""
    num_envs: int
    """The copies that its algorithm was built for."""
    algorithm: dict[str, Any]
    """Its algorithm's `policy_state()`."""


Restore = Callable[[TeamPolicy, Spec], Algorithm[Any]]
"""Builds an algorithm with a stored policy, and leaves torch's random state as it was."""


class Learner:
    """An algorithm that plays in some places, and sees them all as one batch of its own."""

    def __init__(
        self, algorithm: Algorithm[Any], options: dict[str, Any], places: Sequence[Place]
    ) -> None:
        self.algorithm = algorithm
        self.places = places
        self._options = options
        self._last: tuple[Step, Step] | None = None

    def act(self, step: Step) -> Moves:
        actions = self.algorithm.act(self._see(step))
        ends = itertools.accumulate(place.size for place in self.places)
        return [
            (place, actions_of(actions, slice(end - place.size, end)))
            for place, end in zip(self.places, ends, strict=True)
        ]

    def learn(self, step: Step, steps: int) -> dict[str, float]:
        return self.algorithm.learn(self._see(step), steps) or {}

    def stored_policy(self) -> TeamPolicy:
        """Returns the present policy. It shares memory with the algorithm."""
        return TeamPolicy(
            options=self._options,
            num_envs=self.algorithm.num_envs,
            algorithm=self.algorithm.policy_state(),
        )

    def _see(self, step: Step) -> Step:
        """Cuts each step up once, though both `learn` and `act` are given it."""
        if self._last is None or self._last[0] is not step:
            seen = [place.see(step) for place in self.places]
            self._last = step, join(seen) if len(seen) > 1 else seen[0]
        return self._last[1]


def memory_of(policy: Policy | None) -> dict[str, Any] | None:
    """Returns what a policy remembers of the running episodes, if it has a `state_dict`."""
    save = getattr(policy, "state_dict", None)
    return save() if save else None


def restore_memory(policy: Any, memory: Mapping[str, Any] | None) -> None:
    """Gives a policy back what `memory_of` returned."""
    if memory is not None:
        policy.load_state_dict(memory)
