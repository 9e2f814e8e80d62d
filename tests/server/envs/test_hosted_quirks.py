"""Habits of users' environments that a batch, an evaluation or the server must get right."""

import contextlib
import random

import numpy as np
import pytest

import coplay
from coplay import snapshots
from coplay.errors import InvalidArgumentError, ServerError, UnsupportedError
from coplay_learner.training.episodes import Episodes
from support import ROOT, Server, assert_same_step, logged, train, wait_until

TESTS = {"PYTHONPATH": str(ROOT / "tests")}


def serving(*flags, **settings):
    return Server("--pettingzoo=quirk=quirks", *flags, environment=TESTS, **settings)


@pytest.fixture(scope="module")
def host():
    with serving() as server:
        yield server


@pytest.fixture(scope="module")
def guest(host):
    with coplay.connect(host.address) as client:
        yield client


def observations(env, count):
    first = env.reset().observation
    return np.stack([first, *(env.step(env.sample_actions()).observation for _ in range(count))])


def test_each_copy_has_its_own_global_streams(guest):
    np.random.seed(7)  # noqa: NPY002
    random.seed(7)
    expected = np.float32([[np.random.normal(), random.random()] for _ in range(6)])  # noqa: NPY002
    with guest.make("quirk", 8, 7, kind="Dice") as env:
        whole = observations(env, 9)
    assert whole[:3, 0].reshape(6, 2).tolist() == expected.tolist()
    assert len(np.unique(whole[0], axis=0)) == 8
    with guest.make("quirk", 1, 7, first_index=5, kind="Dice") as env:
        assert observations(env, 9).tolist() == whole[:, 5:6].tolist()


@pytest.mark.programs
def test_each_copy_has_its_own_stream_of_torch(guest):
    import torch

    generator = torch.Generator().manual_seed(7)
    expected = [torch.rand(2, generator=generator).tolist() for _ in range(8)]
    with guest.make("quirk", 8, 7, kind="TorchDice") as env:
        assert observations(env, 3)[:, 0].reshape(8, 2).tolist() == expected


def test_a_snapshot_holds_the_global_streams_and_the_infos(guest):
    with (
        guest.make("quirk", 1, 1, kind="Dice") as env,
        guest.make("quirk", 1, 2, kind="Dice") as other,
    ):
        observations(env, 2)
        other.restore(saved := env.snapshot())
        steps = [(env.step([[0, 0]]), other.step([[0, 0]])) for _ in range(6)]
        assert steps[0][1].episode_info["late"][0, 1] == 0.5
        for pair in steps:
            assert_same_step(*pair)

        released = snapshots.parse(saved)  # Release 0.2 wrote no appendix.
        released.copies[0].ClearField("appendix")
        released.copies[0].ClearField("appendix_checksum")
        other.restore(released.SerializeToString())
        assert [other.step([[0, 0]]).ended[0] for _ in range(2)] == [False, True]

        damaged = snapshots.parse(saved)
        damaged.copies[0].appendix += b"!"
        with pytest.raises(InvalidArgumentError, match="damaged"):
            other.restore(damaged.SerializeToString())


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        # The last clocks are 1, 2, 3 and 4, and only agent 3 is there on the last step.
        ("Race", {"clock": 2.5, "steps": 1, "is_success": 1, "is_success/reported": 0.25}),
        # The agents' mean clocks are 1, 1.5, 2 and 2.5.
        ("TotalledRace", {"clock": 1.75, "steps": 2.5}),
    ],
)
def test_each_agents_infos_count_for_its_episode(guest, kind, expected):
    with guest.make("quirk", kind=kind) as env:
        episodes = Episodes(env.spec, 1)
        env.reset()
        for _ in range(8):
            episodes.add(step := env.step(env.sample_actions()))
    assert episodes.take().means == {"return": 0, "arrived": 0.75, **expected}
    assert step.info["arrived"][0] == (0.75 if kind == "Race" else 0)


@pytest.mark.long
def test_an_evaluation_reports_early_leavers_and_late_keys(guest, tmp_path):
    env = {"name": "quirk", "num_envs": 1, "options": {"kind": "Race"}}
    train(guest, tmp_path, None, {"env": env, "steps": 8, "eval.episodes": 1})
    last = logged(tmp_path)[-1]
    assert (last["eval/arrived"], last["eval/is_success"]) == (0.75, 1)


def test_a_waiting_agent_keeps_its_mask_of_zeros(host, guest):
    with guest.make("quirk", kind="Turns") as env:
        step = env.reset()
        assert step.action_mask[0].tolist() == [[False, True, True], [False] * 3]
        assert step.alive.all()
        assert env.sample_actions()[0, 1] == 0
        with pytest.raises(InvalidArgumentError, match=r"legal actions are \[1, 2\]"):
            env.step([[0, 0]])
        assert env.step([[1, 0]]).action_mask[0].any(axis=1).tolist() == [False, True]
    with contextlib.closing(coplay.parallel_env("quirk", server=host.address, kind="Turns")) as env:
        assert env.reset()[1]["b"]["action_mask"].tolist() == [0, 0, 0]
        assert env.step({"a": 2})[-1]["a"]["action_mask"].tolist() == [0, 0, 0]


@pytest.mark.programs
def test_the_contracts_checks_pass_on_a_hosted_game(command):
    with Server("--pettingzoo=dice=quirks:Dice", environment=TESTS) as server:
        status, output = command("check", server.address, "--env=dice")
    assert status == 0, output


def test_a_game_declares_its_opposing_teams_and_names_declare_nothing(guest):
    assert guest.describe("quirk", kind="Rivals").opposing_teams == ()
    teams = {"red": ["player_0", "player_2"], "blue": ["player_1"]}
    spec = guest.describe("quirk", kind="Rivals", teams=teams)
    assert spec.opposing_teams == ("red", "blue")
    assert [agent.team for agent in spec.agents] == ["red", "blue", "red", "judge"]


@pytest.mark.parametrize(
    ("teams", "words"),
    [
        (["player", "judge"], "a list of its agents"),
        ({"red": ["player_0"], "blue": ["player_9"]}, "'player_9', which is not among"),
        ({"red": ["player_0"], "blue": ["player_0"]}, "in two teams"),
        ({"red": ["player_0"], "blue": []}, "two or more different ones"),
        ({"player": ["player_0"], "judge": ["judge_0"]}, "does not list 'player_1'"),
    ],
)
def test_a_wrong_declaration_of_teams_is_refused(guest, teams, words):
    with pytest.raises(UnsupportedError, match=words):
        guest.describe("quirk", kind="Rivals", teams=teams)


def test_a_late_mask_is_never_ignored(guest):
    with (
        guest.make("quirk", kind="LateMask", declared=False) as env,
        pytest.raises(ServerError, match="has_action_masks = True"),
    ):
        observations(env, 2)
    with guest.make("quirk", kind="LateMask", declared=True) as env:
        observations(env, 2)
        assert env.spec.masked
        assert env.sample_actions().tolist() == [[1, 1]]


def test_the_tutorials_spaces_and_a_state_that_fails_at_the_end_are_hosted(guest):
    with guest.make("quirk", kind="Tutorial") as env:
        assert env.reset().action_mask[0, 0].tolist() == [False, True, False]
        last = [env.step([[1, 1]]) for _ in range(4)][-1]
    assert last.final_observation.tolist() == [[[4, 0], [4, 0]]]
    assert last.final_state.tolist() == [[3, 0, 3, 0]]


@pytest.mark.long
def test_huge_action_bounds_are_no_bounds(guest, tmp_path):
    with guest.make("quirk", kind="Boundless") as env:
        assert np.isinf(env.spec.action_bounds).all()
        drawn = np.array([env.sample_actions() for _ in range(9)])
    assert len(np.unique(drawn)) == drawn.size
    assert np.abs(drawn).max() <= 1
    env = {"name": "quirk", "num_envs": 1, "options": {"kind": "Boundless"}}
    train(guest, tmp_path, None, {"env": env, "steps": 64, "eval.episodes": 1})
    assert -3 < logged(tmp_path)[-1]["train/return"] < 0


@pytest.mark.parametrize(
    ("seed", "words"),
    [
        (1, "the observation of agent 'b' has nan"),
        (2, "the observation of agent 'b' has inf"),
        (3, "the reward of agent 'b' has -inf"),
        (4, "the observation of agent 'a' is wrong: it has 3 numbers"),
        (5, "the state has inf"),
    ],
)
def test_a_bad_number_names_the_environment_the_agent_and_the_field(guest, seed, words):
    with (
        guest.make("quirk", 1, seed, kind="Faulty") as env,
        pytest.raises(ServerError, match=f"quirk failed: {words}"),
    ):
        observations(env, 1)


def test_a_game_that_lacks_a_package_to_draw_says_so_and_plays_on(guest):
    with guest.make("quirk", 2, kind="Unpainted") as env:
        env.reset()
        for copy in range(2):
            with pytest.raises(UnsupportedError, match=r"installed, run `pip install paint`$"):
                env.render(copy)
        assert not env.step(env.sample_actions()).lost.any()


def test_a_game_that_needs_its_render_mode_in_the_constructor_draws(host, guest):
    with contextlib.closing(
        coplay.parallel_env("quirk", server=host.address, kind="Canvas")
    ) as env:
        env.reset()
        assert env.render().tolist() == np.arange(72).reshape(4, 6, 3).tolist()
    with guest.make("quirk", 2, kind="Canvas") as env:
        env.reset()
        with pytest.raises(UnsupportedError, match="option render_mode='rgb_array'"):
            env.render(1)
        assert env.render(0, size=32).shape == (32, 32, 3)


@pytest.mark.slow
def test_each_copy_gets_its_own_options_in_their_order_and_is_closed(tmp_path):
    path = tmp_path / "closed.txt"
    with serving(cwd=tmp_path) as server, coplay.connect(server.address) as client:
        with client.make("quirk", 8, kind="Diary", stock={"b": [1, 2], "a": [3]}) as env:
            assert env.spec.agent_ids == ("b", "a")
            assert env.reset().observation[:, :, 0].tolist() == [[2, 3]] * 8
            path.unlink()
        assert path.read_text() == "." * 8


@pytest.mark.long
def test_the_time_limit_is_for_one_copy_and_a_slow_game_suggests_few():
    with serving("--hosted-seconds=1.5") as server, coplay.connect(server.address) as client:
        with client.make("quirk", 32, kind="Slow") as env:  # Each worker takes 2 seconds or more.
            env.reset()
            assert env.step(env.sample_actions()).truncated.all()
        assert client.describe("quirk", kind="Plain").suggested_copies == 0
        assert client.describe("quirk", kind="Slow", seconds=0.5).suggested_copies in (4, 16)


@pytest.mark.long
def test_a_slow_game_trains_under_default_settings(command, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", TESTS["PYTHONPATH"])
    (tmp_path / "a.toml").write_text('steps = 64\nenv = { name = "slow", module = "quirks:Slow" }')
    # These episodes fill one batch of the default size. More would only take longer.
    assert command("train", "a.toml", "--out=run", "--set=eval.episodes=256")[0] == 0
    assert logged(tmp_path / "run")[-1]["eval/return"] == 0


@pytest.mark.slow
def test_a_leak_counts_and_closes_only_its_own_simulator():
    metric = "coplay_server_simulator_memory_bytes"
    with (
        serving("--max-memory-mib=400", "--client-share=1") as server,
        coplay.connect(server.address) as client,
        client.make("quirk", kind="Plain") as bystander,
        client.make("quirk", kind="Leaky") as leaky,
    ):
        bystander.reset()
        observations(leaky, 6)
        wait_until(lambda: server.metric(metric) > 120 << 20)

        def leak():
            for _ in range(30):
                leaky.step([[0, 0]])
            wait_until(lambda: server.metric(metric) < 120 << 20)
            leaky.step([[0, 0]])

        with pytest.raises(ServerError, match=r"quirk failed: .* max_memory_bytes, 400 MiB"):
            leak()
        assert bystander.step([[0, 0]]).observation[0, 0, 0] == 1


@pytest.mark.slow
def test_edits_change_no_game_until_the_server_restarts(tmp_path):
    (tmp_path / "prizes.py").write_text("PRIZE = 4\n")
    (tmp_path / "edited.py").write_text(
        "import quirks\n"
        "class Game(quirks.Plain):\n"
        "    def reward(self, agent):\n"
        "        from prizes import PRIZE\n"
        "        return PRIZE\n"
    )

    def play():
        with coplay.connect(server.address) as client, client.make("game") as env:
            env.reset()
            return env.step([[0, 0]]).reward[0, 0], env.spec.code_digest

    with Server("--pettingzoo=game=edited:Game", environment=TESTS, cwd=tmp_path) as server:
        (tmp_path / "prizes.py").write_text("PRIZE = 38\n")
        before, first_digest = play()
        server.restart()
        after, second_digest = play()
    assert (before, after) == (4, 38)
    assert first_digest != second_digest
