"""What the page is told, and whom the server answers."""

import contextlib
import http.client
import json
import threading
from pathlib import Path

import numpy as np
import pytest

import coplay
from coplay_learner import load_policy
from coplay_learner.store.folder import RunFolder
from coplay_learner.watch.server import WatchServer
from coplay_learner.watch.viewer import Viewer
from support import train

SHORT = {"steps": 256, "env.num_envs": 8, "eval": {"every": 128, "episodes": 4}}


@contextlib.contextmanager
def viewing(server, run):
    viewer = Viewer(RunFolder(run), {}, [], lambda _: coplay.connect(server.address))
    with contextlib.closing(viewer):
        yield viewer


@pytest.fixture(scope="module")
def run(client, tmp_path_factory):
    train(client, folder := tmp_path_factory.mktemp("run"), "battle-ppo", SHORT)
    return folder


@pytest.mark.slow
def test_an_episode_has_what_the_policy_saw_and_did(server, run):
    with viewing(server, run) as viewer:
        episode = viewer.episode("latest", 3, "any", greedy=True)
        assert viewer.episode("latest", 3, "any", greedy=True) == episode
        assert viewer.episode(0, 3, "any", greedy=True)["checkpoint"] == 0
    *steps, last = episode["steps"]
    assert "rewards" not in last
    assert len(steps) == episode["results"]["length"]
    total = sum(step["rewards"][0] for step in steps)
    assert total == pytest.approx(episode["results"]["return"], abs=0.02)
    agent = episode["agents"][0]
    assert [part["name"] for part in agent["parts"]] == ["moves", "enemies", "allies", "self"]
    assert agent["parts"][1]["columns"] == ["in reach", "distance", "dx", "dy", "health"]
    assert agent["choices"][2::4] == ["north", "target 0"]

    first = steps[0]
    chances = first["scores"]["probability"][0]
    assert sum(chances) == pytest.approx(1, abs=0.01)
    assert chances[first["legal"][0].index(first["chosen"][0])] == max(chances)
    masks = [np.isin(np.arange(9), legal) for legal in first["legal"]]
    seen = [np.concatenate(parts) for parts in first["observations"]]
    assert load_policy(run)(seen, masks).tolist() == first["chosen"]


def test_the_rewards_that_the_page_sums_give_the_return_beside_them(server):
    with viewing(server, Path("pretrained:battles")) as viewer:
        episode = viewer.episode("latest", 1, "any", greedy=True)
    total = sum(step["rewards"][0] for step in episode["steps"][:-1])
    assert total > 0
    assert total == pytest.approx(episode["results"]["return"], abs=1e-5)


@pytest.mark.slow
def test_a_search_finds_the_first_episode_of_its_kind(server, client, tmp_path):
    train(client, tmp_path, "pursuit-ppo", SHORT | {"env.options.max_steps": 8})
    with viewing(server, tmp_path) as viewer:
        win = viewer.episode("latest", 1, "win", greedy=False)
        assert win["results"]["won"] == 1
        loss = viewer.episode("latest", win["number"], "loss", greedy=False)
        assert (loss["results"]["won"], loss["number"] > win["number"]) == (0, True)
        worst, best = (viewer.episode("latest", 1, kind, False) for kind in ("worst", "best"))
    assert worst["results"]["return"] < best["results"]["return"]


@pytest.mark.slow
def test_a_random_opponent_plays_anew_in_each_episode(kinds_server, kinds_client, tmp_path):
    changes = SHORT | {"env.name": "echo", "teams.caller.player": "random"}
    train(kinds_client, tmp_path, "", changes)
    with viewing(kinds_server, tmp_path) as viewer:
        episodes = [viewer.episode("latest", number, "any", True) for number in range(1, 7)]
    assert len({episode["steps"][0]["chosen"][0] for episode in episodes}) > 1
    assert episodes[0]["whyNoFrames"] == "echo cannot draw itself."


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/overview", {}, 200),
        ("/overview", {"Host": "localhost:9999", "Origin": "http://localhost:9999"}, 200),
        ("/", {"Sec-Fetch-Site": "cross-site"}, 200),
        ("/", {"Host": "rebound.example"}, 403),
        ("/overview", {"Host": "localhost.rebound.example"}, 403),
        ("/overview", {"Origin": "http://localhost:1"}, 403),
        ("/episode", {"Sec-Fetch-Site": "same-site"}, 403),
        ("/episode?first=0", {}, 400),
        ("/episode?checkpoint=7", {}, 409),
        ("/../config.toml", {}, 404),
    ],
)
def test_it_answers_only_its_own_origin(server, run, path, headers, status):
    with viewing(server, run) as viewer, WatchServer(viewer, 0) as pages:
        assert pages.server_address[0] == "127.0.0.1"
        threading.Thread(target=pages.handle_request).start()
        connection = http.client.HTTPConnection(*pages.server_address)
        connection.request("GET", path, headers=headers)
        reply = connection.getresponse()
        body = reply.read()
    assert reply.status == status
    if status in (400, 409):
        assert json.loads(body)["error"]


def test_a_policy_that_was_not_kept_is_refused_before_the_page_is_served(command, run):
    assert "kept no policy from step 100" in command("watch", run, "--checkpoint=100")[0]


def test_a_run_with_teams_opens_on_its_main_result(server, client, tmp_path):
    changes = {"steps": 8, "env.num_envs": 8, "eval.episodes": 4}
    train(client, tmp_path, "pursuit-selfplay", changes)
    with viewing(server, tmp_path) as viewer:
        assert viewer.overview()["mainCurve"].startswith("eval/won/predators/vs-")
