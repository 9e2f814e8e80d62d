"""The turns of a simulator with several seats. seats.proto states the rules."""

import secrets
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from coplay import tensors
from coplay.errors import CoplayError, GameOverError, LateSeatsError, NotFoundError, ServerError
from coplay.steps import Actions, Step
from coplay.tensors import Array
from coplay.v1 import service_pb2 as pb
from coplay.v1.seats_pb2 import Turn
from coplay_server.simulation.seating import Seating
from coplay_server.simulation.seats import Answer, Request, Seat, SeatCall
from coplay_server.simulation.session import CallLog, Session
from coplay_server.simulation.simulator import Fields

_ALL_FIELDS = frozenset({pb.FIELD_STATE, pb.FIELD_ACTION_MASK, pb.FIELD_FINAL})


class _Replayed(NamedTuple):
    """The last step of a rebuild, whose reply a guest may have lost with the old server."""

    turn: int
    step: Step


class Table:
    """Collects the seats' calls, and plays a step once all have acted.

    It has no thread of its own. The call that completes a step plays it, and the calls that wait
    watch the time. Hold the session's lock for every method.

    Args:
        on_step: Called with the count of copies played, the step, and the count of defaulted seats.
        close: Frees the session, after a fault in the game.
    """

    def __init__(
        self,
        session: Session,
        seating: Seating,
        on_step: Callable[[int, Step, int], None],
        close: Callable[[], None],
    ) -> None:
        self.session = session
        self.seating = seating
        self.host = Seat(seating.host, session.id, session.log)
        self.host.owner = session.owner
        self.guests = [Seat(view, secrets.token_hex(16), CallLog()) for view in seating.guests]
        for guest in self.guests:
            guest.is_absent = seating.plays_defaults and guest.name in seating.rebuild.defaulted
        self.turn = seating.rebuild.first_turn
        self.is_over = False
        self._seats = [self.host, *self.guests]
        self._simulator = session.simulator
        self._on_step = on_step
        self._close = close
        self._changed = threading.Condition(session.lock)
        self._restarted: Array | None = None
        """If the latest turn was no step, this [B] mask has the copies that it restarted."""
        self._replayed: _Replayed | None = None

    @property
    def is_rebuilding(self) -> bool:
        return self.turn < self.seating.rebuild.last_turn

    def check_open(self) -> None:
        if self.is_over:
            raise _game_over()

    def restart(
        self, request: Request, fields: frozenset[int], apply: Callable[[], tuple[Step, Array]]
    ) -> Answer:
        """Makes a turn of the host's Reset or Restore. `apply` also says which copies it hit."""
        stored: Answer | None = self.host.log.stored_reply(request)
        if stored is not None:
            return stored
        step, self._restarted = apply()
        self.turn += 1
        self.host.joined_at = self.host.joined_at or time.monotonic()
        answer = Answer(self.host.view.step(step, fields), Turn(number=self.turn))
        self.host.log.record(request, answer)
        self.host.call = None
        for guest in self.guests:
            if call := guest.waiting_call:
                call.actions = None
        self._answer_ready_calls()
        return answer

    def submit(self, seat: Seat, request: Request, fields: frozenset[int]) -> SeatCall:
        """Takes a Step or a guest's Reset, unless it is a repeat. Pass the result to `collect`."""
        stored = seat.log.stored_reply(request)
        if stored is not None:
            return SeatCall(request, fields, outcome=stored)
        if seat.call is not None and (seat.waiting_call or seat.call.request == request):
            return seat.call
        self.check_open()
        seat.call = call = SeatCall(request, fields)
        seat.log.unanswered = request
        if seat is not self.host:
            self._serve_guest(seat, call)
        elif self.is_rebuilding:
            self._replay(call)
        else:
            self._take_actions(seat, call)
        self._answer_ready_calls()
        return call

    def collect(self, seat: Seat, call: SeatCall, seconds: float) -> Answer | list[str]:
        """Returns a call's answer or, after that many seconds, the seats that it is waiting for."""
        leave_at = time.monotonic() + seconds
        while call.outcome is None:
            if self.session.closed:
                raise NotFoundError("the simulator was closed, or its host's lease ran out")
            look_again_at = self._enforce_time_limits(seat, call)
            if call.outcome is None:
                now = time.monotonic()
                if now >= leave_at:
                    return [other.name for other in self._awaited(call)]
                self._changed.wait(min(leave_at, look_again_at) - now)
        if isinstance(call.outcome, Exception):
            if seat.call is call:
                seat.call = None
            raise call.outcome
        return call.outcome

    def withdraw(self, seat: Seat) -> None:
        """Refuses a seat's waiting call, because it asked for that."""
        if call := seat.waiting_call:
            seat.refuse(_late(self._awaited(call), "the call was withdrawn while it waited for"))
            self.wake()

    def end(self) -> None:
        """Refuses all calls that are waiting, and all new ones."""
        self.is_over = True
        for seat in self._seats:
            seat.refuse(_game_over())
        self.wake()

    def wake(self) -> None:
        """Has the waiting calls look at the seats again."""
        self._changed.notify_all()

    def _answer_ready_calls(self) -> None:
        """Answers every call that can be answered now."""
        self._serve_guests()
        if self.host.actions is not None and not self._missing():
            self._play_turn()
            self._serve_guests()
        self.wake()

    def _serve_guests(self) -> None:
        for guest in self.guests:
            call = guest.waiting_call
            if call is not None and call.actions is None:
                self._serve_guest(guest, call)

    def _serve_guest(self, guest: Seat, call: SeatCall) -> None:
        """Answers a guest's call, or takes its actions, or leaves it to wait for the host."""
        request = call.request
        assert not isinstance(request, pb.RestoreRequest)
        if self.host.joined_at is None:
            return
        seen = request.seen_turn if request.HasField("seen_turn") else guest.seen_turn
        if isinstance(request, pb.StepRequest):
            if seen == self.turn and not guest.is_absent:
                self._take_actions(guest, call)
                return
            replayed = self._replayed
            has_acted = guest.name not in self.seating.rebuild.defaulted
            if replayed is not None and seen == replayed.turn - 1 and has_acted:
                guest.answer(replayed.step, Turn(number=replayed.turn))
                return
        if seen < self.turn or guest.is_absent or self.host.actions is not None:
            self._show_decision(guest, call, seen)

    def _show_decision(self, guest: Seat, call: SeatCall, seen: int) -> None:
        step, turn = self._simulator.show(call.fields), Turn(number=self.turn)
        if isinstance(call.request, pb.StepRequest):
            step.lost[:] = turn.unplayed = True
        elif seen == self.turn - 1 and seen > 0 and self._restarted is not None:
            tensors.pack(self._restarted, turn.restarted)
        else:
            tensors.pack(np.full(self._simulator.num_envs, seen != self.turn), turn.restarted)
        guest.is_absent = False
        guest.answer(step, turn)

    def _take_actions(self, seat: Seat, call: SeatCall) -> None:
        assert isinstance(call.request, pb.StepRequest)
        try:
            call.actions = seat.read_actions(call.request, self._simulator)
        except CoplayError as error:
            seat.refuse(error)

    def _missing(self) -> list[Seat]:
        """Returns the seats without which the next step cannot be played."""
        return [seat for seat in self._seats if seat.actions is None and not seat.is_absent]

    def _awaited(self, call: SeatCall) -> list[Seat]:
        return [self.host] if call.actions is None else self._missing()

    def _enforce_time_limits(self, seat: Seat, call: SeatCall) -> float:
        """Deals with any late seat that a call is waiting for. Returns when the next is due."""
        if call.actions is None:
            waiting, since = [seat], call.since
        else:
            waiting = [each for each in self._seats if each.actions is not None]
            since = min(each.call.since for each in waiting if each.call is not None)
        due = {other: self._due(other, since) for other in self._awaited(call)}
        now = time.monotonic()
        late = [other for other in due if due[other] <= now]
        if late and self.seating.plays_defaults and self.host not in late:
            for guest in late:
                guest.is_absent = True
            self._answer_ready_calls()
        elif late:
            for each in waiting:
                each.refuse(_late(late, f"gave up after {now - since:.1f} seconds of waiting for"))
            self.wake()
        return min(due.values())

    def _due(self, seat: Seat, since: float) -> float:
        """Returns when a seat is late, if others have been waiting for it since then."""
        if seat.has_left:
            return since
        if seat.joined_at is None:
            return since + self.seating.join_seconds
        return max(since, seat.joined_at) + self.seating.turn_seconds

    def _play_turn(self) -> None:
        acting = [seat for seat in self._seats if seat.actions is not None]
        defaulted = [seat.name for seat in self._seats if seat.actions is None]
        fields = {field for seat in acting if seat.call for field in seat.call.fields}
        actions = self._all_actions()
        step = self._play(actions, fields, len(defaulted))
        if step is None:
            return
        self._replayed = None
        unfinished = {seat.name: seat.unfinished for seat in acting if seat.unfinished is not None}
        for seat in acting:
            turn = Turn(number=self.turn, defaulted=defaulted, unfinished=unfinished)
            if seat is self.host and actions.discrete is not None:
                tensors.pack(actions.discrete, turn.discrete_actions)
            if seat is self.host and actions.continuous is not None:
                tensors.pack(actions.continuous, turn.continuous_actions)
            seat.answer(step, turn)

    def _replay(self, call: SeatCall) -> None:
        """Plays a step of a rebuild, for which the host sends every agent's actions."""
        assert isinstance(call.request, pb.StepRequest)
        try:
            actions = self._simulator.check(call.request)
        except CoplayError as error:
            self.host.refuse(error)
            return
        step = self._play(actions, _ALL_FIELDS, 0)
        if step is not None:
            self._replayed = _Replayed(self.turn, step)
            self.host.answer(step, Turn(number=self.turn))

    def _all_actions(self) -> Actions:
        simulator, spec = self._simulator, self._simulator.spec
        shape = (simulator.num_envs, spec.num_agents)
        discrete = np.zeros(shape, np.int32)
        continuous = np.zeros((*shape, spec.action_size), simulator.action_dtype)
        for seat in self._seats:
            own = seat.actions or seat.default_actions(simulator)
            if own.discrete is not None:
                discrete[:, seat.view.agents] = own.discrete
            if own.continuous is not None:
                continuous[:, seat.view.agents, : seat.view.spec.action_size] = own.continuous
        return Actions(
            discrete if spec.num_choices else None, continuous if spec.action_size else None
        )

    def _play(self, actions: Actions, fields: Fields, defaults: int) -> Step | None:
        """Plays a step. After a fault it refuses every call, and only the host learns the cause."""
        copies = self._simulator.running
        try:
            step = self._simulator.play(actions, fields)
        except Exception as error:
            self.host.refuse(error)
            for guest in self.guests:
                guest.refuse(ServerError("the game failed, and its host has been told why"))
            self._close()
            return None
        self.turn += 1
        self._restarted = None
        self._on_step(copies, step, defaults)
        return step


def _game_over() -> GameOverError:
    return GameOverError("the host has closed the game")


def _late(seats: list[Seat], opening: str) -> LateSeatsError:
    def describe(seat: Seat) -> str:
        if seat.has_left:
            return f"seat {seat.name!r}, which has left"
        if seat.joined_at is None:
            return f"seat {seat.name!r}, which has not {'reset' if seat.owner else 'joined'}"
        return f"seat {seat.name!r}"

    error = LateSeatsError(f"{opening} {', and for '.join(map(describe, seats))}")
    error.seats = [seat.name for seat in seats]
    return error
