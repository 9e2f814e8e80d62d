"""Refuses a run that its workers could not train as one."""

from collections.abc import Sequence
from importlib import metadata
from typing import Any

import torch

from coplay.errors import InvalidArgumentError, PreconditionError, UnsupportedError
from coplay_learner.algorithms import ALGORITHMS, is_outside
from coplay_learner.algorithms.base import Algorithm
from coplay_learner.config.schema import RunConfig
from coplay_learner.config.sources import leaves
from coplay_learner.distributed import worker_count, worker_index
from coplay_learner.state import tensors_in
from coplay_learner.store import provenance
from coplay_learner.tasks.stages import Stage
from coplay_learner.training.workers import messages

_ROUNDING = 1e-3
"""Processors of different kinds round differently, but their weights stay closer than this."""


def check_divisible(config: RunConfig) -> None:
    """Raises unless `config.workers` processes can share this config's training."""
    workers, name = config.workers, config.algorithm["name"]
    if workers == 1:
        return
    if is_outside(name):
        # A subclass of PPO may add state that differs between workers, so it inherits no promise.
        if not vars(config.algorithm_type).get("supports_workers"):
            raise UnsupportedError(
                f"{name} does not say that it can train with {workers} workers. If it meets the "
                "conditions in docs/guides/your-algorithm.md, set supports_workers = True in its "
                "class"
            )
    elif not config.algorithm_type.supports_workers:
        able = [other for other, kind in ALGORITHMS.items() if kind.supports_workers]
        raise UnsupportedError(
            f"{name} cannot train with {workers} workers. The algorithms that can: "
            f"{', '.join(able)}"
        )
    if config.deals_tasks:
        return
    own_counts = [entry.env.get("num_envs", workers) for entry in config.tasks]
    for copies in own_counts or [config.env.num_envs]:
        if isinstance(copies, int) and copies % workers:
            raise InvalidArgumentError(
                f"env.num_envs is {copies}, which {workers} workers cannot share equally: set it "
                f"to a multiple of {workers}"
            )


def require_same_run(stages: Sequence[Stage]) -> None:
    """Raises on every worker, unless all were given the same settings and have the same code."""
    config = stages[-1].config
    if worker_count() != config.workers:
        raise PreconditionError(f"workers is {config.workers}, but {worker_count()} have started")
    if config.workers == 1:
        return
    own = {
        **leaves(config.model_dump(mode="json")),
        "Coplay's version": metadata.version("coplay"),
        "the digest of the algorithm's code": provenance.algorithm_digest(config),
    }
    for spec in (task.spec for stage in stages for task in stage.mixture.all_tasks):
        own[f"the version of {spec.name}"] = spec.version
        own[f"the digest of {spec.name}'s code"] = spec.code_digest
    first, *others = messages.all_gather(own)
    for index, other in enumerate(others, start=1):
        for key in first | other:
            if first.get(key) != other.get(key):
                raise PreconditionError(
                    f"the workers were not given the same run: {key} is {first.get(key)!r} on "
                    f"worker 0, and {other.get(key)!r} on worker {index}"
                )


def require_same_policy(algorithm: Algorithm[Any]) -> None:
    """Raises on a worker whose policy has moved away from the first worker's."""
    if worker_count() == 1:
        return
    state = algorithm.policy_state()
    first = tensors_in(messages.broadcast(state))
    for path, own in tensors_in(state).items():
        if not _are_close(own.cpu(), first.get(path)):
            raise PreconditionError(
                f"the workers' policies have moved apart: {'.'.join(map(str, path))} differs on "
                f"worker {worker_index()}. Whatever changes a policy, besides the built-in "
                "optimiser, must use sum_over_workers"
            )


def _are_close(own: torch.Tensor, first: torch.Tensor | None) -> bool:
    if first is None or first.shape != own.shape:
        return False
    return torch.allclose(own, first.cpu(), rtol=_ROUNDING, atol=_ROUNDING, equal_nan=True)
