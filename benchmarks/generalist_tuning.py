"""Trains on single battles for a fixed time: python benchmarks/generalist_tuning.py [--out DIR]

fine_tuning.csv has battle-entity from the shipped policy, after 1 minute on each of SMAC's maps.
from_scratch.csv has battle-entity and battle-ppo from new weights, after 1 minute on each of
SMACv2's 5 against 5. Time is processor time, with the server's. A pilot turns it into steps.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import psutil

import coplay
from battle_floors import Row, measure, write
from coplay_learner import load_policy
from coplay_learner.config import sources
from coplay_learner.config.schema import RunConfig, parse_config
from coplay_learner.policies.saved import choose_policy
from coplay_learner.store.folder import RunFolder
from coplay_learner.tasks.stages import plan
from coplay_learner.training import lifecycle
from coplay_learner.training.loop import Loop
from coplay_server.envs.battle.scenarios import SMAC_MAPS
from generalist import EPISODES, SEED

_SOAP = {"algorithm.optimizer": "soap", "algorithm.learning_rate": 0.008}
_ARMS: list[tuple[str, dict[str, Any]]] = [
    ("battle-entity", {}),
    ("battle-ppo", {}),
    ("battle-ppo", _SOAP),
]
"""The last gives the baseline battle-entity's optimiser, to show what the view adds to that."""
_PILOT_SECONDS = 3.0
_MARGIN = 0.9
"""A trained team lives longer than the pilot's, which makes its steps dearer."""


def processor_seconds() -> float:
    """Returns the time that this process and its private server have taken."""
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:2]) for each in (own, *own.children(recursive=True)))


def steps_within(client: coplay.Client, config: RunConfig, seconds: float) -> int:
    """Times whole rollouts and updates, after a first one."""
    loop = Loop(plan(config, client), client)
    start = config.start_from and choose_policy(RunFolder(Path(config.start_from)), "latest").policy
    loop.start(start or None)
    with loop.trainer as trainer:
        marks: list[tuple[int, float]] = []
        while not marks or marks[-1][1] < marks[0][1] + _PILOT_SECONDS:
            for _ in range(config.algorithm["rollout_steps"]):
                trainer.advance()
            marks.append((trainer.steps, processor_seconds()))
    speed = (marks[-1][0] - marks[0][0]) / (marks[-1][1] - marks[0][1])
    return int(round(_MARGIN * speed * seconds, -4))


def train_for(
    client: coplay.Client, preset: str, scenario: str, seconds: float, changes: dict[str, Any]
) -> Row:
    """Returns the last policy's means on fresh episodes."""
    keys = {"env.name": f"battle-{scenario}", "eval.episodes": 1, "eval.every": 10**9} | changes
    config = parse_config(sources.override(sources.read_run(preset), keys))
    steps = steps_within(client, config, seconds)
    config = config.changed({"steps": steps, "algorithm.decay_steps": steps})
    with tempfile.TemporaryDirectory() as folder:
        started = processor_seconds()
        lifecycle.train(config, RunFolder(Path(folder)), client)
        taken = round(processor_seconds() - started)
        options = config.env.options
        with client.make(config.env.name, EPISODES, SEED, autoreset=False, options=options) as env:
            means = measure(env, load_policy(folder))
    run = {
        "scenario": scenario,
        "preset": preset,
        "optimizer": config.algorithm["optimizer"],
        "seed": config.seed,
    }
    return {**run, "steps": steps, "seconds": taken, **means}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/generalist"))
    parser.add_argument("--maps", nargs="*", choices=SMAC_MAPS, default=list(SMAC_MAPS))
    parser.add_argument("--seeds", nargs="*", type=int, default=[0], help="From new weights.")
    arguments = parser.parse_args()
    with coplay.connect(timeout=600) as client:
        if arguments.maps:
            shipped = {"start_from": "pretrained:battles"}
            rows = (train_for(client, "battle-entity", it, 60, shipped) for it in arguments.maps)
            write(arguments.out / "fine_tuning.csv", rows)
        if arguments.seeds:
            rows = (
                train_for(client, preset, f"{race}_5_vs_5", 60, {"seed": seed} | changes)
                for seed in arguments.seeds
                for race in ("protoss", "terran", "zerg")
                for preset, changes in _ARMS
            )
            write(arguments.out / "from_scratch.csv", rows)


if __name__ == "__main__":
    main()
