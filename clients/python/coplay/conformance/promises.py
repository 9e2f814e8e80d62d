"""The promises of service.proto. A check's docstring is its promise."""

import functools
import secrets
from collections.abc import Callable
from typing import Any

import numpy as np
from grpc import StatusCode as Code
from grpc_health.v1 import health_pb2, health_pb2_grpc

from coplay import specs, steps, tensors
from coplay.codec import timestep
from coplay.conformance.subject import (
    COPIES,
    EVERYTHING,
    Game,
    InapplicableError,
    Subject,
    read,
    require,
    require_refusal,
    step_request,
)
from coplay.errors import ServerError
from coplay.steps import Actions
from coplay.v1 import service_pb2 as pb

Check = Callable[[Subject], None]
CHECKS: list[Check] = []
NEEDED: set[Check] = set()
"""Training needs these. The others are for failover, sharing, watching and other clients."""
_STEPS = 30
_MOST_STEPS = 1000


def promise(check: Check) -> Check:
    """Registers a check."""
    CHECKS.append(check)
    return check


def needed(check: Check) -> Check:
    """Registers a check of something without which `coplay train` fails, or learns wrongly."""
    NEEDED.add(check)
    return promise(check)


def _refuses(subject: Subject, code: Code, what: str, method: str, *request: Any) -> None:
    require_refusal(code, what, functools.partial(subject.call, method, *request))


def _illegal(subject: Subject, game: Game) -> pb.StepRequest:
    """Returns a game's next step, with actions that no agent may take."""
    spec = subject.spec
    shape = (COPIES, spec.num_agents)
    discrete = np.full(shape, spec.num_choices) if spec.num_choices else None
    continuous = np.full((*shape, spec.action_size), np.nan) if spec.action_size else None
    return game.numbered(step_request(Actions(discrete, continuous)))


@promise
def health(subject: Subject) -> None:
    """The health service says that it is serving."""
    stub: Any = health_pb2_grpc.HealthStub(subject.connection.channel)
    reply = stub.Check(health_pb2.HealthCheckRequest(), timeout=10)
    require(reply.status == reply.SERVING, f"the status is {reply.status}")


@needed
def stated_limits(subject: Subject) -> None:
    """Its limits leave room for some copies, and for their messages."""
    for name in ("max_copies", "max_message_bytes"):
        require(getattr(subject.connection.limits, name), f"GetLimits lacks {name}")


@needed
def shapes(subject: Subject) -> None:
    """A step has the spec's shapes and types."""
    with subject.simulator() as game:
        made = game.simulator
        require(specs.unpack(made.spec).agents == subject.spec.agents, "it has another spec")
        require(made.num_envs == COPIES, f"num_envs is {made.num_envs}, not {COPIES}")
        require(made.next_sequence == 1, f"next_sequence is {made.next_sequence}, not 1")
        for step in (game.last, read(game.play())):
            game.expected.check(step)
            require(step.info.keys() == subject.spec.infos.keys(), "info has keys beyond the spec")


@needed
def stepping(subject: Subject) -> None:
    """A stream answers each step, with the elements in `data`."""
    with subject.simulator() as game:
        replies = list(subject.call("StepStream", iter([game.move()])))
        require(len(replies) == 1, f"one request got {len(replies)} replies")
        data = replies[0].step.SerializeToString()
        try:
            step = timestep.decode(data, 0, len(data))
        except (KeyError, ServerError, TypeError) as error:
            raise game.expected.explain([replies[0].step], error) from None
        game.expected.check(step)


@needed
def resets(subject: Subject) -> None:
    """A reset with a mask leaves the other copies as they are."""
    with subject.simulator() as game:
        before = read(game.play()).observation
        request = pb.ResetRequest(view=EVERYTHING)
        tensors.pack(np.arange(COPIES) == 0, request.mask)
        after = read(game.apply("Reset", request)).observation
        require(np.array_equal(before[1:], after[1:]), "it changed copies outside the mask")


@promise
def digests(subject: Subject) -> None:
    """A step has the right digest."""
    with subject.simulator() as game:
        for step in (game.last, read(game.play())):
            require(step.digest == steps.digest(step), "the digest is wrong")


@needed
def endings(subject: Subject) -> None:
    """An ending has one kind, and a row in the final fields."""
    with subject.simulator() as game:
        for _ in range(_MOST_STEPS):
            step = read(game.play())
            require(not (step.terminated & step.truncated).any(), "a copy ended in both ways")
            final = step.final_observation
            require(final is not None and len(final) == step.ended.sum(), "final rows are missing")
            if step.ended.any():
                return
    raise InapplicableError(f"no episode ended in {_MOST_STEPS} steps")


@promise
def waiting(subject: Subject) -> None:
    """Without autoreset, a copy that ends waits."""
    with subject.simulator(num_envs=1, autoreset=False) as game:
        for _ in range(_MOST_STEPS):
            step = read(game.play())
            if step.ended[0]:
                require(not step.alive.any(), "agents are alive after the ending")
                _refuses(subject, Code.FAILED_PRECONDITION, "another step", "Step", game.move())
                return
    raise InapplicableError(f"no episode ended in {_MOST_STEPS} steps")


@promise
def determinism(subject: Subject) -> None:
    """A copy's trajectory depends on its seed, index and actions alone."""
    subject.need("deterministic")
    with subject.simulator() as whole, subject.simulator(num_envs=1, first_index=2) as one:
        for _ in range(_STEPS):
            for name in ("observation", "reward"):
                same = np.array_equal(getattr(whole.last, name)[2:], getattr(one.last, name))
                require(same, f"copy 2 has another {name} by itself than in a batch")
            own = one.move(slice(2, 3), after=whole)
            whole.play()
            one.apply("Step", own)


@promise
def exactly_once(subject: Subject) -> None:
    """A repeated call gets the stored reply, and any other number is refused."""
    with subject.simulator() as game:
        for _ in range(3):
            request = game.move()
            first = game.apply("Step", request)
            require(subject.call("Step", request).step == first, "a repeat got another reply")
        request.view.Clear()
        _refuses(subject, Code.ABORTED, "other content under the last number", "Step", request)
        for offset, what in ((2, "a gap"), (-1, "an older number")):
            request.sequence = game.sequence + offset
            _refuses(subject, Code.ABORTED, what, "Step", request)
        game.play()


@promise
def refusals(subject: Subject) -> None:
    """Bad actions are refused, and like a mere check of actions, that changes nothing."""
    with subject.simulator() as game, subject.simulator() as twin:
        code = Code.INVALID_ARGUMENT
        _refuses(subject, code, "an illegal action", "Step", _illegal(subject, game))
        _refuses(subject, code, "a wrong shape", "Step", game.move(slice(1)))
        request = game.move()
        request.check_only = True
        require(not subject.call("Step", request).HasField("step"), "check_only played a step")
        request = game.move()
        after = game.apply("Step", request)
        same = not subject.spec.deterministic or after == twin.apply("Step", request)
        require(same, "a refusal changed the state")


@promise
def streams(subject: Subject) -> None:
    """A stream carries refusals and stays open, and shares its numbers with unary calls."""
    with subject.simulator() as game:
        good = game.move()
        replies = list(subject.call("StepStream", iter([_illegal(subject, game), good])))
        require(len(replies) == 2, f"two requests got {len(replies)} replies")
        require(replies[0].refusal.code == Code.INVALID_ARGUMENT.value[0], "there is no refusal")
        require(replies[1].sequence == good.sequence, "the reply has another number")
        require(subject.call("Step", good).step == replies[1].step, "a unary repeat differs")


@promise
def values(subject: Subject) -> None:
    """Replies come as plain numbers on request."""
    with subject.simulator() as game:
        message = game.apply("Reset", pb.ResetRequest(view=pb.View(as_values=True)))
        require(message.observation.values, "the observation has no values")
        require(not message.HasField("state"), "the state came unasked")


@needed
def snapshots(subject: Subject) -> None:
    """A snapshot gives the same future in another simulator."""
    subject.need("snapshots", "deterministic")
    with subject.simulator() as game, subject.simulator(seed=8) as other:
        game.play()
        saved = subject.call("Snapshot", pb.SnapshotRequest(simulator_id=game.id)).snapshot
        restore = pb.RestoreRequest(snapshot=saved, view=EVERYTHING)
        other.apply("Restore", restore)
        same = np.array_equal(other.last.observation, game.last.observation)
        require(same, "a restore shows another observation")
        for _ in range(_STEPS):
            move = game.move()
            require(game.apply("Step", move) == other.apply("Step", move), "the futures differ")


@promise
def checksums(subject: Subject) -> None:
    """A damaged snapshot is refused."""
    subject.need("snapshots")
    with subject.simulator() as game:
        saved = subject.call("Snapshot", pb.SnapshotRequest(simulator_id=game.id)).snapshot
        restore = pb.RestoreRequest(snapshot=saved)
        restore.snapshot.copies[0].checksum ^= 1
        code = Code.INVALID_ARGUMENT
        _refuses(subject, code, "a damaged snapshot", "Restore", game.numbered(restore))


@promise
def owners(subject: Subject) -> None:
    """A simulator exists only for its owner."""
    stranger = secrets.token_hex(16)
    _refuses(subject, Code.UNAUTHENTICATED, "no key", "CreateSimulator", subject.creation(), "")
    with subject.simulator() as game:
        for method, request in (
            ("Step", game.move()),
            ("Snapshot", pb.SnapshotRequest(simulator_id=game.id)),
            ("Render", pb.RenderRequest(simulator_id=game.id)),
            ("CloseSimulator", pb.CloseSimulatorRequest(simulator_id=game.id)),
        ):
            _refuses(subject, Code.NOT_FOUND, f"a stranger's {method}", method, request, stranger)
        listed = subject.call("ListSimulators", pb.ListSimulatorsRequest(), stranger)
        require(not listed.simulators, "a stranger sees simulators")


@promise
def lifetimes(subject: Subject) -> None:
    """A repeated creation makes one simulator, which can be renewed until it is closed."""
    request = subject.creation()
    first = subject.call("CreateSimulator", request).simulator.id
    again = subject.call("CreateSimulator", request).simulator.id
    require(first == again, "a repeat made a second simulator")
    renewal = pb.RenewLeasesRequest(simulator_ids=[first])
    require(not subject.call("RenewLeases", renewal).missing_ids, "it could not be renewed")
    subject.call("CloseSimulator", pb.CloseSimulatorRequest(simulator_id=first))
    require(subject.call("RenewLeases", renewal).missing_ids == [first], "it outlived its closing")


@promise
def limits(subject: Subject) -> None:
    """Unknown names, and requests over the stated limits, are refused."""
    request = subject.creation(num_envs=min(subject.connection.limits.max_copies + 1, 2**32 - 1))
    _refuses(subject, Code.RESOURCE_EXHAUSTED, "too many copies", "CreateSimulator", request)
    request = subject.creation(options_json="[")
    _refuses(subject, Code.INVALID_ARGUMENT, "broken options", "CreateSimulator", request)
    request = pb.CreateSimulatorRequest(environment=secrets.token_hex(8))
    _refuses(subject, Code.NOT_FOUND, "an unknown environment", "CreateSimulator", request)
