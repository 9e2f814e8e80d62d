"""Plays every entrant of the first team against every entrant of the second."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

import coplay
from coplay.errors import PreconditionError
from coplay.steps import Step
from coplay.tensors import Array
from coplay_learner.config.schema import RunConfig
from coplay_learner.teams.lineup import TeamPlay
from coplay_learner.teams.outcomes import Referee
from coplay_learner.tournaments.entrants import Entrant
from coplay_learner.training import evaluation
from coplay_learner.training.episodes import Episodes


class Pairing(NamedTuple):
    """The games of two entrants, counted as the one that played the first team saw them."""

    first: str
    second: str
    wins: int
    draws: int
    losses: int
    first_return: float
    second_return: float
    cut: int = 0
    """The games that reached the evaluation's limit, which count as they stood there."""
    by_wins: bool = False
    """Whether the environment said who won. Otherwise the higher return did."""

    @property
    def games(self) -> int:
        return self.wins + self.draws + self.losses

    @property
    def score(self) -> float:
        """The first entrant's share of the games, where a draw counts as a half."""
        return (self.wins + self.draws / 2) / self.games


class _Games(Episodes):
    """Also counts the wins, draws and losses of the first team."""

    def __init__(self, spec: coplay.Spec, num_envs: int) -> None:
        super().__init__(spec, num_envs)
        self.referee = Referee(spec, num_envs)
        self.wins = self.draws = self.losses = 0

    def add(self, step: Step, counted: Array | None = None) -> None:
        super().add(step, counted)
        finished = step.ended if counted is None else step.ended & counted
        went_by_wins, margins = self.referee.by_wins, self.referee.margins(step)[finished]
        if self.referee.by_wins != went_by_wins:
            self.wins, self.draws, self.losses = 0, self.wins + self.draws + self.losses, 0
        self.wins += int(np.count_nonzero(margins > 0))
        self.draws += int(np.count_nonzero(margins == 0))
        self.losses += int(np.count_nonzero(margins < 0))


def schedule(entrants: Sequence[Entrant], spec: coplay.Spec) -> list[tuple[Entrant, Entrant]]:
    """Lists who meets whom. An entrant that can play both teams also meets itself."""
    sides = [[each for each in entrants if team in each.players] for team in spec.teams]
    for team, side in zip(spec.teams, sides, strict=True):
        if not side:
            raise PreconditionError(f"no entrant can play {team!r}: add a run or a --script")
    return list(itertools.product(sides[0], sides[1]))


def play_all(
    pairs: Sequence[tuple[Entrant, Entrant]],
    config: RunConfig,
    spec: coplay.Spec,
    client: coplay.Client,
) -> Iterator[Pairing]:
    """Plays `eval.episodes` games for each pair, each from evaluation seeds of its own."""
    copies, each = evaluation.plan_episodes(config, spec)
    limit = evaluation.episode_limit(config, spec)
    with client.make(
        spec.name, copies, evaluation.seed_for(config), options=config.env.options
    ) as env:
        for number, pair in enumerate(pairs):
            rng = np.random.default_rng([config.seed, number])
            seed = evaluation.FIRST_SEED + int(rng.integers(2**63))
            torch.manual_seed(seed)
            policies = {
                team: entrant.players[team](rng)
                for team, entrant in zip(spec.teams, pair, strict=True)
            }
            games = _Games(spec, copies)
            step = env.reset(seed=seed)
            result = evaluation.play(TeamPlay(spec, policies), env, step, games, each, limit)
            first_return, second_return = (result.means[f"return/{team}"] for team in spec.teams)
            yield Pairing(
                first=pair[0].name,
                second=pair[1].name,
                wins=games.wins,
                draws=games.draws,
                losses=games.losses,
                first_return=first_return,
                second_return=second_return,
                cut=result.cut,
                by_wins=games.referee.by_wins,
            )


def judged_alike(pairings: Sequence[Pairing]) -> list[Pairing]:
    """Returns the pairings. If any had a reported winner, those that had none were all draws."""
    if not any(each.by_wins for each in pairings):
        return list(pairings)
    return [
        each if each.by_wins else each._replace(wins=0, draws=each.games, losses=0, by_wins=True)
        for each in pairings
    ]
