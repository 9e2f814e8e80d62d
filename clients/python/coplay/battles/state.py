"""Reads the units of a battle out of its global state."""

from typing import NamedTuple

import numpy as np

from coplay.battles import entities
from coplay.battles.teams import Teams
from coplay.battles.units import MAP_SIZE, NAMES, NUMBERED, PLAYABLE_SIZE, STOCK, column
from coplay.errors import InvalidArgumentError
from coplay.specs import Spec, split
from coplay.tensors import Array


class Side(NamedTuple):
    """The K units of one side in each of B copies. A dead unit's figures mean nothing."""

    alive: Array
    """[B, K]: whether each unit lives."""
    types: Array
    """[B, K]: each unit's place in `units.NUMBERED`."""
    places: Array
    """[B, K, 2]: each unit's x and y, in cells."""
    health: Array
    """[B, K]: the points of health that each unit has left."""
    shield: Array
    """[B, K]: the points of shield that each unit has left."""
    cooldown: Array
    """[B, K]: the game loops until each weapon is ready. SMAC's state lacks it for enemies."""

    def figure(self, field: str) -> Array:
        """Returns a field of `UnitType` for each unit, as [B, K]."""
        return np.asarray(np.take(column(field), self.types))


def read_sides(spec: Spec, state: Array | None) -> tuple[Side, Side]:
    """Returns the agents and their opponents that one team's [B, S] state describes."""
    if state is None:
        raise InvalidArgumentError("the step lacks the field 'state': ask for it in `fields`")
    teams = Teams.of(spec.options).as_seen_by(spec.teams[0])
    ally_rows, enemy_rows = split(state, spec.state_parts[:2]).values()
    if spec.options.get("observation") == "entities":
        return _read_fighters(ally_rows), _read_fighters(enemy_rows)
    scripted = spec.options.get("opponent") != "agents"
    return _read_side(teams, 0, ally_rows, False), _read_side(teams, 1, enemy_rows, scripted)


def _read_side(teams: Teams, side: int, rows: Array, stock: bool) -> Side:
    """Each row is health, an ally's cooldown, x, y, then a shield and a type if there are any."""
    one_hot = teams.one_hot(side)
    if one_hot:
        numbers = np.array([NAMES.index(name) for name in one_hot])
        types = numbers[rows[..., -len(one_hot) :].argmax(axis=-1)]
    else:
        types = np.full(rows.shape[:2], NAMES.index(teams.possible_types(side)[0]))
    if stock:
        types += STOCK
    x = 1 if side else 2
    nothing = np.zeros(types.shape)
    shield = rows[..., x + 2] if teams.has_shields(side) else nothing
    return _scaled(
        types, rows[..., x : x + 2], rows[..., 0], shield, nothing if side else rows[..., 1]
    )


def _read_fighters(rows: Array) -> Side:
    units = np.ascontiguousarray(rows).view(entities.FIGHTER)[..., 0]
    types = np.rint(units["type"] * len(NUMBERED)).astype(int)
    places = np.stack([units["x"], units["y"]], axis=-1)
    return _scaled(types, places, units["health"], units["shield"], units["cooldown"])


def _scaled(types: Array, places: Array, health: Array, shield: Array, cooldown: Array) -> Side:
    """Returns the side whose columns in the state are these."""
    return Side(
        alive=health > 0,
        types=types,
        places=places.astype(np.float64) * PLAYABLE_SIZE + MAP_SIZE / 2,
        health=health * np.take(column("max_health"), types),
        shield=shield * np.take(column("max_shield"), types),
        cooldown=cooldown * np.take(column("cooldown_divisor"), types),
    )
