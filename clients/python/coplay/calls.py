"""The numbered calls, as bytes that any simulator can be sent, and one simulator's end of them."""

import weakref
from dataclasses import dataclass
from typing import NamedTuple

from coplay import errors, steps, wire
from coplay.connection import Connection
from coplay.steps import Step
from coplay.stream import CODE_NAMES, StepStream
from coplay.v1 import service_pb2 as pb

_STEP_FIELDS = {
    "Step": pb.StepResponse.STEP_FIELD_NUMBER,
    "Reset": pb.ResetResponse.STEP_FIELD_NUMBER,
    "Restore": pb.RestoreResponse.STEP_FIELD_NUMBER,
}


class Reply(NamedTuple):
    """A message, and where its TimeStep is, if it has one."""

    data: bytes
    start: int = 0
    end: int = 0

    def step(self) -> Step:
        return steps.decode(*self)


@dataclass(eq=False, slots=True)
class Call:
    method: str
    payload: bytes
    """The request, without its simulator and its sequence number."""
    reply: Reply | None = None


class Handle:
    """A simulator on one server. Its lease is renewed for as long as this object lives.

    A client numbers its calls from 0, for good. This simulator's first is the call `position`.
    """

    def __init__(self, connection: Connection, simulator: pb.Simulator, position: int) -> None:
        self.connection = connection
        self.simulator = simulator
        self.position = position
        """Of the next call that it has not answered."""
        self._shift = simulator.next_sequence - position
        self._id = pb.StepRequest(simulator_id=simulator.id).SerializeToString()
        self._idle: StepStream | None = None
        self._busy: tuple[Call, StepStream] | None = None
        connection.simulators.add(simulator.id)
        weakref.finalize(self, connection.simulators.discard, simulator.id)

    def send(self, call: Call) -> None:
        """Starts a step. Whatever interrupts a stream's use leaves it out of use for good."""
        stream, self._idle = self._idle or self.connection.open_stream(), None
        stream.send(self._request(call))
        self._busy = call, stream

    def exchange(self, call: Call, deadline: float) -> Reply:
        """The reply to the call at `position`, which the caller then raises."""
        if call.method != "Step":
            data = self.connection.call(call.method, self._request(call), deadline)
        else:
            if self._busy is None or self._busy[0] is not call:
                self.send(call)
            assert self._busy is not None
            stream, self._busy = self._busy[1], None
            data, self._idle = self.connection.read(stream, deadline), stream
        if call.method not in _STEP_FIELDS:
            return Reply(data)
        start, end, rest = wire.extract(data, 0, len(data), _STEP_FIELDS[call.method])
        if start == end:
            refusal = pb.StepResponse.FromString(rest).refusal
            raise errors.from_code(CODE_NAMES[refusal.code], refusal.message)
        return Reply(data, start, end)

    def ask(self, method: str, payload: bytes, deadline: float) -> bytes:
        """A call that changes nothing, and has no number."""
        return self.connection.call(method, self._id + payload, deadline)

    def close(self) -> None:
        for stream in (self._idle, self._busy and self._busy[1]):
            if stream:
                stream.close()
        self.connection.release(self.simulator.id)

    def _request(self, call: Call) -> bytes:
        # All four requests start with these two fields, and messages merge when they are joined.
        number = pb.StepRequest(sequence=self.position + self._shift).SerializeToString()
        return b"".join((self._id, number, call.payload))
