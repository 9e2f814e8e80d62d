"""A decomposed actor-critic that gives each agent a TD target too.

See docs/reference/meta-curriculum.md.
"""

from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from coplay.errors import InvalidArgumentError
from coplay.specs import Spec
from coplay.tensors import Array
from coplay.validation import Options
from coplay_learner.algorithms.ppo import (
    PPO,
    OnPolicyOptions,
    PPOUpdate,
    clipped_objective,
    squared_error,
)
from coplay_learner.algorithms.update import Update
from coplay_learner.data.returns import value_of_choice
from coplay_learner.data.samples import Estimates, Samples
from coplay_learner.nn.distributions import Categorical
from coplay_learner.nn.layers import Size, perceptron
from coplay_learner.nn.layouts import Layout, action_layout, observation_layout, state_layout
from coplay_learner.nn.mixers import LinearMixer


class DecomposedOptions(OnPolicyOptions):
    """The options of the decomposed actor-critic."""

    saturation_penalty: float = Field(0.02, ge=0)
    """The weight of a penalty on the squared mean of continuous actions. An untrained critic pushes
    means past the bounds, from where only this brings them back."""
    clip: float = Field(0.0, ge=0)
    """PPO's limit on the probability ratio, for several epochs. 0 is none, as in the paper."""


class DecomposedUpdate(PPOUpdate[Any]):
    """Q_tot mixes an action value Q_i for each agent, which drives that agent's policy gradient.

    Q_tot learns by TD on the team's mean reward, and each Q_i also on the agent's own reward. The
    rollouts, epochs and entropy bonus are PPO's.
    """

    def add_critic(self) -> None:
        spec, hidden, activation = self.spec, self.options.hidden, self.options.activation
        self.add_action_values(state_layout(spec))
        self.add_network("mixer", lambda: LinearMixer(spec, hidden, activation), shared=True)

    def add_action_values(self, state: Layout) -> None:
        """Registers Q_i, which has an output for each choice, or also reads a continuous action."""
        spec, hidden, activation = self.spec, self.options.hidden, self.options.activation
        inputs = observation_layout(spec, ids=self.options.agent_ids) + state
        outputs: Size = 1
        if spec.num_choices:
            outputs = action_layout(spec)
        else:
            inputs += action_layout(spec)
        self.add_network("critic", lambda: perceptron(inputs, hidden, outputs, activation, 0.1))

    @property
    def rows_together(self) -> int:
        return self.grouping.agents // self.grouping.groups

    def action_value(self, inputs: Tensor, action: Tensor, mask: Tensor) -> Tensor:
        """Returns Q_i for each row of its inputs."""
        critic = self.networks["critic"]
        if self.spec.num_choices:
            return value_of_choice(critic(inputs).float(), action, mask)
        values: Tensor = critic(torch.cat([inputs, action.clamp(-1, 1).to(inputs.dtype)], -1))
        return values.squeeze(-1).float()

    def expected_value(self, observation: Tensor, inputs: Tensor, mask: Tensor) -> Tensor:
        """Returns V_i: the expectation of Q_i or, for continuous actions, Q_i of their mean."""
        distribution = self.policy.distribution(self.policy(observation)[0], mask)
        if isinstance(distribution, Categorical):
            return distribution.expectation(self.networks["critic"](inputs).float())
        return self.action_value(inputs, distribution.mode() * mask, mask)

    def team_value(self, individual: Tensor, critic_input: Tensor, chooses: Tensor) -> Tensor:
        """Returns Q_tot as [copies, 1], given rows that keep each copy's agents together."""
        to_agents = self.grouping.to_agents
        state = to_agents(critic_input[..., critic_input.shape[-1] - self.spec.state_size :])[:, 0]
        value: Tensor = self.networks["mixer"](to_agents(individual), state, to_agents(chooses) > 0)
        return value

    def team_loss(self, individual: Tensor, target: Tensor, batch: Samples) -> Tensor:
        """Returns half of (y - Q_tot)^2, given each row's Q_i and its team's target."""
        to_agents = self.grouping.to_agents
        team = self.team_value(individual, batch.critic_input, batch.acted)[:, 0]
        return squared_error(team, to_agents(target)[:, 0], to_agents(batch.valid)[:, 0])

    def state_values(
        self, observation: Tensor, critic_input: Tensor, mask: Array, alive: Array
    ) -> Array:
        """Returns each V_i and then V_tot, as [copies, N + 1]."""
        own = self.expected_value(observation, critic_input, self.rows(mask))
        team = self.team_value(own, critic_input, self.rows(alive & mask.any(-1)))
        return np.concatenate([self.grouping.to_array(own), team.float().cpu().numpy()], axis=1)

    def values_and_next(self, observation: Tensor, critic_input: Tensor) -> tuple[Array, Array]:
        """Returns the [T, B, ...] `state_values` before each step of the rollout, and after it."""
        rollout = self.buffer

        def values_after_edges() -> Array:
            if self.spec.num_choices:
                mask = rollout.after_edges("action_mask")
            else:
                mask = rollout.arrays["mask"][rollout.edges()]
            return self.state_values(*self.inputs_after_edges(), mask, rollout.after_edges("alive"))

        mask, alive = rollout.flat("mask"), rollout.flat("alive")
        value = self.state_values(observation, critic_input, mask, alive)
        value = value.reshape(rollout.length, self.num_envs, -1)
        return value, rollout.next_values(value, values_after_edges)

    def estimate(self, observation: Tensor, critic_input: Tensor) -> Estimates:
        """The advantage is Q_i - V_i. The targets are each agent's and, beside it, the team's."""
        rollout, reward = self.buffer, self.buffer.arrays["reward"]
        value, next_value = self.values_and_next(observation, critic_input)
        with_team = np.concatenate([reward, reward.mean(2, keepdims=True)], 2)
        target = value + self.lambda_advantages(with_team, value, next_value)
        targets = np.stack(np.broadcast_arrays(target[..., :-1], target[..., -1:]), axis=-1)
        action, mask = self.rows(rollout.flat("action")), self.rows(rollout.flat("mask"))
        played = self.grouping.to_array(self.action_value(critic_input, action, mask))
        own_value = value[..., :-1]
        return Estimates(reward, own_value, played.reshape(reward.shape) - own_value, targets)

    def objective(self, ratio: Tensor, advantage: Tensor) -> Tensor:
        """At a ratio of 1, its gradient is (Q_i - V_i) grad log pi_i."""
        clip = self.options.clip
        return clipped_objective(ratio, advantage, clip) if clip else ratio * advantage

    def value_loss(self, batch: Samples) -> Tensor:
        """Returns half of (y_i - Q_i)^2 plus half of (y - Q_tot)^2."""
        own_target, team_target = batch.target.unbind(-1)
        own = self.action_value(batch.critic_input, batch.action, batch.mask)
        team_loss = self.team_loss(own, team_target, batch)
        return squared_error(own, own_target, batch.valid) + team_loss


class DecomposedActorCritic(PPO[Any]):
    """An actor-critic whose critic is a mix of one action value for each agent."""

    options_type: ClassVar[type[Options]] = DecomposedOptions
    update_type: ClassVar[type[Update[Any]]] = DecomposedUpdate
    action_kinds = ("discrete", "bounded continuous")
    takes_reader = False

    @classmethod
    def check(cls, options: OnPolicyOptions, spec: Spec) -> None:
        super().check(options, spec)
        if options.recurrent:
            raise InvalidArgumentError("the decomposed critic needs algorithm.recurrent = false")
