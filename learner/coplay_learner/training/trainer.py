"""Collects steps from the tasks of one mixture, and lets the algorithm learn from them."""

import contextlib
import logging
import math
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Self

import numpy as np
import torch

import coplay
from coplay.errors import PreconditionError
from coplay.steps import Step
from coplay.tensors import Array
from coplay_learner.config import building
from coplay_learner.policies.saved import loading_into
from coplay_learner.store.archives import pack_spec
from coplay_learner.store.formats import PolicyState, Row, TrainerState
from coplay_learner.tasks.coach import Coach
from coplay_learner.tasks.learners import Learners
from coplay_learner.tasks.mixture import Mixture
from coplay_learner.training import results
from coplay_learner.training.batches import TaskBatch, make_envs
from coplay_learner.training.seats.seat import RunSeat
from coplay_learner.training.waiting import Waiting
from coplay_learner.training.workers import messages

_log = logging.getLogger(__name__)


class DivergedError(PreconditionError):
    """A loss is no longer a finite number. A resume would come to the same end."""


class Trainer:
    """Holds a batch of copies for each task, until it is closed.

    With several workers, the batches have this one's share of the copies.

    Attributes:
        steps: The steps of all tasks and workers so far.
        in_flight: Whether the next step is under way. If so, call nothing but `advance`.
    """

    def __init__(
        self,
        mixture: Mixture,
        client: coplay.Client,
        learners: Learners | None = None,
        seat: RunSeat | None = None,
        waiting: Waiting | None = None,
    ) -> None:
        """Without `learners`, the algorithm has new weights."""
        self.mixture = mixture
        self.config = mixture.algorithm_config
        self._learners = learners or Learners(mixture, building.build(self.config, mixture.spec))
        self.algorithm = self._learners.algorithm
        self.coach = Coach(mixture)
        self.steps = 0
        self.in_flight = False
        self.waiting = waiting or Waiting()
        self._acts_ahead = mixture.acts_ahead
        self._steps_ahead = 0
        self._losses: dict[str, tuple[float, int]] = {}

        self.batches: list[TaskBatch] = []
        with contextlib.ExitStack() as stack:
            for number, task in enumerate(mixture.tasks):
                first_index = sum(batch.task.copies for batch in self.batches)
                if seat is None:
                    batch = TaskBatch(task, make_envs(task, first_index, client, stack))
                else:
                    env = stack.enter_context(contextlib.closing(seat.open(task, client)))
                    batch = TaskBatch(task, [env])
                batch.configure(self.coach.options(number, 0))
                batch.reset()
                self.batches.append(batch)
            self.close = stack.pop_all().close
        self._activate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def advance(self) -> list[Step]:
        """Plays one step in every copy of the active tasks, learns from it, and returns it."""
        started = time.perf_counter()
        if self._acts_ahead or len(self.batches) > 1:
            self._step_in_turns()
        else:
            self._follow_schedules()
            (batch,), (actions,) = self.batches, self._learners.act(self._last_steps())
            with self.waiting.for_server():
                batch.step = batch.envs[0].step(actions)
        self.steps += self._active_copies
        played = self._last_steps()
        self._learn()
        self.waiting.end_step(time.perf_counter() - started)
        return played

    def report(self, evaluation: results.Result) -> Row:
        """Returns the evaluation, beside a summary of all training since the last report."""
        by_task = {
            batch.task.name: results.over_workers(batch.episodes.take()) for batch in self.batches
        }
        trained = results.over_tasks(self.mixture, by_task)
        counts = {
            "trained": trained.episodes,
            "evaluated": evaluation.episodes,
            "lost": trained.lost + evaluation.lost,
        }
        if evaluation.cut:
            counts["cut"] = evaluation.cut
        groups: dict[str, Mapping[str, float]] = {
            "eval": evaluation.means,
            "train": trained.means | self.coach.take_report(),
            "loss": self._take_losses(),
            "episodes": counts,
        }
        return {
            f"{group}/{key}": value
            for group, values in groups.items()
            for key, value in values.items()
        }

    def policy_state(self) -> PolicyState:
        return PolicyState(
            spec=pack_spec(self.mixture.spec),
            options=self.config.algorithm,
            num_envs=self.config.env.num_envs,
            algorithm=self.algorithm.policy_state(),
        )

    def learning_state(self) -> object:
        """Returns the part of the state that can grow large, without asking a server for any."""
        return self.algorithm.state_dict(), self._learners.own_states()

    def state(self) -> TrainerState:
        return TrainerState(
            steps=self.steps,
            algorithm=self.algorithm.state_dict(),
            learners=self._learners.own_states(),
            batches=[batch.state() for batch in self.batches],
            coach=self.coach.state_dict(),
            losses=self._losses,
            torch_rng=torch.get_rng_state(),
        )

    def resume(self, state: TrainerState) -> None:
        """Goes on from `state`, with fresh episodes if the running ones cannot be restored."""
        pairs = zip(self.batches, state["batches"], strict=False)
        causes = [batch.load(own) for batch, own in pairs] or ["the checkpoint has no episodes"]
        if not all(batch.repeats_exactly for batch in self.batches):
            _log.warning("this server may not repeat the run's first one to the byte")
        with loading_into(self.config):
            self._learners.load(state["algorithm"], state["learners"])
        if state["coach"]:
            self.coach.load_state_dict(state["coach"])
        self._activate()
        self.steps, self._losses = state["steps"], dict(state["losses"])
        torch.set_rng_state(state["torch_rng"])
        if cause := next(filter(None, causes), None):
            _log.warning("%s: the run goes on with fresh episodes", cause)
            self._start_fresh_episodes()

    def _step_in_turns(self) -> None:
        """Keeps several batches in flight, so that some travel and play while others are served.

        If the mixture acts ahead, each gets its next actions as soon as it arrives. The order of
        the turns is fixed, so the weights do not depend on how long any takes.
        """
        learners = self._learners
        if not self.in_flight:
            self._follow_schedules()
            self._steps_ahead = self._count_steps_ahead() if self._acts_ahead else 0
            for batch, actions in zip(self._active, learners.act(self._last_steps()), strict=True):
                with self.waiting.for_server():
                    batch.send(actions)
        self.in_flight = self._steps_ahead > 0
        self._steps_ahead -= 1
        count = self.steps + self._active_copies
        for task, batch in zip(self.coach.playing, self._active, strict=True):
            arrived = []
            for env, copies in zip(batch.envs, batch.places, strict=True):
                with self.waiting.for_server():
                    arrived.append(env.recv())
                if self.in_flight:
                    actions = learners.act_ahead(task, arrived[-1], count, copies)
                    with self.waiting.for_server():
                        env.send(actions)
            batch.arrive(arrived)

    def _count_steps_ahead(self) -> int:
        """Whole tasks pause where an evaluation or the end is due, so that neither comes late.

        A task's batches do not, since a pause changes their random draws, and so the weights.
        """
        ahead = self._learners.steps_ahead()
        if self.mixture.has_batches:
            return ahead
        config = self.mixture.config
        left = config.eval.every - self.steps % config.eval.every
        if self.steps < config.steps:
            left = min(left, config.steps - self.steps)
        return min(ahead, math.ceil(left / self._active_copies) - 1)

    def _start_fresh_episodes(self) -> None:
        """To the algorithm, the episodes that were running are lost like any other."""
        self._follow_schedules()
        list(self._learners.act(self._last_steps()))
        seed = np.random.default_rng([self.config.seed, self.steps]).integers(2**63)
        for batch in self.batches:
            batch.reset(int(seed))
            batch.step.lost[:] = True
            if batch not in self._active:
                batch.episodes.add(batch.step)
        self._learn()

    def _last_steps(self) -> list[Step]:
        return [batch.step for batch in self._active]

    def _activate(self) -> None:
        """Lets the tasks play that the coach has chosen."""
        self._active = [self.batches[number] for number in self.coach.playing]
        self._active_copies = sum(map(self.mixture.copies_in_play, self.coach.active))
        if self.mixture.config.chooses_tasks:
            self._learners.activate(self.coach.playing)

    def _follow_schedules(self) -> None:
        for number in self.coach.playing:
            self.batches[number].configure(self.coach.options(number, self.steps))

    def _learn(self) -> None:
        for batch in self._active:
            batch.episodes.add(batch.step)
        for name, loss in self._learners.learn(self._last_steps(), self.steps).items():
            if not math.isfinite(loss):
                raise DivergedError(
                    f"training diverged at step {self.steps:,}: the {name} loss is {loss}. "
                    "Try a lower algorithm.learning_rate"
                )
            total, count = self._losses.get(name, (0.0, 0))
            self._losses[name] = total + float(loss), count + 1
        self.coach.count(self._last_steps())
        if not self.in_flight and self.coach.end_round_if_due(self.steps):
            self._activate()

    def _take_losses(self) -> dict[str, float]:
        """Returns the mean of each loss on all workers, since the last call."""
        sums: defaultdict[str, Array] = defaultdict(lambda: np.zeros(2))
        for losses in messages.all_gather(self._losses):
            for name, total_and_count in losses.items():
                sums[name] += total_and_count
        self._losses = {}
        return {name: float(total / count) for name, (total, count) in sums.items()}
