"""The numbered calls of a seat, whose replies also carry a turn, or say that the call must wait."""

from coplay.codec import status, wire
from coplay.transport.calls import STEP_RESPONSES, Call, SimulatorHandle
from coplay.transport.connection import Connection
from coplay.v1 import seats_pb2
from coplay.v1 import service_pb2 as pb


class StillWaiting(Exception):
    """The server has the call, and needs other seats before it can answer. Make it again."""

    def __init__(self, waiting: seats_pb2.Waiting) -> None:
        self.seats = list(waiting.seats)
        self.retry_seconds = waiting.retry_seconds


class SeatHandle(SimulatorHandle):
    """A seat on one server."""

    def __init__(self, connection: Connection, simulator: pb.Simulator, position: int) -> None:
        super().__init__(connection, simulator, position)
        self.turn = seats_pb2.Turn()
        """What came with the last step."""
        self.seen_turn: int | None = None
        """A guest sets this, and each of its requests states it."""

    def abandon(self) -> None:
        """Stops using a game that its host has left, without giving up the seat.

        That would fail the step of any other guest that has yet to find the new game.
        """
        if self._stream is not None:
            self.connection.close_stream(self._stream)
        self.connection.simulators.discard(self.simulator.id)

    def _find_step(self, call: Call, data: bytes) -> tuple[int, int]:
        kind = STEP_RESPONSES[call.method]
        start, end, rest = wire.extract(data, 0, len(data), kind.STEP_FIELD_NUMBER)
        response = kind.FromString(rest)
        if isinstance(response, pb.StepResponse) and response.HasField("refusal"):
            raise status.unpack(response.refusal)
        if not isinstance(response, pb.RestoreResponse) and response.HasField("waiting"):
            raise StillWaiting(response.waiting)
        self.turn = response.turn
        return start, end

    def _request(self, call: Call) -> bytes:
        request = super()._request(call)
        if self.seen_turn is None or call.method not in ("Step", "Reset"):
            return request
        # Both requests have this field under the same number.
        return request + pb.StepRequest(seen_turn=self.seen_turn).SerializeToString()
