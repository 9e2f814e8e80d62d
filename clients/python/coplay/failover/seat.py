"""What the shards of a host and of a guest share: calls that wait for other seats."""

import time
from collections.abc import Callable

from coplay.failover.servers import Result
from coplay.failover.shard import Shard
from coplay.transport.seats import SeatHandle, StillWaiting


class SeatShard(Shard):
    """One seat's view of all the copies of a game, which is on one server at a time."""

    _handle: SeatHandle
    keep_waiting: Callable[[list[str]], bool] | None = None
    """Is given the seats for which a call still waits. If it returns false, the call ends."""

    @property
    def seat(self) -> str:
        return self._handle.simulator.seat

    @property
    def unfinished_seats(self) -> dict[str, bool]:
        """`Turn.unfinished` of the last reply."""
        return dict(self._handle.turn.unfinished)

    def _retry(self, action: Callable[[float], Result]) -> Result:
        """Repeats a call for as long as the server says that it waits for other seats.

        Each such answer renews the client's timeout, so only the host's rules or `keep_waiting` end
        the wait.
        """
        gives_up = False

        def attempt(deadline: float) -> Result | StillWaiting:
            if gives_up:
                self._handle.query("Withdraw", b"", deadline)
            try:
                return action(deadline)
            except StillWaiting as waiting:
                return waiting

        while isinstance(result := super()._retry(attempt), StillWaiting):
            gives_up = self.keep_waiting is not None and not self.keep_waiting(result.seats)
            self._while_waiting(result.seats)
            time.sleep(result.retry_seconds)
        return result

    def _while_waiting(self, seats: list[str]) -> None:
        """Does any upkeep between two tries of a call that is waiting for these seats."""
