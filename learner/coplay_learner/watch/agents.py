"""Describes each agent for the page: the named parts of its observation, and its actions."""

import base64
import io
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Space, Tuple, flatdim
from PIL import Image

from coplay.codec import actions
from coplay.observations import grid_axes, is_image
from coplay.specs import Spec
from coplay.tensors import Array

_THUMBNAIL = (160, 160)
_MOST_NAMED_ACTIONS = 5000


class Piece(NamedTuple):
    """A named stretch of an observation: a table of `entities` rows, or else an `image`."""

    name: str
    entities: int
    size: int
    image: Box | None = None


class AgentView:
    """Cuts one agent's flat observation into its pieces."""

    def __init__(self, spec: Spec, place: int) -> None:
        self._spec, self._place = spec, place
        self._agent = agent = spec.agents[place]
        self._layout = spec.team_layouts.get(agent.team) or spec
        parts = self._layout.observation_parts
        self._pieces = [Piece(*part) for part in parts] or list(_pieces(agent.observation_space))

    def describe(self) -> dict[str, Any]:
        """Returns what stays the same throughout an episode."""
        columns = self._spec.details.get("columns", {})
        return {
            "name": self._agent.name,
            "team": self._agent.team,
            "choices": self._choice_names(),
            "actionColumns": list(self._layout.meaning.action_columns),
            "actionSize": int(self._spec.action_sizes[self._place]),
            "parts": [
                {
                    "name": piece.name,
                    "size": piece.size,
                    "isImage": piece.image is not None,
                    "columns": next(
                        (each for each in columns.get(piece.name, ()) if len(each) == piece.size),
                        list(self._layout.meaning.columns.get(piece.name, ())),
                    ),
                }
                for piece in self._pieces
            ],
        }

    def observation(self, row: Array) -> list[Any]:
        """Returns each piece of a flat observation: its numbers, or the address of its picture."""
        shown: list[Any] = []
        start = 0
        for piece in self._pieces:
            numbers = row[start : start + piece.entities * piece.size]
            start += len(numbers)
            shown.append(_thumbnail(piece.image, numbers) if piece.image else rounded(numbers))
        return shown

    def _choice_names(self) -> list[str]:
        """The page numbers any choices that have no name here."""
        space, count = self._agent.action_space, int(self._spec.choices[self._place])
        names: list[str] = self._spec.details.get("actions", [])[:count]
        is_plain = isinstance(space, Discrete) and not space.start
        if names or is_plain or count > _MOST_NAMED_ACTIONS:
            return names
        ranges = [pair for leaf in actions.leaves(space) for pair in actions.elements(leaf)]
        sizes, starts = [size for size, _ in ranges], [start for _, start in ranges]
        return [
            ", ".join(map(str, np.add(np.unravel_index(choice, sizes), starts).tolist()))
            for choice in range(count)
        ]


def rounded(numbers: Array, decimals: int = 3) -> list[Any]:
    """Returns numbers to that many decimals, with None for those that JSON cannot hold."""
    listed = np.asarray(numbers, float).round(decimals).tolist()
    return [number if math.isfinite(number) else None for number in listed]


def picture_address(picture: Image.Image) -> str:
    """Returns a data URL, so that the page needs no other file."""
    encoded = io.BytesIO()
    picture.save(encoded, "WEBP", quality=88, method=2)
    return f"data:image/webp;base64,{base64.b64encode(encoded.getvalue()).decode()}"


def _pieces(space: Space[Any], name: str = "") -> Iterator[Piece]:
    if isinstance(space, Dict | Tuple):
        for key, inner in space.items() if isinstance(space, Dict) else enumerate(space):
            yield from _pieces(inner, f"{name}.{key}" if name else str(key))
    elif isinstance(space, Box) and len(space.shape) > 1:
        image = space if is_image(space) else None
        yield Piece(name or "observation", math.prod(space.shape[:-1]), space.shape[-1], image)
    else:
        yield Piece(name or "observation", 1, flatdim(space))


def _thumbnail(space: Box, numbers: Array) -> str:
    """Shows three channels as colours, and any other number of them as their mean in grey."""
    pixels = np.atleast_3d(np.moveaxis(numbers.reshape(space.shape), grid_axes(space), (0, 1)))
    if pixels.ndim == 4:  # Of stacked frames, the last is shown.
        pixels = pixels[:, :, -1]
    if pixels.shape[-1] != 3:
        pixels = pixels.mean(axis=-1)
    if space.dtype != np.uint8 or space.high.max() < 255:
        pixels = 255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    picture = Image.fromarray(pixels.astype(np.uint8))
    picture.thumbnail(_THUMBNAIL)
    return picture_address(picture)
