"""A program's reply to `describe`, and the spaces that it stands for."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space
from pydantic import Field, ValidationInfo, field_validator, model_validator

from coplay.specs import Aggregate
from coplay.validation import Options, validate

_MAX_NUMBERS = 1 << 23
"""No more would fit in a line."""

Count = Annotated[int, Field(ge=1, le=_MAX_NUMBERS)]
Counts = Annotated[list[Count], Field(min_length=1, max_length=8)]


class Numbers(Options):
    """An array of numbers. A bound is one for all of them, or a flat list with one for each."""

    shape: Counts
    low: float | list[float] | None = None
    high: float | list[float] | None = None
    dtype: Literal["float32", "uint8"] = "float32"

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        size = math.prod(self.shape)
        if size > _MAX_NUMBERS:
            raise ValueError(f"the shape {self.shape} has over {_MAX_NUMBERS:,} numbers")
        for bound in (self.low, self.high):
            if isinstance(bound, list) and len(bound) != size:
                raise ValueError(f"the shape {self.shape} has a bound of {len(bound)} numbers")
        self.space()  # It refuses bounds that cross, or that do not fit the type.
        return self

    def space(self) -> Box:
        widest = (0, 255) if self.dtype == "uint8" else (-np.inf, np.inf)
        low, high = (
            np.resize(usual if given is None else given, self.shape)
            for given, usual in zip((self.low, self.high), widest, strict=True)
        )
        if (low > high).any() or low.min() < widest[0] or high.max() > widest[1]:
            raise ValueError(f"no number of {self.dtype} is from {low.max()} to {high.min()}")
        return Box(low.astype(self.dtype), high.astype(self.dtype), dtype=np.dtype(self.dtype).type)


class Agent(Options):
    """One agent that can appear in an episode."""

    name: str = Field(min_length=1)
    observation: Count | Numbers
    """A count stands for so many numbers without bounds."""
    action: Count | Counts | Numbers
    """A count stands for one choice among so many, and a list for several choices at once."""

    @field_validator("observation", "action", mode="before")
    @classmethod
    def _read_numbers(cls, value: Any, field: ValidationInfo) -> Any:
        """Checks an object as `Numbers` alone, so that an error does not list the other forms."""
        if not isinstance(value, dict):
            return value
        return validate(Numbers, value, noun="agent key", prefix=f"{field.field_name}.")

    def observation_space(self) -> Box:
        own = self.observation
        return (Numbers(shape=[own]) if isinstance(own, int) else own).space()

    def action_space(self) -> Space[Any]:
        if isinstance(self.action, Numbers):
            return self.action.space()
        return Discrete(self.action) if isinstance(self.action, int) else MultiDiscrete(self.action)


class Part(Options):
    """A named piece of an observation or a state, with `entities` rows of `size` numbers."""

    name: str
    entities: Count
    size: Count


class Description(Options):
    """A game's agents and spaces, and what its program can do."""

    agents: list[Agent] = Field(min_length=1)
    """Each agent's `name`, `observation` and `action`. Every list of agents has this order."""
    masks: bool = False
    """Whether the replies to `reset` and `step` may have action masks."""
    save: bool = False
    """Whether the program answers `save` and `load`."""
    render: bool = False
    """Whether the program answers `render`."""
    state: int = Field(default=0, ge=0, le=_MAX_NUMBERS)
    """How many numbers the global state has. With 0, it is all observations side by side."""
    max_episode_steps: int = Field(default=0, ge=0, lt=2**32)
    """The time limit, in steps, at which Coplay truncates an episode. With 0 there is none."""
    opposing_teams: dict[str, list[str]] = Field(default={})
    """The teams that play against each other, each with the names of its agents."""
    info_aggregates: dict[str, Aggregate] | None = None
    """The info keys to report, each with how an episode sums it up: "last", "sum" or "mean"."""
    observation_parts: list[Part] = Field(default=[])
    """The `name`, `entities` and `size` of each piece of an observation."""
    state_parts: list[Part] = Field(default=[])
    """The `name`, `entities` and `size` of each piece of the state."""
    version: int = Field(default=1, ge=1, lt=2**32)
    """A number to raise when the game's dynamics change."""
    suggested_copies: Count | None = None
    """The most copies that an evaluation should use. By default it follows from a step's time."""

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        names: set[str] = set()
        for agent in self.agents:
            if agent.name in names:
                raise ValueError(f"agents has the name {agent.name!r} twice")
            names.add(agent.name)
        for members in self.opposing_teams.values():
            if strangers := set(members) - names:
                raise ValueError(f"opposing_teams has {min(strangers)!r}, which is not in agents")
        return self
