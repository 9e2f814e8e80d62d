"""The `sc2-*` environments: a game for each copy, all stepped at once."""

import dataclasses
import logging
import socket
import weakref
from collections.abc import Mapping, MutableMapping
from typing import ClassVar

import numpy as np
from pydantic import Field, field_validator

from coplay.battles.units import NAMES, STOCK, name_of
from coplay.errors import PreconditionError, ServerError
from coplay.specs import Spec
from coplay.steps import Actions
from coplay.tensors import Array
from coplay_server.envs.base import Outcome, Slot
from coplay_server.envs.battle.environment import Battle
from coplay_server.envs.battle.options import BattleOptions
from coplay_server.envs.battle.scenarios import FLAT, SMAC_MAPS
from coplay_server.envs.kernels import uniform
from coplay_server.envs.sc2 import installation
from coplay_server.envs.sc2.game import Game, Recruit, Start
from coplay_server.envs.workers import Worker, WorkerError

_ATTEMPTS = 3
_SUGGESTED_COPIES = 4
MAP_INFOS = ("playable_left", "playable_bottom", "playable_right", "playable_top", "odd_cells")
"""What `report_map` adds: the playable area, and the cells walkable in only one of the engines."""
_NO_MAP = (
    "the game has no map for these options. It can play SMAC's maps as they are, and other teams "
    "without spine crawlers on the ground 'open' with the enemy_orders 'hunt'"
)
_log = logging.getLogger(__name__)


class RealBattleOptions(BattleOptions):
    step_seconds: float = Field(10.0, gt=0, le=1000)
    """The seconds that a step may take before the game counts as hung, and is started again."""
    launch_seconds: float = Field(120.0, gt=0, le=1000)
    """The seconds that the game may take to start, or to load a map, before it counts as hung."""
    report_map: bool = False
    """Whether `info` also has the edges of the game's playable area, and the count of cells that
    are walkable in only one of the game and the built-in engine."""

    @field_validator("opponent")
    @classmethod
    def _is_scripted(cls, opponent: str) -> str:
        if opponent == "agents":
            raise ValueError(
                "the real game cannot play opponent='agents', as its maps script the enemy: "
                "use the built-in battle-* of the same name"
            )
        return opponent

    @field_validator("enemy_health")
    @classmethod
    def _is_full(cls, share: float) -> float:
        if share < 1:
            raise ValueError("the real game cannot play an enemy_health below 1")
        return share

    @property
    def map_name(self) -> str | None:
        """The map on which the game plays this battle, if it has one."""
        name, setup = self.map_of_teams, self.setup
        if name and setup == SMAC_MAPS[name].setup:
            return name
        # A spine crawler needs creep, which the flat map lacks.
        types = self.teams.possible_types(0) + self.teams.possible_types(1)
        is_flat = (setup.ground, setup.enemy_orders) == (FLAT.ground, FLAT.enemy_orders)
        return installation.FLAT_MAP if is_flat and "spine_crawler" not in types else None


class _Port:
    """A free port that no other game of this server gets while this object lives."""

    _taken: ClassVar[MutableMapping[int, "_Port"]] = weakref.WeakValueDictionary()

    def __init__(self) -> None:
        while True:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                self.number: int = probe.getsockname()[1]
                if self._taken.setdefault(self.number, self) is self:
                    return


class RealBattle(Battle[RealBattleOptions]):
    options_type = RealBattleOptions
    version = 3

    def __init__(self, options: RealBattleOptions, spec: Spec, memory: Mapping[str, Array]) -> None:
        super().__init__(options, spec, memory)
        self._games: dict[int, Worker] = {}
        self._ports: dict[int, _Port] = {}
        self._closed = False
        self._assumed_walkable = self.walkable.copy()
        self._playable_area = (0, 0, 0, 0)

    @classmethod
    def describe(cls, options: RealBattleOptions) -> Spec:
        spec, map_name = super().describe(options), options.map_name
        infos = dict(spec.infos)
        if options.report_map:
            infos.update(dict.fromkeys(MAP_INFOS, "last"))
        return dataclasses.replace(
            spec,
            infos=infos,
            deterministic=False,
            snapshots=False,
            replays=True,
            suggested_copies=_SUGGESTED_COPIES,
            unavailable=installation.missing(map_name) if map_name else _NO_MAP,
            fingerprint=f"sc2-{installation.build()}",
        )

    @classmethod
    def slots(cls, options: RealBattleOptions) -> dict[str, Slot]:
        # A reset with a seed clears it, like all memory.
        return super().slots(options) | {"seeded": Slot("u1")}

    @classmethod
    def processes(cls, options: RealBattleOptions, num_envs: int) -> int:
        return num_envs

    def spawn(self, rows: Array) -> None:
        self.deal(rows)
        failures = dict.fromkeys(rows.tolist(), "")
        for _ in range(_ATTEMPTS):
            if self._closed:
                raise PreconditionError("the simulator was closed")
            failures = self._begin(list(failures))
            if not failures:
                return
        raise ServerError(
            f"StarCraft II failed to start an episode {_ATTEMPTS} times: {failures.popitem()[1]}"
        )

    def advance(self, rows: Array, actions: Actions, outcome: Outcome) -> None:
        super().advance(rows, actions, outcome)
        if self.options.report_map:
            odd_cells = np.count_nonzero(self.walkable != self._assumed_walkable)
            for key, value in zip(MAP_INFOS, (*self._playable_area, odd_cells), strict=True):
                outcome.info[key][rows] = value

    def fight(self, rows: Array, given: Array, lost: Array) -> None:
        playing = {row: self._games[row] for row in rows.tolist() if row in self._games}
        for row, game in playing.items():
            game.send("play", given[row])
        lost[rows] = True
        for row, game in playing.items():
            try:
                self.units[row], self.memory["struck"][row] = game.receive(
                    self.options.step_seconds
                )
                lost[row] = False
            except WorkerError as error:
                self._drop(row, error)

    def replay(self, row: int) -> bytes:
        game = self._games.get(row)
        if game is None:
            raise PreconditionError(f"copy {row} has no game yet: reset it first")
        game.send("replay")
        try:
            return bytes(game.receive(self.options.launch_seconds))
        except WorkerError as error:
            raise PreconditionError(f"the game is gone: {self._drop(row, error)}") from None

    def close(self) -> None:
        self._closed = True
        for game in list(self._games.values()):
            game.close()

    def _begin(self, rows: list[int]) -> dict[int, str]:
        """Starts an episode in each copy, launching its game if need be. Returns the failures."""
        failures, options, seeded = {}, self.options, self.memory["seeded"]
        launched = [row for row in rows if row not in self._games]
        for row in launched:
            self._ports[row] = port = _Port()
            variables = {"SC2PATH": str(installation.root())}
            self._games[row] = Worker(Game, options.map_name, port.number, environment=variables)
        for row in launched:
            try:
                self._games[row].receive(options.launch_seconds)
            except WorkerError as error:
                failures[row] = self._drop(row, error)
        running = [row for row in rows if row not in failures]
        for row in running:
            seed = int(uniform(self.memory["rng"], row, 0.0, 2.0**32))
            self._games[row].send("begin", *self._recruits(row), seed, not seeded[row])
        for row in running:
            try:
                start: Start = self._games[row].receive(options.launch_seconds)
            except WorkerError as error:
                failures[row] = self._drop(row, error)
            else:
                self.units[row] = start.units
                self.walkable[:], self._playable_area = start.map
                self.types[row, : self.allies].sort()
                self.types[row, self.allies :] = [STOCK + NAMES.index(it) for it in start.enemies]
                seeded[row] = True
        return failures

    def _recruits(self, row: int) -> tuple[list[Recruit], list[Recruit]]:
        """Returns the allies and the enemies that were dealt to a copy."""
        recruits = [
            Recruit(name_of(kind), float(unit["x"]), float(unit["y"]))
            for kind, unit in zip(self.types[row], self.units[row], strict=True)
        ]
        return recruits[: self.allies], recruits[self.allies :]

    def _drop(self, row: int, error: WorkerError) -> str:
        """Forgets a game that failed, and returns the last line of why."""
        _log.warning("the game of copy %d failed: %s", row, error)
        del self._games[row]
        return str(error).splitlines()[-1]
