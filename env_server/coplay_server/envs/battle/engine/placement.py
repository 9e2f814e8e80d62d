"""Puts new units on free ground around their start points, as the game does."""

import math
from typing import Any

import numpy as np

from coplay.tensors import Array
from coplay_server.envs.battle.engine.fighters import FLIERS, GIVE, WALKERS, on_map
from coplay_server.envs.battle.engine.terrain import fits, is_clear, is_wall, playable
from coplay_server.envs.kernels import inlined, kernel, uniform


def _spots() -> list[tuple[int, int]]:
    """Returns the spots that the game tries round a start point, in units of the unit's radius.

    They come nearest first. Each spot in the south-east is followed by its three quarter turns.
    """
    quarter = [(east, south) for east in range(41) for south in range(1, 41)]
    quarter.sort(key=lambda spot: (spot[0] ** 2 + spot[1] ** 2, spot[0]))
    turns = [turn for x, y in quarter for turn in ((x, -y), (y, x), (-x, y), (-y, -x))]
    return [(0, 0), *turns]


SPOTS = np.array(_spots(), np.float64)
_NEAR_SPOTS = 9
"""A unit that is tried on one of this many first spots is pushed out of those who are there."""
_WEDGE = 3
"""If it stays wedged between this many units, the remaining spots are tried without a push."""
_GRAIN = 2.0**-12
"""The game's places are multiples of this. It decides ties in the order of the agents."""
_GAP = 4 * _GRAIN
"""A new unit that is pushed out of another ends this far from touching it."""


@inlined
def _meet_others(
    units: Array, types: Array, by_type: Array, me: Any, its: Any, is_pushed: bool
) -> int:
    """Counts the units that a new one overlaps, the newest first, and may push it out of each."""
    count = 0
    for index in range(len(units) - 1, -1, -1):
        other, theirs = units[index], by_type[types[index]]
        dx, dy = np.float64(me.x) - other.x, np.float64(me.y) - other.y
        touching = its.radius + theirs.radius - GIVE
        if dx * dx + dy * dy < touching * touching and its.body & theirs.body:
            count += 1
            distance = math.sqrt(dx * dx + dy * dy)
            if is_pushed and distance > _GAP:
                scale = (touching + _GAP) / distance
                me.x, me.y = other.x + scale * dx, other.y + scale * dy
    return count


@inlined
def _find_spot(
    others: Array,
    other_types: Array,
    by_type: Array,
    me: Any,
    its: Any,
    walls: Array,
    spots: Array,
    pitch: tuple[float, float],
) -> None:
    """Moves a new unit to the first spot that is free, or becomes so by a push of under a radius.

    If there is none, it stays at its start point.
    """
    layer = FLIERS if its.flies else WALKERS  # Not even a colossus starts on a cliff.
    start = on_map(me.x), on_map(me.y)
    if is_wall(walls, WALKERS, start[0], start[1]):
        start = playable(start[0], its.clearance), playable(start[1], its.clearance)
    is_wedged = False
    for spot in range(len(spots)):
        x, y = start[0] + pitch[0] * spots[spot, 0], start[1] + pitch[1] * spots[spot, 1]
        me.x, me.y = x, y
        met = _meet_others(others, other_types, by_type, me, its, False)
        if met and spot < _NEAR_SPOTS and not is_wedged:
            _meet_others(others, other_types, by_type, me, its, True)
        if not fits(walls, layer, me.x, me.y, its.clearance - _GRAIN):
            me.x, me.y = playable(me.x, its.clearance), playable(me.y, its.clearance)
        me.x, me.y = round(me.x / _GRAIN) * _GRAIN, round(me.y / _GRAIN) * _GRAIN
        if (me.x - x) ** 2 + (me.y - y) ** 2 > its.radius**2:
            continue
        place = np.float64(me.x), np.float64(me.y)
        if _meet_others(others, other_types, by_type, me, its, False):
            is_wedged |= met >= _WEDGE
        elif fits(walls, layer, place[0], place[1], its.clearance - _GRAIN) and is_clear(
            walls, layer, start, place, 0.0
        ):
            return
    me.x, me.y = start


@inlined
def _comes_before(unit: Any, kind: int, other: Any, other_kind: int) -> bool:
    if kind != other_kind:
        return kind < other_kind
    return bool(unit.x < other.x or (unit.x == other.x and unit.y < other.y))


@kernel
def place(
    rows: Array,
    units: Array,
    types: Array,
    by_type: Array,
    allies: int,
    walls: Array,
    spots: Array,
    flips: tuple[bool, bool],
    apart: bool,
) -> None:
    """Moves each unit in turn from its start point to a free spot near it that it can see.

    A point on a closed margin is first moved into the playable area. The enemies try the spots in
    a mirror image of the allies' order, if `flips` says so for x or y. With `apart`, they ignore
    the allies, who would otherwise have the first pick of the spots.
    """
    for row in rows:
        for index in range(units.shape[1]):
            its, is_enemy = by_type[types[row, index]], index >= allies
            pitch_x = -its.radius if flips[0] and is_enemy else its.radius
            pitch_y = -its.radius if flips[1] and is_enemy else its.radius
            first = allies if apart and is_enemy else 0
            others, their_types = units[row, first:index], types[row, first:index]
            me = units[row, index]
            _find_spot(others, their_types, by_type, me, its, walls, spots, (pitch_x, pitch_y))


@kernel
def sort_allies(rows: Array, units: Array, types: Array, allies: int) -> None:
    """Sorts new allies by type, x and y, as SMAC sorts its agents."""
    for row in rows:
        for index in range(1, allies):
            for at in range(index, 0, -1):
                unit, other = units[row, at], units[row, at - 1]
                if not _comes_before(unit, types[row, at], other, types[row, at - 1]):
                    break
                unit.x, unit.y, other.x, other.y = other.x, other.y, unit.x, unit.y
                types[row, at], types[row, at - 1] = types[row, at - 1], types[row, at]


@kernel
def shuffled(rows: Array, rng: Array, count: int) -> Array:
    """Returns, as [len(rows), count], an order in which the game might list new enemies.

    Each, in the order of their creation, takes the first or the last free place by a coin toss.
    """
    listed = np.empty((len(rows), count), np.intp)
    for i, row in enumerate(rows):
        first, last = 0, count - 1
        for index in range(count):
            if uniform(rng, row, 0.0, 1.0) < 0.5:
                listed[i, first], first = index, first + 1
            else:
                listed[i, last], last = index, last - 1
    return listed
