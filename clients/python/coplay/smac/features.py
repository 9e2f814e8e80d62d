"""Turns a battle's observation into the one that SMAC's switches ask for."""

from collections.abc import Sequence

import numpy as np

from coplay.battles.teams import Teams
from coplay.battles.units import MAP_SIZE
from coplay.smac.settings import Switches
from coplay.smac.units import Unit
from coplay.specs import Spec, split, width
from coplay.tensors import Array

_AROUND = ((0, 4), (0, -4), (4, 0), (-4, 0), (2, 2), (-2, -2), (2, -2), (-2, 2))
"""SMAC looks at the ground in the cells at these offsets from a unit's own."""
_FIRST_VITAL = 4
"""Another unit's health follows a flag, its distance, and its offset in x and y."""
_HEIGHT_OF_A_LEVEL = 1 / 8


class Features:
    """Knows the sizes of an observation's four parts, and puts one together."""

    def __init__(self, switches: Switches, spec: Spec) -> None:
        teams = Teams.of(spec.options)
        self._switches = switches
        self._parts = spec.observation_parts
        self._vitals = {"allies": 1 + teams.has_shields(0), "enemies": 1 + teams.has_shields(1)}
        self._actions_shape = spec.num_agents, spec.num_choices
        self._walkable = _grid(spec.details["ground"]) == "#"
        self._heights = _grid(spec.details["heights"]).astype(int) * _HEIGHT_OF_A_LEVEL

    def shape(self, name: str) -> tuple[int, int]:
        """Returns the entities and their size for "moves", "enemies", "allies" or "self"."""
        blank = np.zeros(width(self._parts), np.float32)
        actions = np.zeros(self._actions_shape, np.float32)
        entities, size = self._pieces(blank, 0, None, actions)[name].shape
        return entities, size

    def observation(
        self, served: Array, agent: int, unit: Unit | None, last_action: Array
    ) -> Array:
        """Returns an agent's row, given the one that the battle served. A dead unit is None."""
        pieces = self._pieces(served, agent, unit, last_action).values()
        return np.concatenate([piece.ravel() for piece in pieces], dtype=np.float32)

    def _pieces(
        self, served: Array, agent: int, unit: Unit | None, last_action: Array
    ) -> dict[str, Array]:
        switches = self._switches
        pieces = split(served, self._parts)
        if switches.obs_pathing_grid:
            around = _cells_around(self._walkable, unit, _AROUND)
            pieces["moves"] = np.append(pieces["moves"], [around], axis=1)
        if switches.obs_terrain_height:
            around = _cells_around(self._heights, unit, (*_AROUND, (0, 0)))
            pieces["moves"] = np.append(pieces["moves"], [around], axis=1)
        if not switches.obs_all_health:
            for name, vitals in self._vitals.items():
                columns = slice(_FIRST_VITAL, _FIRST_VITAL + vitals)
                pieces[name] = np.delete(pieces[name], columns, axis=1)
        if not switches.obs_own_health:
            pieces["self"] = pieces["self"][:, self._vitals["allies"] :]
        if switches.obs_last_action:
            is_visible = pieces["allies"][:, :1]
            seen = np.delete(last_action, agent, axis=0) * is_visible
            pieces["allies"] = np.append(pieces["allies"], seen, axis=1)
        return pieces


def _grid(rows: Sequence[str]) -> Array:
    """Returns the [x, y] cells of rows that run from north to south."""
    return np.array([list(row) for row in rows])[::-1].T


def _cells_around(
    grid: Array, unit: Unit | None, offsets: Sequence[tuple[int, int]]
) -> list[float]:
    """Returns the cells at these offsets from a unit. As in SMAC, one beyond the map is 1."""
    if unit is None:
        return [0.0] * len(offsets)
    cells = [(int(unit.pos.x) + dx, int(unit.pos.y) + dy) for dx, dy in offsets]
    return [float(grid[cell]) if 0 <= min(cell) <= max(cell) < MAP_SIZE else 1.0 for cell in cells]
