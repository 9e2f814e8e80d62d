"""The `battle-*` environments: SMAC's rules on the built-in engine."""

import functools
import itertools
from collections.abc import Mapping

import numpy as np

from coplay.battles.teams import ALLIES, ENEMIES
from coplay.battles.units import LOOPS_A_STEP, MAP_SIZE
from coplay.specs import Spec
from coplay.tensors import Array
from coplay_server.envs.base import Slot
from coplay_server.envs.battle import grounds
from coplay_server.envs.battle.both_sides import BothSides
from coplay_server.envs.battle.engine import (
    fighters,
    loop,
    placement,
    reflection,
    script,
    terrain,
    weapons,
)
from coplay_server.envs.battle.environment import Battle
from coplay_server.envs.battle.options import BattleOptions
from coplay_server.envs.battle.picture import Shot
from coplay_server.envs.battle.rules.records import ATTACK, ORDER, STOP, as_records, field_count

_FACING_SOUTH = (0, -1, 0, 0, 0)
"""The HEADINGS of a new unit."""
_CREATED = ("units", "types", "listing")
"""The slots that the creation of units fills in."""
_HUNTS = {"hunt": ATTACK, "swarm": fighters.SWARM}
"""The kind of order that an idle enemy gets under these `enemy_orders`."""


@functools.lru_cache(maxsize=16)
def _terrain_of(ground: tuple[str, ...]) -> terrain.Terrain:
    walkable = grounds.cells(ground, grounds.WALKABLE)
    return terrain.prepare(walkable, walkable | grounds.cells(ground, grounds.CLIFF))


class SimulatedBattle(Battle[BattleOptions]):
    options_type = BattleOptions
    version = 3
    mutable_options = ("enemy_health",)

    def __init__(self, options: BattleOptions, spec: Spec, memory: Mapping[str, Array]) -> None:
        super().__init__(options, spec, memory)
        self.terrain = _terrain_of(options.ground_rows)
        self.engine_memory = fighters.Memory(
            orders=memory["orders"],
            targets=as_records(memory["targets"], fighters.TARGETS),
            clocks=as_records(memory["clocks"], fighters.CLOCKS),
            points=as_records(memory["points"], fighters.POINTS),
            headings=as_records(memory["headings"], fighters.HEADINGS),
            blocked=memory["blocked"],
            struck=memory["struck"],
        )
        self._by_type = fighters.templates()
        self._passive = np.arange(self.units.shape[1]) < spec.num_agents
        self._two_sided = options.opponent == "agents"
        self._enemy_orders = options.setup.enemy_orders
        self._flips = options.flips if self._two_sided else (False, False)
        along_x, along_y = (-1 if flipped else 1 for flipped in self._flips)
        mirrored = tuple(row[::along_x] for row in options.ground_rows[::along_y])
        self._mirrored_terrain = _terrain_of(mirrored)
        goals = options.setup.enemy_goal or options.start_points(0)[:1]
        self._goals = np.array([goals[0], goals[-1]], np.float64)
        self._is_drawn = bool(options.unit_weights) or options.reflect_chance is not None
        self._fixed_start: dict[str, Array] = {}

    @classmethod
    def slots(cls, options: BattleOptions) -> dict[str, Slot]:
        units = sum(options.teams.sizes)
        longest = fighters.LONG_AGO
        return super().slots(options) | {
            "orders": Slot("u1", (units,), 0, fighters.RETURN),
            "targets": Slot("i2", (units, field_count(fighters.TARGETS)), -1, units - 1),
            "clocks": Slot("f4", (units, field_count(fighters.CLOCKS)), -longest, longest),
            "points": Slot("f4", (units, field_count(fighters.POINTS)), -1, MAP_SIZE + 1),
            "headings": Slot("f4", (units, field_count(fighters.HEADINGS)), -1, 1),
            "blocked": Slot("u1", (units,), 0, 1),
        }

    def spawn(self, rows: Array) -> None:
        memory = self.memory
        if self._is_drawn:
            self._create_units(rows)
        elif len(rows):
            # Every episode starts alike, so the units are placed only once.
            if not self._fixed_start:
                self._create_units(rows[:1])
                created = [key for key in memory if key.partition("/")[0] in _CREATED]
                self._fixed_start = {key: memory[key][rows[0]].copy() for key in created}
            for key, start in self._fixed_start.items():
                memory[key][rows] = start
        if self.options.enemy_health < 1:
            for field in ("health", "shield"):
                self.units[field][rows, self.allies :] *= self.options.enemy_health
        self.shuffle_enemies(rows)
        memory["orders"][rows] = STOP
        memory["targets"][rows] = -1
        memory["clocks"][rows] = -fighters.LONG_AGO
        memory["points"][rows] = memory["blocked"][rows] = 0
        memory["headings"][rows] = _FACING_SOUTH
        if self._flips[1]:
            self.engine_memory.headings["dy"][rows, self.allies :] *= -1
        if not self._two_sided:
            self._send_off_enemies(rows)

    def sort_agents(self, rows: Array) -> None:
        """Puts new agents, which are in the order of their creation, in SMAC's order."""
        if isinstance(self.rules, BothSides):
            self.rules.line_up(rows)
        else:
            placement.sort_allies(rows, self.units, self.types, self.allies)

    def shuffle_enemies(self, rows: Array) -> None:
        """Puts the list of new enemies that each team of agents sees in an order of the game's."""
        memory, enemies = self.memory, self.units.shape[1] - self.allies
        lists = [(enemies, ["units", "types"])]
        if self._two_sided:
            lists = [(enemies, [f"listing/{ALLIES}"]), (self.allies, [f"listing/{ENEMIES}"])]
        for count, keys in lists:
            order = placement.shuffled(rows, memory["rng"], count)
            for key in keys:
                tail = memory[key][:, -count:]
                tail[rows] = tail[rows[:, None], order]

    def fight(self, rows: Array, given: Array, lost: Array) -> None:
        if not self._two_sided:
            self._order_idle_enemies(rows, given)
            self._play(rows, given, self.terrain)
            return
        heads = reflection.toss(rows, self.memory["rng"])
        self._play(rows[~heads], given, self.terrain)
        self._reflect(rows[heads], given)
        self._play(rows[heads], given, self._mirrored_terrain)
        self._reflect(rows[heads], given)
        # A float32 is finer near 0. This leaves only places whose mirror image is one too.
        for axis in "xy":
            self.units[axis][rows] = MAP_SIZE - (MAP_SIZE - self.units[axis][rows])

    def shots(self, row: int) -> list[Shot]:
        targets, points = self.engine_memory.targets[row], self.engine_memory.points[row]
        return [
            Shot(unit, points["shot_x"][unit], points["shot_y"][unit])
            for unit in np.flatnonzero(targets["shot"] >= 0).tolist()
        ]

    def _play(
        self, rows: Array, given: Array, ground: terrain.Terrain, loops: int = LOOPS_A_STEP
    ) -> None:
        loop.fight(
            rows,
            given,
            self.memory["rng"],
            self.units,
            self.types,
            self.engine_memory,
            self._by_type,
            self._passive,
            self.allies,
            self._two_sided,
            ground,
            loops,
        )

    def _reflect(self, rows: Array, given: Array) -> None:
        for axis in itertools.compress("xy", self._flips):
            reflection.reflect(rows, axis, self.units, self.engine_memory, given)

    def _create_units(self, rows: Array) -> None:
        self.deal(rows)
        apart = self._two_sided and self.options.reflect_chance is None
        walls = self.terrain.walls
        placement.place(rows, *self._armies, walls, placement.SPOTS, self._flips, apart)
        self.sort_agents(rows)
        units, types = self.units, self.types[rows]
        units["health"][rows] = self.stats["max_health"][types]
        units["shield"][rows] = self.stats["max_shield"][types]
        units["cooldown"][rows] = 0
        units["energy"][rows] = np.where(self.stats["healing"][types], weapons.FIRST_ENERGY, 0)

    def _send_off_enemies(self, rows: Array) -> None:
        """SMAC's maps order their enemies as they create them, one loop before agents see them."""
        rng = self.memory["rng"]
        script.stagger_scans(rows, rng, self.allies, self.engine_memory.clocks)
        if self._enemy_orders in ("march", "swarm"):
            given = np.zeros(self.units.shape, ORDER)
            if self._enemy_orders == "march":
                script.march(rows, rng, *self._armies, self.terrain.walls, self._goals, given)
            self._order_idle_enemies(rows, given)
            self._play(rows, given, self.terrain, loops=1)

    def _order_idle_enemies(self, rows: Array, given: Array) -> None:
        if self._enemy_orders in _HUNTS:
            script.hunt(rows, *self._armies, self.engine_memory, _HUNTS[self._enemy_orders], given)

    @property
    def _armies(self) -> tuple[Array, Array, Array, int]:
        return self.units, self.types, self._by_type, self.allies
