"""Reads recordings of the real game into one form. docs/findings/battles.md gives their formats."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from coplay.battles.state import read_sides
from coplay.battles.units import (
    DIRECTIONS,
    FIRST_ATTACK,
    FIRST_MOVE,
    LOOPS_A_SECOND,
    LOOPS_A_STEP,
    MOVE_DISTANCE,
)
from coplay.tensors import Array
from coplay_server.envs.battle.environment import Battle
from coplay_server.envs.battle.rules.records import ATTACK, HEAL, MOVE, ORDER, STOP
from coplay_server.envs.battle.scenarios import SMAC_MAPS

_KINDS = {"stop": STOP, "move": MOVE, "attack": ATTACK}


@dataclass
class Recording:
    """E episodes of up to T steps, with U units. What was not recorded is NaN, or else -1.

    A unit's figures at the index t are those from before step t.
    """

    lengths: Array
    """[E]: the steps of each episode."""
    types: Array
    """[E, U]: each unit's type, as the engine numbers them."""
    orders: Array
    """[E, T, U]: the ORDER that each unit was given."""
    places: Array
    """[E, T + 1, U, 2]: its x and y."""
    life: Array
    """[E, T + 1, U]: its health and shields."""
    shots: Array
    """[E, T, U]: 1 if it fired in a step, and 0 if not."""
    deaths: Array
    """[E, U]: the step in which it died, or T if it lived."""
    killers: Array
    """[E, U]: the unit that killed it."""

    @classmethod
    def blank(cls, lengths: Array, types: Array) -> "Recording":
        episodes, steps, units = len(lengths), int(lengths.max()), types.shape[-1]
        return cls(
            lengths=lengths,
            types=np.broadcast_to(types, (episodes, units)).copy(),
            orders=np.zeros((episodes, steps, units), ORDER),
            places=np.full((episodes, steps + 1, units, 2), np.nan),
            life=np.full((episodes, steps + 1, units), np.nan),
            shots=np.full((episodes, steps, units), np.nan),
            deaths=np.full((episodes, units), steps),
            killers=np.full((episodes, units), -1),
        )


def replay_files(folder: Path) -> Iterator[tuple[str, list[Path]]]:
    """Yields each map that has replays, with their files, which are named MAP_ANYTHING.json."""
    by_map: dict[str, list[Path]] = {}
    for path in sorted(folder.glob("replays/*.json")):
        name = max((name for name in SMAC_MAPS if path.stem.startswith(f"{name}_")), key=len)
        by_map.setdefault(name, []).append(path)
    yield from by_map.items()


def read_replays(paths: list[Path], battle: Battle[Any]) -> Recording:
    """Reads replays, whose units are in the order of their creation, as those of `battle` are."""
    episodes = [it for path in paths for it in json.loads(path.read_text())["episodes"]]
    lengths = np.array([it["orders"][-1][0] // LOOPS_A_STEP + 1 for it in episodes])
    recording = Recording.blank(lengths, battle.types[0])
    stats = battle.stats[battle.types[0]]
    for row, episode in enumerate(episodes):
        orders, places = recording.orders[row], recording.places[row]
        for loop, unit, kind, target, x, y in episode["orders"]:
            heals = kind == "attack" and stats["healing"][unit]
            orders[loop // LOOPS_A_STEP, unit] = HEAL if heals else _KINDS[kind], target, x, y
            if kind == "attack":
                places[loop // LOOPS_A_STEP, target] = x, y
        for unit in range(battle.allies):
            birth = np.add(episode["units"][unit][2:], 0.5)
            _locate_mover(orders[:, unit], birth, stats["speed"][unit], places[:, unit])
        for loop, unit, killer, *_ in episode["deaths"]:
            step = (loop - 1) // LOOPS_A_STEP
            if killer >= 0 and step < lengths[row]:
                recording.deaths[row, unit], recording.killers[row, unit] = step, killer
                recording.life[row, step + 1, unit] = 0
    return recording


def _locate_mover(orders: Array, birth: Array, speed: float, places: Array) -> None:
    """Fills in where a unit stood when it was told to move.

    A replay has the goal of a move but not its direction, which leaves four places. The Viterbi
    algorithm picks the sequence of them that best follows from the unit's own moves.
    """
    steps = np.flatnonzero(orders["kind"] == MOVE)
    stride = speed * LOOPS_A_STEP / LOOPS_A_SECOND
    goals = np.stack([orders["x"][steps], orders["y"][steps]], axis=-1)
    candidates = goals[:, None] - MOVE_DISTANCE * np.array(DIRECTIONS)
    expected, expected_at, costs, parents = birth[None], 0, np.zeros(1), []
    for step, here in zip(steps.tolist(), candidates, strict=True):
        distances = np.linalg.norm(here[:, None] - expected, axis=-1)
        too_far = np.maximum(distances - stride * (step - expected_at), 0)
        totals = costs + too_far + distances / 10
        parents.append(totals.argmin(axis=1))
        costs = totals.min(axis=1)
        expected, expected_at = here + stride * np.array(DIRECTIONS), step + 1
    choice = int(costs.argmin())
    for index in reversed(range(len(steps))):
        places[steps[index]] = candidates[index, choice]
        choice = int(parents[index][choice])


def read_episodes(path: Path, battle: Battle[Any]) -> Recording:
    """Reads a file of SMAC's states and actions."""
    with np.load(path) as file:
        state, actions, filled = (file[key] for key in ("state", "action", "filled"))
    episodes, steps = state.shape[:2]
    allies, enemies = read_sides(battle.spec, state.reshape(episodes * steps, -1))
    alive, types, places, health, shield, cooldown = (
        np.concatenate(pair, axis=1).reshape(episodes, steps, -1, *pair[0].shape[2:])
        for pair in zip(allies, enemies, strict=True)
    )
    recording = Recording.blank(
        filled.reshape(episodes, -1).sum(axis=1).astype(int) - 1, types[:, 0]
    )
    longest = recording.orders.shape[1]
    played = (np.arange(steps) <= recording.lengths[:, None])[..., None]
    recording.places[:] = np.where((played & alive)[..., None], places, np.nan)[:, : longest + 1]
    recording.life[:] = np.where(played & alive, health + shield, np.nan)[:, : longest + 1]
    rows, died_in, units = np.nonzero(played[:, 1:] & alive[:, :-1] & ~alive[:, 1:])
    recording.deaths[rows, units], recording.life[rows, died_in + 1, units] = died_in, 0

    agents = slice(battle.allies)
    fired = cooldown[:, 1:] > np.maximum(cooldown[:, :-1] - LOOPS_A_STEP, 0) + 0.01
    shots = np.where(played[:, 1:] & alive[:, 1:], fired, np.nan)
    recording.shots[..., agents] = shots[:, :longest, agents]

    actions = actions.reshape(episodes, steps, -1)[:, :longest].astype(int)
    healer = battle.stats["healing"][recording.types[:, None, agents]] > 0
    orders = recording.orders[..., agents]
    orders["kind"] = np.select(
        [actions >= FIRST_ATTACK, actions >= FIRST_MOVE],
        [np.where(healer, HEAL, ATTACK), MOVE],
        STOP,
    )
    orders["target"] = actions - FIRST_ATTACK + np.where(healer, 0, battle.allies)
    directions = np.take(DIRECTIONS, actions - FIRST_MOVE, axis=0, mode="clip")
    goals = places[:, :longest, agents] + MOVE_DISTANCE * directions
    orders["x"], orders["y"] = goals[..., 0], goals[..., 1]
    return recording
