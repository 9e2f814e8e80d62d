"""The intrinsic reward of Never Give Up (Badia et al., 2020)."""

import torch
from torch import Tensor

from coplay.tensors import Array
from coplay_learner.bonuses.base import FEATURES, LEARNING_RATE, InverseModelBonus, Moments
from coplay_learner.nn.optimizer import Optimizer

_NEIGHBOURS = 10
_KERNEL_EPSILON = 1e-4
_CLUSTER_DISTANCE = 0.008
_PSEUDO_COUNT = 0.001
_MAX_SIMILARITY = 8.0
_MAX_SCALING = 5.0
_MEMORY = 256
"""The latest states of an episode that are remembered."""


def episodic_novelty(distances: Tensor) -> Tensor:
    """Returns 1 / (sqrt(sum_k K_k) + c), with K = eps / (d + eps): the paper's Algorithm 1.

    `distances` is [B, k]: squared, over their running mean, and infinite for a missing neighbour.
    """
    kernel = _KERNEL_EPSILON / ((distances - _CLUSTER_DISTANCE).clamp(min=0) + _KERNEL_EPSILON)
    similarity = kernel.sum(dim=1).sqrt() + _PSEUDO_COUNT
    return torch.where(similarity <= _MAX_SIMILARITY, 1 / similarity, 0)


def lifelong_factor(error: Tensor, mean: float, deviation: float) -> Tensor:
    """Returns 1 + (error - mean) / deviation, kept from 1 to 5."""
    return (1 + (error - mean) / deviation).clamp(1, _MAX_SCALING)


class NGU(InverseModelBonus):
    """Rewards novelty within the episode, times lifelong novelty by random network distillation."""

    saved = ("_random", "_predictor", "_optimizer", "_memory", "_visits", "_distances", "_errors")

    def build(self) -> None:
        super().build()
        self._random = self.network(self.state_size, FEATURES).requires_grad_(False)
        self._predictor = self.network(self.state_size, FEATURES)
        self._optimizer = Optimizer([self._encoder, self._inverse, self._predictor], LEARNING_RATE)
        self._memory = torch.zeros(self.num_envs, _MEMORY, FEATURES, device=self.device)
        self._visits = torch.zeros(self.num_envs, dtype=torch.int64, device=self.device)
        self._distances, self._errors = Moments(), Moments()

    def reward(self, state: Tensor, action: Tensor, next_state: Tensor) -> Tensor:
        features, following = self.encode(state, next_state)
        copies = torch.arange(self.num_envs, device=self.device)
        self._memory[copies, self._visits % _MEMORY] = features
        self._visits += 1

        used = min(int(self._visits.max()), _MEMORY)
        distances = (self._memory[:, :used] - following[:, None]).square().sum(dim=2)
        distances[torch.arange(used, device=self.device) >= self._visits[:, None]] = torch.inf
        nearest = distances.topk(min(used, _NEIGHBOURS), largest=False).values
        self._distances.add(nearest[nearest.isfinite()])
        episodic = episodic_novelty(nearest / (self._distances.mean or 1.0))

        error = self._distillation_error(next_state)
        self._errors.add(error)
        return episodic * lifelong_factor(error, self._errors.mean, self._errors.deviation)

    def restart(self, over: Array) -> None:
        self._visits[torch.from_numpy(over).to(self.device)] = 0

    def learn(self, state: Tensor, action: Tensor, next_state: Tensor) -> dict[str, Tensor]:
        features, following = self.encode(state, next_state)
        inverse = self.inverse_loss(features, action, following)
        distillation = self._distillation_error(next_state).mean()
        self._optimizer.minimize(inverse + distillation)
        return {"inverse": inverse, "distillation": distillation}

    def _distillation_error(self, state: Tensor) -> Tensor:
        error: Tensor = self._predictor(state) - self._random(state)
        return error.square().sum(dim=1)
