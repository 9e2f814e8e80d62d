"""Walls, and the paths round them."""

import math
from typing import Any, NamedTuple

import numpy as np

from coplay.battles.units import MAP_SIZE, MARGIN
from coplay.tensors import Array
from coplay_server.envs.battle.engine.fighters import CLIMBERS, FLIERS, WALKERS, on_map
from coplay_server.envs.kernels import inlined, kernel, unsigned

_CELLS = MAP_SIZE * MAP_SIZE
_STRAIGHT = -1
_CLEARANCE = 0.4
"""A path keeps this far from walls, which is just enough for the smallest units."""
_LONGEST_SHIFT = 0.3
"""Nothing moves a unit further in a loop. This is below every clearance, so no centre can
cross into a wall."""


class Terrain(NamedTuple):
    """A ground, prepared for each layer of units."""

    walls: Array
    """[layer, x + 1, y + 1]: the cells that block, with a frame of them round the map."""
    by_wall: Array
    """[layer, x, y]: the cells that are walls, or touch one."""
    waypoints: Array
    """[layer, to, from]: the cell to head for, or -1 to go straight. A cell is x * 32 + y.

    It has no layers if the ground is a rectangle, on which every path is straight.
    """


def prepare(walkable: Array, climbable: Array) -> Terrain:
    """Returns the terrain on which walkers can use some [x, y] cells, and climbers others.

    Fliers can use those too, and the whole playable area.
    """
    flyable = climbable.copy()
    flyable[MARGIN:-MARGIN, MARGIN:-MARGIN] = True
    free = np.stack([walkable, climbable, flyable])
    walls = np.pad(~free, ((0, 0), (1, 1), (1, 1)), constant_values=True)
    windows = np.lib.stride_tricks.sliding_window_view(walls, (3, 3), axis=(1, 2))
    xs, ys = np.nonzero(climbable)
    is_rectangle = walkable[xs.min() : xs.max() + 1, ys.min() : ys.max() + 1].all()
    waypoints = np.empty((0, _CELLS, _CELLS), np.int16)
    if not is_rectangle:
        walking = _find_paths(walls, WALKERS)
        climbing = walking if (walkable == climbable).all() else _find_paths(walls, CLIMBERS)
        waypoints = np.stack([walking, climbing])
    return Terrain(walls, np.ascontiguousarray(windows.any(axis=(3, 4))), waypoints)


@inlined
def playable(coordinate: float, clearance: float) -> float:
    """Returns the nearest x or y that is at least `clearance` inside the playable area."""
    return min(max(coordinate, MARGIN + clearance), MAP_SIZE - MARGIN - clearance)


@inlined
def is_wall(walls: Array, layer: int, x: float, y: float) -> bool:
    if not (0 <= x < MAP_SIZE and 0 <= y < MAP_SIZE):
        return True
    return bool(walls[layer, int(x) + 1, int(y) + 1])


@inlined
def fits(walls: Array, layer: int, x: float, y: float, margin: float) -> bool:
    """Says whether a square that reaches `margin` from a point has no corner in a wall."""
    for dx in (-margin, margin):
        for dy in (-margin, margin):
            if is_wall(walls, layer, x + dx, y + dy):
                return False
    return not is_wall(walls, layer, x, y)


@inlined
def is_clear(
    walls: Array, layer: int, start: tuple[float, float], end: tuple[float, float], margin: float
) -> bool:
    """Says whether such a square can slide along a straight line."""
    dx, dy = end[0] - start[0], end[1] - start[1]
    pieces = int(2 * max(abs(dx), abs(dy))) + 1
    for piece in range(pieces + 1):
        share = piece / pieces
        if not fits(walls, layer, start[0] + share * dx, start[1] + share * dy, margin):
            return False
    return True


@inlined
def _centre(cell: int) -> tuple[float, float]:
    return cell // MAP_SIZE + 0.5, cell % MAP_SIZE + 0.5


@inlined
def _distance(first: int, second: int) -> float:
    dx, dy = first // MAP_SIZE - second // MAP_SIZE, first % MAP_SIZE - second % MAP_SIZE
    return math.sqrt(dx * dx + dy * dy)


@kernel
def _find_paths(walls: Array, layer: int) -> Array:
    """Returns the [to, from] waypoints of a layer. A path to a wall ends at the nearest ground.

    From each goal, a search spreads over neighbouring cells. A cell heads for its neighbour's
    waypoint if the line to that is clear, and else for the neighbour, as in Theta*.
    """
    free = np.empty(_CELLS, np.bool_)
    for cell in range(_CELLS):
        free[cell] = not walls[layer, cell // MAP_SIZE + 1, cell % MAP_SIZE + 1]
    clear = np.zeros((_CELLS, _CELLS), np.bool_)
    for first in range(_CELLS):
        for second in range(first):
            if free[first] and free[second]:
                seen = is_clear(walls, layer, _centre(first), _centre(second), _CLEARANCE)
                clear[first, second] = clear[second, first] = seen

    ways = np.empty((_CELLS, _CELLS), np.int16)
    lengths, queue = np.empty(_CELLS), np.empty(_CELLS, np.int64)
    queued = np.zeros(_CELLS, np.bool_)
    for goal in range(_CELLS):
        end, gap = goal, math.inf
        for cell in range(_CELLS):
            ways[goal, cell], lengths[cell] = _STRAIGHT, math.inf
            if free[cell] and _distance(cell, goal) < gap:
                end, gap = cell, _distance(cell, goal)
        ways[goal, end], lengths[end], queue[0] = end, 0.0, end
        taken, added = 0, 1
        while taken < added:
            cell = queue[taken % _CELLS]
            taken, queued[cell] = taken + 1, False
            x, y = cell // MAP_SIZE, cell % MAP_SIZE
            for next_x in range(max(x - 1, 0), min(x + 2, MAP_SIZE)):
                for next_y in range(max(y - 1, 0), min(y + 2, MAP_SIZE)):
                    neighbour = next_x * MAP_SIZE + next_y
                    if not clear[cell, neighbour]:
                        continue
                    via = ways[goal, cell] if clear[ways[goal, cell], neighbour] else cell
                    length = lengths[via] + _distance(via, neighbour)
                    if length < lengths[neighbour] - 1e-6:
                        ways[goal, neighbour], lengths[neighbour] = via, length
                        if not queued[neighbour]:
                            queue[added % _CELLS] = neighbour
                            added, queued[neighbour] = added + 1, True
        for cell in range(_CELLS):
            if cell == end or clear[end, cell]:
                ways[goal, cell] = _STRAIGHT
    return ways


@inlined
def _cell_to_reach(walls: Array, layer: int, x: float, y: float) -> int:
    """Returns the cell of a point or, if that is a cliff in the way, the ground on its nearer side.

    A cliff is one cell wide, so the cell alone would not tell its top from its foot.
    """
    left, bottom = int(x), int(y)
    found, gap = left * MAP_SIZE + bottom, math.inf
    if walls[layer, left + 1, bottom + 1] and not walls[CLIMBERS, left + 1, bottom + 1]:
        for dx, dy in ((-1, 0), (1, 0), (0, -1), (0, 1)):
            squared = (left + dx + 0.5 - x) ** 2 + (bottom + dy + 0.5 - y) ** 2
            if squared < gap and not walls[layer, left + dx + 1, bottom + dy + 1]:
                found, gap = (left + dx) * MAP_SIZE + bottom + dy, squared
    return found


@inlined
def waypoint(terrain: Terrain, me: Any, x: float, y: float) -> tuple[bool, float, float]:
    """Returns whether a unit must go round something to reach a point, and where it heads."""
    if len(terrain.waypoints) == 0 or me.layer == FLIERS:
        return False, x, y
    here = int(me.x) * MAP_SIZE + int(me.y)
    there = _cell_to_reach(terrain.walls, me.layer, on_map(x), on_map(y))
    cell = terrain.waypoints[me.layer, unsigned(there), unsigned(here)]
    if cell == _STRAIGHT:
        return False, x, y
    via_x, via_y = _centre(cell)
    return True, via_x, via_y


@inlined
def keep_off_walls(terrain: Terrain, me: Any) -> None:
    """Ends a unit's loop: limits how far it has moved, and pushes it out of the walls near it."""
    dx, dy = me.x - me.from_x, me.y - me.from_y
    squared = dx * dx + dy * dy
    if squared > _LONGEST_SHIFT**2:
        share = _LONGEST_SHIFT / math.sqrt(squared)
        me.x, me.y = me.from_x + share * dx, me.from_y + share * dy
    cell_x, cell_y = int(me.from_x), int(me.from_y)
    if not terrain.by_wall[unsigned(me.layer), unsigned(cell_x), unsigned(cell_y)] or not squared:
        return
    for left in range(cell_x - 1, cell_x + 2):
        for bottom in range(cell_y - 1, cell_y + 2):
            if terrain.walls[unsigned(me.layer), unsigned(left + 1), unsigned(bottom + 1)]:
                dx = me.x - min(max(me.x, left), left + 1)
                dy = me.y - min(max(me.y, bottom), bottom + 1)
                squared = dx * dx + dy * dy
                if 0 < squared < me.clearance**2:
                    share = me.clearance / math.sqrt(squared) - 1
                    me.x, me.y = me.x + share * dx, me.y + share * dy
                    if me.is_blocked and dx * me.dx + dy * me.dy < -math.sqrt(squared) / 2:
                        me.side, me.dx, me.dy = -me.side, -me.dx, -me.dy  # That way is shut.
    if is_wall(terrain.walls, me.layer, me.x, me.y):
        me.x, me.y = me.from_x, me.from_y
