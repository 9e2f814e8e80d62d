"""How the limits are shared out, and whose simulators give way."""

import json
import secrets

import psutil
import pytest

import coplay
from coplay.errors import LimitError, NoRoomError
from coplay.v1 import service_pb2 as pb
from coplay.v1.service_pb2_grpc import SimulatorServiceStub
from coplay_server.rpc import pacing
from lab import Lab
from support import wait_until


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with Lab(folder, "--max-simulators=6", users=["alice", "bob", "carol"]) as running:
        yield running


def test_a_users_clients_have_one_share_between_them(lab):
    with lab.connect("bob") as first, lab.connect("bob") as second, lab.connect("alice") as alice:
        held = [first.make("public-goods") for _ in range(3)]
        with pytest.raises(NoRoomError, match=r"of the user bob would be 4.* --max-simulators"):
            second.make("public-goods")
        held += [alice.make("public-goods") for _ in range(3)]
        with pytest.raises(LimitError) as refused:
            alice.make("public-goods")
        assert not isinstance(refused.value, NoRoomError)  # Waiting would not help her.


def test_a_named_run_keeps_the_room_that_it_has_used(lab):
    with (
        lab.connect("alice", run="training") as alice,
        lab.connect("bob") as bob,
        lab.connect("carol") as carol,
    ):
        training = alice.make("public-goods")
        alice.make("public-goods").close()
        held = [client.make("public-goods") for client in (bob, bob, bob, carol)]
        with pytest.raises(NoRoomError, match="max_simulators of 6"):
            carol.make("public-goods")
        alice.make("public-goods").close()
        training.close()
        held += [carol.make("public-goods") for _ in range(2)]


@pytest.mark.slow
def test_a_dead_clients_simulators_give_way_and_an_idle_ones_stay(lab, command):
    def leave_behind(user, count):
        with lab.channel(user) as channel:
            metadata = lab.metadata(user, secrets.token_hex(16))
            for _ in range(count):
                request = pb.CreateSimulatorRequest(environment="public-goods")
                SimulatorServiceStub(channel).CreateSimulator(request, metadata=metadata)

    def dead_users():
        runs = json.loads(command("status", *lab.flags("operator"), "--json")[1])["runs"]
        return [run["user"] for run in runs if run["disconnected_clients"]]

    with lab.connect("alice") as alice, lab.connect("bob") as bob:
        idle = alice.make("public-goods")
        leave_behind("carol", 2)
        leave_behind("bob", 3)
        wait_until(lambda: dead_users() == ["bob", "carol"])
        # Carol's are older, but it is his own that fill his share.
        held = [bob.make("public-goods") for _ in range(3)]
        assert dead_users() == ["carol"]
        held.append(alice.make("public-goods"))
        assert lab.log().count("reason=disconnected") == 5
        idle.reset()
        assert not any(alice.recoveries.values())


def test_a_private_servers_limits_fit_the_machine_and_can_be_set(second_client, monkeypatch):
    assert second_client.limits.max_memory_bytes < psutil.virtual_memory().total
    assert second_client.limits.max_processes >= 8 * psutil.cpu_count()
    monkeypatch.setenv("COPLAY_MAX_MEMORY_MIB", "1")
    advice = "1,048,576. To raise it, set the environment variable COPLAY_MAX_MEMORY_MIB"
    with coplay.connect() as client, pytest.raises(LimitError, match=advice):
        client.make("pursuit-3v1", 2000)


class Clock:
    """Stands in for the module `time`. It moves only when someone works or sleeps."""

    now = worked = 0.0

    def monotonic(self):
        return self.now

    def thread_time(self):
        return self.worked

    def sleep(self, seconds):
        self.now += max(seconds, 1e-9)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(pacing, "time", clock := Clock())
    return clock


@pytest.fixture
def call(clock):
    pacer = pacing.Pacer()

    def call(user, seconds, size=0):
        """Returns how long the call has waited."""
        asked = clock.now
        with pacer.turn(user) as charged:
            waited = clock.now - asked
            clock.now += seconds
            clock.worked += seconds
            charged.message_bytes = size
        return waited

    return call


def test_of_two_users_whose_calls_take_as_long_the_one_with_large_replies_waits(call):
    waits = [(call("small", 0.01), call("large", 0.01, size=10**7)) for _ in range(100)]
    small, large = zip(*waits[10:], strict=True)
    assert not any(small)
    assert all(large)


def test_the_bytes_of_a_users_first_reply_after_a_pause_count_in_full(clock, call):
    """They cost 0.1 seconds, which is more than all of the other user's load."""
    call("large", 0)
    clock.sleep(60)
    call("small", 0.05)
    call("large", 0.01, size=10**8)
    assert call("large", 0.01) > 0


def test_nobody_waits_for_a_user_who_is_waiting_too(call):
    call("first", 0)
    call("second", 0.05)
    call("first", 0.1)  # This user now has to wait for 0.3 seconds, and the other overtakes them.
    assert not any(call("second", 0.05) for _ in range(5))


@pytest.mark.parametrize(("light", "share"), [(0.005, 1 / 4), (0.0001, 0.6)])
def test_a_heavy_user_waits_only_while_a_lighter_one_is_at_work(clock, call, light, share):
    waits = [(call("light", light), call("heavy", 0.05)) for _ in range(100)]
    assert not any(wait for wait, _ in waits)
    assert 0.05 / (0.05 + light + waits[-1][1]) == pytest.approx(share, rel=0.02)
    clock.sleep(1)
    assert not any(call("heavy", 0.05) for _ in range(100))
