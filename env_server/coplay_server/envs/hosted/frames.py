"""Gets a picture from a user's environment. This runs in a worker process."""

import contextlib
import traceback
from typing import Any

import numpy as np
from gymnasium.error import DependencyNotInstalled

from coplay.tensors import Array

MODE = "rgb_array"
_MAX_NESTING = 8
_MISSING_PACKAGE = (DependencyNotInstalled, ImportError)


def draw(env: Any) -> Array | str | None:
    """Returns a frame, or None if it draws only when it was constructed to.

    If it needs a package that is not installed, this returns the error's message.
    """
    try:
        return _draw(env)
    except _MISSING_PACKAGE as error:
        return " ".join(str(error).split())


def _draw(env: Any) -> Array | None:
    if getattr(env, "render_mode", None) == MODE:
        return _as_frame(env.render())
    with contextlib.ExitStack() as undo:
        # PettingZoo's own games often keep the mode in an inner object, under the name `env`.
        layer = env.unwrapped
        for _ in range(_MAX_NESTING):
            with contextlib.suppress(AttributeError):
                usual = getattr(layer, "render_mode", None)
                layer.render_mode = MODE
                undo.callback(setattr, layer, "render_mode", usual)
            layer = getattr(layer, "env", None)
        try:
            return _as_frame(env.unwrapped.render())
        except _MISSING_PACKAGE:
            raise
        except Exception:  # It probably lacks what its constructor would have set up.
            traceback.print_exc()
            return None


def _as_frame(picture: Any) -> Array | None:
    return None if picture is None else np.asarray(picture, np.uint8)
