"""The server under test, and a simulator on it, with no client in between to mend its faults."""

import contextlib
import secrets
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import grpc
import numpy as np

from coplay import specs, steps, tensors
from coplay.client import sampling
from coplay.client.reply_check import ReplyCheck
from coplay.steps import Actions, Step
from coplay.transport.connection import Connection
from coplay.transport.settings import OWNER_KEY
from coplay.v1 import service_pb2 as pb
from coplay.v1.service_pb2_grpc import SimulatorServiceStub
from coplay.v1.tensor_pb2 import Tensor

EVERYTHING = steps.view(steps.FIELDS)
COPIES = 3

Request = TypeVar("Request", pb.ResetRequest, pb.RestoreRequest, pb.StepRequest)


class BrokenPromiseError(Exception):
    """The server did not do what the contract says."""


class InapplicableError(Exception):
    """The check cannot be made with this environment."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise BrokenPromiseError(otherwise)


def require_refusal(code: grpc.StatusCode, what: str, call: Callable[[], object]) -> None:
    """Requires that the call fails with this code, and with a message."""
    try:
        call()
    except grpc.RpcError as error:
        require(error.code() is code, f"{what} got {error.code().name}, not {code.name}")
        require(error.details(), f"the refusal of {what} has no message")
    else:
        raise BrokenPromiseError(f"{what} was accepted")


def read(message: pb.TimeStep) -> Step:
    """Reads a step with the protobuf library, and not with the client's own fast reader."""
    arrays: dict[str, Any] = {
        field.name: tensors.unpack(value, field.name)
        for field, value in message.ListFields()
        if isinstance(value, Tensor)
    }
    info = {key: tensors.unpack(value, key) for key, value in message.info.items()}
    return Step(info=info, digest=message.digest, **arrays)


def step_request(actions: Actions) -> pb.StepRequest:
    """Returns a request to play these actions, which has no simulator or number yet."""
    request = pb.StepRequest(view=EVERYTHING)
    if actions.discrete is not None:
        tensors.pack(actions.discrete, request.discrete_actions)
    if actions.continuous is not None:
        tensors.pack(actions.continuous, request.continuous_actions)
    return request


class Subject:
    """One environment on the server under test."""

    def __init__(self, connection: Connection, environment: str, seconds: float) -> None:
        self.connection = connection
        self.environment = environment
        self._seconds = seconds
        self._stub = SimulatorServiceStub(connection.channel)
        request = pb.DescribeEnvironmentRequest(environment=environment)
        self.spec = specs.unpack(self.call("DescribeEnvironment", request).spec)

    def call(self, method: str, request: Any, owner: str | None = None) -> Any:
        """Makes a call. `owner` takes the place of the usual key, and an empty one sends none."""
        metadata = dict(self.connection.metadata)
        if owner is not None:
            metadata[OWNER_KEY] = owner
        sent = tuple((key, value) for key, value in metadata.items() if value)
        return getattr(self._stub, method)(request, timeout=self._seconds, metadata=sent)

    def need(self, *abilities: str) -> None:
        for ability in abilities:
            if not getattr(self.spec, ability):
                raise InapplicableError(f"{self.environment} has {ability} = false")

    def creation(self, **settings: Any) -> pb.CreateSimulatorRequest:
        usual: dict[str, Any] = {"request_id": secrets.token_hex(16), "num_envs": COPIES, "seed": 7}
        return pb.CreateSimulatorRequest(environment=self.environment, **(usual | settings))

    @contextlib.contextmanager
    def simulator(self, **settings: Any) -> Iterator["Game"]:
        """Creates and resets a simulator, and closes it afterwards."""
        made = self.call("CreateSimulator", self.creation(**settings)).simulator
        try:
            yield Game(self, made)
        finally:
            self.connection.release(made.id)


class Game:
    """A simulator under test, with its sequence number and its last step."""

    def __init__(self, subject: Subject, simulator: pb.Simulator) -> None:
        self.id = simulator.id
        self.simulator = simulator
        self.sequence = 0
        self.expected = ReplyCheck(subject.spec, simulator.num_envs, EVERYTHING.fields, False)
        self._subject = subject
        self._rng = np.random.default_rng(0)
        self.apply("Reset", pb.ResetRequest(view=EVERYTHING))

    def numbered(self, request: Request) -> Request:
        """Returns a copy of the request, addressed as this simulator's next call."""
        own = type(request).FromString(request.SerializeToString())
        own.simulator_id, own.sequence = self.id, self.sequence + 1
        return own

    def apply(self, method: str, request: Any) -> pb.TimeStep:
        message: pb.TimeStep = self._subject.call(method, self.numbered(request)).step
        self.sequence += 1
        try:
            self.last = read(message)
        except TypeError as error:
            raise self.expected.explain([message], error) from None
        return message

    def move(self, rows: slice = slice(None), *, after: "Game | None" = None) -> pb.StepRequest:
        """Draws a legal step, or some rows of one that is legal `after` another game's last."""
        spec, last = self._subject.spec, (after or self).last
        drawn = sampling.sample_actions(spec, len(last.alive), last.action_mask, self._rng)
        actions = steps.by_kind(drawn, is_discrete=bool(spec.num_choices))
        return self.numbered(step_request(steps.actions_of(actions, rows)))

    def play(self) -> pb.TimeStep:
        return self.apply("Step", self.move())
