"""Each released Python client plays on today's server."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from releases import FOLDER, RELEASES, server_with_tally

from lab import Lab

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


@pytest.fixture(scope="module")
def address():
    with server_with_tally() as server:
        yield server.address


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Lab(
        tmp_path_factory.mktemp("lab"), "--pettingzoo=tally=tally:Tally", cwd=FOLDER
    ) as running:
        yield running


def run_python(release, *arguments):
    """Runs Python with the released client in place of today's, and returns what it printed."""
    variables = os.environ | {"PYTHONPATH": str(release / "client.zip")}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_it_plays_with_a_users_token(release, lab, monkeypatch):
    monkeypatch.setenv("COPLAY_CREDENTIALS", str(lab.folder / "alice"))
    program = Path(__file__).with_name("released_client_play.py")
    assert run_python(release, program, lab.address) == "played\n"
    assert lab.metric("coplay_server_user_steps_total", user="alice") > 0


@pytest.mark.long
def test_its_own_check_accepts_the_server(release, address):
    assert "train" not in run_python(release, "-m", "coplay", "--help").partition("Commands")[2]
    environments = ["public-goods", "pursuit-3v1", "battle-3m", "tally"]
    flags = [f"--env={name}" for name in environments]
    report = run_python(release, "-m", "coplay", "check", address, "--timeout=200", *flags)
    assert all(name in report for name in environments)
