"""Counts and logs the calls that fail."""

import collections
import threading

from coplay.errors import CoplayError, LimitError, PermissionDeniedError, UnauthenticatedError
from coplay_server.rpc.metrics import Metrics
from coplay_server.simulation import audit
from coplay_server.simulation.owners import Owner

_LINES_A_SECOND = 20
_SAFE_TO_LOG = (LimitError, PermissionDeniedError, UnauthenticatedError)
"""Only the messages of these are logged. Others quote the request, which could hold a secret."""


class Refusals:
    """Logs each failed call, up to a limit for each user and second."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._lock = threading.Lock()
        self._counts: collections.Counter[str] = collections.Counter()

    def record(self, error: CoplayError, method: str, owner: Owner | None) -> None:
        user = owner.user if owner else ""
        self._metrics.errors.labels(error.code).inc()
        if user:
            self._metrics.of_user(user).errors.inc()
        with self._lock:
            self._counts[user] += 1
            is_logged = self._counts[user] <= _LINES_A_SECOND
        if is_logged:
            reason = str(error) if isinstance(error, _SAFE_TO_LOG) else ""
            audit.record("refused", owner, call=method, code=error.code, reason=reason)

    def renew_allowance(self) -> None:
        """Logs how many refusals had no line. Call it once a second."""
        with self._lock:
            counts, self._counts = self._counts, collections.Counter()
        for user, count in counts.items():
            if count > _LINES_A_SECOND:
                audit.record("refused", user=user, further_calls=count - _LINES_A_SECOND)
