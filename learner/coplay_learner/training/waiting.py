"""Measures how much of its time a run waits for its servers, and says when that is most of it."""

import contextlib
import logging
import time
from collections.abc import Iterator

_WINDOW_SECONDS = 60.0
"""Once this much has been timed, all of it counts half, so that the share follows a change."""
_FIRST_JUDGED_SECONDS = 20.0
_LONGEST_STEP_SECONDS = 1.0
"""No step weighs more than this, as one may include compiling or a failover."""

_log = logging.getLogger(__name__)


class Waiting:
    """Times a run's steps, with their updates, and the waits within them."""

    def __init__(self) -> None:
        self._seconds = self._waited = self._waited_in_step = 0.0
        self._has_warned = False

    @property
    def share(self) -> float:
        """The part of the last minute or so of training that was spent waiting, from 0 to 1."""
        return self._waited / self._seconds if self._seconds else 0.0

    @contextlib.contextmanager
    def for_server(self) -> Iterator[None]:
        """Counts what happens within this as waiting."""
        started = time.perf_counter()
        yield
        self._waited_in_step += time.perf_counter() - started

    def end_step(self, seconds: float) -> None:
        """Takes note of a step that took this long in all."""
        weight = _LONGEST_STEP_SECONDS / max(seconds, _LONGEST_STEP_SECONDS)
        self._seconds += weight * seconds
        self._waited += weight * self._waited_in_step
        self._waited_in_step = 0.0
        if self._seconds > _WINDOW_SECONDS:
            self._seconds, self._waited = self._seconds / 2, self._waited / 2

    def warn_once(self, *, acts_ahead: bool) -> None:
        """Says so if the run mostly waits, unless it has said so before."""
        if self._seconds >= _FIRST_JUDGED_SECONDS and self.share > 0.5 and not self._has_warned:
            self._has_warned = True
            batches = "" if acts_ahead else " Set env.batches = 2, to act while the server plays."
            _log.warning(
                "the run waits for its server %.0f%% of the time.%s If the network is slow, raise "
                "env.num_envs. If the game is, name several servers",
                100 * self.share,
                batches,
            )
