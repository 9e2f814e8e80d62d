"""Starts, resumes and finishes a run, without losing anything that its folder holds."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import coplay
from coplay.errors import PreconditionError, UnsupportedError, naming
from coplay_learner.config import building
from coplay_learner.config.checking import require_trainable
from coplay_learner.config.schema import RunConfig
from coplay_learner.data.buffer import STEPS_AHEAD
from coplay_learner.distributed import wait_for_workers
from coplay_learner.policies import frozen_runs
from coplay_learner.policies.saved import SavedPolicy, choose_policy, loading_into
from coplay_learner.reports.curve import draw_curve
from coplay_learner.store import provenance
from coplay_learner.store.folder import RunFolder
from coplay_learner.store.formats import Checkpoint
from coplay_learner.store.migrations.checkpoint import upgrade
from coplay_learner.store.provenance import Provenance
from coplay_learner.tasks.learners import Learners
from coplay_learner.tasks.mixture import Mixture
from coplay_learner.tasks.stages import Stage, plan, stages_of
from coplay_learner.tasks.undeclared_teams import refuse_undeclared
from coplay_learner.training.loop import Loop, Watcher
from coplay_learner.training.saving import Saver
from coplay_learner.training.seats.seat import RunSeat
from coplay_learner.training.summary import summarize
from coplay_learner.training.workers import checks, messages
from coplay_learner.training.workers.barrier import Barrier

_log = logging.getLogger(__name__)


def train(
    config: RunConfig,
    run: RunFolder,
    client: coplay.Client,
    *,
    resume: bool = False,
    watchers: Sequence[Watcher] = (),
    should_stop: Callable[[], bool] = lambda: False,
    seat: RunSeat | None = None,
    name: str = "",
) -> dict[str, Any] | None:
    """Trains into `run`. Returns the summary or, if `should_stop` stopped it first, None.

    With several workers, the first calls this, and tells the others, which call `follow`, what it
    finds in the folder. A config with `seats` needs a `seat`. The servers know the run by `name`,
    or else by its folder's.
    """
    if config.seats.is_used and seat is None:
        raise UnsupportedError(
            "a config with `seats` trains only with `coplay train --tickets DIR`"
        )
    if resume and run.config_path.is_file():
        config = run.read_as_stored(config)
    with contextlib.ExitStack() as stack:
        # Nothing happens before this, so that a command that is refused takes nobody's seat.
        stack.enter_context(run.claim(config, resume=resume))
        has_begun = resume and bool(run.checkpoints.steps())
        stages = stages_of(config, client) if has_begun else plan(config, client)
        loop = stack.enter_context(_new_loop(stages, client, seat, name or run.path.resolve().name))
        if has_begun:
            summary = _finished_summary(loop, run)
            messages.broadcast("resume" if summary is None else "finished")
            if summary is not None:
                for watcher in watchers:
                    watcher.on_start(summary["steps"], run.rows())
                if seat and seat.is_awaited(run.path):
                    _resume(loop, run)
                    seat.play_on(loop.trainer.algorithm, config, run.path)
                return summary
            run_provenance = _resume(loop, run)
        else:
            messages.broadcast("start")
            _refuse_to_train_over(run)
            run_provenance = _start(loop, client)

        run.begin(config, run_provenance)
        saver = Saver(run, loop, run_provenance)
        if messages.broadcast(not run.checkpoints.steps()):
            saver.save_checkpoint()
        barrier = Barrier(
            client, seat.should_stop if seat else should_stop, saver.checkpoint_is_due
        )
        with saver.keeping_weights():
            loop.run(barrier, saver.save_checkpoint, [saver, *watchers])

        if loop.rows:
            title = f"{config.algorithm['name']} on {loop.stages[-1].name}, seed {config.seed}"
            draw_curve(run.curve_path, title, loop.rows, loop.stages)
        if not loop.is_over:
            return None
        has_losses = any(key.startswith("loss/") for row in loop.rows for key in row)
        if not has_losses and not config.outside_players():
            _log.warning("the run has ended before its first update: give it more steps")
        run.write_summary(summarize(loop, run_provenance))
        if seat:
            seat.play_on(loop.trainer.algorithm, config, run.path)
        return run.summary()


def follow(config: RunConfig, client: coplay.Client, should_stop: Callable[[], bool]) -> bool:
    """Trains beside the first worker, which alone has the folder. Says if the run has finished."""
    with _new_loop(stages_of(config, client), client) as loop:
        beginning = messages.broadcast("")
        if beginning == "finished":
            return True
        if beginning == "resume":
            loop.resume(None)
        else:
            loop.start(None)
        needs_checkpoint = messages.broadcast(False)
        if needs_checkpoint:
            loop.checkpoint()
        loop.run(Barrier(client, should_stop, should_save=lambda: False), loop.checkpoint, [])
        return loop.is_over


@contextlib.contextmanager
def _new_loop(
    stages: Sequence[Stage], client: coplay.Client, seat: RunSeat | None = None, name: str = ""
) -> Iterator[Loop]:
    checks.require_same_run(stages)
    client.run = messages.broadcast(name)
    for stage in stages:
        with naming(stage.name) if len(stages) > 1 else contextlib.nullcontext():
            checks.check_divisible(stage.config)
    loop = Loop(stages, client, seat)
    try:
        yield loop
    finally:
        loop.close()
    # A worker that left early would cut off its last message, or claim a success too soon.
    wait_for_workers()


def _start(loop: Loop, client: coplay.Client) -> Provenance:
    """Begins the first stage, and returns the new run's provenance. It writes nothing."""
    config, first = loop.config, loop.stages[0].mixture
    for task in loop.stages[-1].mixture.tasks:
        refuse_undeclared(task.config, task.spec, client)
    for stage in loop.stages:
        if stage.config.lists_tasks:
            _try_networks(stage.mixture, has_teachers=bool(stage.teachers))
    initial, start_digest = None, ""
    if config.start_from:
        with naming("start_from"):
            source, named = RunFolder(Path(config.start_from)), config.outside_players().values()
            chosen = choose_policy(source, config.start_checkpoint, named)
            require_trainable(chosen.run_config)
            chosen.policy.check(first.config, first.spec)
        initial, start_digest = chosen.policy, chosen.weights_digest
    loop.start(initial)
    digests = frozen_runs.load_runs(loop.trainer.algorithm, config)
    return provenance.of_code(loop.stages, start_digest, digests)


def _try_networks(mixture: Mixture, *, has_teachers: bool) -> None:
    """Raises unless one set of networks fits all the tasks. Only building them can tell."""
    config = mixture.algorithm_config
    algorithm = building.construct(config, mixture.spec)
    Learners(mixture, algorithm, [algorithm] * has_teachers)
    policy = SavedPolicy(config, mixture.spec, algorithm.policy_state())
    for task in mixture.eval_tasks:
        with naming(f"the task {task.name}"):
            policy.transfer(task.config, task.spec)


def _refuse_to_train_over(run: RunFolder) -> None:
    """Raises if a run without checkpoints has results, which starting afresh would replace."""
    if run.summary():
        raise PreconditionError(f"{run.path} has finished, and its checkpoints are gone")
    if any(entry.steps for entry in run.policies.entries()):
        raise PreconditionError(
            f"{run.path} has trained, and its checkpoints are gone: to go on from one of its "
            "policies, name it in start_from, and choose another --out"
        )


def _finished_summary(loop: Loop, run: RunFolder) -> dict[str, Any] | None:
    """Returns the run's summary, if that leaves nothing to do."""
    summary = run.summary()
    if summary is None:
        return None
    done = summary["stages"][-1]["steps"] if "stages" in summary else summary["steps"]
    _check_not_past(loop.stages[-1].mixture, run, done)
    if done < loop.config.steps:
        return None
    stored = run.provenance()
    assert stored is not None
    for change in stored.changes(provenance.of_code(loop.stages, None, {})):
        _log.warning("%s since %s finished: its results are the old code's", change, run.path)
    return summary


def _resume(loop: Loop, run: RunFolder) -> Provenance:
    """Goes on from the newest checkpoint, and returns the run's provenance from now on."""
    before = run.provenance()
    assert before is not None
    stored = run.checkpoints.newest_whole()
    with loading_into(loop.config):
        checkpoint = upgrade(stored, [stage.mixture for stage in loop.stages])
    stage = len(checkpoint["finished_stages"])
    if stage == len(loop.stages) - 1:
        _check_not_past(loop.stages[-1].mixture, run, checkpoint["trainer"]["steps"])
    loop.resume(checkpoint)
    if not run.policies.entries():
        _keep_policy_of(checkpoint, run, before, loop)

    after = before.resumed(loop.stages, stage, loop.steps)
    if after.switches != before.switches:
        _log.warning(
            "%s. The run records this switch, and starts its best policy afresh", after.switches[-1]
        )
    return after


def _keep_policy_of(checkpoint: Checkpoint, run: RunFolder, before: Provenance, loop: Loop) -> None:
    """A run of Coplay 0.2 has its weights only in checkpoints, which training will replace."""
    summary = run.summary()
    Saver(run, loop, before).keep(
        checkpoint["policy"],
        evaluated=any(row["steps"] == loop.steps for row in loop.rows[-1:]),
        finished=summary is not None and summary["steps"] == loop.steps,
    )


def _check_not_past(mixture: Mixture, run: RunFolder, done: int) -> None:
    # A run finishes the steps that it has in flight, and so may end a little late.
    config = mixture.algorithm_config
    last_round = 1 + (STEPS_AHEAD if mixture.has_batches else 0)
    if done - last_round * config.env.num_envs >= config.steps:
        raise PreconditionError(f"{run.path} is already at step {done:,}, past {config.steps:,}")
