"""The share of its time that a run waits for its server."""

import pytest

import coplay
from coplay_learner.training import waiting
from coplay_learner.training.prometheus import Metrics
from proxy import Proxy
from support import train


def play(monkeypatch, timer, steps, waited, seconds, acts_ahead=False):
    for _ in range(steps):
        clock = type("Clock", (), {"perf_counter": iter([0, waited]).__next__})
        monkeypatch.setattr(waiting, "time", clock)
        with timer.for_server():
            pass
        timer.end_step(seconds)
        timer.warn_once(acts_ahead=acts_ahead)


@pytest.mark.parametrize("acts_ahead", [False, True])
def test_a_run_that_mostly_waits_says_so_once(monkeypatch, caplog, acts_ahead):
    timer = waiting.Waiting()
    play(monkeypatch, timer, 190, 0.08, 0.1, acts_ahead)
    assert not caplog.messages
    play(monkeypatch, timer, 900, 0.08, 0.1, acts_ahead)
    (message,) = caplog.messages
    assert "waits for its server 80% of the time" in message
    assert ("env.batches = 2" in message) != acts_ahead
    play(monkeypatch, timer, 3000, 0.01, 0.1)
    assert timer.share == pytest.approx(0.1, abs=0.005)


def test_one_long_wait_is_no_reason_to_speak(monkeypatch, caplog):
    timer = waiting.Waiting()
    play(monkeypatch, timer, 1, 50, 50)
    play(monkeypatch, timer, 240, 0.025, 0.1)
    assert timer.share == pytest.approx((1 + 6) / (1 + 24))
    assert not caplog.messages


@pytest.mark.parametrize("batches", [1, 2])
def test_a_run_exports_its_share(server, tmp_path, batches):
    changes = {"steps": 8, "env.num_envs": 2, "env.batches": batches, "eval.episodes": 1}
    changes |= {"env.options.max_steps": 2, "algorithm.rollout_steps": 4}
    metrics = Metrics()
    with Proxy(server.address, delay=0.01) as proxy, coplay.connect(proxy.address) as far:
        train(far, tmp_path, "battle-ppo", changes, watchers=[metrics])
    assert 0 < metrics.registry.get_sample_value("coplay_learner_waiting_share") < 1
