"""The meta-curriculum paper's learner, with TD on the total value. See docs/curriculum.md."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from coplay.tensors import Array
from coplay_learner.algorithms.decomposed import AnyDecomposed, AnyDecomposedUpdate
from coplay_learner.algorithms.on_policy import OnPolicyOptions
from coplay_learner.algorithms.update import Losses
from coplay_learner.data.returns import value_of_choice
from coplay_learner.data.rollout import Rollout
from coplay_learner.data.samples import Estimates, Samples, weighted_mean
from coplay_learner.nn.distributions import Categorical
from coplay_learner.nn.layers import perceptron
from coplay_learner.nn.layouts import observation_layout, state_layout


class DecomposedTotalOptions(OnPolicyOptions):
    """The options of the actor-critic that decomposes the total action value."""

    epochs: int = Field(1, ge=1)
    """The policy's passes over a rollout. Nothing limits how far they move it."""
    critic_epochs: int = Field(2, ge=1)
    """The critic's passes over a rollout, which come before the policy's."""
    critic_speed: float = Field(3.0, gt=0)
    """The critic's learning rate, as a multiple of `learning_rate`."""
    td_correction: float = Field(1.0, ge=0, le=1)
    """The share of the total value's TD error that is added to each advantage. The paper has 0."""
    saturation_penalty: float = Field(0.02, ge=0)
    """An untrained critic pushes means past the bounds, from where only this brings them back."""


class DecomposedTotalUpdate(AnyDecomposedUpdate[DecomposedTotalOptions]):
    """Learns Q_tot = sum_i Q_i(o_i, a_i) + b(s) by TD(lambda), on the team's mean reward.

    No Q_i has a target of its own. Agent i's policy gradient is weighted by

        Q_i(o_i, a_i) - V_i(o_i) + td_correction (y - Q_tot)

    where y is the TD target. With the whole correction, Q_i cancels out of this, and the critic's
    job is to take what the other agents' actions did out of y.
    """

    def build(self) -> None:
        super().build()
        spec, hidden, activation = self.spec, self.options.hidden, self.options.activation
        self.add_critic(observation_layout(spec, ids=self.options.agent_ids))
        self.add_network(
            "bias", lambda: perceptron(state_layout(spec), hidden, 1, activation, 0.1), shared=True
        )
        self.critic_per_copy = True

    def critic_input(self, observation: Tensor, state: Array) -> Tensor:
        """Returns the [B, S] states, from which the bias is computed."""
        return self.tensor(state).to(self.dtype)

    def action_value(self, observation: Tensor, action: Tensor, mask: Tensor) -> Tensor:
        """Returns Q_i(o_i, a_i) for each row."""
        critic = self.networks["critic"]
        if self.spec.num_choices:
            return value_of_choice(critic(observation).float(), action, mask)
        played = action.clamp(-1, 1).to(observation.dtype)
        values: Tensor = critic(torch.cat([observation, played], -1))
        return values.squeeze(-1).float()

    def expected_value(self, observation: Tensor, mask: Tensor) -> Tensor:
        """Returns V_i: the expectation of Q_i or, for continuous actions, Q_i of their mean."""
        distribution = self.policy.distribution(self.policy(observation)[0], mask)
        if isinstance(distribution, Categorical):
            return distribution.expectation(self.networks["critic"](observation).float())
        return self.action_value(observation, distribution.mode() * mask, mask)

    def total_value(self, individual: Tensor, state: Tensor, chooses: Tensor) -> Tensor:
        """Returns each copy's sum over the agents that have a choice, plus the bias."""
        bias: Tensor = self.networks["bias"](state).squeeze(-1).float()
        return self.grouping.to_agents(individual * chooses).sum(1) + bias

    def estimate(self, rollout: Rollout, observation: Tensor, critic_input: Tensor) -> Estimates:
        """Gives every agent the team's TD target. `train_on` adds the advantages later."""
        value, next_value = self.values_and_next(rollout, observation, critic_input)
        reward = rollout.arrays["reward"]
        team_reward = reward.mean(2, keepdims=True)
        target = value + self.lambda_advantages(rollout, team_reward, value, next_value)
        value, target = (np.broadcast_to(each, reward.shape) for each in (value, target))
        return Estimates(reward, value, np.zeros_like(reward), target)

    def train_on(self, samples: Samples) -> dict[str, float]:
        """Fits the critic first, so that the policy follows values that know this rollout."""
        value_loss = self._fit_critic(samples)
        with torch.no_grad(), self.autocast():
            advantage = self.advantage(samples)
        return super().train_on(samples._replace(advantage=advantage)) | {"value": value_loss}

    def advantage(self, batch: Samples) -> Tensor:
        """Returns each row's Q_i - V_i, plus its share of the TD error."""
        played = self.action_value(batch.observation, batch.action, batch.mask)
        error = self.grouping.for_each_agent(self._td_error(batch, played).unsqueeze(-1))
        correction = self.options.td_correction * self.grouping.to_rows(error).squeeze(-1)
        return played - self.expected_value(batch.observation, batch.mask) + correction

    def losses(self, batch: Samples) -> Losses:
        return self.policy_losses(self.choices_in(batch))

    def objective(self, ratio: Tensor, advantage: Tensor) -> Tensor:
        """At a ratio of 1, its gradient is the advantage times grad log pi_i. It has no clip."""
        return ratio * advantage

    def value_loss(self, batch: Samples) -> Tensor:
        """Returns half of (y - Q_tot)^2."""
        played = self.action_value(batch.observation, batch.action, batch.mask)
        valid = self.grouping.to_agents(batch.valid)[:, 0]
        return 0.5 * weighted_mean(self._td_error(batch, played).square(), valid)

    def _fit_critic(self, samples: Samples) -> float:
        """Takes the critic's gradient steps for a rollout, and returns their mean loss."""
        rate = self.optimizer.learning_rate
        self.optimizer.set_learning_rate(rate * self.options.critic_speed)
        losses = []
        for batch in self.minibatches(samples, self.options.critic_epochs):
            with self.autocast():
                loss = self.value_loss(batch)
            self.descend({"value": loss})
            losses.append(loss.detach())
        self.optimizer.set_learning_rate(rate)
        return torch.stack(losses).mean().item()

    def _td_error(self, batch: Samples, played: Tensor) -> Tensor:
        """Returns each copy's y - Q_tot, given the rows' Q_i."""
        target = self.grouping.to_agents(batch.target)[:, 0]
        return target - self.total_value(played, batch.critic_input, batch.acted)

    def state_values(
        self, observation: Tensor, critic_input: Tensor, mask: Array, alive: Array
    ) -> Array:
        """Returns V_tot, as [copies, 1]."""
        individual = self.expected_value(observation, self.rows(mask))
        total = self.total_value(individual, critic_input, self.rows(alive & mask.any(-1)))
        return total.unsqueeze(-1).cpu().numpy()


class DecomposedTotal(AnyDecomposed[DecomposedTotalOptions]):
    """An actor-critic that learns the team's action value, as a sum over its agents."""

    options_type = DecomposedTotalOptions
    update_type = DecomposedTotalUpdate
