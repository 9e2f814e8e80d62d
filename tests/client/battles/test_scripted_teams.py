"""The scripted teams, on situations that are set up by hand and on whole battles."""

from types import SimpleNamespace

import numpy as np
import pytest

from arena import ATTACK, EAST, NORTH, STOP, WEST, arena
from coplay.battles import TACTICS, ScriptedTeam, play_episodes
from coplay.errors import InvalidArgumentError


def decide(team, env, started=False):
    rows, state = np.arange(1), np.empty((1, env.spec.state_size), "f4")
    env.state(rows, state)
    step = SimpleNamespace(
        state=state, action_mask=env.legal(rows), alive=env.alive(rows), started=np.array([started])
    )
    return team(step)[0].tolist()


def test_nearest_keeps_its_target_until_that_dies_or_the_episode_ends():
    env = arena({"marine": 2}, {"marine": 2}, [(10, 16), (15, 2), (15, 16), (14, 20)])
    team = ScriptedTeam(env.spec, "nearest")
    assert decide(team, env) == [ATTACK, NORTH]
    env.units["x"][0, 3] = 11
    assert decide(team, env)[0] == ATTACK
    assert decide(team, env, started=True)[0] == ATTACK + 1
    env.units["health"][0, [1, 3]] = 0
    assert decide(team, env) == [ATTACK, 0]


@pytest.mark.parametrize(("order", "slot"), [("fixed", 0), ("nearest", 1)])
def test_focus_takes_the_weakest_in_reach(order, slot):
    places = [(10, 16), (15, 16), (13, 16), (20, 16)]
    env = arena({"marine": 1}, {"marine": 3}, places, order=order)
    env.units["health"][0, 1:] = 20, 30, 5
    assert decide(ScriptedTeam(env.spec, "focus"), env) == [ATTACK + slot]


@pytest.mark.parametrize(
    ("enemy", "cooldown", "action"),
    [("zealot", 20, WEST), ("zealot", 0, ATTACK), ("stalker", 20, ATTACK)],
)
def test_kite_backs_away_from_a_shorter_range_while_its_weapon_cools(enemy, cooldown, action):
    env = arena({"stalker": 1}, {enemy: 1}, [(10, 16), (13, 16)])
    env.units["cooldown"][0, 0] = cooldown
    assert decide(ScriptedTeam(env.spec, "kite"), env) == [action]


def test_kite_turns_along_the_edge_of_the_playable_area():
    """Five cells to the west lies x = 1, which is on the map but closed."""
    env = arena({"stalker": 1}, {"zealot": 1}, [(6, 12), (9, 12)], ground="open")
    env.units["cooldown"][0, 0] = 20
    assert decide(ScriptedTeam(env.spec, "kite"), env) == [NORTH]


@pytest.mark.parametrize("tactic", TACTICS)
@pytest.mark.parametrize(
    ("unit_ranges", "distance", "action"),
    [(False, 6.1, EAST), (False, 5.9, ATTACK), (True, 5.1, EAST), (True, 4.9, ATTACK)],
)
def test_without_a_mask_they_walk_to_a_target_out_of_reach(tactic, unit_ranges, distance, action):
    options = {"action_mask": False, "use_unit_ranges": unit_ranges}
    env = arena({"marine": 1}, {"marine": 1}, [(10, 16), (10 + distance, 16)], **options)
    assert decide(ScriptedTeam(env.spec, tactic), env) == [action]


def test_a_medivac_heals_the_wounded_and_a_marauder_ignores_what_flies():
    places = [(10, 16), (9, 14), (9, 16), (30, 16), (12, 16)]
    allies = {"marauder": 1, "marine": 1, "medivac": 1}
    env = arena(allies, {"marine": 1, "medivac": 1}, places)
    env.units["health"][0, 1] = 10
    assert decide(ScriptedTeam(env.spec), env) == [EAST, ATTACK + 1, ATTACK + 1]
    env.units["health"][0, 3] = 0
    assert decide(ScriptedTeam(env.spec), env)[0] == STOP


@pytest.mark.parametrize("tactic", TACTICS)
@pytest.mark.parametrize(
    ("scenario", "options"),
    [
        ("MMM", {"order": "nearest"}),
        ("2s3z", {"actions": "polar", "observation": "shared"}),
        ("corridor", {}),
        ("terran_5_vs_5", {"action_mask": False, "prob_obs_enemy": 0}),
    ],
)
def test_they_play_legally_and_far_better_than_chance(client, scenario, options, tactic):
    with client.make(f"battle-{scenario}", 16, 0, **options) as env:
        scripted = play_episodes(env, ScriptedTeam(env.spec, tactic))
        random = play_episodes(env, lambda _: env.sample_actions())
    assert scripted["return"].mean() > 1.5 * random["return"].mean()


def test_only_kiting_beats_three_zealots(client):
    with client.make("battle-3s_vs_3z", 16, 0) as env:
        won = {it: play_episodes(env, ScriptedTeam(env.spec, it))["won"].mean() for it in TACTICS}
    assert won["kite"] > 0.8
    assert won["nearest"] == won["focus"] == 0


def test_each_info_of_an_episode_is_summed_up_as_the_spec_says(client):
    with client.make("probe", 2, length=3, uneven=True) as env:
        results = play_episodes(env, lambda _: env.sample_actions())
    assert results["t_last"].tolist() == [3, 4]
    assert results["t_sum"].tolist() == [6, 10]
    assert results["t_mean"].tolist() == [2, 2.5]


def test_what_they_cannot_play_is_refused(client):
    with pytest.raises(InvalidArgumentError, match="did you mean 'kite'"):
        ScriptedTeam(client.describe("battle-3m"), "kit")
    with pytest.raises(InvalidArgumentError, match="pursuit-3v1 is none"):
        ScriptedTeam(client.describe("pursuit-3v1"))
    with client.make("battle-3m", fields=["action_mask"]) as env:
        team = ScriptedTeam(env.spec)
        with pytest.raises(InvalidArgumentError, match="lacks the field 'state'"):
            team(env.reset())
