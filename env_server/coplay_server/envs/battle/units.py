"""The game's figures, on its normal clock, and the records in which units are kept."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from coplay.tensors import Array

LOOPS_A_SECOND = 16
LOOPS_A_STEP = 8
MAP_SIZE = 32
ALLY_START, ENEMY_START = (9.0, 16.0), (23.0, 16.0)

UnitName = Literal["marine", "marauder", "medivac", "stalker", "zealot", "zergling"]


class UnitType(NamedTuple):
    """Times are in game seconds. Ranges are from edge to edge."""

    game_id: int
    max_health: float
    radius: float
    speed: float
    range: float
    cooldown_divisor: float
    """What SMAC divides the cooldown, or a healer's energy, by in the state."""
    damage: float = 0
    period: float = 0
    hits: int = 1
    bonus: float = 0
    """Further damage against armoured units."""
    max_shield: float = 0
    armour: float = 0
    healing: float = 0
    """The health that it gives another unit each second."""
    regrowth: float = 0
    """The health that it regains each second."""
    armoured: bool = False
    mechanical: bool = False
    flies: bool = False
    hits_air: bool = False


# In the order in which SMAC's maps create them.
TYPES: dict[UnitName, UnitType] = {
    "marine": UnitType(48, 45, 0.375, 2.25, 5, 15, damage=6, period=0.8608, hits_air=True),
    "marauder": UnitType(
        51, 125, 0.5625, 2.25, 6, 25, damage=10, period=1.5, bonus=10, armour=1, armoured=True
    ),
    "medivac": UnitType(
        54, 150, 0.75, 2.75, 4, 200, healing=9, armour=1, armoured=True, mechanical=True, flies=True
    ),
    "stalker": UnitType(
        *(74, 80, 0.625, 2.9531, 6, 35),
        damage=10,
        period=1.44,
        bonus=4,
        max_shield=80,
        armour=1,
        armoured=True,
        mechanical=True,
        hits_air=True,
    ),
    "zealot": UnitType(
        73, 100, 0.5, 2.25, 0.1, 22, damage=8, period=1.2, hits=2, max_shield=50, armour=1
    ),
    "zergling": UnitType(105, 35, 0.375, 2.9531, 0.1, 11, damage=5, period=0.696, regrowth=0.2734),
}

UNIT = np.dtype([(name, "f4") for name in ("x", "y", "health", "shield", "cooldown", "energy")])
"""All that the rules know of a unit. A dead one has no health. The cooldown is in loops."""
UNIT_SIZE = UNIT.itemsize // 4

ORDER = np.dtype([("kind", "i4"), ("target", "i4"), ("x", "f4"), ("y", "f4")])
"""What the rules tell an engine to do with an ally. `target` counts allies, then enemies."""
STOP, MOVE, ATTACK, HEAL = range(4)

_CODES = {int: "i4", float: "f4", bool: "?"}
STATS = np.dtype(
    [(name, _CODES[kind]) for name, kind in UnitType.__annotations__.items()], align=True
)


def stats_of(names: Sequence[UnitName]) -> Array:
    """The units' UnitTypes, as records that kernels can read."""
    return np.array([tuple(TYPES[name]) for name in names], STATS)


def records(numbers: Array) -> Array:
    """[..., 6] float32 as [...] UNITs, in the same memory."""
    return numbers.view(UNIT)[..., 0]
