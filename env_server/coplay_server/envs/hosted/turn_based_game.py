"""Plays a turn-based game, a PettingZoo AECEnv, with one move in each step."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from gymnasium.spaces import Space

from coplay.codec.actions import choices
from coplay_server.envs.hosted import rows
from coplay_server.envs.hosted.adapted_game import AdaptedGame, ByAgent, StepResult
from coplay_server.envs.hosted.ledger import Ledger


class TurnBasedGame(AdaptedGame):
    """Every agent observes every step, and is paid in the step whose move earned the reward.

    An agent's return thus runs on through the others' turns, back to its own last move. Only the
    action of the `active_agent` is played.
    """

    has_action_masks = True
    ledger: Ledger | None = None
    """It is None in an episode that was restored, whose earlier rewards are unknown."""

    @property
    def possible_agents(self) -> list[Hashable]:
        return list(self.env.possible_agents)

    @property
    def agents(self) -> list[Hashable]:
        """The agents that have not ended. An AECEnv also lists the others until their next turn."""
        return [agent for agent in self.env.agents if not self._has_ended(agent)]

    @property
    def active_agent(self) -> Hashable:
        agent: Hashable = self.env.agent_selection
        return agent

    def observation_space(self, agent: Hashable) -> Space[Any]:
        space: Space[Any] = self.env.observation_space(agent)
        return space

    def action_space(self, agent: Hashable) -> Space[Any]:
        space: Space[Any] = self.env.action_space(agent)
        return space

    def state(self) -> Any:
        return self.env.state()

    def reset(self, **settings: Any) -> tuple[ByAgent, ByAgent]:
        self.reset_env(**settings)
        self.ledger = Ledger()
        observations, _, _, _, infos = self._pass_to_next_mover(list(self.env.agents), {})
        return observations, infos

    def step(self, actions: ByAgent) -> StepResult:
        present = self.agents
        self.env.step(actions[self.active_agent])
        arrived = [agent for agent in self.agents if agent not in present]
        return self._pass_to_next_mover(present + arrived, dict(self.env.rewards))

    def _has_ended(self, agent: Hashable) -> bool:
        return bool(self.env.terminations[agent] or self.env.truncations[agent])

    def _pass_to_next_mover(self, shown: list[Hashable], rewards: ByAgent) -> StepResult:
        """Gives the agents that have ended their empty last turns, and reports on all `shown`."""
        env = self.env
        seen = {}
        if self.ledger:
            self.ledger.add(rewards)
        while env.agents:
            if self.ledger:
                self.ledger.check_turn(env)
            if not self._has_ended(env.agent_selection):
                break
            seen[env.agent_selection] = self._look_at(env.agent_selection)
            env.step(None)
        seen |= {agent: self._look_at(agent) for agent in env.agents}

        observations, terminations, truncations, infos = {}, {}, {}, {}
        for agent in dict.fromkeys([*shown, *self.agents]):
            if agent in seen:
                observations[agent], terminations[agent], truncations[agent], info = seen[agent]
                infos[agent] = self._with_turn(agent, observations[agent], info)
        return observations, dict.fromkeys(infos, 0) | rewards, terminations, truncations, infos

    def _look_at(self, agent: Hashable) -> tuple[Any, bool, bool, Any]:
        env = self.env
        return env.observe(agent), env.terminations[agent], env.truncations[agent], env.infos[agent]

    def _with_turn(self, agent: Hashable, observation: Any, info: Any) -> dict[str, Any]:
        """Adds whose turn it is to an agent's info and, if the game has no mask, one for that."""
        added: dict[str, Any] = {"active_agent": self.active_agent}
        count = choices(self.action_space(agent))
        if count and rows.agent_mask(observation, info) is None:
            added["action_mask"] = np.full(count, agent == self.active_agent, np.int8)
        return {**info, **added}
