"""Trains one run after another for a study, in a process of its own."""

import ctypes
import functools
import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import coplay
from coplay import plugins
from coplay.errors import CoplayError, PreconditionError
from coplay.transport.credentials import Credentials
from coplay_learner.config.schema import RunConfig
from coplay_learner.store import provenance
from coplay_learner.store.folder import RunFolder
from coplay_learner.studies.identity import obstacles
from coplay_learner.studies.plan import Job
from coplay_learner.training import lifecycle, loop, terminal
from coplay_learner.training.workers import launching

OnProgress = Callable[[list[tuple[Job, int]]], None]
"""Is told again and again which jobs are running, with the steps that each has done."""
Endings = Iterator[tuple[Job, str | None]]
"""Each job as it ends, with why it failed, or with None if it finished or was stopped."""
Runner = Callable[[Sequence[Job], Callable[[], bool], OnProgress], Endings]
"""Trains some jobs, until they have all ended or its second argument says to stop."""


class Access(NamedTuple):
    """Says how to reach the servers. With none, each process has a private one."""

    servers: tuple[str, ...]
    credentials: Credentials | None
    timeout: float

    @classmethod
    def of(cls, servers: Sequence[str], credentials: Path | None, timeout: float) -> "Access":
        return cls(tuple(servers), Credentials.find(credentials) if servers else None, timeout)

    def starting_at(self, place: int) -> "Access":
        """Returns the same servers, with another one first."""
        cut = place % max(len(self.servers), 1)
        return self._replace(servers=self.servers[cut:] + self.servers[:cut])

    def hosted_for(self, config: RunConfig) -> dict[str, Any]:
        """Returns what a private server must host for this run, as keywords of `coplay.connect`."""
        return {} if self.servers else config.hosted

    def connect(self, config: RunConfig) -> coplay.Client:
        """Returns a new client. A study has many runs to spread, so each stays on one server."""
        return coplay.connect(
            self.servers or None,
            credentials=self.credentials,
            timeout=self.timeout,
            wait=self.timeout,
            spread=False,
            **self.hosted_for(config),
        )


class Clients:
    """Keeps one client for as long as it can serve the runs that come."""

    def __init__(self, access: Access) -> None:
        self.access = access
        self._client: coplay.Client | None = None
        self._hosted: dict[str, Any] = {}

    def serving(self, config: RunConfig) -> coplay.Client:
        """Returns a client whose server has the run's environment."""
        hosted = self.access.hosted_for(config)
        if self._client is None or (hosted and hosted != self._hosted):
            self.close()
            self._client = self.access.connect(config)
            self._hosted = hosted
        return self._client

    def close(self) -> None:
        if self._client is not None:
            self._client.close()
        self._client = None


def attempt(
    job: Job, clients: Clients, watcher: loop.Watcher, should_stop: Callable[[], bool]
) -> str | None:
    """Trains the run, or goes on with it. Returns why it failed, if it did."""
    # Each of the run's other workers, if it has any, makes a client of its own.
    connect = functools.partial(clients.access.connect, job.config)
    try:
        with launching.local_group(job.config, connect, clients.access.timeout):
            run, client = RunFolder(job.path), clients.serving(job.config)
            _require_planned_code(job, provenance.expected(job.config, client))
            lifecycle.train(
                job.config,
                run,
                client,
                resume=True,
                watchers=[watcher],
                should_stop=should_stop,
                name=job.label,
            )
        _require_planned_code(job, run.provenance())
    except Exception as error:
        clients.close()
        foreseen = isinstance(error, CoplayError | OSError) and not plugins.raised(error)
        return str(error) if foreseen else traceback.format_exc()
    return None


def _require_planned_code(job: Job, found: provenance.Provenance | None) -> None:
    """Refuses code that was edited while the study ran, or that differs on this machine."""
    if found is None:
        return
    reasons = job.provenance.changes(found) or obstacles(found, job.provenance)
    if reasons:
        raise PreconditionError(f"its code is not what the study began with: {'; '.join(reasons)}")


class _Worker(loop.Watcher):
    """This process's state. `steps` and `stopping` are shared with the study's process."""

    def __init__(self, access: Access, steps: ctypes.c_longlong, stopping: ctypes.c_bool) -> None:
        self.clients = Clients(access)
        self._steps = steps
        self.stopping = stopping

    def on_step(self, steps: int) -> None:
        self._steps.value = steps


_worker: _Worker


def start(
    access: Access, core: int | None, steps: ctypes.c_longlong, stopping: ctypes.c_bool
) -> None:
    """Sets up this process."""
    global _worker
    if core is not None and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {core})
    _worker = _Worker(access, steps, stopping)
    terminal.show_warnings()
    threading.Thread(target=launching.end_with_parent, daemon=True).start()
    # SIGTERM was held back until now. It cannot stay so, as a private server would inherit that.
    signal.signal(signal.SIGTERM, _stop_the_study)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def _stop_the_study(number: int, _: object) -> None:
    """Passes the signal on to the study, which then has every run save a checkpoint and stop."""
    parent = multiprocessing.parent_process()
    if parent is not None and parent.pid is not None and parent.is_alive():
        os.kill(parent.pid, number)


def run(job: Job) -> str | None:
    """Trains the run in this process. Returns why it failed, if it did."""
    return attempt(job, _worker.clients, _worker, lambda: _worker.stopping.value)
