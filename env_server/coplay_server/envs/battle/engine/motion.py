"""How a unit turns, walks and flies."""

import math
from typing import Any

from coplay.battles.units import LOOPS_A_SECOND
from coplay.tensors import Array
from coplay_server.envs.battle.engine.fighters import WALKING
from coplay_server.envs.battle.engine.steering import steer
from coplay_server.envs.battle.engine.terrain import Terrain, waypoint
from coplay_server.envs.kernels import inlined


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
    scale = 1 / distance
    dx, dy = dx * scale, dy * scale
    me.gait, me.faced = WALKING, -1
    if me.is_blocked:
        dx, dy = steer(team, active, obstacles, me, dx, dy, distance)
    _turn(me, dx, dy)
    # A unit that closes in on a target takes whole strides, and so ends a little within range.
    length = me.stride if me.target >= 0 else min(me.stride, left)
    if me.flies:
        braking_speed = math.sqrt(2 * me.acceleration * left) / LOOPS_A_SECOND
        _fly(me, dx, dy, min(length, braking_speed))
    else:
        me.step_x, me.step_y = length * dx, length * dy
    return False
