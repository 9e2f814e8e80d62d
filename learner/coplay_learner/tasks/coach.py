"""The automatic curriculum, which follows each task's win rate. See docs/guides/mixtures.md."""

import numpy as np
import torch

from coplay.errors import InvalidArgumentError, UnsupportedError
from coplay.hints import brief, suggest
from coplay.steps import Step
from coplay.tensors import Array
from coplay_learner.algorithms.ppo import OnPolicyOptions
from coplay_learner.distributed import sum_over_workers, worker_count, worker_index
from coplay_learner.state import Stateful
from coplay_learner.tasks.mixture import Mixture

_ROUND_STEPS = 16
"""Each copy plays this many steps between changes to a scheduled option, as each costs a call."""
_REMEMBERED_EPISODES = 200
"""A win rate is a moving average over about this many episodes."""
_LEAST_NEED = 0.1
"""A task that is always won is still drawn, in proportion to this, so that it is not forgotten."""


def chances(weights: Array, win_rates: Array) -> Array:
    """Returns each task's chance to be drawn first."""
    needs = weights * (1 + _LEAST_NEED - win_rates)
    return np.asarray(needs / needs.sum())


class Coach(Stateful):
    """Says which tasks play, and what their scheduled options are.

    It decides between rounds, on the episodes of all workers, so that all decide alike. Where it
    chooses tasks, a round is one rollout.

    Attributes:
        active: The numbers of the tasks that play in this round.
        win_rates: Each task's recent win rate in training.
    """

    saved = ("active", "win_rates", "_counts", "_round_steps", "_earned", "_played")

    def __init__(self, mixture: Mixture) -> None:
        config, count = mixture.config, len(mixture.tasks)
        self._mixture = mixture
        self._metric = config.curriculum.metric
        self._chooses = config.chooses_tasks
        self._follows = [number for number in range(count) if needs_win_rate(mixture, number)]
        self._round_length = config.algorithm["rollout_steps"] if self._chooses else _ROUND_STEPS
        self._period = _ROUND_STEPS * sum(map(mixture.copies_in_play, range(count)))
        self.win_rates = np.zeros(count)
        self._counts = np.zeros((2, count))  # The wins and the episodes of this round.
        self._round_steps = 0
        self._earned = [dict.fromkeys(task.config.env.schedule, 0) for task in mixture.tasks]
        self._played = np.zeros(count, np.int64)
        self.active = self._draw(0)

    @property
    def playing(self) -> list[int]:
        """The numbers of those active tasks that this worker plays."""
        is_dealt = self._mixture.config.deals_tasks
        return self.active[worker_index() :: worker_count()] if is_dealt else self.active

    def count(self, steps: list[Step]) -> None:
        """Takes note of a step of each task that this worker plays."""
        self._round_steps += 1
        for number in self.active:
            self._played[number] += self._mixture.copies_in_play(number)
        for number, step in zip(self.playing, steps, strict=True):
            if number in self._follows:
                outcomes = step.info[self._metric][step.ended]
                self._counts[:, number] += outcomes.clip(0, 1).sum(), len(outcomes)

    def end_round_if_due(self, steps: int) -> bool:
        """Plans the next round if one is due after `steps` steps in all. Returns whether it did."""
        if not self._follows or self._round_steps < self._round_length:
            return False
        wins, episodes = sum_over_workers(torch.from_numpy(self._counts)).numpy()
        new_share = 1 - (1 - 1 / _REMEMBERED_EPISODES) ** episodes
        self.win_rates += new_share * (wins / episodes.clip(1) - self.win_rates)
        for number in self.active:
            task, earned = self._mixture.tasks[number], self._earned[number]
            for key, schedule in task.config.env.schedule.items():
                if schedule.win_rate:
                    sign = 1 if self.win_rates[number] >= schedule.win_rate else -1
                    played = self._round_steps * self._mixture.copies_in_play(number)
                    moved = earned[key] + sign * played
                    earned[key] = min(max(moved, 0), schedule.steps)
        self._counts[:] = self._round_steps = 0
        self.active = self._draw(steps)
        return True

    def options(self, number: int, steps: int) -> dict[str, float]:
        """Returns the value of each scheduled option of a task, after `steps` steps in all."""
        task, values = self._mixture.tasks[number], {}
        for key, schedule in task.config.env.schedule.items():
            timed = steps - steps % self._period
            progress = self._earned[number][key] if schedule.win_rate else timed
            values[key] = schedule.value(progress, task.spec.options[key])
        return values

    def take_report(self) -> dict[str, float]:
        """Returns each task's share of the steps since the last call, and its options' values."""
        report, total = {}, int(self._played.sum())
        for number in self._follows:
            task = self._mixture.tasks[number]
            prefix = f"{task.name}/" if self._mixture.task_names else ""
            if self._chooses and total:
                report[f"{prefix}share"] = int(self._played[number]) / total
            for key, value in self.options(number, 0).items():
                if task.config.env.schedule[key].win_rate:
                    report[prefix + key] = value
        self._played[:] = 0
        return report

    def _draw(self, steps: int) -> list[int]:
        config, tasks = self._mixture.config, self._mixture.tasks
        if not self._chooses:
            return list(range(len(tasks)))
        rng = np.random.default_rng([config.seed, 0, 0, steps])
        odds = chances(np.array([task.share for task in tasks]), self.win_rates)
        drawn = rng.choice(len(tasks), config.curriculum.active_tasks, replace=False, p=odds)
        return sorted(drawn.tolist())


def check(mixture: Mixture) -> None:
    """Refuses a mixture whose win rates cannot be followed, or whose tasks cannot take turns."""
    config = mixture.config
    if config.chooses_tasks and not isinstance(config.algorithm_options, OnPolicyOptions):
        raise UnsupportedError(
            f"curriculum.active_tasks draws tasks for each rollout, and {config.algorithm['name']} "
            "has none: set it to 0"
        )
    for number, task in enumerate(mixture.tasks):
        known = [key for key, aggregate in task.spec.infos.items() if aggregate == "last"]
        if needs_win_rate(mixture, number) and config.curriculum.metric not in known:
            raise InvalidArgumentError(
                f"curriculum.metric is {brief(config.curriculum.metric)}, which {task.spec.name} "
                f"does not report at an episode's end: {suggest(config.curriculum.metric, known)}"
            )


def needs_win_rate(mixture: Mixture, number: int) -> bool:
    """Says whether the automatic curriculum follows a task, to draw it or to schedule an option."""
    schedules = mixture.tasks[number].config.env.schedule.values()
    return mixture.config.chooses_tasks or any(each.win_rate for each in schedules)
