"""Stores the last steps of every copy, for on-policy learning."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from coplay.specs import Spec
from coplay.steps import Step
from coplay.tensors import Array
from coplay_learner.data.buffer import STEPS_AHEAD, Buffer
from coplay_learner.data.exploration import Decision, action_mask
from coplay_learner.nn.packing import observation_type

SUCCESSOR_FIELDS = ("observation", "state", "alive", "action_mask")


class Rollout(Buffer):
    """Holds `length` steps of each copy, of which the first `filled` are in use.

    What followed a step is usually the next row. It is stored apart only at the `edges`, which are
    the truncated steps and the rollout's last.
    """

    saved = ("filled",)

    def __init__(self, spec: Spec, num_envs: int, length: int, memory_size: int = 0) -> None:
        def array(*shape: int, dtype: type = np.float32) -> Array:
            return np.zeros((length, num_envs, *shape), dtype)

        agents = spec.num_agents
        self.arrays = {
            "observation": array(agents, spec.observation_size, dtype=observation_type(spec)),
            "state": array(spec.state_size),
            "alive": array(agents, dtype=bool),
            "mask": array(agents, spec.num_choices + spec.action_size, dtype=bool),
            "action": (
                array(agents, bool(spec.num_choices) + spec.action_size)
                if spec.action_size
                else array(agents, dtype=np.int64)
            ),
            "log_prob": array(agents),
            "memory": array(agents, memory_size),
            "reward": array(agents),
            "terminated": array(dtype=bool),
            "truncated": array(dtype=bool),
            "lost": array(dtype=bool),
        }
        self.length = length
        self.filled = 0
        self._spec = spec
        self._successors: dict[str, list[Array]] = {name: [] for name in SUCCESSOR_FIELDS}

    def add_decision(self, step: Step, decision: Decision) -> None:
        self._write(
            observation=step.observation,
            state=step.state,
            alive=step.alive,
            mask=action_mask(step, self._spec),
            **decision._asdict(),
        )

    def add_outcome(self, step: Step, reward: Array) -> None:
        self._write(
            reward=reward, terminated=step.terminated, truncated=step.truncated, lost=step.lost
        )
        if not self.filled:
            self._successors = {name: [] for name in SUCCESSOR_FIELDS}
        is_last = self.filled == self.length - 1
        if is_last or step.truncated.any():
            self._keep_successors(step, ~step.terminated if is_last else step.truncated)
        self.filled += 1

    @property
    def is_full(self) -> bool:
        return self.filled == self.length

    def clear(self) -> None:
        """Lets the next steps overwrite the rollout. Until they come, it can still be read."""
        self.filled = 0

    def used_rows(self) -> int:
        return self.filled

    def steps_ahead(self) -> int:
        """Stops at the end of the rollout, so that one policy plays all of the next."""
        return min(self.length - self.filled - 1, STEPS_AHEAD)

    def flat(self, name: str) -> Array:
        """Returns an array with its steps and copies as one axis, of T * B."""
        array = self.arrays[name]
        return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])

    def cut(self) -> Array:
        """Marks the [T, B] steps after which a new episode starts, for any reason."""
        arrays = self.arrays
        return np.asarray(arrays["terminated"] | arrays["truncated"] | arrays["lost"])

    def valid(self) -> Array:
        """Marks the [T * B, N] steps of agents that are in no lost episode."""
        dropped, cut = self.arrays["lost"].copy(), self.cut()
        for t in reversed(range(self.length - 1)):
            dropped[t] |= dropped[t + 1] & ~cut[t]
        return self._for_each_agent(~dropped)

    def chose(self) -> Array:
        """Marks the [T * B, N] steps at which an agent was alive, and had a legal action."""
        alive = self.flat("alive")
        return np.asarray(alive & self.flat("mask").any(-1)) if self._spec.masked else alive

    def follows(self) -> Array:
        """Marks the [T * B, N] steps that go on from the step before, in the same episode."""
        return self._for_each_agent(~np.roll(self.cut(), 1, axis=0))

    def edges(self) -> Array:
        """Marks the [T, B] steps whose successor has a value, but is not the next row."""
        edges = self.arrays["truncated"].copy()
        edges[-1] = ~self.arrays["terminated"][-1]
        return edges

    def after_edges(self, name: str) -> Array:
        """Returns a field of the step that followed each of the `edges`, in their order."""
        return np.concatenate(self._successors[name])

    def next_values(self, value: Array, values_after_edges: Callable[[], Array]) -> Array:
        """Returns the value of what followed each step, given the [T, B, ...] values before it."""
        next_value, edges = np.roll(value, -1, axis=0), self.edges()
        if edges.any():
            next_value[edges] = values_after_edges()
        return next_value

    def state_dict(self) -> dict[str, Any]:
        successors = {
            name: [torch.from_numpy(rows) for rows in pieces if self.filled]
            for name, pieces in self._successors.items()
        }
        return {**super().state_dict(), "successors": successors}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        for name, pieces in state["successors"].items():
            self._successors[name] = [rows.numpy().copy() for rows in pieces]

    def _keep_successors(self, step: Step, edges: Array) -> None:
        for name, pieces in self._successors.items():
            if getattr(step, name) is not None:
                rows = getattr(step, name)[edges]
                finals = getattr(step, f"final_{name}")
                rows[step.truncated[edges]] = finals[step.truncated[step.ended]]
                pieces.append(rows)

    def _for_each_agent(self, marks: Array) -> Array:
        return marks.reshape(-1, 1).repeat(self._spec.num_agents, axis=1)

    def _write(self, **rows: Array | None) -> None:
        for name, row in rows.items():
            self.arrays[name][self.filled] = row
