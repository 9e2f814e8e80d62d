"""Turns SMACv2's `capability_config` into the options of a battle."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from coplay.battles.teams import DRAWN, RACES
from coplay.errors import InvalidArgumentError
from coplay.hints import brief, suggest
from coplay.validation import Options, validate

SMACV2_MAPS = {f"10gen_{race}": race for race in sorted(RACES)}
"""SMACv2 has a map for each race."""
_FIXED_STARTS = {"reflect_chance": None, "ally_start": [[8, 16]], "enemy_start": [[24, 16]]}


class _Distribution(Options):
    # SMACv2's wrapper writes these three into the tables that it is given, and ignores theirs.
    env_key: str | None = None
    n_units: int | None = None
    n_enemies: int | None = None


class _TeamGen(_Distribution):
    dist_type: Literal["weighted_teams"]
    """How the teams are drawn. Only SMACv2's draw by weights is supported."""
    unit_types: list[str]
    """The types that may be drawn, which must be of the map's race."""
    weights: list[float]
    """The chance of each of the `unit_types`, in the same order."""
    exception_unit_types: list[str] = Field([])
    """The types of which a team may not consist alone, such as medivacs."""
    observe: Literal[True] = True
    """Whether agents observe the types, which they always do here."""


class _StartPositions(_Distribution):
    dist_type: Literal["surrounded_and_reflect", "surrounded", "reflect_position"]
    """Whether the allies start surrounded, opposite the enemy, or either way by chance."""
    p: float = Field(default=0.5, ge=0, le=1)
    """With "surrounded_and_reflect", the chance that the teams start opposite each other."""
    map_x: Literal[32] = 32
    """The map's width in cells."""
    map_y: Literal[32] = 32
    """The map's height in cells."""


class _Capabilities(Options):
    n_units: int = Field(ge=1)
    """The number of allies."""
    n_enemies: int = Field(ge=1)
    """The number of enemies."""
    team_gen: _TeamGen
    """How the units' types are drawn for each episode."""
    start_positions: _StartPositions = _StartPositions(dist_type="surrounded")
    """How their places are drawn. Without it, the teams start at fixed places."""


def scenario_of(map_name: str, config: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Returns the scenario and the options that play one of SMACv2's maps under a config."""
    if map_name not in SMACV2_MAPS:
        raise InvalidArgumentError(
            f"capability_config needs one of the maps {list(SMACV2_MAPS)}, not {brief(map_name)}"
        )
    checked = validate(_Capabilities, _plain(config), noun="key", prefix="capability_config.")
    teams, race = checked.team_gen, SMACV2_MAPS[map_name]
    units = RACES[race]
    for name in [*teams.unit_types, *teams.exception_unit_types]:
        if name not in units:
            raise InvalidArgumentError(
                f"{map_name} has no unit {brief(name)}: {suggest(name, units)}"
            )
    if len(teams.weights) != len(teams.unit_types):
        raise InvalidArgumentError("capability_config.team_gen needs a weight for each unit type")
    # All of the race's types keep their column in the one-hot.
    weights: dict[str, float] = dict.fromkeys(units, 0.0)
    for name, weight in zip(teams.unit_types, teams.weights, strict=True):
        weights[name] += weight
    options: dict[str, Any] = {
        "allies": {DRAWN: checked.n_units},
        "enemies": {DRAWN: checked.n_enemies},
        "unit_weights": weights,
        "never_alone": teams.exception_unit_types,
        "use_unit_ranges": False,
        "obs_own_pos": False,
    }
    starts = checked.start_positions
    if "start_positions" not in config:
        options |= _FIXED_STARTS
    else:
        chances = {"surrounded_and_reflect": starts.p, "surrounded": 0.0, "reflect_position": 1.0}
        options["reflect_chance"] = chances[starts.dist_type]
    return f"{race}_5_vs_5", options


def _plain(value: Any) -> Any:
    """Returns a config as dicts and lists. Trainers also hold them in tuples and sets."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return list(value) if isinstance(value, list | tuple | set) else value
