"""How a unit turns, walks and flies, and how it steers round those in its way."""

import math
from typing import Any

import numpy as np

from coplay.battles.units import LOOPS_A_SECOND
from coplay.tensors import Array
from coplay_server.envs.battle.engine.fighters import GIVE, PLANTED, WALKING
from coplay_server.envs.battle.engine.terrain import Terrain, waypoint
from coplay_server.envs.kernels import inlined, unsigned

OBSTACLE = np.dtype([(name, "f8") for name in ("x", "y", "squared", "tangent")])
"""A unit to steer round: its offset, the square of that, and how far away its edge is passed."""

# These three were estimated from the places in the game's replays.
_LOOK_AHEAD = 2.0
"""A unit that has bumped into another steers round all obstacles within this many cells."""
_SIDE_BONUS = 0.6
"""It changes the side on which it passes only if that saves this many radians."""
_WIDEST_TURN = 2.4
"""If it would have to turn by more radians than this, it pushes straight on."""


@inlined
def within(me: Any, other: Any, gap: float) -> bool:
    """Says whether two units' edges are at most `gap` apart."""
    dx, dy, reach = other.x - me.x, other.y - me.y, gap + me.radius + other.radius
    return bool(dx * dx + dy * dy <= reach * reach)


@inlined
def _turn(me: Any, dx: float, dy: float) -> bool:
    """Turns for one loop towards a direction of length 1, and says whether it got there."""
    if me.dx * dx + me.dy * dy >= me.turn_cos:
        me.dx, me.dy = dx, dy
        return True
    x, y = me.dx, me.dy
    sin = me.turn_sin if x * dy >= y * dx else -me.turn_sin
    me.dx, me.dy = me.turn_cos * x - sin * y, sin * x + me.turn_cos * y
    return False


@inlined
def face(me: Any, other: Any, index: int) -> bool:
    """Turns to the unit with this index, and says whether it faces that well enough to attack."""
    if me.faced == index:
        return True
    dx, dy = other.x - me.x, other.y - me.y
    distance = math.sqrt(dx * dx + dy * dy)
    is_aimed = me.dx * dx + me.dy * dy >= me.aim_cos * distance
    if distance == 0 or _turn(me, dx / distance, dy / distance):
        me.faced = index
    return bool(is_aimed)


@inlined
def _fly(me: Any, dx: float, dy: float, wanted_speed: float) -> None:
    """Flies for a loop. A flier changes its direction at once, and its speed only slowly."""
    most = me.acceleration / LOOPS_A_SECOND**2
    speed = math.sqrt(me.velocity_x**2 + me.velocity_y**2)
    speed = min(max(wanted_speed, speed - most), speed + most)
    me.step_x, me.step_y = speed * dx, speed * dy


@inlined
def brake(me: Any) -> None:
    """Plays a loop of a flier that has nowhere to go."""
    speed = math.sqrt(me.velocity_x**2 + me.velocity_y**2)
    if speed > 0:
        _fly(me, me.velocity_x / speed, me.velocity_y / speed, 0.0)


@inlined
def _is_in_the_way(me: Any, other: Any, dx: float, dy: float) -> bool:
    """A walker goes round foes, friends that are attacking, and those that do not go its way."""
    if other.health <= 0 or not me.body & other.body or other.index in (me.index, me.target):
        return False
    if me.ally != other.ally or other.gait == PLANTED:
        return True
    along = other.velocity_x * dx + other.velocity_y * dy
    return bool(other.gait == WALKING and along < me.stride / 100)


@inlined
def _find_obstacles(
    team: Array, active: Array, me: Any, dx: float, dy: float, distance: float, obstacles: Array
) -> int:
    """Lists the OBSTACLEs that are near a walker, and nearer than its goal. Returns their count."""
    found = 0
    for place in range(max(me.friends_end, me.foes_end)):
        other = team[active[unsigned(place)]]
        x, y, touching = other.x - me.x, other.y - me.y, me.radius + other.radius - GIVE
        squared = x * x + y * y
        is_near = squared < min(touching + _LOOK_AHEAD, distance) ** 2
        if is_near and _is_in_the_way(me, other, dx, dy):
            it = obstacles[unsigned(found)]
            it.x, it.y, it.squared = x, y, squared
            it.tangent = math.sqrt(max(squared - touching * touching, 0.0))
            found += 1
    return found


@inlined
def _way_round(
    obstacles: Array, count: int, dx: float, dy: float, side: float
) -> tuple[float, float, float]:
    """Turns a direction to the left (1) or the right (-1) until no obstacle lies along it.

    Returns the new direction and the angle of the turn, which is pi if there is no way.
    """
    x, y = dx, dy
    for _ in range(count):
        has_turned = False
        for place in range(count):
            it = obstacles[unsigned(place)]
            if it.x * x + it.y * y > it.tangent + 1e-6:
                across = side * math.sqrt(it.squared - it.tangent**2)
                x = (it.x * it.tangent - it.y * across) / it.squared
                y = (it.y * it.tangent + it.x * across) / it.squared
                if side * (dx * y - dy * x) < 0:
                    return dx, dy, math.pi
                has_turned = True
        if not has_turned:
            break
    if x == dx and y == dy:
        return dx, dy, 0.0
    return x, y, math.acos(min(max(x * dx + y * dy, -1.0), 1.0))


@inlined
def _steer(me: Any, obstacles: Array, count: int, dx: float, dy: float) -> tuple[float, float]:
    """Returns the free direction that is nearest to the wanted one."""
    left_x, left_y, left = _way_round(obstacles, count, dx, dy, 1.0)
    if left == 0:
        me.is_blocked = False
        return dx, dy
    right_x, right_y, right = _way_round(obstacles, count, dx, dy, -1.0)
    me.side = 1.0 if left - me.side * _SIDE_BONUS <= right else -1.0
    x, y, angle = (left_x, left_y, left) if me.side > 0 else (right_x, right_y, right)
    return (x, y) if angle <= _WIDEST_TURN else (dx, dy)


@inlined
def travel(
    team: Array,
    active: Array,
    obstacles: Array,
    terrain: Terrain,
    me: Any,
    goal: tuple[float, float],
    short: float,
) -> bool:
    """Plans one loop's move on the way to a goal, and says whether it is within `short` of it."""
    detour, x, y = waypoint(terrain, me, goal[0], goal[1])
    dx, dy = x - me.x, y - me.y
    distance = math.sqrt(dx * dx + dy * dy)
    left = distance if detour else distance - short
    if left <= 1e-4 or me.building:
        return not detour
    dx, dy = dx / distance, dy / distance
    me.gait, me.faced = WALKING, -1
    if me.is_blocked:
        count = _find_obstacles(team, active, me, dx, dy, distance, obstacles)
        dx, dy = _steer(me, obstacles, count, dx, dy)
    _turn(me, dx, dy)
    # A unit that closes in on a target takes whole strides, and so ends a little within range.
    length = me.stride if me.target >= 0 else min(me.stride, left)
    if me.flies:
        braking_speed = math.sqrt(2 * me.acceleration * left) / LOOPS_A_SECOND
        _fly(me, dx, dy, min(length, braking_speed))
    else:
        me.step_x, me.step_y = length * dx, length * dy
    return False
