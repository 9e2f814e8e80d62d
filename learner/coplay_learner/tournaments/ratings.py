"""Rates entrants by the Bradley-Terry model, on the scale of Elo's ratings."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from coplay.tensors import Array
from coplay_learner.reports.statistics import CONFIDENCE, Estimate
from coplay_learner.tournaments.games import Pairing

POINTS = 400 / math.log(10)
"""The rating points in one unit of log-odds. A lead of 400 predicts a score of 10 to 1."""
_PRIOR = np.array([0.5, 0.0, 0.5])
"""Each pairing gets half a win and half a loss more, so that no rating is infinite."""
_REDRAWS = 1000


class Rating(NamedTuple):
    entrant: str
    team: str
    """It is empty if the rating is for both teams."""
    points: Estimate


class Ratings(NamedTuple):
    """Holds the ratings, highest first, and says how well they explain the games."""

    table: list[Rating]
    worst_fit: tuple[Pairing, float] | None
    """The pairing whose score is farthest from what the ratings predict, with that prediction."""
    side: Estimate | None = None
    """The points that playing the first team is worth, unless the ratings include them."""


def rate(pairings: Sequence[Pairing], teams: Sequence[str], *, by_team: bool) -> Ratings:
    """Returns ratings with a mean of 0.

    With `by_team`, an entrant has one for each team that it plays. Otherwise the model has a term
    for the side, as it has for the home advantage in sports.

    The intervals come from a Bayesian bootstrap of each pairing's games. So they cover the luck of
    the games, and not that of the training.
    """
    labels = teams if by_team else ("", "")
    sides = [((each.first, labels[0]), (each.second, labels[1])) for each in pairings]
    players = list(dict.fromkeys(player for pair in sides for player in pair))
    # Each row gives a pairing's difference in ratings. It is all zeros for a game against oneself.
    design = np.zeros((len(pairings), len(players)))
    for row, (first, second) in zip(design, sides, strict=True):
        row[players.index(first)] += 1
        row[players.index(second)] -= 1
    between_two = design.any(axis=1)
    # Where nobody changes sides, the games cannot tell the side's worth from the players'.
    with_side = np.column_stack([design, np.ones(len(design))])
    if np.linalg.matrix_rank(with_side) > np.linalg.matrix_rank(design):
        design = with_side
    counts = np.array([(each.wins, each.draws, each.losses) for each in pairings]) + _PRIOR
    games = counts.sum(axis=1)

    strengths = fit(design, _scores(counts), games, np.zeros(design.shape[1]))
    rng = np.random.default_rng(0)
    redrawn = [fit(design, _scores(rng.gamma(counts)), games, strengths) for _ in range(_REDRAWS)]
    points = POINTS * np.array([strengths, *redrawn])
    points[:, : len(players)] -= points[:, : len(players)].mean(axis=1, keepdims=True)
    low, high = np.quantile(points[1:], [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
    estimates = [Estimate(*ends) for ends in np.column_stack([points[0], low, high]).tolist()]
    table = [Rating(*player, own) for player, own in zip(players, estimates, strict=False)]
    table.sort(key=lambda rating: -rating.points.value)

    predicted = special.expit(design @ strengths).tolist()
    fits = [(pairings[row], predicted[row]) for row in np.flatnonzero(between_two).tolist()]
    worst_fit = max(fits, key=lambda pair: abs(pair[0].score - pair[1]), default=None)
    return Ratings(table, worst_fit, estimates[-1] if len(estimates) > len(players) else None)


def fit(design: Array, scores: Array, games: Array, start: Array) -> Array:
    """Returns the likeliest strengths s, if scores are sigmoid(design @ s)."""

    def loss_and_gradient(strengths: Array) -> tuple[float, Array]:
        leads = design @ strengths
        loss = games @ (np.logaddexp(0, leads) - scores * leads)
        return float(loss), design.T @ (games * (special.expit(leads) - scores))

    found = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", tol=1e-12).x
    return np.asarray(found)


def _scores(counts: Array) -> Array:
    """Returns the scores for rows of wins, draws and losses."""
    return np.asarray((counts[:, 0] + counts[:, 1] / 2) / counts.sum(axis=1))
