"""A batch of environment copies that lives on one or several servers."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from coplay import snapshots, specs, tensors, values
from coplay.client import sampling
from coplay.client.arguments import whole_number
from coplay.client.jobs import Job, JobPool, JobSequence, Result
from coplay.client.reply_check import ReplyCheck
from coplay.client.shard_group import GroupCall, ShardGroup
from coplay.codec.options import dump_options
from coplay.errors import (
    CoplayError,
    InvalidArgumentError,
    LimitError,
    PreconditionError,
    ServerError,
    UnavailableError,
)
from coplay.observations import Records
from coplay.steps import Actions, Step, by_kind
from coplay.tensors import Array
from coplay.transport.calls import Reply
from coplay.v1 import service_pb2 as pb

_DISCRETE = pb.StepRequest.DESCRIPTOR.fields_by_name["discrete_actions"]
_CONTINUOUS = pb.StepRequest.DESCRIPTOR.fields_by_name["continuous_actions"]


class _Progress(NamedTuple):
    """What the caller has asked for and been given.

    It is replaced in one assignment, which an interrupt cannot cut in two. A method that gives the
    caller a result makes that assignment last, and then only returns. CPython handles no signal
    from there until the caller has the result, so a method that raises leaves its call pending.
    """

    pending: GroupCall | None = None
    """The call whose result the caller has not been given."""
    was_sent: bool = False
    """Whether `send` has returned for that call."""
    step_count: int = 0
    last_step: Sequence[Reply] = ()


class RemoteEnv:
    """A batch of copies, made by `Client.make`. Use it from one thread at a time.

    A call that raises UnavailableError or is interrupted, as by Ctrl-C, stays pending. Repeat it
    with the same arguments, and it is applied exactly once.
    """

    def __init__(
        self, group: ShardGroup, pool: JobPool, seed: int, max_bytes: int, owner: object
    ) -> None:
        self.spec = specs.unpack(group.shards[0].spec)
        self._records = Records(self.spec) if group.shards[0].typed else None
        self._check = ReplyCheck(
            self.spec, group.num_envs, group.view.fields, group.shards[0].typed
        )
        self.num_envs = group.num_envs
        self.seed = seed
        self._group = group
        self._pool = pool
        self._jobs = JobSequence(pool)
        self._owner = owner  # A client closes when it is collected.
        self._step_view = pb.StepRequest(view=group.view).SerializeToString()
        self._max_bytes = max_bytes
        self._rng = np.random.default_rng([seed, group.first_index])
        self._action_mask: Array | None = None
        self._progress = _Progress()
        self._is_closed = False
        self._closing = Job(group.close)
        pool.run_when_collected(self, self._closing)

    @property
    def step_count(self) -> int:
        """The number of steps that have been played and received. A reset does not change it."""
        return self._progress.step_count

    def last_step(self) -> Step:
        """Returns the result of the last of those steps again, in new arrays."""
        if not self._progress.last_step:
            raise PreconditionError("no step has been played yet")
        return self._decode(self._progress.last_step)

    def reset(
        self,
        *,
        seed: int | None = None,
        mask: ArrayLike | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Step:
        """Starts new episodes in all copies, or in those of a [B] mask. A seed reseeds them.

        `options` go to a hosted environment's own `reset`. Other environments ignore them.
        """
        seed = None if seed is None else whole_number("seed", seed, bits=64)
        packed = None if options is None else values.pack(options)
        requests = [
            pb.ResetRequest(view=self._group.view, seed=seed, options=packed)
            for _ in self._group.shards
        ]
        chosen = np.ones(self.num_envs, bool)
        if mask is not None:
            mask = tensors.as_array(mask, "mask")
            for request, rows in zip(requests, self._group.split(mask, "mask", ()), strict=True):
                tensors.pack(rows, request.mask)
            tensors.check_mask(mask)  # Otherwise one shard could be reset before another refuses.
            chosen = mask.astype(bool)
        step = self._receive(self._begin("Reset", requests, replaces_any=mask is None))
        chosen = self._restarted(chosen)
        step.was_reset = step.lost | chosen
        step.lost &= ~chosen
        self._progress = self._progress._replace(pending=None)
        return step

    def step(self, actions: ArrayLike | Actions) -> Step:
        """Plays one step. The actions are [B, N] integers or [B, N, D] floats."""
        self._begin_step(actions)
        return self.recv()

    def send(self, actions: ArrayLike | Actions) -> None:
        """Starts a step, so that the caller can work until it needs `recv`."""
        if self._progress.was_sent:
            self._check_idle()
        self._send(self._begin_step(actions))
        self._progress = self._progress._replace(was_sent=True)

    def recv(self) -> Step:
        """Waits for the step that `send` started, and returns its result."""
        self._check_open()
        call = self._progress.pending
        if call is None or call.method != "Step":
            raise PreconditionError("no step is in flight: call send() first")
        step = self._receive(call)
        self._progress = _Progress(step_count=self.step_count + 1, last_step=call.replies or ())
        return step

    def sample_actions(self) -> Array | Actions:
        """Draws random legal actions, from a stream that the seed fixes."""
        return sampling.sample_actions(self.spec, self.num_envs, self._action_mask, self._rng)

    def configure(self, **options: Any) -> None:
        """Changes options in `spec.mutable_options`, from each copy's next episode."""
        request = pb.ConfigureRequest(options_json=dump_options(options))
        self._finish(self._begin("Configure", [request] * len(self._group.shards)))
        self._progress = self._progress._replace(pending=None)

    def snapshot(self) -> bytes:
        """Returns the state of every copy, for `restore` on these or any other servers."""
        self._check_idle()
        return self._jobs.run(self._group.snapshot)

    def restore(self, saved: bytes) -> Step:
        """Goes back to a snapshot, and returns the decision that was next then."""
        requests = [
            pb.RestoreRequest(snapshot=snapshots.parse(piece), view=self._group.view)
            for piece in self._cut_for_shards(saved)
        ]
        step = self._receive(self._begin("Restore", requests, replaces_any=True))
        step.lost[:] = False
        self._progress = self._progress._replace(pending=None)
        return step

    def render(self, copy: int = 0, *, size: int = 400) -> Array:
        """Draws one copy as a [size, size, 3] RGB image."""
        return self._render(copy, size, figures=False)[0]

    def render_with_figures(
        self, copy: int = 0, *, size: int = 400
    ) -> tuple[Array, list[pb.Figure]]:
        """Also returns what is where in the image. Figure in service.proto defines each field."""
        return self._render(copy, size, figures=True)

    def replay(self, copy: int = 0) -> bytes:
        """Returns the game's own recording of one copy, as the contents of a file."""
        reply = self._query_copy(copy, "Replay", pb.ReplayRequest())
        return pb.ReplayResponse.FromString(reply).data

    def close(self) -> None:
        """Frees the simulators. In a forked child it does nothing, since they are the parent's."""
        if not self._pool.is_inherited:
            self._is_closed = True
            self._pool.wait(self._closing)
            self._closing.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _send(self, call: GroupCall) -> None:
        self._work_on(self._group.start, call)

    def _restarted(self, asked: Array) -> Array:
        """Returns the copies that the reset just answered has restarted."""
        return asked

    def _check_open(self) -> None:
        self._pool.check_process()
        if self._is_closed:
            raise PreconditionError("the environment is closed")

    def _check_idle(self) -> None:
        self._check_open()
        pending = self._progress.pending
        if pending is None:
            return
        if pending.method == "Step":
            raise PreconditionError("a step is in flight: call recv() first")
        raise PreconditionError(f"{pending.method.lower()}() got no answer: call it again first")

    def _begin_step(self, actions: ArrayLike | Actions) -> GroupCall:
        """Makes a step the pending call, unless it is that already."""
        given = self._as_actions(actions)
        payloads = self._step_payloads(given)
        needs_check = self._group.is_split and not sampling.plainly_legal(
            self.spec, given, self._action_mask
        )
        return self._make_pending(GroupCall("Step", payloads, needs_check))

    def _begin(
        self, method: str, requests: Sequence[Any], *, replaces_any: bool = False
    ) -> GroupCall:
        payloads = [request.SerializeToString() for request in requests]
        return self._make_pending(GroupCall(method, payloads), replaces_any=replaces_any)

    def _make_pending(self, call: GroupCall, *, replaces_any: bool = False) -> GroupCall:
        """Returns the pending call. That is now this one, unless this one repeats it.

        A call that `replaces_any` leaves nothing of the state before it, so the caller need not
        hear the result of another call that is pending.
        """
        self._check_open()
        if (pending := self._progress.pending) is not None:
            if pending.method == call.method and pending.payloads == call.payloads:
                return pending
            if replaces_any or pending.method == call.method == "Configure":
                self._discard(pending)
            self._check_idle()
        self._progress = self._progress._replace(pending=call)
        return call

    def _discard(self, pending: GroupCall) -> None:
        """Finishes a pending call whose result the caller no longer wants."""
        with contextlib.suppress(InvalidArgumentError, PreconditionError):
            if pending.method == "Step":
                self.recv()
            elif pending.method == "Configure":
                self._finish(pending)
            else:
                self._receive(pending)
        self._progress = self._progress._replace(pending=None, was_sent=False)

    def _work_on(self, work: Callable[[GroupCall], Result], call: GroupCall) -> Result:
        """Works on the pending call in the background. A refused call is no longer pending."""
        try:
            return self._jobs.run(partial(work, call))
        except UnavailableError:
            raise
        except CoplayError:
            self._progress = self._progress._replace(pending=None, was_sent=False)
            raise

    def _finish(self, call: GroupCall) -> list[Reply]:
        """Waits for the replies to the pending call, and notes what it changed."""
        replies = self._work_on(self._group.finish, call)
        if call.method == "Reset":
            request = pb.ResetRequest.FromString(call.payloads[0])
            if request.HasField("seed") and not request.HasField("mask"):
                self.seed = request.seed
                self._rng = np.random.default_rng([self.seed, self._group.first_index])
        elif call.method == "Configure":
            self._note_options(pb.ConfigureResponse.FromString(replies[0].data).options_json)
        elif call.method == "Restore":
            snapshot = pb.RestoreRequest.FromString(call.payloads[0]).snapshot
            self._note_options(snapshot.header.options_json)
        return replies

    def _receive(self, call: GroupCall) -> Step:
        """Finishes a pending call that is answered with a step, and returns that step."""
        step = self._decode(self._finish(call))
        if self.spec.masked and step.action_mask is not None:
            self._action_mask = step.action_mask.copy()
        return step

    def _decode(self, replies: Sequence[Reply]) -> Step:
        try:
            step = self._group.decode(replies)
        except (KeyError, ServerError, TypeError, ValueError) as error:
            sent = [pb.TimeStep.FromString(it.data[it.start : it.end]) for it in replies]
            raise self._check.explain(sent, error) from None
        self._check.check(step)
        if self._records is not None:
            step.typed = True
            step.observation = self._records.from_bytes(step.observation)
            if step.final_observation is not None:
                step.final_observation = self._records.from_bytes(step.final_observation)
        return step

    def _note_options(self, options_json: str) -> None:
        self.spec = dataclasses.replace(self.spec, options=json.loads(options_json))

    def _render(self, copy: int, size: int, *, figures: bool) -> tuple[Array, list[pb.Figure]]:
        request = pb.RenderRequest(size=whole_number("size", size, bits=32), figures=figures)
        reply = pb.RenderResponse.FromString(self._query_copy(copy, "Render", request))
        return tensors.unpack(reply.image, "image"), list(reply.figures)

    def _query_copy(self, copy: int, method: str, request: Any) -> bytes:
        self._check_idle()
        shard, request.copy = self._group.locate(whole_number("copy", copy, bits=32))
        return self._jobs.run(partial(shard.query, method, request.SerializeToString()))

    def _cut_for_shards(self, saved: bytes) -> list[bytes]:
        if not self._group.is_split:
            return [saved]
        count = len(snapshots.parse(saved).copies)
        if count != self.num_envs:
            raise InvalidArgumentError(
                f"the snapshot has {count} copies, but the batch has {self.num_envs}"
            )
        return [
            snapshots.cut(saved, first_index=shard.first_index, num_envs=shard.num_envs)
            for shard in self._group.shards
        ]

    def _as_actions(self, actions: Any) -> Actions:
        has_both_kinds = self.spec.num_choices and self.spec.action_size
        if has_both_kinds and not isinstance(actions, Actions):
            raise InvalidArgumentError(
                f"{self.spec.name} has both kinds of action: pass coplay.Actions(discrete, "
                "continuous)"
            )
        discrete, continuous = by_kind(actions, is_discrete=bool(self.spec.num_choices))
        return Actions(
            None if discrete is None else tensors.as_array(discrete, _DISCRETE.name),
            None if continuous is None else tensors.as_array(continuous, _CONTINUOUS.name),
        )

    def _step_payloads(self, given: Actions) -> list[bytes]:
        """Returns each shard's StepRequest, without its simulator and sequence number."""
        payloads = [self._step_view] * len(self._group.shards)
        for field, array, copy_shape in (
            (_DISCRETE, given.discrete, (self.spec.num_agents,)),
            (_CONTINUOUS, given.continuous, (self.spec.num_agents, self.spec.action_size)),
        ):
            if array is None:
                continue
            for place, rows in enumerate(self._group.split(array, field.name, copy_shape)):
                if rows.nbytes > self._max_bytes:
                    raise LimitError(
                        f"{field.name} is over the limit max_message_bytes, {self._max_bytes:,}. "
                        "Raise it with `coplay serve --max-message-mib` or, for a private server, "
                        "with the environment variable COPLAY_MAX_MESSAGE_MIB"
                    )
                pieces = tensors.encode(field.number, rows, as_values=False)
                payloads[place] = b"".join([*pieces, payloads[place]])
        return payloads
