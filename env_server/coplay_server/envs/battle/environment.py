"""A battle under SMAC's rules. An engine adds only how units appear, move and fight."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import numpy as np
from PIL.Image import Image

from coplay.battles.units import NAMES, NUMBERED, STOCK, column, name_of
from coplay.specs import Spec
from coplay.steps import Actions
from coplay.tensors import Array
from coplay.v1.service_pb2 import Figure
from coplay_server.envs.base import Environment, Outcome, Slot
from coplay_server.envs.battle import grounds, picture, shapes
from coplay_server.envs.battle.both_sides import BothSides
from coplay_server.envs.battle.options import BattleOptions
from coplay_server.envs.battle.rules import draws
from coplay_server.envs.battle.rules.records import UNIT, as_records, field_count, stats_table
from coplay_server.envs.battle.side import Side
from coplay_server.envs.battle.sides import make_side, side_slots

BattleOptionsT = TypeVar("BattleOptionsT", bound=BattleOptions)


class Battle(Environment[BattleOptionsT], Generic[BattleOptionsT]):
    """The base of both engines, which keep `units`, `types` and `memory["struck"]` up to date."""

    def __init__(self, options: BattleOptionsT, spec: Spec, memory: Mapping[str, Array]) -> None:
        super().__init__(options, spec, memory)
        self.forgives = options.illegal_actions == "stop"
        self.allies = options.teams.sizes[0]
        self.units = as_records(memory["units"], UNIT)
        self.types = memory["types"]
        self.stats = stats_table(use_unit_ranges=options.use_unit_ranges)
        self.walkable = grounds.cells(options.ground_rows, grounds.WALKABLE)
        self.cliffs = grounds.cells(options.ground_rows, grounds.CLIFF)
        self.rules: Side | BothSides = (
            BothSides(options, memory, self.walkable)
            if options.opponent == "agents"
            else make_side(options, memory, self.walkable, stock=True)
        )
        self._start_points = np.array(options.start_points(0) + options.start_points(1))
        created = options.teams.created(0) + options.teams.created(1)
        self._created_types = np.array([NAMES.index(name) for name in created], np.uint8)

    @classmethod
    def describe(cls, options: BattleOptionsT) -> Spec:
        ground = options.ground_rows
        details: dict[str, Any] = {"ground": list(ground), "heights": list(grounds.heights(ground))}
        details |= shapes.labels(options) | {"unused_options": options.unused}
        return dataclasses.replace(shapes.spec_of(options), details=details)

    @classmethod
    def slots(cls, options: BattleOptionsT) -> dict[str, Slot]:
        units = sum(options.teams.sizes)
        return {
            "units": Slot("f4", (units, field_count(UNIT)), 0, max(column("max_health"))),
            "types": Slot("u1", (units,), 0, len(NUMBERED) - 1),
            "struck": Slot("i2", (units,), -1, units - 1),
            **(BothSides.slots if options.opponent == "agents" else side_slots)(options),
            "steps": Slot("i4", (), 0, options.max_steps),
        }

    @abc.abstractmethod
    def spawn(self, rows: Array) -> None:
        """Starts both sides in full health, with the agents sorted by type, x and y."""

    @abc.abstractmethod
    def fight(self, rows: Array, given: Array, lost: Array) -> None:
        """Plays a step's loops under [B, U] ORDERs, and marks in `lost` the copies that failed."""

    def deal(self, rows: Array) -> None:
        """Writes the type and start point of each unit to spawn, in the order of creation."""
        options, rng = self.options, self.memory["rng"]
        if options.unit_weights:
            totals = np.cumsum([options.unit_weights.get(name, 0.0) for name in NAMES])
            never_alone = np.array([name in options.never_alone for name in NAMES])
            given = rows, rng, totals / totals[-1], never_alone, self.allies, self.types
            if options.enemy_worth is None:
                draws.draw_teams(*given)
            else:
                draws.draw_armies(*given, float(options.enemy_worth))
        else:
            self.types[rows] = self._created_types
        if options.opponent == "scripted":
            self.types[rows, self.allies :] += STOCK
        if options.reflect_chance is None:
            self.units["x"][rows], self.units["y"][rows] = self._start_points.T
        else:
            draws.draw_starts(rows, rng, float(options.reflect_chance), self.allies, self.units)

    def restart(self, rows: Array) -> None:
        self.spawn(rows)
        self.memory["struck"][rows] = -1
        self.memory["steps"][rows] = 0
        self.rules.restart(rows)

    def advance(self, rows: Array, actions: Actions, outcome: Outcome) -> None:
        info, before = outcome.info, as_records(self.memory["units"].copy(), UNIT)
        self.fight(rows, self.rules.give_orders(rows, actions, info), outcome.lost)
        self.rules.settle(rows, before, outcome)
        steps = np.minimum(self.memory["steps"][rows] + 1, self.options.max_steps)
        self.memory["steps"][rows] = info["length"][rows] = steps
        outcome.truncated[rows] = steps == self.options.max_steps

    def load(self) -> None:
        self.rules.refresh(np.arange(len(self.units)))

    def alive(self, rows: Array) -> Array:
        return np.asarray(self.units["health"][:, : self.spec.num_agents][rows] > 0)

    def legal(self, rows: Array) -> Array:
        return self.rules.legal(rows)

    def observe(self, rows: Array, out: Array) -> None:
        self.rules.observe(rows, out)

    def state(self, rows: Array, out: Array) -> None:
        self.rules.state(rows, out)

    def shots(self, row: int) -> list[picture.Shot]:
        """Returns the shots that are still under way in a copy, if the engine knows them."""
        return []

    def render(self, row: int, size: int) -> Image:
        return picture.draw(self._scene(row), int(self.memory["steps"][row]), size)

    def figures(self, row: int) -> list[Figure]:
        return picture.figures(self._scene(row), self.rules.outlooks(row))

    def _scene(self, row: int) -> picture.Scene:
        names = [name_of(kind) for kind in self.types[row]]
        labels = [agent.name for agent in self.spec.agents]
        # A scripted enemy is named as an agent would be: by its type, or "unit" in a drawn team.
        kinds = ["unit" if self.options.unit_weights else name for name in names[len(labels) :]]
        labels += [f"enemy_{kind}_{kinds[:at].count(kind)}" for at, kind in enumerate(kinds)]
        return picture.Scene(
            names=names,
            labels=labels,
            types=[NUMBERED[kind] for kind in self.types[row]],
            allies=self.allies,
            units=self.units[row],
            struck=self.memory["struck"][row],
            shots=self.shots(row),
            walkable=self.walkable,
            cliffs=self.cliffs,
            heights=grounds.heights(self.options.ground_rows),
        )
