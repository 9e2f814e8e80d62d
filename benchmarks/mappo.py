"""Trains JaxMARL's MAPPO on SMAX with its own settings: mappo.py CHECKOUT MAP SEED

It runs in the peers' environment. After each update it prints its processor seconds so far, its
steps so far, and the win rate of that rollout's episodes.
"""

import sys
import time
from pathlib import Path
from typing import Any


def main() -> None:
    checkout, name, seed = sys.argv[1:]
    folder = Path(checkout) / "baselines/MAPPO"
    sys.path[:0] = [checkout, str(folder)]
    import jax
    import mappo_rnn_smax
    from omegaconf import OmegaConf

    config = OmegaConf.to_container(
        OmegaConf.load(folder / "config/mappo_homogenous_rnn_smax.yaml")
    )
    config |= {"MAP_NAME": name, "SEED": int(seed)}
    key = jax.random.PRNGKey(config["SEED"])
    train = jax.jit(mappo_rnn_smax.make_train(config)).lower(key).compile()
    started = time.process_time()

    def report(metrics: dict[str, Any]) -> None:
        steps = metrics["env_step"] + config["NUM_ENVS"] * config["NUM_STEPS"]
        print("update", time.process_time() - started, steps, metrics["win_rate"], flush=True)

    mappo_rnn_smax.wandb.log = report  # It would send its metrics to Weights & Biases.
    jax.block_until_ready(train(key))


if __name__ == "__main__":
    main()
