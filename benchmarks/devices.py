"""Measures training steps a second on the processor and on a GPU, as the networks grow.

python benchmarks/devices.py
"""

import time
from collections.abc import Iterator
from pathlib import Path

import torch

import coplay
import results
from coplay_learner.config.schema import RunConfig
from learners import new_trainer, read_preset

TABLE = Path(__file__).parents[1] / "docs/results/bench/devices.csv"
SECONDS = 3.0
WIDTHS = (64, 128, 256, 512)
"""The units of each of the two hidden layers."""


def measure(config: RunConfig, client: coplay.Client) -> float:
    with new_trainer(config, client) as trainer:

        def advance() -> None:
            for _ in range(config.algorithm.get("rollout_steps", 1)):
                trainer.advance()

        while trainer.steps <= config.algorithm.get("warmup_steps", 0):
            advance()
        first, started = trainer.steps, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < SECONDS:
            advance()
        return (trainer.steps - first) / elapsed


def rows(client: coplay.Client) -> Iterator[results.Row]:
    for preset in ("pursuit-ppo", "pursuit-ige"):
        for width in WIDTHS:
            config = read_preset(preset, {"algorithm.hidden": [width, width]})
            cpu, gpu = (measure(config.changed({"device": d}), client) for d in ("cpu", "cuda"))
            yield {
                "preset": preset,
                "width": width,
                "cpu": round(cpu),
                "gpu": round(gpu),
                "ratio": round(gpu / cpu, 2),
            }


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("This needs a GPU, and torch finds none.")
    with coplay.connect() as client:
        results.report(TABLE, rows(client))


if __name__ == "__main__":
    main()
