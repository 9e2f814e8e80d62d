"""The rules for a battle whose enemies are agents too.

Each side has a perspective: a copy of the battle in which it is the allies. The enemies' is a
mirror image. The usual rules work on each perspective, so they cannot differ between the sides.
"""

import dataclasses
from collections.abc import Mapping

import numpy as np

from coplay.battles.teams import ALLIES, ENEMIES
from coplay.steps import Actions
from coplay.tensors import Array
from coplay_server.envs.base import Outcome, Slot
from coplay_server.envs.battle import shapes
from coplay_server.envs.battle.options import BattleOptions
from coplay_server.envs.battle.rules import mirroring
from coplay_server.envs.battle.rules.records import ORDER, UNIT, as_records
from coplay_server.envs.battle.side import Outlook, Side
from coplay_server.envs.battle.sides import make_side, side_slots


class _Perspective:
    """The battle as one side sees it, and where its agents are among all of them."""

    def __init__(
        self, team: str, options: BattleOptions, memory: Mapping[str, Array], walkable: Array
    ) -> None:
        own_options = options.as_seen_by(team)
        allies, enemies = options.teams.sizes
        self.team = team
        self.agents = slice(0, allies) if team == ALLIES else slice(allies, allies + enemies)
        self.flips = (False, False) if team == ALLIES else options.flips
        self.listing = memory[f"listing/{team}"]
        self.spec = shapes.spec_of(own_options)
        own_memory = {name: memory[f"{name}/{team}"] for name in side_slots(own_options)}
        own_memory["rng"] = memory["rng"]
        # These two are filled in before each use, so they are no part of a snapshot.
        own_memory["units"] = np.zeros_like(memory["units"])
        own_memory["types"] = np.zeros_like(memory["types"])
        mirrored = np.flip(walkable, tuple(np.flatnonzero(self.flips).tolist()))
        self.side = make_side(own_options, own_memory, np.ascontiguousarray(mirrored), stock=False)
        self._units, self._types = as_records(memory["units"], UNIT), memory["types"]

    def look(self, rows: Array) -> Side:
        """Brings the perspective up to date, and returns the rules that work on it."""
        self.show(rows, self._units, self.side.units)
        return self.side

    def show(self, rows: Array, units: Array, out: Array) -> None:
        """Writes into `out` how the engine's `units` look to this side."""
        mirroring.show_units(
            rows, self.listing, self.flips, units, self._types, out, self.side.types
        )

    def outlooks(self, row: int) -> list[Outlook]:
        """Returns its agents' outlooks, with the engine's indices and the map's own directions."""
        listing, signs = self.listing[row], np.where(self.flips, -1, 1)
        return [
            Outlook(
                own.sight,
                {part: listing[units] for part, units in own.rows.items()},
                np.where(own.targets < 0, -1, listing[own.targets]),
                own.moves * signs,
            )
            for own in self.look(np.array([row])).outlooks(row)
        ]

    def own_info(self, info: Mapping[str, Array]) -> dict[str, Array]:
        """Returns this side's arrays of `info`, under the keys of a battle with one side."""
        return {key: info[shapes.info_key(key, self.team)] for key in self.spec.infos}


class BothSides:
    """Does what a `Side` does, for the allies and then the enemies."""

    def __init__(
        self, options: BattleOptions, memory: Mapping[str, Array], walkable: Array
    ) -> None:
        self._teams = [_Perspective(team, options, memory, walkable) for team in (ALLIES, ENEMIES)]
        self._units, self._types = as_records(memory["units"], UNIT), memory["types"]

    @staticmethod
    def slots(options: BattleOptions) -> dict[str, Slot]:
        units = sum(options.teams.sizes)
        slots: dict[str, Slot] = {}
        for team in (ALLIES, ENEMIES):
            own = side_slots(options.as_seen_by(team))
            own["listing"] = Slot("i2", (units,), 0, units - 1)
            slots |= {f"{name}/{team}": slot for name, slot in own.items()}
        return slots

    def line_up(self, rows: Array) -> None:
        """Orders new units, which are in the order of their creation, as SMAC would for each side.

        A side's own units are sorted by type, x and y as it sees them, and that is also their order
        in the engine. Its opponents stay in the order of their creation.
        """
        units, types = self._units[rows], self._types[rows]
        order = np.empty(units.shape, np.intp)
        for team in self._teams:
            own = team.agents
            x, y = (
                -units[axis][:, own] if flipped else units[axis][:, own]
                for axis, flipped in zip("xy", team.flips, strict=True)
            )
            order[:, own] = own.start + np.lexsort((y, x, types[:, own]))
        self._units[rows] = np.take_along_axis(units, order, axis=1)
        self._types[rows] = np.take_along_axis(types, order, axis=1)
        as_created = order.argsort(axis=1)
        for team, other in zip(self._teams, self._teams[::-1], strict=True):
            count = team.spec.num_agents
            team.listing[rows, :count] = np.arange(units.shape[1])[team.agents]
            team.listing[rows, count:] = as_created[:, other.agents]

    def restart(self, rows: Array) -> None:
        for team in self._teams:
            team.look(rows).restart(rows)

    def refresh(self, rows: Array) -> None:
        for team in self._teams:
            team.look(rows).refresh(rows)

    def give_orders(self, rows: Array, actions: Actions, info: Mapping[str, Array]) -> Array:
        orders = np.zeros(self._units.shape, ORDER)
        for team in self._teams:
            own = (None if kind is None else kind[:, team.agents].copy() for kind in actions)
            given = team.look(rows).give_orders(rows, Actions(*own), team.own_info(info))
            count = team.spec.num_agents
            mirroring.pass_orders(rows, team.listing, team.flips, count, given, orders)
        return orders

    def settle(self, rows: Array, before: Array, outcome: Outcome) -> None:
        shown_before = np.empty_like(before)
        for team in self._teams:
            reward = np.zeros_like(outcome.reward[:, team.agents])
            own = dataclasses.replace(outcome, reward=reward, info=team.own_info(outcome.info))
            team.show(rows, before, shown_before)
            team.look(rows).settle(rows, shown_before, own)
            outcome.reward[:, team.agents] = reward

    def legal(self, rows: Array) -> Array:
        choices = max(team.spec.num_choices for team in self._teams)
        mask = np.zeros((len(rows), self._units.shape[1], choices), bool)
        for team in self._teams:
            mask[:, team.agents, : team.spec.num_choices] = team.look(rows).legal(rows)
        return mask

    def observe(self, rows: Array, out: Array) -> None:
        for team in self._teams:
            size = team.spec.observation_size
            own = np.empty((len(rows), team.spec.num_agents, size), np.float32)
            team.look(rows).observe(rows, own)
            out[:, team.agents, :size] = own
            out[:, team.agents, size:] = 0

    def outlooks(self, row: int) -> list[Outlook]:
        return [outlook for team in self._teams for outlook in team.outlooks(row)]

    def state(self, rows: Array, out: Array) -> None:
        states = [np.empty((len(rows), it.spec.state_size), np.float32) for it in self._teams]
        for team, own in zip(self._teams, states, strict=True):
            team.look(rows).state(rows, own)
        np.concatenate(states, axis=1, out=out)
