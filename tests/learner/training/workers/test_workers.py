"""Two workers train one run. The second lives in one process for all these tests, to save time."""

import math
import multiprocessing
import os
import socket
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from unittest import mock

import numpy as np
import psutil
import pytest
import torch
from torch import distributed, nn

import coplay
from coplay.errors import CoplayError, InvalidArgumentError, PreconditionError, UnsupportedError
from coplay_learner.algorithms.ppo import PPO
from coplay_learner.distributed import (
    WorkerLostError,
    min_over_workers,
    sum_over_workers,
    worker_index,
)
from coplay_learner.nn.optimizer import Optimizer
from coplay_learner.store.folder import RunFolder
from coplay_learner.training import lifecycle
from coplay_learner.training.prometheus import Metrics
from coplay_learner.training.trainer import Trainer
from coplay_learner.training.workers import checks, launching
from support import config_for, logged, train, trainer_for

SMALL = {
    "steps": 320,
    "env.num_envs": 8,
    "eval": {"every": 160, "episodes": 4, "max_episode_steps": 10},
    "algorithm.hidden": [8],
    "algorithm.rollout_steps": 5,
    "algorithm.epochs": 1,
    "algorithm.minibatch_size": 64,
    "workers": 2,
}


def as_worker(index, store, function, *arguments):
    """Returns the function's result, or the error that it raised."""
    with mock.patch.dict("os.environ", GLOO_SOCKET_IFNAME=socket.if_indextoname(1)):
        distributed.init_process_group(
            "gloo", store.as_uri(), timedelta(seconds=120), world_size=2, rank=index
        )
    try:
        return function(*arguments)
    except CoplayError as error:
        return error.with_traceback(None)
    finally:
        distributed.destroy_process_group()


@pytest.fixture(scope="module")
def together(tmp_path_factory):
    """Calls a function on both workers, and returns both results."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:

        def call(*arguments):
            store = tmp_path_factory.mktemp("workers") / "store"
            second = pool.submit(as_worker, 1, store, *arguments)
            return as_worker(0, store, *arguments), second.result()

        yield call


def take_part(address, folder, preset, changes, stop_at=math.inf, changes_of_second=None):
    """Trains or resumes. The second worker alone asks to stop, once it has played these steps."""
    with coplay.connect(address) as client, mock.patch.object(lifecycle, "draw_curve"):
        if worker_index():
            config = config_for(preset, changes | (changes_of_second or {}))
            advance = Trainer.advance
            with mock.patch.object(Trainer, "advance", autospec=True, side_effect=advance) as spy:
                return lifecycle.follow(config, client, lambda: spy.call_count >= stop_at)
        metrics = Metrics()
        summary = train(client, folder, preset, changes, resume=True, watchers=[metrics])
        return summary and summary | {"registry": metrics.registry}


def descend_on_own_loss():
    network = nn.ParameterDict({name: torch.zeros(1) for name in ("both", "second", "neither")})
    optimizer = Optimizer([network], learning_rate=0.1)
    losses = 2 * network["both"], -6 * network["both"] + 8 * network["second"]
    gradients = {}

    def note_gradients(*_):
        for name, each in network.items():
            gradients[name] = None if each.grad is None else each.grad.item()

    optimizer.method.register_step_pre_hook(note_gradients)
    optimizer.minimize(losses[worker_index()].sum())
    return {name: (gradients[name], round(each.item(), 6)) for name, each in network.items()}


@pytest.mark.slow
def test_a_step_follows_the_mean_gradient_though_losses_reach_other_parameters(together):
    # Adam's first step is the learning rate, against the gradient's sign.
    expected = {"both": (-2.0, 0.1), "second": (4.0, -0.1), "neither": (None, 0.0)}
    assert together(descend_on_own_loss) == (expected, expected)


def sums_and_least():
    own = worker_index() + 1
    sums = [sum_over_workers(torch.full(shape, own)) for shape in [(), (2, 3), (2**18,)]]
    return [(tuple(each.shape), each.unique().item()) for each in sums], min_over_workers(-own)


def test_small_and_large_tensors_are_summed(together):
    expected = [((), 3), ((2, 3), 3), ((2**18,), 3)], -2
    assert together(sums_and_least) == (expected, expected)


def first_observations(address, names):
    changes = {"tasks": [{"env.name": name} for name in names], "env.num_envs": 8, "workers": 2}
    with coplay.connect(address) as client, trainer_for(client, None, changes) as trainer:
        return [batch.step.observation for batch in trainer.batches]


@pytest.mark.parametrize("names", [["pursuit-3v1"], ["pursuit-3v1", "pursuit-4v2"]])
def test_the_workers_copies_are_those_of_one_whole_batch(together, server, names):
    halves = together(first_observations, server.address, names)
    for first, second, whole in zip(
        *halves, first_observations(server.address, names), strict=True
    ):
        assert not np.array_equal(first, second)
        np.testing.assert_equal(np.concatenate([first, second]), whole)


RUNS = {
    "recurrent": ("battle-ppo", {"algorithm.recurrent": True}),
    "in flight": ("battle-ppo", {"env.batches": 2}),
    "grouped": ("public-goods-grouped", {"algorithm.migration": 0.3, "algorithm.redraw": 0.5}),
    "decomposed on a schedule": (
        "",
        {
            "env.name": "pursuit-3v1",
            "env.schedule.capture_radius": {"start": 0.5, "steps": 300},
            "algorithm.name": "decomposed",
        },
    ),
    "decomposed total": ("", {"env.name": "battle-3m", "algorithm.name": "decomposed-total"}),
    "curriculum": (
        "battle-curriculum",
        {
            "env.options.allies.marine": 5,
            "env.options.enemies.marine": 2,
            "curriculum.stages": [{"env.options.allies.marine": count} for count in (2, 3, 4)],
            "curriculum.set": {"steps": 40, "algorithm.rollout_steps": 5},
            "curriculum.meta": {"steps": 240},
            "steps": 160,
        },
    ),
}
QUICK = ("in flight", "grouped")


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in QUICK else pytest.mark.long) for name in RUNS],
)
def test_a_run_that_one_worker_stops_resumes_exactly(together, server, tmp_path, name):
    preset, changes = RUNS[name][0], SMALL | RUNS[name][1]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    expected, finished = together(take_part, server.address, whole, preset, changes)
    assert finished is True

    # Most stops come in mid-rollout. The curriculum's come in an evaluation, and in its mixture.
    for stop_at in (1, 15):
        assert together(take_part, server.address, broken, preset, changes, stop_at) == (
            None,
            False,
        )
    resumed, _ = together(take_part, server.address, broken, preset, changes)
    assert resumed["weights_sha256"] == expected["weights_sha256"]
    assert logged(broken) == logged(whole)
    assert "loss/policy" in logged(whole)[-1]


def test_rows_and_counters_cover_both_workers(together, server, client, tmp_path):
    changes = SMALL | {"env.options.max_steps": 4, "env.name": "pursuit-3v1", "eval.episodes": 8}
    summary, _ = together(take_part, server.address, tmp_path / "two", "", changes)
    train(client, tmp_path / "one", "", changes | {"workers": 1, "steps": 8})
    rows = logged(tmp_path / "two")

    # The first weights and the copies are a single worker's, so the first evaluation is too.
    assert rows[0] == pytest.approx(logged(tmp_path / "one")[0])
    assert [row["steps"] for row in rows] == [0, 160, 320]
    episodes = sum(row["episodes/trained"] for row in rows)
    assert episodes >= 320 / 4
    assert summary["registry"].get_sample_value("coplay_learner_env_steps_total") == 320
    assert summary["registry"].get_sample_value("coplay_learner_episodes_total") == episodes

    saved = RunFolder(tmp_path / "two").checkpoints.newest_whole()
    first, second = saved["trainer"]["algorithm"], saved["other_workers"][0]["algorithm"]
    torch.testing.assert_close(first["networks"], second["networks"], rtol=0, atol=0)
    assert first["rng"] != second["rng"]


def test_another_count_of_workers_starts_from_a_run_but_cannot_resume_it(
    together, server, client, tmp_path
):
    old, new = tmp_path / "old", tmp_path / "new"
    changes = SMALL | {"steps": 80}
    train(client, old, "battle-ppo", changes | {"workers": 1})
    files = {path: path.read_bytes() for path in old.rglob("*") if path.is_file()}
    refusal, second = together(take_part, server.address, old, "battle-ppo", changes)
    assert "has workers = 1, and cannot resume with 2" in str(refusal)
    assert isinstance(second, WorkerLostError)
    assert all(path.read_bytes() == content for path, content in files.items())

    together(take_part, server.address, new, "battle-ppo", changes | {"start_from": str(old)})
    assert logged(new)[0]["eval/return"] == pytest.approx(logged(old)[-1]["eval/return"])


def test_workers_with_different_settings_are_refused(together, server, tmp_path):
    arguments = server.address, tmp_path / "run", "battle-ppo", SMALL, math.inf, {"seed": 5}
    for refusal in together(take_part, *arguments):
        assert "seed is 0 on worker 0, and 5 on worker 1" in str(refusal)
    assert not (tmp_path / "run").exists()


class Silent(PPO):
    pass


class Drifting(PPO):
    supports_workers = True

    def learn(self, step, steps):
        with torch.no_grad():
            next(self.networks.parameters()).add_(self.rng.normal())
        return super().learn(step, steps)


def test_policies_that_move_apart_stop_the_run(together, server, tmp_path):
    changes = SMALL | {"algorithm.name": "test_workers:Drifting"}
    first, second = together(take_part, server.address, tmp_path, "battle-ppo", changes)
    assert isinstance(first, WorkerLostError)
    assert isinstance(second, PreconditionError)
    assert "policies have moved apart: networks.actor" in str(second)


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        (
            {"algorithm.name": "qmix"},
            UnsupportedError,
            "can: ppo, ippo, grouped-ppo, decomposed, decomposed-total$",
        ),
        ({"algorithm.name": "test_workers:Silent"}, UnsupportedError, "supports_workers = True"),
        ({"env.num_envs": 9}, InvalidArgumentError, "9, which 2 workers cannot share"),
    ],
)
def test_what_workers_cannot_share_is_refused(changes, kind, message):
    with pytest.raises(kind, match=message):
        checks.check_divisible(config_for("", {"env.name": "battle-3m", "workers": 2} | changes))


@pytest.mark.skipif(not hasattr(os, "SCHED_BATCH"), reason="only Linux has this policy")
def test_only_the_threads_of_the_exchange_get_the_batch_policy(tmp_path):
    threads = {each.id for each in psutil.Process().threads()}
    store = distributed.FileStore(str(tmp_path / "store"), 1)
    with launching._process_group(5, lambda _: store, index=0, workers=1):
        started = {each.id for each in psutil.Process().threads()} - threads
        assert os.SCHED_BATCH in {os.sched_getscheduler(thread) for thread in started}
        assert os.sched_getscheduler(0) == os.SCHED_OTHER


def descend_with_soap(is_divided):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 6), nn.Tanh(), nn.Linear(6, 1))
    optimizer = Optimizer([network], learning_rate=0.01, max_norm=1, method="soap")
    optimizer._is_divided &= is_divided
    for _ in range(12):
        optimizer.minimize(network(torch.randn(2, 16, 5)[worker_index()]).square().mean())
    kept = sum(bool(optimizer.method.state.get(each)) for each in network.parameters())
    return nn.utils.parameters_to_vector(network.parameters()).tolist(), kept


@pytest.mark.slow
def test_dividing_soaps_step_among_workers_changes_no_weight(together):
    (expected, all_kept), _ = together(descend_with_soap, False)
    (first, first_kept), (second, second_kept) = together(descend_with_soap, True)
    assert first == second == expected
    assert 0 < first_kept == all_kept - second_kept < all_kept


DEALT = SMALL | {
    "tasks": [
        {"env.name": "battle-3m", "env.num_envs": 3},
        {"env.name": "battle-2s3z", "env.num_envs": 5},
        {"env.name": "battle-8m", "env.num_envs": 2},
    ],
    "curriculum.active_tasks": 2,
    "env.options.max_steps": 8,
    "steps": 500,
}


def rounds_played(address):
    """For each round: the tasks that were drawn, the copies that stepped here, and all steps."""
    rounds = []
    with (
        coplay.connect(address) as client,
        trainer_for(client, "battle-entity", DEALT) as trainer,
    ):
        for _ in range(6):
            drawn, before = trainer.coach.active, trainer.steps
            for _ in range(5):
                played = trainer.advance()
            rounds.append((drawn, [len(step.lost) for step in played], trainer.steps - before))
    return rounds


@pytest.mark.slow
def test_each_worker_plays_whole_tasks_of_those_that_are_drawn(together, server):
    first, second = together(rounds_played, server.address)
    for (drawn, own, steps), (also_drawn, other, _) in zip(first, second, strict=True):
        assert drawn == also_drawn
        assert own + other == [(3, 5, 2)[task] for task in drawn]
        assert steps == 5 * sum(own + other)


@pytest.mark.slow
def test_dealt_tasks_resume_exactly(together, server, tmp_path):
    run = take_part, server.address
    whole, _ = together(*run, tmp_path / "whole", "battle-entity", DEALT)
    assert together(*run, tmp_path / "cut", "battle-entity", DEALT, 22)[0] is None
    resumed, _ = together(*run, tmp_path / "cut", "battle-entity", DEALT)
    assert resumed["weights_sha256"] == whole["weights_sha256"]
    assert logged(tmp_path / "cut") == logged(tmp_path / "whole")
    counted = whole["registry"].get_sample_value("coplay_learner_env_steps_total")
    assert counted == logged(tmp_path / "whole")[-1]["steps"]
