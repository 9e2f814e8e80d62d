"""Exports the metrics of a study's learners, from their steps and their folders.

Both reach the study's process from every kind of runner, so one port serves them all.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from coplay.errors import CoplayError
from coplay.metrics import new_registry
from coplay_learner.store.folder import RunFolder
from coplay_learner.store.formats import Row
from coplay_learner.studies.plan import Job
from coplay_learner.studies.running.worker import Endings, OnProgress, Runner
from coplay_learner.training.prometheus import Metrics
from coplay_learner.training.workers.barrier import Counts


class _Learner:
    """Keeps one run's metrics as its own process would."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._metrics = Metrics(CollectorRegistry())
        self._steps = 0
        self._rows = len(self._read_rows())

    def advance(self, steps: int) -> None:
        # The first count may hold the steps before a resume.
        if self._steps and steps > self._steps:
            self._metrics.on_counts(Counts(steps - self._steps, 0, 0, {}))
        self._steps = steps
        self._metrics.on_step(steps)

    def collect(self) -> Iterator[Metric]:
        rows = self._read_rows()
        for row in rows[self._rows :]:
            episodes, lost = (int(row.get(f"episodes/{key}", 0)) for key in ("trained", "lost"))
            self._metrics.on_counts(Counts(0, episodes, lost, {}))
        self._rows = max(self._rows, len(rows))
        last = rows[-1] if rows else {}
        earlier = last["steps"] - last["stage_steps"] if "stage" in last else 0
        self._metrics.show_stage(int(last.get("stage", 0)), int(earlier) + self._job.config.steps)
        self._metrics.on_row(last)
        for family in self._metrics.registry.collect():
            label = {"run": self._job.label}
            family.samples = [it._replace(labels=it.labels | label) for it in family.samples]
            yield family

    def _read_rows(self) -> list[Row]:
        with contextlib.suppress(CoplayError, OSError):
            return RunFolder(self._job.path).rows()
        return []


class StudyMetrics(Collector):
    """Has the learner's metrics of each run in progress, under the label `run`."""

    def __init__(self) -> None:
        self._learners: dict[Path, _Learner] = {}
        self._scraping = threading.Lock()
        self.registry = registry = new_registry()
        registry.register(self)
        self._ended = Counter(
            "coplay_study_ended_runs", "Runs that have ended.", ["outcome"], registry=registry
        )
        for outcome in ("finished", "failed"):
            self._ended.labels(outcome)
        self._remaining = Gauge(
            "coplay_study_remaining_runs",
            "Runs of this phase that have not ended.",
            registry=registry,
        )

    def following(
        self,
        runner: Runner,
        jobs: Sequence[Job],
        should_stop: Callable[[], bool],
        on_progress: OnProgress,
    ) -> Endings:
        """Trains the jobs with `runner`, and keeps the metrics up to date meanwhile."""

        def note(running: list[tuple[Job, int]]) -> None:
            known = self._learners
            self._learners = {job.path: known.get(job.path) or _Learner(job) for job, _ in running}
            for job, steps in running:
                self._learners[job.path].advance(steps)
            on_progress(running)

        self._remaining.set(len(jobs))
        for job, failure in runner(jobs, should_stop, note):
            if failure or not should_stop():
                self._ended.labels("failed" if failure else "finished").inc()
                self._remaining.dec()
            yield job, failure
        self._learners = {}

    def collect(self) -> list[Metric]:
        families: dict[str, Metric] = {}
        with self._scraping:
            for learner in self._learners.values():
                for family in learner.collect():
                    if families.setdefault(family.name, family) is not family:
                        families[family.name].samples += family.samples
        return list(families.values())
