"""The named battles: SMAC's 23 maps, SMACv2's 15 scenarios, and four more."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from coplay.battles.teams import DRAWN, Teams
from coplay.battles.units import TYPES, UnitName

Points = list[list[float]]
Start = Points | dict[UnitName, Points]
EnemyOrders = Literal["march", "hunt", "swarm", "none"]


class Setup(NamedTuple):
    """Where a battle is fought, and what the enemy is told. The fields are options."""

    ground: str | list[str]
    ally_start: Start
    enemy_start: Start
    enemy_orders: EnemyOrders
    enemy_goal: Points | None = None


FLAT = Setup("open", [[9, 16]], [[23, 16]], "hunt")
"""SMACv2's empty map, on which the real game plays the teams that SMAC has no map of."""
_BAND = Setup("band", [[9, 16]], [[23, 16]], "march")
_OPEN = _BAND._replace(ground="open")
_NORTH_EAST, _SOUTH_WEST = [[27.91, 28.24]], [[4.47, 4.33]]


class SmacMap(NamedTuple):
    allies: dict[UnitName, int]
    enemies: dict[UnitName, int]
    max_steps: int
    setup: Setup = _BAND


_2S3Z: dict[UnitName, int] = {"stalker": 2, "zealot": 3}
_3S5Z: dict[UnitName, int] = {"stalker": 3, "zealot": 5}
_1C3S5Z: dict[UnitName, int] = {"colossus": 1, "stalker": 3, "zealot": 5}
_MMM: dict[UnitName, int] = {"marine": 7, "marauder": 2, "medivac": 1}
_BANES: dict[UnitName, int] = {"zergling": 20, "baneling": 4}

SMAC_MAPS = {
    "3m": SmacMap({"marine": 3}, {"marine": 3}, 60),
    "8m": SmacMap({"marine": 8}, {"marine": 8}, 120),
    "25m": SmacMap({"marine": 25}, {"marine": 25}, 150),
    "5m_vs_6m": SmacMap({"marine": 5}, {"marine": 6}, 70),
    "8m_vs_9m": SmacMap({"marine": 8}, {"marine": 9}, 120),
    "10m_vs_11m": SmacMap({"marine": 10}, {"marine": 11}, 150),
    "27m_vs_30m": SmacMap({"marine": 27}, {"marine": 30}, 180),
    "MMM": SmacMap(_MMM, _MMM, 150),
    "MMM2": SmacMap(_MMM, {"marine": 8, "marauder": 3, "medivac": 1}, 180),
    "2s3z": SmacMap(_2S3Z, _2S3Z, 120),
    "3s5z": SmacMap(_3S5Z, _3S5Z, 150),
    "3s5z_vs_3s6z": SmacMap(_3S5Z, {"stalker": 3, "zealot": 6}, 170),
    "1c3s5z": SmacMap(_1C3S5Z, _1C3S5Z, 180),
    "3s_vs_3z": SmacMap({"stalker": 3}, {"zealot": 3}, 150, _OPEN),
    "3s_vs_4z": SmacMap({"stalker": 3}, {"zealot": 4}, 200, _OPEN),
    "3s_vs_5z": SmacMap({"stalker": 3}, {"zealot": 5}, 250, _OPEN),
    "2m_vs_1z": SmacMap(
        {"marine": 2},
        {"zealot": 1},
        150,
        Setup("octagon", [[13, 12], [19, 12]], [[16, 19]], "march", [[13, 12], [19, 12]]),
    ),
    "2s_vs_1sc": SmacMap(
        {"stalker": 2},
        {"spine_crawler": 1},
        300,
        Setup("pentagon", [[11.12, 10.34], [16.98, 10.37]], [[14, 20]], "none"),
    ),
    "6h_vs_8z": SmacMap(
        {"hydralisk": 6},
        {"zealot": 8},
        150,
        Setup("pit", [[14.6, 9.49]], [[14.41, 16.76]], "march"),
    ),
    "corridor": SmacMap(
        {"zealot": 6},
        {"zergling": 24},
        400,
        Setup("corridor", [[19.04, 19.12]], _NORTH_EAST, "march", _SOUTH_WEST),
    ),
    "so_many_baneling": SmacMap(
        {"zealot": 7},
        {"baneling": 32},
        100,
        Setup("ravine", [[11.47, 12.02]], _NORTH_EAST, "march", _SOUTH_WEST),
    ),
    "bane_vs_bane": SmacMap(
        _BANES,
        _BANES,
        200,
        Setup(
            "octagon",
            {"zergling": [[16, 11]], "baneling": [[16, 8]]},
            {"zergling": [[16, 21]], "baneling": [[16, 24]]},
            "march",
            [[16, 8]],
        ),
    ),
    "2c_vs_64zg": SmacMap(
        {"colossus": 2}, {"zergling": 64}, 400, Setup("plateau", [[16, 16]], [[16, 9]], "swarm")
    ),
}

_RACES: dict[str, dict[str, Any]] = {
    "protoss": {"unit_weights": {"stalker": 0.45, "zealot": 0.45, "colossus": 0.1}},
    "terran": {
        "unit_weights": {"marine": 0.45, "marauder": 0.45, "medivac": 0.1},
        "never_alone": ["medivac"],
    },
    "zerg": {
        "unit_weights": {"zergling": 0.45, "hydralisk": 0.45, "baneling": 0.1},
        "never_alone": ["baneling"],
    },
}
_SMACV2_SIZES = ((5, 5), (10, 10), (20, 20), (10, 11), (20, 23))


def _smac_options(it: SmacMap) -> dict[str, Any]:
    """The maps with a ground of their own keep it when a user changes the teams."""
    options = {"allies": it.allies, "enemies": it.enemies, "max_steps": it.max_steps}
    return options if it.setup in (_BAND, _OPEN) else options | it.setup._asdict()


def _marine_options(count: int, max_steps: int) -> dict[str, Any]:
    return {"allies": {"marine": count}, "enemies": {"marine": count}, "max_steps": max_steps}


def _smacv2_options(race: str, allies: int, enemies: int) -> dict[str, Any]:
    return {
        "allies": {DRAWN: allies},
        "enemies": {DRAWN: enemies},
        "max_steps": 200,
        "reflect_chance": 0.5,
        "use_unit_ranges": True,
        "obs_own_pos": True,
        **_RACES[race],
    }


SCENARIOS: dict[str, dict[str, Any]] = {
    **{name: _smac_options(it) for name, it in SMAC_MAPS.items()},
    "5m": _marine_options(5, 70),
    "10m": _marine_options(10, 150),
    "20m": _marine_options(20, 150),
    **{
        f"{race}_{allies}_vs_{enemies}": _smacv2_options(race, allies, enemies)
        for race in _RACES
        for allies, enemies in _SMACV2_SIZES
    },
    "skirmish": {
        "allies": {DRAWN: 8},
        "enemies": {DRAWN: 8},
        "max_steps": 200,
        "unit_weights": {name: 1.0 for name in TYPES if TYPES[name].speed}
        | {"marine": 2.0, "colossus": 0.6, "medivac": 0.6, "baneling": 0.6},
        "never_alone": ["baneling", "medivac"],
        "enemy_worth": 1.1,
    },
}
"""The default options of each scenario."""


def describe(options: Mapping[str, Any]) -> str:
    """Returns a scenario's teams in words."""
    teams = Teams.of(options)
    allies, enemies = (
        ", ".join(_counted(name, count) for name, count in team.items())
        for team in (teams.allies, teams.enemies)
    )
    text = f"{allies} a side" if allies == enemies else f"{allies} against {enemies}"
    if teams.weights:
        return f"{text}, each drawn from {', '.join(teams.weights)}"
    return text


def _counted(name: str, count: int) -> str:
    name = name.replace("_", " ")
    plural = "colossi" if name == "colossus" else f"{name}s"
    return f"{count} {name if count == 1 else plural}"
