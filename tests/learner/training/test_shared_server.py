"""A run beside other users: it goes on, or else it saves and says how to go on."""

import contextlib
import json
import re
import shlex
import shutil
import subprocess
import sys
import threading
from unittest import mock

import pytest

from coplay.errors import LimitError
from coplay_learner.store.folder import RunFolder
from coplay_learner.training import room
from coplay_learner.training.loop import Watcher
from coplay_learner.training.terminal import RunDisplay
from coplay_server.cli.credentials import credentials
from lab import Lab
from support import COPLAY, logged, scrape, set_flags, train, wait_until

SHORT = {"steps": 96, "env.num_envs": 4, "eval.every": 32, "eval.episodes": 2}
SHORT |= {"algorithm.rollout_steps": 4}
LEAK = """
import sys, coplay
client, held = coplay.connect(sys.argv[1], credentials=sys.argv[2]), []
try:
    while True:
        held.append(env := client.make("public-goods"))
        env.reset()
        env.step(env.sample_actions())
except coplay.errors.LimitError:
    print(len(held), flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with Lab(folder, "--max-simulators=6", users=["alice", "bob", "carol"]) as running:
        yield running


@pytest.fixture(scope="module")
def undisturbed(lab, tmp_path_factory):
    with lab.connect("alice") as client:
        train(client, folder := tmp_path_factory.mktemp("whole"), "pursuit-ppo", SHORT)
    return logged(folder)


def fill(client):
    held = []
    with contextlib.suppress(LimitError):
        while True:
            held.append(client.make("public-goods"))
    return held


@pytest.mark.slow
def test_runaway_clients_live_or_dead_neither_stop_nor_see_a_run(
    lab, undisturbed, command, tmp_path
):
    def leak():
        words = [sys.executable, "-c", LEAK, lab.address, lab.folder / "bob"]
        process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process, int(process.stdout.readline())

    class Disturbing(Watcher):
        def on_step(self, steps):
            if steps == 8:
                self.first, count = leak()
                assert (count, leak()[1]) == (3, 0)
                self.rest = fill(stack.enter_context(lab.connect("carol")))
                assert len(self.rest) == 1
                seen = command("status", *lab.flags("bob"), "--json")[1]
                assert json.loads(seen)["users"] == ["bob"]
                assert "alice" not in seen
                assert "hers" in command("status", *lab.flags("operator"), "--json")[1]
            if steps == 40:
                self.first.kill()

    with contextlib.ExitStack() as stack, lab.connect("alice") as alice:
        train(alice, tmp_path / "hers", "pursuit-ppo", SHORT, watchers=[Disturbing()])
        assert not any(alice.recoveries.values())
    command("evict", *lab.flags("operator"), "--user=bob")
    assert logged(tmp_path / "hers") == undisturbed
    assert "refused user=alice run=hers" not in lab.log()


@pytest.mark.parametrize("stops", [False, True])
def test_an_evaluation_waits_for_room_that_it_never_had(lab, undisturbed, tmp_path, stops):
    waiting = threading.Event()

    def sleep(_):
        waiting.set()
        if not stops:
            others.pop().close()

    with (
        lab.connect("alice") as alice,
        lab.connect("alice") as second,
        mock.patch.object(room, "time", mock.Mock(sleep=sleep, monotonic=lambda: 0)),
    ):
        others = [second.make("public-goods") for _ in range(2)]
        summary = train(
            alice, tmp_path, "pursuit-ppo", SHORT, should_stop=lambda: stops and waiting.is_set()
        )
    assert waiting.is_set()
    assert summary is None if stops else logged(tmp_path) == undisturbed


def test_a_curriculums_next_stage_waits_for_room(lab, tmp_path):
    class Crowding(Watcher):
        def on_row(self, row):
            if row["steps"] == 32 and row["stage"] == 0:
                patches.enter_context(mock.patch.object(alice, "make", make))

    def make(*arguments, **settings):
        patches.close()
        others.extend(fill(second))
        return alice.make(*arguments, **settings)

    def sleep(_):
        others.pop().close()

    others, stages = [], [{"env.name": "pursuit-3v2", "steps": 32}]
    changes = SHORT | {"steps": 32, "curriculum": {"stages": stages, "method": "warm"}}
    with (
        lab.connect("alice") as alice,
        lab.connect("alice") as second,
        mock.patch.object(room, "time", mock.Mock(sleep=sleep, monotonic=lambda: 0)),
        contextlib.ExitStack() as patches,
    ):
        assert train(alice, tmp_path, "pursuit-ppo", changes, watchers=[Crowding()])["steps"] == 64
    assert len(others) == 1


@pytest.mark.parametrize("how", ["revoked", "evicted"])
def test_a_learner_that_is_put_out_saves_and_prints_its_command(
    lab, undisturbed, command, tmp_path, how
):
    def on_step(_, steps):
        if steps == 44 and how == "revoked":
            credentials(lab.keys, how, revoke=True)
            wait_until(lambda: f"revoked user={how}" in lab.log())
        elif steps == 44:
            subprocess.run([*COPLAY, "evict", *lab.flags("operator"), f"--user={how}"], check=True)

    lab.add(how)
    wait_until(lambda: f"added user={how}" in lab.log())
    with mock.patch.object(RunDisplay, "on_step", on_step):
        words = "train", "pursuit-ppo", *set_flags(SHORT), "--out=run", "--server", *lab.flags(how)
        message, _, advice = command(*words)[0].partition("To go on: ")
    assert re.search(f"{how}.* The policy of step 44 is saved", message)
    assert RunFolder(tmp_path / "run").policies.find("latest").steps == 44
    if how == "revoked":
        shutil.rmtree(lab.folder / how)
        lab.add(how)
        wait_until(lambda: lab.log().count(f"added user={how}") == 2)
    assert command(*shlex.split(advice)[1:])[0] == 0
    assert logged(tmp_path / "run") == undisturbed


@pytest.mark.long
def test_a_study_names_its_runs_and_exports_their_metrics(command, tmp_path, request):
    lab = Lab(tmp_path)
    request.addfinalizer(lab.__exit__)
    (tmp_path / "study.toml").write_text(
        """base = "pursuit-ppo"
        seeds = 2
        set = { steps = 1_000_000_000, env.num_envs = 4, eval.episodes = 2, eval.every = 400 }
        arms = { 'a "quoted" arm' = {} }
        """
    )
    words = "study", "study.toml", "--jobs=2", "--metrics-port=0", "--server", *lab.flags("alice")
    with subprocess.Popen([*COPLAY, *words], stderr=subprocess.PIPE, text=True) as study:
        try:
            url = study.stderr.readline().split()[-1]
            assert url.startswith("http"), url

            def both_runs():
                runs = json.loads(command("status", *lab.flags("alice"), "--json")[1])["runs"]
                return len(runs) == 2 and [run["run"] for run in runs]

            for name in wait_until(both_runs):
                assert 'a "quoted" arm' in name
                for metric in ("env_steps_total", "episodes_total", "eval", "target_steps"):
                    wait_until(lambda m=metric, n=name: scrape(url, f"coplay_learner_{m}", run=n))
            assert scrape(url, "coplay_study_remaining_runs") == 2
        finally:
            study.terminate()
            study.communicate()
