"""Walls, cliffs, the playable area and path-finding."""

import math

import numpy as np
import pytest

from arena import (
    EAST,
    NORTH,
    SOUTH,
    STOP,
    WEST,
    arena,
    command,
    pacify,
    place_of,
    play,
    play_randomly,
    started,
)
from coplay_server.envs.battle import grounds
from coplay_server.envs.battle.rules import records

WALLED = [("#" * 16 + "." + "#" * 15) if y < 26 else "#" * 32 for y in reversed(range(32))]
"""A wall one cell thick runs along x = 16, from the south up to y = 26."""


def clearances(env):
    """Returns how much nearer each living unit may come to a wall, which it may overlap by 1/16."""
    playable = np.pad(np.ones((28, 28), bool), 2)
    lives = env.units["health"] > 0
    units, stats = env.units[lives], env.stats[env.types[lives]]
    result = np.zeros(len(units))
    for group, free in (
        (~stats["climbs"] & ~stats["flies"], env.walkable),
        (stats["climbs"], env.walkable | env.cliffs),
        (stats["flies"], env.walkable | playable),
    ):
        centres = np.argwhere(np.pad(~free, 1, constant_values=True)) - 0.5
        places = np.stack([units["x"][group], units["y"][group]], axis=-1)
        gaps = np.maximum(np.abs(places[:, None] - centres) - 0.5, 0)
        result[group] = np.linalg.norm(gaps, axis=-1).min(axis=1) - stats["inner_radius"][group]
    return result + 1 / 16


@pytest.mark.parametrize(
    "scenario",
    [
        "MMM2",
        "2m_vs_1z",
        "2s_vs_1sc",
        "6h_vs_8z",
        "corridor",
        "so_many_baneling",
        "bane_vs_bane",
        "2c_vs_64zg",
        "protoss_20_vs_23",
        "terran_20_vs_23",
    ],
)
def test_no_unit_ever_stands_in_a_wall(scenario):
    env, rng = started(scenario, copies=3), np.random.default_rng(0)
    for _ in range(70):
        assert clearances(env).min() > -0.01
        play_randomly(env, rng)


def extremes(ground):
    """Returns the furthest north, east, south and west that a marine and a medivac get."""
    start = {"ally_start": [[16, 16]], "enemy_start": [[16, 16]]}
    env = pacify(
        arena({"marine": 1, "medivac": 1}, {"medivac": 1, "marine": 1}, ground=ground, **start)
    )
    env.units["health"][0, 2:] = 0  # They would be in the way.
    reached = []
    for action, axis in ((NORTH, "y"), (EAST, "x"), (SOUTH, "y"), (WEST, "x")):
        for _ in range(32):
            play(env, [action, action])
            assert clearances(env).min() > -0.01
        reached.append(env.units[axis][0, :2].copy())
    return np.transpose(reached)


@pytest.mark.parametrize("name", grounds.GROUNDS)
def test_every_named_ground_has_a_closed_margin_of_two_cells_for_fliers_too(name):
    cells = np.argwhere(grounds.cells(grounds.GROUNDS[name], grounds.WALKABLE + grounds.CLIFF))
    assert 2 <= cells.min() <= cells.max() < 30
    # A medivac keeps 0.75 - 1/16 = 0.6875 from the margin.
    assert extremes(name)[1] == pytest.approx([29.3125, 29.3125, 2.6875, 2.6875], abs=1e-3)


@pytest.mark.parametrize(
    ("ground", "edges"),
    [("band", (25, 30, 7, 2)), ("open", (30, 30, 2, 2)), (["#" * 32] * 32, (32, 32, 0, 0))],
)
def test_a_walker_goes_to_the_very_edge_of_the_ground(ground, edges):
    inwards = np.array([-1, -1, 1, 1]) * (0.375 - 1 / 16)
    assert extremes(ground)[0] == pytest.approx(edges + inwards, abs=1e-3)


def test_a_custom_ground_opens_the_margin_to_fliers_too():
    expected = [32 - 0.6875, 32 - 0.6875, 0.6875, 0.6875]
    assert extremes(["#" * 32] * 32)[1] == pytest.approx(expected, abs=1e-3)


def test_a_crowd_cannot_press_a_unit_through_a_thin_wall():
    starts = {"ally_start": [[15.5, 5]], "enemy_start": [[10, 5]]}
    env = arena({"colossus": 1, "zealot": 3}, {"zergling": 128}, ground=WALLED, **starts)
    for _ in range(12):
        play(env, [STOP] * 4)
        assert clearances(env).min() > -0.01
        assert env.units["x"].max() < 16


def steps_to_strike(env):
    for steps in range(1, 100):
        command(env, {0: (records.ATTACK, 1, 0, 0)})  # No action orders one from so far.
        if env.memory["struck"][0, 0] >= 0:
            return steps
    return math.inf


def test_a_unit_takes_the_shortest_way_round_a_wall():
    env = arena({"zealot": 1}, {"spine_crawler": 1}, [(10, 10), (23, 10)], ground=WALLED)
    env.units["cooldown"][0, 1] = 300
    # It walks to the wall's end, across it, and back until it touches, at 1.125 a step.
    length = 2 * math.hypot(6, 16.4) + 1 - (0.5 + 0.875 + 0.1)
    assert steps_to_strike(env) == pytest.approx(length / 1.125, abs=1.5)


def test_zerglings_take_the_ramp_while_a_colossus_climbs_the_cliff():
    starts = {"ground": "plateau", "ally_start": [[16, 7]], "enemy_start": [[16, 18]]}
    walker = arena({"zergling": 1}, {"spine_crawler": 1}, **starts)
    walker.units["cooldown"][0, 1] = 300
    length = math.hypot(12.4, 4.6) + 2.8 + math.hypot(12.4, 3.6) - (0.375 + 0.875 + 0.1)
    assert steps_to_strike(walker) == pytest.approx(length / 1.4766, abs=1.5)

    climber = arena({"colossus": 1}, {"spine_crawler": 1}, **starts)
    climber.units["y"][0, 0] = 10
    play(climber, [NORTH], steps=4)
    assert place_of(climber, 0) == pytest.approx((16, 14.5))


@pytest.mark.parametrize(("colossus_y", "takes_the_ramp"), [(12.9, True), (12.1, False)])
def test_a_zergling_goes_to_the_nearer_side_of_a_colossus_on_the_cliff(colossus_y, takes_the_ramp):
    starts = {"ground": "plateau", "ally_start": [[16, 16]], "enemy_start": [[16, 7]]}
    env = arena({"colossus": 1}, {"zergling": 1}, enemy_orders="swarm", **starts)
    env.units["y"][0, 0], env.units["cooldown"][0, 0] = colossus_y, 300
    play(env, [STOP], steps=25)
    assert env.units["shield"][0, 0] < 150
    assert (place_of(env, 1)[1] > 13) == takes_the_ramp


def test_a_colossus_walks_over_ground_units_and_a_zealot_round_them():
    places = [(10, 16), (10, 8), (12, 16), (12, 8)]
    env = arena({"colossus": 1, "zealot": 1}, {"marine": 2}, places)
    env.units["cooldown"][0, 2:] = 300
    env.units["cooldown"][0, 0] = 300
    play(env, [EAST, EAST], steps=4)
    assert place_of(env, 0) == pytest.approx((14.5, 16))
    assert 13.5 < place_of(env, 1)[0] < 14.4
    assert abs(place_of(env, 1)[1] - 8) > 0.8 - 1 / 16  # They touch at 0.5 + 0.375 - 1/16.
    assert [place_of(env, 2), place_of(env, 3)] == places[2:]


def test_zerglings_pour_through_the_corridor_and_surround_their_prey():
    env = started("corridor", allies={"spine_crawler": 1}, ally_start=[[6, 6]])
    attackers = set()
    for _ in range(28):
        env.units["health"][0, 0] = 300
        play(env, [STOP])
        attackers |= set(np.flatnonzero(env.memory["struck"][0] >= 0))
    assert (env.units["y"][0] < 12).all()
    assert len(attackers) >= 9  # At most 11 fit on a circle of 1.35.


def test_a_swarm_gets_up_the_plateaus_ramps():
    """The way is some 30 cells, or 20 steps. Two abreast, 64 pass one ramp in 15 steps more."""
    env = started("2c_vs_64zg", copies=4, allies={"spine_crawler": 1})
    for _ in range(35):
        env.units["health"][:, 0] = 300
        play(env, [STOP])
    assert (env.units["y"] > 13).all()
    assert (abs(env.units["x"] - 16) < 9).all()  # The ramps end 9 cells from the middle.


def test_a_crowd_wraps_round_a_line_of_defenders():
    """A policy once won corridor with such a line, as the zerglings wavered at its ends."""
    env = arena({"zealot": 6}, {"zergling": 24}, copies=8, enemy_orders="march")
    env.units["x"][:, :6], env.units["y"][:, :6] = 12, 13.5 + np.arange(6)
    for _ in range(18):
        env.units["health"][:, :6] = 100
        play(env, [STOP] * 6)
    # About eight fit along the front, and two at each end.
    assert (env.units["x"][:, 6:] < 11.5).sum(axis=1).min() >= 7
