"""Draws the settings that a study tunes its arms over."""

import math
import zlib
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from coplay.errors import InvalidArgumentError, naming
from coplay.hints import brief
from coplay.validation import Options, validate


class Range(Options):
    """A range from which tuning draws the values of one config key."""

    low: int | float
    """The lowest value. If both ends are whole numbers, so are the values, and otherwise they have
    3 significant digits."""
    high: int | float
    """The highest value, which may itself be drawn."""
    log: bool = False
    """Draws evenly on a logarithmic scale, as suits a learning rate. `low` must then be above 0."""

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low should be below high and, with log, above 0")
        return self

    def at(self, share: float) -> float:
        """Returns the value that lies that share of the way through the range."""
        whole = isinstance(self.low, int) and isinstance(self.high, int)
        # Whole numbers are rounded down, so the highest needs the room up to the next one.
        end = self.high + 1 if whole else self.high
        if self.log:
            value = self.low * (end / self.low) ** share
        else:
            value = self.low + share * (end - self.low)
        rounded = math.floor(value) if whole else float(f"{value:.3g}")
        return min(max(rounded, self.low), self.high)


Space = dict[str, Range | list[Any]]


def read_space(*tables: Any, prefix: str = "") -> Space:
    """Returns each config key's choices. A later table overrides an earlier one."""
    space: Space = {}
    for table in tables:
        if not isinstance(table, Mapping):
            raise InvalidArgumentError(
                f"search has {brief(table)} for {prefix[:-1]!r}, but needs a list that is not "
                "empty, or { low = ..., high = ... }"
            )
        for name, value in table.items():
            if isinstance(value, list) and value:
                space[prefix + name] = value
            elif isinstance(value, Mapping) and value.keys() & {"low", "high"}:
                with naming(f"search {prefix + name!r}"):
                    space[prefix + name] = validate(Range, value, noun="key")
            else:
                space |= read_space(value, prefix=f"{prefix}{name}.")
    return space


def draw(space: Space, trials: int) -> list[dict[str, Any]]:
    """Returns that many different settings, or all if there are fewer.

    A higher count only adds to them. Each key has its own random stream, so that arms which search
    it try the same values.
    """
    if not space:
        return []
    streams = {key: np.random.default_rng(zlib.crc32(key.encode())) for key in space}
    found: dict[str, dict[str, Any]] = {}
    for _ in range(100 * trials):
        point = {}
        for key, choices in space.items():
            share = streams[key].random()
            if isinstance(choices, Range):
                point[key] = choices.at(share)
            else:
                point[key] = choices[int(share * len(choices))]
        found[repr(point)] = point
        if len(found) == trials:
            break
    return list(found.values())
