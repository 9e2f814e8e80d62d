"""The intrinsic curiosity module (Pathak et al., 2017)."""

import torch
from torch import Tensor

from coplay_learner.bonuses.base import FEATURES, LEARNING_RATE, InverseModelBonus
from coplay_learner.nn.optimizer import Optimizer

_FORWARD_SHARE = 0.2
"""The forward model's share of the loss, which is the paper's beta."""


class ICM(InverseModelBonus):
    """Rewards half the squared error of a model that predicts the next state's features."""

    saved = ("_forward", "_optimizer")

    def build(self) -> None:
        super().build()
        self._forward = self.network(FEATURES + self.action_size, FEATURES)
        self._optimizer = Optimizer([self._encoder, self._inverse, self._forward], LEARNING_RATE)

    def reward(self, state: Tensor, action: Tensor, next_state: Tensor) -> Tensor:
        features, following = self.encode(state, next_state)
        return self._surprise(features, action, following)

    def learn(self, state: Tensor, action: Tensor, next_state: Tensor) -> dict[str, Tensor]:
        features, following = self.encode(state, next_state)
        inverse = self.inverse_loss(features, action, following)
        # They are detached, or the encoder could make prediction easy with constant features.
        forward = self._surprise(features.detach(), action, following.detach()).mean()
        self._optimizer.minimize((1 - _FORWARD_SHARE) * inverse + _FORWARD_SHARE * forward)
        return {"inverse": inverse, "forward": forward}

    def _surprise(self, features: Tensor, action: Tensor, following: Tensor) -> Tensor:
        predicted: Tensor = self._forward(torch.cat([features, action], dim=-1))
        return 0.5 * (predicted - following).square().sum(dim=1)
