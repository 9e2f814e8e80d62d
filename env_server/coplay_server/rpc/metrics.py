"""The server's Prometheus metrics. No label holds a simulator id or a client's text."""

import threading
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from prometheus_client import Counter, Gauge, Histogram

from coplay.errors import CoplayError
from coplay.metrics import new_registry
from coplay.steps import Step
from coplay_server.rpc.users import OTHERS
from coplay_server.simulation.session import Session
from coplay_server.simulation.sessions import Sessions

_LATENCY_BUCKETS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_ENDINGS = ("terminated", "truncated", "lost")
_LABELLED_USERS = 50
"""This many users get a label of their own, as they come. Any more share one."""


class _UserSeries(NamedTuple):
    label: str
    steps: Counter
    errors: Counter


class Metrics:
    """Holds the counters, gauges and histograms that docs/reference/server.md lists."""

    def __init__(self, sessions: Sessions, environments: Iterable[str]) -> None:
        self.registry = new_registry()
        counter = partial(Counter, registry=self.registry)
        gauge = partial(Gauge, registry=self.registry)
        steps = counter(
            "coplay_server_env_steps",
            "Steps played, each of one copy and all its agents.",
            ["environment"],
        )
        episodes = counter(
            "coplay_server_episodes", "Episodes that are over, by how.", ["environment", "ending"]
        )
        self._counters = {
            name: (steps.labels(name), [episodes.labels(name, ending) for ending in _ENDINGS])
            for name in environments
        }
        self.latency = Histogram(
            "coplay_server_request_seconds",
            "Time to handle a call, or one message of a stream.",
            ["method"],
            buckets=_LATENCY_BUCKETS,
            registry=self.registry,
        )
        self.errors = counter("coplay_server_errors", "Calls that failed, by gRPC code.", ["code"])
        for kind in CoplayError.__subclasses__():  # A series that starts at 1 shows no increase.
            self.errors.labels(kind.code)
        self.expired = counter(
            "coplay_server_expired_simulators", "Simulators freed because their lease ran out."
        )
        self.default_actions = counter(
            "coplay_server_default_actions",
            "Times that a step was played with default actions for a seat that was late.",
        )
        simulators = gauge("coplay_server_simulators", "Live simulators.")
        simulators.set_function(lambda: len(sessions.all()))
        gauge(
            "coplay_server_simulator_memory_bytes",
            "The memory of the live simulators and their games' processes, as the limit counts it.",
        ).set_function(sessions.memory)
        self._sessions = sessions
        self._lock = threading.Lock()
        self._users: dict[str, _UserSeries] = {}
        counter, gauge = partial(counter, labelnames=["user"]), partial(gauge, labelnames=["user"])
        self._user_steps = counter("coplay_server_user_steps", "Steps played for a user.")
        self._user_errors = counter("coplay_server_user_errors", "A user's calls that failed.")
        self._user_simulators = gauge("coplay_server_user_simulators", "A user's simulators.")
        self._user_memory = gauge("coplay_server_user_memory_bytes", "A user's simulators' memory.")

    def of_user(self, user: str) -> _UserSeries:
        """Returns a user's series, and starts them at 0 if they are new."""
        if user not in self._users:
            with self._lock:
                label = user if len(self._users) < _LABELLED_USERS else OTHERS
                if user not in self._users:
                    self._users[user] = self._start_series(label)
        return self._users[user]

    def count_step(self, session: Session, copies: int, step: Step) -> None:
        """Counts a step that this many copies played, and the episodes that it ended."""
        session.steps += copies
        self.of_user(session.owner.user).steps.inc(copies)
        steps, episodes = self._counters[session.simulator.spec.name]
        steps.inc(copies)
        for ending, counter in zip(_ENDINGS, episodes, strict=True):
            count = np.count_nonzero(getattr(step, ending))
            if count:
                counter.inc(int(count))

    def _start_series(self, label: str) -> _UserSeries:
        def own() -> list[Session]:
            return [it for it in self._sessions.all() if self.of_user(it.owner.user).label == label]

        self._user_simulators.labels(label).set_function(lambda: len(own()))
        self._user_memory.labels(label).set_function(lambda: sum(it.memory for it in own()))
        return _UserSeries(label, self._user_steps.labels(label), self._user_errors.labels(label))
