"""Lets any algorithm see and act in a frame that turns with each agent's target.

In a plane, turning the world does not change what is best to do. A perceptron is slow to find
that out, and with it whether an obstacle or a mate lies between it and its target.
"""

import dataclasses
import math

import numpy as np
from gymnasium.spaces import Box

from coplay.errors import InvalidArgumentError
from coplay.specs import Part, Spec
from coplay.steps import Step
from coplay.tensors import Array
from coplay.validation import brief, suggest
from coplay_learner import layouts


class Frame:
    """Points each agent's x axis along the first vector of the observation part `heading`.

    It reads each entity as 2-D vectors, followed by one plain number if its size is odd. With
    `close_up`, the view also has each vector's length, its distance from the heading's, and all
    three magnified up to that length.
    """

    def __init__(self, spec: Spec, heading: str, close_up: float = 0.0) -> None:
        columns = {
            part.name: places[:, :-1:2].ravel().tolist()
            for part, places in layouts.columns(spec.observation_parts)
        }
        if not columns.get(heading):
            usable = [name for name, found in columns.items() if found]
            raise InvalidArgumentError(
                f"algorithm.heading is {brief(heading)}, but {spec.name} observes no such vectors: "
                f"{suggest(heading, usable)}"
            )
        low, high = spec.action_bounds
        if spec.action_size != 2 or (low != -1).any() or (high != 1).any():
            raise InvalidArgumentError(
                f"algorithm.heading needs actions from [-1, 1]^2, which {spec.name} does not have"
            )
        self._x = np.array([column for found in columns.values() for column in found])
        self._heading = columns[heading][0]
        self._target = np.flatnonzero(self._x == self._heading)
        self._close_up = close_up
        seen = Box(
            -np.inf, np.inf, (spec.observation_size + (6 * len(self._x) if close_up else 0),)
        )
        agents = tuple(agent._replace(observation_space=seen) for agent in spec.agents)
        parts = spec.observation_parts + tuple(
            Part(f"{name}, close-up {block}", entities, size // 2)
            for block in range(6 if close_up else 0)
            for name, entities, size in spec.observation_parts
        )
        self.spec = dataclasses.replace(spec, agents=agents, observation_parts=parts)
        """The environment as it looks from inside the frame."""

    def axis(self, observation: Array) -> Array:
        """[B, N]: each agent's x axis, as a complex number of length 1."""
        x, y = observation[..., self._heading], observation[..., self._heading + 1]
        length = np.hypot(x, y)
        return np.asarray((x + 1j * y + (length == 0)) / (length + (length == 0)))

    def view(self, step: Step) -> Step:
        final = None if step.final_observation is None else self._turn(step.final_observation)
        return dataclasses.replace(
            step, observation=self._turn(step.observation), final_observation=final
        )

    def to_world(self, action: Array, step: Step) -> Array:
        """Stretched so that full ahead can reach a corner of the square, then shrunk into it."""
        force = math.sqrt(2) * (action[..., 0] + 1j * action[..., 1]) * self.axis(step.observation)
        excess = np.maximum(np.maximum(abs(force.real), abs(force.imag)), 1)
        return np.stack([force.real / excess, force.imag / excess], axis=-1)

    def _turn(self, observation: Array) -> Array:
        vectors = observation[..., self._x] + 1j * observation[..., self._x + 1]
        vectors *= self.axis(observation).conj()[..., None]
        turned = observation.copy()
        turned[..., self._x], turned[..., self._x + 1] = vectors.real, vectors.imag
        if not self._close_up:
            return turned
        lengths = np.abs(vectors)
        distances = np.concatenate([lengths, np.abs(vectors - lengths[..., self._target])], axis=-1)
        near = 2 * vectors / np.maximum(lengths, self._close_up)
        nearness = 4 * np.minimum(distances / self._close_up, 1) - 2
        return np.concatenate([turned, near.real, near.imag, distances, nearness], axis=-1)
