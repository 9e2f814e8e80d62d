"""The engine's working copy of one battle, and what it remembers between steps.

A FIGHTER holds all of a unit in one place, so that a game loop takes few instructions.
"""

from typing import Any, NamedTuple

import numpy as np

from coplay.battles.units import BURST, LOOPS_A_SECOND, MAP_SIZE
from coplay.tensors import Array
from coplay_server.envs.battle.rules.records import HEAL, STATS, UNIT, stats_table
from coplay_server.envs.kernels import inlined

SWARM, RETURN = HEAL + 1, HEAL + 2
"""Orders for scripted units alone: to attack any foe on the map, and to go back after a chase."""

IDLE, WALKING, PLANTED = range(3)
"""A unit's gait in this loop. A planted unit is attacking, and walkers go round it."""

GIVE = 1 / 16
"""How far a unit may overlap another or a wall, as the places in the game's replays show."""
_ARC_SLOP = 11.25
"""A unit may attack a target that is this many degrees off its facing."""

WALKERS, CLIMBERS, FLIERS = range(3)
"""The layers of the terrain. Each has walls of its own."""
_GROUND_BODY, _HIGH_BODY = 1, 2
"""Two units collide if their bodies share a bit. A colossus walks over all but buildings."""

LONG_AGO = 10.0 * LOOPS_A_SECOND
"""No rule looks further back than this many loops."""

TARGETS = np.dtype([(name, "i2") for name in ("target", "aim", "shot", "victim")])
"""Whom a unit is after, aims its wind-up at, has a shot flying at, and last struck, or else -1."""
CLOCKS = np.dtype(
    [
        (name, "f4")
        for name in ("hit_at", "called_at", "strike_at", "still_until", "shot_at", "scan_at")
    ]
)
"""When it was hit and called for help, its wind-up, backswing and shot end, and it next scans."""
POINTS = np.dtype([(name, "f4") for name in ("goal_x", "goal_y", "shot_x", "shot_y")])
"""Where its order leads, or the post from which it began a chase, and where its shot is."""
HEADINGS = np.dtype([(name, "f4") for name in ("dx", "dy", "velocity_x", "velocity_y", "side")])
"""Its facing, its movement in the last loop, and where it passes others: 1 left, -1 right, or 0."""


class Memory(NamedTuple):
    """What the engine keeps of each unit of each copy beside its UNIT. All are [B, U]."""

    orders: Array
    """The kind of order that it is carrying out."""
    targets: Array
    clocks: Array
    points: Array
    headings: Array
    blocked: Array
    """Whether it has bumped into another unit, and is still steering round those in its way."""
    struck: Array
    """Whom it attacked or healed in the last step, or -1."""


def _fields(record: np.dtype[np.void], code: str) -> list[tuple[str, str]]:
    return [(name, code) for name in record.names or ()]


FIGHTER = np.dtype(
    [
        *_fields(UNIT, "f8"),
        *_fields(TARGETS, "i8"),
        *_fields(CLOCKS, "f8"),
        *_fields(POINTS, "f8"),
        *_fields(HEADINGS, "f8"),
        ("order", "i8"),
        ("struck", "i8"),
        ("is_blocked", "?"),
        # These last for one step at most.
        ("index", "i8"),  # Its place in `team`.
        ("gait", "i8"),
        ("faced", "i8"),  # The unit that it has turned to, or -1.
        ("healed_at", "f8"),
        ("step_x", "f8"),  # The move that it has chosen for this loop.
        ("step_y", "f8"),
        ("from_x", "f8"),  # Where it stood at the start of the loop.
        ("from_y", "f8"),
        ("friends_start", "i8"),  # The stretch of `active` that holds its own side.
        ("friends_end", "i8"),
        ("foes_start", "i8"),
        ("foes_end", "i8"),
        ("ally", "?"),
        ("passive", "?"),  # It does nothing unless ordered, as SMAC's agents.
        ("primed", "?"),  # It is a baneling that has not burst.
        # These follow from its type.
        ("recovers", "?"),  # It regains shields, health or energy.
        ("type", "i8"),
        ("layer", "i8"),
        ("body", "i8"),
        ("stride", "f8"),  # How far it walks in a loop.
        ("turn_cos", "f8"),  # The cosine and sine of its greatest turn in a loop.
        ("turn_sin", "f8"),
        ("aim_cos", "f8"),  # The cosine of the angle from which it can turn and attack in one loop.
        ("clearance", "f8"),  # How near its centre comes to a wall.
        *((name, STATS[name]) for name in STATS.names or ()),
    ],
    align=True,
)
"""A unit within a step. Its `cooldown` is the time at which its weapon is ready."""


def templates() -> Array:
    """Returns a FIGHTER for each type, with the fields that follow from the type."""
    stats = stats_table()
    made = np.zeros(len(stats), FIGHTER)
    made[list(STATS.names or ())] = stats
    made["type"] = np.arange(len(stats))
    made["recovers"] = stats["max_shield"] + stats["regrowth"] + stats["healing"] > 0
    made["layer"] = np.select([stats["flies"], stats["climbs"]], [FLIERS, CLIMBERS], WALKERS)
    made["body"] = np.where(made["layer"] == WALKERS, _GROUND_BODY, _HIGH_BODY)
    made["body"][stats["building"]] = _GROUND_BODY | _HIGH_BODY
    made["stride"] = stats["speed"] / LOOPS_A_SECOND
    turn = np.radians(stats["turning_rate"] / LOOPS_A_SECOND)
    made["turn_cos"], made["turn_sin"] = np.cos(turn), np.sin(turn)
    made["aim_cos"] = np.cos(turn + np.radians(_ARC_SLOP))
    made["clearance"] = stats["inner_radius"] - GIVE
    return made


@inlined
def on_map(coordinate: float) -> float:
    return min(max(coordinate, 0.0), MAP_SIZE - 1e-3)


@inlined
def _load_unit(me: Any, unit: Any, memory: Memory, row: int, index: int) -> None:
    targets, clocks = memory.targets[row, index], memory.clocks[row, index]
    points, headings = memory.points[row, index], memory.headings[row, index]
    me.shield, me.cooldown, me.energy = unit.shield, unit.cooldown, unit.energy
    me.order = memory.orders[row, index]
    me.target, me.aim, me.shot = targets.target, targets.aim, targets.shot
    me.hit_at, me.called_at, me.strike_at = clocks.hit_at, clocks.called_at, clocks.strike_at
    me.still_until, me.shot_at = clocks.still_until, clocks.shot_at
    me.goal_x, me.goal_y = points.goal_x, points.goal_y
    me.shot_x, me.shot_y = points.shot_x, points.shot_y
    me.dx, me.dy = headings.dx, headings.dy
    me.velocity_x, me.velocity_y = headings.velocity_x, headings.velocity_y
    me.victim, me.side, me.is_blocked = targets.victim, headings.side, memory.blocked[row, index]
    me.index, me.struck, me.faced = index, -1, -1
    me.scan_at, me.healed_at = clocks.scan_at, -LONG_AGO
    me.gait = WALKING  # Until it has acted, its velocity tells others whether it is in their way.
    me.primed = me.delivery == BURST and me.health > 0


@inlined
def load(
    team: Array,
    row: int,
    units: Array,
    types: Array,
    memory: Memory,
    by_type: Array,
    passive: Array,
    allies: int,
    active: Array,
) -> int:
    """Lists in `active` the units that live or have a shot in flight, and returns their count.

    Of the others, only the type, place and health are loaded. The rest is left from another copy.
    """
    count = active_allies = 0
    for index in range(len(team)):
        if team[index].type != types[row, index]:
            team[index] = by_type[types[row, index]]
        me, unit = team[index], units[row, index]
        me.x, me.y, me.health = on_map(unit.x), on_map(unit.y), unit.health
        memory.struck[row, index] = -1
        if me.health > 0 or memory.targets[row, index].shot >= 0:
            me.ally, me.passive = index < allies, passive[index]
            _load_unit(me, unit, memory, row, index)
            active[count] = index
            count += 1
            active_allies += me.ally
    for place in range(count):
        me = team[active[place]]
        me.friends_start, me.friends_end = (0, active_allies) if me.ally else (active_allies, count)
        me.foes_start, me.foes_end = (active_allies, count) if me.ally else (0, active_allies)
    return count


@inlined
def _after(loops: int, time: float) -> float:
    """Returns a time relative to the start of the next step, which is `loops` later."""
    return max(time - loops, -LONG_AGO)


@inlined
def store(
    team: Array, row: int, units: Array, memory: Memory, active: Array, count: int, loops: int
) -> None:
    for place in range(count):
        index = active[place]
        me, unit = team[index], units[row, index]
        targets, clocks = memory.targets[row, index], memory.clocks[row, index]
        points, headings = memory.points[row, index], memory.headings[row, index]
        unit.x, unit.y, unit.health, unit.shield = me.x, me.y, me.health, me.shield
        unit.cooldown, unit.energy = max(me.cooldown - loops, 0.0), me.energy
        memory.orders[row, index], memory.struck[row, index] = me.order, me.struck
        targets.target, targets.aim, targets.shot = me.target, me.aim, me.shot
        targets.victim, headings.side = me.victim, me.side
        memory.blocked[row, index] = me.is_blocked
        clocks.hit_at, clocks.called_at = _after(loops, me.hit_at), _after(loops, me.called_at)
        clocks.strike_at, clocks.shot_at = _after(loops, me.strike_at), _after(loops, me.shot_at)
        clocks.still_until = _after(loops, me.still_until)
        clocks.scan_at = _after(loops, me.scan_at)
        points.goal_x, points.goal_y = me.goal_x, me.goal_y
        points.shot_x, points.shot_y = me.shot_x, me.shot_y
        headings.dx, headings.dy = min(max(me.dx, -1.0), 1.0), min(max(me.dy, -1.0), 1.0)
        headings.velocity_x, headings.velocity_y = me.velocity_x, me.velocity_y
