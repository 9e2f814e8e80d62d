"""SMAC's rules for a team whose agents see and act through the view."""

import math
from collections.abc import Mapping

import numpy as np

from coplay.battles import entities
from coplay.battles.units import FIRST_ATTACK, NAMES, STOCK
from coplay.specs import split, width
from coplay.tensors import Array
from coplay_server.envs.base import Outcome, Slot
from coplay_server.envs.battle import shapes
from coplay_server.envs.battle.entities import past, state, view
from coplay_server.envs.battle.entities.tables import MATCHUPS
from coplay_server.envs.battle.options import MAX_STEPS, BattleOptions
from coplay_server.envs.battle.rules.records import as_records, field_count
from coplay_server.envs.battle.side import Outlook, Side

_SCRATCH_NUMBERS = 1 << 20
"""SMAC's observations are made for a few copies at a time, in a buffer of about this size."""


class EntitySide(Side):
    """Makes the entity view once in each step, and reads masks, observations and orders from it."""

    def __init__(
        self, options: BattleOptions, memory: Mapping[str, Array], walkable: Array, *, stock: bool
    ) -> None:
        """`stock` says whether the enemies are the game's own units."""
        super().__init__(options, memory, walkable)
        features, teams = self.features, options.teams
        names = [teams.one_hot(side) or teams.possible_types(side) for side in (0, 1)]
        self._kinds = np.array([[NAMES.index(name) for name in own] for own in names])
        self._kinds[1] += STOCK * stock
        self._recent = memory["recent_actions"]
        self._reckoning = as_records(memory["reckoning"], past.RECKONING)

        agents = len(self.units), features.allies
        self._views = np.zeros((*agents, width(entities.OBSERVATION_PARTS)), np.float32)
        self._meant = np.full((*agents, entities.CHOICES), view.ILLEGAL, np.int32)
        pieces = split(self._views, entities.OBSERVATION_PARTS)
        self._parts = view.Parts(
            *(
                as_records(pieces[name], record)
                for name, (_, record) in entities.OBSERVATION.items()
            )
        )
        shape = features.allies, width(shapes.smac_observation_parts(options))
        copies = min(len(self.units), math.ceil(_SCRATCH_NUMBERS / math.prod(shape)))
        self._scratch = np.empty((copies, *shape), np.float32)
        # This compiles the view now, so that the first reset only has to compile the engine.
        self.refresh(np.arange(1))

    @staticmethod
    def slots(options: BattleOptions) -> dict[str, Slot]:
        allies, enemies = options.teams.sizes
        highest, most = FIRST_ATTACK + allies + enemies, 2 * MAX_STEPS
        return Side.slots(options) | {
            "recent_actions": Slot("i2", (allies, entities.REMEMBERED), 0, highest),
            "reckoning": Slot("f4", (allies, field_count(past.RECKONING)), -most, most),
        }

    def restart(self, rows: Array) -> None:
        super().restart(rows)
        self._recent[rows] = self._memory["reckoning"][rows] = 0
        self.refresh(rows)

    def settle(self, rows: Array, before: Array, outcome: Outcome) -> None:
        super().settle(rows, before, outcome)
        self.refresh(rows)

    def refresh(self, rows: Array) -> None:
        self._views[rows] = 0
        for start in range(0, len(rows), len(self._scratch)):
            some = rows[start : start + len(self._scratch)]
            observations = self._scratch[: len(some)]
            super().observe(some, observations)
            given = observations, super().legal(some), self.features, self._kinds, self._stats
            view.look(
                *given, MATCHUPS, some, self._recent, self._reckoning, self._parts, self._meant
            )

    def legal(self, rows: Array) -> Array:
        return np.asarray(self._meant[rows] != view.ILLEGAL)

    def observe(self, rows: Array, out: Array) -> None:
        np.take(self._views, rows, axis=0, out=out, mode="clip")

    def state(self, rows: Array, out: Array) -> None:
        out[:] = 0
        size = field_count(entities.TOTALS)
        fighters, totals = out[:, :-size].view(entities.FIGHTER), out[:, -size:]
        steps, allies = self._reckoning["steps"][:, 0], self.features.allies
        given = *self._world, MATCHUPS, allies, steps, self.features.max_steps
        state.describe(rows, *given, fighters, as_records(totals, entities.TOTALS))

    def outlooks(self, row: int) -> list[Outlook]:
        observations = self._scratch[:1]
        super().observe(np.array([row]), observations)
        seen = split(observations[0], shapes.smac_observation_parts(self._options))
        outlooks = []
        for agent, in_smac in enumerate(super().outlooks(row)):
            foes, friends = (
                in_smac.rows[part][_in_sight_nearest_first(seen[part][agent])]
                for part in ("enemies", "allies")
            )
            heals = self._stats[self.types[row, agent]]["healing"]
            targets, others = (friends, foes) if heals else (foes, friends)
            rows = {
                "targets": targets[: entities.TARGETS],
                "others": others[: entities.OTHERS],
                "self": in_smac.rows["self"],
            }
            meant = self._meant[row, agent].clip(0)  # An illegal action then shows as a no-op.
            outlooks.append(
                Outlook(in_smac.sight, rows, in_smac.targets[meant], in_smac.moves[meant])
            )
        return outlooks

    def _order(self, rows: Array, chosen: Array, given: Array) -> None:
        # A dead agent may have been given a stop, which `illegal_actions` allows.
        actions = np.take_along_axis(self._meant, chosen[..., None], 2)[..., 0].clip(0)
        past.remember(rows, actions, self.types, self._stats, self._recent, self._reckoning)
        super()._order(rows, actions, given)


def _in_sight_nearest_first(rows: Array) -> Array:
    """Returns the places of the units that these rows of SMAC's observation show."""
    distances, health = rows[:, 1], rows[:, 4]
    order = np.argsort(distances, kind="stable")
    return np.asarray(order[health[order] > 0])
