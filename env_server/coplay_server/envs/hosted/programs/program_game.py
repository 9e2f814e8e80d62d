"""Gives each copy of a program's game the methods of a ParallelEnv."""

import itertools
import json
import random
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, Discrete, Space

from coplay.codec.actions import elements
from coplay.tensors import Array
from coplay_server.envs.hosted import frames, rows
from coplay_server.envs.hosted.adapted_game import SEEDS, ByAgent, StepResult
from coplay_server.envs.hosted.infos import LARGEST
from coplay_server.envs.hosted.programs import command, replies
from coplay_server.envs.hosted.programs.description import Description, Numbers
from coplay_server.envs.hosted.programs.process import Process, Reply

_ABSENT, _ACTING, _WAITING, _ENDED = range(4)
"""An agent is absent until it has an observation, and waits while it has no legal action."""


class ProgramGames:
    """Makes the copies of one worker. They share one process, and one choice of options."""

    def __init__(self, line: str, seconds: float) -> None:
        self._process = Process(command.split(line), seconds)
        self._description: Description | None = None
        self._numbers = itertools.count()

    def __call__(self, /, **options: Any) -> "ProgramGame":
        options.pop("render_mode", None)  # A program draws whenever it is asked to.
        if self._description is None:
            message = {"type": "describe", "options": options}
            self._description = self._process.ask(message, partial(replies.read, Description))
        return ProgramGame(self._process, self._description, next(self._numbers))

    def close(self) -> None:
        self._process.close()


class ProgramGame:
    """One copy. It tracks the live agents and the time limit, so that the program need not."""

    def __init__(self, process: Process, described: Description, copy: int) -> None:
        self._process = process
        self._described = described
        self._copy = copy
        self._observation_spaces = {it.name: it.observation_space() for it in described.agents}
        self._action_spaces = {it.name: it.action_space() for it in described.agents}
        self.possible_agents = list(self._action_spaces)
        self._status = dict.fromkeys(self.possible_agents, _ABSENT)
        self._steps = 0
        self._state: Array | None = None
        self.state_space = Numbers(shape=[described.state]).space() if described.state else None

        self.render_mode = frames.MODE if described.render else None
        self.has_action_masks = described.masks
        self.max_episode_steps = described.max_episode_steps
        self.opposing_teams = described.opposing_teams
        self.coplay_version = described.version
        self.suggested_copies = described.suggested_copies
        self.observation_parts, self.state_parts = (
            [(part.name, part.entities, part.size) for part in parts]
            for parts in (described.observation_parts, described.state_parts)
        )
        # A game is taken to have these hooks if it has attributes of their names.
        if described.info_aggregates is not None:
            self.info_aggregates = described.info_aggregates
        if described.save:
            self.snapshot, self.restore = self._snapshot, self._restore

    @property
    def unwrapped(self) -> Self:
        return self

    @property
    def agents(self) -> list[str]:
        return [agent for agent, status in self._status.items() if status in (_ACTING, _WAITING)]

    def observation_space(self, agent: str) -> Box:
        return self._observation_spaces[agent]

    def action_space(self, agent: str) -> Space[Any]:
        return self._action_spaces[agent]

    def reset(self, seed: int | None = None, **options: Any) -> tuple[ByAgent, ByAgent]:
        """Every episode gets a seed. By default it comes from the copy's own global stream."""
        seed = random.randrange(SEEDS) if seed is None else seed % SEEDS
        self._status, self._steps = dict.fromkeys(self.possible_agents, _ABSENT), 0
        return self._ask("reset", self._read_reset, seed=seed, **options)

    def step(self, actions: ByAgent) -> StepResult:
        self._steps += 1
        listed = [actions[it] if status == _ACTING else None for it, status in self._status.items()]
        return self._ask("step", self._read_step, actions=listed)

    def state(self) -> Array | None:
        return self._state

    def save(self) -> str:
        """Returns the program's own state of this copy, as JSON."""

        def read(reply: dict[str, Any]) -> str:
            return json.dumps(replies.read(replies.SaveReply, reply).saved, allow_nan=False)

        return self._ask("save", read)

    def load(self, saved: str) -> None:
        """Gives the program what `save` returned."""
        self._ask("load", dict, saved=json.loads(saved))

    def render(self) -> Array:
        return self._ask("render", replies.frame)

    def close(self) -> None:
        """Does nothing, since the process belongs to all copies."""

    def _snapshot(self) -> Array:
        return np.array([self._steps, *self._status.values()], np.int64)

    def _restore(self, numbers: Array) -> None:
        self._steps, *statuses = numbers.tolist()
        self._status = dict(zip(self.possible_agents, statuses, strict=True))

    def _ask(self, kind: str, read: Callable[[dict[str, Any]], Reply], **content: Any) -> Reply:
        return self._process.ask({"type": kind, "copy": self._copy, **content}, read)

    def _by_agent(self, value: Any, key: str) -> ByAgent:
        entries = replies.for_each(value, key, len(self.possible_agents))
        return dict(zip(self.possible_agents, entries, strict=True))

    def _read_reset(self, given: dict[str, Any]) -> tuple[ByAgent, ByAgent]:
        # One function of the program may well answer both `reset` and `step`.
        for key in ("rewards", "terminated", "truncated"):
            given.pop(key, None)
        decision = self._read_decision(replies.read(replies.ResetReply, given), {})
        if not self.agents:
            raise ValueError("observations has only null, so no agent is there")
        return decision

    def _read_step(self, given: dict[str, Any]) -> StepResult:
        reply = replies.read(replies.StepReply, given)
        rewards = self._by_agent(reply.rewards, "rewards")
        if max(map(abs, rewards.values())) > LARGEST:
            raise ValueError(f"rewards is {reply.rewards}, but should be finite as a float32")
        terminated = self._by_agent(reply.terminated, "terminated")
        is_late = 0 < self.max_episode_steps <= self._steps
        truncated = self._by_agent(is_late or reply.truncated, "truncated")
        observations, infos = self._read_decision(reply, terminated)
        shown = self.agents
        for agent in shown:
            if terminated[agent] or truncated[agent]:
                self._status[agent] = _ENDED
        terminations = {agent: terminated[agent] for agent in shown}
        truncations = {agent: truncated[agent] and not terminated[agent] for agent in shown}
        paid = {it: reward for it, reward in rewards.items() if it in infos or reward}
        return observations, paid, terminations, truncations, infos

    def _read_decision(
        self, reply: replies.ResetReply, terminated: ByAgent
    ) -> tuple[ByAgent, ByAgent]:
        """Returns the observations and infos of the agents that are there, and notes who is."""
        self._read_state(reply.state)
        if reply.masks is not None and not self._described.masks:
            raise ValueError('the reply has masks, but that to describe lacks "masks": true')
        masks = self._by_agent(reply.masks, "masks")
        given_infos = self._by_agent(reply.info, "info")
        observations, infos = {}, {}
        for agent, seen in self._by_agent(reply.observations, "observations").items():
            status, space = self._status[agent], self._observation_spaces[agent]
            if status == _ENDED or (status == _ABSENT and seen is None):
                continue
            if seen is None and not terminated[agent]:
                raise ValueError(f"the observation of {agent!r} is null, but it has not terminated")
            seen = np.zeros(space.shape) if seen is None else seen
            observations[agent] = replies.numbers(seen, f"the observation of {agent!r}", space)
            infos[agent] = dict(given_infos[agent] or {})
            self._status[agent] = _ACTING
            if masks[agent] is not None:
                infos[agent]["action_mask"] = self._read_mask(agent, masks[agent])
        return observations, infos

    def _read_mask(self, agent: str, given: Any) -> Any:
        """Returns a mask as the agent's space takes it, and notes if the agent waits."""
        space, what = self._action_spaces[agent], f"the mask of {agent!r}"
        if isinstance(space, Box):
            raise ValueError(f"{what} should be null, since its actions are continuous")
        sizes = [size for size, _ in elements(space)]
        flags = replies.flags(given, what, sum(sizes))
        if not rows.legal_choices(space, flags).any():
            self._status[agent] = _WAITING
        if isinstance(space, Discrete):
            return flags
        return tuple(np.split(flags, np.cumsum(sizes)[:-1]))

    def _read_state(self, given: list[Any] | None) -> None:
        if self.state_space is None:
            if given is not None:
                raise ValueError("the reply has a state, but that to describe gave no size for it")
        elif given is None:
            raise ValueError("the reply key 'state' is required, since describe gave its size")
        else:
            self._state = replies.numbers(given, "state", self.state_space)
