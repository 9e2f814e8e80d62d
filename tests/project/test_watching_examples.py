"""Each example can be watched in an install of the wheel, the learner extra and its own game.

The packages of .venv would hide a missing one, so nothing here is borrowed from it.
"""

import base64
import io
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import urllib.error
from dataclasses import dataclass

import pytest
from PIL import Image

from support import ROOT, fetch

pytestmark = [pytest.mark.long, pytest.mark.programs, pytest.mark.timeout(600)]
EXAMPLES = ROOT / "examples"
PIP = [sys.executable, "-m", "pip", "--quiet"]
PINNED = ["--constraint", ROOT / "constraints.txt"]
BRIEFLY = ["--steps=512", "--set=env.num_envs=4", "--set=eval.num_envs=4", "--set=eval.episodes=4"]
OPTIONAL = {"lbforaging", "minigrid", "mpe2", "pygame", "pytest", "rendezvous"}
"""Modules that an install has only if its game brings them."""


@dataclass
class Example:
    config: str = "defaults.toml"
    """By default, an empty one."""
    folder: str = "."
    """Where its commands run, in a copy of the repository that has only examples/."""
    changes: tuple = ()
    build: str = ""
    game: str = ""
    """What pip installs for it."""
    brings: tuple = ()
    is_outside_code: bool = True
    """Whether `coplay watch` first asks the user to name its game or its algorithm."""
    why_no_picture: str = ""
    """A part of what the page says in the picture's place."""


GAMES = {
    "cartpole": Example("examples/cartpole.toml", is_outside_code=False, why_no_picture="pygame"),
    "foraging": Example(
        "examples/foraging.toml",
        game="lbforaging",
        brings=("lbforaging",),
        why_no_picture="foraging cannot draw itself",  # It only opens a window.
    ),
    "minigrid": Example(
        "minigrid.toml", folder="examples", game="minigrid", brings=("minigrid", "pygame")
    ),
    "simple_spread": Example("examples/simple_spread.toml", game="mpe2", brings=("mpe2", "pygame")),
    "tictactoe": Example("examples/tictactoe.toml", game="pettingzoo[classic]", brings=("pygame",)),
    "meet": Example("examples/programs/meet.toml"),
    "nim": Example(
        "examples/programs/nim.toml", build="g++ -std=c++17 -o nim examples/programs/nim.cc"
    ),
    "rendezvous": Example(
        changes=("env.name=rendezvous",),
        game="examples/compiled_environment",
        brings=("rendezvous",),
        is_outside_code=False,
        why_no_picture="rendezvous cannot draw itself",
    ),
}
ALGORITHMS = {
    name: Example(
        folder="examples", changes=("env.name=public-goods", f"algorithm.name={path.stem}:{name}")
    )
    for path in sorted(EXAMPLES.glob("*.py"))
    for name in re.findall(r"^class (\w+)\((?:Algorithm|\w*PPO)\b", path.read_text(), re.MULTILINE)
}
ONLY_LOOPBACK = """
import socket, sys

def refuse(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and arguments[0].family != socket.AF_UNIX:
        host = arguments[1][0]
    else:
        return
    if host != "127.0.0.1":
        print("OFFLINE: refused", host, file=sys.stderr)
        raise OSError("this test has no network")

sys.addaudithook(refuse)
print("Only loopback is open.", file=sys.stderr)
"""
"""A sitecustomize.py that stops a download by any library that uses Python's sockets."""


def site_of(venv):
    return next(venv.glob("lib/*/site-packages"))


@pytest.fixture(scope="module")
def learner(tmp_path_factory):
    """A venv with the wheel's learner extra. Each of pytest's processes builds its own."""
    folder = tmp_path_factory.mktemp("learner")
    venv, python = folder / "venv", folder / "venv/bin/python"
    subprocess.run([*PIP, "wheel", "--no-deps", ROOT], cwd=folder, check=True)
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    torch = [python, ROOT / "scripts/install_torch.py"]
    subprocess.run(torch, env=os.environ | {"PIP_COMPILE": "0", "TORCH": "cpu"}, check=True)
    assert (site_of(venv) / "torch").is_dir(), "without the CPU build, pip would download CUDA"
    wheel = f"{next(folder.glob('*.whl'))}[learner]"
    subprocess.run(
        [*PIP, "--python", python, "install", "--no-compile", *PINNED, wheel], check=True
    )
    yield venv
    shutil.rmtree(folder)  # It has over a gigabyte.


class Install:
    """A venv that borrows the learner's, so that what it adds is visible to no other test."""

    def __init__(self, learner, venv, cwd):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        self.site, self.python = site_of(venv), venv / "bin/python"
        (self.site / "borrowed.pth").write_text(str(site_of(learner)))
        # The script, since `python -m` would make the current folder importable.
        self.coplay = [self.python, learner / "bin/coplay"]
        # As on a server: no screen, and no setting that leads to other code or other caches.
        hidden = "PYTHON", "NUMBA_", "COPLAY_", "DISPLAY", "WAYLAND_DISPLAY", "SDL_"
        variables = {key: it for key, it in os.environ.items() if not key.startswith(hidden)}
        self.settings = {"cwd": cwd, "env": variables, "text": True, "stdout": subprocess.PIPE}

    def run(self, *command, fails=False):
        done = subprocess.run(command, stderr=subprocess.STDOUT, **self.settings)
        assert bool(done.returncode) == fails, done.stdout
        assert "Traceback" not in done.stdout
        return done.stdout

    def optional_modules(self):
        found = f"import importlib.util as it; print(*filter(it.find_spec, {OPTIONAL}))"
        return set(self.run(self.python, "-P", "-c", found).split())

    def watch(self, *arguments):
        """Serves the page, asks what it asks at first, and stops with Ctrl-C."""
        command = [*self.coplay, "watch", *arguments, "--port=0"]
        log = self.site / "watch.log"
        with (
            log.open("w") as errors,
            subprocess.Popen(command, stderr=errors, **self.settings) as watch,
        ):
            try:
                first = watch.stdout.readline()
                assert first.startswith("Watching at "), log.read_text()
                page, *answers = (get(first.split()[-1] + it) for it in ("", "overview", "episode"))
            finally:
                watch.send_signal(signal.SIGINT)
                rest = watch.stdout.read()
        assert "Traceback" not in "\n".join([rest, log.read_text(), *answers])
        assert watch.returncode == 0, log.read_text()
        assert "function showEpisode" in page
        return map(json.loads, answers)


def get(url):
    """Fetches with time for kernels to compile, and shows what an error says."""
    try:
        return fetch(url, timeout=180)
    except urllib.error.HTTPError as error:
        pytest.fail(f"{url} gave {error.code}: {error.read().decode()}")


def check_episode(episode, why_no_picture=""):
    *decisions, last = steps = episode["steps"]
    assert decisions
    assert episode["notes"] == []
    assert any(name.startswith("return") for name in episode["results"])
    for step in decisions:
        actions = step.get("chosen") or step["numbers"]
        assert len(actions) == len(step["rewards"]) == len(episode["agents"])
    assert len(last["observations"]) == len(episode["agents"])

    if why_no_picture:
        assert why_no_picture in episode["whyNoFrames"]
        assert not any("frame" in step for step in steps)
        return
    assert episode["whyNoFrames"] == ""
    assert "frame" in last  # It may be blank, as when nim's last stick is gone.
    for step in decisions:
        picture = Image.open(io.BytesIO(base64.b64decode(step["frame"].partition(",")[2])))
        darkest, lightest = picture.convert("L").getextrema()
        assert darkest < lightest


def test_no_example_is_left_out():
    covered = {ROOT / it.folder / it.config for it in GAMES.values()}
    covered |= {ROOT / it.game / "pyproject.toml" for it in GAMES.values() if it.game}
    assert set(EXAMPLES.rglob("*.toml")) - covered == set()
    assert {"Reinforce", "CalmPPO"} <= ALGORITHMS.keys()


@pytest.mark.parametrize("name", GAMES | ALGORITHMS)
def test_an_example_is_watched_with_only_the_learner_and_its_game(name, learner, tmp_path):
    example = (GAMES | ALGORITHMS)[name]
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    install = Install(learner, tmp_path / "venv", tmp_path / example.folder)
    if example.game:
        add = [*PIP, "--python", install.python, "install", "--no-compile", *PINNED, example.game]
        subprocess.run(add, cwd=tmp_path, check=True)
    if example.build:
        install.run(*shlex.split(example.build))
    assert install.optional_modules() == set(example.brings)

    (tmp_path / example.folder / Example.config).touch()
    changes = [f"--set={change}" for change in example.changes]
    install.run(*install.coplay, "train", example.config, *changes, *BRIEFLY, "--out=run")
    naming = []
    if example.is_outside_code:
        refusal = install.run(*install.coplay, "watch", "run", "--out=a.html", fails=True)
        naming = shlex.split(refusal.partition("If you trust it, add ")[2])
        assert naming, refusal
    overview, episode = install.watch("run", *naming)
    assert overview["isFinished"]
    assert episode["checkpoint"] == overview["checkpoints"][-1] > 0
    check_episode(episode, example.why_no_picture)


def test_the_shipped_policy_plays_a_battle_with_no_training_and_no_download(learner, tmp_path):
    """It is not in test_install.py, since CI has no time to compile the battles' kernels again."""
    (empty := tmp_path / "empty").mkdir()
    install = Install(learner, tmp_path / "venv", empty)
    (install.site / "sitecustomize.py").write_text(ONLY_LOOPBACK)
    watch = "watch", "pretrained:battles", "--out=a.html", "--episodes=1"
    output = install.run(*install.coplay, *watch)

    assert "Only loopback is open." in output
    assert "OFFLINE" not in output
    assert [path.name for path in empty.iterdir()] == ["a.html"]
    (saved,) = re.findall(r'id="saved">(.*?)</script>', (empty / "a.html").read_text())
    (episode,) = json.loads(saved)["episodes"]
    check_episode(episode)
    assert "battle-" in json.dumps(episode["task"])
    assert episode["results"]["won"] == 1
    assert all(step["figures"] for step in episode["steps"][:-1])
