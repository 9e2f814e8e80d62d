"""The game loop, in which the units of both sides carry out their orders."""

from typing import Any

import numpy as np

from coplay.battles.units import BEAMS
from coplay.tensors import Array
from coplay_server.envs.battle.engine import (
    collisions,
    fighters,
    motion,
    steering,
    targeting,
    weapons,
)
from coplay_server.envs.battle.engine.fighters import (
    FIGHTER,
    IDLE,
    PLANTED,
    RETURN,
    WALKING,
    Memory,
)
from coplay_server.envs.battle.engine.terrain import Terrain, keep_off_walls
from coplay_server.envs.battle.rules.records import ATTACK_MOVE, MOVE, STOP
from coplay_server.envs.kernels import inlined, kernel, uniform, unsigned


@inlined
def _fire_at_will(team: Array, active: Array, me: Any, now: float) -> None:
    """Lets a colossus begin an attack on any foe in range, whatever its order."""
    found = targeting.best_foe(team, active, me, me.range, -1)
    if found >= 0 and motion.within(me, team[unsigned(found)], me.range):
        weapons.begin_attack(me, team[unsigned(found)], now)


@inlined
def _pursue(
    team: Array, active: Array, obstacles: Array, terrain: Terrain, me: Any, now: float
) -> None:
    """Plays a loop of a unit that is free to act: it moves, heals, or begins an attack."""
    if me.target >= 0:
        other = team[unsigned(me.target)]
        if motion.within(me, other, me.range):
            if me.healing:
                me.struck = me.target
                weapons.heal(me, other, now)
            else:
                me.gait = PLANTED
                if motion.face(me, other, me.target) and me.cooldown <= now:
                    weapons.begin_attack(me, other, now)
            return
        goal, short, moves = (other.x, other.y), me.radius + other.radius, True
    else:
        goal, short, moves = (me.goal_x, me.goal_y), 0.0, me.order in (MOVE, ATTACK_MOVE, RETURN)
        if me.order == RETURN:
            short = targeting.LEASH_RESET
        elif me.order == ATTACK_MOVE:
            short = me.radius
            moves = not (me.healing and targeting.notices_foe(team, active, me))

    if me.delivery == BEAMS and me.aim < 0 and me.cooldown <= now:
        _fire_at_will(team, active, me, now)
    if now < me.still_until and me.order != MOVE:
        me.gait = PLANTED
    elif moves:
        has_arrived = motion.travel(team, active, obstacles, terrain, me, goal, short)
        if has_arrived and me.target < 0:
            me.order = STOP


@inlined
def _act(
    team: Array,
    active: Array,
    obstacles: Array,
    terrain: Terrain,
    index: int,
    rng: Array,
    row: int,
    now: float,
) -> None:
    """Plays a loop of a living unit. Only a colossus under a move order walks in its wind-up."""
    me = team[index]
    if me.recovers:
        weapons.recover(me, now)
    targeting.choose_target(team, active, me, now)
    me.gait = IDLE
    if me.aim < 0 or me.order == MOVE:
        _pursue(team, active, obstacles, terrain, me, now)
    else:
        me.gait = PLANTED
    if me.aim >= 0:
        weapons.wind_up(team, active, index, rng, row, now)
    if me.flies and me.gait != WALKING:
        motion.brake(me)


@kernel
def fight(
    rows: Array,
    orders: Array,
    rng: Array,
    units: Array,
    types: Array,
    memory: Memory,
    by_type: Array,
    passive: Array,
    allies: int,
    impartial: bool,
    terrain: Terrain,
    loops: int,
) -> None:
    """Plays up to one step of loops under [B, U] ORDERs.

    `by_type` is from `fighters.templates`. `passive` is [U]: the units that never act unordered.
    The allies' overlaps are undone first. If `impartial`, a coin decides whose are in each step.
    """
    total = units.shape[1]
    team, active = np.empty(total, FIGHTER), np.empty(total, np.uint16)
    pairs = np.empty(total * (total - 1) // 2, collisions.PAIR)
    obstacles = np.empty(total, steering.OBSTACLE)
    for index in range(total):
        team[index].type = -1
    for signed_row in rows:
        row = unsigned(signed_row)
        count = fighters.load(team, row, units, types, memory, by_type, passive, allies, active)
        banelings = False
        for place in range(count):
            me = team[active[place]]
            banelings |= me.primed
            if me.health > 0:
                targeting.take_order(team, me, orders[row, active[place]])
        pair_count = collisions.find_pairs(team, active, count, pairs)
        if impartial and uniform(rng, row, 0.0, 1.0) < 0.5:
            collisions.put_enemies_first(pairs, pair_count, allies, total)

        # Units act in turn from a random one, so that neither side always strikes first.
        first = int(uniform(rng, row, 0.0, count))
        for loop in range(loops):
            now, place = loop + 1.0, first
            for _ in range(count):
                place = place + 1 if place + 1 < count else 0
                index = active[unsigned(place)]
                me = team[index]
                me.step_x = me.step_y = 0.0
                if me.shot >= 0:
                    weapons.advance_shot(team, active, index, now)
                if me.health > 0:
                    _act(team, active, obstacles, terrain, index, rng, row, now)
            if banelings:
                weapons.burst_banelings(team, active, count, now)
            # All have decided from the same places, and only now do they move.
            for place in range(count):
                me = team[active[place]]
                me.from_x, me.from_y = me.x, me.y
                me.x, me.y = me.x + me.step_x, me.y + me.step_y
            collisions.separate(team, pairs, pair_count)
            for place in range(count):
                me = team[active[place]]
                keep_off_walls(terrain, me)
                me.velocity_x, me.velocity_y = me.x - me.from_x, me.y - me.from_y
        fighters.store(team, row, units, memory, active, count, loops)
