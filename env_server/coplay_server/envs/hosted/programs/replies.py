"""Reads a program's replies to `reset`, `step`, `save` and `render`.

Each function raises ValueError, with a reason, for a reply that is wrong.
"""

import base64
import io
import math
from typing import Any, TypeVar

import numpy as np
from gymnasium.spaces import Box
from PIL import Image

from coplay.hints import brief
from coplay.tensors import Array
from coplay.validation import Options, validate
from coplay_server.envs.hosted.infos import LARGEST

_LEAST_FRAME_SIDE = 256
_MAX_FRAME_SIDE = 4096

ReplyT = TypeVar("ReplyT", bound=Options)


class ResetReply(Options):
    """What agents decide on. Each list has an entry for each agent."""

    observations: list[Any]
    masks: list[Any] | None = None
    state: list[Any] | None = None
    info: dict[str, Any] | list[dict[str, Any]] | None = None


class StepReply(ResetReply):
    """The outcome of a step, and the next decision. One value stands for that of every agent."""

    rewards: list[float] | float
    terminated: bool | list[bool]
    truncated: bool | list[bool] = False


class SaveReply(Options):
    saved: Any


class RenderReply(Options):
    pixels: list[Any] | None = None
    image: str | None = None


def read(kind: type[ReplyT], reply: dict[str, Any]) -> ReplyT:
    """Checks the keys of a reply, and the types of their values."""
    return validate(kind, reply, noun="reply key")


def for_each(value: Any, key: str, count: int) -> list[Any]:
    """Returns an entry for each of `count` agents, given a list of them or one for all."""
    if not isinstance(value, list):
        return [value] * count
    if len(value) != count:
        raise ValueError(f"{key} has {len(value)} entries, but needs {count}: one for each agent")
    return value


def numbers(value: Any, what: str, space: Box) -> Array:
    """Returns an array of the space's shape and type, given flat or in that shape."""
    array = _array(value, what)
    size = math.prod(space.shape)
    if array.shape not in (space.shape, (size,)):
        raise ValueError(f"{what} has shape {list(array.shape)}, but needs {list(space.shape)}")
    if space.dtype == np.uint8:
        return _as_bytes(array, what).reshape(space.shape)
    if not np.abs(array).max() <= LARGEST:
        wrong = array[~(np.abs(array) <= LARGEST)][0]
        raise ValueError(f"{what} has {wrong}, but should be finite as a float32")
    return array.astype(np.float32).reshape(space.shape)


def flags(value: Any, what: str, count: int) -> Array:
    """Returns a mask of `count` flags, given as booleans or as 0 and 1."""
    if not isinstance(value, list) or len(value) != count or any(it not in (0, 1) for it in value):
        raise ValueError(f"{what} is {brief(value)}, but needs {count} flags: true or false")
    return np.array(value, np.int8)


def frame(reply: dict[str, Any]) -> Array:
    """Returns a picture as RGB. A small one, such as a board, is enlarged without blurring."""
    drawn = read(RenderReply, reply)
    if drawn.image is not None:
        pixels = _decode_image(drawn.image)
    elif drawn.pixels is not None:
        pixels = _as_bytes(_array(drawn.pixels, "pixels"), "pixels")
    else:
        raise ValueError("the reply needs the key 'pixels' or 'image'")
    if pixels.ndim != 3 or pixels.shape[2] != 3:
        raise ValueError(f"pixels has shape {list(pixels.shape)}, but needs [rows, columns, 3]")
    scale = math.ceil(_LEAST_FRAME_SIDE / max(pixels.shape[:2]))
    return pixels.repeat(scale, axis=0).repeat(scale, axis=1)


def _decode_image(text: str) -> Array:
    try:
        picture = Image.open(io.BytesIO(base64.b64decode(text)), formats=("PNG", "JPEG"))
        if max(picture.size) <= _MAX_FRAME_SIDE:
            return np.asarray(picture.convert("RGB"))
    except Image.DecompressionBombError:
        pass
    except (OSError, ValueError):
        raise ValueError(f"image is {brief(text)}, which is no PNG or JPEG in base64") from None
    raise ValueError(f"image has a side of over {_MAX_FRAME_SIDE} pixels")


def _array(value: Any, what: str) -> Array:
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{what} has lists of different lengths") from None
    if array.dtype.kind not in "biuf":
        entries = np.asarray(value, object).ravel()
        wrong = next((it for it in entries if not isinstance(it, int | float)), value)
        shown = "null, as JavaScript writes NaN and undefined" if wrong is None else brief(wrong)
        raise ValueError(f"{what} should have only numbers, but has {shown}")
    return array


def _as_bytes(array: Array, what: str) -> Array:
    wrong = array[array != np.round(np.clip(array, 0, 255))]
    if wrong.size:
        raise ValueError(f"{what} has {wrong[0]}, but should have whole numbers from 0 to 255")
    return array.astype(np.uint8)
