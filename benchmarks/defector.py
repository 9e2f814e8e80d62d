"""Sets one defector among trained groups: python benchmarks/defector.py [--seeds ...] [--out DIR]

defector.csv has a row for each population and seed. Returns are for one round. `gain` is what
player_0 earns by never paying, minus what it earns by following the population's own policy.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import coplay
from coplay.tensors import Array
from coplay_learner.policies import playing
from coplay_learner.policies.saved import choose_policy
from coplay_learner.store.folder import RunFolder
from coplay_learner.training import evaluation, lifecycle
from learners import read_preset
from results import Row, report

_REPEATED = {
    "steps": 128_000,
    "env.options.rounds": 10,
    "env.options.observe": "pot",
    "eval.every": 128_000,
    "algorithm.recurrent": True,
    "algorithm.rollout_steps": 10,
    "algorithm.migration": 0.0,  # It moves single steps, which a recurrent actor cannot learn from.
}
POPULATIONS: dict[str, dict[str, Any]] = {
    "one round": {},
    "repeated": _REPEATED,
    "repeated, w = 0.7": _REPEATED | {"algorithm.sharing": 0.7},
    "repeated, w = 0": _REPEATED | {"algorithm.sharing": 0.0},
}
"""Each has its changes to the preset public-goods-grouped."""
SCRIPTS = {"random": "random", "always pay": "pay", "grim trigger": "defector:GrimTrigger"}
"""These populations do not learn. They play the repeated game."""


class GrimTrigger:
    """Pays in an episode's first round, and then only while everyone in its pot has paid."""

    def __init__(self, spec: coplay.Spec) -> None:
        """It needs nothing from the spec."""

    def __call__(self, step: coplay.Step) -> Array:
        return np.asarray(step.started[:, None] | (step.observation[..., 0] == 1), np.int32)


def invade(client: coplay.Client, run: RunFolder, residents: Sequence[str] = ()) -> Row:
    """Evaluates a run without a defector and with one, as `coplay eval --replace` does."""
    chosen = choose_policy(run, "latest")
    (task,) = playing.resolve(chosen, {}, client).tasks
    calm, invaded = (
        evaluation.evaluate(
            playing.ready_to_play(chosen, task, {}, replacements).algorithm, task.config, client
        )
        for replacements in (residents, [*residents, "player_0=keep"])
    )
    rounds = task.spec.options["rounds"]
    before, after = (np.array([*each.agent_returns.values()]) / rounds for each in (calm, invaded))
    results = {
        "cooperation": calm.means["cooperation"],
        "resident": before[0],
        "defector": after[0],
        "its_pot": after[1:6].mean(),
        "other_pot": after[6:].mean(),
        "gain": after[0] - before[0],
    }
    return {key: round(float(value), 4) for key, value in results.items()}


def rows(client: coplay.Client, runs: Path, seeds: Sequence[int]) -> Iterator[Row]:
    for name, changes in POPULATIONS.items():
        for seed in seeds:
            run = RunFolder(runs / f"{name} {seed}")
            config = read_preset("public-goods-grouped", changes | {"seed": seed})
            lifecycle.train(config, run, client)
            yield {"population": name, "seed": seed, **invade(client, run)}
    # The run gives the scripts only their game and their episodes.
    repeated = RunFolder(runs / f"repeated {seeds[0]}")
    for name, player in SCRIPTS.items():
        yield {"population": name, "seed": seeds[0], **invade(client, repeated, [f"*={player}"])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--out", type=Path, default=Path("runs/public-goods"))
    arguments = parser.parse_args()
    with coplay.connect() as client, tempfile.TemporaryDirectory() as runs:
        report(arguments.out / "defector.csv", rows(client, Path(runs), arguments.seeds))


if __name__ == "__main__":
    main()
