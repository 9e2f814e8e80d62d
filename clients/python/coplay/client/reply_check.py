"""Holds a server's steps to its spec, so that a fault is named where it arrives."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from coplay.errors import ServerError
from coplay.observations import Records, state_type
from coplay.specs import Spec
from coplay.steps import Step
from coplay.tensors import Array
from coplay.v1 import service_pb2 as pb

_Layout = tuple[tuple[int, ...], np.dtype[Any]]
_FLOAT, _BOOL, _BYTE = np.dtype("<f4"), np.dtype(bool), np.dtype(np.uint8)
_ADVICE = "`coplay check` tests a server against service.proto"


class ReplyCheck:
    """Knows the arrays of one batch's steps. It looks at their shapes and types, not inside."""

    def __init__(self, spec: Spec, num_envs: int, fields: Collection[int], typed: bool) -> None:
        """`fields` are those of the view with which the steps are asked for."""
        self._name = spec.name
        if not num_envs:
            raise ServerError(f"the server's simulator of {spec.name} lacks num_envs. {_ADVICE}")
        agents = spec.num_agents
        decision: dict[str, _Layout] = {
            "observation": ((agents, spec.observation_size), _FLOAT),
            "alive": ((agents,), _BOOL),
        }
        if typed:
            decision["observation"] = (Records(spec).width,), _BYTE
        # A typed batch may send its state as a picture, or not at all.
        is_flat = not typed or state_type(spec) == np.dtype((_FLOAT, (spec.state_size,)))
        if pb.FIELD_STATE in fields and is_flat:
            decision["state"] = (spec.state_size,), _FLOAT
        if pb.FIELD_ACTION_MASK in fields and spec.num_choices:
            decision["action_mask"] = (agents, spec.num_choices), _BOOL
        outcome: dict[str, _Layout] = {
            "reward": ((agents,), _FLOAT),
            **dict.fromkeys(("terminated", "truncated", "lost"), ((), _BOOL)),
            **dict.fromkeys(("agent_terminated", "agent_truncated"), ((agents,), _BOOL)),
        }
        self._arrays = [
            (name, (num_envs, *shape), dtype)
            for name, (shape, dtype) in (decision | outcome).items()
        ]
        finals = decision if pb.FIELD_FINAL in fields else {}
        self._finals = [(f"final_{name}", *layout) for name, layout in finals.items()]
        self._infos = list(spec.infos)
        self._copies = (num_envs,)

    def check(self, step: Step) -> None:
        """Raises ServerError unless the step has every array that was asked for, in its shape."""
        for name, shape, dtype in self._arrays:
            array = getattr(step, name)
            if array is None or array.shape != shape or array.dtype != dtype:
                raise self._wrong(name, array, shape, dtype)
        ended = np.count_nonzero(step.ended) if self._finals else 0
        for name, row, dtype in self._finals:
            array, shape = getattr(step, name), (int(ended), *row)
            if array is None or array.shape != shape or array.dtype != dtype:
                raise self._wrong(name, array, shape, dtype)
        for key in self._infos:
            array = step.info.get(key)
            if array is None or array.shape != self._copies:
                raise self._wrong(f"info[{key!r}]", array, self._copies, _FLOAT)
        for key, array in step.episode_info.items():
            if array.shape != (*self._copies, 2):
                raise self._wrong(f"episode_info[{key!r}]", array, (*self._copies, 2), _FLOAT)

    def explain(self, messages: Iterable[pb.TimeStep], error: Exception) -> ServerError:
        """Returns the reason why these steps could not be read at all."""
        for message in messages:
            sent = {field.name for field, _ in message.ListFields()}
            if missing := [name for name, _, _ in self._arrays if name not in sent]:
                return self._fault(f"lacks {', '.join(missing)}")
            for name, _, _ in (*self._arrays, *self._finals):
                tensor = getattr(message, name)
                if tensor.values:
                    return self._fault(f"has {name} in `values`, but it was asked for in `data`")
                if name in sent and not tensor.dtype:
                    return self._fault(f"has {name} without a dtype")
        return self._fault(f"cannot be read ({error})")

    def _fault(self, problem: str) -> ServerError:
        return ServerError(f"the server's step of {self._name} {problem}. {_ADVICE}")

    def _wrong(
        self, name: str, array: Array | None, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> ServerError:
        needed = f"{list(shape)} of {dtype.name}"
        if array is None:
            return self._fault(f"lacks {name}, which should be {needed}")
        found = f"{list(array.shape)} of {array.dtype.name}"
        return self._fault(f"has {name} as {found}, but its spec needs {needed}")
