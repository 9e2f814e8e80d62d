"""Someone else's server trains if it keeps the promises that are needed, and is told if not."""

import json
import re
import sys

import pytest

import coplay
from coplay.errors import ServerError
from support import ROOT, Server, train


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    (switch := tmp_path_factory.mktemp("bare") / "fault").write_text("")
    with Server(command=[sys.executable, ROOT / "tests/bare_server.py", switch]) as server:
        yield server.address, switch


@pytest.fixture
def bare(running):
    running[1].write_text("")
    return running


def test_check_says_that_the_needed_promises_are_enough(command, bare):
    code, output = command("check", bare[0], "--timeout=5")
    *lines, conclusion = output.splitlines()
    needed = [line for line in lines if "Training needs this." in line]
    assert [line.split()[0] for line in needed] == ["ok"] * 5 + ["skipped"]
    assert code == 1
    assert "FAILED  bits, exactly_once:" in output
    assert conclusion.startswith("Training can use this server")


def test_an_environment_without_a_schema_of_options_is_described(command, bare):
    code, output = command("envs", "bits", "--server", bare[0])
    assert not code
    assert "1: caller" in output


@pytest.mark.slow
def test_a_run_trains_there_and_its_evaluation_asks_for_that_server(command, bare, tmp_path):
    changes = {"env.name": "bits", "steps": 2048, "eval.episodes": 64, "eval.num_envs": 64}
    changes |= {"algorithm.rollout_steps": 2, "algorithm.learning_rate": 0.01}
    with coplay.connect(bare[0]) as client:
        assert train(client, tmp_path / "run", None, changes)["eval"]["won"] == 1
    message, _ = command("eval", "run")
    assert "needs the server that it trained on, or another that has 'bits'" in message
    assert json.loads(command("eval", "run", "--server", bare[0])[1])["won"] == 1


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("step.ClearField('lost'); step.ClearField('alive')", "step of bits lacks alive, lost"),
        ("step.ClearField('state')", "lacks state, which should be [3, 1] of float32"),
        ("step.ClearField('final_alive')", "lacks final_alive, which should be [0, 1] of bool"),
        ("step.ClearField('info')", "lacks info['won'], which should be [3]"),
        ("step.reward.shape.pop()", "has reward as [3] of float32, but its spec needs [3, 1] of"),
        ("step.lost.dtype = 'D_TYPE_UINT8'", "has lost as [3] of uint8, but its spec needs [3] of"),
        ("step.final_state.CopyFrom(step.state)", "has final_state as [3, 1] of float32, but"),
        ("step.reward.dtype = 0", "reward"),
        ("step.reward.data = b''; step.reward.values.extend([0] * 3)", "has reward in `values`"),
        ("spec.ClearField('agents')", "spec of bits lacks agents"),
        ("spec.agents[0].ClearField('action_space')", "lacks the action_space of 'caller'"),
        ("spec.agents[0].action_space.discrete.size = 0", "has a wrong action_space of 'caller'"),
        ("spec.agents[0].observation_space.box.dtype = ''", "lacks the dtype in the observation_"),
        ("spec.options_json = '[]'", "has options_json = '[]', which is no JSON object"),
        ("simulator.ClearField('spec')", "the server's reply lacks a spec"),
        ("simulator.num_envs = 0", "simulator of bits lacks num_envs"),
    ],
)
def test_the_client_and_check_name_what_a_reply_lacks(command, bare, fault, said):
    address, switch = bare
    switch.write_text(fault)
    with coplay.connect(address) as client, pytest.raises(ServerError, match=re.escape(said)):
        client.make("bits", 3).reset()
    _, output = command("check", address, "--timeout=5")
    assert said in output
    assert output.splitlines()[-1].startswith("Training cannot use this server until it mends")


def test_a_field_that_was_not_asked_for_may_be_missing(bare):
    address, switch = bare
    switch.write_text("step.ClearField('state'); step.ClearField('final_state')")
    with coplay.connect(address) as client, client.make("bits", fields=["final"]) as env:
        assert env.step(env.reset().observation[..., 0].astype(int)).reward == 1
