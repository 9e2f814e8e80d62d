"""The games in JavaScript and C++ train, and keep the promises of any environment."""

import json
import subprocess

import pytest

import coplay
from coplay_learner.training.loop import Watcher
from documented import PAGES, blocks
from support import COPLAY, ROOT, Server, logged, train

pytestmark = pytest.mark.programs
EXAMPLES = ROOT / "examples/programs"
MEET = f"--program=meet=node '{EXAMPLES / 'meet.js'}'"


def test_the_javascript_game_is_short_and_answers_as_the_docs_show():
    assert len((EXAMPLES / "meet.js").read_text().splitlines()) < 60
    (talk,) = blocks(PAGES[ROOT / "docs/reference/programs.md"], "json")
    messages, replies = talk.splitlines()[::2], talk.splitlines()[1::2]
    node = ["node", EXAMPLES / "meet.js"]
    printed = subprocess.check_output(node, input="\n".join(messages), text=True)

    def read(lines):
        return [json.loads(line, parse_float=lambda it: round(float(it), 2)) for line in lines]

    assert read(printed.splitlines()) == read(replies)


@pytest.mark.long
def test_the_javascript_game_trains_with_one_command_and_outlives_its_server(tmp_path):
    class Killer(Watcher):
        def on_step(self, steps):
            if steps in (1600, 6400):
                server.restart()

    config, whole = EXAMPLES / "meet.toml", tmp_path / "whole"
    subprocess.run([*COPLAY, "train", config, "--out", whole], cwd=ROOT, check=True)
    expected = json.loads((whole / "summary.json").read_text())
    assert expected["eval"]["won"] >= 0.9
    with Server(MEET) as server, coplay.connect(server.address) as client:
        summary = train(client, tmp_path / "killed", str(config), {}, watchers=[Killer()])
        assert client.recoveries["replayed"] >= 2
    assert summary["weights_sha256"] == expected["weights_sha256"]
    assert logged(tmp_path / "killed") == logged(whole)


@pytest.mark.long
def test_the_cpp_game_keeps_every_promise_and_is_learnt(tmp_path, command):
    subprocess.run(["g++", "-std=c++17", "-o", tmp_path / "nim", EXAMPLES / "nim.cc"], check=True)
    with Server("--program=nim=./nim", "--client-share=1", cwd=tmp_path) as server:
        assert command("check", server.address, "--env=nim")[0] == 0
        with coplay.connect(server.address) as client:
            summary = train(client, tmp_path / "run", str(EXAMPLES / "nim.toml"), {})
    assert summary["eval"]["won/red"] >= 0.9
