"""PPO (Schulman et al., 2017), as MAPPO (Yu et al., 2022) and as IPPO (de Witt et al., 2020)."""

from typing import Any, ClassVar, Generic, Literal, TypeVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from coplay.specs import Spec
from coplay.tensors import Array
from coplay.validation import Options
from coplay_learner.algorithms.base import Algorithm
from coplay_learner.algorithms.on_policy import OnPolicy, OnPolicyOptions, OnPolicyUpdate
from coplay_learner.algorithms.update import Update
from coplay_learner.data.rollout import Rollout
from coplay_learner.data.samples import Estimates, Samples, weighted_mean
from coplay_learner.nn.layers import Linear, perceptron
from coplay_learner.nn.layouts import each, observation_layout, state_layout
from coplay_learner.nn.normalizers import ValueNormalizer
from coplay_learner.nn.packing import packed_space
from coplay_learner.nn.readers import ReaderEncoder


class PPOOptions(OnPolicyOptions):
    """The options of MAPPO and IPPO."""

    clip: float = Field(0.2, gt=0)
    """How far the ratio of new to old probability may move from 1."""
    critic: Literal["agent", "copy"] = "agent"
    """MAPPO's critic runs for each "agent", or once for each "copy", on the state alone."""
    normalize_values: bool = False
    """Whether the critic predicts returns in units of their running mean and deviation."""


PPOOptionsT = TypeVar("PPOOptionsT", bound=PPOOptions)


def clipped_objective(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """Returns min(ratio A, clamp(ratio, 1 - clip, 1 + clip) A)."""
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


class PPOUpdate(OnPolicyUpdate[PPOOptionsT], Generic[PPOOptionsT]):
    """The critic gives each agent a state value."""

    def build(self) -> None:
        super().build()
        options = self.options
        has_state = self.sees_state and self.spec.state_size > 0
        self.critic_per_copy = self.whole_teams = has_state and options.critic == "copy"
        self.add_network("critic", self.build_critic, shared=self.critic_per_copy)
        self.normalizer = None
        if options.normalize_values:
            self.normalizer = self.networks["value_normalizer"] = ValueNormalizer()

    def build_critic(self) -> nn.Module:
        """Makes the critic of one group of agents, which reads the rows of `critic_input`."""
        options, spec = self.options, self.spec
        hidden, activation = options.hidden, options.activation
        if self.critic_per_copy:
            return perceptron(
                state_layout(spec), hidden, each("values", spec.num_agents), activation
            )
        if (space := packed_space(spec)) is not None:
            encoder = ReaderEncoder(
                space,
                options.make_reader,
                hidden,
                activation,
                ids=spec.num_agents if options.agent_ids else 0,
                state_size=spec.state_size if self.sees_state else 0,
            )
            return nn.Sequential(encoder, Linear(hidden[-1] if hidden else encoder.pooled, 1, 1.0))
        inputs = observation_layout(spec, ids=options.agent_ids)
        if self.sees_state:
            inputs += state_layout(spec)
        return perceptron(inputs, hidden, 1, activation)

    def critic_outputs(self, critic_input: Tensor) -> Tensor:
        """Returns the critic's output for each agent's row."""
        outputs: Tensor = self.networks["critic"](critic_input).float()
        return self.grouping.to_rows(outputs) if self.critic_per_copy else outputs.squeeze(-1)

    @torch.no_grad()
    def values(self, observation: Array, state: Array) -> Array:
        """Returns the [B, N] values of [B, N, O] observations and [B, S] states."""
        with self.autocast():
            return self._values_of(self.critic_input(self.policy_input(observation), state))

    def estimate(self, rollout: Rollout, observation: Tensor, critic_input: Tensor) -> Estimates:
        arrays, edges = rollout.arrays, rollout.edges()
        reward = arrays["reward"]
        value = self._values_of(critic_input).reshape(reward.shape)
        next_value = np.roll(value, -1, axis=0)
        if edges.any():
            following = rollout.after_edges("observation"), rollout.after_edges("state")
            next_value[edges] = self.values(*following)
        advantage = self.lambda_advantages(rollout, reward, value, next_value)
        return Estimates(reward, value, advantage, target=advantage + value)

    def train_on(self, samples: Samples) -> dict[str, float]:
        if self.normalizer is not None:
            self.normalizer.update(samples.target, samples.valid)
        return super().train_on(samples)

    def objective(self, ratio: Tensor, advantage: Tensor) -> Tensor:
        return clipped_objective(ratio, advantage, self.options.clip)

    def value_loss(self, batch: Samples) -> Tensor:
        target = batch.target
        if self.normalizer is not None:
            target = self.normalizer.normalize(target)
        error = self.critic_outputs(batch.critic_input) - target
        return 0.5 * weighted_mean(error.square(), batch.valid)

    def _values_of(self, critic_input: Tensor) -> Array:
        values = self.critic_outputs(critic_input)
        if self.normalizer is not None:
            values = self.normalizer.denormalize(values)
        return self.by_agent(values)


class IPPOUpdate(PPOUpdate[PPOOptions]):
    """The critic sees only what the agent sees."""

    sees_state = False


class AnyPPO(OnPolicy[PPOOptionsT], Generic[PPOOptionsT]):
    """What every variant of PPO can do."""

    action_kinds = (*Algorithm.action_kinds, "mixed discrete and continuous")
    takes_reader = True

    @classmethod
    def check(cls, options: PPOOptionsT, spec: Spec) -> None:
        super().check(options, spec)
        if options.critic == "copy":
            cls.require_state(options, spec, "algorithm.critic = 'copy'", "set it to 'agent'")


class PPO(AnyPPO[PPOOptionsT], Generic[PPOOptionsT]):
    """PPO with a central critic, which is also known as MAPPO."""

    options_type: ClassVar[type[Options]] = PPOOptions
    update_type: ClassVar[type[Update[Any]]] = PPOUpdate


class IPPO(AnyPPO[PPOOptions]):
    """Independent PPO."""

    options_type = PPOOptions
    update_type = IPPOUpdate
