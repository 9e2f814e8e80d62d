"""Exports a run's progress as Prometheus metrics."""

import math
from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge

from coplay.metrics import new_registry
from coplay_learner.store.formats import Row
from coplay_learner.training.loop import Loop, Watcher
from coplay_learner.training.workers.barrier import Counts


class Metrics(Watcher):
    """Follows a run, and keeps a Prometheus registry up to date."""

    def __init__(self, registry: CollectorRegistry | None = None) -> None:
        self.registry = registry = registry or new_registry()

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"coplay_learner_{name}", meaning, labels, registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"coplay_learner_{name}", meaning, labels, registry=registry)

        self._recoveries = counter("recoveries", "Failures that the client got over.", "kind")
        self._steps = counter("env_steps", "Steps trained on since this process started.")
        self._episodes = counter("episodes", "Training episodes finished since then.")
        self._lost = counter("lost_episodes", "Training episodes that the environment lost.")
        self._progress = gauge("run_steps", "The run's steps, with those before a resume.")
        self._target = gauge("target_steps", "The most steps at which the run ends.")
        self._stage = gauge("stage", "The curriculum's present stage, from 0.")
        self._waiting = gauge("waiting_share", "The part of its time that it waits for servers.")
        self._waiting.set(math.nan)  # Only the process that trains can know it.
        self._gauges = {
            "eval": gauge("eval", "Means of the last evaluation.", "key"),
            "train": gauge("train", "Means of the training episodes before it.", "key"),
            "loss": gauge("loss", "Means of the losses before it.", "key"),
        }

    def on_start(self, steps: int, rows: Sequence[Row]) -> None:
        self._progress.set(steps)
        if rows:
            self.on_row(rows[-1])

    def on_stage(self, loop: Loop) -> None:
        self.show_stage(loop.stage_index, loop.most_steps)
        self._waiting.set_function(lambda: loop.waiting.share)

    def show_stage(self, index: int, most_steps: int) -> None:
        self._target.set(most_steps)
        self._stage.set(index)

    def on_step(self, steps: int) -> None:
        self._progress.set(steps)

    def on_counts(self, counts: Counts) -> None:
        self._steps.inc(counts.steps)
        self._episodes.inc(counts.episodes)
        self._lost.inc(counts.lost_episodes)
        for kind, count in counts.recoveries.items():
            self._recoveries.labels(kind).inc(count)

    def on_row(self, row: Row) -> None:
        # A key that this row lacks must not keep the value of an earlier one.
        for gauge in self._gauges.values():
            gauge.clear()
        for name, value in row.items():
            group, _, key = name.partition("/")
            if group in self._gauges:
                self._gauges[group].labels(key).set(value)
