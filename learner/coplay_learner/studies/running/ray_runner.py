"""Runs a study's jobs on a Ray cluster. Run folders travel both ways, so no disk is shared."""

import contextlib
import dataclasses
import fnmatch
import logging
import os
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import ray

from coplay.errors import UnavailableError
from coplay_learner.config import building
from coplay_learner.config.schema import RunConfig
from coplay_learner.store import files
from coplay_learner.store.folder import RunFolder
from coplay_learner.studies.plan import Job
from coplay_learner.studies.running import worker
from coplay_learner.training import loop

_LEG_SECONDS = 60.0
"""A worker sends back a run's folder this often, which is the most that its death can cost."""
_TICK_SECONDS = 0.2
_ATTEMPTS = 4

_UNPACKING_ORDER = ("config.toml", "provenance.json", "policies/*.pt", "policies/*", "*")
"""A folder is a valid run after each file, if they arrive in this order with the summary last."""
_PRUNED = ("checkpoints/*.pt", "policies/*.pt", "events.out.tfevents.*")
"""A run deletes old files of these kinds as it goes on."""

_log = logging.getLogger(__name__)

Folder = dict[str, bytes]
"""The contents of a run's files, by their paths within its folder."""


class _Leg(NamedTuple):
    """What comes back from one stretch of training on a worker."""

    folder: Folder
    failure: str | None
    steps: int


class _Progress(loop.Watcher):
    """Notes a run's steps, and when it took the first one here."""

    steps = 0
    started = float("inf")

    def on_step(self, steps: int) -> None:
        self.steps = steps
        self.started = min(self.started, time.monotonic())


@contextlib.contextmanager
def joined(address: str) -> Iterator[None]:
    """Connects this process to the cluster, for as long as the context lasts."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(address=address, logging_level="ERROR", log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise UnavailableError(
            f"cannot join a Ray cluster at {address}: {error}. Run the study on one of the "
            f"cluster's nodes. `ray start --address={address} --num-cpus=0 --num-gpus=0` makes "
            "this machine one that does no training"
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


def resources(config: RunConfig, cluster: Mapping[str, float]) -> dict[str, int]:
    """Returns what a run asks of Ray, on a cluster that has these resources in all."""
    could_use_gpu = building.benefits_from_gpu(config) and cluster.get("GPU", 0) > 0
    uses_gpu = config.device == "cuda" or (config.device == "auto" and could_use_gpu)
    return {"num_cpus": config.threads * config.workers, "num_gpus": 1 if uses_gpu else 0}


def run_jobs(
    access: worker.Access,
    processes: int | None,
    jobs: Sequence[Job],
    should_stop: Callable[[], bool],
    on_progress: worker.OnProgress,
) -> worker.Endings:
    """Trains the jobs, `processes` at a time or else one for each of the cluster's cores."""
    task: Any = ray.remote(max_retries=0)(_train)
    waiting, deaths = deque(enumerate(jobs)), Counter[int]()
    running: dict[Any, tuple[int, Job]] = {}
    steps: dict[int, int] = {}
    if any(job.config.device == "cuda" for job in jobs) and "GPU" not in ray.cluster_resources():
        _log.warning("the cluster has no GPU, so runs with device = 'cuda' wait until one joins")
    while (waiting or running) and not should_stop():
        cluster = ray.cluster_resources()
        cores = max(int(cluster.get("CPU", 0)), 1)
        while waiting and len(running) < (processes or cores):
            place, job = waiting.popleft()
            sized = task.options(**resources(job.config, cluster))
            leg = sized.remote(job, access.starting_at(place), _pack(job.path), _LEG_SECONDS)
            running[leg] = place, job
        on_progress([(job, steps.get(place, 0)) for place, job in running.values()])
        for ready in ray.wait(list(running), timeout=_TICK_SECONDS)[0]:
            place, job = running.pop(ready)
            try:
                folder, failure, steps[place] = ray.get(ready)
                _unpack(folder, job.path)
            except ray.exceptions.RayError as error:
                deaths[place] += 1
                failure = str(error) if deaths[place] >= _ATTEMPTS else None
            if failure or RunFolder(job.path).summary():
                yield job, failure
            else:
                waiting.appendleft((place, job))


def _train(job: Job, access: worker.Access, folder: Folder, seconds: float) -> _Leg:
    """Trains a run on a worker for about that many seconds, from the folder that it was sent."""
    with (
        tempfile.TemporaryDirectory(prefix="coplay-") as scratch,
        contextlib.closing(worker.Clients(access)) as clients,
    ):
        here, progress = dataclasses.replace(job, path=Path(scratch)), _Progress()
        _unpack(folder, here.path)
        failure = worker.attempt(
            here, clients, progress, lambda: time.monotonic() - progress.started > seconds
        )
        return _Leg(_pack(here.path), failure, progress.steps)


def _pack(folder: Path) -> Folder:
    """Reads a run's files, in the order in which they must be unpacked."""
    paths = [path for path in folder.rglob("*") if path.is_file() and not path.name.startswith(".")]
    names = sorted((path.relative_to(folder).as_posix() for path in paths), key=_turn)
    return {name: (folder / name).read_bytes() for name in names}


def _turn(name: str) -> int:
    if name == "summary.json":
        return len(_UNPACKING_ORDER)
    matches = [fnmatch.fnmatchcase(name, pattern) for pattern in _UNPACKING_ORDER]
    return matches.index(True)


def _unpack(packed: Folder, folder: Path) -> None:
    """Writes the files into the folder, and deletes those that the run has since dropped."""
    if not packed:
        return
    with files.exclusive(folder):
        for name, data in packed.items():
            path = folder / name
            if not path.resolve().is_relative_to(folder.resolve()):
                raise OSError(f"a worker sent the file {name!r}, which is outside the run")
            path.parent.mkdir(parents=True, exist_ok=True)
            with files.replacing(path) as file:
                file.write(data)
        for pattern in _PRUNED:
            for path in list(folder.glob(pattern)):
                if path.relative_to(folder).as_posix() not in packed:
                    path.unlink()
