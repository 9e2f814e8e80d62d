"""The host's seat, which rebuilds the game for all seats when its server is lost."""

import collections
import contextlib
import secrets
import time
from typing import NamedTuple

from coplay.errors import CoplayError, UnsupportedError
from coplay.failover.journal import Journal
from coplay.failover.seat import SeatShard
from coplay.failover.servers import Servers
from coplay.seating import Ticket
from coplay.transport import clock
from coplay.transport.calls import Call
from coplay.transport.connection import Connection
from coplay.transport.seats import SeatHandle
from coplay.v1 import seats_pb2
from coplay.v1 import service_pb2 as pb

_FAREWELL_SECONDS = 2.0


class _Snapshot(NamedTuple):
    """A call that restores the state at a position of the journal, and what it took to make."""

    position: int
    restore: Call
    seconds: float


class HostShard(SeatShard):
    """The host's seat, whose journal has the actions of all seats.

    Unlike other shards, it never moves back to its first server, since its guests have followed it.
    """

    def __init__(
        self, servers: Servers, home: Connection, request: pb.CreateSimulatorRequest, view: pb.View
    ) -> None:
        self.defaults: collections.Counter[str] = collections.Counter()
        """For each seat, the steps in which default actions were played for it."""
        self.tickets = {guest.name: Ticket(guest.ticket) for guest in request.seating.guests}
        self._turn = 0
        self._last_defaulted: list[str] | None = None
        self._snapshot: _Snapshot | None = None
        self._unanswered_creation: tuple[Connection, int, int] | None = None
        super().__init__(servers, home, request, view)

    def prepare(self) -> None:
        self._check_open()
        if not self._can_replay:
            self._shorten_journal()
        elif self._journal.is_full and self._snapshot is None and self._turn:
            started = time.monotonic()
            restore = self.call_to_restore()
            self._snapshot = _Snapshot(self._journal.end, restore, time.monotonic() - started)

    def close(self) -> None:
        """Tells the guests that the game is over, so that they do not search for it."""
        was_closed, self._is_closed = self._is_closed, True
        if not was_closed and self._handle.connection.is_up:
            farewell = pb.CloseSimulatorRequest(game_over=True).SerializeToString()
            with contextlib.suppress(CoplayError):
                self._handle.query("CloseSimulator", farewell, clock.now() + _FAREWELL_SECONDS)
        super().close()

    def _record(self, call: Call) -> None:
        turn = self._handle.turn
        if call.method != "Configure":
            self._turn = turn.number
        if call.method == "Step":
            self._last_defaulted = list(turn.defaulted)
            self.defaults.update(self._last_defaulted)
            call.payload = self._step_of_all_seats(turn)
        super()._record(call)
        if call.method == "Step" and self._snapshot is not None:
            self._start_journal_at(self._snapshot)
            self._snapshot = None

    def _step_of_all_seats(self, turn: seats_pb2.Turn) -> bytes:
        request = pb.StepRequest(view=self.view)
        if turn.HasField("discrete_actions"):
            request.discrete_actions.CopyFrom(turn.discrete_actions)
        if turn.HasField("continuous_actions"):
            request.continuous_actions.CopyFrom(turn.continuous_actions)
        return request.SerializeToString()

    def _start_journal_at(self, snapshot: _Snapshot) -> None:
        """Drops the calls before a snapshot, once a step has followed it.

        The last step must stay, because a guest may lose its reply to that step with the server.
        """
        since = self._journal.calls[snapshot.position - self._journal.start :]
        self._journal = Journal(snapshot.position - 1, [snapshot.restore], snapshot.seconds)
        for call in since:
            self._journal.add(call)

    def _create(self, connection: Connection, deadline: float) -> SeatHandle:
        # A try that may have arrived is repeated as it was, unless the game has gone on since.
        creation = (connection, self._turn, self._journal.start)
        if creation != self._unanswered_creation:
            self._unanswered_creation = creation
            self._request.request_id = secrets.token_hex(16)
            self._describe_rebuild(self._request.seating)
        simulator = self._create_simulator(connection, deadline)
        self._unanswered_creation = None
        if not simulator.seat:
            connection.release(simulator.id)
            raise UnsupportedError(f"the server at {connection.address} is too old to have seats")
        return SeatHandle(connection, simulator, self._journal.start)

    def _describe_rebuild(self, seating: seats_pb2.Seating) -> None:
        rebuild = seating.rebuild
        rebuild.generation = max(time.time_ns(), rebuild.generation + 1)
        if self._last_defaulted is not None:  # The guests have had their time to start.
            seating.join_seconds = seating.turn_seconds
            rebuild.defaulted[:] = self._last_defaulted
        if self._turn and not self._can_replay:
            seating.game_id = secrets.token_hex(16)
        else:
            turns = sum(call.method != "Configure" for call in self._journal.calls)
            rebuild.first_turn, rebuild.last_turn = self._turn - turns, self._turn
