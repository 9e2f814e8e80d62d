"""Starts a run's other workers on this machine, or joins those that `torchrun` has started."""

import contextlib
import logging
import multiprocessing
import os
import secrets
import signal
import socket
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from multiprocessing import resource_tracker
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, NamedTuple

from torch import distributed
from torch.distributed.rendezvous import rendezvous

import coplay
from coplay.errors import CoplayError, UnavailableError
from coplay_learner.config.schema import RunConfig
from coplay_learner.distributed import WorkerLostError
from coplay_learner.training import lifecycle, terminal
from coplay_learner.training.workers.checks import check_divisible

_PATIENCE = 10
"""A worker waits for the others this many times as long as it would for a server."""
_EXIT_SECONDS = 10.0
_PAUSE_SECONDS = 0.01
_INTERFACE = "GLOO_SOCKET_IFNAME"
_SPAWN = multiprocessing.get_context("spawn")


def torchrun_workers() -> int | None:
    """Returns the number of processes that `torchrun` has started, if it started this one."""
    return int(os.environ["WORLD_SIZE"]) if distributed.is_torchelastic_launched() else None


@contextlib.contextmanager
def torchrun_group(config: RunConfig, timeout: float) -> Iterator[None]:
    """Makes this process one of the workers that `torchrun` has started."""
    check_divisible(config)
    with _process_group(timeout, _store_of_this_attempt, int(os.environ["RANK"]), config.workers):
        yield


@contextlib.contextmanager
def local_group(
    config: RunConfig, connect: Callable[[], coplay.Client], timeout: float
) -> Iterator[None]:
    """Makes this process the first of the run's workers, and runs the others until it leaves.

    Args:
        connect: Each of the others gets its client from this, which must be picklable.
        timeout: The seconds that a call to a server may take.
    """
    if config.workers == 1:
        yield
        return
    check_divisible(config)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="coplay-workers-"))
        job = _Job(config, connect, timeout, Path(folder, "addresses"), _cores_to_pin(config))
        children: list[_Child] = []
        for index in range(1, config.workers):
            children.append(_Child(job, index))
            stack.callback(children[-1].kill)
        for child in children:
            if failure := child.next_report():
                raise failure
        with _local_process_group(job, 0):
            try:
                yield
            except WorkerLostError as error:
                raise _first_failure(children) or error from None
        for child in children:
            child.process.join(_EXIT_SECONDS)


class _Job(NamedTuple):
    config: RunConfig
    connect: Callable[[], coplay.Client]
    timeout: float
    store: Path
    """The workers find each other through this file, as torch's TCP store listens everywhere."""
    cores: list[int]
    """This has a core for each worker, or none if the system is to place them."""


class _Child:
    """Holds a worker that this process has started. It reports None when ready, then any error."""

    def __init__(self, job: _Job, index: int) -> None:
        self._index = index
        self.reports, writer = _SPAWN.Pipe(duplex=False)
        self.process = _SPAWN.Process(target=_work, args=(job, index, writer))
        # Starting this helper of multiprocessing clears the mask, so it must come first.
        resource_tracker.ensure_running()
        # The worker inherits the mask, so that an early Ctrl-C does not interrupt its imports.
        usual = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            self.process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, usual)
            writer.close()

    def next_report(self) -> CoplayError | None:
        """Waits for the worker's next report, or for its death."""
        try:
            error: CoplayError | None = self.reports.recv()
        except EOFError:
            self.process.join(_EXIT_SECONDS)
            status = self.process.exitcode or 0
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            return UnavailableError(f"worker {self._index} has died ({cause})")
        if error:
            error.args = (f"worker {self._index}: {error}",)
        return error

    def kill(self) -> None:
        self.process.kill()
        self.process.join()
        self.reports.close()


def _first_failure(children: Sequence[_Child]) -> CoplayError | None:
    """Returns the failure that stopped the run, passing over workers that only noticed it."""
    silent = {child.reports: child for child in children}
    while silent and (ready := wait(list(silent), _EXIT_SECONDS)):
        for reports in [each for each in silent if each in ready]:
            failure = silent.pop(reports).next_report()
            if not isinstance(failure, WorkerLostError):
                return failure
    return None


def _work(job: _Job, index: int, reports: Any) -> None:
    """Runs a worker that `local_group` has started, and reports any error to the first."""
    threading.Thread(target=end_with_parent, daemon=True).start()
    terminal.show_warnings()
    try:
        with terminal.stop_requests() as should_stop:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
            reports.send(None)
            with _local_process_group(job, index), job.connect() as client:
                lifecycle.follow(job.config, client, should_stop)
    except KeyboardInterrupt:
        reports.send(UnavailableError("it was interrupted"))
    except CoplayError as error:
        reports.send(error)
    except Exception:
        reports.send(CoplayError(traceback.format_exc()))


def end_with_parent() -> None:
    """Waits until the process that started this one has ended, and then ends this one."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _cores_to_pin(config: RunConfig) -> list[int]:
    """Gives each worker a core if they need all there are, and leaves them free otherwise.

    A worker and its private server take turns. If every core is busy, they must share one: on
    another, each would wait for a neighbour's time slice to end.
    """
    if not hasattr(os, "sched_getaffinity") or config.threads > 1:
        return []
    cores = sorted(os.sched_getaffinity(0))
    return cores if len(cores) == config.workers else []


@contextlib.contextmanager
def _local_process_group(job: _Job, index: int) -> Iterator[None]:
    """Joins the workers of this machine, and listens on the loopback interface alone."""
    with contextlib.ExitStack() as stack:
        if job.cores:
            os.sched_setaffinity(0, {job.cores[index]})
            stack.callback(os.sched_setaffinity, 0, job.cores)
        # The loopback interface is always the first, though its name varies between systems.
        stack.enter_context(_environment_variable(_INTERFACE, socket.if_indextoname(1)))
        workers = job.config.workers
        store = distributed.FileStore(str(job.store), workers)  # type: ignore[attr-defined]
        stack.enter_context(_process_group(job.timeout, lambda _: store, index, workers))
        yield


def _store_of_this_attempt(patience: timedelta) -> Any:
    """Returns a part of `torchrun`'s store that no earlier attempt has written to.

    The store outlives a restart, with the addresses of the workers that died. Each machine counts
    its restarts by itself, so the count cannot name the attempt. The first worker draws a name,
    and gives it in answer to a question that each other worker has drawn.
    """
    store, index, workers = next(rendezvous("env://", timeout=patience))
    drawn = secrets.token_hex(8)
    if index:
        store.set(f"coplay/question/{index}", drawn)
        attempt = store.get(f"coplay/answer/{drawn}").decode()
        store.set(f"coplay/{attempt}/told/{index}", "")
    else:
        attempt, deadline = drawn, time.monotonic() + patience.total_seconds()
        for other in range(1, workers):
            while not store.check([f"coplay/{attempt}/told/{other}"]):
                if time.monotonic() > deadline:
                    raise RuntimeError(f"worker {other} has not started")
                question = store.get(f"coplay/question/{other}").decode()
                store.set(f"coplay/answer/{question}", attempt)
                time.sleep(_PAUSE_SECONDS)
    return distributed.PrefixStore(f"coplay/{attempt}", store)  # type: ignore[attr-defined]


@contextlib.contextmanager
def _process_group(
    timeout: float, open_store: Callable[[timedelta], Any], index: int, workers: int
) -> Iterator[None]:
    """Joins the other workers, whose addresses are in the store that `open_store` waits for."""
    patience = timedelta(seconds=_PATIENCE * timeout)
    try:
        with _new_threads_wait_their_turn():
            distributed.init_process_group(
                "gloo", timeout=patience, store=open_store(patience), rank=index, world_size=workers
            )
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise WorkerLostError(f"the workers could not reach each other: {cause}") from None
    if index:
        # The first worker gives the run's warnings. Those about its own servers, each still gives.
        logging.getLogger("coplay_learner").setLevel(logging.ERROR)
    try:
        yield
    finally:
        distributed.destroy_process_group()


@contextlib.contextmanager
def _new_threads_wait_their_turn() -> Iterator[None]:
    """Threads that start within this do not interrupt a running one when they wake, on Linux.

    On a core that they share with the worker, Gloo's threads otherwise take about four times as
    long for an exchange. A scheduling policy that the user has chosen is left as it is.
    """
    if not hasattr(os, "SCHED_BATCH") or os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    try:
        yield
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@contextlib.contextmanager
def _environment_variable(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before
