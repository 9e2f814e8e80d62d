"""Plays a battle in this process, with its units wherever a test puts them."""

import numpy as np

from coplay.steps import Actions
from coplay_server.envs.base import Outcome
from coplay_server.envs.battle.rules.records import ORDER
from coplay_server.envs.registry import ENVIRONMENTS
from coplay_server.simulation.catalog import draft

STOP, NORTH, SOUTH, EAST, WEST, ATTACK = range(1, 7)
MARCH = {"ground": "band", "enemy_orders": "march"}
NEVER = 1000
"""A time, in loops, that no test reaches."""


def started(scenario, copies=1, seed=0, *, shuffled=True, **options):
    """Returns the environment itself, at the start of an episode.

    Unless they are `shuffled`, opponents are listed in the order of their creation.
    """
    blueprint = draft(ENVIRONMENTS, f"battle-{scenario}", options)
    memory = {
        name: np.zeros((copies, *slot.shape), slot.dtype) for name, slot in blueprint.slots.items()
    }
    env = blueprint.kind(blueprint.options, blueprint.spec, memory)
    if not shuffled:
        env.shuffle_enemies = lambda rows: None
    env.seed(np.arange(copies), seed, 0)
    env.restart(np.arange(copies))
    return env


def arena(allies, enemies, places=None, copies=1, *, staggered=False, **options):
    """Starts these teams at these places, allies first, in the open and with no enemy orders.

    Enemies are in the order of creation. Unless `staggered`, all scan in each step's first loop.
    """
    usual = {"ground": "open", "enemy_orders": "none", "max_steps": 1000, "shuffled": False}
    starts = {"ally_start": [[9, 16]], "enemy_start": [[23, 16]]}
    env = started("3m", copies, allies=allies, enemies=enemies, **usual | starts | options)
    if places:
        env.units["x"], env.units["y"] = np.transpose(places)
    if not staggered:
        env.engine_memory.clocks["scan_at"] = 0
    return env


def pacify(env):
    """Keeps the enemies from scanning and from attacking, and returns the environment."""
    env.engine_memory.clocks["scan_at"][:, env.allies :] = NEVER
    env.units["cooldown"][:, env.allies :] = NEVER
    return env


def command(env, orders, steps=1):
    """Gives the engine a (kind, target, x, y) for some units by number, as no action could."""
    given = np.zeros(env.units.shape, ORDER)
    for unit, order in orders.items():
        given[:, unit] = order
    for _ in range(steps):
        env.fight(np.arange(len(given)), given, None)


def play(env, actions, steps=1):
    """Gives every copy these actions, whatever the mask says. Returns the last outcome."""
    copies = len(env.units)
    given = np.array([actions] * copies)
    chosen = Actions(None, given.astype("f4")) if given.ndim == 3 else Actions(given.astype("i4"))
    for _ in range(steps):
        outcome = Outcome.zeros(env.spec, copies)
        env.advance(np.arange(copies), chosen, outcome)
    return outcome


def play_randomly(env, rng):
    """Plays a step of random legal actions, and restarts the copies whose episode ends."""
    rows = np.arange(len(env.units))
    mask, outcome = env.legal(rows), Outcome.zeros(env.spec, len(rows))
    actions = (mask * (1 + rng.random(mask.shape))).argmax(axis=-1)
    env.advance(rows, Actions(actions.astype("i4")), outcome)
    env.restart(np.flatnonzero(outcome.terminated | outcome.truncated))


def seen(env):
    """Returns the first copy's observations."""
    out = np.empty((1, env.spec.num_agents, env.spec.observation_size), "f4")
    env.observe(np.arange(1), out)
    return out[0]


def place_of(env, unit):
    return float(env.units["x"][0, unit]), float(env.units["y"][0, unit])


def losses(env):
    """Returns the health and shields that each unit of the first copy lacks."""
    stats, units = env.stats[env.types[0]], env.units[0]
    return (stats["max_health"] + stats["max_shield"] - units["health"] - units["shield"]).tolist()


def targets(env):
    """Returns whom each enemy of the first copy is after, or -1."""
    return env.engine_memory.targets["target"][0, env.allies :].tolist()
