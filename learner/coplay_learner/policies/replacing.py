"""Puts fixed players in the places of some of a policy's agents, for `coplay eval --replace`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from coplay.errors import InvalidArgumentError, naming
from coplay.hints import brief
from coplay.specs import Spec
from coplay.steps import Step, map_actions
from coplay.teams import TeamView
from coplay.tensors import Array
from coplay_learner.algorithms.base import Algorithm, Policy
from coplay_learner.policies.play_only import PlayOnly
from coplay_learner.tasks.task import TaskRecord
from coplay_learner.teams.declaring import matching_agents
from coplay_learner.teams.lineup import TeamPlay
from coplay_learner.teams.scripts import fixed_policy


def parse_replacements(assignments: Sequence[str], spec: Spec) -> dict[str, str]:
    """Returns each replaced agent's player, given texts of the form AGENT=PLAYER.

    AGENT may be a pattern. Where two match one agent, the later one holds.
    """
    names = [agent.name for agent in spec.agents]
    players: dict[str, str] = {}
    for assignment in assignments:
        pattern, _, player = assignment.rpartition("=")
        if not pattern or not player:
            raise InvalidArgumentError(
                f"--replace takes AGENT=PLAYER, such as {names[0]}=random, not {brief(assignment)}"
            )
        players |= dict.fromkeys(matching_agents(pattern, names, "--replace"), player)
    return players


class WithReplacements(PlayOnly):
    """Plays a trained policy, but takes some agents' actions from fixed players.

    The policy still sees the whole game, so it acts for the other agents just as it would if those
    had chosen these actions themselves.
    """

    def __init__(self, trained: Algorithm[Any], players: Mapping[str, str], seed: int) -> None:
        self._trained = trained
        self._players = players
        super().__init__(trained.spec, seed)

    def record(self, task: TaskRecord) -> TaskRecord:
        """Returns the task's record with these players in it."""
        own = {f"replace.{agent}": {"player": player} for agent, player in self._players.items()}
        return dataclasses.replace(task, players=task.players | own)

    def policy(self, rng: np.random.Generator | None) -> Policy:
        trained = self._trained.policy(rng)
        player_of = np.array([self._players.get(agent.name, "") for agent in self.spec.agents])
        replacements = [
            (player_of == player, self._for_whole_game(player))
            for player in dict.fromkeys(self._players.values())
        ]

        def play(step: Step) -> Any:
            actions = trained(step)
            for agents, policy in replacements:
                actions = _merged(actions, policy(step), agents)
            return actions

        return play

    def _for_whole_game(self, player: str) -> Policy:
        """Returns the player's policy for all agents. A script sees only its own team's view."""
        spec = self.spec
        with naming("--replace"):
            if not spec.opposing_teams:
                return fixed_policy(player, spec, self.rng)
            own = {agent.team for agent in spec.agents if self._players.get(agent.name) == player}
            # The actions for the other teams are not used.
            players = {team: player if team in own else "random" for team in spec.teams}
            return TeamPlay(
                spec,
                {
                    team: fixed_policy(name, TeamView(spec, team).spec, self.rng)
                    for team, name in players.items()
                },
            )


def _merged(actions: Any, replacement: Any, agents: Array) -> Any:
    """Returns `actions`, with those of `replacement` for the agents in this [N] mask."""

    def merge(usual: Array, own: Array) -> Array:
        merged = np.array(usual)
        merged[:, agents] = np.asarray(own)[:, agents]
        return merged

    return map_actions(merge, actions, replacement)
