"""Weapons, healing and movement in the built-in engine, against figures worked out on paper."""

import math

import numpy as np
import pytest

from arena import (
    ATTACK,
    EAST,
    MARCH,
    NEVER,
    NORTH,
    SOUTH,
    STOP,
    WEST,
    arena,
    command,
    losses,
    pacify,
    place_of,
    play,
    play_randomly,
    started,
)
from coplay.battles.units import TYPES
from coplay.steps import Actions
from coplay_server.envs.base import Outcome
from coplay_server.envs.battle.rules import records

STRIDE = 2.25 / 16
"""How far a marine, a marauder, a zealot or a colossus walks in a loop."""


@pytest.mark.parametrize(
    ("attacker", "victim", "attacks", "period", "delay"),
    [
        ("marine", "marine", 8, 0.8608, 1),  # 45 / 6
        ("marine", "marauder", 25, 0.8608, 1),  # 125 / (6 - 1)
        ("marauder", "marauder", 7, 1.5, 1),  # 125 / (10 + 10 - 1)
        ("marauder", "marine", 5, 1.5, 1),  # 45 / 10
        ("stalker", "stalker", 10, 1.87, 5),  # 5 x 18 on shields leaves 71, / (18 - 1)
        ("stalker", "marine", 4, 1.87, 4),  # 45 / 13
        ("colossus", "marauder", 7, 1.5, 7),  # 125 / (2 x (10 - 1))
        ("spine_crawler", "marauder", 5, 1.85, 9),  # 125 / (30 - 1), after 2 more loops of turning
        ("zealot", "zealot", 11, 1.2, 0),  # 7 x 8 on shields leaves 95, / 7: 21 hits
        ("zergling", "marauder", 32, 0.696, 3),  # 125 / (5 - 1)
        ("marine", "zergling", 7, 0.8608, 1),  # 6 x 6 would do, but it regains 1.2
    ],
)
def test_the_time_to_kill_a_unit_that_stands(attacker, victim, attacks, period, delay):
    env = arena({victim: 1}, {attacker: 1}, copies=256, max_steps=1000)
    env.units["x"][:, 1] = 9 + TYPES[attacker].radius + TYPES[victim].radius + 0.05
    steps = np.zeros(256)
    while (lives := env.units["health"][:, 0] > 0).any():
        play(env, [STOP])
        steps += lives
    # It turns, and attacks in loop 2. Each period has half a loop more, and a step has 8 loops.
    loops = 2 + delay + (attacks - 1) * (16 * period + 0.5)
    assert steps.mean() == pytest.approx(loops / 8 + 0.5, abs=0.45)
    assert (env.units["health"][:, 1] == TYPES[attacker].max_health).all()


def test_an_even_duel_is_won_half_of_the_time():
    env = arena({"marine": 1}, {"marine": 1}, [(12, 16), (17, 16)], copies=2000)
    for _ in range(16):
        play(env, [6])
    allies, enemies = (env.units["health"] > 0).T
    assert (allies != enemies).all()
    assert allies.mean() == pytest.approx(0.5, abs=0.035)


def test_a_step_covers_half_a_seconds_way_and_stops_at_the_cliff():
    places = [(5, 12), (5, 24), (3, 20), (29, 9)]
    env = arena({"marine": 2, "stalker": 1}, {"marine": 1}, places, **MARCH)
    play(env, [EAST, NORTH, SOUTH])
    places = np.transpose([env.units["x"][0], env.units["y"][0]])
    # The band ends at y = 25, and a marine overlaps a wall by 1/16: 25 - 0.375 + 0.0625.
    np.testing.assert_allclose(places[:3], [(6.125, 12), (5, 24.6875), (3, 18.5234)], atol=1e-3)
    assert math.dist(places[3], (29, 9)) == pytest.approx(1.125, abs=1e-3)
    assert env.legal(np.arange(1))[0, 1, :6].tolist() == [0, 1, 0, 1, 1, 1]


def test_shields_come_back_after_ten_seconds_at_two_a_second():
    env = arena({"stalker": 1}, {"marine": 1}, [(29, 9), (9, 16)], max_steps=100)
    env.units["shield"][0, 0], env.engine_memory.clocks["hit_at"][0, 0] = 10, 0
    shields = []
    for _ in range(25):
        play(env, [STOP])
        shields.append(env.units["shield"][0, 0])
    assert shields[18] == 10
    assert shields[24] == pytest.approx(15, abs=0.13)


def test_a_medivac_heals_nine_a_second_for_energy_but_no_machine():
    team = {"marine": 1, "medivac": 1, "stalker": 1}
    env = arena(team, {"marine": 1}, [(27, 9), (27, 11), (29, 11), (9, 16)])
    env.units["health"][0, [0, 2]] = 10
    assert env.legal(np.arange(1))[0, 1, 6:].tolist() == [True, False, True]
    play(env, [STOP, 6, STOP])
    play(env, [STOP, STOP, STOP])
    play(env, [STOP, 8, STOP])
    assert env.units["health"][0, :3].tolist() == [14.5, 150, 10]
    assert env.units["energy"][0, 1] == pytest.approx(50 + 1.5 * 0.5625 - 4.5 * 0.33)


def test_ground_weapons_cannot_hit_air_and_a_lone_healer_has_lost():
    env = arena({"marauder": 1}, {"marine": 1, "medivac": 1}, [(9, 16), (29, 9), (12, 16)])
    assert not play(env, [7]).reward.any()
    env.units["health"][0, 1] = 0
    outcome = play(env, [STOP])
    assert (outcome.terminated[0], outcome.info["won"][0]) == (True, 1)


def test_units_do_not_pass_through_each_other_and_rear_ranks_go_round():
    env = arena({"marauder": 12}, {"marine": 25}, **MARCH)
    fired, closest = np.zeros(37, bool), math.inf
    for _ in range(24):
        play(env, [STOP] * 12)
        fired |= env.memory["struck"][0] >= 0
        living = env.units["health"][0] > 0
        places = (env.units["x"] + 1j * env.units["y"])[0, living]
        radius = env.stats["radius"][env.types[0, living]]
        touching = radius + radius[:, None] - 1 / 16
        gaps = abs(places - places[:, None]) / touching + np.eye(len(places))
        closest = min(closest, gaps.min())
    assert not fired[:12].any()
    assert fired.sum() >= 18  # Only 7 are in range when the first rank stops.
    assert closest > 0.6


@pytest.mark.parametrize(
    ("attacker", "distance", "loops", "before", "after"),
    [
        ("marine", 4, 1, 0, 5),  # A wind-up of 0.8 loops.
        ("zergling", 1, 3, 0, 4),  # 2.67 loops.
        ("zealot", 1.1, 0, 0, 7),
        ("zealot", 1.1, 4, 7, 14),  # The second strike comes 4 loops later.
        ("marauder", 4, 4, 0, 19),  # 4 cells at 1.25 a loop.
        ("stalker", 4, 3 + 4, 0, 17),  # 2.67 loops, then 4 cells at 1.17 a loop.
        ("hydralisk", 4, 4 + 2, 0, 11),  # 3.33 loops, then 4 cells at 2.5 a loop.
        ("hydralisk", 1.75, 4 + 1, 0, 11),  # Their edges are 1.75 - 1.1875 = 0.56 apart.
        ("hydralisk", 1.65, 5 + 1, 0, 11),  # At 0.46, its second weapon takes 4.8 loops.
        ("spine_crawler", 4, 6 + 3, 0, 29),  # 5.33 loops, then 4 cells at 1.94 a loop.
        ("colossus", 4, 2 + 5, 0, 18),  # 1.33 loops, then 5 until both beams burn for 10 - 1.
    ],
)
def test_damage_lands_after_the_wind_up_and_the_flight(attacker, distance, loops, before, after):
    """The attack starts so that it lands on a marauder in loop 16, or in loop 17."""
    for start, expected in ((16 - loops, after), (17 - loops, before)):
        env = arena({"marauder": 1}, {attacker: 1}, [(10, 16), (10 + distance, 16)])
        env.units["cooldown"][0, 1] = start
        play(env, [STOP], steps=2)
        assert losses(env)[0] == expected


@pytest.mark.parametrize(
    ("then", "damage"),
    [
        (ATTACK, [13, 0, 0]),
        (STOP, [0, 0, 0]),
        (ATTACK + 1, [0, 13, 0]),  # At no cost: it begins in loop 9, and hits in 9 + 3 + 4.
        (ATTACK + 2, [13, 0, 0]),  # That one is out of reach, so this is no order.
    ],
)
def test_another_order_breaks_off_a_wind_up_but_the_same_one_does_not(then, damage):
    env = arena({"stalker": 1}, {"marine": 3}, [(10, 16), (14, 16), (14, 17), (29, 29)])
    env.units["cooldown"][0, 0] = 7
    play(env, [ATTACK])
    play(env, [then])
    assert losses(env)[1:] == damage
    assert (env.units["cooldown"][0, 0] > 0) == any(damage)


def assert_attack_began(env, loop, period):
    """After a step, the first unit's cooldown is loop + period + [-1, 2] - 8 in the copies."""
    cooldowns = env.units["cooldown"][:, 0]
    middle = loop + 16 * period - 8
    assert (cooldowns.min(), cooldowns.max()) == pytest.approx((middle - 1, middle + 2), abs=0.05)


@pytest.mark.parametrize(
    ("degrees", "loop"), [(0, 1), (73, 1), (-73, 1), (75, 2), (135, 2), (138, 3)]
)
def test_a_unit_attacks_from_a_loops_turn_and_a_little_more_off_its_facing(degrees, loop):
    """It faces south and turns 62.5 degrees a loop, so the bounds are 73.75 and 136.25.

    The first case is the recorded one: a cooldown of 13.77 - 7 + [-1, 2].
    """
    angle = math.radians(degrees)
    places = [(16, 16), (16 + 4 * math.sin(angle), 16 - 4 * math.cos(angle))]
    env = arena({"marine": 1}, {"marine": 1}, places, copies=500)
    play(env, [ATTACK])
    assert_attack_began(env, loop, 0.8608)


@pytest.mark.parametrize(("cooldown", "damage"), [(7, 6), (7.1, 0), (8, 0)])
def test_a_marine_that_is_ready_only_in_the_last_loop_does_not_strike_in_this_step(
    cooldown, damage
):
    """Its wind-up of 0.8 loops lasts a whole one, so 7.1 leads to 8.1 and not to 7.9."""
    env = arena({"marine": 1}, {"marine": 1}, [(16, 16), (16, 12)])
    env.units["cooldown"][0, 0] = cooldown
    play(env, [ATTACK])
    assert losses(env)[1] == damage


def test_a_unit_closes_in_by_whole_strides_and_attacks_in_the_loop_after_the_last():
    # It is 5.9 - 5.75 = 0.15 out of range, which is a stride of 0.14 and a little of another.
    env = pacify(arena({"marine": 1}, {"marine": 1}, [(16, 16), (16, 10.1)], copies=500))
    play(env, [ATTACK])
    assert place_of(env, 0) == pytest.approx((16, 16 - 2 * STRIDE))
    assert_attack_began(env, 3, 0.8608)


@pytest.mark.parametrize(("gap", "period"), [(0.45, 0.75), (0.55, 0.825)])
def test_a_hydralisk_has_a_quicker_weapon_within_half_a_cell(gap, period):
    places = [(16, 16), (16, 16 - 0.625 - 0.375 - gap)]
    env = pacify(arena({"hydralisk": 1}, {"marine": 1}, places, copies=500))
    play(env, [ATTACK])
    assert_attack_began(env, 1, period)


@pytest.mark.parametrize(
    ("opponent", "health", "speed", "acceleration"),
    [("scripted", 90, 2.5, 2.25), ("agents", 80, 2.75, 2.3125)],
)
def test_only_scripted_enemies_have_the_games_stock_units(opponent, health, speed, acceleration):
    team = {"hydralisk": 1, "medivac": 1}
    starts = {
        "ally_start": {"hydralisk": [[3, 3]], "medivac": [[5, 10]]},
        "enemy_start": {"hydralisk": [[29, 3]], "medivac": [[5, 22]]},
    }
    env = arena(team, team, opponent=opponent, **starts)
    flies = env.stats["flies"][env.types[0]]
    assert env.units["health"][0, ~flies].tolist() == [80, health]
    own, enemy = np.flatnonzero(flies)
    path = []
    for _ in range(4):
        command(env, {own: (records.MOVE, 0, 28, 10), enemy: (records.MOVE, 0, 28, 22)})
        path.append(env.units["x"][0, flies])
    # The first step covers 1 + 2 + ... + 8 = 36 gains. Both are at full speed within 20 loops.
    assert path[0] - 5 == pytest.approx(np.array([2.3125, acceleration]) * 36 / 256, abs=1e-4)
    assert path[3] - path[2] == pytest.approx([2.75 / 2, speed / 2], abs=1e-4)


@pytest.mark.parametrize(
    ("attacker", "beyond", "survives"),
    [("stalker", 0.9, True), ("stalker", 1.1, False), ("colossus", 0.1, False)],
)
def test_a_wind_up_survives_the_range_slop(attacker, beyond, survives):
    """If it does not, the attacker has to walk on."""
    env = arena({"marine": 1}, {attacker: 1}, [(14, 16), (10, 16)])
    env.units["cooldown"][0, 1] = 8
    play(env, [STOP])
    env.units["x"][0, 0] = 10 + TYPES[attacker].radius + TYPES[attacker].range + beyond + 0.375
    play(env, [STOP])
    assert (place_of(env, 1) == (10, 16)) == survives


def test_a_unit_stands_through_its_backswing():
    env = arena({"marauder": 1}, {"marine": 1}, [(14, 16), (10, 16)])
    env.units["cooldown"][0, 1] = 7
    play(env, [STOP])  # It fires in loop 8, and may walk again 12 loops later.
    env.units["x"][0, 0] = 25
    play(env, [STOP], steps=2)
    assert place_of(env, 1) == pytest.approx((10 + 5 * 2.25 / 16, 16))


@pytest.mark.parametrize(("attacker", "gap", "damage"), [("marauder", 6, 10), ("zealot", 0.9, 8)])
def test_a_missile_follows_its_target_and_outlives_its_unit_but_a_second_strike_does_not(
    attacker, gap, damage
):
    env = arena({"marine": 1}, {attacker: 1}, [(10, 16), (10 + gap, 16)])
    env.units["cooldown"][0, 1] = 7
    play(env, [STOP])
    env.units["health"][0, 1] = 0
    play(env, [NORTH])
    assert losses(env)[0] == damage


def test_a_baneling_bursts_on_ground_foes_within_its_radius():
    allies = {"marauder": 1, "marine": 2, "medivac": 1, "spine_crawler": 1}
    # The burst reaches 2.2 from its centre, so 2.575 to a marine's.
    places = [(11, 16), (10, 18.5), (10, 13.4), (10, 16), (7, 16), (10, 16), (29, 29)]
    env = arena(allies, {"baneling": 1, "spine_crawler": 1}, places)
    play(env, [STOP] * 5)
    assert losses(env) == pytest.approx([19, 35, 0, 0, 80, 30, 0], abs=0.14)  # Zerg regrow.


def test_a_baneling_that_is_killed_bursts_on_foes_alone_and_sets_off_theirs():
    places = [(12, 16), (5, 16), (10, 16), (14.5, 16)]
    env = arena({"baneling": 1, "marine": 1}, {"baneling": 1, "hydralisk": 1}, places)
    env.units["cooldown"][0, 2:] = 100
    env.units["health"][0, [0, 2]] = 1
    env.engine_memory.clocks["still_until"][0, 2:] = 100
    play(env, [STOP, ATTACK])
    assert env.units["health"][0] == pytest.approx([0, 45, 0, 90 - 35], abs=0.14)


def test_a_colossus_burns_a_line_across_its_target():
    # The line runs 1.25 to each side, and touches a marine within 0.15 + 0.375 of it.
    marines = [(15, 16), (15, 17.7), (15, 14.1), (15.5, 15.2), (15.8, 16.4)]
    env = arena({"marine": 5, "medivac": 1}, {"colossus": 1}, [*marines, (15, 16), (10, 16)])
    play(env, [STOP] * 6, steps=2)
    assert losses(env) == [30, 30, 0, 30, 0, 0, 0]  # 2 x (10 + 5)


@pytest.mark.parametrize(("action", "x"), [(STOP, 10), (WEST, 10 - 8 * STRIDE)])
def test_a_colossus_fires_under_any_order_and_walks_on_under_a_move(action, x):
    """It begins in loop 1, strikes in loop 3, and the beams burn in loop 8."""
    env = pacify(arena({"colossus": 1}, {"marine": 1}, [(10, 16), (14, 16)]))
    play(env, [action])
    assert losses(env) == [0, 30]
    assert place_of(env, 0) == pytest.approx((x, 16))


def test_a_colossus_takes_the_foe_that_is_nearest_its_last_victim():
    # The second marine is 4 from it and 5 from the first. The third is 5.5 and 2.5 from them.
    env = pacify(arena({"colossus": 1}, {"marine": 3}, [(10, 16), (13, 16), (10, 12), (15.5, 16)]))
    env.units["health"][0, 1] = 1
    play(env, [STOP], steps=5)  # The beams burn in loop 8, and 24 + [-1, 2] loops later.
    assert losses(env) == [0, 45, 0, 30]


@pytest.mark.parametrize("has_struck", [False, True])
def test_a_colossus_that_chases_one_foe_fires_at_another_in_range(has_struck):
    places = [(14, 16), (3, 3), (10, 16)]
    env = arena({"marauder": 2}, {"colossus": 1}, places, enemy_orders="hunt")
    env.units["cooldown"][0, 2] = 0 if has_struck else NEVER
    play(env, [STOP, STOP], steps=2)
    env.units["x"][0, :2], env.units["y"][0, :2] = (28, 12), (16, 20)
    env.units["cooldown"][0, 2] = 0
    play(env, [STOP, STOP])
    assert losses(env) == [18 * has_struck, 18, 0]  # 2 x (10 - 1)


def test_a_medivac_gathers_speed_and_brakes():
    env = arena({"marine": 1, "medivac": 1}, {"marine": 1}, [(3, 3), (5, 16), (29, 29)])
    gain = 2.3125 / 16**2
    play(env, [STOP, EAST])
    assert place_of(env, 1)[0] == pytest.approx(5 + gain * sum(range(9)))
    play(env, [STOP, STOP], steps=3)
    assert place_of(env, 1)[0] == pytest.approx(5 + gain * (sum(range(9)) + sum(range(8))))


def test_a_flier_changes_its_direction_at_once_and_keeps_its_speed():
    env = arena({"marine": 1, "medivac": 1}, {"marine": 1}, [(3, 3), (5, 16), (29, 29)])
    gain = 2.3125 / 16**2
    play(env, [STOP, EAST])
    play(env, [STOP, NORTH])
    # 1 + 2 + ... + 8 = 36, and 9 + 10 + ... + 16 = 100.
    assert place_of(env, 1) == pytest.approx((5 + 36 * gain, 16 + 100 * gain))


def test_two_medivacs_heal_one_unit_no_faster_than_one():
    places = [(10, 16), (10, 18), (10, 14), (29, 29)]
    env = arena({"marine": 1, "medivac": 2}, {"marine": 1}, places)
    env.units["health"][0, 0] = 10
    play(env, [STOP, ATTACK, ATTACK])
    assert env.units["health"][0, 0] == 14.5


def test_an_order_that_cannot_be_followed_leaves_the_last_one_standing():
    env = arena({"marauder": 1}, {"marine": 1, "medivac": 1}, [(9, 16), (29, 9), (12, 16)])
    play(env, [WEST])
    play(env, [ATTACK + 1])
    assert place_of(env, 0) == pytest.approx((7, 16))


def test_both_sides_carry_out_the_same_orders_alike():
    team = {"stalker": 1, "zealot": 1}
    env = arena(team, team, [(12, 16), (4, 4), (20, 16), (28, 4)])
    given = np.zeros((1, 4), records.ORDER)
    given[0, [0, 2]] = [(records.ATTACK, 2, 0, 0), (records.ATTACK, 0, 0, 0)]
    given[0, [1, 3]] = [(records.MOVE, 0, 6, 8), (records.MOVE, 0, 26, 8)]
    for _ in range(2):
        env.fight(np.arange(1), given, None)
    assert losses(env) == [18, 0, 18, 0]
    assert place_of(env, 1) == pytest.approx((4 + 2.25 / 5**0.5, 4 + 4.5 / 5**0.5))
    assert place_of(env, 3) == pytest.approx((28 - 2.25 / 5**0.5, 4 + 4.5 / 5**0.5))


@pytest.mark.parametrize("scenario", ["MMM2", "3s5z", "bane_vs_bane", "zerg_10_vs_10"])
def test_nothing_leaks_from_one_copy_to_the_next(scenario):
    """The engine reuses its records, so the order in which it plays the copies must not matter."""
    rows, rng = np.arange(128), np.random.default_rng(0)
    forwards, backwards = started(scenario, 128), started(scenario, 128)
    for _ in range(40):
        mask = forwards.legal(rows)
        actions = Actions((mask * (1 + rng.random(mask.shape))).argmax(axis=-1).astype("i4"))
        forwards.advance(rows, actions, Outcome.zeros(forwards.spec, 128))
        backwards.advance(rows[::-1].copy(), actions, Outcome.zeros(forwards.spec, 128))
    np.testing.assert_equal(dict(forwards.memory), dict(backwards.memory))


def test_a_dead_target_brings_nothing_over_from_the_copy_before():
    """A zealot whose target has just died is hit by a missile, before it has scanned again.

    In the copy before, that target lives, and attacks the zealot or does not.
    """
    chosen = []
    for action in (STOP, ATTACK):
        places = [(13, 16), (7, 16), (10, 20.5), (10, 16)]
        env = pacify(arena({"marauder": 3}, {"zealot": 1}, places, copies=2))
        memory = env.engine_memory
        memory.targets["target"][:, 3], memory.points["goal_x"][:, 3] = 0, 10
        memory.points["goal_y"][:, 3] = 16
        env.units["health"][1, 0] = 0
        memory.targets["shot"][1, 2] = 3
        memory.points["shot_x"][1, 2], memory.points["shot_y"][1, 2] = 10, 17
        actions = Actions(np.array([[action, STOP, STOP], [0, STOP, STOP]], "i4"))
        start = {name: array.copy() for name, array in env.memory.items()}
        chosen.append([])
        for seed in range(8):  # The missile must come before the zealot in the loop's order.
            for name, array in start.items():
                env.memory[name][:] = array
            env.seed(np.arange(2), seed, 0)
            env.advance(np.arange(2), actions, Outcome.zeros(env.spec, 2))
            chosen[-1].append(int(memory.targets["target"][1, 3]))
    assert chosen[0] == chosen[1]


@pytest.mark.parametrize("opponent", ["scripted", "agents"])
@pytest.mark.parametrize("scenario", ["MMM2", "2c_vs_64zg", "terran_10_vs_11", "protoss_10_vs_10"])
def test_every_slot_stays_within_its_bounds(scenario, opponent):
    """A snapshot with a value outside them, or with a NaN, could not be restored."""
    env, rng = started(scenario, 8, opponent=opponent), np.random.default_rng(0)
    slots = env.slots(env.options)
    for _ in range(60):
        for name, slot in slots.items():
            assert slot.low <= env.memory[name].min() <= env.memory[name].max() <= slot.high, name
        play_randomly(env, rng)
