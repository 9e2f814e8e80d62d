"""Shares out the server's threads, of which each open call holds one."""

import collections
import contextlib
import threading
from collections.abc import Hashable, Iterator
from typing import Literal

from coplay.errors import LimitError
from coplay.transport.settings import UNARY_CALLS
from coplay_server.simulation.limits import Limits
from coplay_server.simulation.owners import Owner

SPARE_THREADS = UNARY_CALLS
"""These remain for unary calls when every stream that the limits allow holds a thread."""
WAITING_THREADS = 32
"""These hold unary calls that wait for other seats. Any more such calls are asked to poll."""

_RETRY_SECONDS = 0.05

Kind = Literal["stream", "call", "brief"]
"""Brief calls, such as renewals, are counted apart, so that a user's work leaves room for them."""


class Threads:
    """Counts the open calls of each user, who may hold only a share of the threads."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._lock = threading.Lock()
        self._open: dict[Kind, collections.Counter[Hashable]] = collections.defaultdict(
            collections.Counter
        )
        self._waiting: list[Hashable] = []

    @contextlib.contextmanager
    def held(self, owner: Owner, kind: Kind) -> Iterator[None]:
        """Counts a call while it is open. One too many is refused, and told when to try again."""
        account = owner.account
        with self._lock:
            counts = self._open[kind]
            try:
                self._check_room(owner, kind)
            except LimitError as error:
                error.retry_after = _RETRY_SECONDS
                raise
            counts[account] += 1
        try:
            yield
        finally:
            with self._lock:
                counts[account] -= 1
                if not counts[account]:
                    del counts[account]

    @contextlib.contextmanager
    def waiting(self, owner: Owner) -> Iterator[bool]:
        """Yields whether a unary call may keep its thread while it waits for other seats.

        A user may wait in half of the calls that they may have in flight. They may need the others
        to make the very call that they are waiting for.
        """
        with self._lock:
            allowed = self._limits.client_share * SPARE_THREADS / 2
            may_wait = (
                len(self._waiting) < WAITING_THREADS
                and self._waiting.count(owner.account) < allowed
            )
            if may_wait:
                self._waiting.append(owner.account)
        try:
            yield may_wait
        finally:
            if may_wait:
                with self._lock:
                    self._waiting.remove(owner.account)

    def _check_room(self, owner: Owner, kind: Kind) -> None:
        limits, counts = self._limits, self._open[kind]
        own = counts[owner.account]
        if kind == "stream":
            total = counts.total() + 1
            limits.check_shared("max_simulators", total, own + 1, "the open streams", owner.holder)
        elif own >= limits.client_share * SPARE_THREADS + 1:
            advice = f". {limits.how_to_raise('client_share')}" if limits.client_share < 1 else ""
            raise LimitError(f"{owner.holder} has {own} calls in flight already{advice}")
