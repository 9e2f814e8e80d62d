"""How the built-in engine moves FIGHTERs, and keeps them apart."""

import math
from typing import Any

import numpy as np

from coplay.tensors import Array
from coplay_server.envs.battle.units import LOOPS_A_SECOND, LOOPS_A_STEP
from coplay_server.envs.kernels import inlined, unsigned

_TURN = math.radians(999.8437 / LOOPS_A_SECOND)
"""The most that a unit turns in a loop."""
_TURN_COS, _TURN_SIN = math.cos(_TURN), math.sin(_TURN)

IDLE, WALKING, PLANTED = range(3)
"""A unit's gait in this loop. A planted unit is firing or healing, and is not pushed."""
PAIR = np.dtype([("a", "u2"), ("b", "u2"), ("touching", "f4")])
"""Two units, and the distance at which they touch."""


def meeting_distances(stats: Array) -> Array:
    """[U, U]: the squared distance within which two units could collide in one step."""
    radii, speeds = (np.add.outer(stats[name], stats[name]) for name in ("radius", "speed"))
    reach = radii + speeds.astype(np.float64) * (LOOPS_A_STEP / LOOPS_A_SECOND)
    return np.asarray(reach**2 * np.equal.outer(stats["flies"], stats["flies"]))


@inlined
def _turn(me: Any, dx: float, dy: float) -> bool:
    """One loop's turn towards a direction of length 1. Returns whether it got there."""
    if me.dx * dx + me.dy * dy >= _TURN_COS:
        me.dx, me.dy = dx, dy
        return True
    x, y = me.dx, me.dy
    sin = _TURN_SIN if x * dy >= y * dx else -_TURN_SIN
    me.dx, me.dy = _TURN_COS * x - sin * y, sin * x + _TURN_COS * y
    return False


@inlined
def face(me: Any, other: Any, index: int) -> bool:
    """Stands, and turns to the unit with this index. Returns whether it faces it."""
    me.gait = PLANTED
    if me.faced != index:
        dx, dy = other.x - me.x, other.y - me.y
        distance = math.sqrt(dx * dx + dy * dy)
        if distance == 0 or _turn(me, dx / distance, dy / distance):
            me.faced = index
    return bool(me.faced == index)


@inlined
def walk(me: Any, x: float, y: float, short: float) -> None:
    """One loop's way straight towards a point, stopping `short` of it."""
    dx, dy = x - me.x, y - me.y
    distance = math.sqrt(dx * dx + dy * dy)
    if distance > short + 1e-4:
        me.gait, me.faced, dx, dy = WALKING, -1, dx / distance, dy / distance
        _turn(me, dx, dy)
        _shift(me, min(me.stride, distance - short), dx, dy)


@inlined
def _shift(me: Any, length: float, dx: float, dy: float) -> None:
    me.x = min(max(me.x + length * dx, me.west), me.east)
    me.y = min(max(me.y + length * dy, me.south), me.north)


@inlined
def find_outsides(team: Array, living: Array, start: int, end: int) -> None:
    """Gives the units of one side, which are `living[start:end]`, their offsets from its centre."""
    x = y = 0.0
    for place in range(start, end):
        me = team[living[unsigned(place)]]
        x, y = x + me.x, y + me.y
    x, y = x / (end - start), y / (end - start)
    for place in range(start, end):
        me = team[living[unsigned(place)]]
        me.out_x, me.out_y = me.x - x, me.y - y


@inlined
def find_pairs(team: Array, living: Array, count: int, meeting: Array, pairs: Array) -> int:
    """Lists in `pairs` the units that could meet in this step, and returns how many there are."""
    near = 0
    for place in range(count):
        a = living[place]
        x, y, radius = team[a].x, team[a].y, team[a].radius
        for earlier in range(place):
            b, pair = living[earlier], pairs[unsigned(near)]
            dx, dy = team[b].x - x, team[b].y - y
            pair.a, pair.b, pair.touching = a, b, radius + team[b].radius
            near += dx * dx + dy * dy < meeting[a, b]
    return near


@inlined
def _give_way(me: Any, overlap: float, nx: float, ny: float) -> None:
    """Backs out of a unit that stands, along (nx, ny), and goes round it on the outer side."""
    _shift(me, overlap, nx, ny)
    if me.gait == WALKING:
        left = me.dx * me.out_y - me.dy * me.out_x >= 0
        aside = min(overlap, me.stride)
        _shift(me, aside if left else -aside, ny, -nx)


@inlined
def separate(team: Array, pairs: Array, near: int) -> None:
    """Parts the units that overlap. One that walks pushes idle friends aside, but nobody else."""
    for pair in range(near):
        me, other, touching = team[pairs[pair].a], team[pairs[pair].b], pairs[pair].touching
        dx, dy = me.x - other.x, me.y - other.y
        squared = dx * dx + dy * dy
        if squared >= touching * touching or me.health <= 0 or other.health <= 0:
            continue
        distance = math.sqrt(squared)
        nx, ny = (dx / distance, dy / distance) if distance > 0 else (1.0, 0.0)
        friends = me.ally == other.ally
        i_yield = (me.gait == WALKING) | (friends & (me.gait == IDLE))
        it_yields = (other.gait == WALKING) | (friends & (other.gait == IDLE))
        overlap = touching - distance
        if i_yield == it_yields:
            _shift(me, overlap / 2, nx, ny)
            _shift(other, overlap / 2, -nx, -ny)
        elif i_yield:
            _give_way(me, overlap, nx, ny)
        else:
            _give_way(other, overlap, -nx, -ny)
