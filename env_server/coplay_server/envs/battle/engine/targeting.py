"""Whom a unit goes after: by its order, or by itself when it scans, is hit or is called."""

import math
from typing import Any

from coplay.battles.units import BEAMS, LOOPS_A_SECOND, MAP_SIZE, TWO_STRIKES
from coplay.tensors import Array
from coplay_server.envs.battle.engine.fighters import RETURN, SWARM
from coplay_server.envs.battle.engine.motion import within
from coplay_server.envs.battle.engine.terrain import playable
from coplay_server.envs.battle.rules.orders import affects
from coplay_server.envs.battle.rules.records import ATTACK, ATTACK_MOVE, HEAL, MOVE, NO_ORDER, STOP
from coplay_server.envs.kernels import inlined, unsigned

SCAN_PERIOD = 8.0
"""A scripted unit looks for a better target once in this many loops, as recordings show."""

# The game's data calls these AcquireLeashRadius, AcquireLeashResetRadius, CallForHelpRadius,
# CallForHelpPeriod, FleeRange, AutoCastRange and healCasterMinEnergy.
LEASH, LEASH_RESET = 21.0, 5.0
HELP_RADIUS, HELP_PERIOD = 4.0, 2.0 * LOOPS_A_SECOND
FLEE_RANGE = 5.0
HEAL_SCAN_RANGE, HEAL_MIN_ENERGY = 6.0, 5.0

_FAR = 4.0 * MAP_SIZE**2
"""This exceeds every squared distance on the map."""


@inlined
def _is_worth(me: Any, other: Any) -> bool:
    """Says whether another unit is still one to attack, or to heal."""
    if me.healing:
        return bool(0 < other.health < other.max_health and me.energy > 0)
    return bool(other.health > 0)


@inlined
def take_order(team: Array, me: Any, order: Any) -> None:
    """Starts on an order, which breaks off any attack under way.

    An order that the unit already follows changes nothing, nor does one that it cannot follow.
    """
    if order.kind == NO_ORDER:
        return
    target = -1
    if order.kind in (ATTACK, HEAL, SWARM):
        target = order.target
        other = team[unsigned(target)]
        repeated = me.order == order.kind and me.target == target
        if repeated or not (affects(me, other) and _is_worth(me, other)):
            return
    me.order, me.target, me.goal_x, me.goal_y = order.kind, target, order.x, order.y
    me.aim, me.still_until = -1, 0.0
    me.is_blocked, me.side = False, 0.0
    if me.delivery == TWO_STRIKES:
        me.shot = -1


@inlined
def _threatens(other: Any, me: Any) -> bool:
    """Says whether an agent has been told to attack a unit, or is of a type that draws fire."""
    return bool(other.health > 0 and (other.target == me.index or other.always_threatens))


@inlined
def best_foe(team: Array, active: Array, me: Any, gap: float, kept: int) -> int:
    """Returns the best target among the foes within `gap` and the one that is `kept`, or -1.

    A scripted unit prefers a threat to all others. Among equals, it keeps a target that it has
    struck and that is still in range, and otherwise takes the nearest. A colossus takes the one
    that is nearest to its last victim.
    """
    origin = team[unsigned(me.victim)] if me.delivery == BEAMS and me.victim >= 0 else me
    found, best = -1, math.inf
    for place in range(me.foes_start, me.foes_end):
        index = active[unsigned(place)]
        other = team[index]
        if (index == kept or within(me, other, gap)) and other.health > 0:
            rank = (other.x - origin.x) ** 2 + (other.y - origin.y) ** 2
            if index == me.target == me.victim and within(me, other, me.range):
                rank = -1.0
            if not me.passive and _threatens(other, me):
                rank -= _FAR
            if rank < best and affects(me, other):
                found, best = index, rank
    return found


@inlined
def _best_patient(team: Array, active: Array, me: Any, now: float) -> int:
    """Returns the friend that a healer is healing, or else the one near it that is most hurt."""
    if me.target >= 0 and within(me, team[unsigned(me.target)], me.range):
        return int(me.target)
    found, best = me.target, math.inf
    if me.energy >= HEAL_MIN_ENERGY:
        for place in range(me.friends_start, me.friends_end):
            index = active[unsigned(place)]
            other = team[index]
            free = other.healed_at < now - 1 and _is_worth(me, other) and affects(me, other)
            if free and within(me, other, HEAL_SCAN_RANGE):
                share = other.health / other.max_health
                if share < best:
                    found, best = index, share
    return int(found)


@inlined
def notices_foe(team: Array, active: Array, me: Any) -> bool:
    """Says whether any foe is within a unit's scan range."""
    for place in range(me.foes_start, me.foes_end):
        other = team[active[unsigned(place)]]
        if other.health > 0 and within(me, other, me.scan_range):
            return True
    return False


@inlined
def _go_after(me: Any, target: int) -> None:
    """Changes a unit's target by its own choice, which breaks off any wind-up."""
    me.target, me.victim, me.aim = target, -1, -1


@inlined
def _leave_post(me: Any) -> None:
    """Notes where a unit without an order begins a chase."""
    if me.order in (STOP, RETURN):
        me.order, me.goal_x, me.goal_y = STOP, me.x, me.y


@inlined
def _strayed(me: Any, distance: float) -> bool:
    """Says whether a unit without an order has chased something this far from its post."""
    squared = (me.x - me.goal_x) ** 2 + (me.y - me.goal_y) ** 2
    return bool(me.order == STOP and squared > distance * distance)


@inlined
def _picks_its_targets(me: Any) -> bool:
    return bool(not me.passive and me.order in (STOP, ATTACK_MOVE, SWARM))


@inlined
def choose_target(team: Array, active: Array, me: Any, now: float) -> None:
    """Drops a target that is done with. A scripted unit then scans, as it does when one is due."""
    had_target = me.target >= 0
    is_done = had_target and not _is_worth(me, team[unsigned(me.target)])
    if is_done:
        me.target = -1
        if me.order in (ATTACK, HEAL):
            me.order, me.goal_x, me.goal_y = STOP, me.x, me.y
    if not _picks_its_targets(me):
        return
    if now >= me.scan_at:
        me.scan_at = now + SCAN_PERIOD
    elif not is_done:
        return

    chases = me.target >= 0 and not within(me, team[unsigned(me.target)], me.range)
    if chases and _strayed(me, LEASH):
        me.order, me.target = RETURN, -1
        return
    if me.healing:
        found = _best_patient(team, active, me, now)
    else:
        found = best_foe(
            team, active, me, math.inf if me.order == SWARM else me.scan_range, me.target
        )
    if found != me.target:
        if not had_target:
            _leave_post(me)
        _go_after(me, found)
    elif is_done and _strayed(me, LEASH_RESET):
        me.order = ATTACK_MOVE


@inlined
def _is_free(me: Any) -> bool:
    """Says whether a unit has neither a target nor an order that it must finish first."""
    busy = me.target >= 0 or me.order in (MOVE, ATTACK, HEAL)
    return bool(me.health > 0 and not busy)


@inlined
def _is_distractible(team: Array, me: Any) -> bool:
    """Says whether a unit has a target of its own choice that does not threaten it."""
    if me.target < 0 or not _picks_its_targets(me):
        return False
    return not _threatens(team[unsigned(me.target)], me)


@inlined
def _flee(me: Any, foe: Any) -> None:
    dx, dy = me.x - foe.x, me.y - foe.y
    scale = FLEE_RANGE / max(math.sqrt(dx * dx + dy * dy), 1e-3)
    me.order = MOVE
    me.goal_x = playable(me.x + scale * dx, me.inner_radius)
    me.goal_y = playable(me.y + scale * dy, me.inner_radius)


@inlined
def raise_alarm(team: Array, active: Array, victim: Any, attacker: int, now: float) -> None:
    """Turns a unit that was hit on its attacker, and calls its free friends to do the same.

    It stays with a target that threatens it too. A healer with nothing to do flees instead.
    """
    foe = team[unsigned(attacker)]
    if victim.passive or foe.health <= 0:
        return
    if victim.healing:
        if victim.order == STOP and _is_free(victim):
            _flee(victim, foe)
    elif _is_free(victim):
        _leave_post(victim)
        _go_after(victim, attacker)
    elif victim.target != attacker and _is_distractible(team, victim):
        _go_after(victim, attacker)
    if now - victim.called_at < HELP_PERIOD:
        return
    victim.called_at = now
    for place in range(victim.friends_start, victim.friends_end):
        friend = team[active[unsigned(place)]]
        near = within(victim, friend, HELP_RADIUS - victim.radius)
        if near and _is_free(friend) and not (friend.passive or friend.healing):
            _leave_post(friend)
            _go_after(friend, attacker)
