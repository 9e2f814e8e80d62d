"""One StepStream call, on which a simulator's steps travel one at a time."""

import queue
from collections.abc import Sequence
from typing import Any

import grpc

from coplay.transport.settings import SERVICE


class StepStream:
    """A stream on which one thread at a time may `send` and `recv`. Any thread may `close` it.

    gRPC has no deadline for one read, so the connection closes a stream whose `deadline` passes.
    """

    def __init__(self, channel: grpc.Channel, metadata: Sequence[tuple[str, str]]) -> None:
        self.deadline: float | None = None
        self.is_overdue = False
        self.is_closed = False
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        method: Any = channel.stream_stream(f"/{SERVICE}/StepStream")
        self._replies = method(iter(self._requests.get, None), metadata=metadata)

    def send(self, request: bytes) -> None:
        """Returns at once, while a thread of gRPC's sends the request."""
        self._requests.put(request)

    def recv(self) -> bytes | None:
        """Returns the next reply, or None if the server ended the stream without an error."""
        reply: bytes | None = next(self._replies, None)
        return reply

    def close(self) -> None:
        """Cancels the call, and ends the thread that waits for its requests."""
        self.is_closed = True
        self._replies.cancel()
        self._requests.put(None)
