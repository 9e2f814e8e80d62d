"""Decides whether one more simulator fits the limits that all clients draw on."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from coplay.errors import LimitError, NoRoomError
from coplay_server.simulation.limits import Limits
from coplay_server.simulation.owners import Owner


class Room(NamedTuple):
    """An amount of each of the shared limits."""

    simulators: int = 0
    memory_bytes: int = 0
    processes: int = 0

    def at_least(self, other: "Room") -> "Room":
        return Room(*map(max, self, other))


_NAMES = (
    ("max_simulators", "the simulators"),
    ("max_memory_bytes", "the bytes of memory"),
    ("max_processes", "the games' processes"),
)


def total(rooms: Iterable[Room]) -> Room:
    return Room(*map(sum, zip(*rooms, strict=True)))


def refusal(
    limits: Limits, owner: Owner, wanted: Room, kept: Room, others: Mapping[Owner, Room]
) -> LimitError | None:
    """Returns why a client cannot have this much room in all, or None if it can.

    It is a NoRoomError if only the other clients stand in the way.

    Args:
        kept: The room that is the client's already.
        others: The room that each other client holds, or has kept.
    """

    def check(beside: Mapping[Owner, Room]) -> None:
        everyone = total([wanted, *beside.values()])
        same_share = (room for other, room in beside.items() if other.account == owner.account)
        own = total([wanted, *same_share])
        for place, (name, what) in enumerate(_NAMES):
            if wanted[place] > kept[place]:
                limits.check_shared(name, everyone[place], own[place], what, owner.holder)

    try:
        check({})
    except LimitError as error:
        return error
    try:
        check(others)
    except LimitError as error:
        return NoRoomError(f"{error}. `coplay status` shows what holds the room")
    return None
