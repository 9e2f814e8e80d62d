"""The contract's calls, as functions from a request to a reply that raise CoplayErrors.

A reply that holds a step is returned already serialised.
"""

import contextlib
import dataclasses
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from coplay import specs, steps, tensors
from coplay.codec import compression, timestep, wire
from coplay.codec.options import load_options
from coplay.errors import (
    CoplayError,
    InvalidArgumentError,
    NotFoundError,
    PreconditionError,
    ServerError,
    UnsupportedError,
)
from coplay.specs import Spec
from coplay.steps import Step
from coplay.tensors import Array
from coplay.transport.settings import MAX_PADDING_BYTES
from coplay.v1 import service_pb2 as pb
from coplay.v1.seats_pb2 import Turn
from coplay_server.envs.base import Entry
from coplay_server.rpc.metrics import Metrics
from coplay_server.simulation.catalog import Blueprint, draft
from coplay_server.simulation.limits import Limits, step_bytes
from coplay_server.simulation.owners import Owner
from coplay_server.simulation.room import Room
from coplay_server.simulation.seats import Request
from coplay_server.simulation.session import Session
from coplay_server.simulation.sessions import Sessions
from coplay_server.simulation.simulator import Simulator

Restart = pb.ResetRequest | pb.RestoreRequest

_MAX_REQUEST_ID = 128
_KNOWN_FIELDS = frozenset(steps.FIELDS.values())
_PADDING = os.urandom(MAX_PADDING_BYTES)
"""It is random, so that a tunnel which compresses cannot shrink it."""


class Service:
    """Answers calls on simulators without seats. service.proto specifies each call."""

    def __init__(self, catalog: Mapping[str, Entry], limits: Limits) -> None:
        self.limits = limits
        self.sessions = Sessions(limits)
        self.metrics = Metrics(self.sessions, catalog)
        self._catalog = catalog

    def list_environments(self, _: pb.ListEnvironmentsRequest) -> pb.ListEnvironmentsResponse:
        found = []
        for name in sorted(self._catalog):
            try:
                found.append(draft(self._catalog, name, {}).spec)
            except CoplayError as error:
                reason = f"it cannot be made without options: {str(error).splitlines()[-1]}"
                found.append(Spec(agents=(), state_size=0, name=name, unavailable=reason))
        return pb.ListEnvironmentsResponse(environments=map(specs.pack, found))

    def describe_environment(
        self, request: pb.DescribeEnvironmentRequest
    ) -> pb.DescribeEnvironmentResponse:
        blueprint = draft(self._catalog, request.environment, load_options(request.options_json))
        self.limits.admit(blueprint, 1)
        return pb.DescribeEnvironmentResponse(spec=specs.pack(blueprint.spec))

    def get_limits(self, request: pb.GetLimitsRequest) -> pb.GetLimitsResponse:
        if request.padding_bytes > MAX_PADDING_BYTES:
            raise InvalidArgumentError(
                f"padding_bytes is {request.padding_bytes:,}, but at most {MAX_PADDING_BYTES:,} "
                "are allowed"
            )
        stated = dataclasses.asdict(self.limits)
        del stated["is_private"]
        padding = _PADDING[: request.padding_bytes]
        return pb.GetLimitsResponse(limits=pb.Limits(**stated), padding=padding)

    def create_simulator(
        self, request: pb.CreateSimulatorRequest, owner: Owner
    ) -> pb.CreateSimulatorResponse:
        session = self.create_session(request, owner, self.draft(request))
        return pb.CreateSimulatorResponse(
            simulator=describe(session), lease_seconds=self.limits.lease_seconds
        )

    def renew_leases(self, request: pb.RenewLeasesRequest, owner: Owner) -> pb.RenewLeasesResponse:
        reply = pb.RenewLeasesResponse()
        self.limits.check("max_simulators", len(request.simulator_ids), "the ids to renew")
        for simulator_id in request.simulator_ids:
            try:
                self.sessions.get(owner, simulator_id)
            except NotFoundError:
                reply.missing_ids.append(simulator_id)
        return reply

    def close_simulator(
        self, request: pb.CloseSimulatorRequest, owner: Owner
    ) -> pb.CloseSimulatorResponse:
        self.sessions.close(self.sessions.get(owner, request.simulator_id), "finished")
        return pb.CloseSimulatorResponse()

    def reset(self, request: Restart, owner: Owner) -> bytes:
        def apply() -> bytes:
            simulator = session.simulator
            step, _ = apply_restart(request, simulator, self.fields(request.view, simulator))
            return encode_reply(request, step)

        with self.use(owner, request.simulator_id) as session:
            return session.once(request, apply)

    restore = reset  # `apply_restart` tells their requests apart.

    def step(self, request: pb.StepRequest, owner: Owner) -> bytes:
        def apply() -> bytes:
            simulator = session.simulator
            copies = simulator.running
            fields = self.fields(request.view, simulator)
            step = simulator.play(simulator.check(request), fields)
            self.metrics.count_step(session, copies, step)
            return encode_reply(request, step)

        with self.use(owner, request.simulator_id) as session:
            if request.check_only:
                session.simulator.check(request)
                return pb.StepResponse(sequence=request.sequence).SerializeToString()
            return session.once(request, apply)

    def configure(self, request: pb.ConfigureRequest, owner: Owner) -> pb.ConfigureResponse:
        def apply() -> pb.ConfigureResponse:
            session.simulator.configure(load_options(request.options_json))
            return pb.ConfigureResponse(options_json=json.dumps(session.simulator.spec.options))

        with self.use(owner, request.simulator_id) as session:
            return session.once(request, apply)

    def snapshot(self, request: pb.SnapshotRequest, owner: Owner) -> pb.SnapshotResponse:
        with self.use(owner, request.simulator_id) as session:
            reply = pb.SnapshotResponse(sequence=session.log.sequence)
            session.simulator.snapshot(reply.snapshot)
            return reply

    def render(self, request: pb.RenderRequest, owner: Owner) -> pb.RenderResponse:
        size = request.size if request.HasField("size") else 400
        self.limits.check("max_message_bytes", 3 * min(size, 2048) ** 2, "the bytes of the image")
        with self.use(owner, request.simulator_id) as session:
            image, figures = session.simulator.render(request.copy, size, request.figures)
            reply = pb.RenderResponse(figures=figures)
            tensors.pack(image, reply.image)
            return reply

    def replay(self, request: pb.ReplayRequest, owner: Owner) -> pb.ReplayResponse:
        with self.use(owner, request.simulator_id) as session:
            return pb.ReplayResponse(data=session.simulator.replay(request.copy))

    def draft(self, request: pb.CreateSimulatorRequest) -> Blueprint:
        """Returns the blueprint of the simulator that a request asks for."""
        if request.typed and request.HasField("seating"):
            raise UnsupportedError("a game with seats has flat observations: leave out `typed`")
        blueprint = draft(self._catalog, request.environment, load_options(request.options_json))
        return dataclasses.replace(blueprint, typed=request.typed)

    def create_session(
        self,
        request: pb.CreateSimulatorRequest,
        owner: Owner,
        blueprint: Blueprint,
        further_memory: Callable[[int], int] = lambda num_envs: 0,
    ) -> Session:
        """Admits and builds a simulator. `further_memory` adds bytes to the usual estimate."""
        if len(request.request_id) > _MAX_REQUEST_ID:
            raise InvalidArgumentError(f"request_id is over {_MAX_REQUEST_ID} characters")
        num_envs = request.num_envs if request.HasField("num_envs") else 1
        autoreset = request.autoreset if request.HasField("autoreset") else True
        if reason := blueprint.spec.unavailable:
            raise PreconditionError(f"{blueprint.spec.name} is not available: {reason}")
        memory = self.limits.admit(blueprint, num_envs) + further_memory(num_envs)
        processes = blueprint.kind.processes(blueprint.options, num_envs)
        if request.first_index + num_envs > 2**32:
            raise InvalidArgumentError("first_index + num_envs should be at most 2**32")
        return self.sessions.create(
            owner,
            request,
            Room(1, memory, processes),
            lambda: Simulator(blueprint, num_envs, request.seed, request.first_index, autoreset),
        )

    @contextlib.contextmanager
    def use(self, owner: Owner, simulator_id: str) -> Iterator[Session]:
        """Locks a simulator for one call. A fault in it closes it, since its state is unknown."""
        session = self.sessions.get(owner, simulator_id)
        with session.lock:
            if session.closed:
                self.sessions.get(owner, simulator_id)  # It raises the usual NotFoundError.
            try:
                yield session
            except Exception as error:
                if isinstance(error, ServerError) or not isinstance(error, CoplayError):
                    self.sessions.close(session, "failed")
                raise
            finally:
                session.renew()
                session.used_at = time.monotonic()

    def fields(self, view: pb.View, simulator: Simulator) -> frozenset[int]:
        """Returns the optional fields that a view asks for, or raises if it cannot be served."""
        fields = frozenset(view.fields)
        if not fields <= _KNOWN_FIELDS:
            unknown = min(fields - _KNOWN_FIELDS)
            names = ", ".join(pb.Field.Name(field) for field in sorted(_KNOWN_FIELDS))
            raise InvalidArgumentError(f"view.fields has {unknown}, but allows only {names}")
        if view.as_values:
            size = step_bytes(simulator.blueprint, simulator.num_envs, as_values=True)
            self.limits.check("max_message_bytes", size, "the bytes of a step as values")
        return fields


def apply_restart(
    request: Restart, simulator: Simulator, fields: frozenset[int]
) -> tuple[Step, Array]:
    """Returns the first decision, and a [B] mask of the copies that were reset or restored."""
    if isinstance(request, pb.RestoreRequest):
        return simulator.restore(request.snapshot, fields), np.ones(simulator.num_envs, bool)
    mask = None
    if request.HasField("mask"):
        mask = tensors.unpack(request.mask, "mask", (simulator.num_envs,))
    seed = request.seed if request.HasField("seed") else None
    options = request.options if request.HasField("options") else None
    step = simulator.reset(mask, seed, fields, options)
    return step, np.ones_like(step.lost) if mask is None else mask.astype(bool)


def encode_reply(request: Request, step: Step, turn: Turn | None = None) -> bytes:
    """Returns the serialised reply to a step, reset or restore. Only a seat's has a `turn`."""
    reply: pb.StepResponse | pb.ResetResponse | pb.RestoreResponse
    if isinstance(request, pb.StepRequest):
        reply = pb.StepResponse(sequence=request.sequence, turn=turn)
    elif isinstance(request, pb.ResetRequest):
        reply = pb.ResetResponse(turn=turn)
    else:
        reply = pb.RestoreResponse(turn=turn)
    pieces = timestep.encode(step, as_values=request.view.as_values)
    if request.view.compressed:
        pieces = compression.compress(pieces)
    return b"".join([reply.SerializeToString(), *wire.nest(reply.STEP_FIELD_NUMBER, pieces)])


def describe(session: Session) -> pb.Simulator:
    """Returns the contract's message for a live simulator."""
    simulator = session.simulator
    return pb.Simulator(
        id=session.id,
        spec=specs.pack(simulator.spec),
        num_envs=simulator.num_envs,
        first_index=simulator.first_index,
        autoreset=simulator.autoreset,
        next_sequence=session.log.sequence + 1,
        typed=simulator.blueprint.typed,
    )
