"""Makes each agent's view from its SMAC observation and mask, its past actions, and unit stats.

Nothing here gets the battle's units, so an agent can learn nothing from it that SMAC hides.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from coplay.battles.entities import OTHERS, REMEMBERED, TARGETS
from coplay.battles.units import (
    DIRECTIONS,
    FIRST_ATTACK,
    FIRST_MOVE,
    MAP_SIZE,
    NO_OP,
    STOCK,
    STOP_ACTION,
)
from coplay.tensors import Array
from coplay_server.envs.battle.entities import sighting
from coplay_server.envs.battle.entities.past import STEP_SECONDS
from coplay_server.envs.battle.entities.sighting import OWN, SIGHTING, Frame, into
from coplay_server.envs.battle.entities.tables import (
    CELLS,
    LONG_RANGE,
    POINTS,
    RATE,
    frailty,
    full_points,
    gap,
    saturating,
    strength,
    threat,
    usual_rate,
    write_type,
)
from coplay_server.envs.battle.rules.records import Features
from coplay_server.envs.kernels import inlined, kernel

ILLEGAL = -1
"""This stands in the place of SMAC's action, for a choice that the agent may not make."""
_SPLASH_CELLS = 2.0


class Parts(NamedTuple):
    """The parts of observations, each as [B, N, entities] records."""

    targets: Array
    others: Array
    moves: Array
    last_actions: Array
    own: Array


@inlined
def _centre(seen: Array, counts_self: bool) -> tuple[float, float]:
    x = y = 0.0
    for unit in seen:
        x, y = x + unit.x, y + unit.y
    count = max(len(seen) + counts_self, 1)
    return x / count, y / count


@inlined
def _danger(x: float, y: float, me: Any, foes: Array, stats: Array, matchups: Array) -> float:
    """Shows the share of its points that an agent would lose in a second, if it stood there."""
    rate = 0.0
    for foe in foes:
        if not stats[foe.kind].healing:
            distance = math.sqrt((foe.x - x) ** 2 + (foe.y - y) ** 2)
            rate += threat(distance, matchups[foe.kind, me.kind])
    return saturating(rate / me.points, 0.3)


@inlined
def _write_attackers(target: Any, others: Array, matchups: Array, out: Any) -> None:
    """Writes what the other side may do to a target, and notes how near each of its units is."""
    attackers = nearer = nearer_hits = 0.0
    for other in others:
        matchup = matchups[other.kind, target.kind]
        distance = math.sqrt((other.x - target.x) ** 2 + (other.y - target.y) ** 2)
        other.gap = min(other.gap, distance - matchup.range)
        in_range, is_nearer = distance <= matchup.range + 0.25, distance < target.distance
        attackers += in_range
        nearer += is_nearer
        nearer_hits += matchup.hit * (in_range and is_nearer)
    out.attackers = saturating(attackers, 3.0)
    out.overkill = min(nearer_hits / target.points, 1.5)
    out.nearest = 1 / (1 + nearer)


@inlined
def _write_targets(
    me: Any,
    targets: Array,
    others: Array,
    last_action: int,
    mask: Array,
    stats: Array,
    matchups: Array,
    out: Array,
    meant: Array,
) -> None:
    """Writes the nearest targets, and the action of SMAC's that is `meant` by an attack on each."""
    listed, least_points = targets[:TARGETS], math.inf
    centre_x, centre_y = _centre(others, not stats[me.kind].healing)
    for other in others:
        other.gap = CELLS
    for slot, target in enumerate(listed):
        if mask[FIRST_ATTACK + target.number] and matchups[me.kind, target.kind].hit:
            meant[FIRST_ATTACK + slot] = FIRST_ATTACK + target.number
            least_points = min(least_points, target.points)
    for slot, target in enumerate(listed):
        its, row = stats[target.kind], out[slot]
        mine_on_it, its_on_me = matchups[me.kind, target.kind], matchups[target.kind, me.kind]
        row.type, row.number = (target.kind % STOCK + 1) / STOCK, 1 / (target.number + 1)
        row.present = 1
        row.in_reach = meant[FIRST_ATTACK + slot] != ILLEGAL and target.distance <= (
            stats[me.kind].reach + 1e-3
        )
        row.dx, row.dy, row.distance = target.x / CELLS, target.y / CELLS, target.distance / CELLS
        row.my_gap = gap(target.distance, mine_on_it.range)
        row.its_gap = gap(target.distance, its_on_me.range)
        row.life, row.frailty = target.points / full_points(its), frailty(target.points)
        row.weakness = min(least_points / target.points, 1.0) ** 2
        row.my_hit = min(mine_on_it.hit / target.points, 1.0)
        row.my_rate, row.its_rate = mine_on_it.rate / RATE, its_on_me.rate / RATE
        row.last_target = last_action == FIRST_ATTACK + target.number
        crowd = -1.0
        for unit in targets:
            crowd += (unit.x - target.x) ** 2 + (unit.y - target.y) ** 2 < _SPLASH_CELLS**2
        row.crowd = saturating(crowd, 3.0)
        row.from_centre = math.sqrt((target.x - centre_x) ** 2 + (target.y - centre_y) ** 2) / CELLS
        _write_attackers(target, others, matchups, row)
        write_type(its, row)


@inlined
def _write_others(others: Array, stats: Array, out: Array) -> None:
    for slot, other in enumerate(others[:OTHERS]):
        its, row = stats[other.kind], out[slot]
        row.present = 1
        # Those of the agent's own side stand close by, where small offsets matter.
        row.dx, row.dy = 2 * other.x / CELLS, 2 * other.y / CELLS
        row.distance, row.gap = 2 * other.distance / CELLS, gap(other.gap, 0.0)
        row.life, row.frailty = other.points / full_points(its), frailty(other.points)
        row.range, row.rate = its.range / LONG_RANGE, usual_rate(its) / RATE


@inlined
def _nearest_gap(x: float, y: float, me: Any, targets: Array, matchups: Array) -> float:
    """Returns the cells from an agent's range to the nearest listed target, if it stood there."""
    least = CELLS
    for target in targets[:TARGETS]:
        distance = math.sqrt((target.x - x) ** 2 + (target.y - y) ** 2)
        least = min(least, distance - matchups[me.kind, target.kind].range)
    return least


@inlined
def _write_moves(
    me: Any,
    frame: Frame,
    targets: Array,
    foes: Array,
    mask: Array,
    stats: Array,
    matchups: Array,
    out: Array,
    meant: Array,
) -> None:
    """Writes where a step in each direction would lead, and the action of SMAC's that it is."""
    length = stats[me.kind].speed * STEP_SECONDS
    for direction in range(len(DIRECTIONS)):
        east, north = DIRECTIONS[direction]
        dx, dy = into(frame, east, north)
        slot = (2 if dx else 0) + (dx + dy < 0)
        if mask[FIRST_MOVE + direction]:
            meant[FIRST_MOVE + slot] = FIRST_MOVE + direction
            out[slot].possible = 1
        out[slot].danger = _danger(length * dx, length * dy, me, foes, stats, matchups)
        out[slot].gap = gap(_nearest_gap(length * dx, length * dy, me, targets, matchups), 0.0)


@inlined
def _write_past(frame: Frame, recent: Array, out: Array) -> None:
    for age in range(REMEMBERED):
        action, row = recent[age], out[age]
        row.attack = action >= FIRST_ATTACK
        if FIRST_MOVE <= action < FIRST_ATTACK:
            east, north = DIRECTIONS[action - FIRST_MOVE]
            row.dx, row.dy = into(frame, east, north)


@inlined
def _write_self(
    me: Any, mine: Any, frame: Frame, features: Features, reckoning: Any, out: Any
) -> None:
    out.health, out.shield, out.frailty = me.health, me.shield, frailty(me.points)
    out.bulk, out.rate = full_points(mine) / POINTS, usual_rate(mine) / RATE
    out.period, out.reach, out.sight = mine.period / 2, mine.reach / CELLS, mine.sight / CELLS
    write_type(mine, out)
    half_map = MAP_SIZE / 2
    out.knows_place = features.own_position
    out.x, out.y = into(frame, me.x / half_map, me.y / half_map)
    walked_x, walked_y = math.tanh(reckoning.x / half_map), math.tanh(reckoning.y / half_map)
    out.travel_x, out.travel_y = into(frame, walked_x, walked_y)
    out.east_x, out.east_y = into(frame, 0.5, 0.0)
    out.north_x, out.north_y = into(frame, 0.0, 0.5)
    out.team_size = saturating(features.allies, 6.0)
    out.enemy_team_size = saturating(features.enemies, 6.0)
    out.clock, out.opening = reckoning.steps / features.max_steps, 1 / (1 + reckoning.steps / 8)
    out.cooldown, out.streak = reckoning.cooldown, saturating(reckoning.streak, 3.0)


@inlined
def _write_surroundings(
    me: Any, foes: Array, friends: Array, stats: Array, matchups: Array, out: Any
) -> None:
    """Sums up all units in sight, also those that are too many to be listed."""
    ours, theirs = strength(me.points, stats[me.kind]), 0.0
    for foe in foes:
        theirs += strength(foe.points, stats[foe.kind])
    weaker = gaps = 0.0
    for friend in friends:
        ours += strength(friend.points, stats[friend.kind])
        weaker += friend.points < me.points
        gaps += friend.gap
    out.foes, out.friends = saturating(len(foes), 4.0), saturating(len(friends), 4.0)
    out.balance = (ours - theirs) / (ours + theirs)
    x, y = _centre(foes, False)
    out.foes_x, out.foes_y = x / CELLS, y / CELLS
    x, y = _centre(friends, False)
    out.friends_x, out.friends_y = 2 * x / CELLS, 2 * y / CELLS
    out.danger = _danger(0.0, 0.0, me, foes, stats, matchups)
    if len(friends):
        out.weaker_friends = weaker / len(friends)
        if not stats[me.kind].healing:
            out.exposure = gap(gaps / len(friends), _nearest_gap(0.0, 0.0, me, foes, matchups))


@kernel
def look(
    observations: Array,
    masks: Array,
    features: Features,
    kinds: Array,
    stats: Array,
    matchups: Array,
    rows: Array,
    recent: Array,
    reckoning: Array,
    parts: Parts,
    meant: Array,
) -> None:
    """Writes the views into `parts`, which start as zeros.

    Args:
        observations: SMAC's [len(rows), N, O], with its [len(rows), N, A] `masks`.
        kinds: The type that each column of the allies' one-hot and of the enemies' stands for.
        recent: With `reckoning`, this is what `past.remember` keeps.
        meant: This [B, N, CHOICES] gets the action of SMAC's that each choice is, or ILLEGAL.
    """
    all_foes, all_friends = np.empty((2, max(features.allies, features.enemies)), SIGHTING)
    # A record does not keep its array alive, so `me` is taken anew within the loop.
    holder = np.empty(1, OWN)
    for i, row in enumerate(rows):
        for agent in range(features.allies):
            seen, mask, choices = observations[i, agent], masks[i, agent], meant[row, agent]
            choices[:] = ILLEGAL
            if mask[NO_OP]:
                choices[NO_OP] = NO_OP
                continue
            choices[STOP_ACTION] = STOP_ACTION

            me = holder[0]
            sighting.read_self(seen, features, kinds[0], stats, me)
            mine = stats[me.kind]
            sight = mine.sight
            count = sighting.read_side(
                seen, features, True, agent, sight, kinds[1], stats, all_foes
            )
            foes = all_foes[:count]
            count = sighting.read_side(
                seen, features, False, agent, sight, kinds[0], stats, all_friends
            )
            friends = all_friends[:count]
            frame = sighting.frame_towards(foes)
            sighting.turn(frame, foes)
            sighting.turn(frame, friends)

            targets, others = (friends, foes) if mine.healing else (foes, friends)
            last, listed = recent[row, agent, 0], parts.targets[row, agent]
            _write_targets(me, targets, others, last, mask, stats, matchups, listed, choices)
            _write_others(others, stats, parts.others[row, agent])
            moves = parts.moves[row, agent]
            _write_moves(me, frame, targets, foes, mask, stats, matchups, moves, choices)
            _write_past(frame, recent[row, agent], parts.last_actions[row, agent])
            own = parts.own[row, agent, 0]
            _write_self(me, mine, frame, features, reckoning[row, agent], own)
            _write_surroundings(me, foes, friends, stats, matchups, own)
