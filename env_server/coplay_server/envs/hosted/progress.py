"""Lets the server tell a worker that is busy from one that hangs."""

import time

from coplay_server.envs.workers import report_progress

PROGRESS_SHARE = 0.05
"""A worker reports progress each time that this share of the time limit has passed."""


class Progress:
    """Reports a worker's progress, but no more often than every `interval` seconds."""

    def __init__(self, time_limit: float) -> None:
        self.interval = PROGRESS_SHARE * time_limit
        self._reported_at = 0.0

    def show(self) -> None:
        """Tells the server that the call has not hung, if that is due."""
        now = time.monotonic()
        if now - self._reported_at >= self.interval:
            self._reported_at = now
            report_progress()
