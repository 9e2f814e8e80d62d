"""Numbered calls, which a server applies once however often they are sent."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

from coplay.codec import compression, status, timestep, wire
from coplay.steps import Step
from coplay.transport.connection import Connection
from coplay.transport.stream import StepStream
from coplay.v1 import service_pb2 as pb

STEP_RESPONSES: dict[str, type[pb.StepResponse | pb.ResetResponse | pb.RestoreResponse]] = {
    "Step": pb.StepResponse,
    "Reset": pb.ResetResponse,
    "Restore": pb.RestoreResponse,
}
"""The calls that are answered with a step."""
_ASK_COMPRESSED = {
    "Step": pb.StepRequest(view=pb.View(compressed=True)).SerializeToString(),
    "Reset": pb.ResetRequest(view=pb.View(compressed=True)).SerializeToString(),
    "Restore": pb.RestoreRequest(view=pb.View(compressed=True)).SerializeToString(),
}


class Reply(NamedTuple):
    """A serialised response. Its TimeStep, if it has one, is data[start:end]."""

    data: bytes
    start: int = 0
    end: int = 0
    is_lost: bool = False
    """Whether the episodes before this step were lost with their server."""

    def step(self) -> Step:
        return timestep.decode(self.data, self.start, self.end)


@dataclass(eq=False, slots=True)
class Call:
    """A Reset, Step, Configure or Restore, in a form that any simulator can be sent."""

    method: str
    payload: bytes
    """The request, without its simulator and its sequence number."""
    reply: Reply | None = None
    made_at: float = field(default_factory=time.monotonic)


class SimulatorHandle:
    """A simulator on one server. Its lease is renewed until it is closed.

    A shard counts its calls from 0, across all the simulators that ever hold it. This simulator
    joins that count at `position`, and the handle turns positions into its sequence numbers.
    """

    def __init__(self, connection: Connection, simulator: pb.Simulator, position: int) -> None:
        self.connection = connection
        self.simulator = simulator
        self.position = position
        """The position of the next call. Whoever records a reply advances it."""
        self._sequence_offset = simulator.next_sequence - position
        self._id_field = pb.StepRequest(simulator_id=simulator.id).SerializeToString()
        self._stream: StepStream | None = None
        self._sent: Call | None = None
        self._step_bytes = 0
        connection.simulators.add(simulator.id)

    def send(self, call: Call) -> StepStream:
        """Starts a step if it has not been sent, and returns the stream that has its reply."""
        if self._stream is not None and self._stream.is_closed:
            self.connection.close_stream(self._stream)
            self._stream = None
        if self._stream is None:
            self._stream = self.connection.open_stream()
            self._sent = None
        if self._sent is not call:
            self._stream.send(self._request(call))
            self._sent = call
        return self._stream

    def exchange(self, call: Call, deadline: float) -> Reply:
        """Makes the call at `position`, and returns its reply."""
        if call.method == "Step":
            data = self.connection.read(self.send(call), deadline)
            self._sent = None
        else:
            data = self.connection.call(call.method, self._request(call), deadline)
        if call.method not in STEP_RESPONSES:
            return Reply(data)
        start, end = self._find_step(call, data)
        reply = Reply(*compression.expand(data, start, end))
        self._step_bytes = reply.end - reply.start
        self.connection.link.note_step(self._step_bytes, deadline)
        return reply

    def query(self, method: str, payload: bytes, deadline: float) -> bytes:
        """Makes a call that changes nothing, and so has no number."""
        return self.connection.call(method, self._id_field + payload, deadline)

    def close(self) -> None:
        if self._stream is not None:
            self.connection.close_stream(self._stream)
        self.connection.release(self.simulator.id)

    def _find_step(self, call: Call, data: bytes) -> tuple[int, int]:
        """Returns where a response has its TimeStep, or raises what it has instead."""
        kind = STEP_RESPONSES[call.method]
        start, end, rest = wire.extract(data, 0, len(data), kind.STEP_FIELD_NUMBER)
        if start == end:
            raise status.unpack(pb.StepResponse.FromString(rest).refusal)
        return start, end

    def _request(self, call: Call) -> bytes:
        # All four requests start with these two fields, and messages merge when they are joined.
        number = pb.StepRequest(sequence=self.position + self._sequence_offset)
        pieces = [self._id_field, number.SerializeToString(), call.payload]
        if call.method in STEP_RESPONSES and self.connection.link.should_compress(self._step_bytes):
            pieces.append(_ASK_COMPRESSED[call.method])
        return b"".join(pieces)
