"""Turns a PyMARL agent into a run's folder, or straight into a policy."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

import coplay
from coplay.errors import InvalidArgumentError, PreconditionError, UnsupportedError, naming
from coplay_learner.algorithms.pymarl import PyMARL
from coplay_learner.config import building, checking
from coplay_learner.config.schema import RunConfig
from coplay_learner.policies.importing.weights import (
    Weights,
    checked_weights,
    find_options,
    read_weights,
)
from coplay_learner.policies.trained_policy import TrainedPolicy
from coplay_learner.state import digest
from coplay_learner.store import archives, files
from coplay_learner.store.folder import RunFolder
from coplay_learner.store.formats import PolicyState
from coplay_learner.store.kept import KeptPolicy
from coplay_learner.store.provenance import Provenance
from coplay_learner.tasks.task import TaskRecord

ORIGIN_FORMAT = 1
"""The format of an imported run's origin.json."""


def pymarl_policy(
    weights: Mapping[str, Any], spec: coplay.Spec, *, last_action: bool | None = None
) -> TrainedPolicy:
    """Returns the policy of an agent's `state_dict()`, whose values are tensors or numpy arrays.

    It needs no server and writes nothing. `last_action` is as in `find_options`.
    """
    return TrainedPolicy(_agent(checked_weights(weights), spec, last_action).policy(None), spec)


def import_run(
    file: Path,
    config: RunConfig,
    run: RunFolder,
    client: coplay.Client,
    *,
    last_action: bool | None = None,
) -> PyMARL:
    """Makes `run` of the agent in `file`, to play in the config's environment. Returns the agent.

    The run has one kept policy, at step 0, and no checkpoint. Nothing is written until every check
    has passed. Only the environment's shapes are needed, so its game need not be installed.
    """
    _require_free(run)
    if file.is_dir():
        raise InvalidArgumentError(f"{file} is a folder: name the agent.th within it")
    content = file.read_bytes()
    spec = config.with_teams(client.describe(config.env.name, options=config.env.options))
    if spec.opposing_teams:
        raise UnsupportedError(
            f"a PyMARL agent is one team, but {spec.name} has {' and '.join(spec.teams)} here. "
            "Import it without the opposing agents, and add those when you play it"
        )
    with naming(str(file)):
        agent = _agent(read_weights(content), spec, last_action)
    config = config.changed({"algorithm": {"name": "pymarl", **agent.options.model_dump()}})
    checking.check(config, client, must_be_available=False)

    origin = {"source": "pymarl", "file": str(file), "sha256": hashlib.sha256(content).hexdigest()}
    with files.exclusive(run.path):
        _require_free(run)
        files.write_json(run.origin_path, {"format": ORIGIN_FORMAT, **origin})
        _keep(agent, config, run)
        # The config makes the folder a run, so it comes after the weights.
        run.begin(config, Provenance("", ((TaskRecord.of(spec),),), ""))
    return agent


def _agent(weights: Weights, spec: coplay.Spec, last_action: bool | None) -> PyMARL:
    options = find_options(weights, spec, last_action)
    with building.own_random_state():
        agent = PyMARL(options, spec, num_envs=1, seed=0, device=torch.device("cpu"))
    agent.network.load_state_dict(weights)
    return agent


def _keep(agent: PyMARL, config: RunConfig, run: RunFolder) -> None:
    policy = PolicyState(
        spec=archives.pack_spec(agent.spec),
        options=config.algorithm,
        num_envs=config.env.num_envs,
        algorithm=agent.policy_state(),
    )
    entry = KeptPolicy(
        steps=0,
        stage=0,
        on_target=True,
        switches=[],
        algorithm_digest="",
        weights_digest=digest(policy["algorithm"]),
        evaluation=None,
        finished=True,
    )
    run.policies.add(entry, policy, [TaskRecord.of(agent.spec)], config.checkpoint)


def _require_free(run: RunFolder) -> None:
    if files.holds_files(run.path):
        raise PreconditionError(f"{run.path} already holds files: choose another --out")
