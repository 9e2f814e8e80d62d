"""The arrays of one step, to and from the contract's TimeStep."""

import operator
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from coplay import tensors, wire
from coplay.errors import InvalidArgumentError
from coplay.tensors import Array
from coplay.v1 import service_pb2
from coplay.v1.service_pb2 import TimeStep
from coplay.validation import brief, suggest

FIELDS = {
    "state": service_pb2.FIELD_STATE,
    "action_mask": service_pb2.FIELD_ACTION_MASK,
    "final": service_pb2.FIELD_FINAL,
    "digest": service_pb2.FIELD_DIGEST,
}
DEFAULT_FIELDS = ("state", "action_mask", "final")


class Actions(NamedTuple):
    """Both kinds of action, for environments in which agents differ: [B, N] and [B, N, D]."""

    discrete: Array | None = None
    continuous: Array | None = None


@dataclass(slots=True, kw_only=True)
class Step:
    """B copies of N agents after a call. service.proto's TimeStep defines each field.

    A field that was not asked for, or that the environment lacks, is None. The arrays belong to
    the caller: no later step writes to them.
    """

    observation: Array
    alive: Array
    reward: Array
    terminated: Array
    truncated: Array
    lost: Array
    agent_terminated: Array
    agent_truncated: Array
    info: dict[str, Array]
    state: Array | None = None
    action_mask: Array | None = None
    final_observation: Array | None = None
    final_state: Array | None = None
    final_alive: Array | None = None
    final_action_mask: Array | None = None
    digest: int | None = None
    was_reset: Array | None = None
    """[B], on the step that `reset` returns: the copies that it reset."""

    @property
    def started(self) -> Array:
        """[B]: the copies whose last episode is behind them, so that a policy should forget it."""
        return self.ended | self.lost if self.was_reset is None else self.was_reset

    @property
    def ended(self) -> Array:
        """[B]: the copies whose episode is over. The `final_` fields have a row for each."""
        ended: Array = self.terminated | self.truncated
        return ended


_NUMBERS = {field.name: field.number for field in TimeStep.DESCRIPTOR.fields}
_INFO, _DIGEST = _NUMBERS.pop("info"), _NUMBERS.pop("digest")
_ARRAYS = {number: name for name, number in _NUMBERS.items()}
_MAP_KEY, _MAP_VALUE = 1, 2


def view(names: Iterable[str]) -> service_pb2.View:
    """The request for these optional fields."""
    wanted = list(names)
    for name in wanted:
        if name not in FIELDS:
            raise InvalidArgumentError(f"unknown field {brief(name)}: {suggest(name, FIELDS)}")
    return service_pb2.View(fields=[FIELDS[name] for name in wanted])


def join(parts: Sequence[Step]) -> Step:
    """The steps of several batches as that of one. Its digest, if they have one, is its own."""
    first = parts[0]
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in (*_ARRAYS.values(), "was_reset")
        if getattr(first, name) is not None
    }
    info = {key: np.concatenate([part.info[key] for part in parts]) for key in first.info}
    whole = Step(info=info, **arrays)
    whole.digest = None if first.digest is None else digest(whole)
    return whole


def digest(step: Step) -> int:
    checksum = 0
    for array in (step.observation, step.reward, step.terminated, step.truncated):
        checksum = zlib.crc32(array.data, checksum)
    return checksum


def encode(step: Step, *, as_values: bool = False) -> list[wire.Piece]:
    """A TimeStep, as pieces to join."""
    pieces = []
    for number, name in _ARRAYS.items():
        if (array := getattr(step, name)) is not None:
            pieces += tensors.encode(number, array, as_values=as_values)
    for name, array in step.info.items():
        key = wire.nest(_MAP_KEY, [name.encode()])
        pieces += wire.nest(_INFO, key + tensors.encode(_MAP_VALUE, array, as_values=as_values))
    if step.digest is not None:
        pieces.append(TimeStep(digest=step.digest).SerializeToString())
    return pieces


class _Layout(NamedTuple):
    """Where a TimeStep has its arrays. It holds for any message with the same bytes around them."""

    arrays: list[tuple[str, tensors.Place]]
    info: list[tuple[str, tensors.Place]]
    digest: int | None
    framing: Callable[[bytes], Any]
    framed_by: Any


_layouts: dict[tuple[int, int], _Layout] = {}
_MAX_LAYOUTS = 512


def decode(data: bytes, start: int, end: int, *, copy: bool = True) -> Step:
    """The TimeStep in data[start:end], which was not asked for as values.

    Without `copy`, its arrays are read-only views, which may not be aligned.
    """
    layout = _layouts.get((start, end))
    if layout is None or layout.framing(data) != layout.framed_by:
        if len(_layouts) >= _MAX_LAYOUTS:
            _layouts.clear()
        layout = _layouts[start, end] = _survey(data, start, end)

    info, arrays = _read(data, layout.info, copy), _read(data, layout.arrays, copy)
    return Step(info=info, digest=layout.digest, **arrays)


def _read(data: bytes, places: list[tuple[str, tensors.Place]], copy: bool) -> dict[str, Any]:
    return {
        name: np.array(np.ndarray(shape, dtype, data, first), copy=copy)
        for name, (first, _, shape, dtype) in places
    }


def _survey(data: bytes, start: int, end: int) -> _Layout:
    arrays, info, checksum = [], [], None
    for number, begin, content, stop in wire.fields(data, start, end):
        if number in _ARRAYS:
            arrays.append((_ARRAYS[number], tensors.locate(data, content, stop)))
        elif number == _INFO:
            first, last, key = wire.extract(data, content, stop, _MAP_VALUE)
            info.append((TimeStep.InfoEntry.FromString(key).key, tensors.locate(data, first, last)))
        elif number == _DIGEST:
            checksum = TimeStep.FromString(data[begin:stop]).digest
    edges = [start, *sorted(edge for _, place in arrays + info for edge in place[:2]), end]
    framing = operator.itemgetter(*map(slice, edges[::2], edges[1::2]))
    return _Layout(arrays, info, checksum, framing, framing(data))
