"""Shows an algorithm its observations as the packed rows of `nn.packing`."""

import dataclasses
from typing import Any

import numpy as np

from coplay import observations
from coplay.specs import Spec
from coplay.steps import Step
from coplay.tensors import Array
from coplay_learner.nn import packing


def hides_state(spec: Spec) -> bool:
    """Says whether the state holds images, which the critics' plain layers could not read."""
    if spec.state_repeats_observations:
        return observations.has_images(spec)
    if spec.state_space is None or not observations.is_image(spec.state_space):
        return False
    # Beside plain images, a state of four axes is read flat, as the critics of stored runs expect.
    return len(spec.state_space.shape or ()) < 4 or observations.has_only_stacks(spec)


class Packing:
    """Takes typed steps and flat ones. All agents must have the same observation space."""

    def __init__(self, spec: Spec) -> None:
        self._space = spec.agents[0].observation_space
        self._segments = packing.segments(self._space)
        self._hides_state = hides_state(spec)
        packed = packing.PackedSpace(self._space)
        agents = tuple(agent._replace(observation_space=packed) for agent in spec.agents)
        self.spec = dataclasses.replace(spec, agents=agents, observation_parts=())
        if self._hides_state:
            self.spec = dataclasses.replace(self.spec, state_size=0, state_parts=())

    def observe(self, step: Step) -> Step:
        """Returns the step with packed observations, and with a flat state."""
        changes: dict[str, Any] = {}
        for prefix in ("", "final_"):
            observation = getattr(step, prefix + "observation")
            state = getattr(step, prefix + "state")
            if observation is None:
                continue
            changes[prefix + "observation"] = self._pack(observation, step.typed)
            shape = len(observation), self.spec.state_size
            if self._hides_state:
                changes[prefix + "state"] = np.zeros(shape, np.float32)
            elif state is not None:
                changes[prefix + "state"] = np.asarray(state, np.float32).reshape(shape)
        return dataclasses.replace(step, typed=False, **changes)

    def to_env(self, action: Array, step: Step) -> Array:
        """Returns the actions as they are."""
        return action

    def _pack(self, observation: Array, typed: bool) -> Array:
        if typed:
            leaves = observations.leaf_arrays(self._space, observation)
            pieces = [observations.flat_leaf(leaf, values) for leaf, values in leaves]
        else:
            ends = np.cumsum([segment.size for segment in self._segments])
            pieces = np.split(observation, ends[:-1], axis=-1)
        packed = [
            np.ascontiguousarray(piece, np.uint8 if segment.is_bytes else np.float32).view(np.uint8)
            for segment, piece in zip(self._segments, pieces, strict=True)
        ]
        return np.concatenate(packed, axis=-1) if len(packed) > 1 else packed[0]
