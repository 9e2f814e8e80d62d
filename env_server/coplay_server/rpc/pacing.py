"""Shares the server's time out by user, however many calls each has in flight.

Threads take turns at the interpreter, so without this a user with 50 streams would get 50 times
the turns of a user with one. While a user with a lighter load is at work, a heavier one's calls
may keep the server busy only for a part of the time, and wait before they start. The lightest
user never waits, nor does one who is alone.
"""

import contextlib
import math
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

_HEAVY_SHARE = 1 / 4
"""The part of the time that the heavier users have between them. It is less than half, since a
lighter user who has to queue also leaves their own machine idle."""
_SHARE_BESIDE_TRICKLE = 0.6
_TRICKLE = 0.01
"""A user who takes less than this part of a core is bound by something other than the server."""
_AT_WORK_SECONDS = 0.5
"""A user counts as being at work for this long after a call."""
_LOAD_SECONDS = 2.0
"""A user's load is the processor time spent on them, which fades at this pace."""
_CALL_SECONDS = 150e-6
_BYTE_SECONDS = 1e-9
"""About this much is spent on each call, and on each byte of a step, outside its own thread."""
_CROWDING = 5
"""On a crowded machine, a call may last this many times its processor time. Any more is taken as
a wait for a worker, a seat or the network, which holds nobody up."""
_CREDIT_SECONDS = 0.02
_LONGEST_WAIT_SECONDS = 2.0
_NAP_SECONDS = 0.1


@dataclass(eq=False)
class _User:
    load: float = 0.0
    ended_at: float = -math.inf
    """When the user's last call ended, which is also when `load` was brought up to date."""
    running: int = 0
    busy_since: float = 0.0
    """The time up to which the running calls have been charged for."""
    free_at: float = -math.inf

    def load_at(self, now: float) -> float:
        return self.load * math.exp((self.ended_at - now) / _LOAD_SECONDS)


@dataclass(slots=True)
class Call:
    """The caller of `Pacer.turn` fills this in. gRPC's own threads spend time on these bytes."""

    message_bytes: int = 0


class Pacer:
    """Keeps each user's load, and the time before which their next call may not start."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users: dict[str, _User] = {}

    @contextlib.contextmanager
    def turn(self, name: str, *, may_wait: bool = True) -> Iterator[Call]:
        """Waits until the user may make a call, and then charges them for it."""
        if name not in self._users:
            with self._lock:
                self._users = {name: _User()} | self._users
        user, call = self._users[name], Call()
        if not may_wait or len(self._users) == 1:
            yield call
            return
        free_at = user.free_at
        while (now := time.monotonic()) < free_at and self._share(user, now) < 1:
            time.sleep(min(free_at - now, _NAP_SECONDS))
        with self._lock:
            user.busy_since = user.busy_since if user.running else now
            user.running += 1
        started = time.thread_time()
        try:
            yield call
        finally:
            self._charge(user, call, max(time.thread_time() - started, 0) + _CALL_SECONDS)

    def _charge(self, user: _User, call: Call, processor_seconds: float) -> None:
        with self._lock:
            now = time.monotonic()
            # Calls that run side by side keep the server busy only once.
            busy = min(now - user.busy_since + _CALL_SECONDS, _CROWDING * processor_seconds)
            user.running -= 1
            user.busy_since = min(user.busy_since + busy, now)
            cost = processor_seconds + call.message_bytes * _BYTE_SECONDS
            user.load, user.ended_at = user.load_at(now) + cost, now
            began = max(user.free_at, now - busy - _CREDIT_SECONDS)
            share = self._share(user, now)
            free_at = began + busy / share if share < 1 else now
            user.free_at = min(free_at, now + _LONGEST_WAIT_SECONDS)

    def _share(self, user: _User, now: float) -> float:
        """Returns the part of the time for which this user may keep the server busy."""
        own = user.load_at(now)
        others = [
            other
            for other in self._users.values()
            if other is not user and now - other.ended_at < _AT_WORK_SECONDS
        ]
        # Nobody waits for a user who is waiting too, since that would leave the server idle.
        if not any(other.load_at(now) < own and other.free_at <= now for other in others):
            return 1.0
        loads = sorted(other.load_at(now) for other in others)
        is_trickle = all(load < _TRICKLE * _LOAD_SECONDS for load in loads)
        share = _SHARE_BESIDE_TRICKLE if is_trickle else _HEAVY_SHARE
        return share / (1 + sum(load > own / 2 for load in loads[1:]))
