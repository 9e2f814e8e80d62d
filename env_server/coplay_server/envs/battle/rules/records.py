"""The records in which kernels get units and orders."""

from typing import NamedTuple

import numpy as np

from coplay.battles.units import NUMBERED, SMAC_REACH, SMAC_SIGHT, UnitType
from coplay.tensors import Array

UNIT = np.dtype([(name, "f4") for name in ("x", "y", "health", "shield", "cooldown", "energy")])
"""All that the rules know of a unit. A dead one has no health. The cooldown is in loops."""

ORDER = np.dtype([("kind", "i4"), ("target", "i4"), ("x", "f4"), ("y", "f4")])
"""What an engine is told to do with a unit. `target` counts allies, then enemies."""
NO_ORDER, STOP, MOVE, ATTACK_MOVE, ATTACK, HEAL = range(6)
"""The kinds of order. With NO_ORDER, a unit goes on with what it was doing."""

_CODES = {int: "i8", float: "f8", bool: "?"}
STATS = np.dtype(
    [(name, _CODES[kind]) for name, kind in UnitType.__annotations__.items()], align=True
)
"""A UnitType as a record."""


class Features(NamedTuple):
    """The options that shape observations, the state and actions, in a form that kernels take."""

    allies: int
    enemies: int
    max_steps: int
    choices: int
    ally_shields: bool
    enemy_shields: bool
    type_bits: int
    nearest_first: bool
    shared: bool
    polar: bool
    own_position: bool
    masks_by_reach: bool
    """Whether the mask forbids attacks on targets that are out of reach."""
    hides_enemies: bool
    """Whether an agent sees only the enemies that `spotting` has revealed to it."""


def stats_table(*, use_unit_ranges: bool = True) -> Array:
    """Returns the STATS of each type. Without unit ranges, all have SMAC's sight and reach."""
    stats = np.array([tuple(its) for its in NUMBERED], STATS)
    if not use_unit_ranges:
        stats["sight"], stats["reach"] = SMAC_SIGHT, SMAC_REACH
    return stats


def field_count(record: np.dtype[np.void]) -> int:
    return len(record.names or ())


def as_records(numbers: Array, record: np.dtype[np.void]) -> Array:
    """Views the last axis of an array as one record, in the same memory."""
    return numbers.view(record)[..., 0]
