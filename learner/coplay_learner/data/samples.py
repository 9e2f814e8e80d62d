"""A rollout as the rows that on-policy updates learn from."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from coplay.tensors import Array

_SHAPES = 16
"""How many sizes a minibatch can have, once its dead agents are dropped."""


class Estimates(NamedTuple):
    """What a critic makes of a rollout. Each field is [T, B, N]: steps, copies and agents."""

    reward: Array
    value: Array
    advantage: Array
    target: Array
    """What the critic learns to predict. It may have a further axis."""


class Samples(NamedTuple):
    """Each field has a row for each step of each agent, in the form that `Grouping` describes."""

    observation: Tensor
    """The policy's input: the observation, then any id of the agent."""
    critic_input: Tensor
    """The same, followed by the state if the critic sees it.

    A critic that runs once for each copy has only the state, in a row for each step of each copy.
    """
    mask: Tensor
    action: Tensor
    log_prob: Tensor
    """The logarithm of the action's probability under the policy that played it."""
    reward: Tensor
    advantage: Tensor
    target: Tensor
    acted: Tensor
    """The policy's weight: 1 where the agent made a choice in an episode that was not lost."""
    valid: Tensor
    """The critic's weight: 1 where the episode was not lost."""
    memory: Tensor | None = None
    follows: Tensor | None = None
    """With `memory`, this is the `History` of a recurrent policy."""
    teacher: Tensor | None = None
    """The parameters of a teacher's distribution over the actions."""

    def map(self, change: Callable[[Tensor], Tensor]) -> "Samples":
        """Applies a function to each field that is there."""
        fields: list[Any] = [None if field is None else change(field) for field in self]
        return Samples(*fields)

    def take(self, rows: Array) -> "Samples":
        """Returns the rows of these indices, in each group."""
        axis = self.acted.ndim - 1
        indices = torch.from_numpy(rows).to(self.acted.device)
        return self.map(lambda field: field.index_select(axis, indices))

    def take_teams(self, rows: Array, team: int) -> "Samples":
        """Does the same for rows that list whole teams, each of which may have one critic's row."""
        if self.critic_input.shape[:-1] == self.acted.shape:
            return self.take(rows)
        copies = torch.from_numpy(rows[::team] // team).to(self.acted.device)
        taken = self._without_critic_input().take(rows)
        return taken._replace(critic_input=self.critic_input.index_select(0, copies))

    def shuffled(
        self, count: int, rng: np.random.Generator, *, steps: int, team: int
    ) -> Iterator["Samples"]:
        """Yields `count` minibatches, which keep sequences of `steps` and teams of `team` whole."""
        places = np.arange(self.acted.shape[-1]).reshape(steps, -1, team)
        for chosen in np.array_split(rng.permutation(places.shape[1]), count):
            yield self.take_teams(places[:, chosen].ravel(), team)

    def choices(self, steps: int) -> "Samples":
        """Drops the rows that the policy learns nothing from, such as those of dead agents.

        A sequence of `steps` is dropped only as a whole. Stacked groups keep all their rows, as
        they must stay equally long.
        """
        if self.acted.ndim > 1:
            return self
        needed = self.acted.reshape(steps, -1).amax(0).cpu().numpy() > 0
        kept = needed_rows(needed)
        if len(kept) == len(needed):
            return self
        rows = np.arange(steps)[:, None] * len(needed) + kept
        return self._without_critic_input().take(rows.ravel())

    def _without_critic_input(self) -> "Samples":
        """Returns the samples with no columns in `critic_input`, which then costs nothing."""
        return self._replace(critic_input=self.observation[..., :0])


def needed_rows(needed: Array) -> Array:
    """Returns the indices of the rows that a mask marks and of a few more, or else of all.

    The count is rounded up, since in bfloat16 torch compiles a matrix product for each new shape,
    which takes longer than the product does.
    """
    block = math.ceil(len(needed) / _SHAPES)
    count = block * math.ceil(np.count_nonzero(needed) / block)
    if not 0 < count < len(needed):
        return np.arange(len(needed))
    return np.argsort(~needed, kind="stable")[:count]


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Returns the mean over the rows whose weight is 1 and not 0, or 0 if there are none.

    With several groups, it returns a mean for each.
    """
    return (values * weights).sum(-1) / weights.sum(-1).clamp(min=1)
