"""Where and how units start, and how the enemies are listed, against the game's recordings."""

import math
from collections import Counter

import numpy as np
import pytest

from arena import ATTACK, STOP, arena, losses, place_of, play, seen, started
from coplay.battles.units import NAMES, STOCK, name_of

FULL = {
    "baneling": (30, 0),
    "colossus": (200, 150),
    "marauder": (125, 0),
    "marine": (45, 0),
    "medivac": (150, 0),
    "stalker": (80, 80),
    "zealot": (100, 50),
    "zergling": (35, 0),
}
"""The health and the shields of each type."""
FOUR_ORDERS = {(0, 1, 2): 0.25, (0, 2, 1): 0.25, (1, 2, 0): 0.25, (2, 1, 0): 0.25}
"""The first of three goes to either end of the list, and the second to either end of the rest."""
MARINES = [(9, 16), (9, 15.3115), (9.6885, 16), (9, 16.6885), (8.3115, 16)]
MARINES += [(9.75, 15.25), (9.75, 16.75), (8.25, 16.75)]
STALKERS, ZEALOTS = (
    [(9, 16), (9, 14.8115)],
    [(9.9414, 15.5054), (9.7517, 16.7517), (8.248, 16.7517)],
)
THREE_STALKERS = [(9, 14.8115), (9, 16), (10.1885, 16)]
FIVE_ZEALOTS = [(7.5, 16.5), (8, 15.5), (8.5, 17), (9, 18), (9.5, 17)]
GRID = [(9 + 0.75 * x, 16 + 0.75 * y) for x in range(-2, 3) for y in range(-2, 3)]


@pytest.mark.parametrize(
    ("scenario", "recorded"),
    [
        ("3m", sorted(MARINES[:3])),
        ("8m", sorted(MARINES)),
        ("2s3z", sorted(STALKERS) + sorted(ZEALOTS)),
        ("MMM2", [(7.875, 14.875), (8.169, 16.966)]),  # The marauders.
        ("3s5z", THREE_STALKERS + FIVE_ZEALOTS),
        ("1c3s5z", [(9, 16), *THREE_STALKERS, *FIVE_ZEALOTS]),
        ("25m", sorted(MARINES[1:5] + [spot for spot in GRID if math.dist(spot, (9, 16)) != 0.75])),
    ],
)
def test_agents_start_at_the_recorded_places(scenario, recorded):
    env = started(scenario)
    places = [place_of(env, agent) for agent in range(len(recorded))]
    np.testing.assert_allclose(places, recorded, atol=1e-3)


def test_marching_enemies_have_walked_one_loop_at_the_first_observation():
    """They are created at 23, 23 and 23.6885, and a stride is 0.1406."""
    assert sorted(started("3m").units["x"][0, 3:]) == pytest.approx(
        [22.859, 22.859, 23.548], abs=1e-3
    )


@pytest.mark.parametrize(
    ("start", "expected"),
    [([0.5, 16], (2.3125, 16)), ([9, 31.5], (9, 29.6875)), ([0, 0], (2.3125, 2.3125))],
)
def test_a_start_on_the_margin_moves_to_the_nearest_playable_spot(start, expected):
    """A marine comes within 0.375 - 1/16 of the edges at 2 and 30, as corridor's zerglings do."""
    env = arena({"marine": 1}, {"marine": 1}, ally_start=[start])
    assert place_of(env, 0) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("scenario", ["27m_vs_30m", "1c3s5z", "2c_vs_64zg", "zerg_20_vs_23"])
def test_units_start_apart_and_agents_are_sorted_by_type_x_and_y(scenario):
    env = started(scenario, copies=8, enemy_orders="none")
    for units, types in zip(env.units, env.types, strict=True):
        walkers = ~env.stats["climbs"][types]
        places, radii = (units["x"] + 1j * units["y"])[walkers], env.stats["radius"][types[walkers]]
        gaps = abs(places - places[:, None]) - radii - radii[:, None] + 9 * np.eye(len(places))
        assert gaps.min() > -1 / 16 - 1e-3
        keys = list(zip(types, units["x"], units["y"], strict=True))[: env.allies]
        assert keys == sorted(keys)


@pytest.mark.parametrize("opponent", ["scripted", "agents"])
@pytest.mark.parametrize("scenario", ["MMM2", "1c3s5z", "bane_vs_bane", "terran_10_vs_11"])
def test_every_unit_starts_with_the_full_health_of_its_own_type(scenario, opponent):
    env = started(scenario, copies=8, opponent=opponent)
    for _ in range(2):
        names = [name_of(kind) for kind in env.types.ravel()]
        assert env.units[["health", "shield"]].ravel().tolist() == [FULL[name] for name in names]
        # A marching medivac has regained 0.5625 / 16 in its first loop.
        energy = [50 * (name == "medivac") for name in names]
        assert env.units["energy"].ravel() == pytest.approx(energy, abs=0.04)
        env.units["health"] = env.units["shield"] = env.units["energy"] = 1
        env.restart(np.arange(8))


@pytest.mark.parametrize(("opponent", "offset"), [("scripted", STOCK), ("agents", 0)])
def test_a_scripted_enemys_type_number_is_that_of_the_stock_unit(opponent, offset):
    marine = NAMES.index("marine")
    assert (
        started("3m", opponent=opponent).types[0].tolist() == [marine] * 3 + [marine + offset] * 3
    )


def shares(orders):
    return {key: count / len(orders) for key, count in Counter(map(tuple, orders.tolist())).items()}


def test_three_enemies_are_listed_in_four_orders_which_each_episode_draws_anew():
    env, episodes = started("3m", copies=2000), []
    for _ in range(2):
        # The second that is created stands south of the first, and the third east of it.
        episodes.append((env.units["y"][:, 3:] < 15.5) + 2 * (env.units["x"][:, 3:] > 23.2))
        assert shares(episodes[-1]) == pytest.approx(FOUR_ORDERS, abs=0.03)
        env.restart(np.arange(2000))
    assert np.equal(*episodes).all(axis=1).mean() == pytest.approx(0.25, abs=0.03)


def test_each_side_of_agents_has_its_own_shuffle_of_its_opponents():
    env = started("3m", 2000, opponent="agents", ally_start=[[14, 16]], enemy_start=[[18, 16]])
    out = np.empty((2000, 6, env.spec.observation_size), "f4")
    env.observe(np.arange(2000), out)
    # Each side's second agent is at its start, and sees them at (4, 0), (4, -0.69) and (3.31, 0).
    opponents = 9 * out[:, [1, 4], 4:19].reshape(2000, 2, 3, 5)
    orders = (opponents[..., 3] < -0.5) + 2 * (opponents[..., 2] < 3.5)
    for side in range(2):
        assert shares(orders[:, side]) == pytest.approx(FOUR_ORDERS, abs=0.03)
    assert (orders[:, 0] == orders[:, 1]).all(axis=1).mean() == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("opponent", ["scripted", "agents"])
@pytest.mark.parametrize("seed", range(4))
def test_an_attack_hits_the_enemy_that_a_shuffled_list_shows_in_its_slot(opponent, seed):
    starts = {"ally_start": [[19, 16]], "seed": seed, "shuffled": True}
    env = arena({"marine": 1}, {"marine": 3}, opponent=opponent, **starts)
    play(env, [ATTACK] + [STOP] * (env.spec.num_agents - 1))
    assert sorted(losses(env)[1:]) == [0, 0, 6]
    assert seen(env)[0, 8:19:5] == pytest.approx([39 / 45, 1, 1])
