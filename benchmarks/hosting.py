"""Measures hosting beside SuperSuit's own vectorising, and what images cost. It needs two cores.

Both sides step the same copies of the same game at random, in two worker processes.
"""

import functools
import importlib
import os
import statistics
from typing import Any

import numpy as np
import supersuit

import coplay
from coplay import observations
from coplay.codec import timestep
from coplay_learner.algorithms.transformed import untransformed
from coplay_learner.config.schema import parse_config
from coplay_learner.state import tensors_in
from learners import new_trainer
from serving import server
from timing import median_and_range, rate

TURNS, SECONDS = 9, 0.6
GAMES: list[tuple[str, int]] = [
    ("mpe2.simple_spread_v4", 64),
    ("pettingzoo.sisl.pursuit_v6", 16),
    ("pettingzoo.butterfly.cooperative_pong_v6", 16),
    ("pettingzoo.butterfly.pistonball_v6", 4),
]
ROLLOUT_STEPS = 16


def race(theirs: Any, ours: Any, copies: int) -> str:
    """Lets the two take turns, so that a drift in the machine's speed hits both."""
    drawn = [ours.action_space.sample() for _ in range(64)]
    rng = np.random.default_rng(0)

    def step(env: Any) -> int:
        env.step(drawn[rng.integers(len(drawn))])
        return copies

    for env in (ours, theirs):
        env.reset(seed=0)
    steps = [functools.partial(step, env) for env in (ours, theirs)]
    turns = [[rate(each, SECONDS) for each in steps] for _ in range(TURNS + 1)][1:]
    ratio = median_and_range([first / second for first, second in turns])
    first, second = map(statistics.median, zip(*turns, strict=True))
    return f"{first:,.0f} | {second:,.0f} | {ratio}"


def image_costs(client: coplay.Client, copies: int) -> str:
    """Returns the bytes of PPO's steps on the wire and in its rollout, over those of the images."""
    task = {"name": "game", "num_envs": copies}
    config = parse_config({"env": task, "algorithm": {"rollout_steps": ROLLOUT_STEPS}})
    spec = client.describe("game")
    records = observations.Records(spec)
    sent = 0
    with new_trainer(config, client) as trainer:
        for _ in range(ROLLOUT_STEPS - 1):
            (step,) = trainer.advance()
            sent += sum(map(len, timestep.encode(step)))
    collector: Any = vars(untransformed(trainer.algorithm))["collector"]
    stored = sum(each.nbytes for each in tensors_in(collector.buffer.state_dict()).values())
    # A full rollout also holds the step that follows its last.
    stored += copies * records.width
    raw = (ROLLOUT_STEPS - 1) * copies * records.width
    return f"{sent / raw:.2f} | {stored / raw:.2f}"


def main() -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    # SuperSuit forks, which it must do before this process has a client.
    theirs = {}
    for module, copies in GAMES:
        game = importlib.import_module(module).parallel_env()
        rows = supersuit.pettingzoo_env_to_vec_env_v1(game)
        theirs[module] = supersuit.concat_vec_envs_v1(rows, copies, num_cpus=2)
    print("| Game | Copies | Coplay | SuperSuit | Ratio (range) | On the wire | In a rollout |")
    for module, copies in GAMES:
        with coplay.connect(pettingzoo={"game": module}) as client:
            has_images = observations.has_images(client.describe("game"))
            costs = image_costs(client, 2) if has_images else " | "
        with server(f"--pettingzoo=game={module}") as (address, _):
            ours = coplay.vector_env("game", copies, address, autoreset_mode="SameStep")
            print(
                f"| {module} | {copies} | {race(theirs[module], ours, copies)} | {costs} |",
                flush=True,
            )
            ours.close()
        theirs[module].close()


if __name__ == "__main__":
    main()
