"""The built-in engine's working copy of one battle: a record for each unit.

With all of a unit in one place, and no dead unit in any list, a game loop takes few instructions.
"""

import numpy as np

from coplay.tensors import Array
from coplay_server.envs.battle.units import LOOPS_A_SECOND, MAP_SIZE, STATS, UNIT
from coplay_server.envs.kernels import inlined

WEST, EAST, SOUTH, NORTH = 0, MAP_SIZE, 8, 24
"""The edges of the ground."""

FIGHTER = np.dtype(
    [
        *((name, UNIT[name]) for name in UNIT.names or ()),
        *((name, STATS[name]) for name in STATS.names or ()),
        ("ally", "?"),
        ("recovers", "?"),  # Whether it regains shields, health or energy.
        ("stride", "f8"),  # How far it walks in a loop.
        *((edge, "f8") for edge in ("west", "east", "south", "north")),  # Of its centre's room.
        *((name, "f4") for name in ("dx", "dy")),  # Its facing.
        *((name, "f4") for name in ("out_x", "out_y")),  # Its offset from its side's centre.
        *((name, "i4") for name in ("gait", "faced", "target", "struck", "calm")),
        ("rank", "i4"),  # How many units live, up to and with this one.
    ],
    align=True,
)

Kept = tuple[Array, Array, Array, Array]
"""What the engine keeps for each unit of each copy: whom an enemy is after, whom the unit hit or
healed in the last step (both -1 for nobody), the loops since it was hit, and its facing."""


def roster(stats: Array, allies: int) -> Array:
    """[U] FIGHTERs, with the fields that never change."""
    team, radius = np.zeros(len(stats), FIGHTER), stats["radius"]
    team[list(STATS.names or ())] = stats
    team["ally"][:allies] = True
    team["recovers"] = stats["max_shield"] + stats["regrowth"] + stats["healing"] > 0
    team["stride"] = stats["speed"] / LOOPS_A_SECOND
    team["west"], team["east"] = WEST + radius, EAST - radius
    team["south"] = np.where(stats["flies"], 0, SOUTH) + radius
    team["north"] = np.where(stats["flies"], MAP_SIZE, NORTH) - radius
    return team


@inlined
def load(team: Array, row: int, units: Array, kept: Kept, living: Array) -> tuple[int, int]:
    """Lists those that live in `living`, allies first. Returns the count of allies, and of all."""
    targets, _, calm, facing = kept
    allies = count = 0
    for index in range(len(team)):
        me, unit = team[index], units[row, index]
        me.x, me.y, me.health, me.shield = unit.x, unit.y, unit.health, unit.shield
        me.cooldown, me.energy = unit.cooldown, unit.energy
        me.target, me.calm = targets[row, index], calm[row, index]
        me.dx, me.dy = facing[row, index, 0], facing[row, index, 1]
        me.struck = me.faced = -1
        living[count] = index
        count += me.health > 0
        me.rank = count
        allies += (me.health > 0) & me.ally
    return allies, count


@inlined
def store(team: Array, row: int, units: Array, kept: Kept) -> None:
    targets, struck, calm, facing = kept
    for index in range(len(team)):
        me, unit = team[index], units[row, index]
        unit.x, unit.y, unit.health, unit.shield = me.x, me.y, me.health, me.shield
        unit.cooldown, unit.energy = me.cooldown, me.energy
        targets[row, index], struck[row, index], calm[row, index] = me.target, me.struck, me.calm
        facing[row, index, 0], facing[row, index, 1] = me.dx, me.dy
