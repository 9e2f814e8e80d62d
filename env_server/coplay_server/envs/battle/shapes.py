"""The shapes of a battle's observations, state and actions."""

import dataclasses
import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from coplay.battles import entities
from coplay.battles.meanings import meaning_of
from coplay.battles.teams import ALLIES, ENEMIES, Teams
from coplay.battles.units import FIRST_ATTACK, NAMES, SMAC_REACH, TYPES
from coplay.specs import Agent, Aggregate, Part, Spec, TeamLayout, width
from coplay.tensors import Array
from coplay_server.envs.battle.options import BattleOptions
from coplay_server.envs.battle.rules.records import Features


def features_of(options: BattleOptions) -> Features:
    teams = options.teams
    allies, enemies = teams.sizes
    has_healers = any(TYPES[name].healing for name in teams.possible_types(0))
    return Features(
        allies=allies,
        enemies=enemies,
        max_steps=options.max_steps,
        choices=FIRST_ATTACK + (max(allies, enemies) if has_healers else enemies),
        ally_shields=teams.has_shields(0),
        enemy_shields=teams.has_shields(1),
        type_bits=len(teams.one_hot(0)),
        nearest_first=options.order == "nearest",
        shared=options.observation == "shared",
        polar=options.actions == "polar",
        own_position=options.obs_own_pos,
        masks_by_reach=options.action_mask,
        hides_enemies=options.prob_obs_enemy < 1,
    )


def type_columns(teams: Teams) -> Array:
    """Returns each type's column in the allies' one-hot and in the enemies', as [2, types]."""
    columns = np.zeros((2, len(NAMES)), np.int64)
    for side in range(2):
        for column, name in enumerate(teams.one_hot(side)):
            columns[side, NAMES.index(name)] = column
    return np.tile(columns, 2)  # The stock types have the same columns.


def info_key(key: str, team: str) -> str:
    """Returns the key that a team's info has where both sides are agents."""
    return key if key == "length" else f"{key}/{team}"


def spec_of(options: BattleOptions) -> Spec:
    if options.opponent == "scripted":
        return _spec_of_allies(options)
    allies, enemies = (_spec_of_allies(options.as_seen_by(team)) for team in (ALLIES, ENEMIES))
    alike = allies.observation_parts == enemies.observation_parts
    return dataclasses.replace(
        allies,
        agents=allies.agents
        + tuple(it._replace(name=f"enemy_{it.name}", team=ENEMIES) for it in enemies.agents),
        observation_parts=allies.observation_parts if alike else (),
        state_size=allies.state_size + enemies.state_size,
        state_parts=allies.state_parts
        + tuple(part._replace(name=f"{part.name}/{ENEMIES}") for part in enemies.state_parts),
        infos={
            info_key(key, team): aggregate
            for key, aggregate in allies.infos.items()
            for team in (ALLIES, ENEMIES)
        },
        meaning=allies.meaning.shared_with(enemies.meaning),
        opposing_teams=(ALLIES, ENEMIES),
        team_layouts={
            ALLIES: TeamLayout(allies.observation_parts, allies.state_parts, 0, allies.meaning),
            ENEMIES: TeamLayout(
                enemies.observation_parts, enemies.state_parts, allies.state_size, enemies.meaning
            ),
        },
    )


def _vitals(features: Features) -> tuple[int, int]:
    """Counts the columns of an ally's and of an enemy's health, and of any shield and type."""
    return (
        1 + features.ally_shields + features.type_bits,
        1 + features.enemy_shields + features.type_bits,
    )


def smac_observation_parts(options: BattleOptions) -> tuple[Part, ...]:
    """Returns the parts of what `rules.observations.observe` writes."""
    features = features_of(options)
    ally, enemy = _vitals(features)
    own = ally + (3 if features.shared else 0) + (2 if features.own_position else 0)
    return (
        *([Part("summary", 2, 4)] if features.shared else []),
        Part("moves", 1, 4),
        Part("enemies", features.enemies, 4 + enemy),
        Part("allies", features.allies - 1, 4 + ally),
        Part("self", 1, own),
    )


def _spec_of_allies(options: BattleOptions) -> Spec:
    features = features_of(options)
    (allies, enemies), (ally, enemy) = options.teams.sizes, _vitals(features)
    if options.observation == "entities":
        observation, choices = entities.OBSERVATION_PARTS, entities.CHOICES
        state = entities.state_parts(allies, enemies)
    else:
        observation, choices = smac_observation_parts(options), features.choices
        state = (
            Part("allies", allies, 3 + ally),
            Part("enemies", enemies, 2 + enemy),
            Part("last_actions", allies, 3 if features.polar else choices),
        )
    observation_space = Box(-np.inf, np.inf, (width(observation),), np.float32)
    low, high = np.array([[0, -math.pi, 0], [1, math.pi, SMAC_REACH]], np.float32)
    action_space = Box(low, high) if features.polar else Discrete(choices)
    infos: dict[str, Aggregate] = dict.fromkeys(
        ("won", "length", "dead_allies", "dead_enemies"), "last"
    )
    if options.illegal_actions == "stop":
        infos["illegal_actions"] = "sum"
    return Spec(
        agents=tuple(
            Agent(f"{name}_{number}", ALLIES, observation_space, action_space)
            for name, count in sorted(options.allies.items())
            for number in range(count)
        ),
        observation_parts=observation,
        state_size=width(state),
        state_parts=state,
        infos=infos,
        masked=not features.polar,
        max_episode_steps=options.max_steps,
        meaning=meaning_of(dict(options)),
    )


def labels(options: BattleOptions) -> dict[str, Any]:
    """Returns the names of the actions and of the observations' columns, for `Spec.details`."""
    teams = [ALLIES, ENEMIES] if options.opponent == "agents" else [ALLIES]
    meanings = [meaning_of(dict(options), team) for team in teams]
    by_team = [meaning.columns for meaning in meanings]
    columns = {part: [list(own[part]) for own in by_team] for part in by_team[0]}
    if len(by_team) > 1:
        # The teams' one-hots may list the types in other orders.
        columns = {
            part: [_without_types(names) for names in both] for part, both in columns.items()
        }
    count = entities.TARGETS if options.observation == "entities" else max(options.teams.sizes)
    targets = [f"target {number}" for number in range(count)]
    return {"actions": [*meanings[0].choices, *targets], "columns": columns}


def _without_types(names: list[str]) -> list[str]:
    return ["type" if name.startswith("is ") else name for name in names]
