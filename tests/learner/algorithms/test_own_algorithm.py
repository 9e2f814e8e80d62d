"""The docs' algorithm, installed outside the checkout."""

import json
import shutil
import subprocess
import sys

import pytest

import coplay_learner
from coplay.errors import PreconditionError
from resuming import SHORT, check_kill_and_resume
from support import COPLAY, ROOT, table, train

NAME = "their_lab.method:Reinforce"
GAME = SHORT | {"env.name": "public-goods", "env.options.multiplier": 24, "algorithm.name": NAME}


@pytest.fixture(autouse=True)
def package(tmp_path, monkeypatch):
    (folder := tmp_path / "site/their_lab").mkdir(parents=True)
    shutil.copy(ROOT / "examples/own_algorithm.py", folder / "method.py")
    monkeypatch.syspath_prepend(folder.parent)
    monkeypatch.setenv("PYTHONPATH", str(folder.parent))
    yield folder
    for name in [name for name in sys.modules if name.startswith("their_lab")]:
        del sys.modules[name]


@pytest.mark.long
def test_it_resumes_exactly_after_a_kill(server, client, second_client, tmp_path):
    check_kill_and_resume(server, client, second_client, tmp_path, None, GAME)


@pytest.mark.long
def test_it_learns_in_a_study_beside_ppo(command, server, tmp_path):
    (tmp_path / "mine.toml").write_text(f"""
    seeds = 1
    set = {{ steps = 3200, env = {{ name = "public-goods", options.multiplier = 24 }} }}
    arms = {{ mine.algorithm.name = "{NAME}", PPO = {{}} }}
    """)
    for _ in range(2):
        assert command("study", "mine.toml", "--server", server.address, "--jobs=1")[0] == 0
    mine, ppo = table(tmp_path / "runs/mine/runs.csv")
    assert (mine["cooperation"], ppo["status"]) == ("1", "finished")


@pytest.mark.parametrize(
    ("assignment", "words"),
    [
        ("algorithm.learning_rat=1", "did you mean 'algorithm.learning_rate'?"),
        ("algorithm.learning_rate=0", "should be greater than 0"),
        ("algorithm.name=their_lab.method:Reinforc", "did you mean 'Reinforce'?"),
        ("algorithm.name=their_lab.method:Field", "no subclass"),
        ("algorithm.name=their_lib.method:X", "no module 'their_lib'"),
    ],
)
def test_mistakes_are_explained(command, tmp_path, assignment, words):
    (tmp_path / "a.toml").write_text(f'env.name = "public-goods"\nalgorithm.name = "{NAME}"')
    assert words in command("train", "a.toml", "--set", assignment)[0]


def test_its_errors_keep_their_traceback(command, server, package, tmp_path):
    text = (package / "method.py").read_text()
    (package / "method.py").write_text(text.replace("loss.backward()", "open('absent')"))
    (tmp_path / "a.toml").write_text(f'env.name = "public-goods"\nalgorithm.name = "{NAME}"')
    with pytest.raises(FileNotFoundError) as raised:
        command("train", "a.toml", "--server", server.address)
    assert raised.traceback[-1].name == "learn"


@pytest.mark.programs
def test_opening_a_run_imports_only_code_that_the_user_names(client, server, package, tmp_path):
    train(client, tmp_path / "run", None, GAME | {"steps": 80})
    with pytest.raises(PreconditionError, match="pass algorithm="):
        coplay_learner.load_policy(tmp_path / "run")
    assert callable(coplay_learner.load_policy(tmp_path / "run", algorithm=NAME))
    with (package / "method.py").open("a") as file:
        file.write("open('imported', 'w').close()")

    def run(*arguments):
        return subprocess.run([*COPLAY, *arguments], cwd=tmp_path, capture_output=True, text=True)

    evaluation = ("eval", "run", "--server", server.address)
    assert f"--set algorithm.name={NAME}" in run(*evaluation).stderr
    assert f"--set algorithm.name={NAME}" in run("train", "run/config.toml", "--resume").stderr
    assert run("report", "run").returncode == 0
    assert not (tmp_path / "imported").exists()
    assert json.loads(run(*evaluation, f"--set=algorithm.name={NAME}").stdout)["episodes"] == 8
    assert (tmp_path / "imported").exists()
