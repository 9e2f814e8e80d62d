"""Simulator lifetimes: admission, leases, and the room that clients hold."""

import collections
import threading
import time
from collections.abc import Callable, Collection, Iterable

from coplay.errors import LimitError, NoRoomError, NotFoundError, SequenceError
from coplay.hints import brief
from coplay.v1.service_pb2 import CreateSimulatorRequest
from coplay_server.simulation import audit, room
from coplay_server.simulation.limits import MIB, Limits
from coplay_server.simulation.owners import Owner
from coplay_server.simulation.peers import Connections
from coplay_server.simulation.room import Room
from coplay_server.simulation.session import Session, same_request
from coplay_server.simulation.simulator import Simulator

_RECONNECT_SECONDS = 3.0
"""A client without a connection counts as dead once it has been silent for this long."""
_RETRY_SECONDS = 0.25
_LOGGED_ID = 8


class Sessions:
    """All of a server's simulators. One that another owner holds looks like one that is gone."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._lock = threading.RLock()
        self._sessions: dict[str, Session] = {}
        self._connections = Connections()
        self._creating: dict[str, threading.Lock] = collections.defaultdict(threading.Lock)
        """Each user builds one simulator at a time, so that a slow one holds up nobody else."""
        self._building: dict[Owner, Room] = {}
        self._kept: dict[Owner, Room] = {}
        """The most room that each named run has held. It is reserved until the run holds none."""

    def all(self) -> list[Session]:
        with self._lock:
            return list(self._sessions.values())

    def owned_by(self, owner: Owner) -> list[Session]:
        return [session for session in self.all() if session.is_held_by(owner)]

    def memory(self) -> int:
        return sum(session.memory for session in self.all())

    def create(
        self,
        owner: Owner,
        request: CreateSimulatorRequest,
        estimate: Room,
        build: Callable[[], Simulator],
    ) -> Session:
        """Builds a simulator if there is room, or finds the one that this request made before."""
        with self._lock:
            creating = self._creating[owner.user]
        with creating:
            for session in self.owned_by(owner):
                if request.request_id and session.request.request_id == request.request_id:
                    if not same_request(request, session.request):
                        raise SequenceError("request_id was used by a request with other content")
                    return self.get(owner, session.id)
            self._reserve(owner, estimate)
            try:
                session = Session(owner, request, build(), estimate)
                with self._lock:
                    self._sessions[session.id] = session
                    del self._building[owner]
            finally:
                with self._lock:
                    self._building.pop(owner, None)
        size = f"{session.memory / MIB:.2f}"
        _record("created", session, copies=session.simulator.num_envs, memory_mib=size)
        return session

    def get(self, owner: Owner, simulator_id: str) -> Session:
        """Finds a simulator, and renews its lease."""
        with self._lock:
            session = self._sessions.get(simulator_id)
            if session is None or not session.is_held_by(owner):
                raise NotFoundError(
                    f"no simulator {brief(simulator_id)} for this owner: it was closed, its lease "
                    f"of {self._limits.lease_seconds:g} seconds ran out, it gave way while its "
                    "client had no connection, or the server restarted"
                )
            session.owner = owner  # It is the same client, but may be at another address.
            session.renew()
            return session

    def close(self, session: Session, reason: str) -> None:
        self.close_where(lambda other: other is session, reason)

    def close_where(self, is_chosen: Callable[[Session], bool], reason: str) -> list[Session]:
        """Frees the chosen simulators, and returns them. The log gives the reason in a word."""
        with self._lock:
            chosen = [session for session in self._sessions.values() if is_chosen(session)]
            self._remove(chosen)
        _release(chosen, reason)
        return chosen

    def expire(self) -> int:
        """Frees the simulators whose lease has run out, and counts them."""
        cutoff = time.monotonic() - self._limits.lease_seconds
        return len(
            self.close_where(lambda it: it.named_at < cutoff and not it.lock.locked(), "expired")
        )

    def disconnected(self, caller: Owner) -> dict[Owner, float]:
        """Returns the clients whose connection has ended, each with its seconds of silence."""
        connected = self._connections.seen_with(caller.peer)
        if connected is None:
            return {}
        now = time.monotonic()
        return {
            owner: now - max(session.named_at for session in own)
            for owner, own in self._by_owner().items()
            if owner != caller
            and all(it.owner.peer and it.owner.peer not in connected for it in own)
        }

    def _reserve(self, owner: Owner, estimate: Room) -> None:
        """Sets room aside for a simulator, at the cost of dead clients if need be, or raises."""
        with self._lock:
            error = self._refusal(owner, estimate)
            if error is None:
                self._building[owner] = estimate
                return
        if not isinstance(error, NoRoomError):
            raise error
        silent = self.disconnected(owner)
        with self._lock:
            dead = self._make_way(owner, estimate, silent)
            self._remove(dead)
            self._building[owner] = estimate
        _release(dead, "disconnected")

    def _make_way(self, owner: Owner, estimate: Room, silent: dict[Owner, float]) -> list[Session]:
        """Returns the simulators of as few dead clients as give the room, or raises."""
        if error := self._refusal(owner, estimate, without=silent):
            raise error
        held, now = self._by_owner(), time.monotonic()
        dead = [
            other
            for other in sorted(silent.keys() & held.keys(), key=silent.__getitem__)
            if all(now - it.named_at > _RECONNECT_SECONDS for it in held[other])
        ]
        if error := self._refusal(owner, estimate, without=dead):
            soon = LimitError(str(error))
            soon.retry_after = _RETRY_SECONDS
            raise soon
        for other in list(dead):
            rest = [each for each in dead if each is not other]
            if not self._refusal(owner, estimate, without=rest):
                dead = rest
        return [session for other in dead for session in held[other]]

    def _refusal(
        self, owner: Owner, estimate: Room, without: Collection[Owner] = ()
    ) -> LimitError | None:
        held = {other: _room_of(own) for other, own in self._by_owner().items()}
        for other, building in [*self._building.items(), (owner, estimate)]:
            held[other] = room.total([held.get(other, Room()), building])
        wanted, gone = held.pop(owner), set(without)
        others = {
            other: own.at_least(self._kept.get(other, Room()))
            for other, own in held.items()
            if other not in gone
        }
        return room.refusal(self._limits, owner, wanted, self._kept.get(owner, Room()), others)

    def _by_owner(self) -> dict[Owner, list[Session]]:
        held = collections.defaultdict(list)
        for session in self.all():
            held[session.owner].append(session)
        return held

    def _remove(self, sessions: Collection[Session]) -> None:
        if not sessions:
            return
        held = self._by_owner()
        for session in sessions:
            del self._sessions[session.id]
            session.closed = True
        for owner in {session.owner for session in sessions}:
            kept = self._kept.pop(owner, Room())
            if owner.run and not all(session.closed for session in held[owner]):
                self._kept[owner] = _room_of(held[owner]).at_least(kept)


def _room_of(sessions: Iterable[Session]) -> Room:
    return room.total(session.room for session in sessions)


def _release(sessions: Iterable[Session], reason: str) -> None:
    for session in sessions:
        seconds = round(time.monotonic() - session.created_at)
        _record("closed", session, reason=reason, steps=session.steps, seconds=seconds)
        session.release()


def _record(event: str, session: Session, **fields: object) -> None:
    simulator, environment = session.id[:_LOGGED_ID], session.simulator.spec.name
    audit.record(event, session.owner, simulator=simulator, environment=environment, **fields)
