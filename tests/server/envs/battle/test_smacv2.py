"""SMACv2's draws, ranges and partial observability."""

import numpy as np
import pytest

from arena import ATTACK, NORTH, STOP, arena, losses, place_of, play, seen, started
from coplay.battles.units import NAMES, STOCK


def dealt(scenario, **options):
    """Returns many copies' types and start points, before the units are placed and sorted."""
    env = started(scenario, copies=4000, **options)
    env.deal(np.arange(4000))
    return np.array(NAMES)[env.types % STOCK], env.units["x"], env.units["y"]


def test_each_ally_is_drawn_by_itself_and_the_enemy_is_a_copy():
    names, _, _ = dealt("protoss_5_vs_5")
    shares = [(names[:, :5] == name).mean() for name in ("stalker", "zealot", "colossus")]
    assert shares == pytest.approx([0.45, 0.45, 0.1], abs=0.012)
    assert (names[:, :5] == "stalker").all(axis=1).mean() == pytest.approx(0.45**5, abs=0.007)
    assert (names[:, :5] == names[:, 5:]).all()


def test_extra_enemies_are_a_team_of_their_own_and_no_team_is_all_medivacs():
    names, _, _ = dealt("terran_10_vs_11")
    assert set(names[:, -1]) == {"marine", "marauder"}
    weights = {"marine": 0.1, "medivac": 0.9}
    names, _, _ = dealt("terran_5_vs_5", unit_weights=weights)
    assert (names[:, :5] == "marine").any(axis=1).all()
    assert (names == "marine").mean() == pytest.approx(0.1 / (1 - 0.9**5), abs=0.01)


def test_half_of_the_starts_are_reflected_and_the_others_surrounded():
    _, x, y = dealt("zerg_10_vs_11")
    surrounded = (x[:, :10] == 16).all(axis=1) & (y[:, :10] == 16).all(axis=1)
    assert surrounded.mean() == pytest.approx(0.5, abs=0.025)

    mirror_x, mirror_y = x[~surrounded], y[~surrounded]
    assert np.quantile(mirror_x[:, :10], [0, 0.5, 1]) == pytest.approx([0, 7.5, 15], abs=0.2)
    assert np.quantile(mirror_y[:, :10], [0, 0.5, 1]) == pytest.approx([0, 16, 32], abs=0.4)
    np.testing.assert_allclose(mirror_x[:, 10:20], 32 - mirror_x[:, :10], atol=1e-5)
    assert (mirror_y[:, 10:20] == mirror_y[:, :10]).all()
    assert np.quantile(mirror_x[:, 20], [0, 0.5, 1]) == pytest.approx([16, 24, 32], abs=0.5)

    dx, dy = x[surrounded, 10:] - 16, y[surrounded, 10:] - 16
    np.testing.assert_allclose(abs(dx), abs(dy), atol=1e-5)
    assert np.quantile(abs(dx), [0, 0.5, 1]) == pytest.approx([2, 9, 16], abs=0.4)
    points = [set(zip(*pair, strict=True)) for pair in zip(dx, dy, strict=True)]
    assert all(len({(a > 0, b > 0) for a, b in groups}) == len(groups) for groups in points)
    # Four groups are all filled by 11 enemies with a chance of 0.834.
    counts = np.bincount([len(groups) for groups in points]) / len(points)
    assert (counts[1], counts[4]) == pytest.approx((0.25, 0.25 * 0.834), abs=0.03)
    assert np.mean((dx > 0) & (dy > 0)) == pytest.approx(0.25, abs=0.03)


def test_an_observation_with_unit_ranges_worked_out_on_paper():
    env = started("protoss_5_vs_5", allies={"unit": 2}, enemies={"unit": 3})
    names = ["colossus", "zealot", "stalker", "zealot", "zealot"]
    env.types[0] = [NAMES.index(name) for name in names]
    env.units["x"][0], env.units["y"][0] = (8, 8, 15, 8, 18), (16, 12, 16, 24, 16)
    env.units["health"][0], env.units["shield"][0] = (100, 100, 20, 100, 100), (30, 0, 40, 50, 50)
    expected = [
        *(1, 1, 1, 1),
        *(1, 0.7, 0.7, 0, 0.25, 0.5, 1, 0, 0),  # At the colossus's reach of 7.
        *(0, 0.8, 0, 0.8, 1, 1, 0, 1, 0),
        *[0] * 9,  # At its sight of 10.
        *(1, 0.4, 0, -0.4, 1, 0, 0, 1, 0),
        *(0.5, 0.2, 0.25, 0.5, 0, 0, 1),
    ]
    np.testing.assert_allclose(seen(env)[0], expected, atol=1e-6)
    env.units["x"][0, 2:], env.units["y"][0, 2:] = (10, 10.1, 30), 12
    assert env.legal(np.arange(1))[0, 1, ATTACK:].tolist() == [True, False, False]


def test_each_episodes_win_sums_to_twenty_whatever_its_enemies():
    env = started("zerg_5_vs_5", copies=16)

    def fight(*_):
        env.units["health"][:, 5:] = 0

    env.fight = fight
    assert len({tuple(types) for types in env.types}) > 1
    np.testing.assert_allclose(play(env, [STOP] * 5).reward, 20, rtol=1e-6)


def watching(chance, copies):
    """Three marauders of which only the first has seen the enemy, and then all come into sight."""
    places = [(20, 16), (3, 14), (3, 18), (28, 16)]
    env = arena({"marauder": 3}, {"zergling": 1}, places, copies, prob_obs_enemy=chance)
    play(env, [STOP] * 3)
    env.units["x"][:, 1:3] = 20
    play(env, [STOP] * 3)
    return env


def sees_the_enemy(env):
    out = np.empty((len(env.units), 3, env.spec.observation_size), "f4")
    env.observe(np.arange(len(env.units)), out)
    return out[:, :, 4:9].any(axis=-1)


def test_the_first_to_see_an_enemy_keeps_it_and_the_others_get_one_lasting_draw():
    env = watching(0.3, 2000)
    first = sees_the_enemy(env)
    assert first.mean(axis=0) == pytest.approx([1, 0.3, 0.3], abs=0.03)
    play(env, [STOP] * 3, steps=2)
    assert (sees_the_enemy(env) == first).all()


def test_when_the_spotter_dies_one_of_the_others_takes_over():
    env = watching(0.0, 500)
    env.units["health"][:, 0] = 0
    play(env, [0, STOP, STOP])
    sees = sees_the_enemy(env)
    assert (sees.sum(axis=1) == 1).all()
    assert sees[:, 1].mean() == pytest.approx(0.5, abs=0.07)


def test_without_the_mask_a_far_attack_is_legal_and_leaves_the_agent_where_it_is():
    env = arena({"marine": 1}, {"zergling": 1}, [(10, 16), (18, 16)], action_mask=False)
    assert env.legal(np.arange(1))[0, 0, ATTACK]
    assert seen(env)[0, 4:6] == pytest.approx([0, 8 / 9])
    play(env, [ATTACK], steps=3)
    assert (place_of(env, 0), losses(env)) == ((10, 16), [0, 0])


def test_after_a_far_attack_the_last_order_stands():
    env = arena({"marine": 1}, {"zergling": 1}, [(10, 16), (18, 16)], action_mask=False)
    play(env, [NORTH])
    play(env, [ATTACK], steps=2)
    assert place_of(env, 0) == pytest.approx((10, 18))  # A move is an order to go 2 cells.


@pytest.mark.parametrize(("distance", "health"), [(3.9, 14.5), (4.1, 10)])
def test_a_heal_out_of_reach_is_no_order_either(distance, health):
    """The reach is 4 between their centres, though the healing would work across 5.125."""
    places = [(10, 16), (10 + distance, 16), (29, 29)]
    options = {"action_mask": False, "use_unit_ranges": True}
    env = arena({"marine": 1, "medivac": 1}, {"marine": 1}, places, **options)
    env.units["health"][0, 0] = 10
    play(env, [STOP, ATTACK])
    assert env.units["health"][0, 0] == health
    assert place_of(env, 1) == pytest.approx(places[1])


@pytest.mark.parametrize("opponent", ["scripted", "agents"])
@pytest.mark.parametrize("scenario", ["protoss_20_vs_23", "terran_20_vs_23", "zerg_20_vs_23"])
def test_starts_that_are_drawn_near_the_edge_end_up_in_the_playable_area(scenario, opponent):
    """Points are drawn on the whole map, and 1 - (28 / 32) x (13 / 15) of the mirrored miss it."""
    env = started(scenario, copies=200, opponent=opponent)
    x, y, inner_radius = env.units["x"], env.units["y"], env.stats["inner_radius"][env.types]
    room = 14 - np.maximum(abs(x - 16), abs(y - 16)) - (inner_radius - 1 / 16)
    assert room.min() > -1e-4
    assert (room < 0.6).mean() > 0.1
