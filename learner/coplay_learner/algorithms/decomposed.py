"""A decomposed actor-critic that gives each agent a TD target too. See docs/curriculum.md."""

import abc
from typing import Generic

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from coplay.errors import InvalidArgumentError
from coplay.specs import Spec
from coplay.tensors import Array
from coplay_learner.algorithms.on_policy import (
    OnPolicy,
    OnPolicyOptions,
    OnPolicyOptionsT,
    OnPolicyUpdate,
)
from coplay_learner.algorithms.ppo import clipped_objective
from coplay_learner.data.returns import value_of_choice
from coplay_learner.data.rollout import Rollout
from coplay_learner.data.samples import Estimates, Samples, weighted_mean
from coplay_learner.nn.distributions import Categorical
from coplay_learner.nn.layers import Size, perceptron
from coplay_learner.nn.layouts import Layout, action_layout, observation_layout, state_layout
from coplay_learner.nn.mixers import LinearMixer


class DecomposedOptions(OnPolicyOptions):
    """The options of the decomposed actor-critic."""

    saturation_penalty: float = Field(0.02, ge=0)
    """An untrained critic pushes means past the bounds, from where only this brings them back."""
    clip: float = Field(0.0, ge=0)
    """PPO's limit on the probability ratio, for several epochs. The paper has none, which is 0."""


class AnyDecomposedUpdate(OnPolicyUpdate[OnPolicyOptionsT], Generic[OnPolicyOptionsT]):
    """What the updates that have an action value for each agent share."""

    whole_teams = True

    @abc.abstractmethod
    def state_values(
        self, observation: Tensor, critic_input: Tensor, mask: Array, alive: Array
    ) -> Array:
        """Returns the values that TD bootstraps from, in a row for each copy."""

    def add_critic(self, inputs: Layout) -> None:
        """Registers Q_i, which has an output for each choice, or also reads a continuous action."""
        spec, hidden, activation = self.spec, self.options.hidden, self.options.activation
        outputs: Size = 1
        if spec.num_choices:
            outputs = action_layout(spec)
        else:
            inputs += action_layout(spec)
        self.add_network("critic", lambda: perceptron(inputs, hidden, outputs, activation, 0.1))

    def values_and_next(
        self, rollout: Rollout, observation: Tensor, critic_input: Tensor
    ) -> tuple[Array, Array]:
        """Returns the [T, B, ...] `state_values` before each step of a rollout, and after it."""
        arrays, edges = rollout.arrays, rollout.edges()
        mask = rollout.flat("mask")
        value = self.state_values(observation, critic_input, mask, rollout.flat("alive"))
        value = value.reshape(*edges.shape, -1)
        next_value = np.roll(value, -1, axis=0)
        if edges.any():
            after = rollout.after_edges
            next_observation = self.policy_input(after("observation"))
            next_value[edges] = self.state_values(
                next_observation,
                self.critic_input(next_observation, after("state")),
                after("action_mask") if self.spec.num_choices else arrays["mask"][edges],
                after("alive"),
            )
        return value, next_value


class DecomposedUpdate(AnyDecomposedUpdate[DecomposedOptions]):
    """Q_tot mixes an action value Q_i for each agent, which drives that agent's policy gradient.

    Q_tot learns by TD on the team's mean reward, and each Q_i also on the agent's own reward.
    """

    def build(self) -> None:
        super().build()
        spec, hidden, activation = self.spec, self.options.hidden, self.options.activation
        inputs = observation_layout(spec, ids=self.options.agent_ids) + state_layout(spec)
        self.add_critic(inputs)
        self.add_network("mixer", lambda: LinearMixer(spec, hidden, activation), shared=True)

    def action_value(self, critic_input: Tensor, action: Tensor, mask: Tensor) -> Tensor:
        """Returns Q_i(o_i, s, a_i) for each row."""
        critic = self.networks["critic"]
        if self.spec.num_choices:
            return value_of_choice(critic(critic_input), action, mask)
        values: Tensor = critic(torch.cat([critic_input, action.clamp(-1, 1)], -1))
        return values.squeeze(-1)

    def expected_value(self, observation: Tensor, critic_input: Tensor, mask: Tensor) -> Tensor:
        """Returns V_i: the expectation of Q_i or, for continuous actions, Q_i of their mean."""
        distribution = self.policy.distribution(self.policy(observation)[0], mask)
        if isinstance(distribution, Categorical):
            return distribution.expectation(self.networks["critic"](critic_input))
        return self.action_value(critic_input, distribution.mode() * mask, mask)

    def team_value(self, individual: Tensor, critic_input: Tensor, alive: Tensor) -> Tensor:
        """Returns Q_tot as [copies, 1], given rows that keep each copy's agents together."""
        to_agents, state = self.grouping.to_agents, self._state_in(critic_input)
        value: Tensor = self.networks["mixer"](to_agents(individual), state, to_agents(alive) > 0)
        return value

    def estimate(self, rollout: Rollout, observation: Tensor, critic_input: Tensor) -> Estimates:
        """The advantage is Q_i - V_i. The targets are each agent's and, beside it, the team's."""
        value, next_value = self.values_and_next(rollout, observation, critic_input)
        mask = rollout.flat("mask")
        reward = rollout.arrays["reward"]
        with_team = np.concatenate([reward, reward.mean(2, keepdims=True)], 2)
        target = value + self.lambda_advantages(rollout, with_team, value, next_value)
        targets = np.stack(np.broadcast_arrays(target[..., :-1], target[..., -1:]), axis=-1)
        played = self.action_value(critic_input, self.rows(rollout.flat("action")), self.rows(mask))
        own_value = value[..., :-1]
        advantage = self.by_agent(played).reshape(reward.shape) - own_value
        return Estimates(reward, own_value, advantage, targets)

    def objective(self, ratio: Tensor, advantage: Tensor) -> Tensor:
        """At a ratio of 1, its gradient is (Q_i - V_i) grad log pi_i."""
        clip = self.options.clip
        return clipped_objective(ratio, advantage, clip) if clip else ratio * advantage

    def value_loss(self, batch: Samples) -> Tensor:
        """Returns half of (y - Q_tot)^2 plus half of (y_i - Q_i)^2."""
        to_agents = self.grouping.to_agents
        own_target, team_target = batch.target.unbind(-1)
        own = self.action_value(batch.critic_input, batch.action, batch.mask)
        team = self.team_value(own, batch.critic_input, batch.acted)
        team_error = to_agents(team_target)[:, 0] - team[:, 0]
        team_loss = weighted_mean(team_error.square(), to_agents(batch.valid)[:, 0])
        return 0.5 * (weighted_mean((own_target - own).square(), batch.valid) + team_loss)

    def _state_in(self, critic_input: Tensor) -> Tensor:
        """Returns the [copies, S] states at the end of the critic's rows."""
        first_of_state = critic_input.shape[-1] - self.spec.state_size
        return self.grouping.to_agents(critic_input[..., first_of_state:])[:, 0]

    def state_values(
        self, observation: Tensor, critic_input: Tensor, mask: Array, alive: Array
    ) -> Array:
        """Returns each V_i and then V_tot, as [copies, N + 1]."""
        own = self.expected_value(observation, critic_input, self.rows(mask))
        chooses = alive & mask.any(-1)
        team = self.team_value(own, critic_input, self.rows(chooses))
        return np.concatenate([self.by_agent(own), team.float().cpu().numpy()], axis=1)


class AnyDecomposed(OnPolicy[OnPolicyOptionsT], Generic[OnPolicyOptionsT]):
    """What an actor-critic with an action value for each agent can do."""

    action_kinds = ("discrete", "bounded continuous")

    @classmethod
    def check(cls, options: OnPolicyOptionsT, spec: Spec) -> None:
        super().check(options, spec)
        if options.recurrent:
            raise InvalidArgumentError("the decomposed critic needs algorithm.recurrent = false")


class DecomposedActorCritic(AnyDecomposed[DecomposedOptions]):
    """An actor-critic whose critic is a mix of one action value for each agent."""

    options_type = DecomposedOptions
    update_type = DecomposedUpdate
