"""One live simulator: its owner, its use, and calls that are applied exactly once."""

import collections
import copy
import secrets
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from google.protobuf.message import Message

from coplay.errors import SequenceError
from coplay.v1.service_pb2 import CreateSimulatorRequest
from coplay_server.simulation.owners import Owner
from coplay_server.simulation.room import Room
from coplay_server.simulation.simulator import Simulator

Reply = TypeVar("Reply")

_RATE_SECONDS = 5


def same_request(first: Message, second: Message) -> bool:
    """Compares two requests as bytes, so that a NaN equals itself."""
    return type(first) is type(second) and _content(first) == _content(second)


def _content(request: Any) -> bytes:
    """Serialises a request, without its wish for a compressed reply."""
    copied = copy.deepcopy(request)
    if hasattr(copied, "view"):
        copied.view.compressed = False
    return bytes(copied.SerializeToString(deterministic=True))


class CallLog:
    """Numbers one client's calls, and keeps the last reply for a repeat."""

    def __init__(self) -> None:
        self.sequence = 0
        self.unanswered: Message | None = None
        """A seat's call that has the next number, and is waiting for other seats."""
        self._last: tuple[Message, Any] | None = None

    def stored_reply(self, request: Any) -> Any:
        """Returns the reply to a repeat of the last call, or None for the next. Others raise."""
        if self._last is not None and request.sequence == self.sequence:
            if not same_request(request, self._last[0]):
                raise SequenceError(
                    f"sequence {self.sequence} was used by a call with other content: "
                    f"the next is {self.sequence + 1}"
                )
            return self._last[1]
        if request.sequence != self.sequence + 1:
            raise SequenceError(
                f"sequence is {request.sequence}, but the next is {self.sequence + 1}"
            )
        if self.unanswered is not None and not same_request(request, self.unanswered):
            raise SequenceError(
                f"another call with sequence {request.sequence} is waiting for other seats: "
                "repeat that one"
            )
        return None

    def record(self, request: Any, reply: Any) -> None:
        self.sequence, self._last, self.unanswered = request.sequence, (request, reply), None


class Session:
    """One simulator, and what the server knows of its client. Hold `lock` to use it."""

    def __init__(
        self, owner: Owner, request: CreateSimulatorRequest, simulator: Simulator, estimate: Room
    ) -> None:
        self.id = secrets.token_hex(16)
        self.owner = owner
        self.request = request
        self.simulator = simulator
        self.lock = threading.Lock()
        self.created_at = self.named_at = self.used_at = time.monotonic()
        self.steps = 0
        self.log = CallLog()
        self.closed = False
        self.is_disowned = False
        """Whether it is hidden from its owner. It stays until it is closed or has expired."""
        self.on_close: Callable[[], None] = lambda: None
        self._estimate = estimate
        self._samples = collections.deque([(self.created_at, 0)], maxlen=_RATE_SECONDS)

    @property
    def memory(self) -> int:
        """The simulator's estimated bytes, and those that its workers were last seen to hold."""
        return self._estimate.memory_bytes + self.simulator.worker_memory

    @property
    def room(self) -> Room:
        return self._estimate._replace(memory_bytes=self.memory)

    @property
    def steps_per_second(self) -> float:
        since, steps = self._samples[0]
        return (self.steps - steps) / max(time.monotonic() - since, 1e-3)

    def sample_steps(self) -> None:
        """Moves on the window of `steps_per_second`. Call it once a second."""
        self._samples.append((time.monotonic(), self.steps))

    def is_held_by(self, owner: Owner) -> bool:
        return owner == self.owner and not self.is_disowned

    def renew(self) -> None:
        self.named_at = time.monotonic()

    def once(self, request: Any, apply: Callable[[], Reply]) -> Reply:
        """Applies the next call, or gives a repeat of the last one its stored reply."""
        reply: Reply | None = self.log.stored_reply(request)
        if reply is None:
            reply = apply()
            self.log.record(request, reply)
        return reply

    def release(self) -> None:
        """Frees what a closed simulator holds."""
        self.on_close()
        self.simulator.close()
