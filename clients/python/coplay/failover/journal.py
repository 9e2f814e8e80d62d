"""The calls that bring a new simulator to the state of one that was lost."""

import time

import numpy as np

from coplay import steps
from coplay.errors import ReplayError
from coplay.transport.calls import Call, Reply

_MAX_BYTES = 32 << 20
_CALL_OVERHEAD_BYTES = 256
_MAX_SECONDS = 1.0
"""A journal is replaced once its calls have taken this long, so a replay takes no longer."""
_COST_FACTOR = 50
"""But it lasts this many times as long as its snapshot took, so snapshots cost at most 2%."""


class Journal:
    """A shard's calls from position `start` on.

    The first may restore a snapshot, which took `cost` seconds to make. Only the last step keeps
    its reply, so that nothing is hashed until there is a replay to check.
    """

    def __init__(self, start: int, calls: list[Call], cost: float = 0.0) -> None:
        self.start = start
        self.calls = calls
        self.latest = calls[-1] if calls else None
        """The last call that was answered with a step."""
        self._bytes = 0
        self._seconds_left = max(_MAX_SECONDS, _COST_FACTOR * cost)

    @property
    def end(self) -> int:
        return self.start + len(self.calls)

    @property
    def is_full(self) -> bool:
        """Whether a new snapshot should take the place of these calls."""
        return self._seconds_left < 0 or self._bytes > _MAX_BYTES

    def add(self, call: Call) -> None:
        self.calls.append(call)
        self._bytes += len(call.payload) + _CALL_OVERHEAD_BYTES
        self._seconds_left -= time.monotonic() - call.made_at
        if call.method != "Configure":
            if self.latest is not None:
                self.latest.reply = None
            self.latest = call

    def check(self, call: Call, again: Reply, address: str) -> None:
        """Raises unless a replayed call was answered as it was at first."""
        if call is not self.latest:
            return
        if call.reply is None:
            call.reply = again
            return
        first, second = call.reply.step(), again.step()
        if call.method == "Restore":  # It stands in for a step, whose rewards it does not have.
            same = np.array_equal(first.observation, second.observation, equal_nan=True)
        else:
            same = steps.digest(first) == steps.digest(second)
        if not same:
            raise ReplayError(
                f"the replay on {address} differs from what was played at first. Failover needs "
                "servers with the same fingerprint, and an environment that is deterministic"
            )
