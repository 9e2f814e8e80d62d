"""The global state that goes with the entity view. Only critics and scripts read it."""

import math
from typing import Any

from coplay.battles.units import MAP_SIZE, PLAYABLE_SIZE
from coplay.tensors import Array
from coplay_server.envs.battle.entities.tables import (
    CELLS,
    POINTS,
    RATE,
    frailty,
    full_points,
    gap,
    saturating,
    strength,
    threat,
    usual_rate,
    write_type,
)
from coplay_server.envs.battle.rules.observations import readiness, squared_distance
from coplay_server.envs.battle.rules.rewards import KILL, WIN
from coplay_server.envs.kernels import inlined, kernel

_FAR, _NEAR = 3 * CELLS, 3.0


@inlined
def _write_unit(unit: Any, kind: int, stats: Array, out: Any) -> None:
    its, points = stats[kind], unit.health + unit.shield
    out.present, out.type = 1, kind / len(stats)
    out.x, out.y = (unit.x - MAP_SIZE / 2) / PLAYABLE_SIZE, (unit.y - MAP_SIZE / 2) / PLAYABLE_SIZE
    out.health = unit.health / its.max_health
    out.shield = unit.shield / its.max_shield if its.max_shield else 0.0
    out.cooldown = readiness(unit, its)
    out.points, out.frailty = points / POINTS, frailty(points)
    out.bulk, out.rate = full_points(its) / POINTS, usual_rate(its) / RATE
    write_type(its, out)


@inlined
def _write_neighbours(
    index: int, allies: int, units: Array, types: Array, stats: Array, matchups: Array, out: Any
) -> None:
    unit, kind = units[index], types[index]
    nearest = least_gap = _FAR
    targets = incoming = friends = 0.0
    for place, other in enumerate(units):
        if other.health <= 0 or place == index:
            continue
        squared = squared_distance(unit, other)
        if (place < allies) == (index < allies):
            friends += squared < _NEAR**2
            continue
        distance, mine_on_it = math.sqrt(squared), matchups[kind, types[place]]
        nearest, least_gap = min(nearest, distance), min(least_gap, distance - mine_on_it.range)
        targets += distance <= mine_on_it.range
        if not stats[types[place]].healing:
            incoming += threat(distance, matchups[types[place], kind])
    out.foe_distance, out.gap = nearest / CELLS, gap(least_gap, 0.0)
    out.targets, out.friends = saturating(targets, 2.0), saturating(friends, 3.0)
    out.danger = saturating(incoming / (unit.health + unit.shield), 0.3)


@inlined
def _sum_up(
    units: Array, types: Array, stats: Array, out: Array
) -> tuple[float, float, float, float, float, float]:
    """Returns a side's living units, points, full points, strength and centre.

    It also writes how far each unit is from that centre.
    """
    count = points = full = power = x = y = 0.0
    for index, unit in enumerate(units):
        its = stats[types[index]]
        full += full_points(its)
        if unit.health > 0:
            count, points = count + 1, points + unit.health + unit.shield
            power += strength(unit.health + unit.shield, its)
            x, y = x + unit.x, y + unit.y
    x, y = x / max(count, 1), y / max(count, 1)
    for index, unit in enumerate(units):
        if unit.health > 0:
            out[index].from_centre = 2 * math.sqrt((unit.x - x) ** 2 + (unit.y - y) ** 2) / CELLS
    return count, points, full, power, x, y


@kernel
def describe(
    rows: Array,
    units: Array,
    types: Array,
    stats: Array,
    matchups: Array,
    allies: int,
    steps: Array,
    max_steps: int,
    fighters: Array,
    totals: Array,
) -> None:
    """Writes [len(rows), U] FIGHTERs and [len(rows)] TOTALS, which start as zeros."""
    for i, row in enumerate(rows):
        own, kinds, listed, out = units[row], types[row], fighters[i], totals[i]
        for index, unit in enumerate(own):
            if unit.health > 0:
                _write_unit(unit, kinds[index], stats, listed[index])
                _write_neighbours(index, allies, own, kinds, stats, matchups, listed[index])
        friends, our_points, our_full, ours, our_x, our_y = _sum_up(
            own[:allies], kinds[:allies], stats, listed[:allies]
        )
        foes, their_points, their_full, theirs, their_x, their_y = _sum_up(
            own[allies:], kinds[allies:], stats, listed[allies:]
        )
        out.clock, out.time_left = steps[row] / max_steps, saturating(max_steps - steps[row], 20.0)
        offered = WIN + their_full + KILL * (len(own) - allies)
        out.reward_left, out.win_reward = (their_points + KILL * foes) / offered, WIN / offered
        out.allies, out.enemies = saturating(friends, 6.0), saturating(foes, 6.0)
        out.ally_life, out.enemy_life = our_points / our_full, their_points / their_full
        out.balance = 2 * (ours - theirs) / max(ours + theirs, 1.0)
        out.separation = math.sqrt((our_x - their_x) ** 2 + (our_y - their_y) ** 2) / CELLS
