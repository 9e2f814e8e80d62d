"""Draws and recognises legal actions, as far as a client can tell what is legal."""

import numpy as np

from coplay.errors import PreconditionError
from coplay.specs import Spec
from coplay.steps import Actions
from coplay.tensors import Array


def sample_actions(
    spec: Spec, num_envs: int, mask: Array | None, rng: np.random.Generator
) -> Array | Actions:
    """Draws uniformly from the legal actions. An agent that has none gets choice 0."""
    if not spec.num_choices:
        return _sample_continuous(spec, num_envs, rng)
    discrete = _sample_discrete(spec, num_envs, mask, rng)
    if not spec.action_size:
        return discrete
    return Actions(discrete, _sample_continuous(spec, num_envs, rng))


def _sample_discrete(
    spec: Spec, num_envs: int, mask: Array | None, rng: np.random.Generator
) -> Array:
    if not spec.masked:
        return (rng.random((num_envs, spec.num_agents)) * spec.choices).astype(np.int32)
    if mask is None:
        raise PreconditionError("sampling needs the action_mask field, from a reset or a step")
    scores = mask * (1 + rng.random(mask.shape))
    best: Array = np.argmax(scores, axis=-1).astype(np.int32)
    return best


def _sample_continuous(spec: Spec, num_envs: int, rng: np.random.Generator) -> Array:
    """Draws uniformly between the bounds.

    A missing lower bound becomes -1, or 2 below the upper one if that is less. A missing upper
    bound is 2 above the lower one.
    """
    low, high = spec.action_bounds
    low = np.where(np.isfinite(low), low, np.minimum(high - 2, -1))
    high = np.where(np.isfinite(high), high, low + 2)
    # They are tiled because numpy is slow to broadcast over a short last axis.
    low, high = np.tile(low, (num_envs, 1, 1)), np.tile(high, (num_envs, 1, 1))
    drawn: Array = np.minimum(low + rng.random(low.shape, np.float32) * (high - low), high)
    return drawn


def plainly_legal(spec: Spec, actions: Actions, mask: Array | None) -> bool:
    """Whether no server could refuse these actions, given that their shapes are right.

    If this is false they may still be legal, which only the server can tell.
    """
    discrete, continuous = actions
    if (discrete is not None) != bool(spec.num_choices):
        return False
    if (continuous is not None) != bool(spec.action_size):
        return False
    if continuous is not None:
        low, high = np.nan_to_num(spec.action_bounds)
        if not ((continuous >= low) & (continuous <= high)).all():
            return False
    if discrete is None:
        return True
    if discrete.dtype.kind == "f" or not ((discrete >= 0) & (discrete < spec.choices)).all():
        return False
    if mask is None:
        return not spec.masked
    row_starts = np.arange(0, mask.size, mask.shape[-1])
    return bool(mask.ravel()[row_starts + discrete.ravel()].all())
