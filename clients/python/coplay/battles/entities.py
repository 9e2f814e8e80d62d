"""The columns of `observation="entities"`, which are the same in every battle.

docs/guides/battles.md says what each means. A record has one float32 for each column.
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
OTHER = _record("present dx dy distance gap life frailty range rate")
MOVE = _record("possible danger gap")
PAST_ACTION = _record("dx dy attack")
SELF = _record(
    """health shield frailty bulk rate period range speed splashes heals reach sight
    knows_place x y travel_x travel_y east_x east_y north_x north_y team_size enemy_team_size
    clock opening cooldown streak foes friends balance foes_x foes_y friends_x friends_y
    exposure weaker_friends danger"""
)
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
