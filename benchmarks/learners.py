"""Trains a preset against a server, for the benchmarks that time the learner."""

import contextlib
import gc
import time
from typing import Any

import psutil
import torch

import coplay
from coplay_learner.config import sources
from coplay_learner.config.schema import RunConfig, parse_config
from coplay_learner.tasks.mixture import Mixture
from coplay_learner.training.trainer import Trainer

WINDOW = 1000
"""The training episodes over which a win rate is measured."""


def read_preset(name: str, changes: dict[str, Any]) -> RunConfig:
    """Returns a preset's config, with changes that are given by their dotted keys."""
    return parse_config(sources.override(sources.read_run(name), changes))


def new_trainer(config: RunConfig, client: coplay.Client) -> Trainer:
    return Trainer(Mixture.resolve(config, client), client)


class Learner:
    """Trains one run at a time, as `Trainer` does in `coplay train`, but without evaluations."""

    def __init__(self, address: str, server_id: int) -> None:
        torch.set_num_threads(1)
        gc.set_threshold(50_000)  # The `coplay` command does the same.
        self._client = coplay.connect(address)
        self._server = psutil.Process(server_id)
        self._run = contextlib.ExitStack()

    def start(self, preset: str, changes: dict[str, Any]) -> None:
        """Begins a run of the preset, and trains through any warm-up."""
        self._run.close()
        config = read_preset(preset, changes)
        self.trainer = self._run.enter_context(new_trainer(config, self._client))
        while self.trainer.steps < config.algorithm.get("warmup_steps", 0):
            self.trainer.advance()

    def rate(self, steps: int) -> float:
        """Trains until the first update after this many steps, and returns the steps a second."""
        first, started = self.trainer.steps, time.perf_counter()
        while self.trainer.steps < first + steps:
            for _ in range(self.trainer.config.algorithm.get("rollout_steps", 1)):
                self.trainer.advance()
        return float(self.trainer.steps - first) / (time.perf_counter() - started)

    def train_to(self, level: float, limit: float) -> dict[str, float]:
        """Trains until a window of episodes is won at this rate, or for `limit` seconds."""
        started, won = self.processor_seconds(), 0.0
        episodes = self.trainer.batches[0].episodes
        while won < level and self.processor_seconds() - started < limit:
            while episodes.finished < WINDOW:
                self.trainer.advance()
            won = episodes.take().means["won"]
        seconds = self.processor_seconds() - started
        return {"seconds": round(seconds, 1), "steps": self.trainer.steps, "won": round(won, 3)}

    def close(self) -> None:
        self._run.close()
        self._client.close()

    def processor_seconds(self) -> float:
        """Returns the processor time that this process and the server have used."""
        server = self._server.cpu_times()
        return time.process_time() + server.user + server.system
