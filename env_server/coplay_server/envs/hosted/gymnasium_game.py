"""Plays a Gymnasium environment as a game of one agent, or of one for each entry of its tuples."""

import contextlib
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Space, Tuple

from coplay import plugins, sources
from coplay.errors import NotFoundError
from coplay_server.envs.hosted.adapted_game import AdaptedGame, ByAgent, StepResult
from coplay_server.envs.workers import WorkerError

_NO_TIME_LIMIT = -1


def find_code(name: str) -> dict[str, sources.Source]:
    """Returns the files that register and define the environment "ID" or "module:ID"."""
    module, _, _ = name.rpartition(":")
    files = plugins.loaded_sources(module) if module else {}
    entry_point = _registration(name).entry_point
    if isinstance(entry_point, str):
        files |= plugins.loaded_sources(entry_point)
    return files


def _registration(name: str) -> EnvSpec:
    module, _, env_id = name.rpartition(":")
    if module:
        plugins.load(module)
    try:
        return gymnasium.spec(env_id)
    except gymnasium.error.Error as error:
        hint = "" if module else f" If a package registers it, name that, as in PACKAGE:{env_id}"
        raise NotFoundError(f"Gymnasium cannot find {env_id!r}: {error}{hint}") from None


class GymnasiumGame(AdaptedGame):
    """One copy. It enforces the time limit itself, so that a snapshot can hold its `steps`."""

    def __init__(self, name: str, /, max_episode_steps: int | None = None, **options: Any) -> None:
        registered = _registration(name)

        def make() -> gymnasium.Env[Any, Any]:
            # Gymnasium's checker would warn of every reward that is a list.
            return gymnasium.make(registered, _NO_TIME_LIMIT, disable_env_checker=True, **options)

        super().__init__(make())
        self.max_episode_steps = max(max_episode_steps or registered.max_episode_steps or 0, 0)
        self.steps = 0
        self._has_tuples = _has_tuple_for_each_agent(self.env, make)
        self._observation_spaces = self._split_space(self.env.observation_space)
        self._action_spaces = self._split_space(self.env.action_space)
        self.possible_agents = list(self._action_spaces)
        self.agents: list[str] = []

    def observation_space(self, agent: str) -> Space[Any]:
        return self._observation_spaces[agent]

    def action_space(self, agent: str) -> Space[Any]:
        return self._action_spaces[agent]

    def reset(self, **settings: Any) -> tuple[ByAgent, ByAgent]:
        observation, info = self.reset_env(**settings)
        self.agents, self.steps = list(self.possible_agents), 0
        return self._by_agent(observation, "observation"), self._infos(info)

    def step(self, actions: ByAgent) -> StepResult:
        chosen = tuple(actions[agent] for agent in self.possible_agents)
        observation, reward, terminated, truncated, info = self.env.step(
            chosen if self._has_tuples else chosen[0]
        )
        self.steps += 1
        # Such a game needs an action of every agent, so none leaves before all have ended.
        is_over = bool(np.all(np.logical_or(terminated, truncated)))
        is_late = 0 < self.max_episode_steps <= self.steps
        terminations = dict.fromkeys(self.agents, bool(np.all(terminated)))
        truncations = dict.fromkeys(self.agents, is_late or (is_over and bool(np.any(truncated))))
        if self._has_tuples and np.ndim(reward) == 0:
            reward = [reward] * len(self.agents)
        if is_over or is_late:
            self.agents = []
        observations = self._by_agent(observation, "observation")
        rewards = self._by_agent(reward, "reward")
        return observations, rewards, terminations, truncations, self._infos(info)

    def _split_space(self, space: Any) -> dict[str, Space[Any]]:
        spaces = space if self._has_tuples else [space]
        return {f"agent_{place}": own for place, own in enumerate(spaces)}

    def _by_agent(self, value: Any, what: str) -> ByAgent:
        entries = value if self._has_tuples else [value]
        if len(entries) != len(self.possible_agents):
            raise WorkerError(
                f"the {what} has {len(entries)} entries, for {len(self.possible_agents)} agents"
            )
        return dict(zip(self.possible_agents, entries, strict=True))

    def _infos(self, info: Any) -> ByAgent:
        """Gives each agent its own info, or else the common one with its own entry of any mask."""
        if not isinstance(info, Mapping):
            return self._by_agent(info, "info")
        if "action_mask" not in info:
            return dict.fromkeys(self.possible_agents, info)
        masks = self._by_agent(info["action_mask"], "action_mask")
        return {agent: {**info, "action_mask": mask} for agent, mask in masks.items()}


def _has_tuple_for_each_agent(env: gymnasium.Env[Any, Any], make: Any) -> bool:
    """Tells several agents from one whose spaces are tuples: by `n_agents`, or by the rewards."""
    observations, actions = env.observation_space, env.action_space
    if not (isinstance(observations, Tuple) and isinstance(actions, Tuple)):
        return False
    if len(observations) != len(actions):
        return False
    if hasattr(env.unwrapped, "n_agents"):
        return bool(env.unwrapped.n_agents == len(actions))
    with contextlib.closing(make()) as other:
        other.reset(seed=0)
        other.action_space.seed(0)
        return np.ndim(other.step(other.action_space.sample())[1]) > 0
