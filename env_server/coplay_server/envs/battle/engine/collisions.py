"""Keeps units apart, after they have all moved in a loop."""

import math
from typing import Any

import numpy as np

from coplay.battles.units import LOOPS_A_STEP
from coplay.tensors import Array
from coplay_server.envs.battle.engine.fighters import GIVE, IDLE, WALKING
from coplay_server.envs.kernels import inlined, kernel, unsigned

PAIR = np.dtype([("first", "u2"), ("second", "u2"), ("touching", "f4")])
"""Two units, and the distance at which they touch."""

_SAME_WAY = 0.5
"""Two walkers go the same way if the cosine between their directions exceeds this."""


@inlined
def find_pairs(team: Array, active: Array, count: int, pairs: Array) -> int:
    """Lists in `pairs` the units that could collide in this step, and returns their count."""
    found = 0
    for place in range(count):
        first = active[place]
        me = team[first]
        x, y, radius, stride, body = me.x, me.y, me.radius, me.stride, me.body
        for earlier in range(place):
            second = active[earlier]
            other, pair = team[second], pairs[unsigned(found)]
            dx, dy, touching = other.x - x, other.y - y, radius + other.radius - GIVE
            reach = touching + LOOPS_A_STEP * (stride + other.stride)
            pair.first, pair.second, pair.touching = first, second, touching
            found += (dx * dx + dy * dy < reach * reach) & (body & other.body != 0)
    return found


@kernel
def put_enemies_first(pairs: Array, count: int, allies: int, total: int) -> None:
    """Lists the pairs as `find_pairs` would if the enemies came before the allies."""
    keys = np.empty(count, np.int64)
    for place in range(count):
        pair = pairs[place]
        if pair.first >= allies > pair.second:
            pair.first, pair.second = pair.second, pair.first
        first, second = np.int64(pair.first) - allies, np.int64(pair.second) - allies
        keys[place] = first % total * total + second % total
    pairs[:count] = pairs[:count][np.argsort(keys)]


@inlined
def _readiness_to_yield(me: Any, other: Any) -> int:
    """Of two units that overlap, the readier one gives way.

    A walker shoves an idle friend, and yields to foes and to friends that are attacking.
    """
    if me.building:
        return -1
    if me.gait == IDLE and me.ally == other.ally:
        return 2
    return int(me.gait == WALKING)


@inlined
def _share_of_walker(me: Any, other: Any, mine: float, its: float) -> float:
    """Returns the share of their overlap that one of two walkers undoes.

    `mine` and `its` say how directly each heads for the other. The one that walks into the other
    gives way, so that a fast unit does not speed up a slow one. A crowd of equals shares evenly.
    """
    same_way = me.dx * other.dx + me.dy * other.dy > _SAME_WAY
    if same_way and me.stride == other.stride and me.ally == other.ally:
        return 0.5
    return mine / (mine + its)


@inlined
def _part(me: Any, other: Any, overlap: float, nx: float, ny: float) -> None:
    """Undoes an overlap, along (nx, ny), which points from the other unit to this one.

    A walker that gives way to a unit ahead of it is blocked, and so begins to steer.
    """
    mine = max(-(me.dx * nx + me.dy * ny), 0.01)
    its = max(other.dx * nx + other.dy * ny, 0.01)
    my_readiness, its_readiness = _readiness_to_yield(me, other), _readiness_to_yield(other, me)
    if my_readiness != its_readiness:
        share = 1.0 if my_readiness > its_readiness else 0.0
        me.is_blocked |= share == 1 and me.gait == WALKING and mine > 0.01
        other.is_blocked |= share == 0 and other.gait == WALKING and its > 0.01
    elif me.gait == WALKING:
        share = _share_of_walker(me, other, mine, its)
        me.is_blocked |= mine >= its and mine > 0.01
        other.is_blocked |= its > mine
    elif me.building:
        return
    elif me.ally != other.ally:
        # Of two foes that stand, the one that was pushed into the other gives way.
        moved = me.velocity_x**2 + me.velocity_y**2 + 1e-12
        share = moved / (moved + other.velocity_x**2 + other.velocity_y**2 + 1e-12)
    else:
        share = 0.5
    push, rest = share * overlap, (1 - share) * overlap
    me.x, me.y = me.x + push * nx, me.y + push * ny
    other.x, other.y = other.x - rest * nx, other.y - rest * ny


@inlined
def separate(team: Array, pairs: Array, count: int) -> None:
    """Parts each pair that overlaps, once. In a crush that makes new overlaps, as in the game."""
    for place in range(count):
        pair = pairs[place]
        me, other, touching = team[pair.first], team[pair.second], np.float64(pair.touching)
        dx, dy = me.x - other.x, me.y - other.y
        squared = dx * dx + dy * dy
        if squared < touching * touching - 1e-4 and me.health > 0 and other.health > 0:
            distance = math.sqrt(squared)
            nx, ny = (dx / distance, dy / distance) if distance > 0 else (1.0, 0.0)
            _part(me, other, touching - distance, nx, ny)
