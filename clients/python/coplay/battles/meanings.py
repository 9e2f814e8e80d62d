"""What the columns of a battle's observations mean, and what its actions aim at."""

from collections.abc import Mapping
from typing import Any

from coplay.battles import entities
from coplay.battles.teams import ALLIES, Teams
from coplay.battles.units import FIRST_ATTACK, TYPES
from coplay.specs import Aim, Meaning

_MOVES = ("north", "south", "east", "west")
_PLACE = ("distance", "dx", "dy")
_OF_ENTITIES = Meaning(
    columns={
        part: entities.column_names(record) for part, (_, record) in entities.OBSERVATION.items()
    },
    choices=("no-op", "stop", *entities.MOVES),
    aims=(Aim("target", FIRST_ATTACK, "targets"),),
    limiting_options=("prob_obs_enemy", "action_mask"),
    observation_sets=("targets", "others"),
    state_sets=("allies", "enemies"),
)


def meaning_of(options: Mapping[str, Any], team: str = ALLIES) -> Meaning:
    """Returns the meaning for one team of a battle that has these options."""
    if options.get("observation") == "entities":
        return _OF_ENTITIES
    teams = Teams.of(options).as_seen_by(team)
    ours, theirs = (tuple(f"is {name}" for name in teams.one_hot(side)) for side in (0, 1))
    our_vitals, their_vitals = (
        ("health", "shield") if teams.has_shields(side) else ("health",) for side in (0, 1)
    )
    is_shared, is_polar = options.get("observation") == "shared", options.get("actions") == "polar"
    own = ("centred x", "centred y", "cooldown") if is_shared else ()
    position = ("x", "y") if options.get("obs_own_pos") else ()
    summary = {"summary": ("alive", "health", "centred x", "centred y")} if is_shared else {}
    heals = [
        Aim("heal", FIRST_ATTACK, "allies", True, "self", f"is {name}")
        for name in teams.possible_types(0)
        if TYPES[name].healing
    ]
    return Meaning(
        columns={
            **summary,
            "moves": _MOVES,
            "enemies": ("in reach", *_PLACE, *their_vitals, *theirs),
            "allies": ("visible", *_PLACE, *our_vitals, *ours),
            "self": (*own, *our_vitals, *position, *ours),
        },
        choices=() if is_polar else ("no-op", "stop", *_MOVES),
        aims=() if is_polar else (Aim("attack", FIRST_ATTACK, "enemies"), *heals),
        action_columns=("attack", "angle", "distance") if is_polar else (),
        # An offset is a share of the agent's sight, which `use_unit_ranges` changes.
        defining_options=("order", "use_unit_ranges"),
        limiting_options=("prob_obs_enemy",) if is_polar else ("prob_obs_enemy", "action_mask"),
    )
