import sys

import pytest

from support import ROOT, Server


@pytest.fixture(scope="module")
def breakable(tmp_path_factory):
    (switch := tmp_path_factory.mktemp("broken") / "fault").write_text("")
    with Server(command=[sys.executable, ROOT / "tests/broken_server.py", switch]) as server:
        yield server, switch


@pytest.mark.slow
def test_our_server_keeps_every_promise(command, server):
    code, output = command("check", server.address)
    assert code == 0
    assert {line.split()[0] for line in output.splitlines()} == {"ok"}
    assert command("check", server.address, "--env=mixed")[0] == 0


@pytest.mark.parametrize(
    ("fault", "promise"),
    [
        ("applies repeats", "exactly_once"),
        ("ignores owners", "owners"),
        ("ignores first_index", "determinism"),
        ("takes any action", "refusals"),
        ("forgets the random stream", "snapshots"),
        ("ignores checksums", "checksums"),
        ("has a wrong digest", "digests"),
        ("never closes", "lifetimes"),
        ("mirrors the seats' actions", "seats"),
        ("gives guests everything", "guests"),
        ("hides that a step was not played", "late_seats"),
        ("forgets a replayed step", "rebuilds"),
    ],
)
def test_a_broken_server_is_caught(command, breakable, fault, promise):
    server, switch = breakable
    switch.write_text(fault)
    code, output = command("check", server.address, "--env=pursuit-3v1")
    assert code == 1
    assert f"FAILED  pursuit-3v1, {promise}:" in output
