"""A rollout as the rows that on-policy updates learn from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from coplay.tensors import Array


class Samples(NamedTuple):
    """Each field is [groups, M, ...], with a row for each agent of each copy, step by step."""

    actor_input: Tensor
    critic_input: Tensor
    mask: Tensor
    action: Tensor
    log_prob: Tensor
    advantage: Tensor
    target: Tensor
    acted: Tensor
    """1 where the agent was alive in an episode that was not lost: the actor's weight."""
    valid: Tensor
    """1 where the episode was not lost: the critic's weight."""
    memory: Tensor | None = None
    follows: Tensor | None = None
    """These two are a recurrent actor's History."""
    advice: Tensor | None = None
    """A teacher's outputs, followed by its log deviations."""

    def map(self, change: Callable[[Tensor], Tensor]) -> "Samples":
        fields: list[Any] = [None if field is None else change(field) for field in self]
        return Samples(*fields)

    def take(self, rows: Array) -> "Samples":
        if self.acted.is_cpu:  # Numpy gathers faster.
            return self.map(lambda field: torch.from_numpy(field.numpy().take(rows, 1)))
        places = torch.from_numpy(rows).to(self.acted.device)
        return self.map(lambda field: field.index_select(1, places))


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """[groups, M] to [groups, 1]. It is 0 where the weights, each 0 or 1, are all 0."""
    return (values * weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True).clamp(min=1)
