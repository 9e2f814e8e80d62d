"""The options that both engines take."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from coplay.battles.teams import DRAWN, Teams
from coplay.battles.units import MAP_SIZE, MARGIN, TYPES, UnitName
from coplay.hints import brief, suggest
from coplay.validation import Options
from coplay_server.envs.battle import grounds
from coplay_server.envs.battle.scenarios import FLAT, SMAC_MAPS, EnemyOrders, Points, Setup

MAX_UNITS = 128
MAX_STEPS = 10_000
_LEAST_CHANCE = 0.01
"""At least this share of the draws must be of types that may make up a team by themselves."""

_Team = dict[UnitName | Literal["unit"], Annotated[int, Field(ge=0, le=MAX_UNITS)]]
_Point = Annotated[
    list[Annotated[float, Field(ge=0, lt=MAP_SIZE)]], Field(min_length=2, max_length=2)
]
_Points = Annotated[list[_Point], Field(min_length=1, max_length=MAX_UNITS)]
_Start = _Points | dict[UnitName, _Points]


class BattleOptions(Options):
    allies: _Team
    """The agents' units: a count for each type, up to 128 in all. The types are marine, marauder,
    medivac, stalker, zealot, colossus, zergling, baneling, hydralisk and spine_crawler, or "unit"
    if `unit_weights` draws them."""
    enemies: _Team
    """The enemy's units, in the form of `allies`. A drawn enemy is a copy of the allies, and any
    extra units are drawn as a team of their own, unless `enemy_worth` is set."""
    max_steps: int = Field(150, ge=1, le=MAX_STEPS)
    """The time limit, in steps of half a game second, at which an episode is truncated."""
    opponent: Literal["scripted", "agents"] = "scripted"
    """Who plays the enemy: the map's script if "scripted", or with "agents" a second team of
    agents, called "enemies". The real game refuses "agents"."""

    ground: str | list[str] | None = None
    """The terrain: "open", "band", "octagon", "pentagon", "pit", "corridor", "ravine" or "plateau",
    or 32 strings of 32 cells, north first, where # is ground, ^ a cliff that only a colossus
    crosses, and . is closed to all but fliers. By default that of SMAC's map with these teams, or
    else "open"."""
    ally_start: _Start | None = None
    """A list of [x, y] points, in cells, to which the allies are dealt in turn, or such a list for
    each type. Each stands on the free ground nearest to its point, inside the playable area. By
    default as on SMAC's map with these teams, or else [9, 16]."""
    enemy_start: _Start | None = None
    """The enemies' start points, in the form of `ally_start`. By default as on SMAC's map with
    these teams, or else [23, 16]."""
    enemy_orders: EnemyOrders | None = None
    """What scripted enemies do: "march" to `enemy_goal` and fight on the way, "hunt" the nearest
    ally until it dies, "swarm" the allies and change targets as they go, or with "none" stand until
    provoked. By default as on SMAC's map with these teams, or else "hunt"."""
    enemy_goal: Annotated[list[_Point], Field(min_length=1, max_length=2)] | None = None
    """A list of one [x, y] point, in cells, that the enemies march to, or of two to draw it
    between. By default as on SMAC's map with these teams, or else the first ally's start."""

    unit_weights: dict[UnitName, Annotated[float, Field(ge=0, le=1e6)]] | None = None
    """The types that each "unit" is drawn from in each episode, with their relative chances."""
    never_alone: list[UnitName] = Field([], max_length=len(TYPES))
    """Types that may not make up a drawn team by themselves. Such a team is drawn again."""
    enemy_worth: float | None = Field(None, ge=0.1, le=10)
    """If set, each side is drawn by itself with up to three types, so that the enemies are worth
    this many times the allies. The first of up to 200 draws that is within 4% is taken, or else the
    closest."""
    reflect_chance: float | None = Field(None, ge=0, le=1)
    """If set, starts are drawn for each episode. With this chance the enemies mirror allies who are
    scattered over the west, and otherwise up to four groups of them surround the allies."""
    use_unit_ranges: bool = False
    """Whether each type has its own sight (8 to 11 cells) and reach for attacks (2 to 7), as in
    SMACv2. Otherwise all have SMAC's 9 and 6."""
    obs_own_pos: bool = False
    """Whether an agent observes its own position."""
    prob_obs_enemy: float = Field(1.0, ge=0, le=1)
    """The chance that an agent can see an enemy that another agent saw first. It is drawn once
    while that first agent lives, who can always see it."""
    action_mask: bool = True
    """Whether the mask forbids attacks on enemies out of reach. If not, such an attack gives no
    order, so the last one stands, as in SMACv2."""
    enemy_health: float = Field(1.0, ge=0.05, le=1)
    """The share of their health and shields with which the enemies start. The real game refuses
    less than 1."""

    actions: Literal["discrete", "polar"] = "discrete"
    """The actions: SMAC's "discrete" ones, or "polar", which is the chance to attack, an angle in
    radians, and a distance of up to 6 cells. A polar move goes to that point, and an attack hits
    the enemy in reach that is nearest to it."""
    observation: Literal["smac", "shared", "entities"] = "smac"
    """What agents see: "smac" is SMAC's observation, and "shared" adds each side's count, health
    and centre, and the agent's own place and cooldown. "entities" has the same shape on every map,
    and its own actions and state."""
    order: Literal["fixed", "nearest"] = "fixed"
    """How observations and attack actions list units: in a "fixed" order, or "nearest" first."""
    reward: Literal["smac", "global", "local"] = "smac"
    """The reward: "smac" pays for damage, kills and a win, and "global" is the enemies' mean loss
    of health and shields minus the allies'. "local" is that among each living agent's nearest
    units."""
    own_loss_weight: float = Field(1.0, ge=0, le=1e3)
    """In the global and local rewards, the weight of the allies' loss against the enemies'."""
    win_bonus: float = Field(0.0, ge=0, le=1e6)
    """In the global and local rewards, what every agent gets for a win."""
    approach_reward: float = Field(0.0, ge=0, le=1e3)
    """A training aid in the global and local rewards. An agent gets this for each cell that it
    moves towards the nearest enemy, until that is within 6 cells."""
    neighbours: int = Field(8, ge=1, le=2 * MAX_UNITS)
    """How many of the units nearest to an agent, itself included, its local reward counts."""
    local_losses: Literal["mean", "sum"] = "mean"
    """Whether the local reward takes the "mean" or the "sum" of each side's losses."""
    pay_regeneration: bool = False
    """Whether the "smac" reward takes the absolute value of the enemies' loss, and so pays when
    they recover. SMAC does that, and SMACv2 does not."""
    illegal_actions: Literal["refuse", "stop"] = "refuse"
    """Whether to "refuse" an illegal action, or to play "stop" and count it in `info`."""

    @property
    def teams(self) -> Teams:
        """The teams, without the types of which there are none."""
        allies = {name: count for name, count in self.allies.items() if count}
        enemies = {name: count for name, count in self.enemies.items() if count}
        return Teams(allies, enemies, self.unit_weights)

    @property
    def map_of_teams(self) -> str | None:
        """The name of SMAC's map with these teams, if there is one and starts are not drawn."""
        teams = self.teams
        for name, it in SMAC_MAPS.items():
            same = (it.allies, it.enemies) == (teams.allies, teams.enemies)
            if same and self.reflect_chance is None:
                return name
        return None

    @property
    def setup(self) -> Setup:
        """The ground, starts and orders. Any that is unset is the real game's for these teams."""
        name = self.map_of_teams
        usual = SMAC_MAPS[name].setup if name else FLAT
        given = {field: getattr(self, field) for field in Setup._fields}
        return usual._replace(**{key: value for key, value in given.items() if value is not None})

    @property
    def ground_rows(self) -> tuple[str, ...]:
        ground = self.setup.ground
        return grounds.GROUNDS[ground] if isinstance(ground, str) else tuple(ground)

    @property
    def flips(self) -> tuple[bool, bool]:
        """Whether the enemies' mirror image of the map flips x, and whether y.

        It flips each axis along which the sides' starts are at least a cell apart, or else x.
        """
        apart = np.mean(self.start_points(1), axis=0) - np.mean(self.start_points(0), axis=0)
        in_x, in_y = (bool(abs(distance) >= 1) for distance in apart)
        return in_x or not in_y, in_y

    @property
    def unused(self) -> dict[str, str]:
        """The options that differ from their defaults to no effect, each with what it needs."""
        needs: dict[str, str] = {}
        if self.reward == "smac":
            keys = ("own_loss_weight", "win_bonus", "approach_reward")
            needs |= dict.fromkeys(keys, "reward = 'global' or 'local'")
        else:
            needs["pay_regeneration"] = "reward = 'smac'"
        if self.reward != "local":
            needs |= dict.fromkeys(("neighbours", "local_losses"), "reward = 'local'")
        if self.opponent == "agents":
            needs |= dict.fromkeys(("enemy_orders", "enemy_goal"), "opponent = 'scripted'")
        if not self.unit_weights:
            needs["never_alone"] = "unit_weights"
        defaults = BattleOptions.model_fields
        return {key: it for key, it in needs.items() if getattr(self, key) != defaults[key].default}

    def as_seen_by(self, team: str) -> Self:
        """Returns the options whose rules a team follows: it is the allies, against a script."""
        allies, enemies, _ = self.teams.as_seen_by(team)
        return self.model_copy(
            update={"allies": allies, "enemies": enemies, "opponent": "scripted"}
        )

    def start_points(self, side: int) -> Points:
        """Returns the start of each ally (0) or enemy (1), in the order of their creation."""
        start = self.setup.enemy_start if side else self.setup.ally_start
        if isinstance(start, list):
            return [start[index % len(start)] for index in range(self.teams.sizes[side])]
        key = "enemy_start" if side else "ally_start"
        if self.unit_weights:
            raise ValueError(f"option {key!r} must be a list of points, as the types are drawn")
        names = self.teams.created(side)
        points = []
        for index, name in enumerate(names):
            if name not in start:
                raise ValueError(f"option {key!r} has no points for the type {name!r}")
            points.append(start[name][(index - names.index(name)) % len(start[name])])
        return points

    @model_validator(mode="before")
    @classmethod
    def _check_unit_names(cls, values: dict[str, Any]) -> dict[str, Any]:
        for key in ("allies", "enemies", "unit_weights", "ally_start", "enemy_start"):
            table = values.get(key)
            if not isinstance(table, dict):
                continue
            known = [*TYPES, DRAWN] if key in ("allies", "enemies") else list(TYPES)
            for name in table:
                if name not in known:
                    raise ValueError(
                        f"option {key!r} has the unknown unit {brief(name)}: "
                        f"{suggest(str(name), known)}"
                    )
        return values

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_teams()
        if self.unit_weights is not None:
            self._check_weights(self.unit_weights)
        elif self.enemy_worth is not None:
            raise ValueError("option 'enemy_worth' needs 'unit_weights', to draw the types from")
        if self.observation == "entities" and (self.actions, self.order) != ("discrete", "fixed"):
            raise ValueError(
                "observation 'entities' has its own actions and order, so it needs actions = "
                "'discrete' and order = 'fixed'"
            )
        self._check_ground()
        self._check_points()
        return self

    def _check_teams(self) -> None:
        for side, team in (("allies", self.teams.allies), ("enemies", self.teams.enemies)):
            count = sum(team.values())
            if count > MAX_UNITS:
                raise ValueError(f"option {side!r} has {count} units, but at most {MAX_UNITS} fit")
            if self.unit_weights is not None:
                if list(team) != [DRAWN]:
                    raise ValueError(
                        f"option {side!r} should be a count of {DRAWN!r} alone, "
                        "as 'unit_weights' draws the types"
                    )
            elif DRAWN in team:
                raise ValueError(f"option {side!r} has {DRAWN!r}, which needs 'unit_weights'")
            elif not any(TYPES[name].damage for name in team):
                raise ValueError(f"option {side!r} needs a unit with a weapon")

    def _check_weights(self, weights: dict[UnitName, float]) -> None:
        for name, weight in weights.items():
            if weight and not TYPES[name].damage and name not in self.never_alone:
                raise ValueError(f"option 'never_alone' must list {name!r}, which has no weapon")
        enough = sum(weight for name, weight in weights.items() if name not in self.never_alone)
        if not enough or enough < _LEAST_CHANCE * sum(weights.values()):
            raise ValueError(
                f"option 'unit_weights' must give at least {_LEAST_CHANCE:.0%} of its weight "
                "to types that 'never_alone' does not list"
            )

    def _check_ground(self) -> None:
        ground = self.setup.ground
        if isinstance(ground, str):
            if ground not in grounds.GROUNDS:
                raise ValueError(
                    f"unknown ground {brief(ground)}: {suggest(ground, grounds.GROUNDS)}"
                )
            return
        if len(ground) != MAP_SIZE:
            raise ValueError(f"option 'ground' has {len(ground)} rows, but needs {MAP_SIZE}")
        marks = {grounds.WALKABLE, grounds.CLIFF, grounds.CLOSED}
        for number, row in enumerate(ground):
            if len(row) != MAP_SIZE or not set(row) <= marks:
                raise ValueError(
                    f"row {number} of option 'ground' is {brief(row)}, "
                    f"but needs {MAP_SIZE} cells, each one of {sorted(marks)}"
                )

    def _check_points(self) -> None:
        if self.reflect_chance is not None:
            if self.setup.ground != "open" or self.ally_start or self.enemy_start:
                raise ValueError(
                    "option 'reflect_chance' draws the starts on the ground 'open', so it cannot "
                    "go with another 'ground', or with 'ally_start' or 'enemy_start'"
                )
            if self.setup.enemy_orders == "march" and not self.enemy_goal:
                raise ValueError("with drawn starts, a march needs the option 'enemy_goal'")
        if self.enemy_goal and self.setup.enemy_orders != "march" and not self.enemy_orders:
            raise ValueError("option 'enemy_goal' needs 'enemy_orders' to be 'march'")
        walkable = grounds.cells(self.ground_rows, grounds.WALKABLE)
        named = {"ally_start": self.start_points(0), "enemy_start": self.start_points(1)}
        for key, points in named.items():
            for x, y in points:
                # A start on the map's closed margin stands for the nearest playable cell.
                inner = np.clip([x, y], MARGIN, MAP_SIZE - MARGIN - 1).astype(int)
                if not (walkable[int(x), int(y)] or walkable[tuple(inner)]):
                    raise ValueError(
                        f"the start ({x:g}, {y:g}) is not on walkable ground: set {key!r}"
                    )
