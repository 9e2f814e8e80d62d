"""An algorithm for a whole game, which holds a player for each of its teams."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from coplay.specs import Spec
from coplay.steps import Step, map_actions
from coplay.teams import TeamView, join_actions
from coplay.tensors import Array
from coplay.validation import Options
from coplay_learner.algorithms.base import Algorithm, Policy, scores_of
from coplay_learner.teams.outcomes import Referee
from coplay_learner.teams.players import Learner, Restore, TeamPolicy, memory_of, restore_memory
from coplay_learner.teams.pool import Pool
from coplay_learner.teams.roles import FixedPlayer, Roles
from coplay_learner.teams.scripts import can_play, scripted_policy


class Match(NamedTuple):
    """In an evaluation, this team's learner meets the opponent of that name."""

    team: str
    opponent: str


class TeamPlay:
    """A policy for a whole game, given one for each team's own view of it."""

    def __init__(self, spec: Spec, policies: Mapping[str, Policy]) -> None:
        self._spec = spec
        self._policies = {TeamView(spec, team): policies[team] for team in spec.teams}

    def __call__(self, step: Step) -> Any:
        actions = {view.team: policy(view.step(step)) for view, policy in self._policies.items()}
        return join_actions(self._spec, actions)

    def scores(self) -> dict[str, Array]:
        """Returns the teams' scores for each action in the last call, or NaN where unknown."""
        joined: dict[str, Array] = {}
        for view, policy in self._policies.items():
            for name, own in scores_of(policy).items():
                shape = len(own), self._spec.num_agents, self._spec.num_choices
                whole = joined.setdefault(name, np.full(shape, np.nan))
                whole[:, view.agents, : own.shape[-1]] = own
        return joined


class Lineup(Algorithm[Options]):
    """Shows each player only its own team, so that no two teams share a reward by accident.

    It keeps its own copy of every frozen run's policy, which `frozen` must be given before a new
    line-up plays. So a run resumes and is evaluated whatever becomes of its opponents' folders.
    """

    training_only = ("_started", "_referee", "pools", "_algorithms")

    def __init__(
        self,
        roles: Roles,
        learners: Mapping[str, Learner],
        restore: Restore,
        *,
        num_envs: int,
        seed: int,
    ) -> None:
        self.roles = roles
        self.learners = learners
        self.frozen: dict[str, dict[str, TeamPolicy]] = {}
        """Each frozen run by its config key, with its policy for each team that it can play."""
        self._restore = restore
        self._seed = seed
        self._algorithms = {team: learner.algorithm for team, learner in learners.items()}
        self._fixed_policies: dict[str, Policy] = {}
        device = next(iter(self._algorithms.values())).device
        super().__init__(Options(), roles.spec, num_envs=num_envs, seed=seed, device=device)

    def build(self) -> None:
        for team, algorithm in self._algorithms.items():
            self.networks[f"team {team}"] = algorithm.networks
        self._started = np.ones(self.num_envs, bool)
        self._referee: Referee | None = None
        self.pools: dict[str, Pool] = {}
        if not self.roles.pool.share:
            return
        self._referee = Referee(self.spec, self.num_envs)
        for (team, learner), rng in zip(self.learners.items(), self.rng.spawn(2), strict=False):
            self.pools[team] = Pool(
                learner,
                [division.pooled for division in self.roles.divisions(team, self.num_envs)],
                self.roles.pool,
                self._restore,
                referee=self._referee,
                rng=rng,
            )

    def act(self, step: Step) -> Any:
        moves = [move for learner in self.learners.values() for move in learner.act(step)]
        # A step that was restored from a snapshot does not tell which episodes have just begun.
        step = dataclasses.replace(step, was_reset=self._started)
        moves += [move for pool in self.pools.values() for move in pool.act(step)]

        parts: dict[str, list[Array]] = {}
        for place, own in sorted(moves, key=lambda move: move[0].start):
            parts.setdefault(place.view.team, []).append(own)
        actions = {
            team: map_actions(lambda *arrays: np.concatenate(arrays), *own)
            for team, own in parts.items()
        }
        for team in self.roles.fixed:
            actions[team] = self._training_policy(team)(self.roles.views[team].step(step))
        return join_actions(self.spec, actions)

    def learn(self, step: Step, steps: int) -> dict[str, float]:
        losses = {
            f"{name}/{team}": loss
            for team, learner in self.learners.items()
            for name, loss in learner.learn(step, steps).items()
        }
        self._started = step.started.copy()
        if self._referee is not None:
            went_by_wins, lead = self._referee.by_wins, self._referee.margins(step)
            margins = dict(zip(self.spec.teams, (lead, -lead), strict=True))
            for pool in self.pools.values():
                if self._referee.by_wins != went_by_wins:
                    pool.count_as_draws()
                pool.record(step, margins, steps)
        return losses

    def policy(
        self, rng: np.random.Generator | None, opponents_rng: np.random.Generator | None = None
    ) -> Policy:
        """Returns a policy for all teams. No pool takes part, and `rng` is only the learners'.

        Fixed players draw from `opponents_rng` or, by default, from the evaluations' own stream.
        """
        policies = {
            team: self._algorithms[learner].policy(rng)
            for team, learner in self.roles.learner_of.items()
        }
        own_rng = opponents_rng or self._opponents_rng()
        for team, player in self.roles.fixed.items():
            policies[team] = self._fixed_policy(player, team, own_rng)
        return TeamPlay(self.spec, policies)

    def matches(self) -> list[Match]:
        """Pairs each learner with each evaluation opponent that can play all the other teams."""
        return [
            Match(team, name)
            for team in self.learners
            for name, player in self.roles.opponents.items()
            if all(self._can_play(player, other) for other in self.spec.teams if other != team)
        ]

    def match_policy(self, match: Match, rng: np.random.Generator | None) -> Policy:
        """Returns a policy for all teams, of which only the match's own is played by a learner."""
        player, own_rng = self.roles.opponents[match.opponent], self._opponents_rng()
        policies = {match.team: self._algorithms[match.team].policy(rng)}
        for team in self.spec.teams:
            if team != match.team:
                policies[team] = self._fixed_policy(player, team, own_rng)
        return TeamPlay(self.spec, policies)

    def policy_state(self) -> dict[str, Any]:
        learners = {team: learner.stored_policy() for team, learner in self.learners.items()}
        return {"learners": learners, "frozen": self.frozen}

    def load_policy_state(self, state: Mapping[str, Any]) -> None:
        self.frozen = state["frozen"]
        for team, algorithm in self._algorithms.items():
            algorithm.load_policy_state(state["learners"][team]["algorithm"])

    def state_dict(self) -> dict[str, Any]:
        memories = {team: memory_of(policy) for team, policy in self._fixed_policies.items()}
        own = self.save_attributes(self.listed_in("training_only"))
        return {**own, "frozen": self.frozen, "memories": memories}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.frozen = state["frozen"]
        self._fixed_policies = {}
        for team, memory in state["memories"].items():
            restore_memory(self._training_policy(team), memory)
        self.load_attributes(self.listed_in("training_only"), state)

    def _training_policy(self, team: str) -> Policy:
        if team not in self._fixed_policies:
            self._fixed_policies[team] = self._fixed_policy(self.roles.fixed[team], team, self.rng)
        return self._fixed_policies[team]

    def _fixed_policy(self, player: FixedPlayer, team: str, rng: np.random.Generator) -> Policy:
        spec, config = self.roles.views[team].spec, player.config
        if config.player != "run":
            return scripted_policy(config.player, spec, rng)
        algorithm = self._restore(self.frozen[player.key][team], spec)
        return algorithm.policy(None if config.greedy else rng)

    def _can_play(self, player: FixedPlayer, team: str) -> bool:
        if player.config.player == "run":
            return team in self.frozen[player.key]
        return can_play(player.config.player, self.roles.views[team].spec)

    def _opponents_rng(self) -> np.random.Generator:
        """Returns the same stream for every evaluation, which is none of those of training."""
        return np.random.default_rng([self._seed, 1])
