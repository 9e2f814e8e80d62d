"""The compressed form of a step, and the client's choice of it."""

import math
import tracemalloc

import grpc
import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

import coplay
from coplay import tensors
from coplay.codec import compression
from coplay.errors import ServerError, UnavailableError
from coplay.transport import link
from coplay.v1 import service_pb2 as pb
from proxy import Proxy
from support import assert_same_step

SLOW = {"bits_a_second": 100e6}
PLAIN = pb.TimeStep(observation={"shape": [900], "data": b"step" * 900}).SerializeToString()


def expanded(frame):
    data = pb.TimeStep(compressed=frame).SerializeToString()
    data, start, end = compression.expand(data, 0, len(data))
    return data[start:end]


def first_step(stub, owner, **view):
    create = pb.CreateSimulatorRequest(environment="battle-8m", num_envs=8, seed=5)
    made = stub.CreateSimulator(create, metadata=owner).simulator.id
    stub.Reset(pb.ResetRequest(simulator_id=made, sequence=1), metadata=owner)
    request = pb.StepRequest(simulator_id=made, sequence=2, view=pb.View(fields=[1, 2, 3], **view))
    tensors.pack(np.ones((8, 8), np.int32), request.discrete_actions)
    return request, stub.Step(request, metadata=owner).step


@pytest.mark.parametrize("as_values", [False, True])
def test_any_zstandard_library_reads_the_same_step(stub, owner, as_values):
    _, plain = first_step(stub, owner, as_values=as_values)
    _, packed = first_step(stub, owner, as_values=as_values, compressed=True)
    assert [field.name for field, _ in packed.ListFields()] == ["compressed"]
    assert pb.TimeStep.FromString(zstandard.decompress(packed.compressed)) == plain
    assert packed.ByteSize() < plain.ByteSize() / 3


def test_a_repeat_may_ask_for_the_other_form(stub, owner):
    request, step = first_step(stub, owner, compressed=True)
    request.view.compressed = False
    assert stub.Step(request, metadata=owner).step == step
    request.view.as_values = True
    with pytest.raises(grpc.RpcError, match="other content"):
        stub.Step(request, metadata=owner)


def test_padding_has_the_size_asked_for_up_to_its_limit(stub):
    assert len(stub.GetLimits(pb.GetLimitsRequest(padding_bytes=1234)).padding) == 1234
    with pytest.raises(grpc.RpcError, match="at most 1,000,000"):
        stub.GetLimits(pb.GetLimitsRequest(padding_bytes=1_000_001))


def test_what_would_grow_or_is_over_the_bound_travels_plainly(monkeypatch):
    noise = np.random.default_rng(0).bytes(999)
    assert compression.compress([noise]) == [noise]
    assert compression.compress([PLAIN]) != [PLAIN]
    monkeypatch.setattr(compression, "MAX_EXPANDED_BYTES", len(PLAIN) - 1)
    assert compression.compress([PLAIN]) == [PLAIN]


def test_a_frame_cannot_expand_past_the_bound():
    bomb = zstandard.compress(bytes(compression.MAX_EXPANDED_BYTES + 1), 1)
    unsized = zstandard.ZstdCompressor(write_content_size=False).compress(PLAIN)
    # Bytes 5 to 8 of such a frame would be its size, but for one byte that describes its window.
    understated = bomb[:6] + (4096).to_bytes(4, "little") + bomb[10:]
    assert zstandard.frame_content_size(understated) == 4096
    tracemalloc.start()
    for frame, words in [(bomb, "268,435,457"), (unsized, "unknown"), (understated, "damaged")]:
        with pytest.raises(ServerError, match=words):
            expanded(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


@given(st.integers(1, 20), st.binary(min_size=1, max_size=9))
def test_a_frame_that_is_cut_short_or_runs_on_is_refused(missing, more):
    frame = zstandard.compress(PLAIN)
    assert expanded(frame) == PLAIN
    for wrong in (frame[:-missing], frame + more):
        with pytest.raises(ServerError):
            expanded(wrong)


class Wire:
    """A link whose clock moves only by its calls. The first `busy_calls` take 10 ms longer."""

    def __init__(self, monkeypatch, delay, bits_a_second, busy_calls=0):
        self.now, self.carried, self.calls = 0.0, 0, 0
        self._figures = delay, bits_a_second, busy_calls
        monkeypatch.setattr(link, "clock", type("Clock", (), {"now": lambda: self.now}))
        self.link = link.Link(self.call)

    def call(self, method, request, deadline):
        delay, bits_a_second, busy_calls = self._figures
        size = pb.GetLimitsRequest.FromString(request).padding_bytes
        self.carried, self.calls = self.carried + size, self.calls + 1
        self.now += delay + 8 * size / bits_a_second + 0.01 * (size and self.calls <= busy_calls)
        if self.now > deadline:
            raise UnavailableError("it did not answer")


@pytest.mark.parametrize(
    ("delay", "bits_a_second", "compresses", "most_bytes"),
    [
        (0.0003, 20e9, False, 1_100_000),
        (0.02, 10e9, False, 1_100_000),
        (0.001, 1e9, True, 4_100_000),
        (0.02, 100e6, True, 1_100_000),
        (0.02, 1e6, True, 70_000),
        (0.02, 1e3, True, 70_000),
    ],
)
def test_the_choice_goes_by_bandwidth(monkeypatch, delay, bits_a_second, compresses, most_bytes):
    wire = Wire(monkeypatch, delay, bits_a_second)
    wire.link.note_step(1000, deadline=60)
    assert not wire.calls
    for _ in range(100):
        wire.link.note_step(500_000, deadline=60)
    assert wire.link.should_compress(500_000) == compresses
    assert not wire.link.should_compress(1000)
    assert wire.carried < most_bytes


def test_a_fast_link_that_was_busy_is_measured_again_and_then_never(monkeypatch):
    wire = Wire(monkeypatch, 0.0003, 20e9, busy_calls=9)
    choices, calls = [], []
    for _ in range(5):
        wire.link.note_step(10**9, math.inf)
        choices.append(wire.link.is_slow)
        calls.append(wire.calls)
    assert choices == [True, True, False, False, False]
    assert calls[2] == calls[4]


@pytest.mark.parametrize(
    ("name", "copies", "options"),
    [("battle-8m", 32, {}), ("battle-MMM2", 8, {"observation": "entities"})],
)
def test_a_slow_link_carries_the_same_steps_in_fewer_bytes(server, client, name, copies, options):
    with (
        Proxy(server.address, **SLOW) as proxy,
        coplay.connect(proxy.address) as far,
        far.make(name, copies, 1, options=options) as env,
        client.make(name, copies, 1, options=options) as twin,
    ):
        assert_same_step(env.reset(), twin.reset())
        before, plain = proxy.bytes_carried, 0
        for _ in range(45):
            actions = twin.sample_actions()
            assert_same_step(step := env.step(actions), twin.step(actions))
            plain += step.observation.nbytes + step.state.nbytes
        assert proxy.bytes_carried - before < plain / 2.5
        saved = twin.snapshot()
        assert_same_step(env.restore(saved), twin.restore(saved))


@pytest.mark.slow
@pytest.mark.parametrize("links", [(SLOW, {}), ({}, SLOW), (SLOW, SLOW)])
def test_a_failover_goes_between_the_forms(server, client, links):
    with (
        Proxy(server.address, **links[0]) as first,
        Proxy(server.address, **links[1]) as second,
        coplay.connect([first.address, second.address], spread=False) as far,
        far.make("battle-8m", 32, 1) as env,
        client.make("battle-8m", 32, 1) as twin,
    ):
        assert_same_step(env.reset(), twin.reset())
        for number in range(30):
            env.send(actions := twin.sample_actions())
            if number == 12:
                first.sever()
            assert_same_step(env.recv(), twin.step(actions))
        assert far.recoveries["replayed"] == 1
