"""The built-in engine's game loop: orders, the enemy's choices, weapons and healing.

Its functions work on one copy. `team` is its [U] FIGHTERs, and `living` lists those that were alive
when the step began, of which the first `allies` are allies, and `count` are in use.
"""

import math
from typing import Any

import numpy as np

from coplay.tensors import Array
from coplay_server.envs.battle import fighters, motion
from coplay_server.envs.battle.orders import affects
from coplay_server.envs.battle.senses import SIGHT
from coplay_server.envs.battle.units import (
    ALLY_START,
    ATTACK,
    LOOPS_A_SECOND,
    LOOPS_A_STEP,
    MOVE,
    TYPES,
)
from coplay_server.envs.kernels import inlined, kernel, uniform, unsigned

LOOP = 1 / LOOPS_A_SECOND
SHOT_DELAY = (-1.0, 2.0)
"""The loops that are added to each period, drawn uniformly."""
SHIELD_DELAY, SHIELD_RATE = 10 * LOOPS_A_SECOND, 2.0
FIRST_ENERGY, MAX_ENERGY, ENERGY_RATE, ENERGY_A_HEALTH = 50.0, 200.0, 0.5625, 0.33
SCAN_RANGE = 5.0
"""An enemy notices allies within this or its own range, whichever is longer."""
_WIDEST = max(kind.radius for kind in TYPES.values()) + 0.01


@inlined
def _within(me: Any, other: Any, gap: float) -> bool:
    dx, dy, reach = other.x - me.x, other.y - me.y, gap + me.radius + other.radius
    return bool(dx * dx + dy * dy <= reach * reach)


@inlined
def _is_worth(me: Any, other: Any) -> bool:
    """Whether another unit is still one to hit, or to heal."""
    return bool(other.health > 0 and not (me.healing and other.health >= other.max_health))


@inlined
def _nearest(team: Array, me: Any, living: Array, start: int, end: int) -> int:
    """The nearest of `living[start:end]` that an enemy notices and can affect, or -1."""
    found, best, gap = -1, math.inf, max(me.range, SCAN_RANGE)
    x, y, far = me.x, me.y, np.float32((gap + me.radius + _WIDEST) ** 2)
    for place in range(start, end):
        index = living[unsigned(place)]
        other = team[index]
        dx, dy = other.x - x, other.y - y
        squared = dx * dx + dy * dy
        if squared > far:
            continue
        if (
            squared < best
            and _within(me, other, gap)
            and _is_worth(me, other)
            and affects(me, other)
        ):
            found, best = index, squared
    return found


@inlined
def _choose(team: Array, me: Any, living: Array, allies: int, count: int) -> int:
    """An enemy's target, or -1. It keeps one that is in range, and else takes the nearest."""
    chased = -1
    if me.target >= 0 and _is_worth(me, team[unsigned(me.target)]):
        last = team[unsigned(me.target)]
        if _within(me, last, me.range):
            return int(me.target)
        if _within(me, last, SIGHT):
            chased = me.target
    start, end = (allies, count) if me.healing else (0, allies)
    nearest = _nearest(team, me, living, start, end)
    return nearest if nearest >= 0 else chased


@inlined
def _hit(unit: Any, attacker: Any) -> None:
    """Shields take each hit first. Armour lessens what gets through to health."""
    for _ in range(attacker.hits):
        damage = attacker.damage + attacker.bonus * unit.armoured
        absorbed = min(damage, unit.shield)
        unit.shield -= absorbed
        unit.health = max(unit.health - max(damage - absorbed - unit.armour, 0), 0)
    unit.calm = 0


@inlined
def _heal(healer: Any, unit: Any) -> bool:
    missing = unit.max_health - unit.health
    amount = min(healer.healing * LOOP, missing, healer.energy / ENERGY_A_HEALTH)
    if amount <= 0:
        return False
    unit.health += amount
    healer.energy = max(healer.energy - amount * ENERGY_A_HEALTH, 0)
    return True


@inlined
def _recover(unit: Any) -> None:
    if unit.calm >= SHIELD_DELAY:
        unit.shield = min(unit.shield + SHIELD_RATE * LOOP, unit.max_shield)
    if unit.regrowth:
        unit.health = min(unit.health + unit.regrowth * LOOP, unit.max_health)
    if unit.healing:
        unit.energy = min(unit.energy + ENERGY_RATE * LOOP, MAX_ENERGY)


@inlined
def _holds_back(team: Array, me: Any, living: Array, allies: int) -> bool:
    """Whether an unarmed enemy has met an ally, at which an attack-move stops."""
    for place in range(allies if me.healing else 0):
        other = team[living[place]]
        if other.health > 0 and _within(me, other, SCAN_RANGE):
            return True
    return False


@kernel
def fight(
    rows: Array,
    orders: Array,
    rng: Array,
    units: Array,
    kept: fighters.Kept,
    team: Array,
    meeting: Array,
) -> None:
    """Plays one step. `team` is from `roster`, and `meeting` from `meeting_distances`."""
    total = len(team)
    living, pairs = np.empty(total, np.uint16), np.empty(total * (total - 1) // 2, motion.PAIR)
    crowd = math.sqrt((team["radius"][orders.shape[1] :] ** 2).sum())
    for signed in rows:
        row = unsigned(signed)
        allies, count = fighters.load(team, row, units, kept, living)
        motion.find_outsides(team, living, 0, allies)
        motion.find_outsides(team, living, allies, count)
        near = motion.find_pairs(team, living, count, meeting, pairs)
        for _ in range(LOOPS_A_STEP):
            # Units act in turn from a random one, so that neither side always fires first.
            place = team[int(uniform(rng, row, 0.0, total))].rank
            for _ in range(count):
                place = place if place < count else 0
                index = living[unsigned(place)]
                me, place = team[index], place + 1
                if me.health <= 0:
                    continue
                me.gait, me.calm = motion.IDLE, min(me.calm + 1, SHIELD_DELAY)
                if me.recovers:
                    _recover(me)
                # The part of a loop by which it is overdue counts towards the next period.
                cooldown = me.cooldown - 1 if me.cooldown > 0 else 0.0

                if me.ally:
                    order = orders[row, index]
                    target = order.target if order.kind >= ATTACK else -1
                    if order.kind == MOVE:
                        motion.walk(me, order.x, order.y, 0.0)
                else:
                    me.target = target = _choose(team, me, living, allies, count)
                    if target < 0 and not _holds_back(team, me, living, allies):
                        motion.walk(me, ALLY_START[0], ALLY_START[1], crowd)

                if target >= 0 and team[unsigned(target)].health > 0:
                    other = team[unsigned(target)]
                    if not _within(me, other, me.range):
                        motion.walk(me, other.x, other.y, me.radius + other.radius)
                    elif me.healing:
                        me.gait = motion.PLANTED
                        if _heal(me, other):
                            me.struck = target
                    elif motion.face(me, other, target) and cooldown <= 0:
                        cooldown += me.period * LOOPS_A_SECOND
                        cooldown += uniform(rng, row, SHOT_DELAY[0], SHOT_DELAY[1])
                        _hit(other, me)
                        me.struck = target
                        idle = not other.ally and other.target < 0
                        if idle and other.damage and affects(other, me):
                            other.target = index
                me.cooldown = max(cooldown, 0)
            motion.separate(team, pairs, near)
        fighters.store(team, row, units, kept)
