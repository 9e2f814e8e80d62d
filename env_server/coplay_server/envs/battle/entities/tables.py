"""What follows from the table of unit types, and the scales on which the view shows numbers."""

import inspect
import math
from typing import Any

import numpy as np

from coplay.battles.units import BEAMS, BURST, NUMBERED, TWO_STRIKES, UnitType
from coplay_server.envs.battle.rules.orders import affects
from coplay_server.envs.kernels import inlined

CELLS, POINTS, RATE = 8.0, 200.0, 15.0
"""A column shows 1 for this length, these points of health and shield, or these points a second."""
LONG_RANGE, HIGH_SPEED = 6.0, 3.0
"""A column shows 1 for this range in cells, or this speed in cells a second."""

MATCHUP = np.dtype([("hit", "f8"), ("rate", "f8"), ("range", "f8")])
"""What one type does to another: the points of an attack and of a second, and from how far.

The range is between centres. A healer's points are those that it restores.
"""


def _matchup(mine: UnitType, theirs: UnitType) -> tuple[float, float, float]:
    between_centres = mine.radius + mine.range + theirs.radius
    if not inspect.unwrap(affects)(mine, theirs):  # As plain Python, so that nothing is compiled.
        return 0.0, 0.0, between_centres
    if mine.healing:
        return mine.healing, mine.healing, between_centres
    bonus = mine.bonus_to_armoured * theirs.armoured + mine.bonus_to_light * theirs.light
    strikes = 2 if mine.delivery in (TWO_STRIKES, BEAMS) else 1
    hit = strikes * (mine.damage + bonus - theirs.armour)
    return hit, hit / mine.period, between_centres


MATCHUPS = np.array([[_matchup(mine, theirs) for theirs in NUMBERED] for mine in NUMBERED], MATCHUP)
"""The MATCHUP of each attacker's type with each target's."""


@inlined
def usual_rate(its: Any) -> float:
    """Returns the points a second that a type takes from a unit without armour, or restores."""
    if its.healing:
        return float(its.healing)
    strikes = 2 if its.delivery in (TWO_STRIKES, BEAMS) else 1
    return float(strikes * its.damage / its.period)


@inlined
def full_points(its: Any) -> float:
    return float(its.max_health + its.max_shield)


@inlined
def strength(points: float, its: Any) -> float:
    """By Lanchester's square law, a side is about as strong as the sum of this over its units."""
    return math.sqrt(points * usual_rate(its))


@inlined
def frailty(points: float) -> float:
    """Maps health and shield to (0, 2], so that the few points of a dying unit stand apart."""
    return 2 / (1 + points / 30)


@inlined
def saturating(amount: float, half: float) -> float:
    """Maps any amount to [0, 1), and `half` to 0.5, so that a larger battle brings nothing new."""
    return amount / (amount + half)


@inlined
def gap(distance: float, weapon_range: float) -> float:
    """Shows how far beyond a range something is: -1 for 2 cells within it, and 1 for 2 outside."""
    return min(max((distance - weapon_range) / 2, -1.0), 1.0)


@inlined
def threat(distance: float, matchup: Any) -> float:
    """Returns an attacker's points a second, which fade over the 2 cells beyond its range."""
    return float(matchup.rate * min(1 - gap(distance, matchup.range), 1.0))


@inlined
def write_type(its: Any, out: Any) -> None:
    """Writes the columns that stand for a unit's type."""
    out.range = its.range / LONG_RANGE
    out.speed = its.speed / HIGH_SPEED
    out.splashes = its.delivery in (BEAMS, BURST)
    out.heals = its.healing > 0
