"""What an environment looks like: its agents, spaces and options. See spec.proto."""

import contextlib
import json
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, cast

import numpy as np
from gymnasium.spaces import Space, flatdim

from coplay import values
from coplay.codec import actions, spaces
from coplay.errors import ServerError
from coplay.hints import brief
from coplay.tensors import Array
from coplay.v1 import spec_pb2

Aggregate = Literal["last", "sum", "mean"]


class Agent(NamedTuple):
    """One agent that can appear in an episode. Agents on one side share a `team`."""

    name: str
    team: str
    observation_space: Space[Any]
    action_space: Space[Any]


class Part(NamedTuple):
    """A named piece of an observation or a state, with `entities` rows of `size` numbers."""

    name: str
    entities: int
    size: int


def width(parts: tuple[Part, ...]) -> int:
    """Returns how many numbers these parts cover."""
    return sum(part.entities * part.size for part in parts)


def split(rows: Array, parts: tuple[Part, ...]) -> dict[str, Array]:
    """Returns each part of [..., width] rows by its name, as [..., entities, size]."""
    pieces, start = {}, 0
    for name, entities, size in parts:
        columns = rows[..., start : start + entities * size]
        pieces[name] = columns.reshape(*rows.shape[:-1], entities, size)
        start += entities * size
    return pieces


class Aim(NamedTuple):
    """A run of discrete actions, with one for each entity of an observation part."""

    name: str
    first_choice: int
    part: str
    counts_self: bool = False
    if_part: str = ""
    if_column: str = ""


@dataclass(frozen=True, kw_only=True)
class Meaning:
    """Says what a policy reads and does. Meaning in spec.proto defines each field."""

    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    choices: tuple[str, ...] = ()
    aims: tuple[Aim, ...] = ()
    action_columns: tuple[str, ...] = ()
    defining_options: tuple[str, ...] = ()
    limiting_options: tuple[str, ...] = ()
    observation_sets: tuple[str, ...] = ()
    state_sets: tuple[str, ...] = ()

    def shared_with(self, other: "Meaning") -> "Meaning":
        """Returns the meaning of a game that has two such teams, whose options are the same."""
        columns = self.columns if self.columns == other.columns else {}
        return replace(self, columns=columns, aims=tuple(dict.fromkeys(self.aims + other.aims)))


class TeamLayout(NamedTuple):
    """The parts of one team's observations, and of its stretch of the state."""

    observation_parts: tuple[Part, ...]
    state_parts: tuple[Part, ...]
    state_start: int = 0
    meaning: Meaning = Meaning()


@dataclass(frozen=True, kw_only=True)
class Spec:
    """Describes an environment. EnvironmentSpec in spec.proto defines each field.

    An environment states the first group of fields, and the server adds the second.
    """

    agents: tuple[Agent, ...]
    state_size: int
    observation_parts: tuple[Part, ...] = ()
    state_parts: tuple[Part, ...] = ()
    infos: Mapping[str, Aggregate] = field(default_factory=dict)
    masked: bool = False
    deterministic: bool = True
    snapshots: bool = True
    renders: bool = True
    replays: bool = False
    max_episode_steps: int = 0
    suggested_copies: int = 0
    unavailable: str = ""
    mask_source: str = ""
    agent_ids: tuple[Hashable, ...] = ()
    state_space: Space[Any] | None = None
    state_repeats_observations: bool = False
    opposing_teams: tuple[str, ...] = ()
    team_layouts: Mapping[str, TeamLayout] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict, repr=False)
    meaning: Meaning = field(default_factory=Meaning, repr=False)

    name: str = ""
    version: int = 0
    description: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)
    options_schema: Mapping[str, Any] = field(default_factory=dict, repr=False)
    mutable_options: tuple[str, ...] = ()
    fingerprint: str = ""
    code_digest: str = ""

    @property
    def hosted(self) -> bool:
        """Whether the server hosts it: a PettingZoo or Gymnasium environment, or a program."""
        return bool(self.agent_ids)

    @cached_property
    def num_agents(self) -> int:
        """The number of agents, which shapes call N."""
        return len(self.agents)

    @cached_property
    def teams(self) -> tuple[str, ...]:
        """The names of the agents' teams, in the order of their first agents."""
        return tuple(dict.fromkeys(agent.team for agent in self.agents))

    @cached_property
    def observation_size(self) -> int:
        """The width of the widest flattened observation, which shapes call O."""
        return max(flatdim(agent.observation_space) for agent in self.agents)

    @cached_property
    def choices(self) -> Array:
        """Each agent's number of discrete actions, as [N]. It is 0 for an agent that has none."""
        return np.array([actions.choices(agent.action_space) for agent in self.agents])

    @property
    def own_choices(self) -> Array:
        """A new [N, A] mask of the discrete actions that each agent has, without the padding."""
        return np.arange(self.num_choices) < self.choices[:, None]

    @cached_property
    def num_choices(self) -> int:
        """The most discrete actions that an agent has, which shapes call A. It may be 0."""
        return int(self.choices.max())

    @cached_property
    def action_sizes(self) -> Array:
        """The width of each agent's continuous action, as [N]. It is 0 for an agent with none."""
        return np.array([len(low) for low, _ in self._bounds_by_agent])

    @cached_property
    def action_size(self) -> int:
        """The width of the widest continuous action, which shapes call D. It may be 0."""
        return int(self.action_sizes.max())

    @cached_property
    def action_bounds(self) -> tuple[Array, Array]:
        """The lowest and highest continuous actions, each as [N, D] with 0 in the padding.

        A huge bound, such as the largest float32, stands for no bound and is infinite here.
        """
        low, high = np.zeros((2, self.num_agents, self.action_size), np.float32)
        for row, (own_low, own_high) in enumerate(self._bounds_by_agent):
            low[row, : len(own_low)] = own_low
            high[row, : len(own_high)] = own_high
        return low, high

    @cached_property
    def _bounds_by_agent(self) -> list[tuple[Array, Array]]:
        return [actions.bounds(agent.action_space) for agent in self.agents]


_PLAIN = [each.name for each in fields(Spec) if each.type in (bool, int, str)]
"""These fields are the same in the contract as in Python."""
_LISTS_OF_NAMES = [each.name for each in fields(Meaning) if each.type == tuple[str, ...]]
"""These fields of a meaning are tuples in Python."""


def pack(spec: Spec) -> spec_pb2.EnvironmentSpec:
    """Returns the contract's message for a spec."""

    def parts(named: tuple[Part, ...]) -> list[spec_pb2.Part]:
        return [spec_pb2.Part(name=name, count=count, size=size) for name, count, size in named]

    return spec_pb2.EnvironmentSpec(
        **{name: getattr(spec, name) for name in _PLAIN},
        options_json=json.dumps(spec.options),
        options_schema_json=json.dumps(spec.options_schema),
        details_json=json.dumps(spec.details) if spec.details else "",
        mutable_options=spec.mutable_options,
        agents=[
            spec_pb2.AgentSpec(
                name=agent.name,
                team=agent.team,
                observation_space=spaces.pack(agent.observation_space),
                action_space=spaces.pack(agent.action_space),
            )
            for agent in spec.agents
        ],
        agent_ids=map(values.pack, spec.agent_ids),
        state_space=None if spec.state_space is None else spaces.pack(spec.state_space),
        observation_parts=parts(spec.observation_parts),
        state_parts=parts(spec.state_parts),
        meaning=_pack_meaning(spec.meaning),
        opposing_teams=spec.opposing_teams,
        team_layouts=[
            spec_pb2.TeamLayout(
                team=team,
                observation_parts=parts(layout.observation_parts),
                state_parts=parts(layout.state_parts),
                state_start=layout.state_start,
                meaning=_pack_meaning(layout.meaning),
            )
            for team, layout in spec.team_layouts.items()
        ],
        infos=[
            spec_pb2.InfoSpec(name=name, aggregate=f"AGGREGATE_{aggregate.upper()}")
            for name, aggregate in spec.infos.items()
        ],
    )


def unpack(spec: spec_pb2.EnvironmentSpec) -> Spec:
    """Returns the spec that `pack` was given. It names any field that a server has left out."""
    if not spec.name and not spec.agents:
        raise ServerError("the server's reply lacks a spec")
    if not spec.agents and not spec.unavailable:
        raise _fault(spec, "lacks agents")

    def parts(named: Iterable[spec_pb2.Part]) -> tuple[Part, ...]:
        return tuple(Part(part.name, part.count, part.size) for part in named)

    def aggregate(info: spec_pb2.InfoSpec) -> Aggregate:
        name = spec_pb2.Aggregate.Name(info.aggregate)
        return cast(Aggregate, name.removeprefix("AGGREGATE_").lower())

    return Spec(
        **{name: getattr(spec, name) for name in _PLAIN},
        options=_unpack_object(spec, "options_json"),
        options_schema=_unpack_object(spec, "options_schema_json"),
        details=_unpack_object(spec, "details_json"),
        mutable_options=tuple(spec.mutable_options),
        agents=tuple(
            Agent(
                agent.name,
                agent.team,
                _unpack_space(spec, agent, "observation_space"),
                _unpack_space(spec, agent, "action_space"),
            )
            for agent in spec.agents
        ),
        agent_ids=tuple(map(values.unpack, spec.agent_ids)),
        state_space=spaces.unpack(spec.state_space) if spec.HasField("state_space") else None,
        observation_parts=parts(spec.observation_parts),
        state_parts=parts(spec.state_parts),
        meaning=_unpack_meaning(spec.meaning),
        opposing_teams=tuple(spec.opposing_teams),
        team_layouts={
            it.team: TeamLayout(
                parts(it.observation_parts),
                parts(it.state_parts),
                it.state_start,
                _unpack_meaning(it.meaning),
            )
            for it in spec.team_layouts
        },
        infos={info.name: aggregate(info) for info in spec.infos},
    )


def _fault(spec: spec_pb2.EnvironmentSpec, problem: str) -> ServerError:
    return ServerError(f"the server's spec of {spec.name} {problem}: see spec.proto")


def _unpack_object(spec: spec_pb2.EnvironmentSpec, name: str) -> dict[str, Any]:
    text = getattr(spec, name)
    with contextlib.suppress(ValueError):
        if isinstance(found := json.loads(text or "{}"), dict):
            return found
    raise _fault(spec, f"has {name} = {brief(text)}, which is no JSON object")


def _unpack_space(
    spec: spec_pb2.EnvironmentSpec, agent: spec_pb2.AgentSpec, name: str
) -> Space[Any]:
    message, place = getattr(agent, name), f"{name} of {agent.name!r}"
    if not message.ByteSize():
        raise _fault(spec, f"lacks the {place}")
    if message.HasField("box") and not message.box.dtype:
        raise _fault(spec, f"lacks the dtype in the {place}")
    try:
        return spaces.unpack(message)
    except (AssertionError, TypeError, ValueError) as error:  # Gymnasium raises all three.
        raise _fault(spec, f"has a wrong {place} ({error})") from None


def _pack_meaning(meaning: Meaning) -> spec_pb2.Meaning:
    return spec_pb2.Meaning(
        **{name: getattr(meaning, name) for name in _LISTS_OF_NAMES},
        columns=[
            spec_pb2.Meaning.Columns(part=part, names=names)
            for part, names in meaning.columns.items()
        ],
        aims=[spec_pb2.Aim(**aim._asdict()) for aim in meaning.aims],
    )


def _unpack_meaning(meaning: spec_pb2.Meaning) -> Meaning:
    return Meaning(
        **{name: tuple(getattr(meaning, name)) for name in _LISTS_OF_NAMES},
        columns={each.part: tuple(each.names) for each in meaning.columns},
        aims=tuple(Aim(*(getattr(aim, name) for name in Aim._fields)) for aim in meaning.aims),
    )
