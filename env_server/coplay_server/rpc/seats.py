"""Routes the calls of seats to their tables. All other calls pass through to the plain service."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

from coplay import specs
from coplay.errors import InvalidArgumentError, LimitError, NotFoundError, PermissionDeniedError
from coplay.steps import Step
from coplay.v1 import seats_pb2
from coplay.v1 import service_pb2 as pb
from coplay_server.envs.base import Entry
from coplay_server.rpc.service import Restart, Service, apply_restart, describe, encode_reply
from coplay_server.simulation.catalog import Blueprint
from coplay_server.simulation.limits import Limits, step_bytes
from coplay_server.simulation.owners import Owner, digest
from coplay_server.simulation.seating import Seating
from coplay_server.simulation.seats import Answer, Request, Seat, SeatCall
from coplay_server.simulation.session import Session
from coplay_server.simulation.table import Table

_HOLD_SECONDS = 0.25
"""The longest that a thread waits for other seats, so that a vanished client holds none."""
_RETRY_SECONDS = 0.02


class _Place(NamedTuple):
    table: Table
    seat: Seat


class WaitingCall(NamedTuple):
    """A call that needs other seats. The handler decides whether it can spare a thread for it."""

    place: _Place
    call: SeatCall

    def reply(self, *, hold: bool) -> bytes:
        """Returns the reply with a step if one comes in time, and otherwise one that says wait."""
        table, seat = self.place
        with table.session.lock:
            outcome = table.collect(seat, self.call, _HOLD_SECONDS if hold else 0.0)
        if isinstance(outcome, Answer):
            return encode_reply(self.call.request, *outcome)
        waiting = seats_pb2.Waiting(seats=outcome, retry_seconds=0.0 if hold else _RETRY_SECONDS)
        if isinstance(self.call.request, pb.ResetRequest):
            return pb.ResetResponse(waiting=waiting).SerializeToString()
        reply = pb.StepResponse(sequence=self.call.request.sequence, waiting=waiting)
        return reply.SerializeToString()


class SeatedService:
    """Adds seats.proto to a `Service`. A game without seats costs it one look-up for each call."""

    def __init__(self, catalog: Mapping[str, Entry], limits: Limits) -> None:
        self._plain = plain = Service(catalog, limits)
        self.limits, self.sessions, self.metrics = limits, plain.sessions, plain.metrics
        self.list_environments = plain.list_environments
        self.describe_environment = plain.describe_environment
        self.get_limits = plain.get_limits
        self._by_id: dict[str, _Place] = {}
        self._by_ticket: dict[bytes, _Place] = {}
        """Its keys are digests, so that the time of a look-up tells nothing of the tickets."""
        self._lock = threading.Lock()
        """It guards changes to those two. No other lock is taken while it is held."""

    def create_simulator(
        self, request: pb.CreateSimulatorRequest, owner: Owner
    ) -> pb.CreateSimulatorResponse:
        if not request.HasField("seating"):
            return self._plain.create_simulator(request, owner)
        blueprint = self._plain.draft(request)
        self.limits.admit(blueprint, 1)  # Seating a game of too many agents would take long.
        seating = Seating(request.seating, blueprint.spec)
        session = self._plain.create_session(
            request, owner, blueprint, partial(self._seats_memory, blueprint, seating)
        )
        return pb.CreateSimulatorResponse(
            simulator=self._describe(self._register_table(session, seating)),
            lease_seconds=self.limits.lease_seconds,
        )

    def join(self, request: pb.JoinRequest, owner: Owner) -> pb.JoinResponse:
        key = digest(request.ticket)
        place = self._by_ticket.get(key)
        if place is None:
            raise _no_seat()
        table, seat = place
        with table.session.lock:
            if self._by_ticket.get(key) is not place:
                raise _no_seat()
            table.check_open()
            if table.is_rebuilding:
                error = LimitError("the host is rebuilding the game")
                error.retry_after = _RETRY_SECONDS
                raise error
            seat.hand_to(owner)
            table.wake()
            return pb.JoinResponse(
                simulator=self._describe(place),
                game_id=table.seating.game_id,
                turn=table.turn,
                generation=table.seating.rebuild.generation,
            )

    def withdraw(self, request: pb.WithdrawRequest, owner: Owner) -> pb.WithdrawResponse:
        place = self._by_id.get(request.simulator_id)
        if place is None:
            self.sessions.get(owner, request.simulator_id)
        else:
            with self._use(place, owner):
                place.table.withdraw(place.seat)
        return pb.WithdrawResponse()

    def list_simulators(
        self, _: pb.ListSimulatorsRequest, owner: Owner
    ) -> pb.ListSimulatorsResponse:
        reply = pb.ListSimulatorsResponse()
        for session in self.sessions.owned_by(owner):
            place = self._by_id.get(session.id)
            own = describe(session) if place is None else self._describe(place)
            reply.simulators.append(own)
        with self._lock:
            guests = list(self._by_ticket.values())
        reply.simulators.extend(self._describe(it) for it in guests if it.seat.is_held_by(owner))
        return reply

    def renew_leases(self, request: pb.RenewLeasesRequest, owner: Owner) -> pb.RenewLeasesResponse:
        reply = pb.RenewLeasesResponse()
        for simulator_id in self._plain.renew_leases(request, owner).missing_ids:
            place = self._guest(simulator_id)
            if place is None or not place.seat.is_held_by(owner):
                reply.missing_ids.append(simulator_id)
        return reply

    def close_simulator(
        self, request: pb.CloseSimulatorRequest, owner: Owner
    ) -> pb.CloseSimulatorResponse:
        place = self._by_id.get(request.simulator_id)
        if place is None or (place.seat is place.table.host and not request.game_over):
            return self._plain.close_simulator(request, owner)
        table, seat = place
        with self._use(place, owner):
            if seat is table.host:
                table.end()
                table.session.is_disowned = True
            else:
                seat.vacate()
            self._free_if_deserted(table)
        return pb.CloseSimulatorResponse()

    def reset(self, request: pb.ResetRequest, owner: Owner) -> bytes | WaitingCall:
        place = self._by_id.get(request.simulator_id)
        if place is None:
            return self._plain.reset(request, owner)
        if place.seat is not place.table.host:
            return self._submit(place, request, owner)
        return self._restart(place, request, owner)

    def step(self, request: pb.StepRequest, owner: Owner) -> bytes | WaitingCall:
        place = self._by_id.get(request.simulator_id)
        if place is None:
            return self._plain.step(request, owner)
        if not request.check_only:
            return self._submit(place, request, owner)
        with self._use(place, owner):
            place.seat.read_actions(request, place.table.session.simulator)
        return pb.StepResponse(sequence=request.sequence).SerializeToString()

    def configure(self, request: pb.ConfigureRequest, owner: Owner) -> pb.ConfigureResponse:
        self._refuse_guest(request.simulator_id, owner, "change options")
        return self._plain.configure(request, owner)

    def restore(self, request: pb.RestoreRequest, owner: Owner) -> bytes:
        self._refuse_guest(request.simulator_id, owner, "restore a snapshot")
        place = self._by_id.get(request.simulator_id)
        if place is None:
            return self._plain.restore(request, owner)
        return self._restart(place, request, owner)

    def snapshot(self, request: pb.SnapshotRequest, owner: Owner) -> pb.SnapshotResponse:
        guest = self._guest(request.simulator_id)
        owner = self._ask_as_host(request, owner, seats_pb2.SHARED_SNAPSHOTS)
        reply = self._plain.snapshot(request, owner)
        if guest is not None:
            reply.sequence = guest.seat.log.sequence
        return reply

    def render(self, request: pb.RenderRequest, owner: Owner) -> pb.RenderResponse:
        owner = self._ask_as_host(request, owner, seats_pb2.SHARED_RENDERS)
        return self._plain.render(request, owner)

    def replay(self, request: pb.ReplayRequest, owner: Owner) -> pb.ReplayResponse:
        owner = self._ask_as_host(request, owner, seats_pb2.SHARED_RENDERS)
        return self._plain.replay(request, owner)

    def _restart(self, place: _Place, request: Restart, owner: Owner) -> bytes:
        table = place.table
        with self._use(place, owner):
            fields = self._fields(request, table)
            apply = partial(apply_restart, request, table.session.simulator, fields)
            answer = table.restart(request, fields, apply)
        return encode_reply(request, *answer)

    def _submit(
        self, place: _Place, request: pb.StepRequest | pb.ResetRequest, owner: Owner
    ) -> bytes | WaitingCall:
        table, seat = place
        with self._use(place, owner):
            if isinstance(request, pb.ResetRequest):
                for field in ("mask", "seed", "options"):
                    if request.HasField(field):
                        raise InvalidArgumentError(
                            f"a guest's reset takes no {field}: only the host restarts episodes"
                        )
            call = table.submit(seat, request, self._fields(request, table))
        if isinstance(call.outcome, Answer):
            return encode_reply(request, *call.outcome)
        return WaitingCall(place, call)

    @contextlib.contextmanager
    def _use(self, place: _Place, owner: Owner) -> Iterator[None]:
        """Locks a table for a call from the holder of one of its seats."""
        table, seat = place
        if seat is table.host:
            with self._plain.use(owner, seat.id):
                yield
            return
        with table.session.lock:
            if table.session.closed:
                seat.vacate()
            seat.check_owner(owner)
            yield

    def _fields(self, request: Request, table: Table) -> frozenset[int]:
        fields = self._plain.fields(request.view, table.session.simulator)
        return fields - {pb.FIELD_TRANSCRIPTS, pb.FIELD_OUTCOMES}

    def _guest(self, simulator_id: str) -> _Place | None:
        place = self._by_id.get(simulator_id)
        return None if place is None or place.seat is place.table.host else place

    def _refuse_guest(self, simulator_id: str, owner: Owner, deed: str) -> None:
        if place := self._guest(simulator_id):
            with self._use(place, owner):
                raise PermissionDeniedError(f"only the host may {deed}")

    def _ask_as_host(
        self,
        request: pb.SnapshotRequest | pb.RenderRequest | pb.ReplayRequest,
        owner: Owner,
        shared: int,
    ) -> Owner:
        """Readdresses a guest's request, if the host allows it. Returns the owner to ask as."""
        place = self._guest(request.simulator_id)
        if place is None:
            return owner
        with self._use(place, owner):
            place.seat.view.require(shared)
            place.table.check_open()
        request.simulator_id = place.table.session.id
        return place.table.session.owner

    def _seats_memory(self, blueprint: Blueprint, seating: Seating, num_envs: int) -> int:
        """Returns what the seats' stored replies add to a simulator's memory."""
        sizes = [
            step_bytes(dataclasses.replace(blueprint, spec=view.spec), num_envs, as_values=False)
            for view in (seating.host, *seating.guests)
        ]
        actions = num_envs * blueprint.spec.num_agents * (4 + 8 * blueprint.spec.action_size)
        self.limits.check("max_message_bytes", sizes[0] + actions, "the bytes of the host's step")
        return sum(sizes) + actions

    def _register_table(self, session: Session, seating: Seating) -> _Place:
        """Returns the host's place, after making the seats known if this is no repeat."""

        def count(copies: int, step: Step, defaults: int) -> None:
            self.metrics.count_step(session, copies, step)
            if defaults:
                self.metrics.default_actions.inc(defaults)

        table = Table(session, seating, count, partial(self.sessions.close, session, "failed"))
        host = _Place(table, table.host)
        tickets = {
            digest(guest.ticket): _Place(table, seat)
            for guest, seat in zip(session.request.seating.guests, table.guests, strict=True)
        }
        with self._lock:
            if session.id in self._by_id:
                return self._by_id[session.id]
            replaced = [self._by_ticket[key] for key in tickets if key in self._by_ticket]
            self._by_ticket |= tickets
            self._by_id |= {place.seat.id: place for place in (host, *tickets.values())}
        session.on_close = partial(self._unregister_table, table, tickets)
        if session.closed:
            session.on_close()
        for older, seat in replaced:
            with older.session.lock:
                seat.vacate()
                self._free_if_deserted(older)
        return host

    def _unregister_table(self, table: Table, tickets: Mapping[bytes, _Place]) -> None:
        table.session.on_close = lambda: None  # Without that cycle, its arrays are freed at once.
        with self._lock:
            for seat in (table.host, *table.guests):
                self._by_id.pop(seat.id, None)
            for key, place in tickets.items():
                if self._by_ticket.get(key) is place:
                    del self._by_ticket[key]

    def _free_if_deserted(self, table: Table) -> None:
        """Frees a game that is over once nobody is left to be told so."""
        table.wake()
        is_empty = not any(guest.owner for guest in table.guests)
        if table.is_over and is_empty and not table.session.closed:
            self.sessions.close(table.session, "finished")

    def _describe(self, place: _Place) -> pb.Simulator:
        table, seat = place
        described = describe(table.session)
        spec = dataclasses.replace(seat.view.spec, options=table.session.simulator.spec.options)
        described.spec.CopyFrom(specs.pack(spec))
        described.id, described.seat = seat.id, seat.name
        described.next_sequence = seat.log.sequence + 1
        return described


def _no_seat() -> NotFoundError:
    return NotFoundError(
        "no seat has this ticket: it is mistyped, its game has been closed, or its host has yet "
        "to create the game on this server"
    )
