"""Distributions over actions. They draw their noise from numpy, so it is the same on any device."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor

_ILLEGAL = -1e9
"""The logit of an illegal choice. Minus infinity would give NaN when multiplied by 0."""
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def masked(scores: Tensor, mask: Tensor) -> Tensor:
    """Returns the scores in float32, with those of illegal choices far below any other."""
    # On a CPU, this sum takes a fraction of the time of `torch.where`.
    return torch.add(scores.float(), (~mask).view(torch.uint8).float(), alpha=_ILLEGAL)


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Returns a softmax along the last axis over what `mask` allows, or zeros if that is none."""
    return torch.where(mask, scores, _ILLEGAL).softmax(-1) * mask


class Categorical:
    """A choice along the last axis of `logits`, among those that `mask` allows."""

    def __init__(self, logits: Tensor, mask: Tensor) -> None:
        # A CPU takes twenty times as long for a softmax along a short last axis as along the first.
        self._logits = masked(logits, mask).movedim(-1, 0).contiguous()
        self._log_p = self._logits.log_softmax(0)
        self._mask = mask

    def parameters(self) -> Tensor:
        """Returns the numbers from which `with_parameters` makes this distribution again."""
        return self._log_p.movedim(0, -1)

    @classmethod
    def with_parameters(cls, parameters: Tensor, mask: Tensor) -> Self:
        """Makes the distribution that had these parameters."""
        return cls(parameters, mask)

    def sample(self, rng: np.random.Generator) -> Tensor:
        """Draws a choice, by the Gumbel-max trick: the highest p / E, for exponential noise E."""
        chances = self._logits.detach().softmax(0).movedim(0, -1).cpu().numpy()
        noise = -np.log(1 - rng.random(chances.shape))
        return torch.as_tensor((chances / noise).argmax(-1), device=self._logits.device)

    def mode(self) -> Tensor:
        """Returns the likeliest choice."""
        return self.parameters().argmax(-1)

    def log_prob(self, action: Tensor) -> Tensor:
        """Returns the logarithm of a choice's probability."""
        return self._log_p.gather(0, action.unsqueeze(0)).squeeze(0)

    def entropy(self) -> Tensor:
        """Returns -sum p log p."""
        return -self.expectation(self.parameters())

    def barrier(self) -> Tensor:
        """Returns the mean of -log p over the legal choices.

        Unlike that of the entropy, its pull on a choice does not fade as the choice grows unlikely.
        """
        legal = self._mask.view(torch.uint8).movedim(-1, 0).contiguous().float()
        return -(self._log_p * legal).sum(0) / legal.sum(0).clamp(min=1)

    def expectation(self, values: Tensor) -> Tensor:
        """Returns the mean of a value for each choice, weighted by its probability."""
        return (self._logits.softmax(0) * values.movedim(-1, 0)).sum(0)

    def divergence(self, other: Self) -> Tensor:
        """Returns KL(self || other) = sum p log(p / q)."""
        return self.expectation(self.parameters() - other.parameters())


class Gaussian:
    """Independent normal numbers along the last axis. Only those where `mask` is true count."""

    def __init__(self, mean: Tensor, log_std: Tensor, mask: Tensor) -> None:
        self._mean = mean.float()
        self._log_std = log_std
        self._mask = mask

    def parameters(self) -> Tensor:
        """Returns the numbers from which `with_parameters` makes this distribution again."""
        return torch.cat([self._mean, self._log_std.expand_as(self._mean)], -1)

    @classmethod
    def with_parameters(cls, parameters: Tensor, mask: Tensor) -> Self:
        """Makes the distribution that had these parameters."""
        mean, log_std = parameters.chunk(2, -1)
        return cls(mean, log_std, mask)

    def sample(self, rng: np.random.Generator) -> Tensor:
        """Draws an action."""
        noise = torch.from_numpy(rng.standard_normal(self._mean.shape, np.float32))
        return self._mean + self._log_std.exp() * noise.to(self._mean)

    def mode(self) -> Tensor:
        """Returns the mean."""
        return self._mean

    def log_prob(self, action: Tensor) -> Tensor:
        """Returns the logarithm of the density at an action."""
        z = (action - self._mean) * (-self._log_std).exp()
        return ((-0.5 * z.square() - (self._log_std + _LOG_SQRT_2PI)) * self._mask).sum(-1)

    def entropy(self) -> Tensor:
        """Returns the sum of log(s sqrt(2 pi e)) over the parts."""
        return ((self._log_std + (0.5 + _LOG_SQRT_2PI)) * self._mask).sum(-1)

    def divergence(self, other: Self) -> Tensor:
        """Returns KL(self || other) = log(s' / s) + (s^2 + (m - m')^2) / (2 s'^2) - 1/2."""
        spread = (2 * self._log_std).exp() + (self._mean - other._mean).square()
        terms = other._log_std - self._log_std + 0.5 * spread * (-2 * other._log_std).exp() - 0.5
        return (terms * self._mask).sum(-1)


class Mixed:
    """A choice and an independent continuous action. An action lists them in that order."""

    def __init__(self, discrete: Categorical, continuous: Gaussian) -> None:
        self.discrete = discrete
        self.continuous = continuous

    def parameters(self) -> Tensor:
        """Returns the numbers from which `with_parameters` makes this distribution again."""
        return torch.cat([self.discrete.parameters(), self.continuous.parameters()], -1)

    def with_parameters(self, parameters: Tensor, mask: Tensor) -> "Mixed":
        """Makes the distribution of this one's sizes that had these parameters."""
        count = self.discrete.parameters().shape[-1]
        return Mixed(
            Categorical.with_parameters(parameters[..., :count], mask[..., :count]),
            Gaussian.with_parameters(parameters[..., count:], mask[..., count:]),
        )

    def sample(self, rng: np.random.Generator) -> Tensor:
        """Draws an action."""
        return torch.cat([self.discrete.sample(rng)[..., None], self.continuous.sample(rng)], -1)

    def mode(self) -> Tensor:
        """Returns the likeliest action."""
        return torch.cat([self.discrete.mode()[..., None], self.continuous.mode()], -1)

    def log_prob(self, action: Tensor) -> Tensor:
        """Returns the sum of both parts' logarithms."""
        choice, numbers = action[..., 0].long(), action[..., 1:]
        return self.discrete.log_prob(choice) + self.continuous.log_prob(numbers)

    def entropy(self) -> Tensor:
        """Returns the sum of both parts' entropies."""
        return self.discrete.entropy() + self.continuous.entropy()

    def barrier(self) -> Tensor:
        """Returns that of the choice."""
        return self.discrete.barrier()

    def divergence(self, other: Self) -> Tensor:
        """Returns KL(self || other), which is the sum of both parts'."""
        choices = self.discrete.divergence(other.discrete)
        return choices + self.continuous.divergence(other.continuous)


Distribution = Categorical | Gaussian | Mixed
