"""Times each arm of the study `battle-baselines` on each of its maps, and prints its comparisons.

The printed steps cost each run about `SECONDS` of processor time, on the learner and its server.
"""

import os
import sys
import tomllib
from pathlib import Path

from coplay_learner import studies
from coplay_learner.config.sources import flatten
from learners import Learner
from serving import server

STUDY = Path(studies.__file__).parent / "shipped" / "battle-baselines.toml"
SECONDS = 30
PILOT_STEPS = {"battle-ppo": 16_384, "battle-entity": 6144, "battle-qmix": 8192}
"""The steps that are timed, which for PPO are three or four rollouts."""
MARGIN = 0.85
"""A trained team lives longer than the pilot's, which makes its steps dearer."""


def steps_for(learner: Learner, task: str, arm: dict[str, str]) -> int:
    """Returns the steps that fit into `SECONDS`, to two digits."""
    changes = flatten(arm) | {"env.name": task}
    preset = changes.pop("base")
    learner.start(preset, changes)
    learner.rate(PILOT_STEPS[preset] // 3)
    started = learner.processor_seconds()
    learner.rate(PILOT_STEPS[preset])
    steps = MARGIN * SECONDS * PILOT_STEPS[preset] / (learner.processor_seconds() - started)
    return int(float(f"{steps:.2g}"))


def main() -> None:
    study = tomllib.loads(STUDY.read_text())
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with server() as (address, server_id):
        learner = Learner(address, server_id)
        for name, comparison in study["comparisons"].items():
            task = comparison["set"]["env"]["name"]
            print(f'\n[comparisons.{name}]\nset.env.name = "{task}"')
            for arm in comparison["run"]:
                steps = steps_for(learner, task, study["arms"][arm])
                print(
                    f"run.{arm} = {{ steps = {steps:_}, algorithm.decay_steps = {steps:_}, "
                    f"eval.every = {steps:_} }}"
                )
            sys.stdout.flush()


if __name__ == "__main__":
    main()
