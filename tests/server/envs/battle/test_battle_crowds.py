"""How units push each other, give way and steer."""

import numpy as np
import pytest

from arena import ATTACK, EAST, STOP, arena, command, pacify, place_of, play
from coplay_server.envs.battle.rules.records import MOVE

FAR = (29, 29)
TOUCHING = 2 * 0.375 - 1 / 16
"""The distance between the centres of two marines, or two zerglings, that touch."""


@pytest.mark.parametrize(("apart", "shift"), [(0.7, 0), (0.5, (TOUCHING - 0.5) / 2)])
def test_units_overlap_by_a_sixteenth_of_a_cell_and_no_more(apart, shift):
    env = arena({"marine": 2}, {"marine": 1}, [(10, 16), (10 + apart, 16), FAR])
    play(env, [STOP, STOP])
    assert env.units["x"][0, :2] == pytest.approx([10 - shift, 10 + apart + shift])


def test_a_walker_shoves_an_idle_friend():
    env = arena({"marine": 2}, {"marine": 1}, [(10, 16), (11, 16), FAR])
    play(env, [EAST, STOP])
    assert env.units["x"][0, :2] == pytest.approx([11.125, 11.125 + TOUCHING])


def test_a_walker_yields_to_a_friend_that_is_attacking_and_goes_round():
    env = pacify(arena({"marine": 2}, {"marauder": 1}, [(10, 16), (11, 16), (11, 12)]))
    play(env, [EAST, ATTACK], steps=3)
    assert place_of(env, 1) == (11, 16)
    assert place_of(env, 0)[0] > 11 + TOUCHING


def test_friends_of_one_speed_that_go_the_same_way_push_each_other_evenly():
    env = arena({"marine": 2}, {"marine": 1}, [(10, 16), (10.5, 16), FAR])
    play(env, [EAST, EAST])
    half = (TOUCHING - 0.5) / 2
    assert env.units["x"][0, :2] == pytest.approx([11.125 - half, 11.625 + half])


def test_a_faster_walker_gives_way_to_a_slower_one_ahead():
    # They touch at 0.625 + 0.5 - 1/16. Alone, the stalker would get to 11.48.
    env = arena({"stalker": 1, "zealot": 1}, {"marine": 1}, [(10, 16), (11.0625, 16), FAR])
    play(env, [EAST, EAST])
    assert env.units["x"][0, :2] == pytest.approx([11.125, 11.0625 + 1.125], abs=0.01)


def test_a_walker_does_not_steer_before_it_bumps():
    env = pacify(arena({"marine": 1}, {"marine": 1}, [(10, 16), (11.125 + 0.7, 16)]))
    play(env, [EAST])
    assert place_of(env, 0) == (11.125, 16)


@pytest.mark.parametrize("north", [1, -1])
@pytest.mark.parametrize(("distance", "side"), [(3.2, -1), (2.6, 1)])
def test_after_a_bump_it_takes_the_nearest_way_round_all_within_two_cells(north, distance, side):
    """A foe stands 2 degrees to one side of its way, so the turns round that are 88 and 92.

    Another stands square on the shorter side. Within 2 + 0.6875, it makes that turn
    90 + asin(0.6875 / 2.6) = 105 degrees.
    """
    places = [(10, 16), (10 + TOUCHING, 16 + 0.02 * north), (10, 16 - distance * north)]
    env = pacify(arena({"marine": 1}, {"marine": 2}, places))
    command(env, {0: (MOVE, 0, 20, 16)})
    # Seven strides round the foe are an arc of 0.98 / 0.6875 = 82 degrees, which leads 0.68 aside.
    assert place_of(env, 0)[1] - 16 == pytest.approx(side * north * 0.68, abs=0.06)
    np.testing.assert_allclose([place_of(env, 1), place_of(env, 2)], places[1:], atol=1e-5)


def test_zerglings_flow_round_their_own_front_rank_and_surround_a_zealot():
    """They attack from 0.8125 to 0.975 away, where pi / asin(0.344 / r) = 7.2 to 8.7 fit."""
    env = arena({"zealot": 1}, {"zergling": 12}, copies=32, enemy_orders="march", staggered=True)
    struck = []
    for _ in range(20):  # The walk takes 9 steps.
        env.units["health"][:, 0] = 100
        play(env, [STOP])
        struck.append(env.memory["struck"][:, 1:] == 0)
    ring = struck[-1] | struck[-2]  # Each strikes at least once in two steps.
    assert ring.sum(axis=1).mean() == pytest.approx(7, abs=1)
    assert 6 <= ring.sum(axis=1).min() <= ring.sum(axis=1).max() <= 8
    behind = env.units["x"][:, 1:] < env.units["x"][:, :1]
    assert (ring & behind).sum(axis=1).min() >= 2


def test_a_crush_does_not_get_through_a_hostile_line_that_fills_a_passage():
    """Three zealots fill its 3 cells. A zergling needs 1.625 between two of their centres."""
    ground = ["." * 32] * 14 + ["#" * 32] * 3 + ["." * 32] * 15
    starts = {"ally_start": [[12, 15.5], [12, 16.5], [12, 17.5]], "enemy_start": [[23, 16.5]]}
    options = {"ground": ground, "enemy_orders": "march", "enemy_goal": [[3, 16.5]], **starts}
    env = arena({"zealot": 3}, {"zergling": 40}, copies=16, staggered=True, **options)
    for _ in range(30):
        env.units["health"][:, :3] = 100
        play(env, [STOP] * 3)
        x = env.units["x"]
        assert (x[:, 3:].min(axis=1) > x[:, :3].min(axis=1)).all()
        assert (abs(env.units["y"] - 16.5) < 1.5 - 0.3).all()
    assert (env.units["shield"][:, :3] == 0).any(axis=1).all()
