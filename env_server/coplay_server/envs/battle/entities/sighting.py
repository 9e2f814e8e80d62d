"""Reads the units that an agent sees out of its SMAC observation, and turns them into its frame."""

from typing import Any, NamedTuple

import numpy as np

from coplay.battles.units import MAP_SIZE
from coplay.tensors import Array
from coplay_server.envs.battle.rules.records import Features
from coplay_server.envs.kernels import inlined, unsigned

SIGHTING = np.dtype(
    [(name, "f8") for name in ("x", "y", "distance", "points", "gap")]
    + [("kind", "i8"), ("number", "i8")]
)
"""A unit in sight: its offset in cells, its health and shield, its type, and its place on its side.

`gap` is the distance from its range to the nearest listed target, once that has been worked out.
"""
OWN = np.dtype(
    [(name, "f8") for name in ("x", "y", "health", "shield", "points")] + [("kind", "i8")]
)
"""The agent: any known offset from the map's centre, its health, shield, points and type."""
_MOVE_COLUMNS, _UNIT_COLUMNS = 4, 5


class Frame(NamedTuple):
    """Mirrors the map's axes by their signs, and then perhaps swaps them."""

    sign_x: float
    sign_y: float
    swaps: bool


@inlined
def into(frame: Frame, x: float, y: float) -> tuple[float, float]:
    """Returns an offset on the map as it is in a frame."""
    x, y = frame.sign_x * x, frame.sign_y * y
    return (y, x) if frame.swaps else (x, y)


@inlined
def _read_type(row: Array, at: int, type_bits: int, kinds: Array) -> int:
    """Returns the type whose one-hot starts at `at`. A side without a one-hot has one type."""
    column = 0
    for bit in range(1, type_bits):
        if row[unsigned(at + bit)]:
            column = bit
    return int(kinds[column])


@inlined
def read_self(row: Array, features: Features, kinds: Array, stats: Array, me: Any) -> None:
    """Fills in the OWN record, from the end of an observation."""
    at = len(row) - features.type_bits
    me.kind = _read_type(row, at, features.type_bits, kinds)
    me.x = me.y = 0.0
    if features.own_position:
        at -= 2
        me.x, me.y = MAP_SIZE * (row[at] - 0.5), MAP_SIZE * (row[at + 1] - 0.5)
    at -= 1 + features.ally_shields
    me.health, me.shield = row[at], row[at + 1] if features.ally_shields else 0.0
    me.points = me.health * stats[me.kind].max_health + me.shield * stats[me.kind].max_shield


@inlined
def read_side(
    row: Array,
    features: Features,
    hostile: bool,
    agent: int,
    sight: float,
    kinds: Array,
    stats: Array,
    seen: Array,
) -> int:
    """Lists the SIGHTINGs of one side, nearest first, and returns their count."""
    shields = features.enemy_shields if hostile else features.ally_shields
    size, start = _UNIT_COLUMNS + shields + features.type_bits, _MOVE_COLUMNS
    if not hostile:
        start += features.enemies * (_UNIT_COLUMNS + features.enemy_shields + features.type_bits)
    count = 0
    for slot in range(features.enemies if hostile else features.allies - 1):
        at = start + slot * size
        health = row[unsigned(at + 4)]
        if health <= 0:
            continue
        distance, place = row[unsigned(at + 1)] * sight, count
        while place and seen[unsigned(place - 1)].distance > distance:
            seen[unsigned(place)] = seen[unsigned(place - 1)]
            place -= 1
        unit = seen[unsigned(place)]
        unit.distance = distance
        unit.x, unit.y = row[unsigned(at + 2)] * sight, row[unsigned(at + 3)] * sight
        unit.kind = _read_type(row, at + _UNIT_COLUMNS + shields, features.type_bits, kinds)
        unit.points = health * stats[unit.kind].max_health
        if shields:
            unit.points += row[unsigned(at + _UNIT_COLUMNS)] * stats[unit.kind].max_shield
        unit.number = slot if hostile or slot < agent else slot + 1
        count += 1
    return count


@inlined
def frame_towards(foes: Array) -> Frame:
    """Returns the frame in which the foes lie between +x and the diagonal. Near ones count most.

    With no foe in sight, that is the map's own.
    """
    x = y = 0.0
    for foe in foes:
        weight = 1 / (1 + foe.distance * foe.distance)
        x, y = x + weight * foe.x, y + weight * foe.y
    return Frame(-1.0 if x < 0 else 1.0, -1.0 if y < 0 else 1.0, abs(y) > abs(x))


@inlined
def turn(frame: Frame, seen: Array) -> None:
    """Moves SIGHTINGs from the map's frame into this one."""
    for unit in seen:
        unit.x, unit.y = into(frame, unit.x, unit.y)
