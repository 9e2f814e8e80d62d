"""No command loses work, and one that is refused has changed nothing."""

import collections
import os
import secrets
import shlex
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import coplay
from coplay.client.client import Client
from coplay.errors import InvalidArgumentError, LimitError, PreconditionError, UnauthenticatedError
from coplay_learner.algorithms.ppo import PPO, PPOUpdate
from coplay_learner.store import files
from coplay_learner.store.folder import RunFolder, next_free_folder
from coplay_learner.training import lifecycle
from coplay_learner.training.loop import Watcher
from coplay_server.rpc import certificates
from support import Server, config_for, logged, set_flags, stop_after, train

SHORT = {"steps": 96, "env.num_envs": 4, "eval.every": 32, "eval.episodes": 2}
SHORT |= {"algorithm.rollout_steps": 4}


@pytest.mark.parametrize("error", [LimitError("the server is full"), ZeroDivisionError()])
def test_an_error_in_an_evaluation_saves_first_and_says_how_to_go_on(
    client, server, command, capsys, tmp_path, error
):
    def make(own, *arguments, **settings):
        if len(made) == 3:  # Training's batch, and two evaluations'.
            raise error
        made.append(usual(own, *arguments, **settings))
        return made[-1]

    usual, made = Client.make, []
    words = "train", "pursuit-ppo", *set_flags(SHORT), "--out=-a run", "--server", server.address
    with mock.patch.object(Client, "make", make):
        try:
            advice = command(*words)[0].partition("To go on: ")[2]
        except ZeroDivisionError:
            advice = capsys.readouterr().err.splitlines()[-1]
    assert RunFolder(tmp_path / "-a run").checkpoints.steps() == [0, 64]
    assert command(*shlex.split(advice)[1:])[0] == 0
    train(client, tmp_path / "whole", "pursuit-ppo", SHORT)
    assert logged(tmp_path / "-a run") == logged(tmp_path / "whole")


def test_a_refused_token_keeps_the_weights_and_the_run_resumes_exactly(client, tmp_path):
    class Revoking(Watcher):
        def on_step(self, steps):
            if steps == 44:
                server.kill()
                (keys / "token").write_text(secrets.token_hex(16))
                server.restart()

    certificates.make_folder(keys := tmp_path / "keys")
    own = shutil.copytree(keys, tmp_path / "own")
    run = RunFolder(tmp_path / "run")
    with (
        Server(f"--credentials={keys}") as server,
        coplay.connect(server.address, credentials=own, timeout=120) as refused,
        pytest.raises(UnauthenticatedError),
    ):
        train(refused, run.path, "pursuit-ppo", SHORT, watchers=[Revoking()])
    assert run.policies.find("latest").steps == 44
    train(client, run.path, "pursuit-ppo", SHORT, resume=True)
    train(client, tmp_path / "whole", "pursuit-ppo", SHORT)
    assert logged(run.path) == logged(tmp_path / "whole")


def test_a_stage_that_cannot_begin_keeps_no_policy_of_its_own(client, tmp_path):
    def make(own, name, *arguments, **settings):
        if name == "pursuit-3v1":
            raise LimitError("the server is full")
        return usual(own, name, *arguments, **settings)

    usual, stages = Client.make, [{"env.name": "pursuit-3v2", "steps": 32}]
    changes = SHORT | {"curriculum": {"stages": stages, "method": "warm"}}
    with mock.patch.object(Client, "make", make), pytest.raises(LimitError):
        train(client, tmp_path, "pursuit-ppo", changes)
    latest = RunFolder(tmp_path).policies.find("latest")
    assert (latest.steps, latest.stage) == (32, 0)


@pytest.mark.parametrize(
    "options",
    [
        {"win_bonus": 5.0},
        {"neighbours": 3, "reward": "global"},
        {"enemy_orders": "hunt", "opponent": "agents"},
    ],
)
def test_an_option_that_would_have_no_effect_is_refused(client, tmp_path, options):
    with pytest.raises(InvalidArgumentError, match=f"{next(iter(options))} has no effect"):
        train(client, tmp_path / "run", "battle-ppo", {"env.options": options})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("resume", [False, True])
def test_a_command_that_is_refused_its_folder_takes_no_seat(client, tmp_path, resume):
    changes = {"env.options.opponent": "agents", "seats.guests": ["enemies"]}
    config, run, seat = config_for("battle-ppo", changes), RunFolder(tmp_path / "run"), mock.Mock()
    with run.claim(config, resume=False), pytest.raises(PreconditionError, match="another process"):
        lifecycle.train(config, run, client, resume=resume, seat=seat)
    seat.open.assert_not_called()


def test_runs_that_start_together_get_folders_of_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Neither sees the other's folder until it tries to make its own.
    monkeypatch.setattr(Path, "glob", lambda *_: [])
    with next_free_folder("a") as first, next_free_folder("a") as second:
        assert (first.name, second.name) == ("a-1", "a-2")
        (second / "config.toml").touch()
    assert os.listdir("runs") == ["a-2"]  # noqa: PTH208


def test_two_files_that_are_written_at_once_keep_their_own_bytes(tmp_path):
    with files.replacing(tmp_path / "a") as first, files.replacing(tmp_path / "b") as second:
        first.write(b"first")
        second.write(b"second")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "a": "first",
        "b": "second",
    }


def test_no_output_replaces_a_runs_own_file(client, command, tmp_path):
    train(client, tmp_path / "run", "pursuit-ppo", SHORT, should_stop=stop_after(1))
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    for words in (
        ("watch", "run", "--out=run/metrics.jsonl"),
        ("watch", "run", "--out=run/summary.json"),
        ("export", "run", "--out=run/config.toml"),
        ("eval", "run", "--gif=run/curve.png"),
        ("eval", "run", "--replay=run/policies"),
    ):
        assert "is not replaced" in command(*words)[0]
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


class Mean:
    def __init__(self):
        self.value = 0.0


class ForgetfulUpdate(PPOUpdate):
    """Keeps state of several kinds, and lists none of it."""

    def build(self):
        super().build()
        self.table, self.counts, self.mean = np.zeros(3), collections.Counter(), Mean()

    def rewards(self, transition):
        self.calls = getattr(self, "calls", 0) + 1
        self.table[self.calls % 3] += 1
        self.counts[self.calls % 2] += 1
        self.mean.value += 0.1
        self.loss_weights["value"] = self.loss_weights.get("value", 1) * 0.9
        bonus = self.table[0] + self.counts[0] + self.mean.value + self.calls
        return transition.after.reward + np.float32(0.01 * bonus)


class ForgetfulPPO(PPO):
    update_type = ForgetfulUpdate


def test_state_that_is_in_no_list_is_resumed_too(client, tmp_path):
    changes = SHORT | {"algorithm.name": f"{__name__}:ForgetfulPPO"}
    whole = train(client, tmp_path / "whole", "pursuit-ppo", changes)
    for steps in (7, 3):
        train(
            client,
            tmp_path / "a",
            "pursuit-ppo",
            changes,
            resume=True,
            should_stop=stop_after(steps),
        )
    resumed = train(client, tmp_path / "a", "pursuit-ppo", changes, resume=True)
    assert resumed["weights_sha256"] == whole["weights_sha256"]


@pytest.mark.slow
def test_a_meta_curriculum_trains_in_several_batches(client, tmp_path):
    stage = {"steps": 40, "eval.episodes": 2, "win_rate": 2, "env.options.max_steps": 8}
    changes = SHORT | {"env.batches": 2, "curriculum.set": stage, "curriculum.meta.steps": 40}
    summary = train(client, tmp_path, "battle-curriculum", changes)
    assert [stage["steps"] for stage in summary["stages"]] == [48, 48, 48, 96]
