"""The named scenarios, and users' own."""

import numpy as np
import pytest

from arena import place_of, started
from coplay.battles import play_episodes
from coplay.battles.teams import Teams
from coplay.errors import InvalidArgumentError
from coplay_server.envs.battle.scenarios import SCENARIOS
from coplay_server.envs.registry import ENVIRONMENTS
from coplay_server.simulation.catalog import draft

SIZES = {
    "3m": (30, 48, 9, 60),
    "8m": (80, 168, 14, 120),
    "25m": (250, 950, 31, 150),
    "5m_vs_6m": (55, 98, 12, 70),
    "8m_vs_9m": (85, 179, 15, 120),
    "10m_vs_11m": (105, 243, 17, 150),
    "27m_vs_30m": (285, 1170, 36, 180),
    "MMM": (160, 290, 16, 150),
    "MMM2": (176, 322, 18, 180),
    "2s3z": (80, 120, 11, 120),
    "3s5z": (128, 216, 14, 150),
    "3s5z_vs_3s6z": (136, 230, 15, 170),
    "1c3s5z": (162, 270, 15, 180),
    "3s_vs_3z": (36, 54, 9, 150),
    "3s_vs_4z": (42, 61, 10, 200),
    "3s_vs_5z": (48, 68, 11, 250),
    "2m_vs_1z": (16, 26, 7, 150),
    "2s_vs_1sc": (17, 27, 7, 300),
    "6h_vs_8z": (78, 140, 14, 150),
    "corridor": (156, 282, 30, 400),
    "so_many_baneling": (202, 397, 38, 100),
    "bane_vs_bane": (336, 984, 30, 200),
    "2c_vs_64zg": (332, 342, 70, 400),
    "protoss_5_vs_5": (92, 130, 11, 200),
    "protoss_10_vs_10": (182, 310, 16, 200),
    "protoss_20_vs_20": (362, 820, 26, 200),
    "protoss_10_vs_11": (191, 327, 17, 200),
    "protoss_20_vs_23": (389, 901, 29, 200),
    **{f"{race}_5_vs_5": (82, 120, 11, 200) for race in ("terran", "zerg")},
    **{f"{race}_10_vs_10": (162, 290, 16, 200) for race in ("terran", "zerg")},
    **{f"{race}_20_vs_20": (322, 780, 26, 200) for race in ("terran", "zerg")},
    **{f"{race}_10_vs_11": (170, 306, 17, 200) for race in ("terran", "zerg")},
    **{f"{race}_20_vs_23": (346, 858, 29, 200) for race in ("terran", "zerg")},
    "5m": (50, 90, 11, 70),
    "10m": (100, 230, 16, 150),
    "20m": (200, 660, 26, 150),
}
"""The sizes of the observation, the state and the actions, and the time limit, in the originals."""


@pytest.mark.parametrize("engine", ["battle", "sc2"])
def test_sizes_are_those_of_smac_and_smacv2(engine):
    specs = {name: draft(ENVIRONMENTS, f"{engine}-{name}", {}).spec for name in SCENARIOS}
    sizes = {
        name: (spec.observation_size, spec.state_size, spec.num_choices, spec.max_episode_steps)
        for name, spec in specs.items()
    }
    del sizes["skirmish"]  # It has no original.
    assert sizes == SIZES


@pytest.mark.parametrize(
    ("scenario", "allies", "enemies"),
    [
        ("3s_vs_5z", "", ""),
        ("2s3z", "stalker zealot", "zealot stalker"),
        ("1c3s5z", "colossus stalker zealot", "colossus stalker zealot"),
        ("MMM2", "marauder marine medivac", "marauder marine medivac"),
        ("bane_vs_bane", "baneling zergling", "baneling zergling"),
        ("protoss_5_vs_5", "stalker zealot colossus", "stalker zealot colossus"),
        ("terran_5_vs_5", "marine marauder medivac", "marine marauder medivac"),
        ("zerg_5_vs_5", "zergling hydralisk baneling", "zergling hydralisk baneling"),
    ],
)
def test_one_hots_are_in_the_originals_order(scenario, allies, enemies):
    teams = Teams.of(SCENARIOS[scenario])
    assert (teams.one_hot(0), teams.one_hot(1)) == (allies.split(), enemies.split())


@pytest.mark.parametrize(
    ("scenario", "real_return", "real_length"),
    [
        ("3m", 1.47, 27.7),
        ("8m", 1.91, 35.1),
        ("2s3z", 3.84, 52.0),
        ("MMM2", 1.84, 40.4),
        ("corridor", 3.24, 34.3),
    ],
)
def test_random_play_is_like_the_real_games(client, scenario, real_return, real_length):
    """docs/findings/battles.md links to the logs of these figures, and lists the misses."""
    with client.make(f"battle-{scenario}", 512, 0, autoreset=False, pay_regeneration=True) as env:
        results = play_episodes(env, lambda _: env.sample_actions())
    assert results["return"].mean() == pytest.approx(real_return, rel=0.15)
    assert results["length"].mean() == pytest.approx(real_length, rel=0.2)


def test_a_user_can_describe_units_starts_and_ground():
    ground = ["." * 32] * 22 + ["#" * 10 + "." * 22] * 10
    env = started(
        "3m",
        allies={"hydralisk": 2, "baneling": 1},
        enemies={"zealot": 2},
        ground=ground,
        ally_start={"hydralisk": [[2, 2], [2, 8]], "baneling": [[1, 5]]},
        enemy_start=[[8, 5]],
        shuffled=False,
    )
    assert np.argwhere(env.walkable).max(axis=0).tolist() == [9, 9]
    assert [agent.name for agent in env.spec.agents] == ["baneling_0", "hydralisk_0", "hydralisk_1"]
    # The second zealot is pushed south until they overlap by 1/16, less 1/1024: 5 - 0.9385.
    expected = [(1, 5), (2, 2), (2, 8), (8, 5), (8, 4.0615)]
    np.testing.assert_allclose([place_of(env, unit) for unit in range(5)], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("scenario", "options", "ground", "orders"),
    [
        ("5m", {}, "open", "hunt"),
        ("8m", {"enemies": {"marine": 7}}, "open", "hunt"),
        ("8m", {"enemies": {"marine": 9}}, "band", "march"),
        ("corridor", {"enemies": {"zergling": 12}}, "corridor", "march"),
    ],
)
def test_other_teams_play_where_the_real_game_can_play_them(scenario, options, ground, orders):
    setup = draft(ENVIRONMENTS, f"battle-{scenario}", options).options.setup
    assert (setup.ground, setup.enemy_orders) == (ground, orders)


@pytest.mark.parametrize(
    ("scenario", "options", "message"),
    [
        ("3m", {"allies": {"marines": 3}}, "unknown unit 'marines': did you mean 'marine'"),
        ("3m", {"allies": {"medivac": 2}}, "needs a unit with a weapon"),
        ("3m", {"allies": {"marine": 100, "zealot": 100}}, "200 units, but at most 128"),
        ("3m", {"allies": {"marine": -1}}, "greater than or equal to 0"),
        ("3m", {"allies": 3}, "should be a table"),
        ("3m", {"allies": {"unit": 3}}, "needs 'unit_weights'"),
        ("3m", {"ground": "coridor"}, "did you mean 'corridor'"),
        ("3m", {"ground": ["#" * 32]}, "has 1 rows, but needs 32"),
        ("3m", {"ground": ["x" * 32] * 32}, "row 0 of option 'ground'"),
        ("3m", {"ground": "pit"}, r"\(23, 16\) is not on walkable ground: set 'enemy_start'"),
        ("3m", {"ally_start": [[9, 32]]}, "less than 32"),
        ("3m", {"ally_start": [9, 16]}, "should be a valid list"),
        ("3m", {"ally_start": {"zealot": [[9, 16]]}}, "no points for the type 'marine'"),
        ("5m", {"enemy_goal": [[1, 1]]}, "needs 'enemy_orders' to be 'march'"),
        ("zerg_5_vs_5", {"allies": {"zergling": 5}}, "a count of 'unit' alone"),
        ("zerg_5_vs_5", {"ground": "band"}, "draws the starts on the ground 'open'"),
        ("zerg_5_vs_5", {"unit_weights": {"baneling": 1}}, "at least 1% of its weight"),
        ("terran_5_vs_5", {"never_alone": []}, "must list 'medivac'"),
    ],
)
def test_a_bad_scenario_is_refused_with_the_cause(scenario, options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        draft(ENVIRONMENTS, f"battle-{scenario}", options)
