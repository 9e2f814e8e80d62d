"""The arrays of one step, and the actions that answer it."""

import itertools
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

from coplay.errors import InvalidArgumentError
from coplay.hints import brief, suggest
from coplay.tensors import Array
from coplay.v1 import service_pb2

FIELDS = {
    "state": service_pb2.FIELD_STATE,
    "action_mask": service_pb2.FIELD_ACTION_MASK,
    "final": service_pb2.FIELD_FINAL,
    "digest": service_pb2.FIELD_DIGEST,
    "transcripts": service_pb2.FIELD_TRANSCRIPTS,
    "outcomes": service_pb2.FIELD_OUTCOMES,
}
DEFAULT_FIELDS = ("state", "action_mask", "final")


class Actions(NamedTuple):
    """Holds the actions of an environment that has both kinds, as [B, N] and [B, N, D]."""

    discrete: Array | None = None
    continuous: Array | None = None


def by_kind(actions: Array | Actions, *, is_discrete: bool) -> Actions:
    """Returns any actions as `Actions`. `is_discrete` says of which kind a plain array is."""
    if isinstance(actions, Actions):
        return actions
    return Actions(actions, None) if is_discrete else Actions(None, actions)


def map_actions(change: Callable[..., Array], *given: Array | Actions) -> Any:
    """Applies a function to plain actions, or to each kind of action in turn."""
    if not isinstance(given[0], Actions):
        return change(*given)
    kinds = zip(*given, strict=True)
    return Actions(*(None if arrays[0] is None else change(*arrays) for arrays in kinds))


def actions_of(actions: Array | Actions, copies: slice) -> Any:
    """Returns the actions of some copies."""
    return map_actions(lambda array: array[copies], actions)


def slices(sizes: Iterable[int]) -> list[slice]:
    """Returns the slices that cut an axis into consecutive pieces of these sizes."""
    edges = itertools.accumulate(sizes, initial=0)
    return [slice(start, end) for start, end in itertools.pairwise(edges)]


@dataclass(slots=True, kw_only=True)
class Step:
    """Shows B copies of N agents after a call. TimeStep in service.proto defines each field.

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
    episode_info: dict[str, Array] = field(default_factory=dict)
    transcripts: list[service_pb2.Transcript] | None = None
    """`coplay.values.unpack` reads the fields of each."""
    was_reset: Array | None = None
    """On the step that `reset` returns, this [B] mask marks the copies that it reset."""
    typed: bool = False
    """Whether the observations have their own types, as `coplay.observations` describes."""

    @property
    def started(self) -> Array:
        """A [B] mask of the copies that begin an episode, so a policy should clear its memory."""
        return self.ended | self.lost if self.was_reset is None else self.was_reset

    @property
    def ended(self) -> Array:
        """A [B] mask of the copies whose episode is over. Each has a row in the `final_` fields."""
        ended: Array = self.terminated | self.truncated
        return ended


Policy = Callable[[Step], Array | Actions]
"""Anything that answers a step with actions."""

_OTHER_FIELDS = ("info", "digest", "episode_info", "transcripts", "typed")
_ARRAY_FIELDS = [each.name for each in fields(Step) if each.name not in _OTHER_FIELDS]


def view(names: Iterable[str]) -> service_pb2.View:
    """Returns the request for these optional fields."""
    wanted = list(names)
    for name in wanted:
        if name not in FIELDS:
            raise InvalidArgumentError(f"unknown field {brief(name)}: {suggest(name, FIELDS)}")
    return service_pb2.View(fields=[FIELDS[name] for name in wanted])


def join(parts: Sequence[Step]) -> Step:
    """Joins the steps of several batches into one. If they have digests, it gets its own."""
    first = parts[0]
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in _ARRAY_FIELDS
        if getattr(first, name) is not None
    }
    info = {key: np.concatenate([part.info[key] for part in parts]) for key in first.info}
    whole = Step(info=info, typed=first.typed, **arrays)
    for key in dict.fromkeys(key for part in parts for key in part.episode_info):
        whole.episode_info[key] = np.concatenate([_episode_info(part, key) for part in parts])
    if all(part.transcripts for part in parts):
        whole.transcripts = [each for part in parts for each in part.transcripts or ()]
    if first.digest is not None:
        whole.digest = digest(whole)
    return whole


def _episode_info(step: Step, key: str) -> Array:
    """Returns a batch's `episode_info` under a key, or zeros if none of its agents reported it."""
    return step.episode_info.get(key, np.zeros((len(step.lost), 2), np.float32))


def digest(step: Step) -> int:
    """Returns the checksum by which a replayed step is compared with the original."""
    checksum = 0
    for array in (step.observation, step.reward, step.terminated, step.truncated):
        checksum = zlib.crc32(array.data, checksum)
    return checksum
