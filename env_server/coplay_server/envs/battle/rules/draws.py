"""Random teams and start points, from each copy's own stream."""

import math

import numpy as np

from coplay.battles.units import MAP_SIZE, NAMES
from coplay.tensors import Array
from coplay_server.envs.kernels import inlined, kernel, uniform

_CENTRE = MAP_SIZE / 2
_INNER_OFFSET = 2.0
"""Surrounding enemies start at least this far from the centre, in both x and y."""
_DIAGONALS = ((-1.0, -1.0), (-1.0, 1.0), (1.0, 1.0), (1.0, -1.0))
WORTH = {
    "baneling": 1.1,
    "colossus": 6.1,
    "hydralisk": 1.9,
    "marauder": 1.8,
    "marine": 1.0,
    "medivac": 0.8,
    "spine_crawler": 3.3,
    "stalker": 1.9,
    "zealot": 1.9,
    "zergling": 0.55,
}
"""How many marines a unit is roughly worth. It only serves to draw close battles.

The figures are from a logistic regression of the kiting script's wins in 2,048 drawn battles. The
spine crawler, which was in none, has a guess.
"""
_WORTH = np.array([WORTH[name] for name in NAMES])
_MOST_TYPES, _MOST_TRIES, _CLOSE_ENOUGH = 3, 200, 0.04


@inlined
def _draw_type(rng: Array, row: int, thresholds: Array) -> int:
    draw, kind = uniform(rng, row, 0.0, 1.0), 0
    while draw >= thresholds[kind]:
        kind += 1
    return kind


@inlined
def _draw_team(
    rng: Array, row: int, thresholds: Array, never_alone: Array, types: Array, start: int, end: int
) -> None:
    valid = start >= end
    while not valid:
        for index in range(start, end):
            types[row, index] = kind = _draw_type(rng, row, thresholds)
            valid |= not never_alone[kind]


@kernel
def draw_teams(
    rows: Array, rng: Array, thresholds: Array, never_alone: Array, allies: int, types: Array
) -> None:
    """Draws the allies, copies them as the enemies, and draws any extra enemies as a team.

    `thresholds` holds the types' cumulative chances, which end at 1. A team is drawn again if
    `never_alone` is true for all of its types.
    """
    total = types.shape[1]
    for row in rows:
        _draw_team(rng, row, thresholds, never_alone, types, 0, allies)
        for index in range(allies, min(2 * allies, total)):
            types[row, index] = types[row, index - allies]
        _draw_team(rng, row, thresholds, never_alone, types, 2 * allies, total)


@inlined
def _draw_army(rng: Array, row: int, thresholds: Array, never_alone: Array, army: Array) -> float:
    """Fills an army with up to three types, and returns its worth. The first type has the most."""
    left, worth = len(army), 0.0
    for to_come in range(int(uniform(rng, row, 0.0, _MOST_TYPES)), -1, -1):
        kind = _draw_type(rng, row, thresholds)
        while left == len(army) and never_alone[kind]:
            kind = _draw_type(rng, row, thresholds)
        count = math.ceil(left * uniform(rng, row, 0.4, 0.9)) if to_come else left
        army[left - count : left] = kind
        left, worth = left - count, worth + count * _WORTH[kind]
    return worth


@kernel
def draw_armies(
    rows: Array,
    rng: Array,
    thresholds: Array,
    never_alone: Array,
    allies: int,
    types: Array,
    ratio: float,
) -> None:
    """Draws both sides by themselves, until the enemies are worth `ratio` times the allies.

    If no draw comes close enough, it takes the closest. The other arguments are `draw_teams`'s.
    """
    drawn = np.empty_like(types[0])
    for row in rows:
        least_miss = math.inf
        for _ in range(_MOST_TRIES):
            ours = _draw_army(rng, row, thresholds, never_alone, drawn[:allies])
            theirs = _draw_army(rng, row, thresholds, never_alone, drawn[allies:])
            miss = abs(math.log(theirs / (ratio * ours)))
            if miss < least_miss:
                least_miss, types[row] = miss, drawn
            if miss < _CLOSE_ENOUGH:
                break


@inlined
def _reflect(rng: Array, row: int, allies: int, units: Array) -> None:
    for index in range(units.shape[1]):
        unit = units[row, index]
        if index < allies:
            unit.x = uniform(rng, row, 0.0, _CENTRE - 1)
            unit.y = uniform(rng, row, 0.0, MAP_SIZE)
        elif index < 2 * allies:
            image = units[row, index - allies]
            unit.x, unit.y = MAP_SIZE - image.x, image.y
        else:
            unit.x = uniform(rng, row, _CENTRE, MAP_SIZE)
            unit.y = uniform(rng, row, 0.0, MAP_SIZE)


@inlined
def _surround(
    rng: Array, row: int, allies: int, units: Array, diagonals: Array, sizes: Array
) -> None:
    for index in range(allies):
        units[row, index].x = units[row, index].y = _CENTRE
    groups = 1 + int(uniform(rng, row, 0.0, 4.0))
    for group in range(4):
        diagonals[group], sizes[group] = group, 0
    for _ in range(allies, units.shape[1]):
        sizes[int(uniform(rng, row, 0.0, groups))] += 1
    first = allies
    for group in range(groups):
        # Each group takes one of the diagonals that are left.
        chosen = group + int(uniform(rng, row, 0.0, 4 - group))
        dx, dy = _DIAGONALS[diagonals[chosen]]
        diagonals[chosen] = diagonals[group]
        offset = uniform(rng, row, _INNER_OFFSET, _CENTRE)
        for index in range(first, first + sizes[group]):
            units[row, index].x, units[row, index].y = _CENTRE + dx * offset, _CENTRE + dy * offset
        first += sizes[group]


@kernel
def draw_starts(rows: Array, rng: Array, reflect_chance: float, allies: int, units: Array) -> None:
    """Gives each unit its start point, with the enemies reflecting or surrounding the allies."""
    diagonals, sizes = np.empty(4, np.int64), np.empty(4, np.int64)
    for row in rows:
        if uniform(rng, row, 0.0, 1.0) < reflect_chance:
            _reflect(rng, row, allies, units)
        else:
            _surround(rng, row, allies, units, diagonals, sizes)
