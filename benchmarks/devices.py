"""Training steps a second on each device, as the networks grow."""

import time

import torch

import coplay
from coplay_learner.config.schema import RunConfig
from learners import new_trainer, read_preset

SECONDS = 3.0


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


def main() -> None:
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    print(f"{'preset':<12} {'width':>6}", *(f"{device:>10}" for device in devices))
    with coplay.connect() as client:
        for preset in ("pursuit-ppo", "pursuit-ige"):
            config = read_preset(preset, {})
            for width in (64, 128, 256, 512):
                wide = config.changed({"algorithm.hidden": [width, width]})
                rates = [measure(wide.changed({"device": device}), client) for device in devices]
                print(f"{preset:<12} {width:>6}", *(f"{rate:>10,.0f}" for rate in rates))


if __name__ == "__main__":
    main()
