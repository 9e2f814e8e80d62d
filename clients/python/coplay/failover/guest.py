"""A guest's seat, which follows the game to wherever its host rebuilds it."""

import contextlib
import json
from collections.abc import Sequence
from typing import Any

from coplay import steps, tensors
from coplay.errors import (
    CoplayError,
    GameOverError,
    InvalidArgumentError,
    NotFoundError,
    PreconditionError,
    UnsupportedError,
)
from coplay.failover.seat import SeatShard
from coplay.failover.servers import DeclinedError, Servers
from coplay.failover.shard import describe_difference
from coplay.seating import HOST, Ticket
from coplay.tensors import Array
from coplay.transport import clock
from coplay.transport.calls import Call, Reply, SimulatorHandle
from coplay.transport.connection import Connection
from coplay.transport.seats import SeatHandle
from coplay.v1 import service_pb2 as pb

_SEARCH_SECONDS = 1.0
"""This often, a guest that waits for its host looks whether the game has gone to another server."""


def find_seat(servers: Servers, ticket: Ticket, view: pb.View) -> "GuestShard":
    """Joins on the first of the servers that has a seat for the ticket."""
    *others, last = servers.living
    for connection in others:
        with contextlib.suppress(NotFoundError, GameOverError, UnsupportedError):
            return GuestShard(servers, connection, ticket, view)
    return GuestShard(servers, last, ticket, view)


class GuestShard(SeatShard):
    """A guest's seat. It keeps only its last step, which a rebuilt game may need."""

    def __init__(self, servers: Servers, home: Connection, ticket: Ticket, view: pb.View) -> None:
        self.unplayed_steps = 0
        self._ticket = ticket
        self._seen_turn = 0
        self._last_played: Call | None = None
        """The step that made the turn `_seen_turn`, if this seat's actions were in it."""
        self._must_repeat = False
        self._search_at = 0.0
        self._joined = pb.JoinResponse()
        super().__init__(servers, home, pb.CreateSimulatorRequest(), view)

    @property
    def restarted(self) -> Array:
        """After a reset, this [B] mask has the copies whose episodes are new to the guest."""
        return tensors.unpack(self._handle.turn.restarted, "restarted")

    @property
    def joined_options(self) -> dict[str, Any]:
        """The options that the present game had when this seat joined it."""
        return dict(json.loads(self._joined.simulator.spec.options_json))

    def prepare(self) -> None:
        self._check_open()

    def send(self, call: Call) -> None:
        if not self._simulator_is_gone and not self._must_repeat:
            self._handle.seen_turn = self._seen_turn
            self._handle.send(call)
            self._clean_up_if_closed()

    def finish(self, call: Call) -> Reply:
        def complete(deadline: float) -> Reply:
            if self._must_repeat:
                self._repeat_last_step(deadline)
            return self._exchange(call, self._seen_turn, deadline)

        call.reply = self._retry(complete)
        turn = self._handle.turn
        self._seen_turn = turn.number
        self._last_played = call if call.method == "Step" and not turn.unplayed else None
        self.unplayed_steps += turn.unplayed
        return call.reply

    def _exchange(self, call: Call, seen_turn: int, deadline: float) -> Reply:
        self._handle.seen_turn = seen_turn
        reply = self._handle.exchange(call, deadline)
        self._handle.position += 1
        return reply

    def _repeat_last_step(self, deadline: float) -> None:
        """Plays a step again whose reply the host lost. If it ends otherwise, episodes are lost."""
        played = self._last_played
        assert played is not None
        assert played.reply is not None
        is_same = False
        with contextlib.suppress(InvalidArgumentError):
            again = self._exchange(played, self._seen_turn - 1, deadline)
            is_same = steps.digest(again.step()) == steps.digest(played.reply.step())
        if not is_same or self._handle.turn.unplayed:
            self._seen_turn, self._last_played = 0, None
        self._must_repeat = False

    def _create(self, connection: Connection, deadline: float) -> SeatHandle:
        self._joined = self._join(connection, deadline)
        return SeatHandle(connection, self._joined.simulator, 0)

    def _join(self, connection: Connection, deadline: float) -> pb.JoinResponse:
        request = pb.JoinRequest(ticket=self._ticket).SerializeToString()
        try:
            return pb.JoinResponse.FromString(connection.call("Join", request, deadline))
        except UnsupportedError:
            message = f"the server at {connection.address} is too old to have seats"
            raise UnsupportedError(message) from None

    def _move(self, connection: Connection, deadline: float) -> None:
        try:
            joined = self._join(connection, deadline)
        except UnsupportedError as error:
            raise DeclinedError(str(error)) from None
        if joined.simulator.id == self._handle.simulator.id:
            self._simulator_is_gone = False
        else:
            self._take_seat(connection, joined)

    def _take_seat(self, connection: Connection, joined: pb.JoinResponse) -> None:
        """Leaves the present simulator for one that has taken its place."""
        handle = SeatHandle(connection, joined.simulator, 0)
        is_same_game = joined.game_id == self._joined.game_id
        if is_same_game and joined.generation < self._joined.generation:
            handle.abandon()
            raise DeclinedError(f"{connection.address} has a game that its host has left")
        if difference := self._describe_difference(joined.simulator):
            handle.close()
            raise PreconditionError(f"the ticket is now for another game, with {difference}")
        if not is_same_game:
            self._seen_turn, self._last_played = 0, None
        self._must_repeat = self._last_played is not None and joined.turn == self._seen_turn - 1
        self._handle.abandon()
        self._handle, self._joined, self._simulator_is_gone = handle, joined, False

    def _describe_difference(self, simulator: pb.Simulator) -> str:
        spec = simulator.spec
        if spec.name != self.spec.name or simulator.num_envs != self.num_envs:
            return f"{simulator.num_envs} copies of {spec.name}"
        if spec.state_size != self.spec.state_size or spec.infos != self.spec.infos:
            return "another state or other infos"
        return describe_difference(spec, self.spec)

    def _while_waiting(self, seats: Sequence[str]) -> None:
        """Looks for the game on other servers, as the host may have lost one that still answers."""
        if HOST not in seats or clock.now() < self._search_at:
            return
        for connection in self._servers.living:
            if connection is not self._handle.connection:
                with contextlib.suppress(CoplayError):
                    self._follow_if_newer(connection)
        self._search_at = clock.now() + _SEARCH_SECONDS

    def _follow_if_newer(self, connection: Connection) -> None:
        left = self._handle
        joined = self._join(connection, clock.now() + _SEARCH_SECONDS)
        if joined.generation > self._joined.generation:
            self._take_seat(connection, joined)
            self._clean_up_if_closed()
            self._report_recovery(left)

    def _report_recovery(self, first_handle: SimulatorHandle) -> None:
        if first_handle is self._handle:
            super()._report_recovery(first_handle)
            return
        message = f"lost {self.spec.name} on {first_handle.connection.address}, and joined it again"
        kind = "replayed" if self._seen_turn else "lost"
        self._servers.note_recovery(kind, f"{message} on {self.address}")
