"""Makes one call on all the shards of a batch, so that it is applied to all of them or to none."""

import contextlib
from collections.abc import Sequence

import numpy as np

from coplay import snapshots, steps
from coplay.codec import timestep
from coplay.errors import CoplayError, InvalidArgumentError, PreconditionError, UnavailableError
from coplay.failover.shard import Shard
from coplay.steps import Step
from coplay.tensors import Array, pack
from coplay.transport.calls import Call, Reply
from coplay.v1 import service_pb2 as pb

_CHECK_ONLY = pb.StepRequest(check_only=True).SerializeToString()


class GroupCall:
    """A call with one payload for each shard, and a record of how far it has come.

    A step that `needs_check` may be refused, so every shard is asked before any plays it.
    """

    def __init__(self, method: str, payloads: Sequence[bytes], needs_check: bool = False) -> None:
        self.method = method
        self.payloads = list(payloads)
        self.needs_check = needs_check
        self.calls = [Call(method, payload) for payload in payloads]
        self.is_started = False
        self.undo_calls: dict[Shard, Call] = {}
        self.outcomes: dict[Shard, Reply | CoplayError] = {}
        self.replies: list[Reply] | None = None


class ShardGroup:
    """The shards of one batch, in the order of their copies.

    The methods that reach a server run as background jobs, one at a time, except that `close` may
    come at any time. Repeating `start` or `finish` with the same call never applies it again.
    """

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.shards = list(shards)
        self.is_split = len(shards) > 1
        self.num_envs = sum(shard.num_envs for shard in shards)
        self.first_index = shards[0].first_index
        self.view = shards[0].view
        self._rows = dict(zip(shards, steps.slices(it.num_envs for it in shards), strict=True))

    def split(self, array: Array, field: str, copy_shape: tuple[int, ...]) -> list[Array]:
        """Cuts an array with a row for each copy into one array for each shard."""
        if not self.is_split:
            return [array]
        needed = (self.num_envs, *copy_shape)
        if array.shape != needed:
            raise InvalidArgumentError(
                f"{field} has shape {list(array.shape)}, but needs {list(needed)}"
            )
        return [array[rows] for rows in self._rows.values()]

    def locate(self, copy: int) -> tuple[Shard, int]:
        """Returns the shard that has a copy, and the copy's row there."""
        for shard, rows in self._rows.items():
            if copy < rows.stop:
                return shard, copy - rows.start
        raise InvalidArgumentError(f"copy is {copy}, but should be below {self.num_envs}")

    def decode(self, replies: Sequence[Reply]) -> Step:
        """Returns the step of the whole batch, in new arrays."""
        found = []
        for reply in replies:
            step = timestep.decode(reply.data, reply.start, reply.end, copy=not self.is_split)
            if reply.is_lost:
                step.lost = np.ones_like(step.lost)
            found.append(step)
        return steps.join(found) if self.is_split else found[0]

    def start(self, call: GroupCall) -> None:
        """Does all that may fail before any shard is changed. A step is then sent to them all."""
        if call.is_started:
            return
        if call.needs_check:
            self._check_step(call)
        for shard in self.shards:
            shard.prepare()
            if call.method == "Restore" and self.is_split:
                call.undo_calls[shard] = shard.call_to_restore()
        call.is_started = True
        if call.method == "Step":
            for shard, own in zip(self.shards, call.calls, strict=True):
                shard.send(own)

    def finish(self, call: GroupCall) -> list[Reply]:
        """Returns each shard's reply. After UnavailableError, this must be called again."""
        if call.replies is not None:
            return call.replies
        self.start(call)
        for shard, own in zip(self.shards, call.calls, strict=True):
            if shard not in call.outcomes:
                try:
                    call.outcomes[shard] = shard.finish(own)
                except UnavailableError:
                    raise
                except CoplayError as error:
                    call.outcomes[shard] = self._renumber(error, shard)
        if call.method == "Step":
            self._show_waiting_shards(call)

        replies = []
        for outcome in call.outcomes.values():
            if isinstance(outcome, CoplayError):
                self._undo(call)
                raise outcome
            replies.append(outcome)
        if call.method != "Configure":
            replies = list(map(Shard.report_loss, self.shards, replies))
        call.replies = replies
        return replies

    def snapshot(self) -> bytes:
        saved = [shard.snapshot() for shard in self.shards]
        return snapshots.join(saved) if self.is_split else saved[0]

    def close(self) -> None:
        for shard in self.shards:
            shard.close()

    def _check_step(self, call: GroupCall) -> None:
        """Raises if any shard would refuse the actions."""
        for shard, payload in zip(self.shards, call.payloads, strict=True):
            try:
                with contextlib.suppress(PreconditionError):  # All of its copies may be waiting.
                    shard.query("Step", payload + _CHECK_ONLY)
            except InvalidArgumentError as error:
                raise self._renumber(error, shard) from None

    def _show_waiting_shards(self, call: GroupCall) -> None:
        """Gives a reply to each shard that refused a step because all of its copies are waiting.

        In a whole batch those copies would be shown as they are, which a reset of none does too.
        """
        if not any(isinstance(outcome, Reply) for outcome in call.outcomes.values()):
            return
        for shard, outcome in call.outcomes.items():
            if isinstance(outcome, PreconditionError):
                request = pb.ResetRequest(view=self.view)
                pack(np.zeros(shard.num_envs, bool), request.mask)
                call.outcomes[shard] = shard.finish(Call("Reset", request.SerializeToString()))

    def _undo(self, call: GroupCall) -> None:
        """Takes a restore back on the shards that applied it, because another one refused it."""
        for shard, undo in list(call.undo_calls.items()):
            if isinstance(call.outcomes[shard], Reply):
                shard.finish(undo)
            del call.undo_calls[shard]

    def _renumber(self, error: CoplayError, shard: Shard) -> CoplayError:
        """Names a copy by its row in the batch, where the server named its row in the shard."""
        if isinstance(error, InvalidArgumentError) and error.action is not None:
            copy = self._rows[shard].start + error.action.copy
            return error.action._replace(copy=copy).as_error()
        return error
