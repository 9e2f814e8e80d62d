"""A mixture, which is several tasks that train one set of networks. A plain run has one task."""

import contextlib
import functools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import coplay
from coplay.errors import InvalidArgumentError, PreconditionError, UnsupportedError, naming
from coplay_learner.algorithms.ppo import OnPolicyOptions
from coplay_learner.config import building, checking
from coplay_learner.config.schema import RunConfig, TaskConfig
from coplay_learner.config.sources import leaves
from coplay_learner.tasks import fitting
from coplay_learner.tasks.task import Task, TaskRecord


@dataclass(frozen=True)
class Mixture:
    """Holds the tasks that a config describes."""

    config: RunConfig
    tasks: tuple[Task, ...]
    """The tasks that it trains on."""
    eval_tasks: tuple[Task, ...]
    """The tasks that it only evaluates on."""

    @classmethod
    def resolve(cls, config: RunConfig, client: coplay.Client) -> "Mixture":
        """Works out a config's tasks, and refuses any that its algorithm could not play."""
        trained = config.tasks or [TaskConfig()]
        entries = [*trained, *config.eval.tasks]
        places = [f"task {number + 1} of tasks" for number in range(len(config.tasks))] or [""]
        places += [f"task {number + 1} of eval.tasks" for number in range(len(config.eval.tasks))]
        total = sum(Fraction(entry.weight) for entry in trained)
        shares = [Fraction(entry.weight) / total for entry in trained]
        shares += [Fraction(0)] * len(config.eval.tasks)

        tasks = []
        for entry, name, share, place in zip(
            entries, _names(entries, config), shares, places, strict=True
        ):
            with naming(place) if place else contextlib.nullcontext():
                tasks.append(_task(name, share, entry, config, client))
        return cls(config, tuple(tasks[: len(trained)]), tuple(tasks[len(trained) :]))

    @property
    def all_tasks(self) -> tuple[Task, ...]:
        return self.tasks + self.eval_tasks

    @property
    def task_names(self) -> list[str]:
        """The names under which tasks have results of their own. A plain run has none."""
        return [task.name for task in self.all_tasks] if self.config.lists_tasks else []

    @functools.cached_property
    def spec(self) -> coplay.Spec:
        """The spec that the networks are built for, which has room for every training task."""
        return fitting.widest_spec([task.spec for task in self.tasks])

    @functools.cached_property
    def algorithm_config(self) -> RunConfig:
        """The config that the algorithm is built with, which has the copies of all tasks."""
        return self.config.changed({"env.num_envs": sum(task.copies for task in self.tasks)})

    @property
    def acts_ahead(self) -> bool:
        """Whether a batch gets its next actions as it arrives, while others are still under way.

        With `env.batches`, any algorithm does that. Tasks do it by themselves where it changes no
        weights, which is where the policy stays the same for a whole rollout.
        """
        is_on_policy = isinstance(self.config.algorithm_options, OnPolicyOptions)
        return self.has_batches or (is_on_policy and len(self.tasks) > 1)

    @property
    def has_batches(self) -> bool:
        """Whether `env.batches` splits any task's copies."""
        return any(task.config.env.batches > 1 for task in self.tasks)

    def copies_in_play(self, number: int) -> int:
        """Returns how many of a training task's copies step, on all workers, when it plays."""
        return self.tasks[number].copies // (self.config.workers if self.config.deals_tasks else 1)

    def records(self, weights_digests: Mapping[str, str]) -> tuple[TaskRecord, ...]:
        """Returns the record of every task."""
        return tuple(task.record(weights_digests) for task in self.all_tasks)

    def reported_metrics(self) -> list[str]:
        """Lists the means that its evaluations can have."""
        own = {
            task.name: checking.reported_metrics(task.config, task.spec) for task in self.all_tasks
        }
        first, *others = (own[task.name] for task in self.tasks)
        shared = [key for key in first if all(key in keys for keys in others)]
        return shared + [f"{name}/{key}" for name in self.task_names for key in own[name]]

    def require_one_policy(self) -> None:
        """Refuses tasks whose observations or actions no one network could serve."""
        first, *others = self.all_tasks
        for task in others:
            if reason := fitting.mismatch(first.spec, task.spec):
                raise PreconditionError(
                    f"the tasks {first.name} and {task.name} cannot share a policy: {reason}"
                )

    def require_used_options(self) -> None:
        """Refuses an option that has no effect on the environment. Only new runs are checked."""
        for task in self.all_tasks:
            for key, needed in task.spec.details.get("unused_options", {}).items():
                if key in task.config.env.options:
                    raise InvalidArgumentError(
                        f"env.options.{key} has no effect on {task.name} without {needed}: "
                        "leave it out, or give it its default"
                    )

    def require_right_aims(self) -> None:
        """Refuses a `misaimed` config. Only new runs are checked, so that stored ones open."""
        for task in self.all_tasks:
            learners = [(task.config, task.spec)]
            if task.spec.opposing_teams:
                roles = task.config.roles(task.spec)
                own = building.learner_configs(task.config, roles)
                learners = [
                    (own[of], roles.views[team].spec) for team, of in roles.learner_of.items()
                ]
            for config, spec in learners:
                if reason := fitting.misaimed(config, spec):
                    raise InvalidArgumentError(reason)


def _task(
    name: str, share: Fraction, entry: TaskConfig, config: RunConfig, client: coplay.Client
) -> Task:
    own = config.for_task(entry)
    spec = checking.check(own, client)
    if spec.opposing_teams and config.lists_tasks:
        raise UnsupportedError(
            f"tasks and eval.tasks cannot be used with several teams, and {spec.name} has "
            f"{', '.join(spec.teams)} here"
        )
    copies = own.env.num_envs
    if config.tasks and "num_envs" not in entry.env:
        part = Fraction(1, config.curriculum.active_tasks) if config.chooses_tasks else share
        copies = math.ceil(copies * part / config.workers) * config.workers
    if share and config.deals_tasks:
        copies *= config.workers  # Any worker may be dealt the task, so each has a whole batch.
    return Task(name, own, spec, float(share), copies)


def _names(entries: Sequence[TaskConfig], config: RunConfig) -> list[str]:
    """Names a task by its environment and, if others have that too, by its own options."""
    given = Counter(entry.name for entry in entries if entry.name)
    for name, count in given.items():
        if count > 1:
            raise InvalidArgumentError(f"{count} tasks have the name {name!r}")
    environments = [str(entry.env.get("name", config.env.name)) for entry in entries]
    names: list[str] = []
    for entry, env in zip(entries, environments, strict=True):
        words = [env]
        options = entry.env.get("options")
        if environments.count(env) > 1 and isinstance(options, dict):
            words += [f"{key}={value}" for key, value in leaves(options).items()]
        name = stem = ",".join(words)
        number = 1
        while name in names or name in given:
            number += 1
            name = f"{stem}-{number}"
        names.append(entry.name or name)
    return names
