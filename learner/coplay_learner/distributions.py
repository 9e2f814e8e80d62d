"""A policy's distribution over actions. Its noise is numpy's, and the same on any device."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor

from coplay.specs import Spec
from coplay.tensors import Array

_ILLEGAL = -1e9
"""Not minus infinity, whose product with a probability of 0 is NaN."""
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Categorical:
    """Over the last axis of `logits`, where `mask` allows."""

    def __init__(self, logits: Tensor, mask: Tensor) -> None:
        self._log_p = torch.where(mask, logits, _ILLEGAL).log_softmax(-1)

    def sample(self, rng: np.random.Generator) -> Tensor:
        noise = torch.from_numpy(rng.gumbel(size=self._log_p.shape))
        return (self._log_p + noise.to(self._log_p)).argmax(-1)

    def mode(self) -> Tensor:
        return self._log_p.argmax(-1)

    def log_prob(self, action: Tensor) -> Tensor:
        return self._log_p.gather(-1, action.unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self._log_p.exp() * self._log_p).sum(-1)

    def expectation(self, values: Tensor) -> Tensor:
        return (self._log_p.exp() * values).sum(-1)

    def divergence(self, other: Self) -> Tensor:
        """KL(self || other) = sum p log(p / q)."""
        return self.expectation(self._log_p - other._log_p)


class Gaussian:
    """Independent over the last axis. Only the parts where `mask` is true count."""

    def __init__(self, mean: Tensor, log_std: Tensor, mask: Tensor) -> None:
        self._mean, self._log_std, self._mask = mean, log_std, mask

    def sample(self, rng: np.random.Generator) -> Tensor:
        noise = torch.from_numpy(rng.standard_normal(self._mean.shape, np.float32))
        return self._mean + self._log_std.exp() * noise.to(self._mean)

    def mode(self) -> Tensor:
        return self._mean

    def log_prob(self, action: Tensor) -> Tensor:
        z = (action - self._mean) * (-self._log_std).exp()
        return ((-0.5 * z.square() - (self._log_std + _LOG_SQRT_2PI)) * self._mask).sum(-1)

    def entropy(self) -> Tensor:
        return ((self._log_std + (0.5 + _LOG_SQRT_2PI)) * self._mask).sum(-1)

    def divergence(self, other: Self) -> Tensor:
        """KL(self || other) = log(s' / s) + (s^2 + (m - m')^2) / (2 s'^2) - 1/2."""
        spread = (2 * self._log_std).exp() + (self._mean - other._mean).square()
        terms = other._log_std - self._log_std + 0.5 * spread * (-2 * other._log_std).exp() - 0.5
        return (terms * self._mask).sum(-1)


def own_parts(spec: Spec) -> Array:
    """[N, D]: the parts of each agent's continuous action that are not padding."""
    return np.arange(spec.action_size) < spec.action_sizes[:, None]


def to_bounds(action: Array, spec: Spec) -> Array:
    """Stretches [-1, 1] over each bounded part of [B, N, D] actions, and clips to the bounds."""
    low, high = spec.action_bounds
    bounded = np.isfinite(low) & np.isfinite(high)
    start, end = np.where(bounded, low, -1), np.where(bounded, high, 1)
    return np.asarray(np.clip((start + end) / 2 + (end - start) / 2 * action, low, high))
