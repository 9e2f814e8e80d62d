"""A game with seats keeps its trajectory when servers die and connections break."""

import math
import threading

import numpy as np
import pytest

import coplay
from coplay import Seating
from coplay.errors import PreconditionError, UnavailableError
from coplay.failover import journal
from coplay.transport.seats import SeatHandle
from proxy import Proxy
from seated import BATTLE, OPEN, POTS, PURSUIT, Game
from support import Server


@pytest.fixture
def frequent_snapshots(monkeypatch):
    monkeypatch.setattr(journal, "_MAX_BYTES", 1)


@pytest.fixture
def clients(server):
    with coplay.connect(server.address) as host, coplay.connect(server.address) as guest:
        yield host, guest


def lose_simulator(game):
    """Has the server forget the game, as it would if it restarted, and much sooner."""
    handle = game.host._group.shards[0]._handle
    handle.query("CloseSimulator", b"", coplay.transport.clock.now() + 60)


@pytest.mark.slow
@pytest.mark.usefixtures("frequent_snapshots")
def test_the_trajectory_survives_a_killed_server_and_a_move_to_another(server, client):
    with (
        Server() as doomed,
        coplay.connect([doomed.address, server.address]) as host,
        coplay.connect([server.address, doomed.address]) as guest,
        Game(host, guest, client, BATTLE) as game,
    ):
        game.play(12)
        assert doomed.metric("coplay_server_env_steps_total") == 3 * 12
        assert len(game.host._group.shards[0]._journal.calls) == 2
        actions = game.draw()
        game.guest.send(actions[game.guest])
        doomed.kill()
        game.expect(game.host, game.host.step(actions[game.host]))
        game.expect(game.guest, game.guest.recv())
        game.play(12)
        assert (host.recoveries["replayed"], guest.recoveries["replayed"]) == (1, 1)
        assert game.host.snapshot() == game.twin.snapshot()


@pytest.mark.parametrize("snapshots", [True, False])
@pytest.mark.parametrize("task", [PURSUIT, POTS], ids=lambda task: task[0])
@pytest.mark.parametrize("unlucky", [0, 1], ids=["host", "guest"])
def test_a_reply_that_one_seat_lost_with_the_server_is_made_again(
    request, clients, client, monkeypatch, task, unlucky, snapshots
):
    if snapshots:
        request.getfixturevalue("frequent_snapshots")
    with Game(*clients, client, task) as game:
        game.play(3)  # In public goods, the next step ends an episode.
        victim, read = game.seats[unlucky], SeatHandle._find_step
        others = [seat for seat in game.seats if seat is not victim]
        handle, others_have_theirs = victim._group.shards[0]._handle, threading.Event()

        def drop(self, call, data):
            reply = read(self, call, data)
            if self is not handle:
                return reply
            others_have_theirs.wait()
            raise UnavailableError("the reply was lost")

        monkeypatch.setattr(SeatHandle, "_find_step", drop)
        for seat, actions in game.draw().items():
            seat.send(actions)
        for seat in others:
            game.expect(seat, seat.recv())
        if victim is not game.host:
            game.host._group.shards[0].prepare()  # It may take a snapshot of the lost step.
        lose_simulator(game)
        others_have_theirs.set()

        lost, actions = game.last, game.draw()
        for seat in others:
            seat.send(actions[seat])
        game.last, following = lost, game.last
        game.expect(victim, victim.recv())
        game.last = following
        game.expect(victim, victim.step(actions[victim]))
        for seat in others:
            game.expect(seat, seat.recv())
        game.play(5)


def test_the_trajectory_survives_a_guests_connection_being_cut_again_and_again(server, client):
    with (
        Proxy(server.address, cut_after=60_000) as proxy,
        coplay.connect(proxy.address) as guest,
        Game(client, guest, client, BATTLE) as game,
    ):
        while proxy.cuts < 5:
            game.play(5)
        assert guest.recoveries["repeated"] > 0
        assert game.guest.unplayed_steps == 0
        assert game.host.snapshot() == game.twin.snapshot()


@pytest.mark.slow
def test_a_guest_follows_a_host_that_has_lost_a_server_which_still_runs(server, client):
    with (
        Server() as first,
        Proxy(first.address) as proxy,
        coplay.connect([proxy.address, server.address]) as host,
        coplay.connect([first.address, server.address]) as guest,
        Game(host, guest, client, POTS) as game,
    ):
        game.play(3)
        proxy.sever()
        early, late = (each._group.shards[0] for each in game.guests)
        late._search_at, tries = math.inf, []

        def search_once_it_has_waited_alone(seats):
            tries.append(early.address)
            if tries.count(server.address) == 2:
                late._search_at = 0.0
            return True

        game.guests[1].while_waiting(search_once_it_has_waited_alone)
        game.play(6)
        assert first.metric("coplay_server_env_steps_total") == 3 * 3
        assert first.metric("coplay_server_simulators") == 1
        assert guest.recoveries["replayed"] == 2


def test_default_actions_are_replayed_and_a_silent_guest_is_not_waited_for_again(clients, client):
    with Game(*clients, client, PURSUIT, Seating(late="default", share=OPEN.share)) as game:
        game.play(2)
        game.guest.close()
        game.host.while_waiting(lambda seats: False)
        for time in range(6):
            if time == 3:
                lose_simulator(game)
            actions = game.twin.sample_actions()
            actions[:, 3:] = 0
            game.last = game.twin.step(actions)
            game.expect(game.host, game.host.step(actions[:, :3]))
        assert game.host.default_steps == {"prey": 6}


def test_a_game_without_snapshots_starts_afresh_for_all_seats(clients, client):
    with Game(*clients, client, ("probe", {"guest": ["a_1"]}, {"snapshots": False})) as game:
        game.play(1)
        lose_simulator(game)
        for is_lost in (True, False):
            for seat in game.seats:
                seat.send(np.zeros((3, 1), int))
            for seat in game.seats:
                assert seat.recv().lost.tolist() == [is_lost] * 3
        assert [each.recoveries["lost"] for each in clients] == [1, 1]


def test_a_guest_goes_on_with_a_new_host_that_has_the_same_ticket(clients, client):
    name, guests, options = BATTLE
    with Game(*clients, client, BATTLE) as game:
        rules = Seating(share=OPEN.share, tickets=game.host.tickets)
        with client.make(name, 3, 9, guests=guests, seating=rules, **options) as successor:
            successor.reset()  # Both games are now at the same turn.
            assert game.guest.step(game.guest.sample_actions()).lost.all()
            successor.send(successor.sample_actions())
            assert not game.guest.step(game.guest.sample_actions()).lost.any()
        with (
            client.make(name, 4, guests=guests, seating=rules, **options),
            pytest.raises(PreconditionError, match="another game, with 4 copies of battle-3m"),
        ):
            game.guest.step(game.guest.sample_actions())
