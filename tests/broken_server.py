"""The probes' server, with a fault that a file names: broken_server.py FILE PORT."""

import sys
from pathlib import Path

import numpy as np

import probes
from coplay import snapshots, steps
from coplay_server.envs import base
from coplay_server.simulation import actions, seating, seats, session, sessions, simulator


def sabotage(fault, owner, name):
    """While the file holds `fault`, the decorated function is called with the real one."""

    def install(broken):
        real = getattr(owner, name)

        def either(*arguments):
            active = Path(sys.argv[1]).read_text() == fault
            return broken(real, *arguments) if active else real(*arguments)

        setattr(owner, name, either)

    return install


@sabotage("applies repeats", session.Session, "once")
def _(real, self, request, apply):
    reply, self.log.sequence = apply(), request.sequence
    return reply


@sabotage("ignores owners", session.Session, "is_held_by")
def _(real, self, owner):
    return True


@sabotage("ignores first_index", base.Environment, "seed")
def _(real, env, rows, seed, first_index):
    real(env, rows, seed, 0)


@sabotage("takes any action", actions, "_keep_bounded")
def _(real, given, *rest):
    given[:] = np.nan_to_num(given)
    return real(given, *rest)


@sabotage("forgets the random stream", simulator.Simulator, "restore")
def _(real, self, snapshot, fields):
    step = real(self, snapshot, fields)
    self._memory["rng"][:] = 0
    return step


@sabotage("ignores checksums", snapshots, "record_checksum")
def _(real, record):
    return record.checksum


@sabotage("has a wrong digest", steps, "digest")
def _(real, step):
    return 1


@sabotage("never closes", sessions.Sessions, "close")
def _(real, self, *arguments):
    pass


@sabotage("gives guests everything", seating.SeatView, "require")
def _(real, view, shared):
    pass


@sabotage("mirrors the seats' actions", seats.Seat, "read_actions")
def _(real, seat, request, simulator):
    return steps.Actions(None, -real(seat, request, simulator).continuous)


@sabotage("hides that a step was not played", seats.Seat, "answer")
def _(real, seat, step, turn):
    step.lost[:] = False
    real(seat, step, turn)


@sabotage("forgets a replayed step", seats.Seat, "answer")
def _(real, seat, step, turn):
    if seat.call.request.HasField("seen_turn"):
        step.reward += 1
    real(seat, step, turn)


probes.serve(int(sys.argv[2]))
