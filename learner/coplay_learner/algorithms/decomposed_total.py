"""The meta-curriculum paper's learner, with TD on the total value.

See docs/reference/meta-curriculum.md.
"""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from coplay.tensors import Array
from coplay_learner.algorithms.decomposed import DecomposedActorCritic, DecomposedUpdate
from coplay_learner.algorithms.ppo import OnPolicyOptions
from coplay_learner.algorithms.update import Losses
from coplay_learner.data.samples import Estimates, Samples
from coplay_learner.nn.layers import perceptron
from coplay_learner.nn.layouts import state_layout
from coplay_learner.nn.policies import autocast


class DecomposedTotalOptions(OnPolicyOptions):
    """The options of the actor-critic that decomposes the total action value."""

    epochs: int = Field(1, ge=1)
    """The policy's passes over a rollout. Nothing limits how far they move it."""
    critic_epochs: int = Field(2, ge=1)
    """The critic's passes over a rollout, which come before the policy's."""
    critic_speed: float = Field(3.0, gt=0)
    """The critic's learning rate, as a multiple of `learning_rate`."""
    td_correction: float = Field(1.0, ge=0, le=1)
    """The share of the team value's TD error that is added to each agent's advantage. At 0 the
    critic alone weights the gradient, as in the paper, and at 1 the agent's Q_i cancels."""
    saturation_penalty: float = Field(0.02, ge=0)
    """The weight of a penalty on the squared mean of continuous actions. An untrained critic pushes
    means past the bounds, from where only this brings them back."""


class DecomposedTotalUpdate(DecomposedUpdate):
    """Learns Q_tot = sum_i Q_i(o_i, a_i) + b(s) by TD(lambda), on the team's mean reward.

    No Q_i has a target of its own. Agent i's policy gradient is weighted by

        Q_i(o_i, a_i) - V_i(o_i) + td_correction (y - Q_tot)

    where y is the TD target. With the whole correction, Q_i cancels out of this, and the critic's
    job is to take what the other agents' actions did out of y.
    """

    options: DecomposedTotalOptions

    def add_critic(self) -> None:
        """Q_i reads the policy's rows. The critic's input is the state alone, for the bias."""
        spec, hidden, activation = self.spec, self.options.hidden, self.options.activation
        self.add_action_values(state=())
        self.add_network(
            "bias", lambda: perceptron(state_layout(spec), hidden, 1, activation, 0.1), shared=True
        )
        self.critic_per_copy = True

    def team_value(self, individual: Tensor, critic_input: Tensor, chooses: Tensor) -> Tensor:
        """Returns each copy's sum over the agents that have a choice, plus the bias."""
        bias: Tensor = self.networks["bias"](critic_input).float()
        return self.grouping.to_agents(individual * chooses).sum(1, keepdim=True) + bias

    def state_values(
        self, observation: Tensor, critic_input: Tensor, mask: Array, alive: Array
    ) -> Array:
        """Returns V_tot, as [copies, 1]."""
        own = self.expected_value(observation, observation, self.rows(mask))
        return self.team_value(own, critic_input, self.rows(alive & mask.any(-1))).cpu().numpy()

    def estimate(self, observation: Tensor, critic_input: Tensor) -> Estimates:
        """Gives every agent the team's TD target. `train_on` adds the advantages later."""
        value, next_value = self.values_and_next(observation, critic_input)
        reward = self.buffer.arrays["reward"]
        target = value + self.lambda_advantages(reward.mean(2, keepdims=True), value, next_value)
        value, target = (np.broadcast_to(each, reward.shape) for each in (value, target))
        return Estimates(reward, value, np.zeros_like(reward), target)

    def train_on(self, samples: list[Samples]) -> None:
        """Fits the critic first, so that the policy follows values that know this rollout."""
        rate = self.optimizer.learning_rate
        self.optimizer.learning_rate = rate * self.options.critic_speed
        for _ in range(self.options.critic_epochs):
            for minibatch in self.minibatches(samples):
                for task, batch in zip(self.tasks, minibatch, strict=True):
                    task.backward(task.critic_losses, batch)
                self.optimizer.step()
        self.optimizer.learning_rate = rate
        pairs = zip(self.tasks, samples, strict=True)
        super().train_on([own._replace(advantage=task.advantage(own)) for task, own in pairs])

    def critic_losses(self, batch: Samples) -> Losses:
        """Returns half of (y - Q_tot)^2."""
        played = self.action_value(batch.observation, batch.action, batch.mask)
        return {"value": self.team_loss(played, batch.target, batch)}

    @torch.no_grad()
    def advantage(self, batch: Samples) -> Tensor:
        """Returns each row's Q_i - V_i, plus its share of the TD error."""
        with autocast(self.dtype, self.device):
            played = self.action_value(batch.observation, batch.action, batch.mask)
            expected = self.expected_value(batch.observation, batch.observation, batch.mask)
            total = self.team_value(played, batch.critic_input, batch.acted)
        error = self.grouping.to_rows(self.grouping.to_agents(batch.target) - total)
        return played - expected + self.options.td_correction * error

    def losses(self, batch: Samples) -> Losses:
        return self.policy_losses(batch.choices(steps=1))

    def objective(self, ratio: Tensor, advantage: Tensor) -> Tensor:
        """At a ratio of 1, its gradient is the advantage times grad log pi_i. It has no clip."""
        return ratio * advantage


class DecomposedTotal(DecomposedActorCritic):
    """An actor-critic that learns the team's action value, as a sum over its agents."""

    options_type = DecomposedTotalOptions
    update_type = DecomposedTotalUpdate
