"""Measures how differently a team's agents behave: python benchmarks/diversity.py STUDY_FOLDER

Each run with separate networks plays its own task. Every observation that an agent meets is then
shown to all of them, and their actions are compared. diversity.csv gets a row for each run.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.spatial.distance import pdist

import coplay
from coplay.tensors import Array
from coplay_learner import load_policy
from coplay_learner.store.folder import RunFolder
from results import Row, report

COPIES, STEPS, SEED = 64, 25, 10_000


def mean_distance(actions: Array) -> float:
    """Returns the mean distance between two agents' actions, given as [observations, N, D]."""
    return float(np.mean([pdist(team) for team in actions]))


def diversity(client: coplay.Client, run: RunFolder) -> float:
    """Returns that distance over the observations of a run's own play."""
    task, policy = run.config().env, load_policy(run.path)
    answers = []
    with client.make(task.name, COPIES, SEED, options=task.options) as env:
        step = env.reset()
        for _ in range(STEPS):
            seen = step.observation.reshape(-1, 1, env.spec.observation_size)
            answers.append(policy(seen.repeat(env.spec.num_agents, axis=1)))
            step = env.step(policy(step))
    return mean_distance(np.concatenate(answers))


def rows(client: coplay.Client, study: Path) -> Iterator[Row]:
    for path in sorted(study.glob("runs/*/seed-*")):
        run = RunFolder(path)
        if run.summary() and not run.config().algorithm["share_weights"]:
            distance = round(diversity(client, run), 4)
            yield {"arm": path.parent.name, "seed": run.config().seed, "distance": distance}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    study = parser.parse_args().study
    with coplay.connect() as client:
        report(study / "diversity.csv", rows(client, study))


if __name__ == "__main__":
    main()
