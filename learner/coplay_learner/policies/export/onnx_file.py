"""Converts a policy to ONNX, and checks the result in onnxruntime before it is written."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch

from coplay.errors import UnsupportedError
from coplay.specs import Spec
from coplay.steps import by_kind
from coplay.tensors import Array
from coplay_learner.algorithms.base import Algorithm
from coplay_learner.nn.packing import segments
from coplay_learner.policies.export.greedy import GreedyPolicy, greedy_policy
from coplay_learner.policies.trained_policy import TrainedPolicy
from coplay_learner.tasks.task import TaskRecord, as_json
from coplay_learner.teams.lineup import Lineup

_COPIES, _STEPS = 16, 4
_TOLERANCE = 1e-3
_LEAST_AGREEMENT = 0.98
"""The share of actions that must agree. Rounding may tip a choice between two near scores."""


def export(algorithm: Algorithm[Any], tasks: Sequence[TaskRecord]) -> onnx.ModelProto:
    """Returns the model of an algorithm's greedy policy, which was trained on those tasks."""
    if isinstance(algorithm, Lineup):
        teams = " or ".join(algorithm.roles.learner_of)
        raise UnsupportedError(f"the run has teams: choose one with --team, such as {teams}")
    policy = greedy_policy(algorithm).eval()
    inputs = _random_inputs(policy, np.random.default_rng(0))
    axes = {0: "copies", 1: "agents"} if policy.takes_any_team else {0: "copies"}
    program = torch.onnx.export(
        policy,
        kwargs={name: torch.from_numpy(array) for name, array in inputs.items()},
        input_names=list(inputs),
        output_names=policy.output_names,
        dynamic_shapes=dict.fromkeys(inputs, axes),
        verbose=False,
    )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    _remove_source_lines(model)
    spec = algorithm.spec
    agents = json.dumps([agent.name for agent in spec.agents])
    task = json.dumps(as_json(tasks))
    onnx.helper.set_model_props(model, {"environment": spec.name, "agents": agents, "task": task})
    _check(model, policy, TrainedPolicy(algorithm.policy(None), spec))
    return model


def _remove_source_lines(model: onnx.ModelProto) -> None:
    """Removes torch's notes on each node's source, as they hold this machine's paths."""
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("metadata_props")


def _check(model: onnx.ModelProto, module: GreedyPolicy, policy: TrainedPolicy) -> None:
    """Plays a few steps of random observations in both, and raises if their actions differ."""
    session = onnxruntime.InferenceSession(model.SerializeToString())
    rng = np.random.default_rng(1)
    agreements: list[Array] = []
    results: dict[str, Array] = {}
    for _ in range(_STEPS):
        inputs = _random_inputs(module, rng)
        if "next_memory" in results:
            inputs["memory"] = results["next_memory"]
        results = dict(zip(module.output_names, session.run(None, inputs), strict=True))
        played = policy(inputs["observation"], inputs.get("action_mask"))
        expected = by_kind(played, is_discrete="action_mask" in inputs)
        for name, actions in zip(("discrete_actions", "continuous_actions"), expected, strict=True):
            if actions is not None:
                agreements.append(
                    np.isclose(results[name], actions, _TOLERANCE, _TOLERANCE).ravel()
                )
    if np.concatenate(agreements).mean() < _LEAST_AGREEMENT:
        raise UnsupportedError(
            "the exported policy acts differently from the run's, so nothing was written. An "
            "algorithm that chooses its actions in a way of its own cannot be exported"
        )


def _random_inputs(policy: GreedyPolicy, rng: np.random.Generator) -> dict[str, Array]:
    spec, shapes = policy.spec, policy.input_shapes
    inputs = {"observation": _random_observations(spec, rng)}
    if "action_mask" in shapes:
        own = spec.own_choices
        legal_share = 0.7 if spec.masked else 1
        inputs["action_mask"] = own & (rng.random((_COPIES, *own.shape)) < legal_share)
    if "memory" in shapes:
        inputs["memory"] = np.zeros((_COPIES, *shapes["memory"]), np.float32)
    return inputs


def _random_observations(spec: Spec, rng: np.random.Generator) -> Array:
    """Draws whole numbers for a Box of bytes, and for all else numbers near 0."""
    rows = np.zeros((_COPIES, spec.num_agents, spec.observation_size), np.float32)
    for place, agent in enumerate(spec.agents):
        pieces = [
            rng.integers(256, size=(_COPIES, size))
            if is_bytes
            else rng.normal(size=(_COPIES, size))
            for size, is_bytes in segments(agent.observation_space)
        ]
        own = np.concatenate(pieces, axis=1)
        rows[:, place, : own.shape[1]] = own
    return rows
