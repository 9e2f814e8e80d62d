"""What an environment looks like: its agents, spaces and options. See spec.proto."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, cast

import numpy as np
from gymnasium.spaces import Box, Space, flatdim

from coplay import spaces
from coplay.tensors import Array
from coplay.v1 import spec_pb2

Aggregate = Literal["last", "sum", "mean"]


class Agent(NamedTuple):
    name: str
    team: str
    observation_space: Space[Any]
    action_space: Space[Any]


class Part(NamedTuple):
    """A piece of an observation or a state: `entities` rows of `size` numbers."""

    name: str
    entities: int
    size: int


def width(parts: tuple[Part, ...]) -> int:
    return sum(part.entities * part.size for part in parts)


@dataclass(frozen=True, kw_only=True)
class Spec:
    """An environment states the first group of fields, and the server adds the second."""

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

    name: str = ""
    version: int = 0
    description: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)
    options_schema: Mapping[str, Any] = field(default_factory=dict, repr=False)
    mutable_options: tuple[str, ...] = ()
    fingerprint: str = ""

    @cached_property
    def num_agents(self) -> int:
        """N."""
        return len(self.agents)

    @cached_property
    def observation_size(self) -> int:
        """O."""
        return max(flatdim(agent.observation_space) for agent in self.agents)

    @cached_property
    def choices(self) -> Array:
        """[N]: each agent's number of discrete actions, or 0 if its actions are continuous."""
        return np.array([spaces.choices(agent.action_space) for agent in self.agents])

    @cached_property
    def num_choices(self) -> int:
        """A, or 0 if no agent has discrete actions."""
        return int(self.choices.max())

    @cached_property
    def action_sizes(self) -> Array:
        """[N]: the width of each agent's continuous action, or 0 if its actions are discrete."""
        actions = [agent.action_space for agent in self.agents]
        return np.array([flatdim(space) if isinstance(space, Box) else 0 for space in actions])

    @cached_property
    def action_size(self) -> int:
        """D, or 0 if no agent has continuous actions."""
        return int(self.action_sizes.max())

    @cached_property
    def action_bounds(self) -> tuple[Array, Array]:
        """The lowest and highest continuous actions, each [N, D], and 0 in the padding."""
        low, high = np.zeros((2, self.num_agents, self.action_size), np.float32)
        for row, agent in enumerate(self.agents):
            if isinstance(space := agent.action_space, Box):
                low[row, : space.low.size] = space.low.ravel()
                high[row, : space.high.size] = space.high.ravel()
        return low, high


_PLAIN = (
    *("name", "version", "description", "state_size", "masked", "deterministic", "snapshots"),
    *("renders", "replays", "fingerprint", "max_episode_steps", "suggested_copies", "unavailable"),
    "mask_source",
)
"""The fields that the contract has just as they are."""


def pack(spec: Spec) -> spec_pb2.EnvironmentSpec:
    def parts(named: tuple[Part, ...]) -> list[spec_pb2.Part]:
        return [spec_pb2.Part(name=name, count=count, size=size) for name, count, size in named]

    return spec_pb2.EnvironmentSpec(
        **{name: getattr(spec, name) for name in _PLAIN},
        options_json=json.dumps(spec.options),
        options_schema_json=json.dumps(spec.options_schema),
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
        observation_parts=parts(spec.observation_parts),
        state_parts=parts(spec.state_parts),
        infos=[
            spec_pb2.InfoSpec(name=name, aggregate=f"AGGREGATE_{aggregate.upper()}")
            for name, aggregate in spec.infos.items()
        ],
    )


def unpack(spec: spec_pb2.EnvironmentSpec) -> Spec:
    def aggregate(info: spec_pb2.InfoSpec) -> Aggregate:
        name = spec_pb2.Aggregate.Name(info.aggregate)
        return cast(Aggregate, name.removeprefix("AGGREGATE_").lower())

    return Spec(
        **{name: getattr(spec, name) for name in _PLAIN},
        options=json.loads(spec.options_json),
        options_schema=json.loads(spec.options_schema_json),
        mutable_options=tuple(spec.mutable_options),
        agents=tuple(
            Agent(a.name, a.team, spaces.unpack(a.observation_space), spaces.unpack(a.action_space))
            for a in spec.agents
        ),
        observation_parts=tuple(Part(p.name, p.count, p.size) for p in spec.observation_parts),
        state_parts=tuple(Part(p.name, p.count, p.size) for p in spec.state_parts),
        infos={info.name: aggregate(info) for info in spec.infos},
    )
