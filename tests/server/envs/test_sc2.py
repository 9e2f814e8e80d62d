"""The real engine, through unmodified pysc2, against the stand-in executable."""

import itertools
import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import coplay
import sc2_stand_in
from coplay.battles import ScriptedTeam
from coplay.battles.state import read_sides
from coplay.battles.units import NUMBERED, name_of
from coplay.errors import LimitError, PreconditionError, ServerError
from coplay.smac import StarCraft2Env
from coplay_server.envs.battle.scenarios import SCENARIOS
from coplay_server.envs.registry import ENVIRONMENTS
from coplay_server.envs.sc2 import installation
from coplay_server.envs.sc2.game import walkable_cells
from coplay_server.simulation.catalog import draft
from support import Server, battle_memory, is_running, logged, train, wait_until


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    root = sc2_stand_in.install(tmp_path_factory.mktemp("StarCraft II"))
    with Server(
        "--max-processes=6", "--client-share=1", environment={"SC2PATH": str(root)}
    ) as server:
        yield root, server


@pytest.fixture
def game(installed):
    root, server = installed
    with coplay.connect(server.address) as client:
        yield SimpleNamespace(root=root, client=client, address=server.address)
    wait_until(lambda: not running(root))
    for path in [*root.glob("games/*"), *(path for path in root.iterdir() if path.is_file())]:
        path.unlink()


def running(root):
    return [path.name for path in root.glob("games/*") if is_running(int(path.name))]


def requests(root, kind):
    lines = [line for path in root.glob("games/*") for line in path.read_text().splitlines()]
    return [request[kind] for request in map(json.loads, lines) if kind in request]


def test_the_requests_are_those_that_smac_makes(game):
    with game.client.make("sc2-3m", seed=0) as env:
        env.reset()
        env.step([[1, 2, 5]])
        assert env.replay() == b"a replay of 3m"
        env.reset()
    (create,) = requests(game.root, "create_game")
    assert create["local_map"]["map_path"] == "SMAC_Maps/3m.SC2Map"
    assert create["realtime"] is False
    assert create["player_setup"] == [
        {"type": "Participant"},
        {"type": "Computer", "race": "Terran", "difficulty": "VeryHard"},
    ]
    assert requests(game.root, "join_game") == [
        {"race": "Terran", "options": {"raw": True, "score": False}}
    ]
    (actions,) = requests(game.root, "action")
    commands = [action["action_raw"]["unit_command"] for action in actions["actions"]]
    assert [command["ability_id"] for command in commands] == [4, 16, 16]
    assert [command.get("target_world_space_pos") for command in commands] == [
        None,
        {"x": 9, "y": 17.25},
        {"x": 7, "y": 16},
    ]
    assert [step["count"] for step in requests(game.root, "step")] == [8, 2]
    (debug,) = requests(game.root, "debug")
    assert len(debug["debug"][0]["kill_unit"]["tag"]) == 6


def test_the_seed_reaches_the_game(game):
    with game.client.make("sc2-3m", seed=1) as env:
        for seed in (None, None, 2, 1):
            env.reset(seed=seed)
    first, second, third = (c["random_seed"] for c in requests(game.root, "create_game"))
    assert first == third != second


def test_teams_without_a_map_are_spawned(game):
    teams = {"allies": {"zealot": 1, "marine": 2}, "enemies": {"zergling": 2}}
    with game.client.make("sc2-5m", **teams) as env:
        assert env.reset().alive.all()
        assert env.reset().alive.all()
    assert requests(game.root, "create_game")[0]["local_map"]["map_path"].endswith("flat.SC2Map")
    spawned, killed, again = (debug["debug"] for debug in requests(game.root, "debug"))
    kinds = [(c["create_unit"]["unit_type"], c["create_unit"]["owner"]) for c in spawned]
    assert kinds == [(1974, 1), (1974, 1), (1977, 1), (105, 2), (105, 2)]
    assert (len(killed[0]["kill_unit"]["tag"]), again) == (5, spawned)


def test_smacv2s_teams_and_starts_are_drawn_as_in_the_simulator(game):
    with (
        game.client.make("sc2-zerg_10_vs_11", seed=4) as env,
        game.client.make("battle-zerg_10_vs_11", seed=4) as twin,
    ):
        real, simulated = (read_sides(it.spec, it.reset().state) for it in (env, twin))
        later = read_sides(env.spec, env.reset().state)
    for theirs, ours in zip(real, simulated, strict=True):
        np.testing.assert_equal(np.sort(theirs.types), np.sort(ours.types))
        np.testing.assert_allclose(theirs.places.mean(axis=1), ours.places.mean(axis=1), atol=1.5)
    np.testing.assert_equal(real[0].types, simulated[0].types)
    assert (np.sort(later[1].types) != np.sort(real[1].types)).any()


def test_enemies_keep_the_order_of_the_games_list(game):
    def unit(tag, name, owner, x, health):
        fields = {"tag": tag, "owner": owner, "unit_type": sc2_stand_in.type_id(name, owner == 1)}
        return fields | {"pos": {"x": x, "y": 16}, "health": health, "health_max": health}

    frame = [
        unit(9, "hydralisk", 2, 12, 90),
        unit(5, "zergling", 2, 23, 35),
        unit(1, "hydralisk", 1, 9, 80),
        unit(7, "hydralisk", 2, 11, 90),
    ]
    (game.root / "script.json").write_text(json.dumps([frame, frame]))
    teams = {"allies": {"hydralisk": 1}, "enemies": {"zergling": 1, "hydralisk": 2}}
    with game.client.make("sc2-5m", **teams) as env:
        allies, enemies = read_sides(env.spec, env.reset().state)
        env.step([[6 + 2]])
    assert [name_of(kind) for kind in enemies.types[0]] == ["hydralisk", "zergling", "hydralisk"]
    assert enemies.places[0, :, 0] == pytest.approx([12, 23, 11])
    assert (allies.health.tolist(), enemies.health.tolist()) == ([[80]], [[90, 35, 90]])
    (actions,) = requests(game.root, "action")
    assert actions["actions"][0]["action_raw"]["unit_command"]["target_unit_tag"] == "7"


@pytest.mark.slow
def test_enemies_without_the_stock_values_are_an_error_that_names_them(game):
    (game.root / "frail").touch()
    with (
        game.client.make("sc2-5m", allies={"marine": 1}, enemies={"hydralisk": 1}) as env,
        pytest.raises(ServerError, match=r"\('hydralisk', 90\).*but.*\('hydralisk', 80.0\)"),
    ):
        env.reset()


def test_an_attack_out_of_reach_sends_no_order(game):
    teams = {"allies": {"stalker": 1}, "enemies": {"zealot": 1}}
    with game.client.make("sc2-5m", action_mask=False, **teams) as env:
        step, within_reach = env.reset(), []
        for _ in range(10):
            allies, enemies = read_sides(env.spec, step.state)
            within_reach.append(np.linalg.norm(allies.places - enemies.places) <= 6)
            step = env.step([[6]])
    assert (within_reach[0], within_reach[-1]) == (False, True)
    assert ["actions" in request for request in requests(game.root, "action")] == within_reach


@pytest.mark.parametrize("engine", ["battle", "sc2"])
def test_smacv2s_class_stays_put_on_an_attack_out_of_reach(game, engine):
    teams = {"dist_type": "weighted_teams", "unit_types": ["stalker"], "weights": [1.0]}
    env = StarCraft2Env(
        "10gen_protoss",
        capability_config={"n_units": 1, "n_enemies": 1, "team_gen": teams},
        engine=engine,
        server=game.address,
        use_unit_ranges=True,
        action_mask=False,
    )
    env.reset()
    start = env.agents[0].pos
    for _ in range(2):
        assert env.agents[0].distance_to(env.enemies[0]) > env.unit_shoot_range(0)
        env.step([6])
    assert env.agents[0].pos == start
    env.close()


def test_every_scenario_has_a_map_and_other_set_ups_say_that_they_have_none(game):
    maps = {name: draft(ENVIRONMENTS, f"sc2-{name}", {}).options.map_name for name in SCENARIOS}
    assert sum(name == found for name, found in maps.items()) == 23
    assert sum(found == "32x32_flat" for found in maps.values()) == 15 + 4
    for options in ({"enemies": {"zergling": 12}}, {"enemy_orders": "hunt"}):
        with pytest.raises(PreconditionError, match="the game has no map for these options"):
            game.client.make("sc2-corridor", **options)


@pytest.mark.long
def test_every_twin_starts_and_plays_on_the_simulators_ground(game):
    for name in SCENARIOS:
        with game.client.make(f"sc2-{name}", report_map=True) as env:
            assert env.reset().alive.all()
            assert env.step(env.sample_actions()).info["odd_cells"] == 0, name


def frame_of(env):
    """The built-in engine's units, as the game would report them."""
    memory = battle_memory(env)
    frame = []
    for index, unit in enumerate(memory["units"][0].tolist()):
        x, y, health, shield, cooldown, energy = unit
        kind, ally = memory["types"][0, index], index < env.spec.num_agents
        name, its = name_of(kind), NUMBERED[kind]
        fields = {"tag": 100 + index, "owner": 2 - ally, "pos": {"x": x, "y": y}}
        fields |= {"unit_type": sc2_stand_in.type_id(name, ally), "energy": energy}
        fields |= {"health": health, "shield": shield, "weapon_cooldown": cooldown}
        fields |= {"health_max": its.max_health, "shield_max": its.max_shield}
        if health > 0:
            frame.append(fields)
    return frame


def record(client, root, scenario, **options):
    """Plays the built-in engine, and leaves its units as the stand-in's script."""
    with client.make(f"battle-{scenario}", seed=3, autoreset=False, **options) as env:
        steps, actions = [env.reset()], []
        frames, team = [frame_of(env)], ScriptedTeam(env.spec)
        while steps[-1].alive.any():
            actions.append(team(steps[-1]) if len(steps) % 2 else env.sample_actions())
            steps.append(env.step(actions[-1]))
            frames.append(frame_of(env))
    (root / "script.json").write_text(json.dumps(frames))
    return steps, actions


@pytest.mark.parametrize(
    ("scenario", "options"),
    [
        ("2s3z", {}),
        ("MMM", {}),
        ("corridor", {}),
        ("2s_vs_1sc", {"max_steps": 60}),
        ("terran_10_vs_11", {}),
        ("zerg_10_vs_11", {"action_mask": False}),
        ("3m", {"actions": "polar", "observation": "shared", "reward": "local"}),
    ],
)
def test_on_the_same_units_both_engines_give_the_same_steps(game, scenario, options):
    steps, actions = record(game.client, game.root, scenario, **options)
    assert any(step.reward.any() for step in steps)
    with game.client.make(f"sc2-{scenario}", seed=3, autoreset=False, **options) as env:
        real = [env.reset(), *map(env.step, actions)]
    for ours, theirs in zip(steps, real, strict=True):
        for field in ("observation", "state", "action_mask", "reward", "alive", "ended", "info"):
            np.testing.assert_equal(getattr(theirs, field), getattr(ours, field))


@pytest.mark.slow
@pytest.mark.parametrize("failure", ["crash", "hang"])
def test_a_failed_game_is_lost_and_restarted_while_the_other_goes_on(game, failure):
    (game.root / "orderly").touch()  # Every episode then starts in the same state.
    with game.client.make("sc2-3m", 2, step_seconds=3) as env:
        first = env.reset()
        (game.root / failure).touch()
        step = env.step(np.full((2, 3), 4))
        assert step.lost.sum() == 1
        assert not step.ended.any()
        assert not step.agent_terminated.any()
        assert (step.state == first.state).all(axis=1).tolist() == step.lost.tolist()
        assert not env.step(np.full((2, 3), 4)).lost.any()
        assert len(running(game.root)) == 2


@pytest.mark.long
def test_the_learner_counts_a_lost_episode_and_goes_on(game, tmp_path):
    changes = {"env.name": "sc2-3m", "env.num_envs": 1, "steps": 48, "eval.episodes": 1}
    calls, metrics = itertools.count(), tmp_path / "metrics.jsonl"

    def crash_once():
        training = metrics.exists() and metrics.read_text()  # The first evaluation is over.
        if training and next(calls) == 5:
            (game.root / "crash").touch()

    assert train(game.client, tmp_path, "battle-ppo", changes, should_stop=crash_once)
    assert logged(tmp_path)[-1]["episodes/lost"] == 1


@pytest.mark.slow
def test_a_policy_from_the_simulator_plays_the_real_engine(game, tmp_path, command):
    changes = {"env.num_envs": 2, "steps": 32, "eval.episodes": 2}
    train(game.client, tmp_path / "run", "battle-ppo", changes)
    flags = ["--server", game.address, "--set", "env.name=sc2-3m", "--replay", "a.SC2Replay"]
    code, printed = command("eval", "run", *flags)
    assert (code, json.loads(printed)["episodes"]) == (0, 2)
    assert (tmp_path / "a.SC2Replay").read_bytes() == b"a replay of 3m"


@pytest.mark.slow
def test_the_smac_class_reports_a_crash_as_a_time_out_and_saves_replays(game, tmp_path):
    env = StarCraft2Env("3m", engine="sc2", server=game.address, replay_dir=str(tmp_path))
    env.reset()
    env.step([2, 2, 2])
    last_valid = env.get_obs(), env.get_state(), env.get_avail_actions()
    (game.root / "crash").touch()
    with pytest.warns(RuntimeWarning, match="crashed"):
        reward, over, info = env.step([1, 1, 1])
    assert (reward, over, info["episode_limit"], info["lost"]) == (0, True, True, True)
    np.testing.assert_equal((env.get_obs(), env.get_state(), env.get_avail_actions()), last_valid)
    with pytest.raises(PreconditionError, match="call reset"):
        env.step([1, 1, 1])
    env.reset()
    assert env.save_replay().read_bytes() == b"a replay of 3m"
    assert (env.get_stats()["restarts"], env.get_stats()["battles_game"]) == (1, 0)
    env.close()


@pytest.mark.slow
def test_a_game_that_cannot_start_is_an_error_with_the_cause(game):
    (game.root / "broken").touch()
    with (
        game.client.make("sc2-3m", launch_seconds=1) as env,
        pytest.raises(ServerError, match=r"failed to start an episode 3 times: .+"),
    ):
        env.reset()


@pytest.mark.slow
def test_no_game_outlives_a_killed_server(game):
    with (
        Server(environment={"SC2PATH": str(game.root)}) as server,
        coplay.connect(server.address) as client,
    ):
        env = client.make("sc2-3m", 2)
        env.reset()
        (game.root / "hang").touch()
        env.send(env.sample_actions())
        wait_until(lambda: not (game.root / "hang").exists())
        assert len(running(game.root)) == 2
        server.process.kill()
        wait_until(lambda: not running(game.root))


def test_games_count_against_a_limit(game):
    with game.client.make("sc2-3m", 4), pytest.raises(LimitError, match="max_processes of 6"):
        game.client.make("sc2-3m", 3)


@pytest.mark.programs
def test_the_check_command_passes_and_can_fail(game, command):
    code, printed = command("check-sc2", "8m", "--episodes=2", "--server", game.address)
    assert (code, printed.count("ok  ")) == (0, 18), printed
    assert "x from 2 to 30, y from 2 to 30" in printed
    for flaw in ("deaf", "narrow", "orderly"):
        (game.root / flaw).touch()
    code, printed = command("check-sc2", "8m", "--episodes=1", "--server", game.address)
    assert code == 1
    assert "FAILED 8m: idle enemies answer a call for help" in printed
    assert "FAILED 8m: the playable area runs from 2 to 30 (x from 4 to 28" in printed
    assert "FAILED 8m: the list of enemies is shuffled in each episode (0 of 9" in printed
    assert "FAILED 8m: the same cells are walkable (72 cells differ)" in printed
    (game.root / "eager").touch()
    code, printed = command("check-sc2", "5m", "--episodes=1", "--server", game.address)
    assert code == 1
    assert "FAILED 5m: allies never fire unordered" in printed


def test_what_is_missing_is_named_with_where_to_get_it(tmp_path, monkeypatch, command):
    root = sc2_stand_in.install(tmp_path / "game")
    (root / "Maps/SMAC_Maps/8m.SC2Map").unlink()
    monkeypatch.setenv("SC2PATH", str(root))
    with coplay.connect() as client:
        listed = command("envs")[1].partition("Not available")
        assert "sc2-3m " in listed[0]
        assert listed[2].startswith(": sc2-8m\n")
        with pytest.raises(PreconditionError, match=r"8m.SC2Map is missing.*oxwhirl/smac"):
            client.make("sc2-8m")
        shutil.rmtree(root)
        with pytest.raises(PreconditionError, match=r"StarCraft II is not in .*game.*SC2PATH"):
            client.make("sc2-3m")
    monkeypatch.setitem(sys.modules, "pysc2", None)
    assert 'pip install "coplay[sc2]' in installation.missing("3m")


def test_old_builds_send_the_pathing_grid_upside_down_and_inverted():
    cells = np.full((32, 32), 255, np.uint8)
    cells[0, 3] = 0
    grid = SimpleNamespace(data=cells.tobytes(), bits_per_pixel=8)
    start = SimpleNamespace(map_size=SimpleNamespace(x=32, y=32), pathing_grid=grid)
    assert np.argwhere(walkable_cells(start)).tolist() == [[3, 31]]


def test_the_server_itself_never_imports_pysc2_or_pygame():
    code = "import sys, coplay_server.envs.registry; sys.exit(bool({'pysc2', 'pygame'} & {*sys.modules}))"  # noqa: E501
    subprocess.run([sys.executable, "-c", code], check=True)
