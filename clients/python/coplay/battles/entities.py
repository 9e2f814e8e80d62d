"""The columns of `observation="entities"`, which are the same in every battle.

A record has one float32 for each column. An agent's targets are the enemies or, for a medivac, the
allies. Its frame is the map, mirrored and turned so that the enemies in sight lie between the x
axis and the diagonal, and all offsets and moves are in that frame. Points are health plus shields.
Lengths are in units of 8 cells, unless stated. A count n is shown as n / (n + a constant), so that
a larger battle brings no number that training has not come near.
"""

import numpy as np

from coplay.battles.units import FIRST_ATTACK
from coplay.specs import Part, split
from coplay.tensors import Array

TARGETS, OTHERS = 6, 4
"""An agent sees this many of its nearest targets, and of the nearest units of the other side."""
CHOICES = FIRST_ATTACK + TARGETS
MOVES = ("side towards", "side away", "towards", "away")
"""The moves, which go along +y, -y, +x and -x of the agent's frame."""
REMEMBERED = 4
"""An agent sees this many of its last actions."""


def _record(names: str) -> np.dtype[np.void]:
    return np.dtype([(name, "f4") for name in names.split()])


def column_names(record: np.dtype[np.void]) -> tuple[str, ...]:
    """Returns a record's fields as the spec names them."""
    return tuple(name.replace("_", " ") for name in record.names or ())


TARGET = _record(
    """type number present in_reach dx dy distance my_gap its_gap life frailty weakness my_hit
    my_rate its_rate last_target attackers overkill nearest crowd from_centre range speed splashes
    heals"""
)
"""One of the agent's nearest targets in sight.

type: The place of its type in the order of their names, counting from 1, over 10.
number: 1 / (1 + its place in SMAC's list of its side).
present, in_reach: Whether the row has a unit, and whether an attack on it would be carried out.
dx, dy, distance: Where it is.
my_gap, its_gap: How far it is beyond the agent's range, and the agent beyond its range. They run
    from -1, for 2 cells within, to 1, for 2 cells outside.
life, frailty: Its share of full points, and 2 / (1 + points / 30).
weakness: The square of the least points in reach over its own.
my_hit: The share of its points that one attack of the agent takes.
my_rate, its_rate: The points a second that each takes from the other, over 15.
last_target: Whether the agent's last action aimed at it.
attackers: The count of the listed others that have it in range.
overkill: The share of its points that the others nearer than the agent take with one attack.
nearest: 1 / (1 + the others that are nearer to it than the agent).
crowd: The count of targets within 2 cells of it.
from_centre: Its distance from the centre of the side that opposes it.
range, speed, splashes, heals: The figures of its type.
"""
OTHER = _record("present dx dy distance gap life frailty range rate")
"""One of the nearest units of the side that is not the targets'.

Its columns are as a target's, with lengths in units of 4 cells. The `gap` is from its range to the
nearest listed target.
"""
MOVE = _record("possible danger gap")
"""One of the four moves, and what would hold after it.

The `danger` is the share of the agent's points that enemies would take in a second, and the `gap`
is the agent's to the nearest target.
"""
PAST_ACTION = _record("dx dy attack")
"""One of the agent's last actions: a move's direction in the present frame, or an attack."""
SELF = _record(
    """health shield frailty bulk rate period range speed splashes heals reach sight
    knows_place x y travel_x travel_y east_x east_y north_x north_y team_size enemy_team_size
    clock opening cooldown streak foes friends balance foes_x foes_y friends_x friends_y
    exposure weaker_friends danger"""
)
"""The agent itself.

health to sight: Its shares of health and shields, and the figures of its type.
knows_place, x, y: Its place from the map's centre, with the option `obs_own_pos`.
travel, cooldown, streak: The way that it has walked, the seconds until its weapon is ready, and its
    attacks in a row. All are reckoned from its own actions.
east, north: Those directions in its frame.
team_size, enemy_team_size: The scenario's counts.
clock, opening: The share of the time limit that is gone, and 1 / (1 + steps / 8).
foes, friends, balance: Each side's count and centre in sight, and which is the stronger.
exposure: How much nearer to the enemy it is than its friends.
weaker_friends: The share of its friends that have fewer points.
danger: As for a move, but where it stands.
"""
OBSERVATION = {
    "targets": (TARGETS, TARGET),
    "others": (OTHERS, OTHER),
    "moves": (len(MOVES), MOVE),
    "last_actions": (REMEMBERED, PAST_ACTION),
    "self": (1, SELF),
}
"""The count of entities and the record of each part of an observation."""
OBSERVATION_PARTS = tuple(
    Part(name, count, len(column_names(record))) for name, (count, record) in OBSERVATION.items()
)

FIGHTER = _record(
    """present type x y health shield cooldown points frailty bulk rate range speed splashes heals
    foe_distance gap targets danger friends from_centre"""
)
"""A unit in the state."""
TOTALS = _record(
    """clock time_left reward_left win_reward allies enemies ally_life enemy_life balance
    separation"""
)
"""The state's last part."""


def state_parts(allies: int, enemies: int) -> tuple[Part, ...]:
    """Returns the parts of the state of a battle with these counts."""
    size = len(column_names(FIGHTER))
    return (
        Part("allies", allies, size),
        Part("enemies", enemies, size),
        Part("totals", 1, len(column_names(TOTALS))),
    )


def read(observation: Array, part: str) -> Array:
    """Returns one part of [..., O] observations as [..., entities] records."""
    numbers = np.ascontiguousarray(split(observation, OBSERVATION_PARTS)[part], np.float32)
    return numbers.view(OBSERVATION[part][1])[..., 0]


def target_numbers(observation: Array) -> Array:
    """Returns each listed target's place on its own side, or -1, as [..., TARGETS]."""
    shown = read(observation, "targets")["number"]
    return np.where(shown > 0, np.rint(1 / shown.clip(1e-6)) - 1, -1).astype(int)
