"""How a unit that has bumped into another finds its way round those that are near it.

Directions are relative to the one that the unit wants. To spare the trigonometry, a *turn* by an
angle is written as 1 - cos(angle), with a minus sign if it is to the right. It runs from -2 to 2.
"""

import math
from typing import Any

import numpy as np

from coplay.tensors import Array
from coplay_server.envs.battle.engine.fighters import GIVE, PLANTED, WALKING
from coplay_server.envs.kernels import inlined, unsigned

OBSTACLE = np.dtype([(name, "f8") for name in ("x", "y", "touching", "right", "left")])
"""A unit to steer round: its offset, the distance at which it touches, and the turns it blocks."""

# These three were estimated from the places in the game's replays.
_LOOK_AHEAD = 2.0
"""A unit steers round all obstacles within this many cells."""
_SIDE_BONUS = 0.6
"""It changes the side on which it passes only if that saves this many radians."""
_WIDEST_TURN = 1 - math.cos(2.4)
"""If it would have to turn by more than 2.4 radians, it pushes straight on."""

_ABOUT_TURN = 2.0


@inlined
def _find_obstacles(
    team: Array, active: Array, obstacles: Array, me: Any, dx: float, dy: float, distance: float
) -> int:
    """Lists the units that are near a walker and nearer than its goal, and returns their count.

    They are its foes, its friends that are attacking, and those that walk but not its way.
    The tests use `&` and `|`, as branches on them would be guessed wrongly and cost far more.
    """
    found, slowest = 0, me.stride / 100
    for place in range(max(me.friends_end, me.foes_end)):
        index = active[unsigned(place)]
        other, it = team[index], obstacles[unsigned(found)]
        x, y, touching = other.x - me.x, other.y - me.y, me.radius + other.radius - GIVE
        it.x, it.y, it.touching = x, y, touching
        is_near = x * x + y * y < min(touching + _LOOK_AHEAD, distance) ** 2
        is_solid = (other.health > 0) & (me.body & other.body != 0)
        lags = other.velocity_x * dx + other.velocity_y * dy < slowest
        stays = (me.ally != other.ally) | (other.gait == PLANTED) | (other.gait == WALKING) & lags
        found += is_near & is_solid & stays & (index != me.index) & (index != me.target)
    return found


@inlined
def _find_edges(it: Any, dx: float, dy: float) -> None:
    """Works out the turns that just clear an OBSTACLE. If it is behind, `right` exceeds `left`."""
    ahead, aside = it.x * dx + it.y * dy, it.y * dx - it.x * dy
    squared = max(ahead * ahead + aside * aside, 1e-12)
    tangent = math.sqrt(max(squared - it.touching**2, 0.0))
    radius = min(it.touching, math.sqrt(squared))
    left_cos = (ahead * tangent - aside * radius) / squared
    right_cos = (ahead * tangent + aside * radius) / squared
    it.left = math.copysign(1 - left_cos, aside * tangent + ahead * radius)
    it.right = math.copysign(1 - right_cos, aside * tangent - ahead * radius)


@inlined
def _least_free_turns(obstacles: Array, count: int) -> tuple[float, float]:
    """Returns the sizes of the least turns to the left and to the right that no obstacle blocks."""
    left = right = 0.0
    for _ in range(count):
        before = left + right
        for place in range(count):
            it = obstacles[unsigned(place)]
            is_behind = it.right > it.left
            left_end = _ABOUT_TURN if is_behind else it.left
            right_end = _ABOUT_TURN if is_behind else -it.right
            left = max(left, left_end if it.right < left else 0.0)
            right = max(right, right_end if -it.left < right else 0.0)
        if left + right == before:
            break
    return min(left, _ABOUT_TURN), min(right, _ABOUT_TURN)


@inlined
def steer(
    team: Array, active: Array, obstacles: Array, me: Any, dx: float, dy: float, distance: float
) -> tuple[float, float]:
    """Returns the free direction that is nearest to (dx, dy), in which a goal lies at `distance`.

    If that one is free itself, the unit stops steering until it next bumps into another.
    """
    count = _find_obstacles(team, active, obstacles, me, dx, dy, distance)
    for place in range(count):
        _find_edges(obstacles[unsigned(place)], dx, dy)
    left, right = _least_free_turns(obstacles, count)
    if min(left, right) < 1e-10:
        me.is_blocked = False
        return dx, dy
    shorter = 1.0 if left <= right else -1.0
    if me.side != -shorter or abs(math.acos(1 - left) - math.acos(1 - right)) > _SIDE_BONUS:
        me.side = shorter
    turn = left if me.side > 0 else right
    if turn > _WIDEST_TURN:
        return dx, dy
    cos, sin = 1 - turn, me.side * math.sqrt(turn * (2 - turn))
    return cos * dx - sin * dy, sin * dx + cos * dy
