"""The run folder, evaluation, and the commands around them."""

import itertools
import json
import re
import shutil

import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from coplay_learner.config import sources
from coplay_learner.config.schema import Schedule
from coplay_learner.store import files
from coplay_learner.store.folder import RunFolder
from coplay_learner.tasks import stages as planning
from coplay_learner.training.episodes import Episodes
from coplay_learner.training.terminal import RunDisplay
from support import config_for, logged, set_flags, train

SHORT = {"steps": 512, "env.num_envs": 16, "eval.every": 200, "eval.episodes": 32}


@pytest.fixture(scope="module")
def run(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train(client, folder, "pursuit-ppo", SHORT)
    return folder


@pytest.fixture
def remote(command, server):
    return lambda *arguments: command(*arguments, "--server", server.address)


def test_the_folder(run):
    summary = json.loads((run / "summary.json").read_text())
    assert summary.keys() >= {"format", "steps", "seconds", "versions", "weights_sha256"}
    assert summary["eval"].keys() == {"return", "won", "length"}
    assert summary["eval"]["return"] == pytest.approx(5 * summary["eval"]["won"])
    assert [row["steps"] for row in logged(run)] == [0, 208, 400, 512]
    events = EventAccumulator(str(run)).Reload().Scalars("eval/won")
    assert [(e.step, e.value) for e in events] == [(r["steps"], r["eval/won"]) for r in logged(run)]
    assert Image.open(run / "curve.png").width > 500


def test_config_toml_reruns_the_run_and_another_seed_does_not(run, remote, tmp_path):
    assert remote("train", run / "config.toml")[0] == 0
    code, output = remote("train", run / "config.toml", "--seed", 1)
    assert code == 0
    assert "runs/config-2" in output
    folders = (run, tmp_path / "runs/config-1", tmp_path / "runs/config-2")
    first, again, other = (RunFolder(path).summary()["weights_sha256"] for path in folders)
    assert first == again != other


def test_resume_finds_the_default_folder_with_its_settings(remote):
    for seed in (1, 2):
        remote("train", "pursuit-ppo", *set_flags(SHORT), "--seed", seed)
    resumed = remote(
        "train", "pursuit-ppo", *set_flags(SHORT), "--seed=1", "--steps=600", "--resume"
    )
    assert "608 steps" in resumed[1]
    assert "runs/pursuit-ppo-1" in resumed[1]


def test_nothing_is_overwritten(run, remote, tmp_path):
    before = {path: path.read_bytes() for path in run.rglob("*.*")}
    again = ("train", run / "config.toml", "--out", run)
    assert "already holds a run" in remote(*again)[0]
    assert "seed is 0 there, and 1 here" in remote(*again, "--resume", "--seed=1")[0]
    with files.exclusive(run):
        assert "another process" in remote(*again, "--resume")[0]
    assert {path: path.read_bytes() for path in before} == before
    (tmp_path / "thesis.tex").write_text("mine")
    assert "holds other files" in remote("train", "pursuit-ppo", "--out", ".")[0]


def test_a_finished_run_without_checkpoints_is_not_trained_over(run, remote, tmp_path):
    shutil.copytree(run, tmp_path / "pruned", ignore=shutil.ignore_patterns("checkpoints"))
    assert (
        "checkpoints are gone" in remote("train", "pruned/config.toml", "--resume", "--steps=1")[0]
    )


def test_eval_repeats_the_summary_and_draws(run, remote, tmp_path):
    result = json.loads(remote("eval", run, "--gif", "pictures/play.gif")[1])
    summary = RunFolder(run).summary()
    returns = result.pop("agent_returns")
    assert sum(returns.values()) / len(returns) == pytest.approx(result["return"])
    assert result == {"task": summary["task"], "episodes": 32, "lost": 0, **summary["eval"]}
    assert Image.open(tmp_path / "pictures/play.gif").n_frames > 50
    easy = json.loads(remote("eval", run, "--episodes=7", "--set=env.options.capture_radius=9")[1])
    assert (easy["episodes"], easy["won"], easy["length"]) == (7, 1, 1)
    assert "does not fit public-goods" in remote("eval", run, "--set=env.name=public-goods")[0]
    assert "cannot change" in remote("eval", run, "--set=algorithm.hidden=[3]")[0]


def test_a_newer_format_is_refused_by_name(run, remote, tmp_path):
    config = shutil.copytree(run, tmp_path / "new") / "config.toml"
    config.write_text(config.read_text().replace("format = 3", "format = 4\nnovelty = 1"))
    assert "needs a newer Coplay" in remote("eval", "new")[0]


def test_a_disk_that_fills_under_tensorboard_is_one_line(remote, tmp_path, monkeypatch):
    def fill_the_disk(*_):
        (events,) = tmp_path.glob("run/events.out.tfevents.*")
        events.unlink()
        events.symlink_to("/dev/full")

    monkeypatch.setattr(RunDisplay, "on_start", fill_the_disk)
    message, _ = remote("train", "pursuit-ppo", *set_flags(SHORT), "--out=run")
    assert re.fullmatch(r"error: run/events\.out\S*: No space left on device", message)


def test_rows_may_differ_in_their_keys(remote, tmp_path, monkeypatch):
    take, calls = Episodes.take, itertools.count()

    def take_with_further_key(episodes):
        result = take(episodes)
        return result._replace(means=result.means | {f"k{next(calls) // 4}": 1.0})

    monkeypatch.setattr(Episodes, "take", take_with_further_key)
    status, output = remote("train", "pursuit-ppo", *set_flags(SHORT), "--out=run")
    assert status == 0
    assert "k1: not reported before, 1.000 after" in output
    assert {"eval/k0", "eval/k1"} <= set(EventAccumulator("run").Reload().Tags()["scalars"])


def test_evaluation_ignores_schedules_and_leaves_training_alone(client, tmp_path):
    aid = {"env.schedule.capture_radius": {"start": 9, "steps": 10**9}}
    often = train(client, tmp_path / "a", "pursuit-ppo", SHORT | aid | {"eval.greedy": False})
    seldom = train(client, tmp_path / "b", "pursuit-ppo", SHORT | aid | {"eval.every": 10**6})
    assert often["weights_sha256"] == seldom["weights_sha256"]
    assert logged(tmp_path / "a")[-1]["train/won"] == 1
    assert often["eval"]["won"] < 0.7
    assert often["env"]["options"]["capture_radius"] == 0.15


def test_a_schedule_arrives_and_stays():
    schedule = Schedule(start=9, steps=100, power=2)
    assert [schedule.value(steps, end=1) for steps in (0, 50, 100, 999)] == [9, 3, 1, 1]


@pytest.mark.parametrize("preset", sorted(path.stem for path in sources.PRESETS.glob("*.toml")))
def test_every_preset_fits_its_environment(client, preset):
    config = config_for(preset, {})
    named = [entry.env["name"] for entry in config.tasks] or [config.env.name]
    assert [task.spec.name for task in planning.plan(config, client)[-1].mixture.tasks] == named
