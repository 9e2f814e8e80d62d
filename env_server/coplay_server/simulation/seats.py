"""One seat of a simulator: who holds it, the call that it is waiting on, and its actions."""

import collections
import time
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from coplay.errors import NotFoundError, PermissionDeniedError
from coplay.steps import Actions, Step
from coplay.v1 import service_pb2 as pb
from coplay.v1.seats_pb2 import Turn
from coplay_server.simulation.actions import read_actions
from coplay_server.simulation.owners import Owner
from coplay_server.simulation.seating import SeatView
from coplay_server.simulation.session import CallLog
from coplay_server.simulation.simulator import Simulator

Request = pb.ResetRequest | pb.StepRequest | pb.RestoreRequest

_FORMER_OWNERS = 8


class Answer(NamedTuple):
    """What a seat is shown in reply to a call."""

    step: Step
    turn: Turn


@dataclass(eq=False)
class SeatCall:
    """A numbered call of a seat. It is waiting until it has an `outcome`."""

    request: Request
    fields: frozenset[int]
    since: float = field(default_factory=time.monotonic)
    actions: Actions | None = None
    """A Step's actions, once they have been checked against the latest turn."""
    outcome: Answer | Exception | None = None


class Seat:
    """Some agents of a simulator, and the client that plays them. Its table's lock guards it."""

    def __init__(self, view: SeatView, seat_id: str, log: CallLog) -> None:
        self.view = view
        self.name = view.name
        self.id = seat_id
        self.log = log
        self.owner: Owner | None = None
        """The client that holds the seat, if one does."""
        self.call: SeatCall | None = None
        """The call that is waiting, or whose refusal has yet to be delivered."""
        self.seen_turn = 0
        self.joined_at: float | None = None
        self.has_left = False
        self.is_absent = False
        """Whether it was late, so that default actions are played until it calls again."""
        self._former_owners: collections.deque[Owner] = collections.deque(maxlen=_FORMER_OWNERS)

    @property
    def waiting_call(self) -> SeatCall | None:
        return self.call if self.call is not None and self.call.outcome is None else None

    @property
    def actions(self) -> Actions | None:
        """The actions that it has sent for the next step."""
        call = self.waiting_call
        return None if call is None else call.actions

    @property
    def unfinished(self) -> bool | None:
        """Its waiting step's field `unfinished`, or None if that is not set."""
        request = self.call.request if self.call else None
        if isinstance(request, pb.StepRequest) and request.HasField("unfinished"):
            return request.unfinished
        return None

    def is_held_by(self, owner: Owner) -> bool:
        return owner == self.owner

    def check_owner(self, owner: Owner) -> None:
        """Refuses a client that does not hold the seat."""
        if self.is_held_by(owner):
            return
        if owner in self._former_owners:
            raise self._taken_over()
        raise self._gone()

    def hand_to(self, owner: Owner) -> None:
        """Seats a guest, in place of any other."""
        if self.is_held_by(owner):
            return
        if self.owner:
            self._former_owners.append(self.owner)
            self._forget_owner(self._taken_over())
        else:
            self.joined_at = time.monotonic()
        self.owner, self.has_left = owner, False

    def vacate(self) -> None:
        self._forget_owner(self._gone())
        self.has_left = True

    def answer(self, step: Step, turn: Turn) -> None:
        """Ends the waiting call with the seat's share of a whole game's step."""
        call = self.waiting_call
        assert call is not None
        call.outcome = Answer(self.view.step(step, call.fields), turn)
        self.log.record(call.request, call.outcome)
        self.call, self.seen_turn = None, turn.number

    def refuse(self, error: Exception) -> None:
        """Ends the waiting call, if there is one, without using its sequence number."""
        if call := self.waiting_call:
            call.outcome = error
            self.log.unanswered = None

    def read_actions(self, request: pb.StepRequest, simulator: Simulator) -> Actions:
        """Returns the actions of the seat's own agents, or raises if any is illegal."""
        agents, spec = self.view.agents, self.view.spec
        accepted = simulator.accepted_actions()
        own = None
        if accepted is not None and spec.num_choices:
            own = np.ascontiguousarray(accepted.take(agents, axis=1)[..., : spec.num_choices])
        alive = simulator.alive.take(agents, axis=1)
        return read_actions(request, spec, alive, own, simulator.action_dtype)

    def default_actions(self, simulator: Simulator) -> Actions:
        """Returns each agent's first legal choice, and its continuous action nearest to zero."""
        agents, spec = self.view.agents, self.view.spec
        discrete = continuous = None
        if simulator.action_mask is not None and spec.num_choices:
            discrete = simulator.action_mask[:, agents].argmax(axis=-1)
        if spec.action_size:
            nearest = np.clip(0, *spec.action_bounds)
            continuous = np.where(simulator.alive[:, agents, None], nearest, 0)
        return Actions(discrete, continuous)

    def _forget_owner(self, reason: Exception) -> None:
        self.refuse(reason)
        self.owner, self.call, self.log, self.seen_turn = None, None, CallLog(), 0

    def _taken_over(self) -> PermissionDeniedError:
        return PermissionDeniedError(f"another client has taken seat {self.name!r} with its ticket")

    def _gone(self) -> NotFoundError:
        return NotFoundError("this owner has no such seat: it was closed, or the game has moved")
