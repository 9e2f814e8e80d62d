"""One seat's view of a batch in which several clients play."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from coplay.client.jobs import Job, JobPool
from coplay.client.remote_env import RemoteEnv
from coplay.client.shard_group import GroupCall, ShardGroup
from coplay.failover.guest import GuestShard
from coplay.failover.host import HostShard
from coplay.failover.seat import SeatShard
from coplay.seating import Ticket
from coplay.steps import Actions
from coplay.tensors import Array
from coplay.v1 import service_pb2 as pb


class SeatEnv(RemoteEnv):
    """A `RemoteEnv` with only one seat's agents. A step is played once every seat has acted.

    Attributes:
        seat: The seat's name.
        unfinished: If set, each step tells all seats whether this one still needs them to play.
    """

    def __init__(
        self, shard: SeatShard, pool: JobPool, seed: int, max_bytes: int, owner: object
    ) -> None:
        super().__init__(ShardGroup([shard]), pool, seed, max_bytes, owner)
        self.seat = shard.seat
        self.unfinished: bool | None = None
        self._seat_shard = shard
        self._sent: tuple[GroupCall, Job[Any]] | None = None

    @property
    def unfinished_seats(self) -> dict[str, bool]:
        """The `unfinished` of each seat that had set it, and that acted in the last step."""
        return self._seat_shard.unfinished_seats

    def while_waiting(self, keep_waiting: Callable[[list[str]], bool] | None) -> None:
        """Has a function called several times a second while a call waits for other seats.

        It gets their names, and runs in a background thread. If it returns false, the call is
        taken back and raises LateSeatsError, unless it has been answered by then.
        """
        self._seat_shard.keep_waiting = keep_waiting

    def _step_payloads(self, given: Actions) -> list[bytes]:
        payloads = super()._step_payloads(given)
        if self.unfinished is None:
            return payloads
        note = pb.StepRequest(unfinished=self.unfinished).SerializeToString()
        return [payload + note for payload in payloads]

    def _send(self, call: GroupCall) -> None:
        """Sends a step, and finishes it in the background.

        If the server is lost, other seats need this one to rebuild the game or to join it again,
        which cannot wait until the caller asks for the result.
        """
        if self._sent is None or self._sent[0] is not call:
            super()._send(call)
            self._sent = call, Job(partial(self._group.finish, call))
        self._jobs.start(self._sent[1])


class HostEnv(SeatEnv):
    """The host's seat, made by `Client.make` with `guests`."""

    _seat_shard: HostShard

    @property
    def tickets(self) -> Mapping[str, Ticket]:
        """The secret with which each guest joins, by the name of its seat."""
        return self._seat_shard.tickets

    @property
    def default_steps(self) -> dict[str, int]:
        """For each guest, the steps in which default actions were played because it was late."""
        return {name: self._seat_shard.defaults[name] for name in self.tickets}


class GuestEnv(SeatEnv):
    """A guest's seat, made by `Client.join`. Its `reset` only waits for the host's."""

    _seat_shard: GuestShard

    @property
    def unplayed_steps(self) -> int:
        """The calls of `step` whose actions came too late, or met a reset by the host."""
        return self._seat_shard.unplayed_steps

    @property
    def joined_options(self) -> dict[str, Any]:
        """The present game's options, which may not be `spec.options` if a new game took over."""
        return self._seat_shard.joined_options

    def _restarted(self, asked: Array) -> Array:
        return self._seat_shard.restarted
