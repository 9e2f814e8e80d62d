"""The policy that `load_policy` returns, which also plays on plain arrays and can be pickled."""

import pickle
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import ArrayLike

from coplay import observations
from coplay.errors import InvalidArgumentError
from coplay.specs import Spec
from coplay.steps import Step, map_actions
from coplay.tensors import Array
from coplay_learner.algorithms.base import Policy


class TrainedPolicy:
    """Maps a step, or plain arrays, to actions. A pickled one keeps its memory and random state.

    Attributes:
        spec: The environment that it plays.
    """

    def __init__(self, policy: Policy, spec: Spec) -> None:
        self.spec = spec
        self._policy = policy
        self._starts_afresh = False

    def __call__(
        self,
        observation: Step | ArrayLike,
        action_mask: ArrayLike | None = None,
        *,
        state: ArrayLike | None = None,
        started: ArrayLike | None = None,
    ) -> Any:
        """Returns the actions for a step, or for the observations of one copy or of a batch.

        Args:
            observation: [N, O] or [B, N, O]. In place of O, it may have its space's own shape.
            action_mask: [N, A] or [B, N, A]. An environment with illegal actions needs it.
            state: [S] or [B, S]. Only scripts and algorithms of your own may read it.
            started: Marks the copies that begin an episode, whose memory is then cleared.
        """
        if isinstance(observation, Step):
            if (agents := observation.alive.shape[1]) != self.spec.num_agents:
                raise InvalidArgumentError(
                    f"the step has {agents} agents, but the policy was loaded for "
                    f"{self.spec.num_agents}: pass the environment's spec to load_policy"
                )
            return self._policy(observations.flat_step(self.spec, observation))
        rows, is_batch = self._rows(observation)
        step = self._as_step(rows, action_mask, state, started)
        actions = self._policy(step)
        self._starts_afresh = False
        return actions if is_batch else map_actions(lambda array: array[0], actions)

    def reset(self) -> None:
        """Clears the memory of every copy at the next call on plain arrays."""
        self._starts_afresh = True

    def __getstate__(self) -> Any:
        # An algorithm of a user's own may return a closure as its policy.
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, attributes: bytes) -> None:
        vars(self).update(pickle.loads(attributes))

    def _rows(self, observation: ArrayLike) -> tuple[Array, bool]:
        """Returns [B, N, O] rows, and whether the caller gave the axis B."""
        spec, numbers = self.spec, np.array(observation, np.float32)
        agents, size = spec.num_agents, spec.observation_size
        for shape in ((size,), spec.agents[0].observation_space.shape or (size,)):
            one_copy = (agents, *shape)
            if np.prod(shape) == size and one_copy in (numbers.shape, numbers.shape[1:]):
                return numbers.reshape(-1, agents, size), numbers.shape != one_copy
        raise InvalidArgumentError(
            f"observation has the shape {list(numbers.shape)}, but {spec.name} needs "
            f"[{agents}, {size}] or [copies, {agents}, {size}]"
        )

    def _as_step(self, rows: Array, mask: Any, state: Any, started: Any) -> Step:
        spec, copies = self.spec, len(rows)
        agents = (copies, spec.num_agents)
        if mask is not None:
            mask = _shaped("action_mask", mask, bool, (*agents, spec.num_choices))
        elif spec.masked:
            raise InvalidArgumentError(f"{spec.name} has illegal actions: pass its action_mask")
        elif spec.num_choices:
            mask = np.tile(spec.own_choices, (copies, 1, 1))
        if state is not None:
            state = _shaped("state", state, np.float32, (copies, spec.state_size))
        no_copy = np.zeros(copies, bool)
        started = no_copy if started is None else _shaped("started", started, bool, (copies,))
        return Step(
            observation=rows,
            state=state,
            action_mask=mask,
            alive=np.ones(agents, bool),
            reward=np.zeros(agents, np.float32),
            terminated=no_copy,
            truncated=no_copy,
            lost=no_copy,
            agent_terminated=np.zeros(agents, bool),
            agent_truncated=np.zeros(agents, bool),
            info={},
            was_reset=started | self._starts_afresh,
        )


def _shaped(name: str, given: ArrayLike, dtype: type, shape: tuple[int, ...]) -> Array:
    """Returns an array of that shape. One copy's may lack the first axis."""
    array: Array = np.array(given, dtype)
    if shape not in (array.shape, (1, *array.shape)):
        raise InvalidArgumentError(
            f"{name} has the shape {list(array.shape)}, but needs {list(shape)}"
        )
    return array.reshape(shape)
