"""What agents see and may do, and the global state.

`columns` is [2, types]: each type's column in the one-hot of the allies, and of the enemies.
"""

import math
from typing import Any

import numpy as np

from coplay.battles.units import (
    DIRECTIONS,
    FIRST_ATTACK,
    FIRST_MOVE,
    MAP_SIZE,
    PLAYABLE_SIZE,
    SMAC_REACH,
)
from coplay.tensors import Array
from coplay_server.envs.battle.rules.records import Features
from coplay_server.envs.kernels import inlined, kernel, unsigned

_POLAR_SCALES = (1.0, math.pi, SMAC_REACH)
_SUMMARY_SIZE = 8
_CENTRE = MAP_SIZE / 2
_VITALS = np.dtype([("health", "f4"), ("shield", "f4"), ("column", "u4")])
"""A unit's shares of health and shield, and its type's column."""


@inlined
def squared_distance(first: Any, second: Any) -> float:
    dx, dy = np.float64(second.x) - first.x, np.float64(second.y) - first.y
    return float(dx * dx + dy * dy)


@inlined
def sort_by_distance(
    units: Array, row: int, agent: int, start: int, end: int, listed: Array, keys: Array
) -> None:
    """Fills `listed[start:end]` with those units, nearest to the agent first and dead last."""
    for unit in range(start, end):
        other, place = units[row, unit], unit
        key = squared_distance(units[row, agent], other) if other.health > 0 else math.inf
        while place > start and keys[place - 1] > key:
            keys[place], listed[place] = keys[place - 1], listed[place - 1]
            place -= 1
        keys[place], listed[place] = key, unit


@inlined
def target_span(mine: Any, allies: int, total: int) -> tuple[int, int]:
    """Returns the units that an agent's attack actions stand for: a healer's are its allies."""
    return (0, allies) if mine.healing else (allies, total)


@inlined
def can_target(me: Any, other: Any, mine: Any, theirs: Any, reach: float) -> bool:
    near = other.health > 0 and squared_distance(me, other) <= reach * reach
    return bool(near and not (mine.healing and theirs.flies))


@inlined
def _can_move(me: Any, direction: int, walkable: Array) -> bool:
    dx, dy = DIRECTIONS[direction]
    x, y = int(me.x + dx), int(me.y + dy)
    return bool(0 <= x < MAP_SIZE and 0 <= y < MAP_SIZE and walkable[unsigned(x), unsigned(y)])


@kernel
def legal(
    rows: Array,
    units: Array,
    types: Array,
    stats: Array,
    walkable: Array,
    features: Features,
    out: Array,
) -> None:
    """Sets the legal actions in `out`, which is all false."""
    total = units.shape[1]
    listed, keys = np.arange(total), np.empty(total)
    for i in range(len(rows)):
        row = unsigned(rows[i])
        for agent in range(features.allies):
            me, mine = units[row, agent], stats[types[row, agent]]
            if me.health <= 0:
                out[i, agent, 0] = True
                continue
            out[i, agent, 1] = True
            for direction in range(4):
                out[i, agent, FIRST_MOVE + direction] = _can_move(me, direction, walkable)
            start, end = target_span(mine, features.allies, total)
            if features.nearest_first:
                sort_by_distance(units, row, agent, start, end, listed, keys)
            reach = mine.reach if features.masks_by_reach else math.inf
            for slot in range(min(end - start, features.choices - FIRST_ATTACK)):
                index = unsigned(listed[unsigned(start + slot)])
                allowed = can_target(me, units[row, index], mine, stats[types[row, index]], reach)
                out[i, agent, unsigned(FIRST_ATTACK + slot)] = allowed


@inlined
def _read_vitals(unit: Any, its: Any, column: int, vitals: Any) -> None:
    vitals.health = unit.health / its.max_health
    vitals.shield = unit.shield / its.max_shield if its.max_shield else 0.0
    vitals.column = column


@inlined
def _write_shield_and_type(vitals: Any, shields: bool, type_bits: int, out: Array, at: int) -> None:
    if shields:
        out[unsigned(at)] = vitals.shield
    if type_bits:
        out[unsigned(at + shields + vitals.column)] = 1


@inlined
def _write_position(unit: Any, origin: float, scale: float, out: Array, at: int) -> None:
    out[unsigned(at)] = (unit.x - origin) / scale
    out[unsigned(at + 1)] = (unit.y - origin) / scale


@inlined
def readiness(unit: Any, its: Any) -> float:
    """Returns the column that SMAC calls cooldown, which for a healer is its energy."""
    return float((unit.energy if its.healing else unit.cooldown) / its.cooldown_divisor)


@inlined
def _summarise(units: Array, types: Array, stats: Array, row: int, allies: int, out: Array) -> None:
    """Writes each side's share that lives, its share of health and shields, and its centre."""
    for side in range(2):
        start, end = (allies, units.shape[1]) if side else (0, allies)
        count = left = full = x = y = 0.0
        for index in range(start, end):
            unit, its = units[row, index], stats[types[row, index]]
            full += its.max_health + its.max_shield
            if unit.health > 0:
                count, left = count + 1, left + unit.health + unit.shield
                x, y = x + unit.x - MAP_SIZE / 2, y + unit.y - MAP_SIZE / 2
        out[4 * side], out[4 * side + 1] = count / (end - start), left / full
        out[4 * side + 2] = x / max(count, 1) / MAP_SIZE
        out[4 * side + 3] = y / max(count, 1) / MAP_SIZE


@kernel
def observe(
    rows: Array,
    units: Array,
    types: Array,
    stats: Array,
    columns: Array,
    walkable: Array,
    revealed: Array,
    features: Features,
    observations: Array,
) -> None:
    """Writes each agent's observation. `revealed` is that of `spotting`."""
    allies, type_bits, total = features.allies, features.type_bits, units.shape[1]
    listed, keys, vitals = np.arange(total), np.empty(total), np.empty(total, _VITALS)
    summary = np.zeros(_SUMMARY_SIZE)
    out, size = observations.reshape(-1), observations.shape[2]
    for i in range(len(rows)):
        row = unsigned(rows[i])
        for at in range(i * allies * size, (i + 1) * allies * size):
            out[unsigned(at)] = 0
        for index in range(total):
            kind = types[row, index]
            column = columns[int(index >= allies), kind]
            _read_vitals(units[row, index], stats[kind], column, vitals[index])
        if features.shared:
            _summarise(units, types, stats, row, allies, summary)

        for agent in range(allies):
            me, mine = units[row, agent], stats[types[row, agent]]
            if me.health <= 0:
                continue
            at = (i * allies + agent) * size
            if features.shared:
                for k in range(_SUMMARY_SIZE):
                    out[at + k] = summary[k]
                at += _SUMMARY_SIZE
            for direction in range(4):
                out[unsigned(at + direction)] = _can_move(me, direction, walkable)
            at += 4

            x, y = np.float64(me.x), np.float64(me.y)
            sight, reach, healer, scale = mine.sight, mine.reach, mine.healing > 0, 1 / mine.sight
            for hostile in (True, False):
                start, end = (allies, total) if hostile else (0, allies)
                shields = features.enemy_shields if hostile else features.ally_shields
                if features.nearest_first:
                    sort_by_distance(units, row, agent, start, end, listed, keys)
                for place in range(start, end):
                    index = listed[unsigned(place)]
                    if index == agent:
                        continue
                    other = units[row, unsigned(index)]
                    dx, dy = other.x - x, other.y - y
                    squared = dx * dx + dy * dy
                    visible = other.health > 0 and squared < sight * sight
                    if hostile and features.hides_enemies:
                        visible = visible and revealed[row, index - allies, agent] > 0
                    if visible:
                        flag = not hostile or squared <= reach * reach
                        if hostile and healer:
                            # SMAC copies this from the mask, where a healer has its allies.
                            slot, flag = place - start, False
                            if slot < allies and not features.nearest_first:
                                theirs = stats[types[row, slot]]
                                flag = can_target(me, units[row, slot], mine, theirs, reach)
                        its = vitals[unsigned(index)]
                        out[unsigned(at)] = flag
                        out[unsigned(at + 1)] = math.sqrt(squared) * scale
                        out[unsigned(at + 2)] = dx * scale
                        out[unsigned(at + 3)] = dy * scale
                        out[unsigned(at + 4)] = its.health
                        _write_shield_and_type(its, shields, type_bits, out, at + 5)
                    at += 5 + shields + type_bits

            if features.shared:
                _write_position(me, _CENTRE, MAP_SIZE, out, at)
                out[at + 2] = readiness(me, mine)
                at += 3
            out[unsigned(at)] = vitals[agent].health
            _write_shield_and_type(vitals[agent], features.ally_shields, 0, out, at + 1)
            at += 1 + features.ally_shields
            if features.own_position:
                _write_position(me, 0.0, MAP_SIZE, out, at)
                at += 2
            _write_shield_and_type(vitals[agent], False, type_bits, out, at)


@kernel
def state(
    rows: Array,
    units: Array,
    types: Array,
    stats: Array,
    columns: Array,
    last_actions: Array,
    features: Features,
    states: Array,
) -> None:
    """Writes the state. `last_actions` is [B, N, 3] if polar, or [B, N, 1] with -1 for none."""
    out, size = states.reshape(-1), states.shape[1]
    vitals = np.empty(units.shape[1], _VITALS)
    for i in range(len(rows)):
        row = unsigned(rows[i])
        for at in range(i * size, (i + 1) * size):
            out[unsigned(at)] = 0
        at = i * size
        for index in range(units.shape[1]):
            unit, kind, ally = units[row, index], types[row, index], int(index < features.allies)
            shields = features.ally_shields if ally else features.enemy_shields
            if unit.health > 0:
                _read_vitals(unit, stats[kind], columns[1 - ally, kind], vitals[index])
                out[unsigned(at)] = vitals[index].health
                if ally:
                    out[unsigned(at + 1)] = readiness(unit, stats[kind])
                _write_position(unit, _CENTRE, PLAYABLE_SIZE, out, at + 1 + ally)
                _write_shield_and_type(
                    vitals[index], shields, features.type_bits, out, at + 3 + ally
                )
            at += 3 + ally + shields + features.type_bits
        for agent in range(features.allies):
            if features.polar:
                for k in range(3):
                    out[at + 3 * agent + k] = last_actions[row, agent, k] / _POLAR_SCALES[k]
            elif 0 <= last_actions[row, agent, 0] < features.choices:
                out[at + features.choices * agent + int(last_actions[row, agent, 0])] = 1
