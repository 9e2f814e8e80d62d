"""A battle's units, as objects with the fields that trainers read from the game's own."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from coplay.battles.state import Side
from coplay.battles.units import STOCK_TYPES, TYPES, UnitName, UnitType, name_of

ALLY, ENEMY = 1, 2
"""The game's numbers for the two players."""


class Point(NamedTuple):
    x: float
    y: float


@dataclass(frozen=True)
class Unit:
    """One unit at one step. A dead one has no health, and lies where it was last seen."""

    name: UnitName
    tag: int
    owner: int
    """ALLY or ENEMY."""
    pos: Point
    health: float
    shield: float
    weapon_cooldown: float
    energy: float

    @property
    def figures(self) -> UnitType:
        return (STOCK_TYPES if self.owner == ENEMY else TYPES)[self.name]

    @property
    def unit_type(self) -> int:
        return self.figures.game_id

    @property
    def health_max(self) -> float:
        return self.figures.max_health

    @property
    def shield_max(self) -> float:
        return self.figures.max_shield

    @property
    def radius(self) -> float:
        return self.figures.radius

    def distance_to(self, other: "Unit") -> float:
        return math.dist(self.pos, other.pos)


Units = dict[int, Unit]


def read_units(side: Side, owner: int, first_tag: int, before: Units) -> Units:
    """Returns the units of a side's first copy. The state is blank for those that have died."""
    units = {}
    for place, lives in enumerate(side.alive[0]):
        if not lives:
            last = before[place]
            units[place] = Unit(last.name, last.tag, owner, last.pos, 0.0, 0.0, 0.0, 0.0)
            continue
        name = name_of(side.types[0, place])
        readiness = float(side.cooldown[0, place])
        units[place] = Unit(
            name=name,
            tag=first_tag + place,
            owner=owner,
            # The state has shares as float32. Rounding gives whole cells and points back exactly.
            pos=Point(*side.places[0, place].round(5).tolist()),
            health=max(round(float(side.health[0, place]), 4), 1e-4),
            shield=round(float(side.shield[0, place]), 4),
            weapon_cooldown=0.0 if TYPES[name].healing else readiness,
            energy=readiness if TYPES[name].healing else 0.0,
        )
    return units
