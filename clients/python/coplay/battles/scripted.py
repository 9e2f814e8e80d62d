"""Teams that follow a fixed rule, as floors for what is learnt on a battle."""

from typing import Literal, get_args

import numpy as np

from coplay.battles import entities
from coplay.battles.state import Side, read_sides
from coplay.battles.units import (
    DIRECTIONS,
    FIRST_ATTACK,
    FIRST_MOVE,
    LOOPS_A_STEP,
    MAP_SIZE,
    MARGIN,
    MOVE_DISTANCE,
    SMAC_REACH,
    STOP_ACTION,
)
from coplay.errors import InvalidArgumentError
from coplay.hints import brief, suggest
from coplay.specs import Spec
from coplay.steps import Step
from coplay.tensors import Array

Tactic = Literal["nearest", "focus", "kite"]
TACTICS: tuple[Tactic, ...] = get_args(Tactic)

_NOBODY = -1
_ROUNDING = 1e-4
"""A distance that is read from the state is off by less than this."""
_DETOUR = 1.0
"""A unit that focuses its fire walks at most this many cells to get a weaker enemy in range."""
_DANGER = 3.0
"""A kiting unit backs away from an enemy that is within this many cells of hitting it."""
_LOOK_AHEAD = 5.0
"""It does not back towards an edge of the playable area that is nearer than this."""


class ScriptedTeam:
    """A policy for any battle or its twin: call it with a Step to get the actions.

    It reads the global state, as SMAC's heuristic does, so it knows more than its agents see. An
    agent walks towards a target that is out of its reach. A medivac heals the nearest wounded
    ally, and otherwise follows the nearest one. With `observation="entities"`, an agent passes
    over a target in reach that is not among the nearest few, which alone it can attack.

    Args:
        spec: The battle's spec. With `opponent="agents"`, give it the spec and the steps of a
            `TeamView` of either side.
        tactic: With "nearest", each agent attacks the nearest enemy until that dies, which is
            SMAC's heuristic. With "focus", each attacks the weakest enemy that is in or near
            its range, and else the nearest. "kite" is "focus", but an agent whose weapon is cooling
            down backs away from a near enemy that has a shorter range.
    """

    def __init__(self, spec: Spec, tactic: Tactic = "nearest") -> None:
        if tactic not in TACTICS:
            raise InvalidArgumentError(
                f"unknown tactic {brief(tactic)}: {suggest(str(tactic), TACTICS)}"
            )
        if [part.name for part in spec.state_parts[:2]] != ["allies", "enemies"]:
            raise InvalidArgumentError(f"scripted teams play battles, and {spec.name} is none")
        if spec.opposing_teams:
            raise InvalidArgumentError(
                f"a scripted team plays one side, but {spec.name} has two with opponent='agents': "
                "give it coplay.teams.TeamView(spec, team).spec"
            )
        self.spec = spec
        self.tactic = tactic
        self._has_view = spec.options.get("observation") == "entities"
        self.targets = np.zeros((0, spec.num_agents), int)
        """The [B, N] targets that "nearest" keeps to, which is all that a team remembers."""

    def __call__(self, step: Step) -> Array:
        allies, enemies = read_sides(self.spec, step.state)
        units = Side(*(np.concatenate(pair, axis=1) for pair in zip(allies, enemies, strict=True)))
        offsets = units.places[:, None] - allies.places[:, :, None]  # [B, N, U, 2]
        distances = np.linalg.norm(offsets, axis=-1)
        radii = allies.figure("radius")[..., None] + units.figure("radius")[:, None]
        gaps = distances - radii

        targets = self._choose_targets(step, allies, units, distances, gaps)
        headings = _pick(offsets, targets)
        attacks = targets != _NOBODY
        if self.tactic == "kite":
            threats = self._threats(allies, units, gaps)
            retreats = threats != _NOBODY
            away = _away_from(allies.places, _pick(offsets, threats))
            headings = np.where(retreats[..., None], away, headings)
            attacks &= ~retreats
        if self.spec.masked:
            if not self.spec.options["action_mask"]:
                # The mask then allows an attack out of reach, which would do nothing.
                attacks &= _pick(distances, targets) <= self._reach(allies) - _ROUNDING
            if self._has_view:
                is_target = self._listed(step, allies) == targets[..., None]
                attacks &= is_target.any(axis=-1)
                return _discrete_actions(
                    step, attacks, is_target.argmax(axis=-1), _in_frame(step, headings)
                )
            slots = self._slots(units, distances, targets)
            return _discrete_actions(step, attacks, slots, headings)
        return _polar_actions(attacks, headings)

    def _choose_targets(
        self, step: Step, allies: Side, units: Side, distances: Array, gaps: Array
    ) -> Array:
        """Returns each agent's target as [B, N], counting allies and then enemies."""
        hostile = np.arange(units.alive.shape[1]) >= self.spec.num_agents
        healer = allies.figure("healing")[..., None] > 0
        hittable = allies.figure("hits_air")[..., None] | ~units.figure("flies")[:, None]
        healable = ~hostile & ~units.figure("mechanical") & ~units.figure("building")
        wounded = units.alive & healable & (units.health < units.figure("max_health") - 1e-3)
        patients = np.where(wounded.any(axis=1, keepdims=True), wounded, healable)
        valid = units.alive[:, None] & np.where(healer, patients[:, None], hostile & hittable)
        reach = self._reach(allies)[..., None]
        if self._has_view:
            is_listed = self._listed(step, allies)[..., None] == np.arange(len(hostile))
            valid &= is_listed.any(axis=-2) | (distances > reach) | (distances == 0)
        targets = _least(distances, valid)

        if self.tactic == "nearest":
            if self.targets.shape == targets.shape:
                keeps = _pick(valid, self.targets) & (self.targets != _NOBODY)
                targets = np.where(keeps & ~step.started[:, None], self.targets, targets)
            self.targets = targets
            return targets
        near = (distances <= reach) & (gaps <= allies.figure("range")[..., None] + _DETOUR)
        # Among the equally weak, all prefer the one that is nearest to the team as a whole.
        from_team = (distances * allies.alive[..., None]).mean(axis=1)
        weakest = _least((units.health + units.shield + from_team / 100)[:, None], valid & near)
        return np.where(weakest != _NOBODY, weakest, targets)

    def _listed(self, step: Step, allies: Side) -> Array:
        """Returns the [B, N, TARGETS] units that the view lets each agent aim at, or nobody."""
        numbers = entities.target_numbers(step.observation)
        first = np.where(allies.figure("healing") > 0, 0, self.spec.num_agents)
        return np.where(numbers >= 0, first[..., None] + numbers, _NOBODY)

    def _reach(self, allies: Side) -> Array:
        """Returns, as [B, N], how far each agent may be told to attack or heal."""
        reach = allies.figure("reach")
        return reach if self.spec.options["use_unit_ranges"] else np.full_like(reach, SMAC_REACH)

    def _threats(self, allies: Side, units: Side, gaps: Array) -> Array:
        """Returns, as [B, N], the nearest enemy that each agent should back away from."""
        hostile = np.arange(units.alive.shape[1]) >= self.spec.num_agents
        armed = hostile & units.alive & (units.figure("damage") > 0)
        their_range = units.figure("range")[:, None]
        outranged = their_range + 1 < allies.figure("range")[..., None]
        cooling = (allies.cooldown > LOOPS_A_STEP / 2) & (allies.figure("damage") > 0)
        near = gaps < their_range + _DANGER
        return _least(gaps, armed[:, None] & outranged & near & cooling[..., None])

    def _slots(self, units: Side, distances: Array, targets: Array) -> Array:
        """Returns, as [B, N], the place of each agent's target among its attack actions."""
        agents = self.spec.num_agents
        if self.spec.options.get("order") != "nearest":
            return np.where(targets >= agents, targets - agents, targets)
        indices = np.arange(units.alive.shape[1])
        same_side = (indices >= agents) == (targets >= agents)[..., None]
        own = _pick(distances, targets)[..., None]
        before = (distances < own) | ((distances == own) & (indices < targets[..., None]))
        return np.asarray((same_side & units.alive[:, None] & before).sum(axis=-1))


def _least(keys: Array, allowed: Array) -> Array:
    """Returns the allowed unit with the least key along the last axis, or nobody."""
    return np.where(allowed.any(axis=-1), np.where(allowed, keys, np.inf).argmin(axis=-1), _NOBODY)


def _pick(values: Array, units: Array) -> Array:
    """Returns each agent's entry of [B, N, U, ...] for one unit, which is zero for nobody."""
    copies, agents = np.indices(units.shape)
    picked: Array = values[copies, agents, units]
    picked[units == _NOBODY] = 0
    return picked


def _away_from(places: Array, threats: Array) -> Array:
    """Returns headings that lead away from these offsets, and turn along the playable edges."""
    away = -threats / np.maximum(np.linalg.norm(threats, axis=-1, keepdims=True), 1e-6)
    ahead = places + _LOOK_AHEAD * away
    outside = ((ahead < MARGIN) | (ahead > MAP_SIZE - MARGIN)).any(axis=-1, keepdims=True)
    left = np.stack([-away[..., 1], away[..., 0]], axis=-1)
    inwards = ((MAP_SIZE / 2 - places) * left).sum(axis=-1, keepdims=True) >= 0
    return MOVE_DISTANCE * np.where(outside, np.where(inwards, left, -left), away)


def _in_frame(step: Step, headings: Array) -> Array:
    """Returns [B, N, 2] headings on the map as they are in each agent's frame of the view."""
    own = entities.read(step.observation, "self")[..., 0]
    east, north = headings[..., 0], headings[..., 1]
    turned = [east * own[f"east_{axis}"] + north * own[f"north_{axis}"] for axis in "xy"]
    return np.stack(turned, axis=-1)


def _discrete_actions(step: Step, attacks: Array, slots: Array, headings: Array) -> Array:
    """Attacks where the mask allows it, and else takes the legal move nearest to the heading."""
    mask = step.action_mask
    if mask is None:
        raise InvalidArgumentError("the step lacks the field 'action_mask': ask for it in `fields`")
    legal_moves = mask[..., FIRST_MOVE:FIRST_ATTACK]
    progress = np.where(legal_moves, headings @ np.transpose(DIRECTIONS), -np.inf)
    moves = headings.any(axis=-1) & legal_moves.any(axis=-1)
    actions = np.where(moves, FIRST_MOVE + progress.argmax(axis=-1), STOP_ACTION)
    attack = np.where(attacks & step.alive, FIRST_ATTACK + slots, 0)
    actions = np.where(attacks & _pick(mask, attack), attack, actions)
    return np.where(step.alive, actions, 0).astype(np.int32)


def _polar_actions(attacks: Array, headings: Array) -> Array:
    """Points at the target. The environment makes that a move while nobody is in reach."""
    angles = np.arctan2(headings[..., 1], headings[..., 0])
    lengths = np.minimum(np.linalg.norm(headings, axis=-1), SMAC_REACH)
    return np.stack([attacks, angles, lengths], axis=-1).astype(np.float32)
