"""Simulator lifetimes: owners, leases, and calls that are applied exactly once."""

import copy
import secrets
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from google.protobuf.message import Message

from coplay.errors import NotFoundError, SequenceError
from coplay.hints import brief
from coplay.v1.service_pb2 import CreateSimulatorRequest
from coplay_server.simulation.limits import Limits
from coplay_server.simulation.simulator import Simulator

Reply = TypeVar("Reply")


def _same(first: Message, second: Message) -> bool:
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
            if not _same(request, self._last[0]):
                raise SequenceError(
                    f"sequence {self.sequence} was used by a call with other content: "
                    f"the next is {self.sequence + 1}"
                )
            return self._last[1]
        if request.sequence != self.sequence + 1:
            raise SequenceError(
                f"sequence is {request.sequence}, but the next is {self.sequence + 1}"
            )
        if self.unanswered is not None and not _same(request, self.unanswered):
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
        self,
        owner: str,
        request: CreateSimulatorRequest,
        simulator: Simulator,
        memory: int,
        processes: int,
    ) -> None:
        self.id = secrets.token_hex(16)
        self.owner = owner
        self.request = request
        self.simulator = simulator
        self.processes = processes
        self.lock = threading.Lock()
        self.named_at = time.monotonic()
        self.log = CallLog()
        self.closed = False
        self.on_close: Callable[[], None] = lambda: None
        self._estimate = memory

    @property
    def memory(self) -> int:
        """The simulator's estimated bytes, and those that its workers were last seen to hold."""
        return self._estimate + self.simulator.worker_memory

    def renew(self) -> None:
        self.named_at = time.monotonic()

    def once(self, request: Any, apply: Callable[[], Reply]) -> Reply:
        """Applies the next call, or gives a repeat of the last one its stored reply."""
        reply: Reply | None = self.log.stored_reply(request)
        if reply is None:
            reply = apply()
            self.log.record(request, reply)
        return reply

    def disown(self) -> None:
        """Hides the simulator from its owner. It stays until it is closed or has expired."""
        self.owner = secrets.token_hex(16)

    def release(self) -> None:
        """Frees what a closed simulator holds."""
        self.on_close()
        self.simulator.close()


class Sessions:
    """All of a server's simulators. One that another owner holds looks like one that is gone."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._lock = threading.Lock()
        self._creating = threading.Lock()
        self._sessions: dict[str, Session] = {}

    def all(self) -> list[Session]:
        with self._lock:
            return list(self._sessions.values())

    def owned_by(self, owner: str) -> list[Session]:
        return [session for session in self.all() if _owns(owner, session)]

    def memory(self) -> int:
        return sum(session.memory for session in self.all())

    def create(
        self,
        owner: str,
        request: CreateSimulatorRequest,
        memory: int,
        processes: int,
        build: Callable[[], Simulator],
    ) -> Session:
        """Builds a simulator if there is room, or finds the one that this request made before."""
        with self._creating:
            for session in self.owned_by(owner):
                if request.request_id and session.request.request_id == request.request_id:
                    if not _same(request, session.request):
                        raise SequenceError("request_id was used by a request with other content")
                    return self.get(owner, session.id)
            self._check_room(owner, memory, processes)
            session = Session(owner, request, build(), memory, processes)
            with self._lock:
                self._sessions[session.id] = session
            return session

    def get(self, owner: str, simulator_id: str) -> Session:
        """Finds a simulator, and renews its lease."""
        with self._lock:
            session = self._sessions.get(simulator_id)
            if session is None or not _owns(owner, session):
                raise NotFoundError(
                    f"no simulator {brief(simulator_id)} for this owner: it was closed, its lease "
                    f"of {self._limits.lease_seconds:g} seconds ran out, or the server restarted"
                )
            session.renew()
            return session

    def close(self, session: Session) -> None:
        with self._lock:
            self._sessions.pop(session.id, None)
            session.closed = True
        session.release()

    def expire(self) -> int:
        """Frees the simulators whose lease has run out, and counts them."""
        cutoff = time.monotonic() - self._limits.lease_seconds
        with self._lock:
            idle = [
                session
                for session in self._sessions.values()
                if session.named_at < cutoff and not session.lock.locked()
            ]
            for session in idle:
                del self._sessions[session.id]
                session.closed = True
        for session in idle:
            session.release()
        return len(idle)

    def _check_room(self, owner: str, memory: int, processes: int) -> None:
        """Raises unless one more simulator of this size fits the server and the owner's share."""
        everyone, own = self.all(), self.owned_by(owner)
        check = self._limits.check_shared
        check("max_simulators", len(everyone) + 1, len(own) + 1, "the simulators")
        check(
            "max_memory_bytes",
            memory + sum(session.memory for session in everyone),
            memory + sum(session.memory for session in own),
            "the bytes of memory",
        )
        check(
            "max_processes",
            processes + sum(session.processes for session in everyone),
            processes + sum(session.processes for session in own),
            "the games and workers",
        )


def _owns(owner: str, session: Session) -> bool:
    return secrets.compare_digest(owner, session.owner)
