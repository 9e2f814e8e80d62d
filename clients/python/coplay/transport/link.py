"""Decides, by timing the link to a server, whether steps should travel compressed."""

import math
from collections.abc import Callable

from coplay.errors import CoplayError
from coplay.transport import clock
from coplay.transport.settings import MAX_PADDING_BYTES
from coplay.v1 import service_pb2 as pb

_LARGE_STEP_BYTES = 32_000
"""A smaller step gains too little to be worth a measurement, or compressing."""
_FAST_BYTES_A_SECOND = 300e6
"""On a faster link, compressing and expanding a step take longer than sending what they save."""
_PLAINLY_SLOW_SECONDS = 0.02
"""Padding that adds this much to a round trip ends the measurement."""
_TRIES = 4
_BYTES_BETWEEN_MEASUREMENTS = 2_000_000_000


class Link:
    """The speed of the link to one server, which is timed after its first large step.

    An address cannot tell the speed, since a tunnel also looks like loopback. A busy machine can
    make a fast link look slow, but not the other way round, so only a slow one is timed again.
    """

    def __init__(self, call: Callable[[str, bytes, float], bytes]) -> None:
        """`call` makes a unary call, given its name, its request and a deadline."""
        self.is_slow = False
        self._call = call
        self._bytes_until_measurement = 0.0

    def should_compress(self, step_bytes: int) -> bool:
        """Says whether to ask for a step of about this size in its compressed form."""
        return self.is_slow and step_bytes >= _LARGE_STEP_BYTES

    def note_step(self, step_bytes: int, deadline: float) -> None:
        """Counts a step that has arrived, and measures the link if that is due."""
        if step_bytes < _LARGE_STEP_BYTES:
            return
        self._bytes_until_measurement -= step_bytes
        if self._bytes_until_measurement > 0:
            return
        self._bytes_until_measurement = _BYTES_BETWEEN_MEASUREMENTS
        try:
            self.is_slow = not self._is_fast(deadline)
        except CoplayError:  # The step has arrived. If the server is lost, the next call finds out.
            self.is_slow = True
        if not self.is_slow:
            self._bytes_until_measurement = math.inf

    def _is_fast(self, deadline: float) -> bool:
        round_trip = min(self._seconds_for(0, deadline) for _ in range(_TRIES))
        # A little padding goes first, so that a very slow link is not filled with a lot.
        for size in (MAX_PADDING_BYTES // 16, *[MAX_PADDING_BYTES] * _TRIES):
            added = self._seconds_for(size, deadline) - round_trip
            if added > _PLAINLY_SLOW_SECONDS:
                break
            if size == MAX_PADDING_BYTES and added < size / _FAST_BYTES_A_SECOND:
                return True
        return False

    def _seconds_for(self, padding_bytes: int, deadline: float) -> float:
        request = pb.GetLimitsRequest(padding_bytes=padding_bytes).SerializeToString()
        started = clock.now()
        self._call("GetLimits", request, deadline)
        return clock.now() - started
