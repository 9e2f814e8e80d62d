"""Brings checkpoints of earlier formats up to date."""

import struct
from collections.abc import Sequence
from typing import Any, cast

from torch import Tensor

import coplay
from coplay_learner.config import building
from coplay_learner.config.schema import RunConfig
from coplay_learner.state import as_bytes, as_tensor
from coplay_learner.store.archives import unpack_spec
from coplay_learner.store.formats import CHECKPOINT_FORMAT, Checkpoint, PolicyState
from coplay_learner.store.migrations import networks
from coplay_learner.tasks.mixture import Mixture

_LENGTH = struct.Struct("<Q")


def upgrade(stored: dict[str, Any], mixtures: Sequence[Mixture]) -> Checkpoint:
    """Returns a checkpoint of any format in today's, given the mixture of each of its stages."""
    if stored["format"] == 1:
        stored = _from_format_1(stored, [mixture.algorithm_config for mixture in mixtures])
    if stored["format"] == 2:
        mixture, spec = mixtures[len(stored["finished_stages"])], stored["policy"]["spec"]
        for state in (stored["trainer"], *stored["other_workers"]):
            _give_batches(state, mixture, spec)
    return cast(Checkpoint, {"builds": [], **stored, "format": CHECKPOINT_FORMAT})


def _give_batches(state: dict[str, Any], mixture: Mixture, spec: Tensor) -> None:
    """Format 2 had one batch, even for a meta stage, whose tasks were padded to one shape.

    Such a stage keeps its weights and its optimiser. Its episodes and its buffers start afresh.
    """
    state["learners"], state["batches"], state["coach"] = [], [], {}
    if len(mixture.tasks) > 1:
        return
    snapshots = [] if state["snapshot"] is None else [state["snapshot"]]
    if snapshots and mixture.config.env.batches > 1:
        snapshots = _split(as_bytes(snapshots[0]))
    episodes = {"_late_totals": {}, "_shares": {}, **state["episodes"]}
    state["batches"].append({"spec": spec, "snapshots": snapshots, "episodes": episodes})


def _split(joined: bytes) -> list[Tensor]:
    """Format 2 joined the snapshots of several remote batches, each after its length."""
    snapshots, end = [], 0
    while end < len(joined):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(joined, end)[0]
        snapshots.append(as_tensor(joined[start:end]))
    return snapshots


def _from_format_1(stored: dict[str, Any], configs: Sequence[RunConfig]) -> dict[str, Any]:
    """Returns the checkpoint in format 2."""
    course, env, trainer = stored["course"], stored["env"], stored["trainer"]
    finished = [
        _policy(config, stage["spec"], {"networks": stage["weights"]})
        for config, stage in zip(configs, course["_finished"], strict=False)
    ]
    config = configs[len(finished)]
    with building.own_random_state():
        algorithm = building.construct(config, unpack_spec(env["spec"]))
    return {
        "format": 2,
        "seconds": course["seconds"],
        "rows": course["rows"],
        "earlier_steps": course["_earlier_steps"],
        "finished_stages": finished,
        "policy": policy_in(stored, config),
        "trainer": {
            "snapshot": env["snapshots"][0] if env["snapshots"] else None,
            "steps": trainer["steps"],
            "algorithm": networks.upgrade(algorithm, trainer["algorithm"]),
            "episodes": trainer["episodes"],
            "losses": {
                name: (sum_, trainer["_updates"]) for name, sum_ in trainer["_losses"].items()
            },
            "torch_rng": stored["torch"],
        },
        "other_workers": [],
    }


def policy_in(stored: dict[str, Any], config: RunConfig) -> PolicyState:
    """Returns only the policy of a checkpoint of any format, and touches none of the rest."""
    if stored["format"] > 1:
        return cast(Checkpoint, stored)["policy"]
    return _policy(config, stored["env"]["spec"], stored["trainer"]["algorithm"])


def stage_specs(stored: dict[str, Any]) -> list[coplay.Spec]:
    """Returns the spec of each stage so far, from any format. It imports no outside code."""
    if stored["format"] > 1:
        stages = [*stored["finished_stages"], stored["policy"]]
    else:
        stages = [*stored["course"]["_finished"], stored["env"]]
    return [unpack_spec(stage["spec"]) for stage in stages]


def stored_weights(stored: dict[str, Any]) -> Any:
    """Returns the policy's weights just as they are stored, in any format, for their digest."""
    if stored["format"] > 1:
        return stored["policy"]["algorithm"]
    return stored["trainer"]["algorithm"]["networks"]


def _policy(config: RunConfig, spec: Tensor, old: dict[str, Any]) -> PolicyState:
    """Format 1 kept only the networks of a finished stage. Any other state is then a new one's."""
    with building.own_random_state():
        algorithm = building.construct(config, unpack_spec(spec))
    state = {name: old.get(name, new) for name, new in algorithm.policy_state().items()}
    state["networks"] = networks.upgrade_networks(algorithm, old["networks"])
    algorithm.load_policy_state(state)
    return PolicyState(
        spec=spec,
        options=config.algorithm,
        num_envs=config.env.num_envs,
        algorithm=algorithm.policy_state(),
    )
