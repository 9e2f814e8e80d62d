"""Battles with `opponent="agents"`."""

import numpy as np
import pytest

import battle_sides
from arena import ATTACK, EAST, NORTH, STOP, arena, losses, place_of, play, seen, started
from coplay.battles import TACTICS, ScriptedTeam, play_episodes
from coplay.errors import InvalidArgumentError
from coplay.smac import StarCraft2Env
from coplay.teams import TeamView, join_actions
from coplay_server.envs.battle.scenarios import SCENARIOS
from coplay_server.envs.registry import ENVIRONMENTS
from coplay_server.simulation.catalog import draft

MODES = [
    {},
    {"order": "nearest", "reward": "global", "illegal_actions": "stop", "win_bonus": 3},
    {"actions": "polar", "observation": "shared", "reward": "local", "approach_reward": 1},
    {"use_unit_ranges": True, "obs_own_pos": True, "action_mask": False, "prob_obs_enemy": 0.999},
]
SHAPES = ("observation_parts", "state_parts", "state_size", "infos", "num_choices", "masked")


def views(spec):
    return [TeamView(spec, team) for team in spec.opposing_teams]


@pytest.mark.parametrize("mode", MODES)
def test_each_side_of_every_scenario_has_the_spec_of_the_usual_battle(mode):
    for scenario, usual in SCENARIOS.items():
        name = f"battle-{scenario}"
        both = draft(ENVIRONMENTS, name, mode | {"opponent": "agents"}).spec
        assert both.opposing_teams == ("allies", "enemies")
        assert len({agent.name for agent in both.agents}) == both.num_agents
        swapped = {"allies": usual["enemies"], "enemies": usual["allies"]}
        for view, teams in zip(views(both), ({}, swapped), strict=True):
            alone = draft(ENVIRONMENTS, name, mode | teams).spec
            assert [getattr(view.spec, it) for it in SHAPES] == [
                getattr(alone, it) for it in SHAPES
            ]
            assert [it[2:] for it in view.spec.agents] == [it[2:] for it in alone.agents]


TERRAN, PROTOSS = {"marine": 2, "marauder": 1, "medivac": 1}, {"stalker": 1, "zealot": 2}
# Each unit has a point of its own, and the terrans' are not in the order in which SMAC sorts them.
TERRAN_START = np.array([[9, 8.5], [7, 11], [10.5, 10], [8, 13]])
PROTOSS_START = np.array([[18.5, 9], [19, 12], [17.5, 11]])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("team", ["allies", "enemies"])
def test_a_side_has_the_steps_of_the_usual_battle_while_its_opponents_stand(client, team, mode):
    """The terrans play as the allies, or as the enemies of the battle's mirror image."""
    ground = ["." * 32] * 16 + ["#" * 20 + "." * 12] * 8 + ["." * 32] * 8
    usual = {"allies": TERRAN, "enemies": PROTOSS, "ground": ground, "enemy_orders": "none"}
    usual |= {"ally_start": TERRAN_START.tolist(), "enemy_start": PROTOSS_START.tolist(), **mode}
    both = usual | {"opponent": "agents"}
    if team == "enemies":
        both |= {
            "allies": PROTOSS,
            "enemies": TERRAN,
            "ground": [row[::-1] for row in ground],
            "ally_start": (PROTOSS_START * (-1, 1) + (32, 0)).tolist(),
            "enemy_start": (TERRAN_START * (-1, 1) + (32, 0)).tolist(),
        }
    with (
        client.make("battle-3m", options=usual) as alone,
        client.make("battle-3m", options=both) as env,
    ):
        view = TeamView(env.spec, team)
        (other,) = (it for it in views(env.spec) if it.team != team)
        stand = np.full((1, 3), STOP) if env.spec.masked else np.zeros((1, 3, 3))
        moves = np.array([[NORTH, EAST, NORTH, EAST]])
        if not env.spec.masked:
            moves = np.array([[[0, 2, 1], [0, 0.3, 1], [0, 1, 2], [0, -0.4, 1]]])
        step = env.reset()
        # Each shuffles its list of the protoss, so this waits for the same one of four orders.
        starts = (alone.reset() for _ in range(50))
        expected = next(
            it for it in starts if np.allclose(it.state, view.step(step).state, atol=1e-5)
        )
        for _ in range(3):
            own = view.step(step)
            for field in ("observation", "state", "reward", "action_mask", "alive"):
                if getattr(expected, field) is not None:
                    np.testing.assert_allclose(
                        getattr(own, field), getattr(expected, field), atol=1e-5, err_msg=field
                    )
            np.testing.assert_equal(own.info, expected.info)
            expected = alone.step(moves)
            step = env.step(join_actions(env.spec, {team: moves, other.team: stand}))


@pytest.mark.parametrize(
    ("scenario", "options"),
    [
        ("8m", {}),
        ("MMM", {}),
        ("1c3s5z", {"order": "nearest"}),
        ("bane_vs_bane", {}),
        ("2s3z", {"ally_start": [[14, 16]], "enemy_start": [[18, 16]]}),
        ("2s3z", {"ally_start": [[12, 12]], "enemy_start": [[20, 20]]}),
        ("protoss_10_vs_10", {"reflect_chance": 1}),
    ],
)
def test_both_sides_of_an_even_battle_start_alike_but_for_the_shuffle(scenario, options):
    env, rows = started(scenario, 4, opponent="agents", shuffled=False, **options), np.arange(4)
    observation = np.empty((4, env.spec.num_agents, env.spec.observation_size), "f4")
    state = np.empty((4, env.spec.state_size), "f4")
    env.observe(rows, observation)
    env.state(rows, state)
    for both in (observation, state, env.legal(rows)):
        np.testing.assert_allclose(*np.split(both, 2, axis=1), atol=1e-5)


def test_the_allies_start_as_they_do_against_the_script():
    both, usual = started("MMM2", opponent="agents"), started("MMM2")
    fields = ["x", "y", "health", "shield", "cooldown"]
    assert both.units[fields][:, :10].tolist() == usual.units[fields][:, :10].tolist()
    # The script's march has begun one loop earlier, in which a medivac gains 0.5625 / 16.
    gained = usual.units["energy"][0, :10] - both.units["energy"][0, :10]
    assert gained == pytest.approx([0] * 9 + [0.5625 / 16], abs=1e-5)


def test_enemies_do_nothing_unless_told_and_their_east_is_the_maps_west():
    env = started("3m", opponent="agents")
    start = place_of(env, 3)
    play(env, [STOP] * 6, steps=5)
    assert place_of(env, 3) == start
    play(env, [STOP] * 3 + [EAST, STOP, STOP])
    assert place_of(env, 3) == pytest.approx((start[0] - 2.25 / 2, start[1]))


@pytest.mark.parametrize("slot", [0, 1])
def test_an_attack_hits_the_unit_that_the_observation_has_in_its_slot(slot):
    """The marine is created first, but the marauder is the first agent."""
    team = {"marine": 1, "marauder": 1}
    env = arena(team, team, [(10, 16), (10, 18), (14, 16), (14, 18)], opponent="agents")
    play(env, [STOP, STOP, STOP, ATTACK + slot])
    assert losses(env) == ([5, 0, 0, 0] if slot else [0, 6, 0, 0])
    opponents = seen(env)[3, 4:18].reshape(2, 7)
    assert opponents[slot, 4] == pytest.approx(120 / 125 if slot else 39 / 45)


def test_an_enemy_medivac_heals_its_own_side():
    places = [(3, 3), (20, 16), (21, 16)]
    env = arena({"marine": 1}, {"marine": 1, "medivac": 1}, places, opponent="agents")
    env.units["health"][0, :2] = 20
    play(env, [STOP, STOP, ATTACK])
    assert env.units["health"][0, :2].tolist() == [20, 24.5]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, *[(4 + 10 + 200) * 20 / (45 + 10 + 200)] * 2]),
        ({"reward": "global", "win_bonus": 3, "own_loss_weight": 0.5}, [-2, 7, 7]),
        ({"reward": "local", "neighbours": 2}, [-4, 4, 0]),
    ],
)
def test_each_side_is_paid_for_its_own_deeds(options, expected):
    places = [(10, 16), (13, 16), (17, 16)]
    env = arena({"marine": 1}, {"marine": 2}, places, opponent="agents", **options)
    env.units["health"][0, 0] = 4
    outcome = play(env, [STOP, ATTACK, STOP])
    assert outcome.reward[0].tolist() == pytest.approx(expected)
    assert outcome.terminated[0]
    assert {key for key, value in outcome.info.items() if value[0] == 1} == {
        "won/enemies",
        "dead_allies/allies",
        "dead_enemies/enemies",
        "length",
    }


def test_each_side_has_its_own_spotters_and_count_of_illegal_actions():
    places = [(10, 16), (14, 15), (14, 17)]
    options = {"prob_obs_enemy": 0, "illegal_actions": "stop", "opponent": "agents"}
    env = arena({"marine": 1}, {"marine": 2}, places, **options)
    outcome = play(env, [STOP, 0, 0])
    assert [outcome.info[f"illegal_actions/{team}"][0] for team in env.spec.teams] == [0, 2]
    assert seen(env)[0, [8, 13]].tolist() == [1, 1]
    assert sorted(seen(env)[1:, 8]) == [0, 1]


def test_an_action_in_the_padding_is_refused(client):
    with client.make("battle-5m_vs_6m", opponent="agents", illegal_actions="stop") as env:
        assert not env.reset().action_mask[0, 5:, 11].any()
        with pytest.raises(InvalidArgumentError, match="enemy_marine_0"):
            env.step(np.full((1, 11), 11))


@pytest.mark.parametrize("tactic", TACTICS)
@pytest.mark.parametrize("team", ["allies", "enemies"])
@pytest.mark.parametrize(
    ("scenario", "options"),
    [
        ("MMM2", {"order": "nearest"}),
        ("3s_vs_4z", {"actions": "polar"}),
        ("protoss_10_vs_11", {}),
    ],
)
def test_a_script_on_either_side_beats_a_team_that_stands(client, scenario, options, team, tactic):
    with client.make(f"battle-{scenario}", 2, 0, opponent="agents", **options) as env:

        def stand(step):
            return step.alive * STOP if env.spec.masked else np.zeros((*step.alive.shape, 3))

        script = ScriptedTeam(TeamView(env.spec, team).spec, tactic)
        results = play_episodes(env, dict.fromkeys(env.spec.teams, stand) | {team: script})
    (other,) = set(env.spec.teams) - {team}
    assert results[f"won/{team}"].all()
    assert not results[f"won/{other}"].any()
    # A battle is won with MMM2's medivac alive, which is 150 + 10 of at least 1015 points.
    (opponents,) = (it.spec.num_agents for it in views(env.spec) if it.team == other)
    spared = opponents - results[f"dead_enemies/{team}"]
    assert spared.max() <= (scenario == "MMM2")
    assert (results[f"return/{team}"] > 19.9 - spared * 20 * 160 / 1015).all()
    assert not results[f"return/{other}"].any()


@pytest.mark.parametrize(
    ("scenario", "policy", "games"),
    [
        ("3m", "random", 1000),
        ("8m", "scripted", 500),
        ("2s3z", "scripted", 400),
        ("MMM", "scripted", 300),
        ("1c3s5z", "scripted", 300),
    ],
)
def test_one_policy_wins_equally_often_on_each_side(client, scenario, policy, games):
    """Without mirrored formations, the allies would win 0.61 of 8m and 0.66 of 2s3z."""
    row = battle_sides.measure(client, scenario, policy, games, seed=0)
    assert row["allies_won"] + row["enemies_won"] > 0.9 * games
    assert row["p"] > 0.01


def test_ties_fall_to_each_hand_equally_often():
    """Two marines that meet head-on pass each other on the left, or on the right."""
    env = arena({"marine": 1}, {"marine": 1}, [(15, 16), (17, 16)], 400, opponent="agents")
    play(env, [EAST, EAST])
    assert np.mean(env.units["y"][:, 0] > 16) == pytest.approx(0.5, abs=0.07)


def test_what_plays_only_one_side_says_so(client, server):
    with pytest.raises(InvalidArgumentError, match="real game cannot play opponent='agents'"):
        client.make("sc2-3m", opponent="agents")
    with pytest.raises(InvalidArgumentError, match="TeamView"):
        ScriptedTeam(draft(ENVIRONMENTS, "battle-3m", {"opponent": "agents"}).spec)
    with pytest.raises(InvalidArgumentError, match="opponent='agents'"):
        StarCraft2Env("3m", server=server.address, options={"opponent": "agents"})
