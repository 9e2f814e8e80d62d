import secrets
import signal
import sys

import grpc
import pytest
from hypothesis import settings

import coplay
from coplay.cli import main
from coplay.v1 import service_pb2_grpc
from coplay_server.rpc import certificates
from support import ROOT, Server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_works():
    """A shell's background jobs start with SIGINT ignored, and so would every program they run."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def server():
    with Server(probes=1) as running:
        yield running


@pytest.fixture(scope="session")
def client(server):
    with coplay.connect(server.address, timeout=120) as connected:
        yield connected


@pytest.fixture(scope="session")
def second_client():
    """On a private server."""
    with coplay.connect(timeout=120) as connected:
        yield connected


@pytest.fixture(scope="session")
def kinds_server():
    """It hosts the games of kinds.py, and CartPole."""
    names = "Lamp", "Lantern", "Pair", "Dial", "Diary"
    flags = [f"--gymnasium={name.lower()}=kinds:{name}-v0" for name in names]
    flags += ["--gymnasium=cartpole=CartPole-v1", "--client-share=1"]
    flags += ["--pettingzoo=crew=kinds:Crew", "--pettingzoo=echo=kinds:Echo"]
    flags += ["--pettingzoo=pile=kinds:Pile"]
    with Server(*flags, environment={"PYTHONPATH": str(ROOT / "tests")}) as running:
        yield running


@pytest.fixture(scope="session")
def kinds_client(kinds_server):
    with coplay.connect(kinds_server.address, timeout=120) as connected:
        yield connected


@pytest.fixture(scope="session")
def stub(server):
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        yield service_pb2_grpc.SimulatorServiceStub(channel)


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    certificates.make_folder(folder := tmp_path_factory.mktemp("keys"))
    return folder


@pytest.fixture(scope="module")
def owner():
    return [("coplay-owner", secrets.token_hex(16))]


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs `coplay` in this process, in an empty folder. Returns its exit value and output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["coplay", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main.main()
        return stopped.value.code, capsys.readouterr().out

    return run
