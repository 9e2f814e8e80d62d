"""Trained weights with what they were trained for, and their transfer to another task."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import coplay
from coplay import specs
from coplay.errors import PreconditionError
from coplay.v1.spec_pb2 import EnvironmentSpec
from coplay_learner import building, layouts
from coplay_learner.algorithms import is_outside
from coplay_learner.algorithms.base import Algorithm, Policy
from coplay_learner.config import RunConfig
from coplay_learner.runs import RunFolder
from coplay_learner.state import as_bytes, as_tensor

_log = logging.getLogger(__name__)
_ARCHITECTURE = (
    *("hidden", "activation", "heading", "close_up", "polar", "recurrent", "attend", "point_at"),
    *("entity_width", "mixing_width", "agent_ids"),
)
"""The options that give an algorithm's weights their meaning."""
_FAMILIES = {"ippo": "ppo", "grouped-ppo": "ppo", "vdn": "qmix"}


def save_spec(spec: coplay.Spec) -> Any:
    return as_tensor(specs.pack(spec).SerializeToString())


def load_spec(saved: Any) -> coplay.Spec:
    return specs.unpack(EnvironmentSpec.FromString(as_bytes(saved)))


def obstacle(
    source: RunConfig, trained_on: coplay.Spec, config: RunConfig, spec: coplay.Spec
) -> str | None:
    """Why weights cannot move from one config and environment to another, if they cannot."""
    old, new = source.algorithm, config.algorithm
    if _FAMILIES.get(old["name"], old["name"]) != _FAMILIES.get(new["name"], new["name"]):
        return f"algorithm.name differs: {old['name']!r} and {new['name']!r}"
    for key in _ARCHITECTURE:
        if key in old and key in new and old[key] != new[key]:
            return f"algorithm.{key} differs: {old[key]!r} and {new[key]!r}"
    return layouts.mismatch(trained_on, spec)


@dataclass(frozen=True)
class Model:
    config: RunConfig
    spec: coplay.Spec
    weights: Mapping[str, Any]

    @classmethod
    def of(cls, run: RunFolder, named: Iterable[str] = ()) -> "Model":
        """A run's latest. A run that trained on a GPU can be looked at anywhere."""
        config, checkpoint = run.config(named), run.checkpoints.latest()
        if checkpoint is None:
            raise PreconditionError(f"{run.path} has no checkpoint yet")
        weights = checkpoint["trainer"]["algorithm"]["networks"]
        spec = load_spec(checkpoint["env"]["spec"])
        return cls(config.changed({"device": "auto"}), spec, weights)

    def check(self, config: RunConfig, spec: coplay.Spec) -> None:
        if reason := obstacle(self.config, self.spec, config, spec):
            raise PreconditionError(f"the policy does not fit {spec.name}: {reason}")

    def transfer(self, config: RunConfig, spec: coplay.Spec) -> Algorithm[Any]:
        """A new algorithm that keeps the common weights, and adds those of new entity slots."""
        self.check(config, spec)
        trained = building.build(self.config, self.spec)
        trained.networks.load_state_dict(self.weights)
        algorithm = building.build(config, spec)
        algorithm.adopt(trained)
        return algorithm

    def warn_of_changes(self, spec: coplay.Spec) -> None:
        if spec.name == self.spec.name and spec.version != self.spec.version:
            _log.warning("%s has had a new version since this run trained on it", spec.name)
        if spec.observation_parts != self.spec.observation_parts:
            _log.warning("the policy was trained with other counts of entities than it now sees")


def load_policy(
    run: str | Path,
    *,
    spec: coplay.Spec | None = None,
    seed: int | None = None,
    algorithm: str | None = None,
) -> Policy:
    """A run's latest policy, as a function from a step to its actions. It needs no server.

    Args:
        spec: The environment to play, if it has other team sizes than the run's.
        seed: Samples actions from this seed, as training does. By default it is greedy.
        algorithm: The "package.module:Class" of a run that needs code from outside Coplay.
    """
    folder = RunFolder(Path(run))
    if is_outside(name := folder.config().algorithm["name"]) and name != algorithm:
        raise PreconditionError(
            f"{run} needs code from outside Coplay, which is imported only if you name it. "
            f"If you trust it, pass algorithm={name!r}"
        )
    model = Model.of(folder, [name])
    with building.own_random_state():
        trained = model.transfer(model.config, spec or model.spec)
    return trained.policy(None if seed is None else np.random.default_rng(seed))
