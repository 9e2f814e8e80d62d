"""Lost connections, lost servers, and batches on several servers."""

import contextlib
import signal
import threading
import time

import numpy as np
import pytest

import coplay
from coplay import journal
from coplay.errors import InvalidArgumentError, PreconditionError, ReplayError, UnavailableError
from coplay_learner.training import Watcher
from proxy import Proxy
from support import Server, assert_same_step, logged, train, wait_until
from test_resume import CASES, saved_steps, start

PRESET, RUN = CASES["ppo"]


@pytest.fixture(scope="module")
def undisturbed(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    return train(client, folder, PRESET, RUN)["weights_sha256"], logged(folder)


@pytest.fixture(scope="module")
def spare():
    with Server(probes=1) as running:
        yield running


@pytest.fixture
def pair(server, spare):
    with coplay.connect([server.address, spare.address]) as connected:
        yield connected


def play_alike(env, twin, steps):
    for _ in range(steps):
        actions = twin.sample_actions()
        assert_same_step(env.step(actions), twin.step(actions))


@contextlib.contextmanager
def twins(first, second, name, copies, **settings):
    with (
        first.make(name, copies, 3, **settings) as env,
        second.make(name, copies, 3, **settings) as twin,
    ):
        assert_same_step(env.reset(), twin.reset())
        yield env, twin


@pytest.mark.programs
def test_a_run_outlives_twenty_kills_of_its_server(tmp_path, undisturbed):
    class Killer(Watcher):
        def on_step(self, steps, step):
            if steps % 80 == 40:
                server.restart()

    with Server() as server, coplay.connect(server.address) as client:
        summary = train(client, tmp_path, PRESET, RUN, watchers=[Killer()])
        assert client.recoveries["replayed"] == 20
    assert (summary["weights_sha256"], logged(tmp_path)) == undisturbed


def test_a_run_outlives_cuts_at_random_bytes(server, tmp_path, undisturbed):
    with Proxy(server.address, cut_after=60_000) as proxy, coplay.connect(proxy.address) as client:
        summary = train(client, tmp_path, PRESET, RUN)
        assert min(proxy.cuts, client.recoveries["repeated"]) >= 15
    assert (summary["weights_sha256"], logged(tmp_path)) == undisturbed


@pytest.mark.programs
def test_a_learner_may_be_paused_in_mid_call_past_its_lease_and_its_timeout(client, tmp_path):
    paused = tmp_path / "paused"
    with (
        Server("--lease-seconds=1") as server,
        start(server, paused, PRESET, RUN, "--timeout=8") as learner,
    ):
        try:
            wait_until(lambda: saved_steps(paused))
            for process in (server.process, learner):
                process.send_signal(signal.SIGSTOP)
                time.sleep(0.5)
            server.process.send_signal(signal.SIGCONT)
            time.sleep(8)
            wait_until(lambda: server.metric("coplay_server_simulators") == 0)
            learner.send_signal(signal.SIGCONT)
            steps = saved_steps(paused)
            wait_until(lambda: saved_steps(paused) > steps + 800)
        finally:
            learner.kill()
    changes = RUN | {"steps": saved_steps(paused) + 80}
    resumed = train(client, paused, PRESET, changes, resume=True)
    whole = train(client, tmp_path / "whole", PRESET, changes)
    assert resumed["weights_sha256"] == whole["weights_sha256"]


def test_the_journal_stays_small_and_a_private_server_is_started_again(client, monkeypatch, caplog):
    monkeypatch.setattr(journal, "_MAX_BYTES", 2000)
    with coplay.connect() as private, twins(private, client, "pursuit-3v1", 4) as (env, twin):
        for each in (env, twin):
            each.configure(capture_radius=0.5)
        play_alike(env, twin, 40)
        assert len(env._batch.parts[0]._journal.calls) < 8
        private._servers._private._process.kill()
        assert env.snapshot() == twin.snapshot()
        play_alike(env, twin, 30)
    assert "rebuilt it on" in caplog.text


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
def test_a_part_moves_off_a_server_that_dies_drains_or_hangs(server, client, ending):
    with (
        Server() as doomed,
        coplay.connect([doomed.address, server.address]) as both,
        twins(both, client, "battle-3m", 5) as (env, twin),
    ):
        play_alike(env, twin, 12)
        assert doomed.metric("coplay_server_env_steps_total") == 2 * 12
        both._servers.timeout = 6
        doomed.process.send_signal(ending)
        if ending != signal.SIGSTOP:
            doomed.process.wait()
        play_alike(env, twin, 40)
        assert both.recoveries["replayed"] == 1
        both.make("public-goods", 2).reset()


def test_it_gives_up_by_name_and_the_step_can_be_asked_for_again(client):
    with (
        Server() as server,
        coplay.connect(server.address) as remote,
        twins(remote, client, "pursuit-3v1", 2) as (env, twin),
    ):
        server.kill()
        remote._servers.timeout = 0.5
        with pytest.raises(UnavailableError, match=f"gave up after 0.5 seconds.*{server.address}"):
            env.step(actions := twin.sample_actions())
        server.restart()
        remote._servers.timeout = 60
        assert_same_step(env.recv(), twin.step(actions))


@pytest.fixture
def ctrl_c_works():
    """A shell's background jobs start with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c_works")
@pytest.mark.parametrize("error", [KeyboardInterrupt, UnavailableError])
def test_a_step_that_is_stuck_in_mid_write_can_be_left_and_is_applied_once(client, error):
    with (
        Server() as server,
        coplay.connect(server.address) as remote,
        twins(remote, client, "pursuit-3v1", 16_384, num_predators=12) as (env, twin),
    ):
        actions = env.sample_actions().astype(np.float64)  # More than sockets buffer.
        server.process.send_signal(signal.SIGSTOP)
        if error is KeyboardInterrupt:
            threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
        else:
            remote._servers.timeout = 0.5
        with pytest.raises(error):
            env.step(actions)
        server.process.send_signal(signal.SIGCONT)
        remote._servers.timeout = 60
        assert env.step(actions).reward.tobytes() == twin.step(actions).reward.tobytes()
        assert env.snapshot() == twin.snapshot()


def test_streams_are_freed_when_they_are_closed_or_dropped(client):
    others = set(threading.enumerate())
    closed, dropped = (client.make("pursuit-3v1") for _ in range(2))
    for env in (closed, dropped):
        env.reset()
        env.send(env.sample_actions())
    own = set(threading.enumerate()) - others
    assert len(own) == 2
    closed.close()
    del env, dropped
    wait_until(lambda: not any(thread.is_alive() for thread in own))


def test_what_cannot_be_replayed_is_lost_and_a_false_replay_fails():
    with Server(probes=1) as server, coplay.connect(server.address) as client:
        env, liar = client.make("probe", 2, snapshots=False), client.make("liar")
        env.reset()
        liar.reset()
        env.step(env.sample_actions())
        server.restart()
        step = env.step(env.sample_actions())
        assert step.lost.all()
        assert not any(array.any() for array in (step.ended, step.reward, step.state[:, 0]))
        step = env.step(env.sample_actions())
        assert (step.lost.any(), step.state[0, 0], client.recoveries["lost"]) == (False, 1, 1)
        with pytest.raises(ReplayError, match="differs"):
            liar.step([[0, 0]])


@pytest.mark.parametrize("name", ["pursuit-3v2", "battle-3m", "mixed"])
def test_a_spread_batch_gives_the_same_bytes_as_a_whole_one(pair, client, name):
    fields = ("state", "action_mask", "final", "digest")
    with twins(pair, client, name, 5, fields=fields) as (env, twin):
        play_alike(env, twin, 30)
        saved = env.snapshot()
        assert saved == twin.snapshot()
        assert_same_step(*(each.reset(seed=1, mask=[1, 0, 0, 1, 0]) for each in (env, twin)))
        play_alike(env, twin, 5)
        assert_same_step(env.restore(saved), twin.restore(saved))
        if env.spec.renders:
            assert np.array_equal(env.render(4), twin.render(4))


@pytest.mark.parametrize(("name", "bad"), [("pursuit-3v1", np.nan), ("battle-3m", 8)])
def test_a_step_is_applied_to_all_parts_or_to_none(pair, client, name, bad):
    with twins(pair, client, name, 4) as (env, twin):
        actions = env.sample_actions()
        with pytest.raises(InvalidArgumentError, match=r"needs \[4, 3"):
            env.step(actions[:3])
        actions[3, 1] = bad
        with pytest.raises(InvalidArgumentError, match="copy 3, agent"):
            env.step(actions)
        play_alike(env, twin, 3)


def test_one_part_may_wait_while_another_plays(pair, client):
    with twins(pair, client, "probe", 2, autoreset=False, length=2) as (env, twin):
        play_alike(env, twin, 1)
        assert_same_step(env.reset(mask=[0, 1]), twin.reset(mask=[0, 1]))
        play_alike(env, twin, 2)
        with pytest.raises(PreconditionError, match="every copy waits"):
            env.step(env.sample_actions())


def test_training_on_two_servers_gives_the_same_weights(pair, tmp_path, undisturbed):
    assert train(pair, tmp_path, PRESET, RUN)["weights_sha256"] == undisturbed[0]
