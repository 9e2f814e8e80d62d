"""The training loop: for each stage, collect and update, evaluate, and save."""

import contextlib
import copy
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

import coplay
from coplay.errors import CoplayError
from coplay_learner.algorithms.base import Algorithm
from coplay_learner.config import building
from coplay_learner.distributed import worker_count, worker_index
from coplay_learner.policies.saved import SavedPolicy
from coplay_learner.store.formats import CHECKPOINT_FORMAT, Checkpoint, PolicyState, Row
from coplay_learner.tasks.learners import Learners
from coplay_learner.tasks.stages import Stage
from coplay_learner.tasks.task import Task
from coplay_learner.training.evaluation import Stopped, evaluate_mixture
from coplay_learner.training.room import wait_for_room
from coplay_learner.training.seats.seat import RunSeat
from coplay_learner.training.trainer import Trainer
from coplay_learner.training.waiting import Waiting
from coplay_learner.training.workers import messages
from coplay_learner.training.workers.barrier import Barrier, Counts
from coplay_learner.training.workers.checks import require_same_policy

_log = logging.getLogger(__name__)


class Watcher:
    """Follows a run, as a progress bar or Prometheus does."""

    def on_start(self, steps: int, rows: Sequence[Row]) -> None:
        """Training begins, or goes on after these steps and rows."""

    def on_stage(self, loop: "Loop") -> None:
        """A stage begins or goes on. A run without a curriculum has one."""

    def on_step(self, steps: int) -> None:
        """All copies have stepped, which makes `steps` in all."""

    def on_counts(self, counts: Counts) -> None:
        """The run's workers have done this much since the last call."""

    def on_row(self, row: Row) -> None:
        """The policy has been evaluated, which gives a line of metrics.jsonl."""


class Loop:
    """Trains through a run's stages in turn. Most runs have only one.

    Call `start` or `resume`, then `run`, and `close` last. Each worker has its own loop, and all
    must call `start`, `resume`, `run` and `checkpoint` together.
    """

    def __init__(
        self, stages: Sequence[Stage], client: coplay.Client, seat: RunSeat | None
    ) -> None:
        self.stages = stages
        self.config = stages[-1].config
        self.seconds = 0.0
        self.rows: list[Row] = []
        self.builds: list[dict[str, Any]] = []
        self.waiting = Waiting()
        self._earlier_steps = 0
        self._finished: list[PolicyState] = []
        self._client = client
        self._seat = seat
        self.close: Callable[[], None] = lambda: None

    def run(
        self, barrier: Barrier, save_checkpoint: Callable[[], object], watchers: Sequence[Watcher]
    ) -> None:
        """Trains until the run is over or is stopped, and then saves a checkpoint."""
        for watcher in watchers:
            watcher.on_start(self.steps, self.rows)
            watcher.on_stage(self)
        self._note_build()
        started = time.monotonic() - self.seconds
        while True:
            if self._row_is_due:
                try:
                    self._add_row(barrier.should_stop)
                except Stopped:
                    break
                except Exception:
                    _save_if_possible(save_checkpoint)
                    raise
                for watcher in watchers:
                    watcher.on_row(self.rows[-1])
            if self._stage_is_over:
                save_checkpoint()
                self._next_stage(barrier.should_stop)
                for watcher in watchers:
                    watcher.on_stage(self)
                continue

            if decision := barrier.decide(now=self.is_over):
                for watcher in watchers:
                    watcher.on_counts(decision.counts)
                if self.is_over or decision.stop:
                    break
                if decision.save:
                    save_checkpoint()

            # Nothing may evaluate, save or stop while a step is under way.
            is_under_way = True
            while is_under_way:
                barrier.count(self.trainer.advance())
                is_under_way = self.trainer.in_flight
                self.seconds = time.monotonic() - started
                for watcher in watchers:
                    watcher.on_step(self.steps)
            if self._seat is None and not worker_index():  # A seat also waits for other seats.
                self.waiting.warn_once(acts_ahead=self.stage.mixture.acts_ahead)
        save_checkpoint()

    def start(
        self, initial: SavedPolicy | None, stop_waiting: Callable[[], bool] = lambda: True
    ) -> None:
        """Begins the present stage, from the first worker's `initial` policy or new weights."""
        self.close()
        mixture, config = self.stage.mixture, self.stage.mixture.algorithm_config
        building.set_up_torch(config)
        teachers = [
            _with_first_workers_policy(self._policy_of(teacher).reshaped(config, task.spec))
            for task, teacher in zip(mixture.tasks, self.stage.teachers, strict=False)
        ]
        if initial is None:
            algorithm = building.construct(config, mixture.spec)
        elif self.stage_index:
            algorithm = initial.reshaped(config, mixture.spec)
        else:
            algorithm = initial.transfer(config, mixture.spec)
        learners = Learners(
            mixture, _with_first_workers_policy(algorithm), teachers, self.stage.distillation
        )
        self.trainer = wait_for_room(
            lambda: Trainer(mixture, self._client, learners, self._seat, self.waiting), stop_waiting
        )
        self.close = self.trainer.close

    def resume(self, checkpoint: Checkpoint | None) -> None:
        """Goes on from the first worker's checkpoint. The others give None."""
        checkpoint = messages.scatter([] if checkpoint is None else _split_by_worker(checkpoint))
        self.seconds, self.rows = checkpoint["seconds"], checkpoint["rows"]
        self.builds = checkpoint["builds"]
        self._earlier_steps = checkpoint["earlier_steps"]
        self._finished = checkpoint["finished_stages"]
        self.start(None)
        self.trainer.resume(checkpoint["trainer"])

    def checkpoint(self) -> Checkpoint:
        """Returns the run's state. Only the first worker's includes the other workers'."""
        state = self.trainer.state()
        return Checkpoint(
            format=CHECKPOINT_FORMAT,
            seconds=self.seconds,
            rows=self.rows,
            builds=self.builds,
            earlier_steps=self._earlier_steps,
            finished_stages=self._finished,
            policy=self.trainer.policy_state(),
            trainer=state,
            other_workers=messages.gather(state)[1:],
        )

    @property
    def stage_index(self) -> int:
        return len(self._finished)

    @property
    def stage(self) -> Stage:
        return self.stages[self.stage_index]

    @property
    def steps(self) -> int:
        """The steps of all stages so far."""
        return self._earlier_steps + self.trainer.steps

    @property
    def most_steps(self) -> int:
        """The run ends after this many steps, unless a stage to come ends early."""
        to_come = self.stages[self.stage_index :]
        return self._earlier_steps + sum(stage.config.steps for stage in to_come)

    @property
    def on_target(self) -> bool:
        return self.stage_index == len(self.stages) - 1

    @property
    def is_over(self) -> bool:
        return self.on_target and self.trainer.steps >= self.config.steps and not self._row_is_due

    @property
    def _row_is_due(self) -> bool:
        """A row is measured at a stage's start and end, and every `eval.every` steps between."""
        if not self.rows or self.rows[-1].get("stage", 0) != self.stage_index:
            return True
        config, steps = self.stage.config, self.trainer.steps
        last, every = self.rows[-1]["steps"] - self._earlier_steps, config.eval.every
        return steps // every > last // every or last < config.steps <= steps

    @property
    def _stage_is_over(self) -> bool:
        if self.on_target:
            return False
        if self.trainer.steps >= self.stage.config.steps:
            return True
        level = self.stage.win_rate
        reached = self.rows[-1].get(f"eval/{self.config.curriculum.metric}")
        return level is not None and reached is not None and reached >= level

    def _add_row(self, should_stop: Callable[[], bool]) -> None:
        """Evaluates the policy on every task. If that is stopped, the row stays due."""
        require_same_policy(self.trainer.algorithm)
        evaluation = evaluate_mixture(
            self.stage.mixture, self._player_of, self._client, should_stop
        )
        self._note_build()
        row = {"steps": self.steps, "seconds": round(self.seconds, 3)}
        if len(self.stages) > 1:
            row |= {"stage": self.stage_index, "stage_steps": self.trainer.steps}
        row |= self.trainer.report(evaluation)
        self.rows.append(self._seat.amend(row) if self._seat else row)

    def _note_build(self) -> None:
        """Records what decides the weights besides the settings, whenever that has changed."""
        algorithm, env = self.trainer.algorithm, self.stage.mixture.tasks[0].config.env
        build = {
            "device": algorithm.device.type,
            "precision": building.precision_of(self.stage.config, algorithm.device),
            "server": self._client.describe(env.name, options=env.options).fingerprint,
        }
        last = self.builds[-1] if self.builds else {}
        changed = [key for key, value in build.items() if last.get(key) != value]
        if changed:
            self.builds.append({"steps": self.steps, **build})
        if changed and last and self.trainer.steps:
            _log.warning("the run goes on with another %s, and records that", " and ".join(changed))

    def _player_of(self, task: Task) -> Algorithm[Any]:
        """Returns an algorithm that plays a task with the present policy, as in `coplay eval`."""
        trainer = self.trainer
        if task.share == 1:
            return trainer.algorithm
        with building.own_random_state():
            policy = SavedPolicy.of(trainer.config, trainer.policy_state())
            return policy.reshaped(task.config, task.spec)

    def _next_stage(self, should_stop: Callable[[], bool]) -> None:
        self._earlier_steps = self.steps
        self._finished.append(copy.deepcopy(self.trainer.policy_state()))
        parent = self.stage.parent
        self.start(None if parent is None else self._policy_of(parent), should_stop)

    def _policy_of(self, stage: int) -> SavedPolicy:
        return SavedPolicy.of(self.stages[stage].config, self._finished[stage])


def _save_if_possible(save_checkpoint: Callable[[], object]) -> None:
    """Saves after an error in an evaluation, which has left training as it was.

    Other workers could not take part, and the error may also keep a server from giving a snapshot.
    The last checkpoint then stands.
    """
    if worker_count() == 1:
        with contextlib.suppress(CoplayError, OSError):
            save_checkpoint()


def _with_first_workers_policy(algorithm: Algorithm[Any]) -> Algorithm[Any]:
    """Gives an algorithm the first worker's policy, as each has drawn new weights of its own."""
    policy = messages.broadcast(algorithm.policy_state())
    if worker_index():
        algorithm.load_policy_state(policy)
    return algorithm


def _split_by_worker(checkpoint: Checkpoint) -> list[Checkpoint]:
    """Returns a checkpoint for each worker, which has its state alone."""
    states = [checkpoint["trainer"], *checkpoint["other_workers"]]
    return [{**checkpoint, "trainer": state, "other_workers": []} for state in states]
