"""Calls that wait for other seats, as a client without our library makes them."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from coplay.v1 import seats_pb2
from coplay.v1 import service_pb2 as pb
from coplay.v1.tensor_pb2 import Tensor
from coplay_server.envs.registry import ENVIRONMENTS
from coplay_server.rpc.seats import SeatedService
from coplay_server.rpc.threads import WAITING_THREADS
from coplay_server.simulation.limits import Limits
from coplay_server.simulation.owners import Owner
from support import wait_until


def new_owner():
    return [("coplay-owner", secrets.token_hex(16))]


def host_game(stub, owner, **rules):
    """Returns the id of a game of two players that has been reset, and its guest's ticket."""
    seat = seats_pb2.Seat(name="guest", agents=["player_1"], ticket=secrets.token_hex(16))
    request = pb.CreateSimulatorRequest(
        request_id=secrets.token_hex(8),
        environment="public-goods",
        options_json='{"agents": 2}',
        seating=seats_pb2.Seating(guests=[seat], **rules),
    )
    made = stub.CreateSimulator(request, metadata=owner).simulator
    assert stub.CreateSimulator(request, metadata=owner).simulator == made
    stub.Reset(pb.ResetRequest(simulator_id=made.id, sequence=1), metadata=owner)
    return made.id, seat.ticket


def step(simulator_id, action):
    actions = Tensor(values=[action])
    view = pb.View(as_values=True)
    return pb.StepRequest(
        simulator_id=simulator_id, sequence=2, discrete_actions=actions, view=view
    )


def refusal(method, request, owner):
    with pytest.raises(grpc.RpcError) as refused:
        method(request, metadata=owner)
    return refused.value.code().name


def test_a_waiting_step_stays_in_force_and_each_seat_counts_its_own_calls(stub):
    host, guest = new_owner(), new_owner()
    hosts_id, ticket = host_game(stub, host)
    joined = stub.Join(pb.JoinRequest(ticket=ticket), metadata=guest)
    assert stub.Join(pb.JoinRequest(ticket=ticket), metadata=guest) == joined
    guests_id = joined.simulator.id
    listed = stub.ListSimulators(pb.ListSimulatorsRequest(), metadata=guest).simulators
    assert [(it.id, it.seat, it.next_sequence) for it in listed] == [(guests_id, "guest", 1)]
    stub.Reset(pb.ResetRequest(simulator_id=guests_id, sequence=1), metadata=guest)

    assert stub.Step(step(hosts_id, 1), metadata=host).waiting.seats == ["guest"]
    assert refusal(stub.Step, step(hosts_id, 0), host) == "ABORTED"
    configure = pb.ConfigureRequest(simulator_id=hosts_id, sequence=2)
    assert refusal(stub.Configure, configure, host) == "ABORTED"
    assert refusal(stub.Step, step(hosts_id, 0), guest) == "NOT_FOUND"
    assert refusal(stub.Step, step(guests_id, 1), host) == "NOT_FOUND"
    for method, request in (
        (stub.Withdraw, pb.WithdrawRequest(simulator_id=hosts_id)),
        (stub.Snapshot, pb.SnapshotRequest(simulator_id=hosts_id)),
        (stub.CloseSimulator, pb.CloseSimulatorRequest(simulator_id=hosts_id, game_over=True)),
    ):
        assert refusal(method, request, guest) == "NOT_FOUND"

    for _ in range(2):
        assert stub.Step(step(guests_id, 0), metadata=guest).step.reward.values == [1]
        reply = stub.Step(step(hosts_id, 1), metadata=host)
        assert (reply.step.reward.values, reply.turn.number) == ([0], 2)
    stub.CloseSimulator(pb.CloseSimulatorRequest(simulator_id=hosts_id), metadata=host)
    assert refusal(stub.Join, pb.JoinRequest(ticket=ticket), guest) == "NOT_FOUND"


@pytest.mark.parametrize(
    "rules",
    [
        {"turn_seconds": float("nan")},
        {"join_seconds": -1},
        {"late": 7},
        {"shared": [0]},
        {"game_id": "x" * 129},
        {"rebuild": {"first_turn": 2, "last_turn": 1}},
        {"rebuild": {"defaulted": ["guest"] * 3}},
    ],
    ids=lambda rules: next(iter(rules)),
)
def test_rules_that_make_no_sense_are_refused(stub, rules):
    with pytest.raises(grpc.RpcError) as refused:
        host_game(stub, new_owner(), **rules)
    assert refused.value.code().name == "INVALID_ARGUMENT"
    assert refused.value.details().startswith("seating")


def test_more_seats_may_wait_than_there_are_threads_to_hold_them(server, stub):
    is_done = False

    def wait_for_guest(pauses):
        owner = new_owner()
        request = step(host_game(stub, owner, turn_seconds=600)[0], 1)
        while not is_done:
            pauses.append(stub.Step(request, metadata=owner).waiting.retry_seconds)
            time.sleep(10 * pauses[-1])
        closing = pb.CloseSimulatorRequest(simulator_id=request.simulator_id)
        stub.CloseSimulator(closing, metadata=owner)

    errors = server.metric("coplay_server_errors_total")
    pauses = [[] for _ in range(2 * WAITING_THREADS)]
    with ThreadPoolExecutor(len(pauses)) as pool:
        waiting = [pool.submit(wait_for_guest, own) for own in pauses]
        try:
            # Some calls are held, and those over the limit are asked to poll.
            wait_until(lambda: all(pauses) and {own[-1] > 0 for own in pauses} == {True, False})
            assert stub.GetLimits(pb.GetLimitsRequest()).limits.max_simulators
            with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
                health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
            assert health.status == health.SERVING
        finally:
            is_done = True
            for future in waiting:
                future.result()
    assert server.metric("coplay_server_errors_total") == errors


def test_a_guest_cannot_keep_a_game_whose_host_has_vanished():
    service = SeatedService(ENVIRONMENTS, Limits(lease_seconds=0.2))
    seat = seats_pb2.Seat(name="pot_1", ticket="t" * 16)
    request = pb.CreateSimulatorRequest(
        environment="public-goods",
        options_json='{"groups": 2}',
        seating=seats_pb2.Seating(guests=[seat]),
    )
    host, guest = Owner("alice", b"host"), Owner("bob", b"guest")
    service.create_simulator(request, host)
    own = service.join(pb.JoinRequest(ticket=seat.ticket), guest).simulator.id
    renewal = pb.RenewLeasesRequest(simulator_ids=[own])
    assert not service.renew_leases(renewal, guest).missing_ids

    def has_expired():
        service.sessions.expire()
        return service.renew_leases(renewal, guest).missing_ids

    wait_until(has_expired)
    assert not service._by_id
    assert not service._by_ticket
