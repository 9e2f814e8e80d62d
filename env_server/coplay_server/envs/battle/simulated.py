"""The built-in engine: the `battle-*` environments."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from coplay.specs import Spec
from coplay.tensors import Array
from coplay_server.envs.base import Slot
from coplay_server.envs.battle import combat, motion
from coplay_server.envs.battle.fighters import EAST, NORTH, SOUTH, WEST, roster
from coplay_server.envs.battle.rules import Battle
from coplay_server.envs.battle.scenarios import BattleOptions
from coplay_server.envs.battle.units import (
    ALLY_START,
    ENEMY_START,
    TYPES,
    UNIT_SIZE,
    UnitName,
    records,
)

_CELLS = sorted(itertools.product(range(-7, 8), repeat=2), key=lambda c: c[0] ** 2 + c[1] ** 2)


def formation(names: Sequence[UnitName], centre: tuple[float, float]) -> Array:
    """[len(names), 2]: a square grid, filled outwards in the order of creation.

    Units of one type are listed by x, then y.
    """
    spacing = 2 * max(TYPES[name].radius for name in names if not TYPES[name].flies)
    places, free = np.zeros((len(names), 2)), iter(_CELLS)
    for kind in TYPES:
        if own := [index for index, name in enumerate(names) if name == kind]:
            places[own] = sorted(itertools.islice(free, len(own)))
    edges = np.array([[WEST, SOUTH], [EAST, NORTH]])
    return np.asarray(
        np.clip(centre + spacing * places, edges[0] + spacing / 2, edges[1] - spacing / 2)
    )


class SimulatedBattle(Battle[BattleOptions]):
    options_type = BattleOptions
    version = 1

    def __init__(self, options: BattleOptions, spec: Spec, memory: Mapping[str, Array]) -> None:
        super().__init__(options, spec, memory)
        self.walkable[WEST:EAST, SOUTH:NORTH] = True
        self._first = np.zeros((len(self.names), UNIT_SIZE), np.float32)
        first = records(self._first)
        first["x"], first["y"] = np.concatenate(
            [formation(options.ally_names, ALLY_START), formation(options.enemy_names, ENEMY_START)]
        ).T
        first["health"], first["shield"] = self.stats["max_health"], self.stats["max_shield"]
        first["energy"] = combat.FIRST_ENERGY * (self.stats["healing"] > 0)
        self._first_facing = np.tile([-1, 0], (len(self.names), 1))
        self._first_facing[: self.layout.allies, 0] = 1
        self._team = roster(self.stats, self.layout.allies)
        self._meeting = motion.meeting_distances(self.stats)

    @classmethod
    def slots(cls, options: BattleOptions) -> dict[str, Slot]:
        shared = super().slots(options)
        (units,) = shared["struck"].shape
        return shared | {
            "targets": shared["struck"],
            "calm": Slot("i2", (units,), 0, combat.SHIELD_DELAY),
            "facing": Slot("f4", (units, 2), -2, 2),
        }

    def spawn(self, rows: Array) -> None:
        self.memory["units"][rows] = self._first
        self.memory["targets"][rows] = -1
        self.memory["calm"][rows] = 0
        self.memory["facing"][rows] = self._first_facing

    def fight(self, rows: Array, given: Array, lost: Array) -> None:
        memory = self.memory
        kept = memory["targets"], memory["struck"], memory["calm"], memory["facing"]
        combat.fight(rows, given, memory["rng"], self.units, kept, self._team, self._meeting)
