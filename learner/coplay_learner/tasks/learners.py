"""Lets one algorithm learn from all the tasks of a mixture."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from coplay.errors import PreconditionError, naming
from coplay.steps import Step, actions_of, join
from coplay.tensors import Array
from coplay_learner.algorithms.base import Algorithm
from coplay_learner.algorithms.composed import ComposedAlgorithm
from coplay_learner.algorithms.transformed import untransformed
from coplay_learner.config import building
from coplay_learner.tasks.fitting import same_shapes
from coplay_learner.tasks.mixture import Mixture


class Learners:
    """Takes a step of each task, and gives actions for each.

    Each of several tasks has a learner of its own: the same algorithm, built for that task's
    shapes, with its own buffer, whose networks use the weights of `algorithm`. That needs an
    algorithm whose policy is all in Coplay's parts. Any other sees the tasks as one batch.
    """

    def __init__(
        self,
        mixture: Mixture,
        algorithm: Algorithm[Any],
        teachers: Sequence[Algorithm[Any]] = (),
        distillation: float = 0.0,
    ) -> None:
        """`teachers` is empty, or has for each task the algorithm whose policy it distils."""
        self.algorithm = algorithm
        self._mixture = mixture
        self._teachers = teachers
        self._distillation = distillation
        self._active = self._learners = self._make_learners()

    def activate(self, tasks: Sequence[int]) -> None:
        """Lets only these tasks play and learn, with equal shares. All rollouts must be empty."""
        self._active = [self._learners[number] for number in tasks]
        updates = [_update_of(learner) for learner in self._active]
        for update in updates:
            update.tasks, update.share = updates, 1 / len(updates)
            update.has_whole_task = self._mixture.config.deals_tasks

    def act(self, steps: Sequence[Step]) -> Iterator[Array]:
        """Yields each task's actions, so that one task can play while the next is decided."""
        if not self._is_joined:
            for learner, step in zip(self._active, steps, strict=True):
                yield learner.act(step)
            return
        actions = self.algorithm.act(join(steps))
        ends = itertools.accumulate((len(step.lost) for step in steps), initial=0)
        for start, end in itertools.pairwise(ends):
            yield actions_of(actions, slice(start, end))

    def learn(self, steps: Sequence[Step], count: int) -> dict[str, float]:
        """Takes what the last actions led to, after `count` steps in all. Returns any losses."""
        if self._is_joined:
            steps = [join(steps)]
        losses: dict[str, float] = {}
        for learner, step in zip(self._active, steps, strict=True):
            losses |= learner.learn(step, count) or {}
        return losses

    def steps_ahead(self) -> int:
        """Returns for how many steps after the next `act` the run may use `act_ahead` instead."""
        return 0 if self._is_joined else self._active[0].steps_ahead()

    def act_ahead(self, task: int, step: Step, count: int, copies: slice) -> Array:
        """Does for some copies of one task what `Algorithm.act_ahead` describes."""
        return self._learners[task].act_ahead(step, count, copies)

    def own_states(self) -> list[dict[str, Any]]:
        """Returns the state of each task's own learner, if tasks have any."""
        return [each.state_dict() for each in self._learners if each is not self.algorithm]

    def load(self, state: Mapping[str, Any], own_states: Sequence[Mapping[str, Any]]) -> None:
        """Loads the algorithm's state, and the `own_states`. Without those, buffers start empty."""
        self.algorithm.load_state_dict(state)
        if not own_states:
            # New learners copy any target networks from the weights that have just been loaded.
            self._active = self._learners = self._make_learners()
        for learner, own in zip(self._learners, own_states, strict=False):
            learner.load_state_dict(own)

    @property
    def _is_joined(self) -> bool:
        """Whether the algorithm sees several tasks as one batch."""
        return len(self._learners) < len(self._mixture.tasks)

    def _make_learners(self) -> list[Algorithm[Any]]:
        tasks, owner = self._mixture.tasks, untransformed(self.algorithm)
        if len(tasks) == 1:
            learners = [self.algorithm]
        elif isinstance(owner, ComposedAlgorithm) and owner.policy_state().keys() == {"networks"}:
            learners = [self._learner_for(number, owner) for number in range(len(tasks))]
            updates = [_update_of(learner) for learner in learners]
            for task, update in zip(tasks, updates, strict=True):
                update.tasks, update.share = updates, task.share
        else:
            _require_one_batch(self._mixture, has_teachers=bool(self._teachers))
            learners = [self.algorithm]
        for learner, teacher in zip(learners, self._teachers, strict=False):
            _update_of(learner).distil(teacher.networks["actor"], self._distillation)
        return learners

    def _learner_for(self, number: int, owner: ComposedAlgorithm[Any]) -> Algorithm[Any]:
        task = self._mixture.tasks[number]
        seed = int(np.random.default_rng([task.config.seed, 1, number]).integers(2**63))
        config = task.config.changed({"env.num_envs": task.copies, "seed": seed})
        with building.own_random_state():
            learner = building.construct(config, task.spec)
        inner = untransformed(learner)
        assert isinstance(inner, ComposedAlgorithm)
        with naming(f"the task {task.name} cannot share a policy with the others"):
            inner.train_networks_of(owner)
        return learner


def _update_of(algorithm: Algorithm[Any]) -> Any:
    return vars(untransformed(algorithm))["update"]


def _require_one_batch(mixture: Mixture, *, has_teachers: bool) -> None:
    """Refuses tasks that cannot be shown to an algorithm as the copies of one batch."""
    first = mixture.tasks[0]
    reason = (
        f"{first.config.algorithm['name']} has a policy that is not all in Coplay's parts, so it "
        "sees a mixture as one batch"
    )
    if has_teachers:
        raise PreconditionError(f"{reason}, with one teacher: set curriculum.method to 'warm'")
    if mixture.config.chooses_tasks:
        raise PreconditionError(f"{reason}, all the time: set curriculum.active_tasks to 0")
    for task in mixture.tasks:
        if not same_shapes(first.spec, task.spec) or first.spec.infos != task.spec.infos:
            raise PreconditionError(
                f"{reason}. But {first.name} and {task.name} differ in their shapes or infos"
            )
