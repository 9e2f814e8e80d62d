"""Replays the orders of a recording on the engine, and measures how far the two differ.

Small errors grow until orders stop making sense, so the replay is guided. Before each step, every
unit whose place was recorded is put there, and each unit dies in the step in which it did in the
game. Targets, cooldowns and damage are left to the engine.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.optimize import linear_sum_assignment

from battle_recordings import Recording
from coplay.tensors import Array
from coplay_server.envs.battle.options import BattleOptions
from coplay_server.envs.battle.simulated import SimulatedBattle
from coplay_server.envs.registry import ENVIRONMENTS
from coplay_server.simulation.catalog import draft

_LOAN_SHARE = 0.6
"""A unit that must outlive a step begins it with at least this share of its health, on loan."""


class UnsortedBattle(SimulatedBattle):
    """A battle whose units stay in the order of their creation, as those of a replay do."""

    def sort_agents(self, rows: Array) -> None:
        pass

    def shuffle_enemies(self, rows: Array) -> None:
        pass


class Replayed(NamedTuple):
    """What the engine made of a Recording, in the shapes of that."""

    places: Array
    life: Array
    """This goes below 0 for a unit that the engine would have killed by now."""
    struck: Array
    """[E, T, U]: whom each unit attacked or healed, or -1."""


def start_battle(name: str, copies: int, seed: int = 0) -> UnsortedBattle:
    blueprint = draft(ENVIRONMENTS, f"battle-{name}", {})
    slots = blueprint.slots.items()
    memory = {key: np.zeros((copies, *slot.shape), slot.dtype) for key, slot in slots}
    battle = UnsortedBattle(cast(BattleOptions, blueprint.options), blueprint.spec, memory)
    battle.seed(np.arange(copies), seed, 0)
    battle.restart(np.arange(copies))
    return battle


def replay(recording: Recording, battle: UnsortedBattle) -> Replayed:
    """Plays each episode of a recording in one copy of a battle that has just started.

    Episodes of SMAC's states have every place from the start, and list their units as SMAC does.
    """
    units, lost = battle.units, np.zeros(len(recording.lengths), bool)
    if not np.isnan(recording.places[:, 0]).any():
        _list_as_recorded(recording, battle)
    out = Replayed(
        places=np.full_like(recording.places, np.nan),
        life=np.full_like(recording.life, np.nan),
        struck=np.full(recording.shots.shape, -1),
    )
    least_health = _LOAN_SHARE * battle.stats["max_health"][battle.types]
    health = units["health"].astype(float)
    for step in range(recording.orders.shape[1]):
        for axis, recorded in zip("xy", np.moveaxis(recording.places[:, step], -1, 0), strict=True):
            np.copyto(units[axis], recorded, "same_kind", where=~np.isnan(recorded))
        lent = np.maximum(health, np.where(recording.deaths > step, least_health, 0.01))
        units["health"] = before = np.where(recording.deaths < step, 0, lent)
        rows = np.flatnonzero(step < recording.lengths)
        battle.fight(rows, recording.orders[:, step].copy(), lost)
        health[rows] += (units["health"] - before)[rows]
        out.places[rows, step + 1] = np.stack([units["x"], units["y"]], axis=-1)[rows]
        out.life[rows, step + 1] = (health + units["shield"])[rows]
        out.struck[rows, step] = battle.memory["struck"][rows]
    return out


def _list_as_recorded(recording: Recording, battle: UnsortedBattle) -> None:
    """Gives each place in the list of units to the new unit that stands nearest to that one."""
    for row, recorded in enumerate(recording.places[:, 0]):
        places = np.stack([battle.units["x"][row], battle.units["y"][row]], axis=-1)
        distances = np.linalg.norm(recorded[:, None] - places, axis=-1)
        other_type = recording.types[row, :, None] != battle.types[row]
        _, order = linear_sum_assignment(distances + 100 * other_type)
        for array in (battle.units, battle.types, *battle.engine_memory):
            array[row] = array[row, order]


def compare(name: str, recording: Recording, seed: int) -> Iterator[dict[str, Any]]:
    """Replays a recording twice, and yields the differences for the allies and for the enemies.

    An error is the mean distance of a replay from the recording, and a spread is that of one replay
    from the other. A perfect engine's error would be no more than its spread. A figure is NaN if
    the recording has nothing to compare with.
    """
    battles = [start_battle(name, len(recording.lengths), seed + run) for run in range(2)]
    replayed, again = (replay(recording, battle) for battle in battles)
    stats, allies = battles[0].stats[battles[0].types], battles[0].allies
    full_life = (stats["max_health"] + stats["max_shield"])[:, None]
    has_place, has_life = ~np.isnan(recording.places[..., 0]), ~np.isnan(recording.life)
    figures = {
        "place_error": np.linalg.norm(replayed.places - recording.places, axis=-1),
        "place_spread": _where(has_place, np.linalg.norm(replayed.places - again.places, axis=-1)),
        "life_error": np.abs(replayed.life - recording.life) / full_life,
        "life_spread": _where(has_life, np.abs(replayed.life - again.life) / full_life),
        "shots": _where(~np.isnan(recording.shots), replayed.struck >= 0),
        "recorded_shots": recording.shots,
        "damage_at_death": _where(recording.life == 0, 1 - replayed.life / full_life),
        "same_killer": _has_the_same_killer(recording, replayed),
    }
    for side, units in (("allies", slice(allies)), ("enemies", slice(allies, None))):
        yield {"side": side} | {key: _mean(values[..., units]) for key, values in figures.items()}


def _has_the_same_killer(recording: Recording, replayed: Replayed) -> Array:
    """Says, as [E, U], whether a unit's recorded killer was attacking it here when it died.

    It was if that unit was its last victim in that step, or in the one before, as a shot may fly.
    """
    struck = replayed.struck
    steps = np.where(struck >= 0, np.arange(struck.shape[1])[:, None], 0)
    last_victims = np.take_along_axis(struck, np.maximum.accumulate(steps, axis=1), axis=1)
    rows, victims = np.nonzero(recording.killers >= 0)
    killers, died_in = recording.killers[rows, victims], recording.deaths[rows, victims]
    recent = last_victims[rows, [died_in, np.maximum(died_in - 1, 0)], killers]
    agrees = np.full(recording.killers.shape, np.nan)
    agrees[rows, victims] = (recent == victims).any(axis=0)
    return agrees


def _where(is_known: Array, values: Array) -> Array:
    return np.where(is_known, values, np.nan)


def _mean(values: Array) -> float:
    known = values[~np.isnan(values)]
    return round(float(known.mean()), 3) if len(known) else np.nan
