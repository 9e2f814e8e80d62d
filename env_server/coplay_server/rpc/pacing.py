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

_AT_WORK_SECONDS = 0.5
"""A user counts as being at work for this long after a call."""
_LOAD_SECONDS = 2.0
"""A user's load is the time spent on them, of which the older part fades at this pace."""
_CALL_SECONDS = 250e-6
"""About this much is spent on each call outside its own thread."""
_CREDIT_SECONDS = 0.02
_LONGEST_WAIT_SECONDS = 2.0
_NAP_SECONDS = 0.1


@dataclass(eq=False)
class _User:
    load: float = 0.0
    ended_at: float = -math.inf
    """When the user's last call ended, which is also when `load` was brought up to date."""
    free_at: float = -math.inf

    def load_at(self, now: float) -> float:
        return self.load * math.exp((self.ended_at - now) / _LOAD_SECONDS)


class Pacer:
    """Keeps each user's load, and the time before which their next call may not start."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users: dict[str, _User] = {}

    @contextlib.contextmanager
    def turn(self, name: str, *, may_wait: bool = True) -> Iterator[None]:
        """Waits until the user may make a call, and then charges them for it."""
        if name not in self._users:
            with self._lock:
                self._users = {name: _User()} | self._users
        user = self._users[name]
        if not may_wait or len(self._users) == 1:
            yield
            return
        free_at = user.free_at
        while (now := time.monotonic()) < free_at and self._stretch(user, now) > 1:
            time.sleep(min(free_at - now, _NAP_SECONDS))
        started = time.thread_time()
        try:
            yield
        finally:
            self._charge(user, max(time.thread_time() - started, 0) + _CALL_SECONDS)

    def _charge(self, user: _User, seconds: float) -> None:
        with self._lock:
            now = time.monotonic()
            # Calls that run side by side on several cores take the server's time only once.
            seconds = min(seconds, now - user.ended_at)
            user.load, user.ended_at = user.load_at(now) + seconds, now
            began = max(user.free_at, now - seconds - _CREDIT_SECONDS)
            free_at = began + seconds * self._stretch(user, now)
            user.free_at = min(free_at, now + _LONGEST_WAIT_SECONDS)

    def _stretch(self, user: _User, now: float) -> int:
        """Returns how many seconds must pass for each second that is spent on this user."""
        own = user.load_at(now)
        loads = sorted(
            other.load_at(now)
            for other in self._users.values()
            if other is not user and now - other.ended_at < _AT_WORK_SECONDS
        )
        if not loads or own <= loads[0]:
            return 1
        return 2 + sum(load > own / 2 for load in loads[1:])
