"""The actor-critic of the meta-curriculum paper (Ding et al.). See docs/curriculum.md."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from coplay.errors import InvalidArgumentError
from coplay.specs import Spec
from coplay.tensors import Array
from coplay_learner.algorithms.mixer import coefficient_layout, mixed_value
from coplay_learner.algorithms.on_policy import OnPolicy, OnPolicyOptions
from coplay_learner.algorithms.ppo import clipped_objective
from coplay_learner.distributions import Categorical
from coplay_learner.layouts import action_layout, observation_layout, state_layout
from coplay_learner.networks import Sizes, Stacked, StackedMLP, by_agent
from coplay_learner.samples import Samples, weighted_mean


class DecomposedOptions(OnPolicyOptions):
    saturation_penalty: float = Field(0.02, ge=0)
    """An untrained critic pushes means past the bounds, from where only this brings them back."""
    clip: float = Field(0.0, ge=0)
    """PPO's limit on the probability ratio, for several epochs. The paper has none, which is 0."""


class DecomposedActorCritic(OnPolicy[DecomposedOptions]):
    """Q_tot mixes an action value Q_i for each agent, which drives that agent's policy gradient.

    Q_i learns by TD on the agent's own reward, and Q_tot on the team's mean.
    """

    options_type = DecomposedOptions
    action_kinds = ("discrete", "bounded continuous")
    whole_teams = True

    @classmethod
    def check(cls, options: DecomposedOptions, spec: Spec) -> None:
        super().check(options, spec)
        if options.recurrent:
            raise InvalidArgumentError("the decomposed critic needs algorithm.recurrent = false")

    def build_critics(self) -> dict[str, Stacked]:
        options, spec = self.options, self.spec
        seen = observation_layout(spec, ids=options.agent_ids) + state_layout(spec)
        played, hidden = action_layout(spec), options.hidden
        critic: Sizes = [seen, *hidden, played] if spec.num_choices else [seen + played, *hidden, 1]
        mixer: Sizes = [state_layout(spec), *hidden, coefficient_layout(spec)]
        self.critic, self.mixer = (
            StackedMLP(members, sizes, self.rng, activation=options.activation, output_gain=0.1)
            for members, sizes in ((self.groups, critic), (1, mixer))
        )
        return {"critic": self.critic, "mixer": self.mixer}

    def action_value(self, critic_input: Tensor, action: Tensor) -> Tensor:
        """Q_i(o_i, s, a_i)."""
        if self.spec.num_choices:
            values = self.critic(critic_input).gather(-1, action.unsqueeze(-1))
        else:
            values = self.critic(torch.cat([critic_input, action.clamp(-1, 1)], -1))
        return torch.as_tensor(values[..., 0])

    def expected_value(self, actor_input: Tensor, critic_input: Tensor, mask: Tensor) -> Tensor:
        """V_i: the policy's expectation of Q_i or, for continuous actions, Q_i of its mean."""
        policy = self.distribution(self.actor(actor_input)[0], mask)
        if isinstance(policy, Categorical):
            return policy.expectation(self.critic(critic_input))
        return self.action_value(critic_input, policy.mode() * mask)

    def team_value(self, individual: Tensor, critic_input: Tensor, alive: Tensor) -> Tensor:
        """Q_tot, as [copies, 1]."""
        agents, seen = self.spec.num_agents, critic_input.shape[-1] - self.spec.state_size
        state = critic_input[:1, :: agents // self.groups, seen:]
        individual, alive = by_agent(individual, agents), by_agent(alive, agents)
        return mixed_value(individual, self.mixer(state)[0], alive > 0)

    def estimate(
        self, flat: dict[str, Array], actor_input: Tensor, critic_input: Tensor
    ) -> tuple[Array, Array]:
        """The advantage is Q_i - V_i. The targets are each agent's and, beside it, the team's."""
        arrays, edges = self.rollout.arrays, self.edges()
        now = self._expected(actor_input, critic_input, flat["mask"], flat["alive"])
        value = now.reshape(*edges.shape, -1)
        next_input = self.actor_input(arrays["next_observation"][edges])
        next_value = np.roll(value, -1, axis=0)
        next_value[edges] = self._expected(
            next_input,
            self.critic_input(next_input, arrays["next_state"][edges]),
            arrays["next_action_mask" if self.spec.num_choices else "mask"][edges],
            arrays["next_alive"][edges],
        )
        reward = np.concatenate([arrays["reward"], arrays["reward"].mean(2, keepdims=True)], 2)
        target = np.concatenate(value + self.lambda_advantages(reward, value, next_value))
        played = self.array(self.action_value(critic_input, self.grouped(flat["action"])))
        targets = np.stack(np.broadcast_arrays(target[:, :-1], target[:, -1:]), axis=-1)
        return played - now[:, :-1], targets

    def objective(self, ratio: Tensor, advantage: Tensor) -> Tensor:
        """At a ratio of 1, its gradient is (Q_i - V_i) grad log pi_i."""
        clip = self.options.clip
        return clipped_objective(ratio, advantage, clip) if clip else ratio * advantage

    def value_loss(self, batch: Samples) -> Tensor:
        """(y_i - Q_i)^2 + (y - Q_tot)^2."""
        agents, (own_target, team_target) = self.spec.num_agents, batch.target.unbind(-1)
        own = self.action_value(batch.critic_input, batch.action)
        team = self.team_value(own, batch.critic_input, batch.acted)
        error = (by_agent(team_target, agents)[:, :1] - team).T
        team_loss = weighted_mean(error.square(), by_agent(batch.valid, agents)[:, :1].T)
        return 0.5 * (weighted_mean((own_target - own).square(), batch.valid) + team_loss)

    def _expected(
        self, actor_input: Tensor, critic_input: Tensor, mask: Array, alive: Array
    ) -> Array:
        """[copies, N + 1]: each V_i, then V_tot."""
        own = self.expected_value(actor_input, critic_input, self.grouped(mask))
        team = self.team_value(own, critic_input, self.grouped(alive))
        return np.concatenate([self.array(own), team.cpu().numpy()], axis=1)
