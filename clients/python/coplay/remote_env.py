"""A batch of environment copies that lives on one or several servers."""

import contextlib
import dataclasses
import json
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from coplay import sampling, snapshots, specs, tensors
from coplay.batch import Batch
from coplay.calls import Reply
from coplay.errors import InvalidArgumentError, LimitError, PreconditionError
from coplay.steps import Actions, Step
from coplay.tensors import Array
from coplay.v1 import service_pb2 as pb
from coplay.validation import dump_options, whole_number

_ACTION_FIELDS = [
    pb.StepRequest.DESCRIPTOR.fields_by_name[f"{kind}_actions"] for kind in Actions._fields
]


class RemoteEnv:
    """Made by `Client.make`. Use it from one thread at a time.

    A call that got no answer, through a time-out or Ctrl-C, stays pending. `recv` or the same
    `step` asks for it again, and it is applied once.
    """

    def __init__(
        self, batch: Batch, *, seed: int, view: pb.View, max_bytes: int, owner: object
    ) -> None:
        self.spec = specs.unpack(batch.parts[0].spec)
        self.num_envs = sum(part.num_envs for part in batch.parts)
        self.seed = seed
        self._batch = batch
        self._owner = owner  # A client closes when it is collected.
        self._view = view
        self._step_view = pb.StepRequest(view=view).SerializeToString()
        self._max_bytes = max_bytes
        self._rng = np.random.default_rng([seed, batch.parts[0].first_index])
        self._mask: Array | None = None
        self._closed = False

    def reset(self, *, seed: int | None = None, mask: ArrayLike | None = None) -> Step:
        """Starts new episodes in all copies, or in those of a [B] mask. A seed reseeds them."""
        seed = None if seed is None else whole_number("seed", seed, bits=64)
        requests = [pb.ResetRequest(view=self._view, seed=seed) for _ in self._batch.parts]
        if mask is not None:
            mask = tensors.as_array(mask, "mask")
            for request, rows in zip(requests, self._batch.split(mask, "mask", ()), strict=True):
                tensors.pack(rows, request.mask)
            tensors.check_mask(mask)  # Or one part could be reset before another refuses.
        step = self._read(self._call("Reset", requests))
        step.was_reset = step.lost | (True if mask is None else np.array(mask, bool))
        step.lost &= False if mask is None else np.logical_not(mask)
        if seed is not None and mask is None:
            self.seed = seed
            self._rng = np.random.default_rng([seed, self._batch.parts[0].first_index])
        return step

    def step(self, actions: ArrayLike | Actions) -> Step:
        """Plays [B, N] integers or [B, N, D] floats."""
        given = self._both_kinds(actions)
        payloads = self._payloads(given)
        if not self._batch.is_pending("Step", payloads):
            self._send(given, payloads)
        return self.recv()

    def send(self, actions: ArrayLike | Actions) -> None:
        """Starts a step, so that the caller can work until it needs `recv`."""
        given = self._both_kinds(actions)
        self._send(given, self._payloads(given))

    def recv(self) -> Step:
        """Waits for the step that `send` started."""
        if not self._batch.pending or self._batch.pending[0].method != "Step":
            raise PreconditionError("no step is in flight: call send() first")
        return self._read(self._batch.finish())

    def sample_actions(self) -> Array | Actions:
        """Random legal actions, from a stream that the seed fixes."""
        return sampling.sample_actions(self.spec, self.num_envs, self._mask, self._rng)

    def configure(self, **options: Any) -> None:
        """Changes options in `spec.mutable_options`, from each copy's next episode."""
        request = pb.ConfigureRequest(options_json=dump_options(options))
        reply = self._call("Configure", [request] * len(self._batch.parts))[0]
        self._adopt(pb.ConfigureResponse.FromString(reply.data).options_json)

    def snapshot(self) -> bytes:
        """The state of every copy, for `restore` on these or any other servers."""
        self._check_idle()
        saved = [part.snapshot() for part in self._batch.parts]
        return snapshots.join(saved) if self._batch.is_split else saved[0]

    def restore(self, saved: bytes) -> Step:
        """Goes back to a snapshot, and returns the decision that was next then."""
        if not self._batch.is_split:
            return self._restore([saved])
        if (count := len(snapshots.parse(saved).copies)) != self.num_envs:
            raise InvalidArgumentError(
                f"the snapshot has {count} copies, but the batch has {self.num_envs}"
            )
        parts = self._batch.parts
        cut = [snapshots.cut(saved, first_index=p.first_index, num_envs=p.num_envs) for p in parts]
        self._settle()
        before = [part.snapshot() for part in parts]
        try:
            return self._restore(cut)
        except InvalidArgumentError:
            self._restore(before)
            raise

    def render(self, copy: int = 0, *, size: int = 400) -> Array:
        """One copy as a [size, size, 3] RGB image."""
        request = pb.RenderRequest(size=whole_number("size", size, bits=32))
        reply = pb.RenderResponse.FromString(self._ask_about(copy, "Render", request))
        return tensors.unpack(reply.image, "image")

    def replay(self, copy: int = 0) -> bytes:
        """The game's own recording of one copy, as the contents of a file."""
        return pb.ReplayResponse.FromString(
            self._ask_about(copy, "Replay", pb.ReplayRequest())
        ).data

    def close(self) -> None:
        if not self._closed:
            self._closed, self._batch.pending = True, None
            for part in self._batch.parts:
                part.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _both_kinds(self, actions: ArrayLike | Actions) -> Actions:
        given: tuple[ArrayLike | None, ArrayLike | None]
        if isinstance(actions, Actions):
            given = actions
        elif self.spec.num_choices and self.spec.action_size:
            raise InvalidArgumentError(
                f"{self.spec.name} has both kinds of action: pass coplay.Actions(discrete, "
                "continuous)"
            )
        else:
            given = (actions, None) if self.spec.num_choices else (None, actions)
        return Actions(
            *(
                None if values is None else tensors.as_array(values, field.name)
                for field, values in zip(_ACTION_FIELDS, given, strict=True)
            )
        )

    def _payloads(self, given: Actions) -> list[bytes]:
        spec, payloads = self.spec, [self._step_view] * len(self._batch.parts)
        shapes = (spec.num_agents,), (spec.num_agents, spec.action_size)
        for field, array, shape in zip(_ACTION_FIELDS, given, shapes, strict=True):
            if array is not None:
                for place, rows in enumerate(self._batch.split(array, field.name, shape)):
                    if rows.nbytes > self._max_bytes:
                        raise LimitError(
                            f"{field.name} is over the limit max_message_bytes, {self._max_bytes:,}"
                        )
                    pieces = tensors.encode(field.number, rows, as_values=False)
                    payloads[place] = b"".join([*pieces, payloads[place]])
        return payloads

    def _send(self, given: Actions, payloads: list[bytes]) -> None:
        self._check_idle()
        if self._batch.is_split and not sampling.plainly_legal(self.spec, given, self._mask):
            self._batch.check_step(payloads)
        self._batch.start("Step", payloads)

    def _check_idle(self) -> None:
        if self._closed:
            raise PreconditionError("the environment is closed")
        if not self._batch.pending:
            return
        if (method := self._batch.pending[0].method) == "Step":
            raise PreconditionError("a step is in flight: call recv() first")
        raise PreconditionError(f"{method.lower()}() got no answer: call it again first")

    def _settle(self) -> None:
        """Learns the fate of any call that is pending."""
        if self._batch.pending:
            with contextlib.suppress(InvalidArgumentError, PreconditionError):
                self._batch.finish()
        self._check_idle()

    def _call(self, method: str, requests: Sequence[Any]) -> list[Reply]:
        payloads = [request.SerializeToString() for request in requests]
        if not self._batch.is_pending(method, payloads):
            self._settle()
            self._batch.start(method, payloads)
        return self._batch.finish()

    def _ask_about(self, copy: int, method: str, request: Any) -> bytes:
        self._check_idle()
        part, request.copy = self._batch.locate(whole_number("copy", copy, bits=32))
        return part.ask(method, request.SerializeToString())

    def _restore(self, saved: Sequence[bytes]) -> Step:
        requests = [pb.RestoreRequest(snapshot=snapshots.parse(s), view=self._view) for s in saved]
        step = self._read(self._call("Restore", requests))
        step.lost[:] = False
        self._adopt(requests[0].snapshot.header.options_json)
        return step

    def _read(self, replies: Sequence[Reply]) -> Step:
        step = self._batch.read(replies)
        if self.spec.masked and step.action_mask is not None:
            self._mask = step.action_mask.copy()
        return step

    def _adopt(self, options_json: str) -> None:
        self.spec = dataclasses.replace(self.spec, options=json.loads(options_json))
