"""The order in which a battle lists its units, and their types."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from coplay.battles.units import TYPES, UnitName

ALLIES, ENEMIES = "allies", "enemies"
"""The names of a battle's teams. The enemies are a team only with `opponent="agents"`."""

DRAWN = "unit"
"""What a team's table calls a unit whose type is drawn for each episode."""

CREATION_ORDER: tuple[UnitName, ...] = (
    "marine",
    "marauder",
    "medivac",
    "colossus",
    "stalker",
    "zealot",
    "zergling",
    "baneling",
    "hydralisk",
    "spine_crawler",
)
"""SMAC's maps create units in this order."""

RACES: dict[str, tuple[UnitName, ...]] = {
    "terran": ("marine", "marauder", "medivac"),
    "protoss": ("stalker", "zealot", "colossus"),
    "zerg": ("zergling", "hydralisk", "baneling"),
}
"""The units of each race in SMACv2. The name of each of its scenarios begins with a race."""

_SMACV2_ORDER: tuple[UnitName, ...] = (*itertools.chain(*RACES.values()), "spine_crawler")


class Teams(NamedTuple):
    """A battle's options `allies`, `enemies` and `unit_weights`."""

    allies: Mapping[Any, int]
    enemies: Mapping[Any, int]
    weights: Mapping[UnitName, float] | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        return cls(options["allies"], options["enemies"], options.get("unit_weights"))

    def as_seen_by(self, team: str) -> Self:
        """Returns the teams with this one as the allies."""
        return self._replace(allies=self.enemies, enemies=self.allies) if team == ENEMIES else self

    @property
    def sizes(self) -> tuple[int, int]:
        return sum(self.allies.values()), sum(self.enemies.values())

    def possible_types(self, side: int) -> list[UnitName]:
        """Returns the types that the allies (0) or the enemies (1) can have, by name."""
        if self.weights:
            return sorted(self.weights)
        team = self.enemies if side else self.allies
        return sorted(name for name, count in team.items() if count)

    def has_shields(self, side: int) -> bool:
        """Says whether a side's rows have a column for shields."""
        return any(TYPES[name].max_shield for name in self.possible_types(side))

    def created(self, side: int) -> list[UnitName]:
        """Returns the units of a side that is not drawn, in the order of their creation."""
        team = self.enemies if side else self.allies
        return [name for name in CREATION_ORDER for _ in range(team.get(name, 0))]

    def one_hot(self, side: int) -> list[UnitName]:
        """Returns the type that each column of a side's one-hot stands for.

        There are no columns unless a side is mixed. SMAC orders them by name, except that enemy
        zealots come before stalkers on maps without a colossus.
        """
        if self.weights:
            return [name for name in _SMACV2_ORDER if name in self.weights]
        allies, enemies = self.possible_types(0), self.possible_types(1)
        if len(allies) == len(enemies) == 1:
            return []
        names = sorted({*allies, *enemies})
        if side and {"stalker", "zealot"} <= set(names) and "colossus" not in names:
            place = names.index("stalker")
            names[place : place + 2] = ["zealot", "stalker"]
        return names
