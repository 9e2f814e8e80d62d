"""Attacks from their wind-up to their damage, healing, and what units regain by themselves."""

import math
from typing import Any

from coplay.battles.units import BEAMS, BURST, INSTANT, LOOPS_A_SECOND, MISSILE, TWO_STRIKES
from coplay.tensors import Array
from coplay_server.envs.battle.engine.motion import within
from coplay_server.envs.battle.engine.targeting import raise_alarm
from coplay_server.envs.kernels import inlined, uniform, unsigned

LOOP = 1 / LOOPS_A_SECOND
SHOT_DELAY = (-1.0, 2.0)
"""Each period is longer by a number of loops that is drawn uniformly from this range."""
SHIELD_DELAY, SHIELD_RATE = 10 * LOOPS_A_SECOND, 2.0
FIRST_ENERGY, MAX_ENERGY, ENERGY_RATE, ENERGY_A_HEALTH = 50.0, 200.0, 0.5625, 0.33
CLOSE_RANGE = 0.5
SECOND_STRIKE = 4.0
"""A zealot strikes again after this many loops, to which the game rounds its 0.28 seconds."""
BURST_RADIUS, BURST_ON_BUILDINGS = 2.2, 80.0
BEAM_HALF_LENGTH, BEAM_RADIUS = 1.25, 0.15
BEAM_DELAY = 5.0
"""The beams touch their target about a loop into their sweep, and burn it four loops later."""


@inlined
def hit(team: Array, active: Array, attacker: int, victim: Any, now: float) -> None:
    """Deals one hit. Shields take it first, and armour lessens what gets through to health."""
    me = team[unsigned(attacker)]
    damage = me.damage + me.bonus_to_armoured * victim.armoured + me.bonus_to_light * victim.light
    if me.delivery == BURST and victim.building:
        damage = BURST_ON_BUILDINGS + victim.armour  # It ignores armour.
    absorbed = min(damage, victim.shield)
    victim.shield -= absorbed
    victim.health = max(victim.health - max(damage - absorbed - victim.armour, 0.0), 0.0)
    victim.hit_at = now
    raise_alarm(team, active, victim, attacker, now)


@inlined
def _timing(me: Any, other: Any) -> tuple[float, float]:
    """Returns the wind-up of an attack on a unit, in whole loops, and its period in loops."""
    wind_up, period = me.wind_up, me.period
    if me.close_period and within(me, other, CLOSE_RANGE):
        wind_up, period = me.close_wind_up, me.close_period
    return float(math.ceil(wind_up * LOOPS_A_SECOND)), period * LOOPS_A_SECOND


@inlined
def begin_attack(me: Any, other: Any, now: float) -> None:
    # The part of a loop by which the weapon is overdue counts towards this attack.
    start = me.cooldown if me.cooldown > now - 1 else now
    me.is_blocked, me.side = False, 0.0
    me.aim, me.strike_at = other.index, start + _timing(me, other)[0]


@inlined
def wind_up(team: Array, active: Array, index: int, rng: Array, row: int, now: float) -> None:
    """Goes on with an attack that has begun. One that is broken off costs no cooldown."""
    me = team[index]
    target, other = me.aim, team[unsigned(me.aim)]
    if other.health <= 0 or not within(me, other, me.range + me.range_slop):
        me.aim = -1
        return
    if now < me.strike_at:
        return
    wind_up, period = _timing(me, other)
    me.cooldown = me.strike_at - wind_up + period + uniform(rng, row, SHOT_DELAY[0], SHOT_DELAY[1])
    me.aim, me.struck, me.victim = -1, target, target
    me.still_until = now + me.backswing * LOOPS_A_SECOND
    if me.delivery == BURST:
        me.health = 0.0
    elif me.delivery != INSTANT:
        me.shot, me.shot_x, me.shot_y = target, me.x, me.y
        me.shot_at = now + (BEAM_DELAY if me.delivery == BEAMS else SECOND_STRIKE)
    if me.delivery in (INSTANT, TWO_STRIKES):
        hit(team, active, index, other, now)


@inlined
def _sweep(team: Array, active: Array, index: int, centre: Any, now: float) -> None:
    """Burns each ground foe twice that touches a line through the target, across the shot."""
    me = team[index]
    dx, dy = centre.x - me.shot_x, centre.y - me.shot_y
    distance = math.sqrt(dx * dx + dy * dy)
    dx, dy = (dx / distance, dy / distance) if distance > 0 else (1.0, 0.0)
    for place in range(me.foes_start, me.foes_end):
        other = team[active[unsigned(place)]]
        x, y = other.x - centre.x, other.y - centre.y
        off_line, off_end = x * dx + y * dy, max(abs(x * dy - y * dx) - BEAM_HALF_LENGTH, 0.0)
        if off_line**2 + off_end**2 <= (BEAM_RADIUS + other.radius) ** 2 and not other.flies:
            for _ in range(2):
                if other.health > 0:
                    hit(team, active, index, other, now)


@inlined
def advance_shot(team: Array, active: Array, index: int, now: float) -> None:
    """Goes on with a missile, a pair of beams or a second strike.

    A missile follows its target, and outlives the unit that fired it. A second strike does not.
    """
    me = team[index]
    other = team[unsigned(me.shot)]
    if me.delivery == MISSILE:
        dx, dy = other.x - me.shot_x, other.y - me.shot_y
        distance, stride = math.sqrt(dx * dx + dy * dy), me.missile_speed * LOOP
        if distance > stride:
            me.shot_x += dx * stride / distance
            me.shot_y += dy * stride / distance
            return
    elif now < me.shot_at:
        return
    me.shot = -1
    if me.delivery == BEAMS:
        _sweep(team, active, index, other, now)
    elif other.health > 0 and (me.delivery == MISSILE or me.health > 0):
        hit(team, active, index, other, now)


@inlined
def burst_banelings(team: Array, active: Array, count: int, now: float) -> None:
    """Bursts each baneling that has attacked or been killed, and those that the bursts kill."""
    bursting = True
    while bursting:
        bursting = False
        for place in range(count):
            index = active[place]
            me = team[index]
            if me.primed and me.health <= 0:
                me.primed, bursting = False, True
                for foe in range(me.foes_start, me.foes_end):
                    other = team[active[unsigned(foe)]]
                    near = within(me, other, BURST_RADIUS - me.radius)
                    if near and other.health > 0 and not other.flies:
                        hit(team, active, index, other, now)


@inlined
def heal(me: Any, other: Any, now: float) -> None:
    """Heals for one loop, unless another healer is at it. Out of energy, it gives up."""
    if other.healed_at == now:
        return
    amount = min(me.healing * LOOP, other.max_health - other.health)
    if amount * ENERGY_A_HEALTH >= me.energy:
        amount = me.energy / ENERGY_A_HEALTH
        me.target = -1
    other.health, other.healed_at = other.health + amount, now
    me.energy = max(me.energy - amount * ENERGY_A_HEALTH, 0.0)


@inlined
def recover(me: Any, now: float) -> None:
    if now - me.hit_at >= SHIELD_DELAY:
        me.shield = min(me.shield + SHIELD_RATE * LOOP, me.max_shield)
    if me.regrowth:
        me.health = min(me.health + me.regrowth * LOOP, me.max_health)
    if me.healing:
        me.energy = min(me.energy + ENERGY_RATE * LOOP, MAX_ENERGY)
