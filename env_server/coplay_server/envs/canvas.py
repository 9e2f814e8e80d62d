"""Draws smooth shapes in world coordinates."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from coplay.tensors import Array
from coplay.v1.service_pb2 import Figure

Colour = tuple[int, int, int] | tuple[int, int, int, int]

_OVERSAMPLING = 2
_BACKGROUND = (250, 250, 247)
_CAPTION = (70, 70, 70)
_CAPTION_HEIGHT = 1 / 16
_UNIT = 1 / 32
"""The height of the legend's letters. Both are shares of the picture's side."""


class Key(NamedTuple):
    """One entry of a legend: a disc or a square, perhaps with a letter on it, and its meaning."""

    meaning: str
    colour: Colour
    letter: str = ""
    is_square: bool = False
    scale: float = 1.0


class View:
    """Fits the square from -reach to +reach, with y upwards, between a caption and a legend.

    Its places and lengths are shares of the picture's side, so they hold at every size.
    """

    def __init__(self, reach: float, keys: Sequence[Key]) -> None:
        self.keys = keys
        self.key_places: list[tuple[float, int]] = []
        """Each key's left end, and its line of the legend."""
        left, line = _UNIT / 2, 0
        for key in keys:
            width = (2.2 + _font(100).getlength(key.meaning) / 100) * _UNIT
            if left + width > 1 and self.key_places:
                left, line = _UNIT / 2, line + 1
            self.key_places.append((left, line))
            left += width
        self.legend_top = 1 - (1.5 * (line + 1) + 0.4) * _UNIT
        self.scale = (self.legend_top - _CAPTION_HEIGHT) / (2 * float(reach))

    def place(self, x: float, y: float) -> tuple[float, float]:
        """Returns where a point of the world is, from the picture's top left corner."""
        middle = (_CAPTION_HEIGHT + self.legend_top) / 2
        return 0.5 + float(x) * self.scale, middle - float(y) * self.scale

    def figure(self, name: str, x: float, y: float, radius: float) -> Figure:
        """Returns the figure of a disc in the world."""
        across, down = self.place(x, y)
        return Figure(name=name, x=across, y=down, radius=float(radius) * self.scale)


class Canvas:
    """Draws a view at a size in pixels."""

    def __init__(self, size: int, view: View) -> None:
        self._view = view
        self._pixels = size * _OVERSAMPLING
        self._scale = self._pixels * view.scale
        self._image = Image.new("RGB", (self._pixels, self._pixels), _BACKGROUND)
        self._draw = ImageDraw.Draw(self._image, "RGBA")

    def disc(self, x: float, y: float, radius: float, colour: Colour) -> None:
        pixels = min(float(radius) * self._scale, 2 * self._pixels)
        self._draw.circle(self._pixel(x, y), pixels, fill=colour)

    def box(self, left: float, bottom: float, width: float, height: float, colour: Colour) -> None:
        corners = self._pixel(left, bottom + height), self._pixel(left + width, bottom)
        self._draw.rectangle(corners, fill=colour)

    def line(
        self, start: Sequence[float], end: Sequence[float], width: float, colour: Colour
    ) -> None:
        ends = self._pixel(*start), self._pixel(*end)
        self._draw.line(ends, fill=colour, width=max(round(width * self._scale), 1))

    def letter(
        self, x: float, y: float, height: float, text: str, colour: Colour = _BACKGROUND
    ) -> None:
        """Writes text, centred on a point."""
        font = _font(round(height * self._scale))
        self._draw.text(self._pixel(x, y), text, fill=colour, font=font, anchor="mm")

    def finish(self, caption: str) -> Image.Image:
        """Adds the caption above the view and the legend below it, and returns the picture."""
        side, unit = self._pixels, self._pixels * _UNIT
        height, top = side * _CAPTION_HEIGHT, side * self._view.legend_top
        self._draw.rectangle((0, 0, side, height), fill=_BACKGROUND)
        self._draw.text((unit / 2, height / 2), caption, _CAPTION, _font(side // 26), "lm")
        self._draw.rectangle((0, top, side, side), fill=_BACKGROUND)
        for key, (left, line) in zip(self._view.keys, self._view.key_places, strict=True):
            x, y = side * left + 0.6 * unit, top + (1.5 * line + 0.95) * unit
            half = 0.6 * key.scale * unit
            mark = self._draw.rectangle if key.is_square else self._draw.ellipse
            mark((x - half, y - half, x + half, y + half), fill=key.colour)
            self._draw.text((x, y), key.letter, _BACKGROUND, _font(round(0.85 * unit)), "mm")
            self._draw.text((x + 0.9 * unit, y), key.meaning, _CAPTION, _font(round(unit)), "lm")
        return self._image.reduce(_OVERSAMPLING)

    def _pixel(self, x: float, y: float) -> tuple[float, float]:
        across, down = self._view.place(x, y)
        return self._pixels * across, self._pixels * down


def nearest_first(origin: Array, places: Array, present: Array) -> Array:
    """Returns the order in which an observation lists [n, 2] places, with the absent last."""
    squares = np.square(places.astype(float) - origin).sum(axis=1)
    return np.argsort(np.where(present, squares, np.inf), kind="stable")


@functools.lru_cache(maxsize=64)
def _font(pixels: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(max(pixels, 1))
