"""SMAC's observations, actions, rewards and endings, against figures worked out on paper."""

import math

import numpy as np
import pytest

from arena import STOP, arena, play, seen
from coplay.errors import InvalidArgumentError


def test_an_observation_worked_out_on_paper():
    places = [(10, 7.5), (13, 11.5), (14.5, 7.5), (10, 14.7), (19, 7.5)]
    env = arena({"stalker": 1, "zealot": 1}, {"stalker": 1, "zealot": 2}, places, ground="band")
    env.units["health"][0, :3], env.units["shield"][0, :3] = (40, 25, 20), (20, 0, 40)
    expected = [
        *(1, 0, 1, 1),
        *(1, 0.5, 0.5, 0, 0.25, 0.5, 0, 1),
        *(0, 0.8, 0, 0.8, 1, 1, 1, 0),
        *[0] * 8,
        *(1, 5 / 9, 3 / 9, 4 / 9, 0.25, 0, 0, 1),
        *(0.5, 0.25, 1, 0),
    ]
    np.testing.assert_allclose(seen(env)[0], expected, atol=1e-6)
    assert env.legal(np.arange(1))[0, 0].tolist() == [0, 1, 1, 0, 1, 1, 1, 0, 0]


def test_nearest_first_orders_observations_masks_and_attacks_alike():
    places = [(10, 16), (22, 16), (15.5, 16), (13, 16)]
    env = arena({"marine": 1}, {"marine": 3}, places, order="nearest")
    np.testing.assert_allclose(seen(env)[0, 5:19:5] * 9, [3, 5.5, 0], atol=1e-5)
    assert env.legal(np.arange(1))[0, 0, 6:].tolist() == [True, True, False]
    play(env, [6])
    assert env.units["health"][0, 1:].tolist() == [45, 45, 39]


def test_the_shared_summary_is_the_same_for_all():
    places = [(8, 16), (16, 12), (24, 20), (29, 9)]
    env = arena({"marine": 2}, {"marine": 2}, places, observation="shared")
    env.units["health"][0] = (45, 9, 18, 0)
    summary = [1, 0.6, -4 / 32, -2 / 32, 0.5, 0.2, 8 / 32, 4 / 32]
    np.testing.assert_allclose(seen(env)[:, :8], [summary] * 2, atol=1e-6)


def test_the_state_divides_positions_by_28_and_observations_by_32():
    env = arena({"marine": 1}, {"marine": 1}, [(9, 23), (26.5, 12.5)], obs_own_pos=True)
    state = np.empty((1, env.spec.state_size), "f4")
    env.state(np.arange(1), state)
    # From the centre they are at (-7, 7) and (10.5, -3.5).
    np.testing.assert_allclose(state[0, :7], [1, 0, -0.25, 0.25, 1, 0.375, -0.125], atol=1e-6)
    np.testing.assert_allclose(seen(env)[0, -2:], [9 / 32, 23 / 32], atol=1e-6)


def test_polar_actions_move_to_the_point_or_hit_the_enemy_nearest_it():
    places = [(10, 16), (3, 10), (14, 14), (14, 18), (17, 19)]
    env = arena({"marine": 2}, {"marine": 3}, places, copies=400, actions="polar")
    play(env, [(0.25, 0.4, 6), (1, math.pi / 2, 0.5)])
    np.testing.assert_allclose(env.units["y"][:, 1], 10.5, atol=1e-3)
    fired = env.memory["struck"][:, 0] >= 0
    assert set(env.memory["struck"][fired, 0]) == {3}
    assert fired.mean() == pytest.approx(0.25, abs=0.06)
    assert (env.units["x"][~fired, 0] > 10.9).all()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [(12 + 5 + 10) * 20 / (3 * 55 + 200)] * 2),
        ({"reward": "global"}, [17 / 3 - 3] * 2),
        ({"reward": "global", "own_loss_weight": 0.5}, [17 / 3 - 1.5] * 2),
        ({"reward": "local", "neighbours": 3}, [17 / 2 - 6, 0 - 3]),
        ({"reward": "local", "neighbours": 3, "local_losses": "sum"}, [17 - 6, 0 - 6]),
        ({"reward": "local", "neighbours": 1}, [-6, 0]),
    ],
)
def test_rewards_worked_out_on_paper(options, expected):
    places = [(10, 16), (4, 16), (12, 16), (13, 16), (1, 16)]
    env = arena({"marine": 2}, {"marine": 3}, places, **options)
    env.units["health"][0] = (45, 45, 45, 5, 45)

    def fight(*_):
        env.units["health"][0] = (39, 45, 33, 0, 45)

    env.fight = fight
    np.testing.assert_allclose(play(env, [STOP, STOP]).reward[0], expected, rtol=1e-6)


@pytest.mark.parametrize(("pay", "expected"), [(False, 0), (True, 1)])
def test_regeneration_is_paid_for_only_on_request(pay, expected):
    env = arena({"marine": 1}, {"zealot": 1}, [(29, 9), (9, 16)], pay_regeneration=pay)
    env.units["shield"][0, 1] = 0
    assert play(env, [STOP]).reward[0, 0] == pytest.approx(expected * 20 / 360)


def test_a_win_sums_to_twenty_and_both_sides_dead_is_no_win():
    env = arena({"marine": 4}, {"marine": 1}, [(12, 15), (12, 16), (12, 17), (11, 16), (16, 16)])
    outcomes = [play(env, [6] * 4)]
    while not outcomes[-1].terminated[0]:
        outcomes.append(play(env, [6] * 4))
    assert sum(outcome.reward[0, 0] for outcome in outcomes) == pytest.approx(20)
    env.units["health"] = 0
    outcome = play(env, [0] * 4)
    assert (outcome.terminated[0], outcome.info["won"][0], outcome.reward.max()) == (True, 0, 0)


def test_a_time_out_is_a_truncation(client):
    with client.make("battle-3m", max_steps=2) as env:
        env.reset()
        step = [env.step([[STOP] * 3]) for _ in range(2)][-1]
    assert (step.terminated[0], step.truncated[0], step.final_alive.all()) == (False, True, True)


def test_illegal_actions_are_refused_or_on_request_counted(client):
    with client.make("battle-3m") as env:
        env.reset()
        with pytest.raises(InvalidArgumentError, match=r"marine_1, is 6, but .* \[1, 2, 3, 4, 5\]"):
            env.step([[1, 6, 1]])
    with client.make("battle-3m", 2, 0, illegal_actions="stop") as env:
        env.reset()
        step = env.step([[0, 6, 2], [1, 1, 2]])
        assert step.info["illegal_actions"].tolist() == [2, 0]
        np.testing.assert_equal(*step.observation)
        with pytest.raises(InvalidArgumentError, match="is 9"):
            env.step([[9, 1, 1], [1, 1, 1]])


def test_the_approach_reward_pays_the_way_to_reach_and_no_further():
    places = [(3, 16), (20, 16), (25.5, 22)]
    env = arena({"marine": 2}, {"zealot": 1}, places, reward="global", approach_reward=2)
    # Both walk 1.125 east. The first is far away, and the second starts 8.14 from the zealot.
    gains = [math.hypot(x, 6) - math.hypot(x - 1.125, 6) for x in (22.5, 5.5)]
    assert play(env, [4, 4]).reward[0] == pytest.approx(2 * np.array(gains), abs=1e-4)
    env = arena(
        {"marine": 1}, {"zealot": 1}, [(19, 16), (25.5, 16)], reward="global", approach_reward=2
    )
    assert play(env, [4]).reward[0] == pytest.approx([2 * 0.5])
