"""Puts new units on free ground around their start points, as the game does."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from coplay.battles.units import MAP_SIZE, MARGIN
from coplay.tensors import Array
from coplay_server.envs.battle.engine.fighters import FLIERS, GIVE, WALKERS, on_map
from coplay_server.envs.battle.engine.terrain import fits, is_clear, is_wall
from coplay_server.envs.kernels import inlined, kernel, uniform


def _spots() -> Iterator[tuple[int, int]]:
    """Yields the spots that the game tries round a start point, in units of the unit's radius.

    They lie on square rings. Each spot of a ring's south side is followed by its three quarter
    turns. The middles of the sides come first, then every second spot, and the corners last.
    """
    yield 0, 0
    for ring in range(1, 41):
        between = [spot for along in range(2, ring, 2) for spot in ((along, -ring), (ring, -along))]
        for x, y in [(0, -ring), *between, (ring, -ring)]:
            yield from ((x, y), (-y, x), (-x, -y), (y, -x))


SPOTS = np.array(list(_spots()), np.float64)
_GRAIN = 2.0**-12
"""The game's places are multiples of this. It decides ties in the order of the agents."""
_GAP = 4 * _GRAIN
"""A new unit that is pushed out of another ends this far from touching it."""


@inlined
def _pushed_out(
    units: Array, types: Array, by_type: Array, row: int, first: int, index: int, x: float, y: float
) -> tuple[bool, float, float]:
    """Pushes a new unit at this point out of each one from `first` up to it, the newest first.

    Returns whether that has freed it, and where it is then.
    """
    its = by_type[types[row, index]]
    for is_check in (False, True):
        for earlier in range(index - 1, first - 1, -1):
            other, theirs = units[row, earlier], by_type[types[row, earlier]]
            dx, dy, touching = x - other.x, y - other.y, its.radius + theirs.radius - GIVE
            if dx * dx + dy * dy < touching * touching and its.body & theirs.body:
                distance = math.sqrt(dx * dx + dy * dy)
                if is_check or distance < _GAP:
                    return False, x, y
                scale = (touching + _GAP) / distance
                x, y = other.x + scale * dx, other.y + scale * dy
    return True, round(x / _GRAIN) * _GRAIN, round(y / _GRAIN) * _GRAIN


@inlined
def _playable(coordinate: float) -> float:
    return min(max(coordinate, MARGIN + _GAP), MAP_SIZE - MARGIN - _GAP)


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
    """Moves each unit in turn from its start point to the nearest free spot that it can see.

    A spot counts as free if the units that are there push it by no more than its radius. If none
    is, it stays at the point. A point on a closed margin is first moved into the playable area. The
    enemies try the spots in a mirror image of the allies' order, if `flips` says so for x or y.
    With `apart`, they ignore the allies, who would otherwise have the first pick of the spots.
    """
    for row in rows:
        for index in range(units.shape[1]):
            unit, its = units[row, index], by_type[types[row, index]]
            start = on_map(unit.x), on_map(unit.y)
            if is_wall(walls, WALKERS, start[0], start[1]):
                start = _playable(start[0]), _playable(start[1])
            unit.x, unit.y = start
            layer = FLIERS if its.flies else WALKERS  # Not even a colossus starts on a cliff.
            first = allies if apart and index >= allies else 0
            pitch_x = (-1 if flips[0] and index >= allies else 1) * its.radius
            pitch_y = (-1 if flips[1] and index >= allies else 1) * its.radius
            for spot in range(len(spots)):
                spot_x = start[0] + pitch_x * spots[spot, 0]
                spot_y = start[1] + pitch_y * spots[spot, 1]
                free, x, y = _pushed_out(units, types, by_type, row, first, index, spot_x, spot_y)
                if (
                    free
                    and (x - spot_x) ** 2 + (y - spot_y) ** 2 <= its.radius**2
                    and fits(walls, layer, x, y, its.clearance)
                    and is_clear(walls, layer, start, (x, y), 0.0)
                ):
                    unit.x, unit.y = x, y
                    break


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
