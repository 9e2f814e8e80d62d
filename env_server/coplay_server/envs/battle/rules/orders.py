"""Turns the agents' actions into [B, U] ORDERs, which start as NO_ORDER."""

import math
from typing import Any

import numpy as np

from coplay.battles.units import DIRECTIONS, FIRST_ATTACK, FIRST_MOVE, MAP_SIZE, MOVE_DISTANCE
from coplay.tensors import Array
from coplay_server.envs.battle.rules.observations import (
    can_target,
    sort_by_distance,
    squared_distance,
    target_span,
)
from coplay_server.envs.battle.rules.records import ATTACK, HEAL, MOVE, STOP, Features
from coplay_server.envs.kernels import inlined, kernel, uniform


@inlined
def affects(mine: Any, theirs: Any) -> bool:
    """Says whether one type's weapon, or its healing, works on another type."""
    if mine.healing:
        return not (theirs.mechanical or theirs.building)
    return bool(mine.hits_air or not theirs.flies)


@inlined
def _move(order: Any, x: float, y: float) -> None:
    order.kind = MOVE
    order.x, order.y = min(max(x, 0), MAP_SIZE), min(max(y, 0), MAP_SIZE)


@kernel
def from_discrete(
    rows: Array,
    actions: Array,
    units: Array,
    types: Array,
    stats: Array,
    features: Features,
    orders: Array,
) -> None:
    """Gives SMAC's orders. Its mask allows some that the game ignores, and so do these.

    As in SMACv2, an attack or a heal on a unit out of reach gives no order, so the last one stands.
    """
    total = units.shape[1]
    listed, keys = np.arange(total), np.empty(total)
    for row in rows:
        for agent in range(features.allies):
            action, me, order = actions[row, agent], units[row, agent], orders[row, agent]
            if action >= FIRST_ATTACK:
                mine = stats[types[row, agent]]
                start, end = target_span(mine, features.allies, total)
                if features.nearest_first:
                    sort_by_distance(units, row, agent, start, end, listed, keys)
                target = listed[start + action - FIRST_ATTACK]
                if squared_distance(me, units[row, target]) <= mine.reach * mine.reach:
                    order.kind, order.target = HEAL if mine.healing else ATTACK, target
            elif action >= FIRST_MOVE:
                dx, dy = DIRECTIONS[action - FIRST_MOVE]
                _move(order, me.x + MOVE_DISTANCE * dx, me.y + MOVE_DISTANCE * dy)
            else:
                order.kind = STOP


@kernel
def from_polar(
    rows: Array,
    actions: Array,
    rng: Array,
    units: Array,
    types: Array,
    stats: Array,
    allies: int,
    orders: Array,
) -> None:
    """An attack takes the target in reach that is nearest the point. With none, it is a move."""
    for row in rows:
        for agent in range(allies):
            me, mine, order = units[row, agent], stats[types[row, agent]], orders[row, agent]
            if me.health <= 0:
                continue
            angle, distance = np.float64(actions[row, agent, 1]), actions[row, agent, 2]
            x, y = me.x + distance * math.cos(angle), me.y + distance * math.sin(angle)
            _move(order, x, y)
            if uniform(rng, row, 0.0, 1.0) >= actions[row, agent, 0]:
                continue
            nearest = math.inf
            start, end = target_span(mine, allies, units.shape[1])
            for index in range(start, end):
                other, theirs = units[row, index], stats[types[row, index]]
                miss = (other.x - x) ** 2 + (other.y - y) ** 2
                in_reach = can_target(me, other, mine, theirs, mine.reach)
                if miss < nearest and in_reach and affects(mine, theirs):
                    order.kind, order.target = HEAL if mine.healing else ATTACK, index
                    nearest = miss
