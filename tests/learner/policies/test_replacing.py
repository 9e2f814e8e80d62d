"""`coplay eval --replace` gives agents to fixed players, and reports each agent's return."""

import json

import pytest
from PIL import Image

from support import train

SHORT = {"steps": 80, "eval.episodes": 64}


@pytest.fixture(scope="module")
def grouped(client, tmp_path_factory):
    """A run with two pots of six and a policy for each, whose players see only their own pot."""
    folder = tmp_path_factory.mktemp("grouped")
    train(client, folder, "public-goods-grouped", SHORT | {"env.options.observe": "pot"})
    return folder


@pytest.fixture
def evaluate(command, server):
    def run(folder, *flags):
        error, printed = command("eval", folder, f"--server={server.address}", *flags)
        return error or json.loads(printed)

    return run


def test_a_defector_among_payers_earns_what_it_does_on_paper(grouped, evaluate, tmp_path):
    """Five stakes are doubled and split among six, and the other pot is full."""
    report = evaluate(grouped, "--replace=player_*=pay", "--replace=player_0=keep", "--gif=a.gif")
    assert list(report["agent_returns"]) == [f"player_{number}" for number in range(12)]
    expected = [10 / 6] + [10 / 6 - 1] * 5 + [1] * 6
    assert list(report["agent_returns"].values()) == pytest.approx(expected)
    assert report["cooperation"] == pytest.approx(11 / 12)
    assert report["task"]["players"]["replace.player_0"] == {"player": "keep"}
    assert Image.open(tmp_path / "a.gif").n_frames > 1


def test_the_other_agents_keep_their_policy(grouped, evaluate):
    usual, invaded = evaluate(grouped), evaluate(grouped, "--replace=player_0=0")
    before, after = (list(report["agent_returns"].values()) for report in (usual, invaded))
    assert after[6:] == before[6:]
    assert after[0] > before[0]
    assert after[1] < before[1]
    assert sum(before) / 12 == pytest.approx(usual["return"])


def test_a_script_replaces_one_agent_of_a_team(client, evaluate, tmp_path):
    changes = {"steps": 16, "env.num_envs": 16, "eval.episodes": 64, "eval.opponents": {}}
    train(client, tmp_path / "run", "pursuit-selfplay", changes)
    usual = evaluate("run")
    hunted = evaluate("run", "--replace=predator_*=chase")
    assert hunted["won/predators"] > usual["won/predators"] + 0.4
    assert hunted["agent_returns"]["prey_0"] == pytest.approx(hunted["return/prey"])


def test_each_task_of_a_mixture_has_its_own_returns(grouped, evaluate):
    tasks = (
        "tasks=[{name='low', env.options.multiplier=1}, {name='high', env.options.multiplier=3}]"
    )
    returns = evaluate(grouped, f"--set={tasks}", "--replace=*=pay")["agent_returns"]
    assert (returns["low/player_3"], returns["high/player_3"]) == (0, 2)


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("player_0", "takes AGENT=PLAYER"),
        ("player_12=keep", "matches no agent"),
        ("player_0=kep", "did you mean 'keep'?"),
        ("player_0=2", "takes a choice from 0 to 1"),
        ("player_0=chase", "plays the predators"),
    ],
)
def test_a_wrong_replacement_is_refused(grouped, evaluate, flag, words):
    assert words in evaluate(grouped, f"--replace={flag}")
