"""The scripted enemy: the orders that the triggers of SMAC's and SMACv2's maps give."""

import math
from typing import Any

from coplay.tensors import Array
from coplay_server.envs.battle.engine.fighters import Memory, on_map
from coplay_server.envs.battle.engine.targeting import SCAN_PERIOD
from coplay_server.envs.battle.engine.terrain import fits
from coplay_server.envs.battle.rules.observations import squared_distance
from coplay_server.envs.battle.rules.records import ATTACK_MOVE, STOP
from coplay_server.envs.kernels import inlined, kernel, uniform


@kernel
def stagger_scans(rows: Array, rng: Array, allies: int, clocks: Array) -> None:
    """Draws the loop in which each new enemy first looks for a target."""
    for row in rows:
        for index in range(allies, clocks.shape[1]):
            clocks[row, index].scan_at = uniform(rng, row, 0.0, SCAN_PERIOD)


@kernel
def march(
    rows: Array,
    rng: Array,
    units: Array,
    types: Array,
    by_type: Array,
    allies: int,
    walls: Array,
    goals: Array,
    orders: Array,
) -> None:
    """Attack-moves the enemies to a random point between the two `goals`.

    They keep their formation, as a group does in the game, as far as the walls there allow.
    """
    total = units.shape[1]
    for row in rows:
        share = uniform(rng, row, 0.0, 1.0)
        goal_x = goals[0, 0] + share * (goals[1, 0] - goals[0, 0])
        goal_y = goals[0, 1] + share * (goals[1, 1] - goals[0, 1])
        centre_x = centre_y = 0.0
        for index in range(allies, total):
            centre_x += units[row, index].x / (total - allies)
            centre_y += units[row, index].y / (total - allies)
        for index in range(allies, total):
            unit, its, order = units[row, index], by_type[types[row, index]], orders[row, index]
            dx, dy = unit.x - centre_x, unit.y - centre_y
            for _ in range(8):
                if not fits(walls, its.layer, goal_x + dx, goal_y + dy, its.clearance):
                    dx, dy = dx / 2, dy / 2
            order.kind, order.x, order.y = ATTACK_MOVE, on_map(goal_x + dx), on_map(goal_y + dy)


@inlined
def _nearest_ally(units: Array, row: int, allies: int, me: Any) -> int:
    found, best = -1, math.inf
    for index in range(allies):
        squared = squared_distance(me, units[row, index])
        if squared < best and units[row, index].health > 0:
            found, best = index, squared
    return found


@kernel
def hunt(
    rows: Array,
    units: Array,
    types: Array,
    by_type: Array,
    allies: int,
    memory: Memory,
    kind: int,
    orders: Array,
) -> None:
    """Sends each idle enemy against the nearest ally. A healer attack-moves to where that is.

    The `kind` of order is ATTACK, which binds it to that ally, or SWARM, which does not.
    Like the map's trigger, it gives no other order to a unit that cannot hit the nearest ally.
    """
    for row in rows:
        for index in range(allies, units.shape[1]):
            me, order = units[row, index], orders[row, index]
            idle = memory.orders[row, index] == STOP and memory.targets[row, index].target < 0
            if me.health <= 0 or not idle:
                continue
            target = _nearest_ally(units, row, allies, me)
            if target < 0:
                continue
            if by_type[types[row, index]].healing:
                other = units[row, target]
                order.kind, order.x, order.y = ATTACK_MOVE, on_map(other.x), on_map(other.y)
            else:
                order.kind, order.target = kind, target
