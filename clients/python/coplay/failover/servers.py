"""A client's servers, and the search for one that can finish a call."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from google.protobuf.message import Message

from coplay.errors import LimitError, UnavailableError
from coplay.transport import clock
from coplay.transport.connection import Connection
from coplay.transport.credentials import Credentials
from coplay.transport.private_server import PrivateServer

Result = TypeVar("Result")
Attempt = Callable[[Connection, float], Result]
"""Tries a call on one server, by a deadline. It must be safe to repeat."""

_FIRST_CONTACT_SECONDS = 5.0
_NOTICE_SECONDS = 1.0
_PROBE_SECONDS = 1.0
_PAUSE_SECONDS = 0.05
_log = logging.getLogger(__name__)


class DeclinedError(UnavailableError):
    """A server answers, but is busy, or cannot hold a shard whose own server was lost."""


class Servers:
    """The connections of one client. `timeout` is the seconds that one call may take in all."""

    def __init__(
        self, connections: Sequence[Connection], timeout: float, private: PrivateServer | None
    ) -> None:
        self.connections = list(connections)
        self.timeout = timeout
        self.recoveries = {"repeated": 0, "replayed": 0, "lost": 0}
        self._private = private
        self._lock = threading.Lock()

    @property
    def living(self) -> list[Connection]:
        """The servers that are up, in the user's order. If none is, it is the first alone."""
        return [each for each in self.connections if each.is_up] or self.connections[:1]

    def greet(self, wait: float = 0.0) -> None:
        """Makes the first contact, and raises unless at least one server answers.

        It waits up to `wait` seconds for all of them to answer.
        """
        seconds = min(self.timeout, _FIRST_CONTACT_SECONDS)
        started, has_warned = clock.now(), False
        while absent := self._greet_absent(seconds / len(self.connections)):
            waited, names = clock.now() - started, ", ".join(absent)
            if waited >= wait and len(absent) < len(self.connections):
                break
            if waited >= max(wait, seconds):
                raise UnavailableError(
                    f"no Coplay server answers at {names}: start one with "
                    "`coplay serve` or, if it has TLS, pass its credentials"
                )
            if waited >= _NOTICE_SECONDS and wait > seconds and not has_warned:
                has_warned = True
                _log.warning("no server answers at %s yet: waiting up to %g seconds", names, wait)
            time.sleep(_PAUSE_SECONDS)
        for address in absent:
            _log.warning("no server answers at %s yet: going on without it", address)

    def retry(
        self,
        attempt: Attempt[Result],
        first: Connection,
        check_wanted: Callable[[], None] = lambda: None,
    ) -> Result:
        """Gives `attempt` one server after another, until it succeeds or the time is up.

        `check_wanted` may raise, to end the search early.
        """
        deadline = clock.now() + self.timeout
        others = [each for each in self.connections if each is not first]
        # A server that hangs must leave time to go to another.
        first_deadline = deadline - self.timeout / 2 if others else deadline
        try:
            return _wait_while_busy(attempt, first, first_deadline)
        except UnavailableError as error:
            failures = {first: error}
        while clock.now() < deadline:
            others.sort(key=lambda each: (not each.is_up, len(each.simulators)))
            for connection in (first, *others):
                check_wanted()
                if not self._answers(connection, deadline):
                    continue
                try:
                    return _wait_while_busy(attempt, connection, deadline)
                except UnavailableError as error:
                    # The deadline cuts the last attempt short, which must not hide a reason.
                    has_reason = isinstance(failures.get(connection), DeclinedError)
                    if isinstance(error, DeclinedError) or not has_reason:
                        failures[connection] = error
            time.sleep(_PAUSE_SECONDS)
        causes = "; ".join(str(failure) for failure in failures.values())
        raise UnavailableError(f"gave up after {self.timeout:g} seconds: {causes}")

    def query(self, method: str, request: Message) -> bytes:
        """Makes a call that concerns no simulator, on the first server that answers."""
        data = request.SerializeToString()
        return self.retry(lambda each, deadline: each.call(method, data, deadline), self.living[0])

    def note_recovery(self, kind: str, message: str) -> None:
        with self._lock:
            self.recoveries[kind] += 1
        _log.warning(message)

    def _greet_absent(self, seconds: float) -> list[str]:
        """Gives each server that has not answered this long, and lists those that still do not."""
        for connection in self.connections:
            if not connection.is_up:
                with contextlib.suppress(UnavailableError, LimitError):
                    connection.greet(clock.now() + seconds)
        return [each.address for each in self.connections if not each.is_up]

    def _answers(self, connection: Connection, deadline: float) -> bool:
        connection.check_open()
        if clock.now() >= deadline:
            return False
        try:
            if self._private is not None:
                self._private.revive()
            seconds = min(_PROBE_SECONDS, self.timeout / 4)
            connection.greet(min(deadline, clock.now() + seconds), wait=True)
        except (UnavailableError, LimitError):
            return False
        return True


@contextlib.contextmanager
def one_server(address: str, credentials: Path | None, timeout: float) -> Iterator[Servers]:
    """Connects to one server, for a command that needs no client. It raises if none answers."""
    with contextlib.closing(Connection(address, Credentials.find(credentials), timeout)) as only:
        servers = Servers([only], timeout, None)
        servers.greet()
        yield servers


def _wait_while_busy(attempt: Attempt[Result], connection: Connection, deadline: float) -> Result:
    """Repeats an attempt for as long as the server asks for that, and there is time."""
    while True:
        try:
            return attempt(connection, deadline)
        except LimitError as error:
            if error.retry_after is None:
                raise
            if clock.now() + 2 * error.retry_after >= deadline:
                raise DeclinedError(f"{connection.address} is busy: {error}") from None
            time.sleep(error.retry_after)
