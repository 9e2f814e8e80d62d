"""The class that stands in for SMAC's and SMACv2's."""

import numpy as np
import pytest

from coplay.errors import InvalidArgumentError, PreconditionError
from coplay.smac import MultiAgentEnv, StarCraft2Env, StarCraftCapabilityEnvWrapper


def test_the_smac_class_plays_as_pymarl_drives_it(server):
    settings = {"difficulty": "7", "step_mul": 8, "game_version": None, "debug": False}
    env = StarCraft2Env(map_name="2s3z", seed=1, server=server.address, **settings)
    info = env.get_env_info()
    assert list(info.values())[:5] == [120, 80, 11, 5, 120]
    assert info["enemy_features"] == ["health", "rel_x", "rel_y", "shield", "type_0", "type_1"]
    assert isinstance(env, MultiAgentEnv)
    assert (env.shield_bits_ally, env.unit_type_bits, env.map_type) == (
        1,
        2,
        "stalkers_and_zealots",
    )
    with pytest.raises(PreconditionError, match="call reset"):
        env.get_obs()
    rng, over = np.random.default_rng(0), False
    observations, state = env.reset()
    assert (np.shape(observations), state.shape, state.dtype) == ((5, 80), (120,), np.float32)
    while not over:
        actions = [rng.choice(np.flatnonzero(legal)) for legal in env.get_avail_actions()]
        _, over, last = env.step(actions)
    assert (last["battle_won"], last["dead_allies"]) == (False, 5)
    assert env.get_avail_agent_actions(0) == [1] + [0] * 10
    assert env.get_stats()["battles_game"] == 1
    env.close()


def test_the_smac_class_takes_smacs_variants_and_refuses_the_rest(server):
    variants = {"continuing_episode": True, "state_last_action": False, "obs_timestep_number": True}
    env = StarCraft2Env("3m", server=server.address, options={"max_steps": 1}, **variants)
    env.reset()
    assert env.step([1, 1, 1])[2]["episode_limit"]
    assert (len(env.get_state()), len(env.get_obs()[0]), env.get_obs()[0][-1]) == (21, 31, 1)
    assert env.get_avail_agent_actions(0)[:6] == [0, 1, 1, 1, 1, 1]
    env.close()
    with pytest.raises(InvalidArgumentError, match=r"step_mul is 4, but .* default, 8"):
        StarCraft2Env(step_mul=4)


def smac_rewards(server, **settings):
    """The rewards of an episode of 3m in which each agent attacks if it can, and else waits."""
    env = StarCraft2Env("3m", seed=0, server=server.address, **settings)
    env.reset()
    rewards, over = [], False
    while not over:
        masks = env.get_avail_actions()
        actions = [mask.index(1, 6) if any(mask[6:]) else mask.index(1) for mask in masks]
        reward, over, _ = env.step(actions)
        rewards.append(reward)
    env.close()
    return rewards


@pytest.mark.parametrize(
    ("enemies", "settings", "expected"),
    [
        (1, {"reward_sparse": True}, 20 / 255),  # 45 of health, 10 for the kill, 200 for the win.
        (1, {"reward_sparse": True, "reward_scale": False}, 1),
        (1, {"reward_scale": False}, 255),
        (1, {"reward_scale_rate": 5}, 5),
        (9, {"reward_sparse": True}, -20 / 695),
        (1, {"reward_scale": False, "reward_win": 7, "reward_death_value": 1}, 45 + 1 + 7),
        (1, {"reward_win": 7}, 20),
    ],
)
def test_the_smac_class_scales_rewards_as_smac_does(server, enemies, settings, expected):
    rewards = smac_rewards(server, options={"enemies": {"marine": enemies}}, **settings)
    assert sum(rewards) == pytest.approx(expected)


@pytest.mark.parametrize(("scale", "expected"), [(True, -20 / 365), (False, -1)])
def test_a_sparse_defeat_on_3m_pays_what_smac_pays(server, scale, expected):
    env = StarCraft2Env("3m", server=server.address, reward_sparse=True, reward_scale=scale)
    env.reset()
    rewards, over = [], False
    while not over:
        reward, over, _ = env.step([mask.index(1) for mask in env.get_avail_actions()])
        rewards.append(reward)
    env.close()
    assert not any(rewards[:-1])
    assert rewards[-1] == pytest.approx(expected)


def test_a_defeat_without_a_shot_costs_the_allies_health_and_lives(server):
    settings = {"reward_only_positive": False, "reward_defeat": -3, "reward_scale": False}
    env = StarCraft2Env("3m", server=server.address, reward_negative_scale=0.25, **settings)
    env.reset()
    total, over = 0, False
    while not over:
        reward, over, _ = env.step([mask.index(1) for mask in env.get_avail_actions()])
        total += reward
    assert total == pytest.approx(-0.25 * 3 * (45 + 10) - 3)
    assert (env.agents[0].health, env.agents[0].health_max) == (0, 45)
    assert not env.get_visibility_matrix().any()
    env.close()


def test_the_observation_switches_add_and_drop_the_columns_that_smacs_do(server):
    usual = StarCraft2Env("2s3z", seed=0, server=server.address)
    switches = {"obs_all_health": False, "obs_own_health": False, "obs_last_action": True}
    switches |= {"obs_pathing_grid": True, "obs_terrain_height": True}
    changed = StarCraft2Env("2s3z", seed=0, server=server.address, **switches)
    assert changed.get_obs_move_feats_size() == 4 + 8 + 9
    assert changed.get_obs_enemy_feats_size() == (5, 4 + 2)
    assert changed.get_obs_ally_feats_size() == (4, 4 + 2 + 11)
    assert changed.get_obs_own_feats_size() == 2
    for env in (usual, changed):
        env.reset()
        for _ in range(5):
            env.step([2, 1, 1, 1, 5])
    full, own = usual.get_obs_agent(0), changed.get_obs_agent(0)
    assert len(own) == changed.get_obs_size() == 21 + 30 + 68 + 2
    allies, seen = full[44:76].reshape(4, 8), own[51:119].reshape(4, 17)
    np.testing.assert_equal(seen[:, :6], allies[:, [0, 1, 2, 3, 6, 7]])
    np.testing.assert_equal(seen[:, 6:], np.eye(11)[[1, 1, 1, 5]] * allies[:, :1])
    # The band ends at y = 25, which is less than 4 cells north of this unit.
    assert 21 <= changed.get_unit_by_id(0).pos.y < 25
    assert own[4:8].tolist() == [0, 1, 1, 1]
    usual.close()
    changed.close()


def test_units_and_the_visibility_matrix_agree_with_the_observations(server):
    env = StarCraft2Env("3m", seed=0, server=server.address)
    env.reset()
    sightings = 0
    for _ in range(6):
        env.step([4, 4, 4])
        enemies, unit = env.get_obs_agent(0)[4:19].reshape(3, 5), env.get_unit_by_id(0)
        visible = env.get_visibility_matrix()[0]
        assert visible.tolist() == [False, True, True, *(enemies[:, 1] > 0)]
        for place in np.flatnonzero(visible[3:]):
            other = env.enemies[place]
            assert (other.pos.x - unit.pos.x) / 9 == pytest.approx(enemies[place, 2], abs=1e-5)
            sightings += 1
        assert env.get_state_dict()["allies"][0, 0] == pytest.approx(unit.health / 45)
    assert sightings
    env.close()


@pytest.mark.parametrize(("restricted", "first_action"), [(False, range(6, 9)), (True, [4])])
def test_the_heuristic_plays_and_writes_its_actions_back(server, restricted, first_action):
    settings = {"heuristic_ai": True, "heuristic_rest": restricted}
    options = {"enemies": {"marine": 1}}
    env = StarCraft2Env("3m", server=server.address, options=options, **settings)
    env.reset()
    assert not any(env.get_avail_agent_actions(0)[6:])
    start = env.agents[0].pos.x
    _, over, info = env.step(actions := [1, 1, 1])
    assert actions[0] in first_action
    assert env.agents[0].pos.x > start + 0.5
    while not over:
        _, over, info = env.step([1, 1, 1])
    assert info["battle_won"]
    env.close()


def test_enemies_have_the_stock_values_and_each_episodes_own_order(server):
    teams = {"allies": {"hydralisk": 1}, "enemies": {"hydralisk": 1, "zergling": 2}}
    env = StarCraft2Env("5m", seed=0, server=server.address, options=teams)
    orders = set()
    for _ in range(12):
        env.reset()
        orders.add(tuple(env.get_unit_types()[1:]))
        rows = env.get_state_dict()["enemies"]
        for row, unit in zip(rows, env.enemies.values(), strict=True):
            assert unit.health == unit.health_max == {107: 90, 105: 35}[unit.unit_type]
            assert row[3 + env.get_unit_type_id(unit, ally=False)] == 1
    assert len(orders) > 1
    assert env.agents[0].health == env.agents[0].health_max == 80
    assert env.max_reward == 90 + 2 * 35 + 3 * 10 + 200
    env.close()


def test_the_state_divides_positions_by_the_playable_area(server):
    options = {"allies": {"marine": 1}, "ally_start": [[11, 13]]}
    env = StarCraft2Env("3m", server=server.address, options=options)
    env.reset()
    assert (env.map_x, env.map_y, env.max_distance_x, env.max_distance_y) == (32, 32, 28, 28)
    assert env.get_state_dict()["allies"][0, 2:4] == pytest.approx([-5 / 28, -3 / 28])
    assert env.agents[0].pos == (11, 13)
    env.close()


def capability_config(**changes):
    teams = {
        "dist_type": "weighted_teams",
        "unit_types": ["marine", "marauder", "medivac"],
        "weights": [0.45, 0.45, 0.1],
        "exception_unit_types": ["medivac"],
        "observe": True,
    }
    starts = {"dist_type": "surrounded_and_reflect", "p": 0.5, "map_x": 32, "map_y": 32}
    return {"n_units": 10, "n_enemies": 11, "team_gen": teams, "start_positions": starts} | changes


def test_smacv2s_arguments_give_its_scenario(server):
    settings = {"use_unit_ranges": True, "obs_own_pos": True, "conic_fov": False, "seed": 2}
    settings |= {"min_attack_range": 2, "num_fov_actions": 12, "prob_obs_enemy": 1.0}
    env = StarCraftCapabilityEnvWrapper(
        map_name="10gen_terran",
        capability_config=capability_config(),
        server=server.address,
        **settings,
    )
    named = StarCraft2Env("terran_10_vs_11", seed=2, server=server.address)
    assert list(env.get_env_info().values())[:6] == [306, 170, 17, 10, 200, 3]
    totals = set()
    for _ in range(4):
        np.testing.assert_equal(env.reset(), named.reset())
        marines, marauders, medivacs = env.get_capabilities().reshape(10, 3).sum(axis=0)
        extra = env.max_reward - (200 + 11 * 10 + 45 * marines + 125 * marauders + 150 * medivacs)
        assert extra in (45, 125)
        totals.add(env.max_reward)
    assert len(totals) > 1
    env.close()
    named.close()


def smacv2(server, kind=StarCraftCapabilityEnvWrapper, allies=2, enemies=2, **settings):
    config = capability_config(n_units=allies, n_enemies=enemies)
    del config["start_positions"]
    return kind(
        map_name="10gen_terran", capability_config=config, server=server.address, **settings
    )


def test_the_feature_names_are_smacv2s_and_name_their_columns(server):
    env = smacv2(server, obs_own_pos=True, obs_timestep_number=True, seed=0)
    env.reset()
    env.step([2, 1])
    seen = dict(zip(env.get_obs_feature_names(), env.get_obs_agent(0), strict=True))
    state = dict(zip(env.get_state_feature_names(), env.get_state(), strict=True))
    own, ally, enemy = env.agents[0], env.agents[1], env.enemies[1]
    bit = env.get_unit_type_id(ally, True)
    assert seen["ally_relative_y_1"] == pytest.approx((ally.pos.y - own.pos.y) / 9, abs=1e-5)
    assert (seen["own_pos_x"], seen["timestep"]) == pytest.approx((own.pos.x / 32, 1 / 200))
    assert seen[f"ally_unit_type_1_bit_{bit}"] == state[f"ally_unit_type_1_bit_{bit}"] == 1
    assert state["enemy_relative_x_1"] == pytest.approx((enemy.pos.x - 16) / 28, abs=1e-5)
    assert state["ally_last_action_0_action_2"] == state["ally_last_action_1_action_1"] == 1
    assert (env.map_type, env.get_obs_own_feats_size()) == ("terran_gen", 1 + 2 + 3)
    env.close()


@pytest.mark.parametrize("on", [False, True])
def test_every_column_has_a_name_under_the_switches(server, on):
    switches = ["obs_all_health", "obs_own_health", "obs_last_action", "obs_pathing_grid"]
    switches += ["obs_terrain_height", "state_last_action", "state_timestep_number"]
    env = StarCraft2Env("2s3z", server=server.address, **dict.fromkeys(switches, on))
    assert len(set(env.get_obs_feature_names())) == env.get_obs_size()
    assert len(set(env.get_state_feature_names())) == env.get_state_size()
    env.close()


def test_a_subclass_of_the_wrapper_finds_what_on_policys_reads_and_disturbs_nothing(server):
    class Trainers(StarCraftCapabilityEnvWrapper):
        def __init__(self, **settings):
            super().__init__(**settings)
            self.agents = ["a name"] * self.env.n_agents

        def get_obs(self):
            return np.stack(self.env.get_obs())

    env = smacv2(server, Trainers, 4, 1, heuristic_ai=True, seed=0)
    assert isinstance(env.reset()[0], list)
    assert (env.get_obs().shape, env.env.win_counted) == ((4, env.get_obs_size()), False)
    steps, over = 0, False
    while not over:
        steps, over = steps + 1, env.step([1] * 4)[1]
    assert (env.env._episode_steps, env.env.win_counted, env.env.battles_won) == (steps, True, 1)
    assert (env.death_tracker_enemy.tolist(), env.death_tracker_ally.tolist()) == ([1], [0] * 4)
    env.full_restart()
    env.reset()
    assert (env._episode_steps, env.win_counted, env.get_stats()["restarts"]) == (0, False, 1)
    env.close()


@pytest.mark.parametrize(("first", "second"), [("stalker", "zealot"), ("zealot", "stalker")])
def test_two_allies_see_each_other_if_the_first_sees_the_second(server, first, second):
    # In SMACv2 a stalker sees 10 cells far, and a zealot 9.
    options = {"allies": {first: 1, second: 1}, "ally_start": [[5, 16], [14.5, 16]]}
    settings = {"use_unit_ranges": True, "action_mask": False}
    env = StarCraft2Env("3m", server=server.address, options=options, **settings)
    env.reset()
    sees = env.agents[0].name == "stalker"
    assert env.get_visibility_matrix()[:, :2].tolist() == [[False, sees], [sees, False]]
    far = 0 if env.agents[0].pos.x == 5 else 1
    assert all(env.get_avail_agent_actions(far)[6:])
    assert not any(env.get_true_avail_agent_actions(far)[6:])
    env.close()


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        ({"observation": "entities"}, {}, "SMAC's state"),
        ({"reward": "local"}, {}, "one reward"),
        ({"reward": "global"}, {"reward_win": 1}, "would replace reward='global'"),
        ({"order": "nearest"}, {"heuristic_ai": True}, "order='fixed'"),
        ({"order": "nearest"}, {"obs_last_action": True}, "order='fixed'"),
    ],
)
def test_options_that_the_class_would_drop_or_misread_are_refused(options, settings, message):
    with pytest.raises(InvalidArgumentError, match=message):
        StarCraft2Env("3m", options=options, **settings)


def test_without_start_positions_or_ranges_smacv2s_defaults_hold(server):
    config = capability_config(n_units=1, n_enemies=1)
    del config["start_positions"]
    config["team_gen"] |= {"unit_types": ["marauder"], "weights": [1]}
    env = StarCraft2Env("10gen_terran", capability_config=config, server=server.address)
    _, state = env.reset()
    # They start at x = 8 and x = 24, which are 8 of the 28 playable cells from the centre.
    assert state[:13] == pytest.approx([1, 0, -8 / 28, 0, 0, 1, 0, 1, 8 / 28, 0, 0, 1, 0])
    assert env.get_obs_size() == 4 + 8 + 4
    env.close()


@pytest.mark.parametrize(
    ("map_name", "config", "message"),
    [
        ("10gen_zerg", capability_config(), "10gen_zerg has no unit 'marine'"),
        ("3m", capability_config(), "needs one of the maps"),
        ("10gen_terran", None, "'capability_config.n_units' is required"),
        ("10gen_terran", capability_config(enemy_mask={}), "unknown key .*enemy_mask"),
        ("10gen_terran", capability_config(start_positions={"mapx": 32}), "did you mean .*map_x"),
        ("10gen_terran", capability_config(start_positions={"dist_type": "fixed"}), "'fixed'"),
    ],
)
def test_capabilities_that_are_not_supported_are_refused_by_name(map_name, config, message):
    with pytest.raises(InvalidArgumentError, match=message):
        StarCraft2Env(map_name, capability_config=config)
