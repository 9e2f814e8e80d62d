"""What units do by themselves, and what the scripted enemy tells them."""

import math

import numpy as np
import pytest

from arena import (
    ATTACK,
    EAST,
    NEVER,
    STOP,
    arena,
    command,
    losses,
    place_of,
    play,
    started,
    targets,
)
from coplay_server.envs.battle.rules import records

STRIDE = 2.25 / 16
"""How far a zealot walks in a loop."""


@pytest.mark.parametrize(
    ("enemy", "distance", "notices"),
    [
        ("zealot", 5.8, True),  # 5 cells between their edges are 5.875 between their centres.
        ("zealot", 5.95, False),
        ("marine", 6.2, True),  # 5.5 + 0.375 + 0.375
        ("marine", 6.3, False),
        ("stalker", 7.45, True),  # 6.5 + 0.625 + 0.375
        ("stalker", 7.55, False),
        ("colossus", 8.8, True),  # 7.5 + 1 + 0.375
        ("colossus", 8.95, False),
    ],
)
def test_an_idle_unit_notices_foes_within_its_scan_range(enemy, distance, notices):
    env = arena({"marine": 1}, {enemy: 1}, [(10, 16), (10 + distance, 16)])
    play(env, [STOP])
    assert targets(env) == [0 if notices else -1]


def first_scans(wait):
    """Returns the loop in which each of two zealots notices a marine that appears after a wait."""
    places = [(29, 29), (11, 16), (21, 16)]
    env = arena({"marine": 1}, {"zealot": 2}, places, copies=2000, staggered=True)
    for _ in range(wait):
        play(env, [STOP])
    env.units["x"][:, 0], env.units["y"][:, 0] = 16, 16
    play(env, [STOP])
    # One that notices it in loop n walks in the 9 - n loops that are left.
    return 9 - np.rint(abs(env.units["x"][:, 1:] - (11, 21)) / STRIDE).astype(int)


def test_each_unit_scans_once_in_eight_loops_at_a_random_phase_of_its_own():
    loops = first_scans(wait=0)
    assert np.bincount(loops.ravel()) / loops.size == pytest.approx([0] + [1 / 8] * 8, abs=0.02)
    assert (loops[:, 0] == loops[:, 1]).mean() == pytest.approx(1 / 8, abs=0.025)
    assert (first_scans(wait=3) == loops).all()


def test_a_unit_scans_at_once_when_its_target_dies():
    env = arena({"marine": 2}, {"zealot": 1}, [(11, 16), (5, 16), (10.1, 16)])
    play(env, [STOP, STOP])
    env.engine_memory.clocks["scan_at"][0, 2], env.units["health"][0, 0] = NEVER, 0
    play(env, [0, STOP])
    assert targets(env) == [1]
    # It struck in loop 2, so its backswing of 8 loops takes up the first loop of this step.
    assert place_of(env, 2) == pytest.approx((10.1 - 7 * STRIDE, 16))


@pytest.mark.parametrize(
    ("action", "chosen"), [(STOP, [0, 0]), (ATTACK, [1, 0]), (ATTACK + 1, [0, 1])]
)
def test_it_prefers_an_agent_that_is_told_to_attack_it_even_to_a_target_in_range(action, chosen):
    # The second agent is 5.92 from both: beyond their range of 5.75, but within their scan of 6.25.
    env = arena({"marine": 2}, {"marine": 2}, [(12, 16), (4.1, 16), (10, 16.5), (10, 15.5)])
    env.units["cooldown"][0, 1] = NEVER  # So it is the order that counts, and not a hit.
    play(env, [STOP, STOP])
    assert (targets(env), losses(env)[0]) == ([0, 0], 12)
    play(env, [STOP, action])
    assert targets(env) == chosen


@pytest.mark.parametrize(("enemy", "target"), [("marine", 1), ("marauder", 0)])
def test_the_agents_medivac_is_a_threat_to_all_that_can_hit_it(enemy, target):
    env = arena({"marine": 1, "medivac": 1}, {enemy: 1}, [(12, 16), (5, 16), (10, 16)])
    play(env, [STOP, STOP])
    assert targets(env) == [target]


@pytest.mark.parametrize(("x", "expected"), [(15, [13, 0]), (13, [0, 13])])
def test_it_leaves_a_target_that_it_has_not_struck_for_a_nearer_one_even_in_a_wind_up(x, expected):
    """The wind-up runs from loop 7 to 10, and it scans in loop 9. Either shot lands by loop 16."""
    env = arena({"marine": 2}, {"stalker": 1}, [(14, 16), (15, 17), (10, 16)])
    env.units["cooldown"][0, 2] = 7
    play(env, [STOP, STOP])
    env.units["x"][0, 1] = x
    play(env, [STOP, STOP])
    assert losses(env)[:2] == expected


def test_it_takes_the_nearest_that_it_can_hit_and_once_struck_keeps_it_while_in_range():
    places = [(15, 16), (10, 11.5), (11, 16), (10, 16)]
    env = arena({"marauder": 2, "medivac": 1}, {"marauder": 1}, places)
    play(env, [STOP] * 3)
    assert targets(env) == [1]
    env.units["x"][0, 0] = 13
    play(env, [STOP] * 3)
    assert targets(env) == [1]
    env.units["y"][0, 1] = 5
    play(env, [STOP] * 3)
    assert targets(env) == [0]


def test_a_unit_that_is_hit_turns_on_the_attacker_and_calls_idle_friends_within_four_cells():
    # None of them notices the stalker. The call reaches 4.375 to a marine's centre.
    marines = [(16.9, 16), (21.2, 16), (16.9, 20.5), (18, 12.5)]
    env = arena({"stalker": 1, "zealot": 1}, {"marine": 4}, [(10, 16), (22, 9), *marines])
    command(env, {0: (records.ATTACK, 2, 0, 0)})
    assert targets(env) == [-1, -1, -1, 1]
    command(env, {})
    assert losses(env)[2] == 13
    assert targets(env) == [0, 0, -1, 1]


def test_a_unit_calls_for_help_once_in_two_seconds():
    """A marauder hits every 1.53 seconds, so its second hit raises no call, and its third does."""
    env = arena(
        {"marauder": 1}, {"zergling": 1, "spine_crawler": 1}, [(10, 16), (29, 29), (17, 16)]
    )
    called = {}
    for _ in range(8):  # The third hit lands by loop 2 + 2 x 26 + 6.
        command(env, {0: (records.ATTACK, 2, 0, 0)})
        hits = round(losses(env)[2] / (20 - 2))
        if hits:
            called[hits] = targets(env)[0] == 0
        if hits == 1:
            env.units["x"][0, 1], env.units["y"][0, 1] = 20, 16
    assert called == {1: False, 2: False, 3: True}


def test_agents_neither_fight_back_nor_answer_calls():
    env = arena({"marauder": 2}, {"marine": 1}, [(10, 16), (8, 16), (14, 16)])
    play(env, [STOP, STOP], steps=8)
    assert losses(env)[0] > 0
    assert losses(env)[2] == 0


def test_an_idle_unit_chases_for_21_cells_and_goes_back_to_within_five():
    env = arena({"stalker": 1}, {"zealot": 1}, [(8, 16), (3, 16)])
    path = []
    for _ in range(40):
        play(env, [EAST])
        path.append(place_of(env, 1)[0])
    assert max(path) == pytest.approx(3 + 19 * 1.125)  # At the first scan beyond 21 cells.
    assert path[-1] == pytest.approx(3 + 5, abs=0.01)


@pytest.mark.parametrize(("chase", "end"), [(4, 3 + 4 * 1.125), (5, 3.5)])
def test_after_a_kill_it_goes_back_only_if_it_has_strayed_five_cells(chase, end):
    env = arena({"stalker": 2}, {"zealot": 1}, [(8, 16), (29, 29), (3, 16)])
    play(env, [EAST, STOP], steps=chase)
    env.units["health"][0, 0] = 0
    play(env, [0, STOP], steps=8)
    assert place_of(env, 2)[0] == pytest.approx(end, abs=0.01)


def test_a_medivac_heals_the_lowest_share_within_six_cells():
    places = [(3, 3), (20, 18), (20, 24), (20, 14), (20, 16)]
    env = arena({"marine": 1}, {"marine": 2, "marauder": 1, "medivac": 1}, places)
    env.units["health"][0, 1:4] = 20, 1, 50  # Shares of 0.44, 0.02 and 0.4.
    play(env, [STOP])
    assert env.units["health"][0, 1:4].tolist() == [20, 1, 54.5]


def test_a_medivac_starts_to_heal_only_with_five_energy():
    env = arena({"marine": 1}, {"marine": 1, "medivac": 1}, [(3, 3), (20, 18), (20, 16)])
    env.units["health"][0, 1], env.units["energy"][0, 2] = 10, 4
    play(env, [STOP], steps=4)  # It gains 0.28 a step, so its fourth scan finds 4.88.
    assert env.units["health"][0, 1] == 10
    play(env, [STOP])
    assert env.units["health"][0, 1] > 10


def test_an_idle_medivac_flees_five_cells_from_an_attacker():
    env = arena({"marine": 1}, {"marine": 1, "medivac": 1}, [(10, 16), (29, 29), (14, 16)])
    play(env, [ATTACK + 1])
    play(env, [STOP], steps=10)
    assert place_of(env, 2) == pytest.approx((19, 16), abs=0.15)


@pytest.mark.parametrize(("gap", "gains"), [(4.9, 0), (5.1, 44)])
def test_a_marching_medivac_hovers_while_a_foe_is_within_five_cells(gap, gains):
    """It has flown one loop before the episode, so a step covers 2 + 3 + ... + 9 = 44 gains."""
    places = [(20 + 0.75 + 0.375 + gap, 16), (3, 3), (20, 16)]
    env = arena({"marine": 1}, {"marine": 1, "medivac": 1}, places, enemy_orders="march")
    play(env, [STOP])
    assert math.dist(place_of(env, 2), (20, 16)) == pytest.approx(gains * 2.25 / 256, abs=1e-3)


def test_marching_enemies_end_in_formation_at_the_goal():
    env = started("8m")
    env.units["x"][0, :8], env.units["y"][0, :8] = 29, 8 + np.arange(8) * 0.01
    before = np.array([place_of(env, unit) for unit in range(8, 16)])
    play(env, [STOP] * 8, steps=16)
    after = np.array([place_of(env, unit) for unit in range(8, 16)])
    # Each stops when its edge is at its own goal.
    np.testing.assert_allclose(after, before - before.mean(axis=0) + (9.375, 16), atol=0.05)


def test_the_zealot_of_2m_vs_1z_marches_to_a_random_point_between_the_marines():
    env = started("2m_vs_1z", copies=4000)
    play(env, [STOP, STOP])
    goals = env.engine_memory.points[:, 2]
    assert (goals["goal_y"] == 12).all()
    assert np.quantile(goals["goal_x"], [0, 0.5, 1]) == pytest.approx([13, 16, 19], abs=0.3)


def test_a_hunter_follows_the_ally_that_was_nearest_until_that_dies():
    env = arena({"marine": 2}, {"zealot": 1}, [(3, 16), (3, 3), (29, 16)], enemy_orders="hunt")
    play(env, [STOP, STOP])
    assert math.dist(place_of(env, 2), (29 - 1.125, 16)) < 1e-4
    env.units["x"][0, 1], env.units["y"][0, 1] = 27, 18
    play(env, [STOP, STOP])
    assert targets(env) == [0]
    env.units["health"][0, 0], env.units["x"][0, 1] = 0, 3
    play(env, [0, STOP], steps=2)
    assert targets(env) == [1]


@pytest.mark.parametrize(("near_one", "target"), [(STOP, 1), (ATTACK, 0)])
def test_a_chaser_turns_on_an_attacker_unless_its_own_target_attacks_it(near_one, target):
    env = arena({"marine": 2}, {"zealot": 1}, [(6, 16), (14.5, 16), (10, 16)])
    play(env, [STOP, STOP])
    assert targets(env) == [0]
    env.engine_memory.clocks["scan_at"][0, 2] = NEVER  # So only a hit can turn it.
    play(env, [near_one, ATTACK])
    assert losses(env)[2] > 0
    assert targets(env) == [target]


def test_alternating_fire_wins_2m_vs_1z_as_in_smac():
    """The marine that is further from the zealot shoots, and the other holds its fire."""
    env = started("2m_vs_1z")
    outcome = play(env, [STOP, STOP])
    while not (outcome.terminated[0] or outcome.truncated[0]):
        distances = [math.dist(place_of(env, marine), place_of(env, 2)) for marine in range(2)]
        allowed = env.legal(np.arange(1))[0, :, ATTACK]
        shoots = allowed & (np.array(distances) == max(distances))
        outcome = play(env, np.where(shoots, ATTACK, STOP))
    assert outcome.info["won"][0]


def test_a_swarm_chooses_among_all_agents_on_the_map_by_the_usual_rule():
    env = arena({"marine": 2}, {"zealot": 1}, [(3, 16), (3, 3), (29, 16)], enemy_orders="swarm")
    env.units["cooldown"][0, :2] = NEVER
    play(env, [STOP, STOP])
    assert targets(env) == [0]
    env.units["x"][0, 1] = 20  # It is now 15 away, and the first is 25.
    play(env, [STOP, STOP])
    assert targets(env) == [1]
    command(env, {0: (records.ATTACK, 2, 0, 0)})
    assert targets(env) == [0]


def test_a_swarm_has_no_leash():
    env = arena({"marine": 1}, {"zealot": 1}, [(3, 16), (29, 16)], enemy_orders="swarm")
    play(env, [STOP], steps=22)
    assert place_of(env, 1) == pytest.approx((29 - 22 * 1.125, 16))


def test_the_zerglings_of_2c_vs_64zg_swarm():
    env = started("2c_vs_64zg")
    assert env.options.setup.enemy_orders == "swarm"
    assert set(targets(env)) <= {0, 1}
