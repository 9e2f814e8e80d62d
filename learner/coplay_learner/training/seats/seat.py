"""Hosts or joins the game in which a run trains."""

import contextlib
import itertools
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import coplay
from coplay.client.seat_env import GuestEnv, HostEnv, SeatEnv
from coplay.errors import (
    CoplayError,
    GameOverError,
    NotFoundError,
    PreconditionError,
    UnsupportedError,
)
from coplay.specs import Spec
from coplay_learner.algorithms import is_outside
from coplay_learner.algorithms.base import Algorithm
from coplay_learner.config.checking import needs_teams
from coplay_learner.config.schema import RunConfig
from coplay_learner.store.formats import Row
from coplay_learner.tasks.task import Task, require_same_code
from coplay_learner.training.evaluation import evaluation_policy
from coplay_learner.training.seats.batch import SeatBatch
from coplay_learner.training.seats.tickets import TicketFolder

_STATELESS_ALGORITHMS = ("ippo", "vdn")
_AWAITED = "awaited"
"""This file is in a finished run's folder for as long as another run may need it to play."""
_PAUSE_SECONDS = 0.1
_NOTICE_SECONDS = 10.0
_log = logging.getLogger(__name__)


class RunSeat:
    """A run's seat in a game that it shares with other processes."""

    def __init__(self, tickets: TicketFolder, should_stop: Callable[[], bool]) -> None:
        self._tickets = tickets
        self._is_interrupted = should_stop
        self._batch: SeatBatch | None = None
        self._unseen: set[str] = set()

    @property
    def ending(self) -> str:
        """Why the game cannot go on. It is empty if it can, or if this process was told to stop."""
        return "" if self._batch is None or self._is_interrupted() else self._batch.ending

    def should_stop(self) -> bool:
        return self._is_interrupted() or bool(self.ending)

    def open(self, task: Task, client: coplay.Client) -> SeatBatch:
        """Takes the seat, and returns the batch to train on."""
        config, teamed = task.config, task.spec
        game = client.describe(config.env.name, options=config.env.options)
        if not teamed.opposing_teams:
            raise needs_teams("seats.join" if config.seats.join else "seats.guests", game)
        if config.pool.share:
            raise UnsupportedError("pool.share cannot be used with seats: set it to 0")
        with contextlib.ExitStack() as held:
            if config.seats.join:
                env: SeatEnv = held.enter_context(guest := self._join(config, client))
                _check_same_game(config, teamed, guest)
                _check_state(config, game, guest)
            else:
                for team in config.seats.remote_teams(teamed.teams):
                    held.enter_context(self._tickets.hosting(team))
                env = held.enter_context(self._host(config, teamed, client))
            close = held.pop_all().close
        self._batch = SeatBatch(env, game, config.seats.timeout, self._is_interrupted, close)
        returns = [f"return/{team}" for team in config.seats.remote_teams(teamed.teams)]
        self._unseen = {f"train/{key}" for key in (*returns, *self._batch.padding.unseen_infos)}
        return self._batch

    def amend(self, row: Row) -> Row:
        """Drops the means of training that this seat cannot see, and adds what it counts."""
        assert self._batch is not None
        counts = {f"seats/{key}": count for key, count in self._batch.counts().items() if count}
        return {key: value for key, value in row.items() if key not in self._unseen} | counts

    def is_awaited(self, run: Path) -> bool:
        """Says whether a finished run had to leave its game before the other runs had finished."""
        return (run / _AWAITED).exists()

    def play_on(self, algorithm: Algorithm[Any], config: RunConfig, run: Path) -> None:
        """Plays a finished run's policy until the other runs have finished too.

        One that went back to a checkpoint is behind, and could never finish without this seat.
        """
        batch, problem = self._batch, ""
        assert batch is not None
        batch.finish()
        (run / _AWAITED).touch()
        try:
            with evaluation_policy(algorithm, config) as policy:
                for steps in itertools.count():
                    if not batch.is_awaited or self.should_stop():
                        break
                    if steps == 1:  # The first step only tells who has finished.
                        _log.warning("this run has finished, and plays on until the others have")
                    batch.follow(policy)
        except CoplayError as error:
            problem = str(error)
        if batch.is_awaited:
            _log.warning(
                "this run has finished, but another may still need it to play (%s). "
                "If so, repeat this command with --resume",
                problem or self.ending or "it was stopped",
            )
        else:
            (run / _AWAITED).unlink()

    def _host(self, config: RunConfig, teamed: Spec, client: coplay.Client) -> HostEnv:
        settings, task = config.seats, config.env
        guests = {team: _agents_of(teamed, team) for team in settings.remote_teams(teamed.teams)}
        seating = coplay.Seating(
            timeout=settings.timeout,
            late=settings.late,
            share=settings.share,
            tickets={team: self._tickets.issue(team) for team in guests},
        )
        return client.make(
            task.name,
            task.num_envs,
            config.seed,
            options=task.options,
            guests=guests,
            seating=seating,
        )

    def _join(self, config: RunConfig, client: coplay.Client) -> GuestEnv:
        """Waits for the ticket's file and for the game, since the host may start later."""
        team, started = config.seats.join, time.monotonic()
        notice_at = started + _NOTICE_SECONDS
        while not self._is_interrupted():
            ticket, file = self._tickets.read(team), self._tickets.file(team)
            try:
                if ticket is not None:
                    return client.join(ticket)
                problem = f"{file} is not there: the host writes it"
            except (NotFoundError, GameOverError) as error:
                problem = f"{file}: {error}"
            if time.monotonic() > started + config.seats.timeout:
                raise NotFoundError(f"gave up after {config.seats.timeout:g} seconds. {problem}")
            if time.monotonic() > notice_at:
                notice_at = float("inf")
                _log.warning("still trying to join. %s", problem)
            time.sleep(_PAUSE_SECONDS)
        raise KeyboardInterrupt


def _agents_of(spec: Spec, team: str) -> list[str]:
    return [agent.name for agent in spec.agents if agent.team == team]


def _check_same_game(config: RunConfig, teamed: Spec, env: GuestEnv) -> None:
    """Refuses a game that is not the one which the guest's config describes, and evaluates on."""
    hosts = {"env.name": env.spec.name, "env.num_envs": env.num_envs}
    own = {"env.name": teamed.name, "env.num_envs": config.env.num_envs}
    for key, value in env.spec.options.items():
        if key not in config.env.schedule:
            hosts[f"env.options.{key}"] = value
            own[f"env.options.{key}"] = teamed.options.get(key)
    for key, value in hosts.items():
        if own[key] != value:
            raise PreconditionError(
                f"{key} is {value!r} in the host's game, but {own[key]!r} here: make them the same"
            )
    if _agents_of(teamed, config.seats.join) != [agent.name for agent in env.spec.agents]:
        raise PreconditionError(
            f"the ticket is for seat {env.seat!r}, whose agents are not those of the team "
            f"{config.seats.join!r}"
        )
    require_same_code(teamed, env.spec)


def _check_state(config: RunConfig, game: Spec, env: GuestEnv) -> None:
    if env.spec.state_size or not game.state_size:
        return
    name = config.algorithm_of(config.seats.join)["name"]
    if is_outside(name):
        _log.warning("the host does not share the state, so %s gets zeros in its place", name)
    elif name not in _STATELESS_ALGORITHMS:
        raise PreconditionError(
            f"{name} learns from the global state, which the host does not share. Have the host "
            f'add "state" to seats.share, or train with {" or ".join(_STATELESS_ALGORITHMS)}'
        )
