"""Makes one call on all the parts of a batch, so that it is applied to all of them or to none."""

import contextlib
import re
from collections.abc import Sequence

import numpy as np

from coplay import steps
from coplay.calls import Call, Reply
from coplay.errors import CoplayError, InvalidArgumentError, PreconditionError, UnavailableError
from coplay.part import Part
from coplay.steps import Step
from coplay.tensors import Array, pack
from coplay.v1 import service_pb2 as pb

_CHECK_ONLY = pb.StepRequest(check_only=True).SerializeToString()


class Batch:
    """A call that got no answer stays `pending`. Finishing it later applies it once."""

    def __init__(self, parts: Sequence[Part], view: pb.View) -> None:
        self.parts = list(parts)
        self.is_split = len(parts) > 1
        self.pending: list[Call] | None = None
        self._view = view
        self._outcomes: dict[Part, Reply | CoplayError] = {}
        self._starts = np.cumsum([0, *(part.num_envs for part in parts)]).tolist()

    def split(self, array: Array, field: str, shape: tuple[int, ...]) -> list[Array]:
        """Each part's rows. `shape` is that of one copy's."""
        if not self.is_split:
            return [array]
        if array.shape != (needed := (self._starts[-1], *shape)):
            raise InvalidArgumentError(
                f"{field} has shape {list(array.shape)}, but needs {list(needed)}"
            )
        return np.split(array, self._starts[1:-1])

    def locate(self, copy: int) -> tuple[Part, int]:
        """The part that has a copy, and its row there."""
        if copy >= self._starts[-1]:
            raise InvalidArgumentError(f"copy is {copy}, but should be below {self._starts[-1]}")
        place = int(np.searchsorted(self._starts, copy, "right")) - 1
        return self.parts[place], copy - self._starts[place]

    def is_pending(self, method: str, payloads: Sequence[bytes]) -> bool:
        calls = self.pending
        return bool(calls and calls[0].method == method and [c.payload for c in calls] == payloads)

    def check_step(self, payloads: Sequence[bytes]) -> None:
        """Raises if any part would refuse these actions."""
        for part, payload, start in zip(self.parts, payloads, self._starts, strict=False):
            try:
                with contextlib.suppress(PreconditionError):
                    part.ask("Step", payload + _CHECK_ONLY)
            except InvalidArgumentError as error:
                raise _counted_from(start, error) from None

    def start(self, method: str, payloads: Sequence[bytes]) -> None:
        self._outcomes = {}
        self.pending = calls = [Call(method, payload) for payload in payloads]
        for part, call in zip(self.parts, calls, strict=True):
            part.start(call)

    def finish(self) -> list[Reply]:
        calls, outcomes = self.pending, self._outcomes
        assert calls is not None
        for part, call, start in zip(self.parts, calls, self._starts, strict=False):
            if part not in outcomes:
                try:
                    outcomes[part] = part.finish(call)
                except UnavailableError:
                    raise
                except CoplayError as error:
                    outcomes[part] = _counted_from(start, error)
        if self.is_split and calls[0].method == "Step" and Reply in map(type, outcomes.values()):
            for part, outcome in outcomes.items():
                if isinstance(outcome, PreconditionError):
                    outcomes[part] = self._show_waiting(part)
        self.pending, replies = None, []
        for outcome in outcomes.values():
            if isinstance(outcome, CoplayError):
                raise outcome
            replies.append(outcome)
        return replies

    def read(self, replies: Sequence[Reply]) -> Step:
        found = [steps.decode(*reply, copy=not self.is_split) for reply in replies]
        for part, step in zip(self.parts, found, strict=True):
            if part.lost:
                step.lost, part.lost = np.ones_like(step.lost), False
        return steps.join(found) if self.is_split else found[0]

    def _show_waiting(self, part: Part) -> Reply:
        """A part whose copies all wait refuses a step. Resetting none of them shows the same."""
        request = pb.ResetRequest(view=self._view)
        pack(np.zeros(part.num_envs, bool), request.mask)
        return part.finish(Call("Reset", request.SerializeToString()))


def _counted_from(start: int, error: CoplayError) -> CoplayError:
    """A server counts a part's copies from 0, and the user counts the batch's."""
    text = re.sub(r"(?<=s of copy )\d+", lambda found: str(int(found[0]) + start), str(error))
    return type(error)(text)
