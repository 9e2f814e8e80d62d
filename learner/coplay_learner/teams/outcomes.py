"""Decides how the games between two teams came out."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from coplay.specs import Spec
from coplay.steps import Step
from coplay.teams import TeamView
from coplay.tensors import Array
from coplay_learner.state import Stateful


def reports_wins(spec: Spec) -> bool:
    """Says whether the spec has the info `won/TEAM` for each team. A hosted game's may lack it."""
    return all(f"won/{team}" in spec.infos for team in spec.teams)


class Referee(Stateful):
    """Follows a batch of a game with two teams, and gives each game its margin.

    The margin is the first team's lead. If the environment reports wins, it is 1 for a win, -1 for
    a loss and 0 for a draw. Otherwise it is the difference between the teams' returns.

    A hosted game may first report a win at the end of some game. `by_wins` then turns true, and
    all games that ended before were draws, whatever margins they were given.
    """

    saved = ("_tallies", "by_wins")

    def __init__(self, spec: Spec, num_envs: int) -> None:
        self._views = [TeamView(spec, team) for team in spec.teams]
        self.by_wins = reports_wins(spec)
        self._tallies = np.zeros((2, num_envs))

    def margins(self, step: Step) -> Array:
        """Takes every step in turn. Returns [B] margins, which are final where a game has ended."""
        keys = [f"won/{view.team}" for view in self._views]
        summed_up = {key: step.episode_info[key].T for key in keys if key in step.episode_info}
        if not self.by_wins and any(shares.any() for _, shares in summed_up.values()):
            self.by_wins, self._tallies[:] = True, 0
        for tally, view, key in zip(self._tallies, self._views, keys, strict=True):
            if not self.by_wins:
                tally += step.reward[:, view.agents].mean(axis=1)
                continue
            if key in step.info:
                tally[step.info[key] > 0] = 1
            if key in summed_up:
                means, shares = summed_up[key]
                is_final = step.ended & (shares > 0)
                tally[is_final] = means[is_final] > 0
        margins: Array = self._tallies[0] - self._tallies[1]
        self._tallies[:, step.ended | step.lost] = 0
        return margins

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Loads the state. One from Coplay 0.3 has no `by_wins`, which the spec then decides."""
        super().load_state_dict({"by_wins": self.by_wins, **state})
