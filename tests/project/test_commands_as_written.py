"""The documented commands work as they are written."""

import signal
import subprocess

import pytest

import coplay
from coplay_learner.studies import plan
from documented import PAGES, blocks, coplay_commands, parse
from support import COPLAY, ROOT, Server, config_for, fetch


def commands_of(page):
    return [command for script in blocks(PAGES[page], "") for command in coplay_commands(script)]


COMMANDS = sorted({tuple(command) for page in PAGES for command in commands_of(page)})


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_a_commands_flags_and_the_preset_or_study_that_it_names_exist(command):
    parse(command)
    if command[0] == "train" and not command[1].endswith(".toml"):
        config_for(command[1], {})
    if command[0] == "study" and not command[1].endswith(".toml"):
        plan.read_study(command[1])


@pytest.mark.long
@pytest.mark.parametrize("page", ["README.md", "docs/guides/training.md", "docs/guides/battles.md"])
def test_a_pages_first_run_trains_and_is_evaluated(page, tmp_path):
    """It runs the page's commands up to its first GIF, with less training and no real game."""
    shorter = {"train": ["--steps=1000"], "watch": ["--out=a.html", "--episodes=1"]}
    for command in commands_of(ROOT / page):
        if "env.name=sc2-" not in " ".join(command):
            full = [*COPLAY, *command, *shorter.get(command[0], [])]
            subprocess.run(full, cwd=tmp_path, check=True)
        if "--gif" in command:
            break
    assert list(tmp_path.rglob("*.gif"))


@pytest.mark.long
@pytest.mark.programs
def test_the_tutorial_runs_from_start_to_end(tmp_path):
    """It trains for fewer steps, on two seeds."""
    page = ROOT / "docs/guides/tutorial.md"
    (study,) = blocks(PAGES[page], "toml")
    (tmp_path / "discount.toml").write_text(study.replace("750_000", "4096"))
    shorter = {"train": ["--steps=4096"], "study": ["--seeds=2"], "eval": ["--episodes=8"]}
    for command in commands_of(page):
        full = [*COPLAY, *command, *shorter.get(command[0], [])]
        if command[0] != "watch":
            subprocess.run(full, cwd=tmp_path, check=True)
            continue
        with subprocess.Popen(full, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as watch:
            try:
                assert "data:image/webp" in fetch(watch.stdout.readline().split()[-1] + "episode")
            finally:
                watch.send_signal(signal.SIGINT)
        assert watch.returncode == 0
    assert "short-sighted" in (tmp_path / "runs/discount/report.html").read_text()


def test_two_servers_start_without_naming_a_metrics_port():
    command = [*COPLAY, "serve", "--port"]
    with Server(command=command) as first, Server(command=command) as second:
        assert first.metrics_url != second.metrics_url
        with coplay.connect(second.address) as client, client.make("public-goods"):
            assert first.metric("coplay_server_simulators") == 0
            assert second.metric("coplay_server_simulators") == 1
