"""Runs a study's jobs in parallel processes, so that one that fails or crashes ends no other."""

import ctypes
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool

from coplay_learner.studies.plan import Job
from coplay_learner.studies.running import worker

_TICK_SECONDS = 0.2
_SPAWN = multiprocessing.get_context("spawn")


def _usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


class _Slot:
    """Holds one worker. Each has a pool of its own, as the death of a process breaks its pool."""

    def __init__(self, access: worker.Access, core: int | None, stopping: ctypes.c_bool) -> None:
        self.steps = _SPAWN.RawValue(ctypes.c_longlong)
        self._arguments = (access, core, self.steps, stopping)
        self._pool: ProcessPoolExecutor | None = None

    def submit(self, job: Job) -> Future[str | None]:
        self.steps.value = 0
        if self._pool is None:
            self._pool = ProcessPoolExecutor(1, _SPAWN, worker.start, self._arguments)
        # The process inherits the mask. It must stop only when told to, after a checkpoint.
        usual = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
        try:
            return self._pool.submit(worker.run, job)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, usual)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown()
        self._pool = None


def run_jobs(
    access: worker.Access,
    processes: int | None,
    jobs: Sequence[Job],
    should_stop: Callable[[], bool],
    on_progress: worker.OnProgress,
) -> worker.Endings:
    """Trains the jobs, `processes` at a time or else as many as the cores allow."""
    stopping = _SPAWN.RawValue(ctypes.c_bool)
    cores, slots = _usable_cores(), []
    threads = max((job.config.threads * job.config.workers for job in jobs), default=1)
    processes = processes or max(len(cores) // threads, 1)
    for place in range(min(processes, len(jobs))):
        # A worker and its server take turns. If every core is busy, they must share one: on
        # another, each would wait for a neighbour's time slice to end.
        core = cores[place] if processes == len(cores) <= len(jobs) else None
        slots.append(_Slot(access.starting_at(place), core, stopping))
    waiting, idle = deque(jobs), list(slots)
    running: dict[Future[str | None], tuple[_Slot, Job]] = {}
    try:
        while True:
            stopping.value = should_stop()
            while waiting and idle and not stopping.value:
                slot, job = idle.pop(), waiting.popleft()
                running[slot.submit(job)] = slot, job
            if not running:
                return
            on_progress([(job, slot.steps.value) for slot, job in running.values()])
            for future in wait(running, _TICK_SECONDS, FIRST_COMPLETED).done:
                slot, job = running.pop(future)
                try:
                    failure = future.result()
                except BrokenProcessPool:
                    died = "its process died, as it does when memory runs out"
                    failure = None if should_stop() else died
                    slot.close()
                idle.append(slot)
                yield job, failure
    finally:
        stopping.value = True
        for slot in slots:
            slot.close()
