"""How a host seats its guests.

docs/guides/seats.md explains seats, and seats.proto specifies them.
"""

import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Literal, Self

from coplay.errors import InvalidArgumentError
from coplay.hints import brief, suggest
from coplay.v1 import seats_pb2

HOST = "host"
"""The name of the host's own seat."""

Guests = Sequence[str] | Mapping[str, Sequence[str]]
"""The names of teams, or the names of the agents of each seat."""
Late = Literal["fail", "default"]
Shared = Literal["state", "infos", "renders", "snapshots"]

_LATE = {"fail": seats_pb2.LATE_FAIL, "default": seats_pb2.LATE_DEFAULT_ACTION}
_SHARED = {
    "state": seats_pb2.SHARED_STATE,
    "infos": seats_pb2.SHARED_INFOS,
    "renders": seats_pb2.SHARED_RENDERS,
    "snapshots": seats_pb2.SHARED_SNAPSHOTS,
}


class Ticket(str):
    """The secret that admits a guest to a seat. It is a string that its `repr` does not show."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "<ticket>"

    @classmethod
    def draw(cls) -> Self:
        return cls(secrets.token_hex(16))

    @classmethod
    def parse(cls, text: object) -> Self:
        """Takes a ticket as a user has passed it on, perhaps with white space around it."""
        if not isinstance(text, str):
            raise InvalidArgumentError(f"a ticket is a string, and not a {type(text).__name__}")
        if not text.isascii():
            raise InvalidArgumentError("the ticket is mistyped: it has characters outside ASCII")
        return cls(text.strip())


@dataclass(frozen=True, kw_only=True)
class Seating:
    """The rules that a host sets for its guests."""

    timeout: float = 60.0
    """The seconds for which a step waits for the other seats, from the first seat's action."""
    join_timeout: float | None = None
    """The seconds that a step waits for a guest that has yet to join. By default, `timeout`."""
    late: Late = "fail"
    """What happens when a guest has not acted in time. With "fail" the step fails for all seats,
    and with "default" the guest's agents play default actions.
    """
    share: Collection[Shared] = ()
    """What guests get besides their own agents: any of "state", "infos", "renders" and "snapshots".
    By default they get none of these.
    """
    tickets: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Tickets to use again, by the name of their seat. The others are drawn at random."""


def pack(guests: Guests, seating: Seating) -> seats_pb2.Seating:
    """Returns the contract's message for a new game, with a ticket for each guest."""
    agents = _agents_by_seat(guests)
    for name in seating.tickets:
        if name not in agents:  # The name is not shown, in case it was mixed up with the ticket.
            raise InvalidArgumentError(f"the keys of `tickets` should be among {list(agents)}")
    tickets = {name: Ticket.parse(ticket) for name, ticket in seating.tickets.items()}
    join_timeout = seating.timeout if seating.join_timeout is None else seating.join_timeout
    return seats_pb2.Seating(
        guests=[
            seats_pb2.Seat(name=name, agents=own, ticket=tickets.get(name, Ticket.draw()))
            for name, own in agents.items()
        ],
        turn_seconds=_seconds("timeout", seating.timeout),
        join_seconds=_seconds("join_timeout", join_timeout),
        late=_LATE[_one_of("late", seating.late, _LATE)],
        shared=[_SHARED[_one_of("share", it, _SHARED)] for it in _names("share", seating.share)],
        game_id=secrets.token_hex(16),
    )


def _agents_by_seat(guests: Guests) -> dict[str, list[str]]:
    """Returns each seat's agents. An empty list stands for the team that has the seat's name."""
    names = _names("guests", guests)
    if len(set(names)) < len(names):
        raise InvalidArgumentError(f"guests is {brief(names)}, which has a team twice")
    if not isinstance(guests, Mapping):
        return {name: [] for name in names}
    for name, agents in guests.items():
        if not _names(f"guests[{brief(name)}]", agents):
            raise InvalidArgumentError(f"guests[{brief(name)}] has no agents")
    return {name: list(agents) for name, agents in guests.items()}


def _names(what: str, given: object) -> list[str]:
    if (
        isinstance(given, str)
        or not isinstance(given, Collection)
        or not all(isinstance(name, str) for name in given)
    ):
        raise InvalidArgumentError(f"{what} is {brief(given)}, but should be a list of names")
    return list(given)


def _one_of(what: str, name: object, known: Collection[str]) -> str:
    if not isinstance(name, str) or name not in known:
        raise InvalidArgumentError(f"{what} cannot be {brief(name)}: {suggest(str(name), known)}")
    return name


def _seconds(what: str, seconds: object) -> float:
    if not isinstance(seconds, Real) or not 0 < float(seconds) < float("inf"):
        raise InvalidArgumentError(f"{what} is {brief(seconds)}, but should be seconds above 0")
    return float(seconds)
