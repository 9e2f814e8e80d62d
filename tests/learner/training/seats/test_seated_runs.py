"""Two runs that train against each other, each in its own seat of one game."""

import contextlib
import json
import signal
import subprocess

import numpy as np
import pytest
import tomli_w

import coplay
from coplay.errors import GameOverError, InvalidArgumentError, PreconditionError
from coplay.teams import TeamView
from coplay_learner import load_policy
from coplay_learner.training.seats.padding import Padding
from coplay_learner.training.seats.seat import RunSeat
from coplay_learner.training.seats.tickets import TicketFolder
from resuming import OFTEN, saved_steps
from seated import BATTLE, OPEN, PURSUIT, Game, in_background
from support import COPLAY, Server, config_for, logged, stop_after, train, wait_until

SMALL = {"env.num_envs": 8, "eval.every": 400, "eval.episodes": 8, "algorithm.hidden": [16]}
DUEL = SMALL | {
    "env.name": "battle-3m",
    "env.options": {"opponent": "agents", "max_steps": 12},
    "algorithm.rollout_steps": 8,
    "seats": {"guests": ["enemies"], "share": ["state", "infos"], "timeout": 120},
}
POTS = SMALL | {
    "env.name": "public-goods",
    "env.options": {"agents": 8, "groups": 2},
    "algorithm.name": "ippo",
    "algorithm.rollout_steps": 2,
    "algorithm.learning_rate": 0.01,
    "seats": {"guests": ["pot_1"], "share": ["infos"], "timeout": 120},
}


def seat_in(folder):
    return RunSeat(TicketFolder(folder / "tickets", folder / "run"), lambda: False)


@contextlib.contextmanager
def learner(server, folder, name, changes, *flags):
    """`coplay train` in a process of its own, with all that it prints in NAME.log."""
    file = folder / f"{name}.toml"
    file.write_text(tomli_w.dumps(config_for(None, changes).model_dump()))
    command = [*COPLAY, "train", file, "--out", folder / name, "--server", server.address]
    command += ["--tickets", folder / "tickets", *flags]
    with (
        (folder / f"{name}.log").open("a") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def train_pair(server, folder, changes, team, meanwhile=lambda: None):
    with (
        learner(server, folder, "guest", changes, "--join", team) as guest,
        learner(server, folder, "host", changes) as host,
    ):
        meanwhile()
        codes = host.wait(), guest.wait()
    assert codes == (0, 0), [(folder / f"{name}.log").read_text() for name in ("host", "guest")]


def weights(folder):
    return [
        json.loads((folder / name / "summary.json").read_text())["weights_sha256"]
        for name in ("host", "guest")
    ]


@pytest.mark.parametrize("task", [BATTLE, PURSUIT], ids=lambda task: task[0])
def test_a_seats_steps_are_widened_so_that_its_team_sees_them_unchanged(client, task):
    with Game(client, client, client, task) as game:
        game.play(task[2]["max_steps"])
        for seat in game.seats:
            own, (team,) = seat.last_step(), seat.spec.teams
            whole = Padding(game.twin.spec, seat.spec).step(own)
            game.expect(seat, TeamView(game.twin.spec, team).step(whole))
            assert len(whole.final_observation)
            assert whole.alive.sum() == own.alive.sum()


def test_a_host_trains_beside_any_guest_and_reports_only_what_it_sees(
    client, second_client, tmp_path
):
    def always_pay():
        ticket = wait_until(
            lambda: TicketFolder(tmp_path / "tickets", tmp_path / "x").read("pot_1")
        )
        with client.join(ticket, wait=60) as env, contextlib.suppress(GameOverError):
            env.reset()
            while True:
                env.step(np.ones((8, 4), int))

    guest = in_background(always_pay)
    summary = train(client, tmp_path / "run", None, POTS | {"steps": 800}, seat=seat_in(tmp_path))
    guest.result()
    last = logged(tmp_path / "run")[-1]
    assert "train/return/pot_1" not in last
    # Half of the players always pay, and the host's have learnt not to. Evaluation has random play.
    assert last["train/cooperation"] == pytest.approx(0.5, abs=0.05)
    assert summary["eval"]["cooperation"] == pytest.approx(0.25, abs=0.12)
    assert summary["eval"]["return/pot_0"] == 0
    assert (tmp_path / "tickets/pot_1.ticket").stat().st_mode & 0o077 == 0
    with second_client.make("public-goods", agents=4) as alone:
        assert load_policy(tmp_path / "run", team="pot_0")(alone.reset()).tolist() == [[0] * 4]


def test_a_guest_saves_when_the_host_leaves_and_goes_on_in_its_next_game(client, tmp_path):
    ticket = TicketFolder(tmp_path / "tickets", tmp_path / "run").issue("enemies")

    def host(steps):
        rules = coplay.Seating(share=OPEN.share, tickets={"enemies": ticket})
        options = DUEL["env.options"]
        with client.make("battle-3m", 8, guests=["enemies"], seating=rules, **options) as env:
            env.reset()
            for _ in range(steps):
                env.step(env.sample_actions())

    changes = DUEL | {"seats.join": "enemies", "steps": 8 * 31}
    hosting, seat = in_background(host, 10), seat_in(tmp_path)
    assert train(client, tmp_path / "run", None, changes, seat=seat) is None
    hosting.result()
    assert (seat.ending, saved_steps(tmp_path / "run")) == ("the host has closed the game", 8 * 11)
    hosting = in_background(host, 20)
    changes |= {"seats.timeout": 200}
    assert train(client, tmp_path / "run", None, changes, seat=seat_in(tmp_path), resume=True)
    hosting.result()
    last = logged(tmp_path / "run")[-1]
    assert last["episodes/lost"] == 2 * 8
    assert {"train/won/enemies", "eval/won/allies"} <= last.keys()
    assert "train/won/allies" not in last


@pytest.mark.long
@pytest.mark.parametrize("victim", ["host", "guest"])
def test_a_run_that_was_killed_finishes_although_it_is_behind(server, tmp_path, victim):
    changes = POTS | {"steps": 4000}
    flags = {"host": [], "guest": ["--join", "pot_1"]}
    with contextlib.ExitStack() as stack:

        def start(name):
            command = learner(server, tmp_path, name, changes, *flags[name], "--resume")
            return stack.enter_context(command)

        processes = {name: start(name) for name in flags}
        wait_until(lambda: (tmp_path / victim / "metrics.jsonl").exists())
        wait_until(lambda: (tmp_path / victim / "metrics.jsonl").read_text().count("\n") > 1)
        processes[victim].kill()
        processes[victim].wait()
        processes[victim] = start(victim)
        assert [process.wait() for process in processes.values()] == [0, 0]
    assert [logged(tmp_path / name)[-1]["steps"] for name in flags] == [4000, 4000]
    survivor = "guest" if victim == "host" else "host"
    assert "plays on until the others have" in (tmp_path / f"{survivor}.log").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("behind", ["host", "guest"])
def test_a_finished_run_plays_on_for_the_other_also_after_a_stop(server, tmp_path, behind):
    def play(name, steps, **settings):
        changes = POTS | {"steps": steps} | ({"seats.join": "pot_1"} if name == "guest" else {})
        stops = settings.get("should_stop", lambda: False)
        seat = RunSeat(TicketFolder(tmp_path / "tickets", tmp_path / name), stops)
        with coplay.connect(server.address) as own:
            return train(own, tmp_path / name, None, changes, seat=seat, resume=True, **settings)

    ahead = "guest" if behind == "host" else "host"
    finishing = in_background(play, ahead, 80)
    assert play(behind, 400, should_stop=stop_after(20)) is None
    summary = finishing.result()
    assert summary["steps"] == 80
    assert (tmp_path / ahead / "awaited").exists()

    finishing = in_background(play, ahead, 80)
    assert play(behind, 400)["steps"] == 400
    assert finishing.result() == summary
    assert not list(tmp_path.glob("*/awaited"))
    assert play(ahead, 80) == summary  # Now it waits for nobody.


def test_a_second_host_cannot_take_the_tickets_of_a_live_one(client, tmp_path):
    tickets = TicketFolder(tmp_path / "tickets", tmp_path / "first")
    with tickets.hosting("pot_1"), pytest.raises(PreconditionError, match="another run is hosting"):
        train(client, tmp_path / "run", None, POTS, seat=seat_in(tmp_path))


def test_a_guest_stops_when_a_game_with_other_options_takes_it_over(client, tmp_path):
    ticket = TicketFolder(tmp_path / "tickets", tmp_path / "run").issue("enemies")
    rules = coplay.Seating(share=OPEN.share, tickets={"enemies": ticket})

    def host(**changes):
        options = DUEL["env.options"] | changes
        env = client.make("battle-3m", 8, guests=["enemies"], seating=rules, **options)
        env.reset()
        return env

    seat = seat_in(tmp_path)
    changes = DUEL | {"seats.join": "enemies"}
    guest = in_background(lambda: train(client, tmp_path / "run", None, changes, seat=seat))
    with host() as first:
        first.step(first.sample_actions())
        with host(max_steps=13):
            assert guest.result() is None
    assert seat.ending.endswith("env.options.max_steps is 13, not 12")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env.num_envs": 4}, "env.num_envs is 8 in the host's game, but 4 here"),
        ({"env.options.multiplier": 3}, "env.options.multiplier is 2.0 in the host's game"),
        ({"algorithm.name": "ppo"}, "ppo learns from the global state, which the host does not"),
        ({"seats.join": "pot_0"}, "the ticket is for seat 'pot_1'"),
    ],
)
def test_a_guest_refuses_a_game_that_does_not_fit_its_config(client, tmp_path, changes, message):
    with client.make("public-goods", 8, guests=["pot_1"], **POTS["env.options"]) as host:
        (tmp_path / "tickets").mkdir()
        for team in ("pot_0", "pot_1"):
            (tmp_path / f"tickets/{team}.ticket").write_text(host.tickets["pot_1"])
        changes = POTS | {"seats.join": "pot_1"} | changes
        with pytest.raises(PreconditionError, match=message):
            train(client, tmp_path / "run", None, changes, seat=seat_in(tmp_path))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--guest pot_1", "needs --server"),
        ("--guest pot_1 --tickets t --workers 2", "leave out --workers"),
        ("--tickets t", "--tickets needs --guest TEAM"),
        ("--guest pot1 --tickets t", "did you mean 'pot_1'?"),
        ("--guest pot_0 --guest pot_1 --tickets t", "nothing would train"),
        ("--guest pot_1 --tickets run/t --out run", "inside the run's folder"),
        ("--guest pot_1 --tickets t --set env.options.groups=1", "seats.guests needs a game with"),
        ("--join pot_1 --tickets t --set seats.timeout=0.1", "t/pot_1.ticket is not there"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(command, server, tmp_path, arguments, words):
    game = ["--set=env.options.groups=2", "--set=algorithm.groups=1", "--server", server.address]
    message, _ = command("train", "public-goods-grouped", *game, *arguments.split())
    assert words in message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_ticket_is_read_as_people_save_it(tmp_path, encoding):
    tickets = TicketFolder(tmp_path, tmp_path / "run")
    tickets.file("a").write_text(" 0123456789abcdef\r\n", encoding)
    assert tickets.read("a") == tickets.issue("a") == "0123456789abcdef"
    tickets.file("a").write_bytes(b"\x00\xff")
    with pytest.raises(InvalidArgumentError, match=r"a\.ticket holds no ticket"):
        tickets.read("a")


@pytest.mark.long
def test_two_learners_keep_their_weights_through_a_killed_server_and_store_no_ticket(tmp_path):
    calm, disturbed = tmp_path / "calm", tmp_path / "disturbed"
    changes = DUEL | {"steps": 2400}
    with (tmp_path / "server.log").open("w") as log, Server(stderr=log) as server:

        def kill_server():
            wait_until(lambda: server.metric("coplay_server_env_steps_total") > 600)
            server.restart()

        for folder, meanwhile in ((disturbed, kill_server), (calm, lambda: None)):
            folder.mkdir()
            train_pair(server, folder, changes, "enemies", meanwhile)
    assert weights(calm) == weights(disturbed)
    assert "joined it again" in (disturbed / "guest.log").read_text()
    ticket = (disturbed / "tickets/enemies.ticket").read_bytes().strip()
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path.name for path in files if ticket in path.read_bytes()] == ["enemies.ticket"]


@pytest.mark.long
def test_each_learner_outlives_the_others_kill_and_stops_when_it_stops(server, tmp_path):
    changes = POTS | {"steps": 10**9, "checkpoint": OFTEN}
    flags = {"host": [], "guest": ["--join", "pot_1"]}
    with contextlib.ExitStack() as stack:

        def start(name, *more):
            return stack.enter_context(
                learner(server, tmp_path, name, changes, *flags[name], *more)
            )

        def both_go_on():
            goal = max(saved_steps(tmp_path / name) for name in flags) + 800
            wait_until(lambda: all(saved_steps(tmp_path / name) > goal for name in flags))

        processes = {name: start(name) for name in flags}
        both_go_on()
        for name in flags:
            processes[name].kill()
            processes[name].wait()
            processes[name] = start(name, "--resume")
            both_go_on()
        processes["guest"].send_signal(signal.SIGTERM)
        assert [process.wait() for process in processes.values()] == [130, 130]
    said = (tmp_path / "host.log").read_text()
    assert "seat 'pot_1', which has left" in said
    assert f"--tickets={tmp_path / 'tickets'}" in said
