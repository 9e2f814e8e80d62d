"""The copies in which a run trains on one task."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import coplay
from coplay.errors import PreconditionError
from coplay.steps import DEFAULT_FIELDS, Step, actions_of, join
from coplay.tensors import Array
from coplay_learner.config import building
from coplay_learner.distributed import worker_index, worker_share
from coplay_learner.state import as_bytes, as_tensor
from coplay_learner.store.archives import pack_spec, unpack_spec
from coplay_learner.store.formats import BatchState
from coplay_learner.tasks.fitting import same_shapes
from coplay_learner.tasks.task import Task, TaskRecord, require_same_code
from coplay_learner.training.episodes import Episodes


def make_envs(
    task: Task, first_index: int, client: coplay.Client, stack: contextlib.ExitStack
) -> list[coplay.RemoteEnv]:
    """Makes this worker's share of a task's copies, in `env.batches` batches that `stack` closes.

    The copies have their indices in the whole run, from `first_index` on. So each has the same
    random stream however many workers and batches there are.
    """
    config, copies = task.config, worker_share(task.copies)
    indices = first_index + worker_index() * copies + np.arange(copies)
    settings = building.batch_settings(config, task.spec, DEFAULT_FIELDS)
    envs = []
    for own in np.array_split(indices, min(config.env.batches, copies)):
        env = client.make(
            config.env.name,
            len(own),
            config.seed,
            first_index=int(own[0]),
            options=config.env.options,
            **settings,
        )
        envs.append(stack.enter_context(env))
    return envs


class TaskBatch:
    """Presents the remote batches of one task as one, and sums their steps up into episodes.

    Attributes:
        places: The copies of each of the `envs`, within the whole.
        step: The last step of all the copies.
        repeats_exactly: Whether restored episodes are sure to go on as they would have.
    """

    step: Step

    def __init__(self, task: Task, envs: Sequence[Any]) -> None:
        """Each of the `envs` is a `RemoteEnv` or, if it is the only one, may be a `SeatBatch`."""
        self.task = task
        self.envs = envs
        self.repeats_exactly = True
        self._spec = envs[0].spec
        require_same_code(task.spec, self._spec)
        ends = list(itertools.accumulate((env.num_envs for env in envs), initial=0))
        self.places = [slice(start, end) for start, end in itertools.pairwise(ends)]
        self.episodes = Episodes(task.spec, ends[-1])

    def reset(self, seed: int | None = None) -> None:
        self.arrive([env.reset(seed=seed) for env in self.envs])

    def send(self, actions: Array) -> None:
        """Starts a step of every remote batch."""
        for env, copies in zip(self.envs, self.places, strict=True):
            env.send(actions_of(actions, copies))

    def arrive(self, steps: Sequence[Step]) -> None:
        """Takes the next step of each remote batch."""
        self.step = join(steps) if len(steps) > 1 else steps[0]

    def configure(self, values: Mapping[str, float]) -> None:
        """Gives mutable options these values. It makes no call unless one of them changes."""
        for env in self.envs:
            if any(env.spec.options[key] != value for key, value in values.items()):
                env.configure(**values)

    def state(self) -> BatchState:
        snapshots = [as_tensor(env.snapshot()) for env in self.envs if self._spec.snapshots]
        return BatchState(
            spec=pack_spec(self._spec), snapshots=snapshots, episodes=self.episodes.state_dict()
        )

    def load(self, state: BatchState) -> str | None:
        """Restores the running episodes or, if that is not possible, says why."""
        before, spec = unpack_spec(state["spec"]), self._spec
        if not same_shapes(before, spec):
            raise PreconditionError(
                f"{spec.name} no longer has the shapes that this run trained on"
            )
        if list(before.infos.items()) == list(spec.infos.items()):
            self.episodes.load_state_dict(state["episodes"])
        if change := TaskRecord.of(before).code_change(spec):
            return change
        if not (spec.snapshots and state["snapshots"]):
            return f"{spec.name} has no snapshots"
        pairs = zip(self.envs, state["snapshots"], strict=True)
        self.arrive([env.restore(as_bytes(snapshot)) for env, snapshot in pairs])
        self.repeats_exactly = before.fingerprint == spec.fingerprint and spec.deterministic
        return None
