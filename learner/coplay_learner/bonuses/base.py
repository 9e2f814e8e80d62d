"""The interface of a bonus, and the parts that several share."""

import abc
import math
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from coplay.tensors import Array
from coplay_learner.nn.layers import initialize, perceptron
from coplay_learner.state import Stateful

FEATURES = 32
LEARNING_RATE = 1e-3
_HIDDEN = 64
_TINY = 1e-8


class Bonus(Stateful, abc.ABC):
    """Rewards novelty. It sees [M, S] global states, and [M, N * D] joint actions."""

    def __init__(
        self,
        state_size: int,
        action_size: int,
        num_envs: int,
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        self.state_size = state_size
        self.action_size = action_size
        self.num_envs = num_envs
        self.rng = rng
        self.device = device
        self.build()

    @abc.abstractmethod
    def build(self) -> None:
        """Makes the bonus's networks and memory."""

    @abc.abstractmethod
    def reward(self, state: Tensor, action: Tensor, next_state: Tensor) -> Tensor:
        """Returns the [B] novelty of the step that each copy has played, and counts a visit."""

    def restart(self, over: Array) -> None:
        """Takes note that the episodes of the copies in this [B] mask are over."""

    def learn(self, state: Tensor, action: Tensor, next_state: Tensor) -> dict[str, Tensor]:
        """Takes one gradient step on stored transitions, and returns the losses."""
        return {}

    def network(self, inputs: int, outputs: int) -> nn.Module:
        """Makes a perceptron with one hidden layer."""
        network = perceptron(inputs, [_HIDDEN], outputs, "relu")
        initialize(network, self.rng)
        return network.to(self.device)


class InverseModelBonus(Bonus):
    """A bonus on features that are trained to tell which action led from one state to the next.

    Such features keep what the agents can control.
    """

    saved: ClassVar[tuple[str, ...]] = ("_encoder", "_inverse")

    def build(self) -> None:
        self._encoder = self.network(self.state_size, FEATURES)
        self._inverse = self.network(2 * FEATURES, self.action_size)

    def encode(self, state: Tensor, next_state: Tensor) -> tuple[Tensor, ...]:
        """Returns the features of both states, from one pass."""
        return torch.chunk(self._encoder(torch.cat([state, next_state])), 2)

    def inverse_loss(self, features: Tensor, action: Tensor, following: Tensor) -> Tensor:
        """Returns the error in telling the action from the features before and after it.

        The papers' actions are discrete. For continuous ones, the squared error is the same
        likelihood under a Gaussian.
        """
        predicted: Tensor = self._inverse(torch.cat([features, following], dim=-1))
        return (predicted - action).square().mean()


class Moments(Stateful):
    """Keeps the mean and the spread of all the numbers that were added."""

    saved = ("_count", "_sum", "_squares")

    def __init__(self) -> None:
        self._count, self._sum, self._squares = 0, 0.0, 0.0

    def add(self, values: Tensor) -> None:
        self._count += values.numel()
        self._sum += float(values.double().sum())
        self._squares += float(values.double().square().sum())

    @property
    def mean(self) -> float:
        return self._sum / max(self._count, 1)

    @property
    def root_mean_square(self) -> float:
        return math.sqrt(self._squares / max(self._count, 1)) + _TINY

    @property
    def deviation(self) -> float:
        return math.sqrt(max(self._squares / max(self._count, 1) - self.mean**2, 0)) + _TINY
