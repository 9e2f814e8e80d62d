"""IGE: cooperation from individual gap emotion (Wang, Wang and Fang). See docs/reference/ige.md."""

from typing import Literal, NamedTuple

from pydantic import Field
from torch import Tensor

from coplay_learner.algorithms.ddpg import DDPG, DDPGOptions, DDPGUpdate
from coplay_learner.algorithms.update import Losses
from coplay_learner.data.replay import Transitions
from coplay_learner.data.returns import td_target
from coplay_learner.nn.layouts import action_layout, plain
from coplay_learner.nn.mixers import LinearMixer
from coplay_learner.nn.optimizer import frozen

_GAP_FLOOR = 1e-3


class IGEOptions(DDPGOptions):
    """The options of IGE."""

    emotion: Literal["gradient", "none", "state-value", "td-reward"] = "gradient"
    """How the emotion acts: by a "gradient" on each critic, as in the paper, or "none".
    "state-value" and "td-reward" are the variants that the paper rejects."""
    alpha: float = Field(0.05, ge=0)
    """The weight of the emotion's gradient in each critic's update. The paper gives no value."""
    beta: float = Field(0.1, ge=0)
    """The scale of the emotion reward, which is beta (xi - gap). The paper gives no value."""
    xi: float = Field(0.5, ge=0, le=1)
    """The relative gap between a critic's value and its TD target below which the emotion reward is
    positive. The paper gives no value."""


def relative_gap(target: Tensor, estimate: Tensor) -> Tensor:
    """Returns d = |y - Q| / (|y| + |Q| + 0.001), which is from 0 to 1."""
    return (target - estimate).abs() / (target.abs() + estimate.abs() + _GAP_FLOOR)


def emotion_reward(gap: Tensor, beta: float, xi: float) -> Tensor:
    """Returns r_in = beta (xi - d)."""
    return beta * (xi - gap)


class Values(NamedTuple):
    """What the individual critics make of a batch. Each field is [M, N]."""

    now: Tensor
    """Q_i(o_i, a_i), with its gradient."""
    later: Tensor
    """Q_i'(o_i', mu'(o_i')), by the target networks."""


class IGEUpdate(DDPGUpdate[IGEOptions]):
    """Each agent has a critic, and a mixer joins them. The team's reward is the agents' mean."""

    def build(self) -> None:
        super().build()
        options, spec = self.options, self.spec
        self.add_critic("critic", action_layout(spec))
        self.add_network(
            "mixer", lambda: LinearMixer(spec, options.hidden, options.activation), shared=True
        )
        if options.emotion in ("gradient", "state-value"):
            self.add_critic("emotion", plain("value", 1))
            self.loss_weights["emotion_objective"] = -options.alpha
        if options.emotion == "state-value":
            self.add_critic("state_value", ())

    def losses(self, batch: Transitions) -> Losses:
        values = self.action_values(batch)
        losses = {"critic": self.team_loss(batch, values)}
        gap_values = values
        if "state_value" in self.networks:
            gap_values = self.state_values(batch)
            error = self.individual_target(batch, gap_values) - gap_values.now
            losses["state_value"] = error.square().mean()
        if "emotion" in self.networks:
            rewards = self.emotion_rewards(batch, gap_values)
            losses["emotion"] = self.emotion_loss(batch, values, rewards)
            losses["emotion_objective"] = self.emotion_objective(batch, values)
        return losses

    def action_values(self, batch: Transitions) -> Values:
        """Returns each agent's Q_i before and after each transition."""
        next_action = self.target_action(batch)
        return Values(
            self.each_value(self.networks["critic"], batch.observation, batch.action),
            self.each_value(self.targets["critic"], batch.next_observation, next_action),
        )

    def state_values(self, batch: Transitions) -> Values:
        """Returns V_i(o_i) in place of Q_i, for the alternative that the paper rejects."""
        return Values(
            self.each_value(self.networks["state_value"], batch.observation),
            self.each_value(self.targets["state_value"], batch.next_observation),
        )

    def individual_target(self, batch: Transitions, values: Values) -> Tensor:
        """Returns y_i = r + gamma Q_i', on the team's reward."""
        return td_target(batch.reward.mean(1, keepdim=True), batch.discount, values.later)

    def emotion_rewards(self, batch: Transitions, values: Values) -> Tensor:
        """Works out each agent's emotion reward anew for a batch. It has no gradient."""
        gap = relative_gap(self.individual_target(batch, values), values.now.detach())
        return emotion_reward(gap, self.options.beta, self.options.xi) * batch.alive

    def team_loss(self, batch: Transitions, values: Values) -> Tensor:
        """Returns equation 1, (r + gamma Q_tot' - Q_tot)^2. It trains the mixer and the critics."""
        reward = batch.reward
        if self.options.emotion == "td-reward":
            reward = reward + self.emotion_rewards(batch, values)
        later = self.targets["mixer"](values.later, batch.next_state, batch.next_alive)
        target = td_target(reward.mean(1, keepdim=True), batch.discount, later)
        now: Tensor = self.networks["mixer"](values.now, batch.state, batch.alive)
        return (target - now).square().mean()

    def emotion_loss(self, batch: Transitions, values: Values, rewards: Tensor) -> Tensor:
        """Returns equation 3, (r_in + gamma Q_in' - Q_in(o_i, Q_i))^2. It trains Q_in alone."""
        next_value, value = values.later.unsqueeze(-1), values.now.detach().unsqueeze(-1)
        later = self.each_value(self.targets["emotion"], batch.next_observation, next_value)
        target = td_target(rewards, batch.discount, later * batch.next_alive)
        error = target - self.each_value(self.networks["emotion"], batch.observation, value)
        return (error.square() * batch.alive).mean()

    def emotion_objective(self, batch: Transitions, values: Values) -> Tensor:
        """Returns equation 4, Q_in(o_i, Q_i). Its gradient reaches critic i alone."""
        emotion = self.networks["emotion"]
        with frozen(emotion):
            value = self.each_value(emotion, batch.observation, values.now.unsqueeze(-1))
        return (value * batch.alive).mean()

    def score(self, batch: Transitions, action: Tensor) -> Tensor:
        """Returns equation 5, the central objective: Q_tot with every agent acting anew."""
        critic, mixer = self.networks["critic"], self.networks["mixer"]
        with frozen(critic, mixer):
            individual = self.each_value(critic, batch.observation, action)
            team: Tensor = mixer(individual, batch.state, batch.alive)
        return team.mean()


class IGE(DDPG[IGEOptions]):
    """Deterministic actors that ascend a mix of their critics, which an emotion also shapes."""

    options_type = IGEOptions
    update_type = IGEUpdate
