"""Layouts, which describe a row of numbers as named parts, and what two have in common."""

from collections.abc import Iterable, Iterator

import numpy as np
from torch import Tensor

from coplay.specs import Part, Spec
from coplay.tensors import Array

Layout = tuple[Part, ...]


def plain(name: str, size: int) -> Layout:
    """Returns the layout of `size` numbers that describe one thing."""
    return (Part(name, 1, size),)


def each(name: str, count: int, size: int = 1) -> Layout:
    """Returns the layout of `count` entities, each with a slot of `size` numbers."""
    return (Part(name, count, size),)


def observation_layout(spec: Spec, *, ids: bool = False) -> Layout:
    """Returns the layout of an observation, perhaps followed by a one-hot id of the agent."""
    parts = spec.observation_parts or plain("observation", spec.observation_size)
    return parts + each("agent ids", spec.num_agents) if ids else parts


def state_layout(spec: Spec) -> Layout:
    """Returns the state's layout. Its names differ from an observation's, as critics read both."""
    parts = spec.state_parts or plain("", spec.state_size)
    return tuple(part._replace(name=f"state {part.name}") for part in parts)


def state_sets(spec: Spec) -> list[str]:
    """Returns the names, in `state_layout`, of the parts that are sets."""
    return [f"state {name}" for name in spec.meaning.state_sets]


def action_layout(spec: Spec) -> Layout:
    """Returns the layout of a number for each choice, and then for each part of an action."""
    choices = each("choices", spec.num_choices) if spec.num_choices else ()
    return choices + (plain("action", spec.action_size) if spec.action_size else ())


def columns(layout: Layout) -> Iterator[tuple[Part, Array]]:
    """Yields each part, with the [entities, size] places of its numbers in a row."""
    start = 0
    for part in layout:
        end = start + part.entities * part.size
        yield part, np.arange(start, end).reshape(part.entities, part.size)
        start = end


def split_rows(rows: Tensor, layout: Layout) -> dict[Part, Tensor]:
    """Returns the columns of each part, as views of [..., width] rows."""
    pieces = rows.split([part.entities * part.size for part in layout], -1)
    return dict(zip(layout, pieces, strict=True))


def common(source: Layout, target: Layout, *, repeat: bool = False) -> tuple[Array, Array]:
    """Returns the places, in each of two rows, of the numbers that mean the same in both.

    With `repeat`, the entities that only the target has are paired with the source's last.
    """
    found = {part.name: places for part, places in columns(source)}
    theirs, ours = [np.zeros(0, int)], [np.zeros(0, int)]
    for part, places in columns(target):
        other = found.get(part.name)
        if other is not None and len(other):
            count = part.entities if repeat else min(part.entities, len(other))
            size = min(part.size, other.shape[1])
            theirs.append(other[np.minimum(np.arange(count), len(other) - 1), :size].ravel())
            ours.append(places[:count, :size].ravel())
    return np.concatenate(theirs), np.concatenate(ours)


def widest(layouts: Iterable[Layout]) -> Layout:
    """Returns the smallest layout that has room for each of these."""
    parts: dict[str, Part] = {}
    for name, entities, size in (part for layout in layouts for part in layout):
        known = parts.get(name, Part(name, 0, 0))
        parts[name] = Part(name, max(entities, known.entities), max(size, known.size))
    return tuple(parts.values())
