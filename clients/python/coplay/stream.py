"""A StepStream call that the calling thread drives by itself.

grpcio's public streams pass each message through two more threads, which is a fifth of a small
step's time. This uses the lower layer on which its blocking unary calls are built.
"""

import importlib
import queue
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import grpc

from coplay.transport import SERVICE

CODE_NAMES = {code.value[0]: code.name for code in grpc.StatusCode}

_core = importlib.import_module("grpc._cython.cygrpc")
_NO_FLAGS = 0
_START, _STEP, _END = "start", "step", "end"


class StreamEndedError(Exception):
    """Its arguments are the name of the status code, and the details."""


class _Call:
    """Hold `lock` to use it, but for `cancel`."""

    def __init__(self, channel: Any, metadata: Sequence[tuple[str, str]]) -> None:
        start = (
            _core.SendInitialMetadataOperation(metadata, _NO_FLAGS),
            _core.ReceiveInitialMetadataOperation(_NO_FLAGS),
        )
        self.core = channel._channel.segregated_call(
            _core.PropagationConstants.GRPC_PROPAGATE_DEFAULTS,
            f"/{SERVICE}/StepStream".encode(),
            *(None, None, metadata, None),  # The host, the deadline, and call credentials.
            [(start, _START), ((_core.ReceiveStatusOnClientOperation(_NO_FLAGS),), _END)],
        )
        self.lock = threading.Lock()
        self.due = 2
        """The events still to come. The last frees the call, so this must never be too high."""

    def next_event(self) -> tuple[str, Any]:
        """Its tag, and its last operation."""
        due, self.due = self.due, 0  # Ctrl-C in the wait frees the call.
        event = self.core.next_event()
        self.due = due - 1
        return event.tag, event.batch_operations[-1]

    def cancel(self) -> None:
        self.core.cancel(_core.StatusCode.cancelled, "closed by the client")

    def free_after(self, signal: queue.SimpleQueue[None]) -> None:
        """For a thread of its own: a write to a server that hangs outlasts its cancellation."""
        signal.get()
        self.cancel()
        with self.lock:
            while self.due:
                self.next_event()


class StepStream:
    """One thread at a time may `send` and `recv`, and any may `close` it.

    gRPC has no deadline for one read. So whoever sets `deadline` closes the stream when it passes.
    """

    def __init__(self, channel: grpc.Channel, metadata: Sequence[tuple[str, str]]) -> None:
        self.deadline: float | None = None
        self._call = call = _Call(channel, metadata)
        unused: queue.SimpleQueue[None] = queue.SimpleQueue()
        threading.Thread(target=call.free_after, args=[unused], daemon=True).start()
        self._free = weakref.finalize(self, unused.put, None)
        self._free.atexit = False

    def send(self, request: bytes) -> None:
        """Returns at once. gRPC goes on sending, and fetches the reply, in the background."""
        exchange = (
            _core.SendMessageOperation(request, _NO_FLAGS),
            _core.ReceiveMessageOperation(_NO_FLAGS),
        )
        with (call := self._call).lock:
            if call.due and call.core.operate(exchange, _STEP):
                call.due += 1

    def recv(self) -> bytes:
        """The reply to the last `send`. If this raises, the stream is closed."""
        try:
            with (call := self._call).lock:
                while call.due:
                    tag, operation = call.next_event()
                    if tag == _END:
                        raise StreamEndedError(CODE_NAMES[operation.code()], operation.details())
                    if tag == _STEP and (reply := operation.message()) is not None:
                        return bytes(reply)
            raise StreamEndedError("CANCELLED", "")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._call.cancel()
        self._free()
