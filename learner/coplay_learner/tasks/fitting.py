"""Says whether a policy fits a task, and which shapes fit several."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np
from gymnasium.spaces import Box, Discrete

from coplay.specs import Meaning, Spec, width
from coplay_learner.config.schema import RunConfig
from coplay_learner.nn.layouts import action_layout, observation_layout, state_layout, widest
from coplay_learner.tasks.task import changed_options

_ARCHITECTURE = (
    "hidden",
    "activation",
    "heading",
    "close_up",
    "polar",
    "recurrent",
    "encoder",
    "flat_stacks",
    "attend",
    "point_at",
    "entity_width",
    "mixing_width",
    "agent_ids",
)
"""These options give an algorithm's weights their meaning."""
_FAMILIES = {"ippo": "ppo", "grouped-ppo": "ppo", "vdn": "qmix"}
"""Each of these algorithms can exchange weights with the one that it maps to."""


def obstacle(source: RunConfig, trained_on: Spec, config: RunConfig, spec: Spec) -> str | None:
    """Says why a policy of one config and environment does not fit another, if it does not."""
    old, new = source.algorithm, config.algorithm
    if _FAMILIES.get(old["name"], old["name"]) != _FAMILIES.get(new["name"], new["name"]):
        return f"algorithm.name differs: {old['name']!r} and {new['name']!r}"
    for key in _ARCHITECTURE:
        if key in old and key in new and old[key] != new[key]:
            return f"algorithm.{key} differs: {old[key]!r} and {new[key]!r}"
    reason = mismatch(trained_on, spec)
    if reason is None and not same_shapes(trained_on, spec):
        return misaimed(config, spec)
    return reason


def misaimed(config: RunConfig, spec: Spec) -> str | None:
    """Says why `algorithm.point_at` would score actions by the wrong entities, if it would.

    It gives the last actions of every agent to the entities of one part.
    """
    name = config.algorithm.get("point_at")
    counts = {part.name: part.entities for part in spec.observation_parts}
    if name not in counts:
        return None
    # An aim that has a condition comes later, and is the more telling one.
    for aim in reversed(spec.meaning.aims):
        is_last = aim.first_choice + counts[name] == spec.num_choices
        if aim.part != name or aim.counts_self or not is_last:
            whose = f" of an agent that observes {aim.if_column!r}" if aim.if_column else ""
            return (
                f"algorithm.point_at needs the last actions of every agent to aim at {name!r}, "
                f"one at each. In {spec.name}, those{whose} from {aim.first_choice} on "
                f"{aim.name} {aim.part!r}: set it to ''"
            )
    return None


def mismatch(first: Spec, second: Spec) -> str | None:
    """Says why one policy cannot play both, if so.

    Their columns and actions must mean the same, as far as both specs tell. The counts of their
    entities may differ.
    """

    def differ(what: str, ours: object, theirs: object) -> str:
        if first.name == second.name:
            return f"{what}: {ours} and {theirs}, as the two have other options of {first.name}"
        return f"{what}: {ours} in {first.name}, and {theirs} in {second.name}"

    def actions(spec: Spec) -> str:
        low, high = (np.unique(bound, axis=0).round(3).tolist() for bound in spec.action_bounds)
        kinds = {"discrete": spec.num_choices, f"continuous from {low} to {high}": spec.action_size}
        return " and ".join(kind for kind, count in kinds.items() if count)

    if actions(first) != actions(second):
        return differ("the actions differ", actions(first), actions(second))
    ours, theirs = observation_layout(first), observation_layout(second)
    names = [[part.name for part in layout] for layout in (ours, theirs)]
    if names[0] != names[1]:
        return differ("the observation's parts differ", *names)
    for one, other in zip(ours, theirs, strict=True):
        if one.size != other.size:
            what = f"the observation part {one.name!r} differs in the numbers of an entity"
            return differ(what, one.size, other.size)
    if ours == theirs and first.num_choices != second.num_choices:
        return differ("the number of actions differs", first.num_choices, second.num_choices)
    meanings = [(first.meaning, second.meaning)] + [
        (layout.meaning, second.team_layouts[team].meaning)
        for team, layout in first.team_layouts.items()
        if team in second.team_layouts
    ]
    for one_meaning, other_meaning in meanings:
        known = _named(other_meaning)
        for what, own in _named(one_meaning).items():
            if own and known.get(what) and own != known[what]:
                return differ(f"{what} differ in meaning", own, known[what])
    keys = first.meaning.defining_options + second.meaning.defining_options
    return _other_option(first, second, keys, "what observations or actions mean")


def handicap(trained_on: Spec, spec: Spec) -> str | None:
    """Says why a policy would not play as it was trained to, as an opponent or an entrant must."""
    keys = trained_on.meaning.limiting_options + spec.meaning.limiting_options
    return mismatch(trained_on, spec) or _other_option(
        trained_on, spec, keys, "what agents see or may do"
    )


def _named(meaning: Meaning) -> dict[str, list[str]]:
    """Returns each list of names that a meaning has, under words that say what it names."""
    named = {
        f"the columns of the observation part {part!r}": list(names)
        for part, names in meaning.columns.items()
    }
    named["the discrete actions"] = list(meaning.choices)
    named["the continuous actions"] = list(meaning.action_columns)
    # An aim's condition is a column, which tells a policy of either spec when that aim holds.
    named["the aimed actions"] = [
        f"{aim.name} {aim.part}" for aim in meaning.aims if not aim.if_column
    ]
    return named


def _other_option(first: Spec, second: Spec, keys: Iterable[str], effect: str) -> str | None:
    """Names the first of these options that differs, if any does."""
    changed = changed_options(first, second)
    for key in keys:
        if key in changed:
            ours, theirs = changed[key]
            return f"env.options.{key} differs, which changes {effect}: {ours!r} and {theirs!r}"
    return None


def same_shapes(first: Spec, second: Spec) -> bool:
    """Says whether networks and buffers that were built for one spec fit the other as they are."""
    return (
        observation_layout(first, ids=True) == observation_layout(second, ids=True)
        and action_layout(first) == action_layout(second)
        and first.state_size == second.state_size
        and first.opposing_teams == second.opposing_teams
    )


def widest_spec(specs: Sequence[Spec]) -> Spec:
    """Returns the smallest spec that has room for each of these. That may be one of them."""
    if len(specs) == 1:
        return specs[0]
    largest = max(specs, key=lambda spec: spec.num_agents)
    observation = widest(map(observation_layout, specs))
    state = widest(map(state_layout, specs))
    choices = max(spec.num_choices for spec in specs)
    needed = largest.num_agents, observation, state, choices
    for spec in specs:
        if (
            spec.num_agents,
            observation_layout(spec),
            state_layout(spec),
            spec.num_choices,
        ) == needed:
            return spec
    agents = tuple(
        agent._replace(
            observation_space=Box(-np.inf, np.inf, (width(observation),)),
            action_space=Discrete(choices) if choices > largest.num_choices else agent.action_space,
        )
        for agent in largest.agents
    )
    return dataclasses.replace(
        largest,
        agents=agents,
        observation_parts=observation,
        state_size=width(state),
        state_parts=tuple(part._replace(name=part.name.removeprefix("state ")) for part in state),
    )
