"""The automatic curriculum: which tasks play, and how hard each is."""

from types import SimpleNamespace

import numpy as np
import pytest

from coplay.errors import CoplayError
from coplay_learner.store.folder import RunFolder
from coplay_learner.tasks.coach import Coach, chances
from coplay_learner.tasks.mixture import Mixture
from support import config_for, logged, stop_after, train, trainer_for

EASED = {"enemy_health": {"start": 0.05, "steps": 640, "win_rate": 0.2}}
TASKS = [
    {"env.name": "battle-3m", "env.schedule": EASED},
    {"env.name": "battle-2s3z", "env.num_envs": 6},
    {"env.name": "battle-skirmish"},
]
SMALL = {
    "tasks": TASKS,
    "curriculum.active_tasks": 2,
    "steps": 900,
    "env.num_envs": 8,
    "env.options.max_steps": 12,
    "eval": {"every": 300, "episodes": 2},
    "algorithm.hidden": [8],
    "algorithm.rollout_steps": 4,
}


def play(coach, win_rates, rounds):
    """Every task ends ten episodes at each step. Yields the tasks of each round."""
    for number in range(rounds):
        yield coach.active
        won = [np.arange(10) < 10 * win_rates[task] for task in coach.active]
        steps = [SimpleNamespace(info={"won": 1.0 * own}, ended=np.ones(10, bool)) for own in won]
        while not coach.end_round_if_due(number):
            coach.count(steps)


def coach_for(client, changes):
    return Coach(Mixture.resolve(config_for("battle-entity", SMALL | changes), client))


def test_a_task_is_drawn_by_its_weight_and_by_how_often_it_is_lost():
    odds = chances(np.array([1, 1, 2]), np.array([1, 0, 0.7]))
    assert odds == pytest.approx(np.array([0.1, 1.1, 0.8]) / 2)


def test_the_steps_go_to_the_tasks_that_are_lost(client):
    coach = coach_for(client, {"curriculum.active_tasks": 1})
    drawn = [task for (task,) in play(coach, [1, 0, 0.6], 1500)]
    assert np.bincount(drawn) / 1500 == pytest.approx(np.array([0.1, 1.1, 0.5]) / 1.7, abs=0.035)
    assert coach.win_rates == pytest.approx([1, 0, 0.6], abs=0.01)
    copies = np.bincount(drawn) * [8, 6, 8]
    assert coach.take_report()["battle-2s3z/share"] == pytest.approx(copies[1] / copies.sum())


def test_an_option_moves_on_only_while_the_task_is_won(client):
    coach = coach_for(client, {"tasks": TASKS[:1]})

    def after(win_rate, rounds):
        list(play(coach, [win_rate], rounds))
        return coach.options(0, 10**9)["enemy_health"]

    # A round is 16 steps of 8 copies, which is a fifth of the way.
    assert after(0, 3) == pytest.approx(0.05)
    assert after(1, 2) == pytest.approx(0.05 + 0.95 * 2 / 5)
    assert after(1, 9) == 1
    assert after(0, 4) == pytest.approx(1 - 0.95 * 2 / 5)  # The average takes two rounds to fall.


def test_only_the_drawn_tasks_play_and_every_round_ends_with_an_update(client):
    with trainer_for(client, "battle-entity", SMALL | {"algorithm.optimizer": "adam"}) as trainer:
        rounds = set()
        for _ in range(8):
            active, before = trainer.coach.active, [batch.step for batch in trainer.batches]
            weights = next(trainer.algorithm.networks.parameters()).clone()
            steps = trainer.steps
            for _ in range(4):
                assert weights.equal(next(trainer.algorithm.networks.parameters()))
                trainer.advance()
            assert not weights.equal(next(trainer.algorithm.networks.parameters()))
            moved = [
                batch.step is not was for batch, was in zip(trainer.batches, before, strict=True)
            ]
            assert np.flatnonzero(moved).tolist() == active
            assert trainer.steps - steps == 4 * sum([4, 6, 4][task] for task in active)
            rounds.add(tuple(active))
    assert len(rounds) > 1


@pytest.mark.parametrize("more", [{}, {"env.batches": 2, "algorithm.recurrent": True}])
def test_it_resumes_exactly_and_shows_in_the_results(client, tmp_path, more):
    changes = SMALL | more
    whole = train(client, tmp_path / "whole", "battle-entity", changes)
    assert not train(client, tmp_path / "cut", "battle-entity", changes, should_stop=stop_after(50))
    resumed = train(client, tmp_path / "cut", "battle-entity", changes, resume=True)
    assert resumed["weights_sha256"] == whole["weights_sha256"]
    assert logged(tmp_path / "cut") == logged(tmp_path / "whole")
    last = RunFolder(tmp_path / "whole").rows()[-1]
    assert sum(value for key, value in last.items() if key.endswith("/share")) == pytest.approx(1)
    assert 0.05 <= last["train/battle-3m/enemy_health"] < 1
    assert whole["task"][0]["options"]["enemy_health"] == 1


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"algorithm": {"name": "vdn"}}, "vdn has none"),
        ({"curriculum.metric": "return"}, "does not report at an episode's end"),
    ],
)
def test_refusals(client, tmp_path, changes, words):
    with pytest.raises(CoplayError, match=words):
        train(client, tmp_path / "run", "battle-entity", SMALL | changes)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("more", [{}, {"algorithm.recurrent": True, "curriculum.active_tasks": 0}])
def test_tasks_in_flight_together_learn_as_they_would_in_lockstep(client, monkeypatch, more):
    def train_ten_rollouts():
        with trainer_for(client, "battle-entity", SMALL | more) as trainer:
            in_flight = [trainer.advance() and trainer.in_flight for _ in range(40)]
            return sum(in_flight), trainer.algorithm.networks.state_dict()

    ahead, weights = train_ten_rollouts()
    monkeypatch.setattr(Mixture, "acts_ahead", False)
    never, expected = train_ten_rollouts()
    assert (ahead, never) == (29, 0)  # They also pause once within a rollout, for an evaluation.
    assert all(weights[name].equal(expected[name]) for name in expected)
