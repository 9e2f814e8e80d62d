"""`observation="entities"`, drawn armies, and enemies that start hurt."""

import inspect
import math

import numpy as np
import pytest

from arena import arena, started
from coplay.battles import ScriptedTeam, entities, play_episodes
from coplay.battles.state import read_sides
from coplay.battles.units import NAMES, STOCK, name_of
from coplay.errors import InvalidArgumentError
from coplay.specs import split, width
from coplay.teams import TeamView, join_actions
from coplay_server.envs.battle.entities import past, view
from coplay_server.envs.battle.entities.tables import MATCHUPS
from coplay_server.envs.battle.rules.draws import WORTH
from coplay_server.envs.battle.rules.records import Features, as_records, stats_table

VIEW = {"observation": "entities"}
ROW = np.arange(1)


def seen(env, part, agent=0):
    """One part of an agent's view, after a test has moved or hurt units."""
    env.load()
    observation = np.empty((1, env.spec.num_agents, env.spec.observation_size), np.float32)
    env.observe(ROW, observation)
    return entities.read(observation[0, agent], part)


class Outsider:
    """Has only what a client of SMAC has: observations, masks, its actions and the unit table."""

    def __init__(self, spec, copies, *, stock):
        columns, parts = spec.meaning.columns, {part.name: part for part in spec.observation_parts}
        self.types = [
            [NAMES.index(name[3:]) for name in columns[side] if name.startswith("is ")]
            for side in ("allies", "enemies")
        ]
        self.features = Features(
            allies=spec.num_agents,
            enemies=parts["enemies"].entities,
            ally_shields="shield" in columns["allies"],
            enemy_shields="shield" in columns["enemies"],
            type_bits=len(self.types[0]),
            own_position="x" in columns["self"],
            max_steps=spec.max_episode_steps,
            choices=spec.num_choices,
            nearest_first=False,
            shared=False,
            polar=False,
            masks_by_reach=spec.options["action_mask"],
            hides_enemies=spec.options["prob_obs_enemy"] < 1,
        )
        if not self.types[0]:
            self.types = [[NAMES.index(*spec.options[side])] for side in ("allies", "enemies")]
        self.kinds = np.array(self.types) + np.array([[0], [STOCK * stock]])
        self.stats = stats_table(use_unit_ranges=spec.options["use_unit_ranges"])
        self.rows = np.arange(copies)
        self.recent = np.zeros((copies, spec.num_agents, entities.REMEMBERED), np.int16)
        self.reckoning = np.zeros((copies, spec.num_agents), past.RECKONING)

    def look(self, step):
        self.recent[step.started] = self.reckoning[step.started] = 0
        views = np.zeros((*step.alive.shape, width(entities.OBSERVATION_PARTS)), np.float32)
        pieces = split(views, entities.OBSERVATION_PARTS)
        parts = [as_records(pieces[name], it) for name, (_, it) in entities.OBSERVATION.items()]
        self.meant = np.empty((*step.alive.shape, entities.CHOICES), np.int32)
        known = step.observation, step.action_mask, self.features, self.kinds, self.stats, MATCHUPS
        view.look(*known, self.rows, self.recent, self.reckoning, view.Parts(*parts), self.meant)
        one_hot = step.observation[..., -len(self.types[0]) :]
        self.own_types = self.kinds[0][one_hot.argmax(-1)].astype(np.uint8)
        return views, self.meant >= 0

    def act(self, choices):
        actions = np.take_along_axis(self.meant, choices[..., None], 2)[..., 0]
        past.remember(self.rows, actions, self.own_types, self.stats, self.recent, self.reckoning)
        return actions


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("5m_vs_6m", {}),
        ("MMM2", {}),
        ("6h_vs_8z", {}),
        ("zerg_10_vs_11", {}),
        ("terran_5_vs_5", {"prob_obs_enemy": 0.3, "action_mask": False}),
        ("skirmish", {"opponent": "agents"}),
    ],
)
def test_the_view_can_be_made_from_smacs_observations_and_ones_own_actions(client, name, options):
    with (
        client.make(f"battle-{name}", 6, 3, max_steps=45, **options) as plain,
        client.make(f"battle-{name}", 6, 3, max_steps=45, **options, **VIEW) as viewed,
    ):
        teams = plain.spec.teams
        of_plain, of_viewed = ([TeamView(env.spec, it) for it in teams] for env in (plain, viewed))
        outsiders = [Outsider(it.spec, 6, stock=len(teams) == 1) for it in of_plain]
        smac, served, rng = plain.reset(), viewed.reset(), np.random.default_rng(0)
        targets_seen = 0
        for _ in range(70):
            choices, actions = {}, {}
            for outsider, theirs, ours in zip(outsiders, of_plain, of_viewed, strict=True):
                views, mask = outsider.look(theirs.step(smac))
                np.testing.assert_array_equal(ours.step(served).observation, views)
                np.testing.assert_array_equal(ours.step(served).action_mask, mask)
                liking = rng.random(mask.shape) * (1 + (np.arange(entities.CHOICES) >= 4))
                choices[ours.team] = (mask * liking).argmax(-1)
                actions[ours.team] = outsider.act(choices[ours.team])
                targets_seen += mask[..., 6:].sum()
            smac = plain.step(join_actions(plain.spec, actions))
            served = viewed.step(join_actions(viewed.spec, choices))
            np.testing.assert_array_equal(smac.reward, served.reward)
    assert targets_seen > 100


def test_what_an_agent_cannot_see_does_not_reach_it():
    assert "units" not in inspect.signature(view.look.py_func).parameters
    env = arena({"marine": 2}, {"zealot": 2}, [(10, 16), (11, 16), (14, 16), (19.5, 16)], **VIEW)
    before = [seen(env, part).copy() for part in entities.OBSERVATION]
    env.units["cooldown"] = 9
    env.units["health"][0, 3], env.units["y"][0, 3] = 1, 17
    for part, was in zip(entities.OBSERVATION, before, strict=True):
        np.testing.assert_array_equal(seen(env, part), was)
    assert seen(env, "targets", agent=1)["life"][1] == pytest.approx(51 / 150)


def test_the_columns_have_the_values_that_follow_on_paper():
    places = [(16, 16), (15, 14), (13, 12), (16, 9)]
    env = arena({"stalker": 2}, {"marauder": 1, "marine": 1}, places, **VIEW)
    env.units["health"][0, 2] = 9
    marine, marauder, nobody = seen(env, "targets")[:3]
    # The foes lie south by south-west, so south is the frame's x, and west its y.
    expected = {
        "number": 1,
        "in_reach": 1,
        "dx": 4 / 8,
        "dy": 3 / 8,
        "distance": 5 / 8,
        "my_gap": (5 - 0.625 - 6 - 0.375) / 2,
        "its_gap": (5 - 0.375 - 5 - 0.625) / 2,
        "life": 9 / 45,
        "frailty": 2 / 1.3,
        "my_hit": 1,
        "my_rate": 13 / 1.87 / 15,
        "its_rate": (6 - 1) / 0.8608 / 15,
        "attackers": 1 / 4,
        "overkill": 13 / 9,
        "nearest": 1 / 2,
        "from_centre": math.hypot(2.5, 3) / 8,
    }
    assert {key: marine[key] for key in expected} == pytest.approx(expected, abs=1e-5)
    assert (marauder["number"], marauder["in_reach"]) == (1 / 2, 0)
    assert marauder["my_hit"] == pytest.approx((13 + 5 - 1) / 125)
    assert not any(nobody.tolist())
    (own,) = seen(env, "self")
    assert own[["east_x", "east_y", "north_x", "north_y"]].tolist() == (0, -0.5, -0.5, 0)
    assert env.legal(ROW)[0, 0].nonzero()[0].tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("turn", [(-1, 1, False), (1, -1, False), (1, 1, True), (-1, 1, True)])
def test_a_mirrored_battle_looks_the_same(turn):
    offsets = np.array([(0, 0), (-1, 2), (-2, -1), (5, 1), (4, 3)])
    turned = (offsets * turn[:2])[:, :: -1 if turn[2] else 1]
    first, second = (
        arena({"marine": 3}, {"zealot": 2}, (16 + own).tolist(), **VIEW)
        for own in (offsets, turned)
    )
    for part in ("targets", "others", "moves"):
        np.testing.assert_allclose(
            seen(first, part).tolist(), seen(second, part).tolist(), atol=1e-6
        )


def test_nobody_may_aim_at_a_unit_that_it_cannot_affect():
    places = [(10, 16), (10, 17), (10, 15), (12, 16), (13, 16)]
    allies, enemies = {"marauder": 1, "medivac": 1, "stalker": 1}, {"marine": 1, "medivac": 1}
    env = arena(allies, enemies, places, **VIEW)
    env.load()
    marauder, medivac, stalker = env.legal(ROW)[0, :, 6:8].tolist()
    assert (marauder, medivac, stalker) == ([True, False], [True, False], [True, True])


def test_every_battle_has_the_same_columns_and_actions(client):
    specs = [
        client.describe(name, options=VIEW)
        for name in ("battle-3m", "battle-2c_vs_64zg", "battle-terran_20_vs_23", "sc2-MMM2")
    ]
    shapes = {(it.observation_parts, it.num_choices, str(it.meaning)) for it in specs}
    assert len(shapes) == 1


@pytest.mark.parametrize("name", ["2s3z", "terran_5_vs_5"])
@pytest.mark.parametrize("tactic", ["nearest", "kite"])
def test_a_script_plays_as_well_through_the_view(client, name, tactic):
    returns = []
    for options in ({}, VIEW):
        with client.make(f"battle-{name}", 64, 0, **options) as env:
            returns.append(play_episodes(env, ScriptedTeam(env.spec, tactic))["return"])
    # They differ only where two moves are equally good.
    assert np.mean(returns[0] == returns[1]) > 0.5
    assert returns[1].mean() == pytest.approx(returns[0].mean(), rel=0.04)


def test_the_state_tells_of_the_same_units_as_smacs(client):
    sides = []
    for options in ({}, VIEW):
        with client.make("battle-skirmish", 8, 0, enemy_health=0.7, **options) as env:
            sides.append(read_sides(env.spec, env.reset().state))
    for ours, smacs in zip(*sides, strict=True):
        for one, other in zip(ours, smacs, strict=True):
            np.testing.assert_allclose(one, other, atol=1e-4)


@pytest.mark.parametrize(("allies", "enemies", "ratio"), [(8, 8, 1.1), (5, 14, 1.0), (9, 4, 1.3)])
def test_drawn_armies_are_close_and_varied(allies, enemies, ratio):
    counts = {"allies": {"unit": allies}, "enemies": {"unit": enemies}}
    env = started("skirmish", 200, enemy_worth=ratio, **counts)
    names = [[name_of(kind) for kind in types] for types in env.types]
    for own in names:
        ours, theirs = (sum(WORTH[name] for name in side) for side in (own[:allies], own[allies:]))
        for side in (own[:allies], own[allies:]):
            assert len(set(side)) <= 3
            assert set(side) - {"medivac", "baneling"}
        assert theirs / ours == pytest.approx(ratio, rel=0.25)
    assert len({tuple(sorted(own)) for own in names}) > 50


def test_enemies_start_hurt_from_the_next_episode_on(client):
    with client.make("battle-2s3z", 2, 0) as env:
        env.reset()
        env.configure(enemy_health=0.5)
        _, running = read_sides(env.spec, env.step(env.sample_actions()).state)
        allies, enemies = read_sides(env.spec, env.reset().state)
    assert sorted(running.health[0] + running.shield[0]) == [150, 150, 150, 160, 160]
    assert sorted(allies.health[0] + allies.shield[0]) == [150, 150, 150, 160, 160]
    assert sorted(enemies.health[0] + enemies.shield[0]) == pytest.approx(
        [75, 75, 75, 80, 80], 0.01
    )


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("battle-3m", VIEW | {"actions": "polar"}, "needs actions = 'discrete'"),
        ("battle-3m", VIEW | {"order": "nearest"}, "order = 'fixed'"),
        ("battle-3m", {"enemy_worth": 1.0}, "needs 'unit_weights'"),
        ("sc2-3m", {"enemy_health": 0.5}, "the real game cannot"),
    ],
)
def test_refusals(client, name, options, words):
    with pytest.raises(InvalidArgumentError, match=words):
        client.describe(name, options=options)
