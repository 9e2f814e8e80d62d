"""The structure of checkpoints and of kept policies, as they are stored."""

from collections.abc import Sequence
from typing import Any, TypedDict

from torch import Tensor

from coplay_learner.teams.players import TeamPolicy

CHECKPOINT_FORMAT = 3
POLICY_FORMAT = 2

Row = dict[str, float]
"""One line of metrics.jsonl."""


def mean_of(evaluation: Row, metric: str) -> float:
    """Returns a metric of an evaluation of a game that reports some keys only when they happen.

    An episode without a key counts as 0, and so must a whole evaluation. `KEY/reported` is left
    out where all agents reported the key.
    """
    return evaluation.get(metric, float(metric.removesuffix("/reported") in evaluation))


def split_by_task(means: Row, names: Sequence[str]) -> tuple[Row, dict[str, Row]]:
    """Returns the means over a mixture's tasks, and each named task's own, which are TASK/KEY."""
    shared: Row = {}
    by_task: dict[str, Row] = {name: {} for name in names}
    for key, mean in means.items():
        name = next((name for name in names if key.startswith(f"{name}/")), None)
        if name is None:
            shared[key] = mean
        else:
            by_task[name][key.removeprefix(f"{name}/")] = mean
    return shared, by_task


class PolicyState(TeamPolicy):
    """Holds what playing needs, and nothing more."""

    spec: Tensor
    """The policy has the shapes of this spec, which has room for each task that it trained on."""


class PolicyFile(PolicyState):
    """The content of a file in a run's policies/."""

    format: int
    tasks: list[dict[str, Any]]
    """The fields of a `TaskRecord`, for each task of the stage that trained it."""


class BatchState(TypedDict):
    """Holds the state of one task's copies."""

    spec: Tensor
    snapshots: list[Tensor]
    """One for each remote batch, if the environment has snapshots."""
    episodes: dict[str, Any]


class TrainerState(TypedDict):
    """Holds all that the present stage needs in order to go on exactly."""

    steps: int
    algorithm: dict[str, Any]
    """The algorithm's `state_dict()`."""
    learners: list[dict[str, Any]]
    """In a mixture, the `state_dict()` of each task's learner."""
    batches: list[BatchState]
    coach: dict[str, Any]
    """The `Coach`'s state, which is empty in a run of an earlier release."""
    losses: dict[str, tuple[float, int]]
    """The sum and the count of each loss since the last row."""
    torch_rng: Tensor


class Checkpoint(TypedDict):
    """The content of a file in a run's checkpoints/."""

    format: int
    seconds: float
    rows: list[Row]
    builds: list[dict[str, Any]]
    """Each device, precision and server build that the run has had, with the step when it began."""
    earlier_steps: int
    """The steps of the finished stages."""
    finished_stages: list[PolicyState]
    policy: PolicyState
    """It shares its tensors with the trainer's state, so it takes almost no room."""
    trainer: TrainerState
    other_workers: list[TrainerState]
    """With several workers, `trainer` is the first one's state, and these are the others'."""
