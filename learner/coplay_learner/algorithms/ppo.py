"""PPO (Schulman et al., 2017), as MAPPO (Yu et al., 2022) and as IPPO (de Witt et al., 2020)."""

from typing import ClassVar, Generic, TypeVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from coplay.tensors import Array
from coplay.validation import Options
from coplay_learner.algorithms.on_policy import OnPolicy, OnPolicyOptions
from coplay_learner.layouts import observation_layout, state_layout
from coplay_learner.networks import Sizes, Stacked, StackedMLP
from coplay_learner.samples import Samples, weighted_mean


class PPOOptions(OnPolicyOptions):
    clip: float = Field(0.2, gt=0)
    """How far the ratio of new to old probability may move from 1."""


PPOOptionsT = TypeVar("PPOOptionsT", bound=PPOOptions)


def clipped_objective(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """min(ratio A, clamp(ratio, 1 - clip, 1 + clip) A)."""
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


class PPO(OnPolicy[PPOOptionsT], Generic[PPOOptionsT]):
    """The critic sees the state, and the agent's own observation."""

    options_type: ClassVar[type[Options]] = PPOOptions

    def build_critics(self) -> dict[str, Stacked]:
        options = self.options
        seen = observation_layout(self.spec, ids=options.agent_ids)
        seen += state_layout(self.spec) * self.sees_state
        sizes: Sizes = [seen, *options.hidden, 1]
        self.critic = StackedMLP(self.groups, sizes, self.rng, activation=options.activation)
        return {"critic": self.critic}

    @torch.no_grad()
    def values(self, observation: Array, state: Array) -> Array:
        """[B, N], from [B, N, O] and [B, S]."""
        seen = self.critic_input(self.actor_input(observation), state)
        return self.array(self.critic(seen).squeeze(-1))

    def estimate(
        self, flat: dict[str, Array], actor_input: Tensor, critic_input: Tensor
    ) -> tuple[Array, Array]:
        arrays, edges = self.rollout.arrays, self.edges()
        value = self.array(self.critic(critic_input).squeeze(-1)).reshape(arrays["reward"].shape)
        next_value = np.roll(value, -1, axis=0)
        next_value[edges] = self.values(
            arrays["next_observation"][edges], arrays["next_state"][edges]
        )
        advantage = self.lambda_advantages(arrays["reward"], value, next_value)
        return np.concatenate(advantage), np.concatenate(advantage + value)

    def objective(self, ratio: Tensor, advantage: Tensor) -> Tensor:
        return clipped_objective(ratio, advantage, self.options.clip)

    def value_loss(self, batch: Samples) -> Tensor:
        error = self.critic(batch.critic_input).squeeze(-1) - batch.target
        return 0.5 * weighted_mean(error.square(), batch.valid)


class IPPO(PPO[PPOOptions]):
    """The critic sees only what the agent does."""

    sees_state = False
