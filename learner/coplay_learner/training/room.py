"""Waits for room on a server that other clients have filled."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from coplay.errors import NoRoomError

Made = TypeVar("Made")

_PATIENCE_SECONDS = 1800.0
"""Runs that have filled a server between them would otherwise wait for each other for ever."""
_PAUSE_SECONDS = 1.0
_log = logging.getLogger(__name__)


def wait_for_room(make: Callable[[], Made], should_stop: Callable[[], bool]) -> Made:
    """Repeats `make` while only other clients stand in its way, and `should_stop` allows it."""
    deadline, has_warned = time.monotonic() + _PATIENCE_SECONDS, False
    while True:
        try:
            return make()
        except NoRoomError as error:
            if should_stop() or time.monotonic() > deadline:
                raise
            if not has_warned:
                has_warned = True
                _log.warning("waiting up to %g minutes for room: %s", _PATIENCE_SECONDS / 60, error)
        time.sleep(_PAUSE_SECONDS)
