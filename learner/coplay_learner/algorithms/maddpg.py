"""MADDPG (Lowe et al., 2017), with or without an exploration bonus."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from coplay.tensors import Array
from coplay_learner.algorithms.ddpg import DDPG, DDPGOptions, DDPGUpdate
from coplay_learner.algorithms.update import Losses
from coplay_learner.bonuses import BONUSES
from coplay_learner.bonuses.base import Bonus, Moments
from coplay_learner.data.buffer import successor
from coplay_learner.data.collector import Transition
from coplay_learner.data.replay import Transitions
from coplay_learner.data.returns import td_target
from coplay_learner.nn.layouts import action_layout, each, state_layout
from coplay_learner.nn.optimizer import frozen


class MADDPGOptions(DDPGOptions):
    """The options of MADDPG."""

    bonus: Literal["none", "icm", "ngu", "count"] = "none"
    """An exploration bonus that is added to every agent's reward: "icm" for curiosity, "ngu" for
    Never Give Up, "count" for counts of hashed states, or "none"."""
    bonus_weight: float = Field(0.003, ge=0)
    """The root mean square of the bonus for one step, in the environment's units of reward."""


class MADDPGUpdate(DDPGUpdate[MADDPGOptions]):
    """Each agent's critic sees the state, its own observation and everyone's action."""

    saved = ("bonus", "_bonus_moments")

    def build(self) -> None:
        super().build()
        spec = self.spec
        joint_action = each("joint action", spec.num_agents, spec.action_size)
        self.add_critic("critic", action_layout(spec) + joint_action + state_layout(spec))
        self._is_other = 1 - torch.eye(spec.num_agents, device=self.device).unsqueeze(-1)
        self.bonus: Bonus | None = None
        self._bonus_moments = Moments()
        if self.options.bonus in BONUSES:
            action_size = spec.num_agents * spec.action_size
            self.bonus = BONUSES[self.options.bonus](
                spec.state_size, action_size, self.num_envs, self.rng, self.device
            )

    def central_value(
        self, critic: nn.Module, observation: Tensor, state: Tensor, own: Tensor, others: Tensor
    ) -> Tensor:
        """Returns Q_i(s, a_1 ... a_N) as [M, N], with a_i from `own` and the rest from `others`."""
        rest = (others.unsqueeze(1) * self._is_other).flatten(2)
        return self.each_value(critic, observation, own, rest, self.grouping.for_each_agent(state))

    def losses(self, batch: Transitions) -> Losses:
        """Returns the critics' loss, (r_i + gamma Q_i'(s', mu'(o')) - Q_i(s, a))^2."""
        action, next_action = batch.action, self.target_action(batch)
        critic, target = self.networks["critic"], self.targets["critic"]
        later = self.central_value(
            target, batch.next_observation, batch.next_state, next_action, next_action
        )
        now = self.central_value(critic, batch.observation, batch.state, action, action)
        return {"critic": (td_target(batch.reward, batch.discount, later) - now).square().mean()}

    def score(self, batch: Transitions, action: Tensor) -> Tensor:
        """Returns Q_i with agent i acting anew, and the others as they did."""
        critic = self.networks["critic"]
        with frozen(critic):
            value = self.central_value(critic, batch.observation, batch.state, action, batch.action)
        return value.mean()

    def train_on(self, batches: Mapping[Any, Transitions]) -> None:
        super().train_on(batches)
        for task in batches:
            task._train_bonus()

    def _train_bonus(self) -> None:
        if self.bonus is None:
            return
        # A bonus's models are of one step, so they draw a batch of their own.
        batch = self.buffer.sample(self.options.batch_size, 1, 1.0, self.rng)
        if batch is not None:
            losses = self.bonus.learn(batch.state, batch.action.flatten(1), batch.next_state)
            for name, loss in losses.items():
                self.log(name, loss)

    @torch.no_grad()
    def rewards(self, transition: Transition) -> Array:
        before, action, after = transition
        if self.bonus is None:
            return after.reward
        assert before.state is not None
        novelty = self.bonus.reward(
            self.tensor(before.state),
            self.tensor(action).flatten(1),
            self.tensor(successor(after, "state")),
        )
        self.bonus.restart(after.ended | after.lost)
        # The three bonuses differ in scale by orders of magnitude. This gives them one weight.
        self._bonus_moments.add(novelty)
        bonus = novelty * (self.options.bonus_weight / self._bonus_moments.root_mean_square)
        return np.asarray(after.reward + bonus.cpu().numpy()[:, None])


class MADDPG(DDPG[MADDPGOptions]):
    """Deterministic actors, each of which ascends a central critic of its own reward."""

    options_type = MADDPGOptions
    update_type = MADDPGUpdate
