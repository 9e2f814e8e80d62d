"""Plays a learner's earlier policies, and prefers those that are hard to beat.

This is prioritised fictitious self-play (Vinyals et al., 2019).
"""

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from coplay.steps import Step, map_actions
from coplay.tensors import Array
from coplay_learner.algorithms.base import Policy
from coplay_learner.history import most_crowded
from coplay_learner.state import Stateful
from coplay_learner.teams.options import PoolConfig
from coplay_learner.teams.outcomes import Referee
from coplay_learner.teams.places import Place
from coplay_learner.teams.players import (
    Learner,
    Moves,
    Restore,
    TeamPolicy,
    memory_of,
    restore_memory,
)

_FORGETTING = 0.5
"""Results lose this share of their weight at each renewal, since the learner has moved on."""
_PRIOR_GAMES = 2.0
"""Each policy counts as having played this many even games besides its real ones."""


def scores(margins: Array, games: Array, *, by_wins: bool) -> Array:
    """Returns each policy's score from 0 to 1, given the sum of its margins and its games.

    By wins, that is the share of its games that it won, with a draw as a half. Otherwise the mean
    margins are stretched so that the lowest is 0 and the highest a half. Few games give a score
    near a half, so a policy that is new, or has long not played, gets its chance.
    """
    means = margins / np.where(games > 0, games, 1)
    measured = (means + 1) / 2
    if not by_wins:
        known = means[games > 0]
        spread = np.ptp(known) if len(known) else 0.0
        measured = (means - known.min()) / spread / 2 if spread else np.full_like(means, 0.5)
    return np.asarray((games * measured + _PRIOR_GAMES / 2) / (games + _PRIOR_GAMES))


def chances(scored: Array, hardness: float) -> Array:
    """Returns the chance of drawing each policy, in proportion to its score to that power."""
    weights = (scored / scored.max()) ** hardness
    return np.asarray(weights / weights.sum())


class _Member(NamedTuple):
    """A policy of the pool that is ready to play, with the step at which it joined the pool."""

    joined: int
    policy: Policy


class _Slot:
    """Some copies that face one member at a time.

    A new member takes over each copy only when that starts an episode, so that every game is
    played, and credited, as a whole.
    """

    def __init__(self, place: Place) -> None:
        self.place = place
        self.members: list[_Member] = []
        """The member that plays and, during a change, the one that is taking over."""
        self.playing = np.zeros(place.size, np.int64)
        """For each copy, the `joined` of the member that plays it."""

    def act(self, step: Step) -> Array:
        seen = self.place.see(step)
        actions = self.members[0].policy(seen)
        for member in self.members[1:]:
            choose = functools.partial(_by_copy, self.playing == member.joined)
            actions = map_actions(choose, member.policy(seen), actions)
        return actions

    def hand_over(self, started: Array) -> None:
        """Gives the copies that start an episode to the newest member."""
        self.playing[started] = self.members[-1].joined
        if (self.playing == self.members[-1].joined).all():
            self.members = self.members[-1:]


class Pool(Stateful):
    """Holds a learner's earlier policies, which play for its team or teams in these places."""

    saved = ("_margins", "_games", "_rng")

    def __init__(
        self,
        learner: Learner,
        places: Sequence[Place],
        settings: PoolConfig,
        restore: Restore,
        *,
        referee: Referee,
        rng: np.random.Generator,
    ) -> None:
        self._learner = learner
        self._slots = [_Slot(part) for place in places for part in place.split(settings.opponents)]
        self._settings = settings
        self._restore = restore
        self._referee = referee
        self._rng = rng
        self._policies: dict[int, TeamPolicy] = {}
        self._margins: dict[int, float] = {}
        self._games: dict[int, float] = {}

    def act(self, step: Step) -> Moves:
        # The first policy joins only now, since the learner may have been given weights.
        if not self._policies:
            self._renew(0)
        return [(slot.place, slot.act(step)) for slot in self._slots]

    def record(self, step: Step, margins: Mapping[str, Array], steps: int) -> None:
        """Takes what the last `act` led to, with each team's [B] margins, after `steps` steps."""
        ended, started = step.ended, step.started
        for slot in self._slots:
            copies = slot.place.copies
            own = margins[slot.place.view.team][copies]
            for member in slot.members:
                finished = ended[copies] & (slot.playing == member.joined)
                self._margins[member.joined] += float(own[finished].sum())
                self._games[member.joined] += int(np.count_nonzero(finished))
        every = self._settings.every
        if steps // every > max(self._policies) // every:
            self._renew(steps)
        for slot in self._slots:
            slot.hand_over(started[slot.place.copies])

    def count_as_draws(self) -> None:
        """Counts all games so far as draws, once the environment reports its first winner."""
        self._margins = dict.fromkeys(self._margins, 0.0)

    def scores(self) -> dict[int, float]:
        """Returns each policy's recent score against the learner, by the step when it joined."""
        margins = np.array(list(self._margins.values()))
        games = np.array(list(self._games.values()))
        scored = scores(margins, games, by_wins=self._referee.by_wins)
        return dict(zip(self._games, scored.tolist(), strict=True))

    def state_dict(self) -> dict[str, Any]:
        slots = [
            {
                "members": [(member.joined, memory_of(member.policy)) for member in slot.members],
                "playing": slot.playing.tolist(),
            }
            for slot in self._slots
        ]
        return {**super().state_dict(), "policies": self._policies, "slots": slots}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._policies = dict(state["policies"])
        for slot, stored in zip(self._slots, state["slots"], strict=True):
            slot.playing[:] = stored["playing"]
            slot.members = []
            for joined, memory in stored["members"]:
                slot.members.append(self._member(joined, slot))
                restore_memory(slot.members[-1].policy, memory)
        super().load_state_dict(state)

    def _renew(self, steps: int) -> None:
        """Adds the learner's present policy, and draws the next member for each slot."""
        for joined in self._policies:
            self._margins[joined] *= 1 - _FORGETTING
            self._games[joined] *= 1 - _FORGETTING
        self._policies[steps] = copy.deepcopy(self._learner.stored_policy())
        self._margins[steps] = self._games[steps] = 0.0
        self._thin_out()

        scored = self.scores()
        weights = chances(np.array(list(scored.values())), self._settings.hardness)
        for slot in self._slots:
            joined = int(self._rng.choice(list(scored), p=weights))
            # A slot that is still changing members finishes that first.
            is_settled = len(slot.members) == 1
            if not slot.members or (is_settled and slot.members[0].joined != joined):
                slot.members.append(self._member(joined, slot))

    def _thin_out(self) -> None:
        """Drops the policies that leave the smallest gaps, but none that is playing."""
        playing = {member.joined for slot in self._slots for member in slot.members}
        steps = {joined: joined for joined in self._policies}
        idle = [joined for joined in list(steps)[:-1] if joined not in playing]
        for dropped in most_crowded(steps, idle, len(steps) - self._settings.size):
            del self._policies[dropped], self._margins[dropped], self._games[dropped]

    def _member(self, joined: int, slot: _Slot) -> _Member:
        algorithm = self._restore(self._policies[joined], slot.place.view.spec)
        return _Member(joined, algorithm.policy(self._rng))


def _by_copy(takes_first: Array, first: Array, second: Array) -> Array:
    return np.where(takes_first.reshape(-1, *[1] * (first.ndim - 1)), first, second)
