"""Plays a policy on episodes that training never saw."""

import contextlib
import dataclasses
import functools
import logging
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import coplay
from coplay.errors import EpisodeLostError, NoRoomError, UnsupportedError
from coplay.steps import Step
from coplay.tensors import Array
from coplay_learner.algorithms.base import Algorithm, Policy
from coplay_learner.config import building
from coplay_learner.config.schema import RunConfig
from coplay_learner.distributed import min_over_workers, worker_count, worker_index, worker_seed
from coplay_learner.store import files
from coplay_learner.tasks.mixture import Mixture
from coplay_learner.tasks.task import Task, require_same_code
from coplay_learner.teams.lineup import Lineup, Match
from coplay_learner.training.episodes import Episodes
from coplay_learner.training.results import Result, over_tasks, over_workers, pooled
from coplay_learner.training.room import wait_for_room

FIRST_SEED = 2**63
"""All of training's seeds are below this."""
_FIELDS = ("state", "action_mask")
_EPISODE_LIMIT = 10_000
_MAX_LOST_IN_A_ROW = 100
_QUIET_SECONDS = 30.0
_log = logging.getLogger(__name__)


class Stopped(Exception):
    """An evaluation was asked to stop before it was complete."""


def evaluate_mixture(
    mixture: Mixture,
    algorithm_for: Callable[[Task], Algorithm[Any]],
    client: coplay.Client,
    should_stop: Callable[[], bool] = lambda: False,
    replay: Path | None = None,
) -> Result:
    """Evaluates every task, on all workers together. If any is stopped, all raise `Stopped`.

    `replay` is as in `evaluate`, and shows the first task.
    """
    by_task = {}
    for task in mixture.all_tasks:
        own = None
        with contextlib.suppress(Stopped):
            play_share = functools.partial(evaluate, algorithm_for(task), task.config, client)
            # One process plays all the workers' shares in turn, and so repeats their evaluation.
            workers = range(task.config.workers) if worker_count() == 1 else [worker_index()]
            own = pooled([play_share(replay, should_stop, worker) for worker in workers])
        if not min_over_workers(int(own is not None)) or own is None:
            raise Stopped
        by_task[task.name], replay = over_workers(own), None
    return over_tasks(mixture, by_task)


def evaluate(
    algorithm: Algorithm[Any],
    config: RunConfig,
    client: coplay.Client,
    replay: Path | None = None,
    should_stop: Callable[[], bool] = lambda: False,
    worker: int = 0,
) -> Result:
    """Plays the config's evaluation episodes, as many in each copy, and returns their means.

    Taking the first episodes to finish instead would favour short ones. With teams, each learner
    also plays as many episodes against each of the evaluation's opponents.

    Args:
        replay: This file gets the game's own recording of the first copy, which worker 0 plays.
        should_stop: It is asked before each step, and while a full server is waited for. If it
            says so, `Stopped` is raised.
        worker: Only this one's share of the episodes is played.
    """
    spec = algorithm.spec
    if replay is not None and not spec.replays:
        raise UnsupportedError(f"{spec.name} has no replays of its own: use --gif")
    copies, each = plan_episodes(config, spec)
    limit = episode_limit(config, spec)
    share = math.ceil(copies / config.workers)
    make = functools.partial(
        client.make,
        config.env.name,
        share,
        seed_for(config),
        first_index=worker * share,
        options=config.env.options,
        **building.batch_settings(config, spec, _FIELDS),
    )
    try:
        env: coplay.RemoteEnv = wait_for_room(make, should_stop)
    except NoRoomError:
        if should_stop():
            raise Stopped from None
        raise

    def play_all(match: Match | None = None) -> Result:
        with evaluation_policy(algorithm, config, match, worker) as policy:
            # Every match has the same starts as the line-up's own games.
            first = env.reset() if match is None else env.reset(seed=seed_for(config))
            return play(policy, env, first, Episodes(spec, env.num_envs), each, limit, should_stop)

    matches: dict[Match, Result] = {}
    with env:
        require_same_code(spec, env.spec)
        result = play_all()
        if replay is not None and worker == 0:
            replay.parent.mkdir(parents=True, exist_ok=True)
            with files.replacing(replay) as file:
                file.write(env.replay())
        if isinstance(algorithm, Lineup):
            matches = {match: play_all(match) for match in algorithm.matches()}
            result = _with_matches(result, matches, algorithm.roles.learners[0])
    if result.cut:
        _log.warning(
            "%d of %d evaluation episodes had not ended after %s steps, and were cut there. "
            "eval.max_episode_steps sets that limit",
            result.cut,
            result.episodes * (1 + len(matches)),
            f"{limit:,}",
        )
    return result


def plan_episodes(config: RunConfig, spec: coplay.Spec) -> tuple[int, int]:
    """Returns the copies that an evaluation uses, and the episodes that each of them plays."""
    most = min(config.eval.num_envs, spec.suggested_copies or config.eval.num_envs)
    each = math.ceil(config.eval.episodes / most)
    return math.ceil(config.eval.episodes / each), each


def seed_for(config: RunConfig) -> int:
    return FIRST_SEED + config.seed


def episode_limit(config: RunConfig, spec: coplay.Spec) -> int:
    """Returns the steps after which an evaluation episode is cut."""
    return config.eval.max_episode_steps or max(_EPISODE_LIMIT, spec.max_episode_steps)


@contextlib.contextmanager
def evaluation_policy(
    algorithm: Algorithm[Any], config: RunConfig, match: Match | None = None, worker: int = 0
) -> Iterator[Policy]:
    """Yields the policy, with random streams of its own that leave training's as they were."""
    with building.own_random_state():
        seed = worker_seed(seed_for(config), worker)
        torch.default_generator.manual_seed(seed)
        rng = None if config.eval.greedy else np.random.default_rng(seed)
        if match is not None and isinstance(algorithm, Lineup):
            yield algorithm.match_policy(match, rng)
        else:
            yield algorithm.policy(rng)


def _with_matches(own: Result, matches: dict[Match, Result], learner: str) -> Result:
    """Adds each match's results to the line-up's own, and puts the main result first.

    That is the first match's or, without matches, the first learner's.
    """
    means = {
        f"{key}/{team}/vs-{opponent}": result.means[f"{key}/{team}"]
        for (team, opponent), result in matches.items()
        for key in ("won", "return")
        if f"{key}/{team}" in result.means
    }
    for key in (f"won/{learner}", f"return/{learner}"):
        if key in own.means:
            means[key] = own.means[key]
    results = [own, *matches.values()]
    lost, cut = sum(result.lost for result in results), sum(result.cut for result in results)
    return own._replace(means=means | own.means, lost=lost, cut=cut)


def play(
    policy: Policy,
    env: coplay.RemoteEnv,
    step: Step,
    episodes: Episodes,
    each: int,
    limit: int,
    should_stop: Callable[[], bool] = lambda: False,
) -> Result:
    """Plays on from a reset's `step`, until `episodes` has counted `each` of them in every copy."""
    cut = 0
    played, lengths, lost_in_a_row = np.zeros((3, env.num_envs), int)
    running_returns = np.zeros((env.num_envs, env.spec.num_agents))
    total_returns = np.zeros(env.spec.num_agents)
    notice_at = time.monotonic() + _QUIET_SECONDS
    while played.min() < each:
        if should_stop():
            raise Stopped
        if time.monotonic() > notice_at:
            _explain_wait(episodes.finished, each * env.num_envs, lengths.max(), limit)
            notice_at = math.inf

        counted = played < each
        step = env.step(policy(step))
        lengths += 1
        overlong = (lengths >= limit) & ~step.started
        if overlong.any():
            step = dataclasses.replace(step, truncated=step.truncated | overlong)
        episodes.add(step, counted)
        running_returns += step.reward
        total_returns += running_returns[step.ended & counted].sum(axis=0)
        running_returns[step.started] = 0
        played += step.ended
        lengths[step.started] = 0
        lost_in_a_row += step.lost
        lost_in_a_row[step.ended] = 0
        if lost_in_a_row.max() >= _MAX_LOST_IN_A_ROW:
            raise EpisodeLostError(f"{env.spec.name} keeps losing its episodes")
        if overlong.any():
            cut += int(np.count_nonzero(overlong & counted))
            step = _restart(env, overlong, step)
    result, names = episodes.take(), [agent.name for agent in env.spec.agents]
    returns = dict(zip(names, (total_returns / result.episodes).tolist(), strict=True))
    return result._replace(cut=cut, agent_returns=returns)


def _restart(env: coplay.RemoteEnv, copies: Array, last: Step) -> Step:
    """Resets some copies. The policy must also forget those that ended on the `last` step."""
    step = env.reset(mask=copies)
    return dataclasses.replace(step, was_reset=step.started | last.started)


def _explain_wait(finished: int, wanted: int, longest: int, limit: int) -> None:
    _log.warning(
        "%s",
        f"this evaluation is slow: {finished:,} of its {wanted:,} episodes (eval.episodes) have "
        f"ended, and the longest is at step {longest:,} of at most {limit:,} "
        "(eval.max_episode_steps)",
    )
