"""Presents one remote copy as a PettingZoo ParallelEnv."""

import contextlib
import copy
import functools
import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from coplay import values
from coplay.client.client import Client, CredentialsSource, connect
from coplay.client.remote_env import RemoteEnv
from coplay.codec import actions as action_codec
from coplay.errors import EpisodeLostError, InvalidArgumentError, PreconditionError
from coplay.hints import brief, suggest
from coplay.observations import flat_step, has_images
from coplay.steps import Actions, Step
from coplay.tensors import Array
from coplay.v1.service_pb2 import Transcript

ByAgent = dict[Any, Any]
ResetResult = tuple[ByAgent, ByAgent]
StepResult = tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]


def parallel_env(
    name: str,
    *,
    server: str | list[str] | None = None,
    credentials: CredentialsSource = None,
    seed: int | None = None,
    timeout: float = 60.0,
    render_mode: str | None = None,
    **options: Any,
) -> "RemoteParallelEnv":
    """Makes `name` on the server at "host:port", or on a private one.

    Any other keywords are the environment's options.
    """
    if render_mode not in (None, "rgb_array"):
        raise InvalidArgumentError(f"render_mode is {brief(render_mode)}, not None or 'rgb_array'")
    access: dict[str, Any] = {"credentials": credentials, "timeout": timeout}
    remake = functools.partial(
        parallel_env, name, server=server, seed=seed, render_mode=render_mode, **access, **options
    )
    with contextlib.ExitStack() as on_failure:
        client = on_failure.enter_context(connect(server, **access))
        spec = client.describe(name, options=options)
        fields = ["action_mask", "transcripts" if spec.hosted else "state"]
        typed = spec.hosted and has_images(spec)
        env = client.make(
            name, 1, seed, autoreset=False, fields=fields, typed=typed, options=options
        )
        kind = HostedParallelEnv if spec.hosted else RemoteParallelEnv
        adapter = kind(client, env, render_mode, remake)
        on_failure.pop_all()
    return adapter


class RemoteParallelEnv(ParallelEnv[Any, Any, Any]):
    """Builds PettingZoo's dicts from the arrays of a step.

    In a masked environment, an observation is {"observation": ..., "action_mask": ...}.
    As with PettingZoo's own games, a pickled or copied one is made anew from the same arguments.
    """

    def __init__(
        self,
        client: Client,
        env: RemoteEnv,
        render_mode: str | None,
        remake: "functools.partial[RemoteParallelEnv]",
    ) -> None:
        self._remake = remake
        self._client = client
        self._env = env
        self._step: Step | None = None
        spec = env.spec
        self.metadata = {"name": spec.name, "render_modes": ["rgb_array"] if spec.renders else []}
        self.render_mode = render_mode
        self.possible_agents = list(spec.agent_ids or (agent.name for agent in spec.agents))
        self.agents = []
        self._rows = {agent: row for row, agent in enumerate(self.possible_agents)}
        self._widths = [spaces.flatdim(agent.observation_space) for agent in spec.agents]
        self.state_space = spec.state_space
        if self.state_space is None:
            self.state_space = spaces.Box(-np.inf, np.inf, (spec.state_size,), np.float32)
        self.action_spaces = {}
        self.observation_spaces = {}
        for agent, row in self._rows.items():
            space = spec.agents[row].observation_space
            if self._adds_mask(row):
                mask = spaces.Box(0, 1, (int(spec.choices[row]),), np.int8)
                space = spaces.Dict(observation=copy.deepcopy(space), action_mask=mask)
            self.observation_spaces[agent] = space
            self.action_spaces[agent] = spec.agents[row].action_space

    def __reduce__(self) -> tuple[Any, ...]:
        if self._remake.keywords["seed"] is not None:
            warnings.warn(
                "a copy gets this adapter's seed, so all copies play the same episodes: leave out "
                "`seed`, and give each copy its own in reset(seed=...)",
                RuntimeWarning,
                stacklevel=2,
            )
        return self._remake, ()

    def observation_space(self, agent: Hashable) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: Hashable) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> ResetResult:
        """Starts an episode. Only a hosted environment makes use of `options`."""
        step = self._make_current(self._env.reset(seed=seed))
        return self._observations(step, self.agents), self._infos(step, self.agents)

    def step(self, actions: ByAgent) -> StepResult:
        """Plays one step. Actions for agents that have left are ignored."""
        acted = set(self.agents)
        step = self._play(actions)
        shown = acted.union(self.agents)
        present = [agent for agent in self.possible_agents if agent in shown]
        return (
            self._observations(step, present),
            self._by_agent(step.reward, present),
            self._by_agent(step.agent_terminated, present),
            self._by_agent(step.agent_truncated, present),
            self._infos(step, present),
        )

    def state(self) -> Any:
        if self._step is None or self._step.state is None:
            raise PreconditionError("there is no state yet: call reset()")
        return np.array(self._step.state[0])

    def render(self) -> Array:
        return self._env.render()

    def close(self) -> None:
        self._env.close()
        self._client.close()

    def _play(self, actions: ByAgent) -> Step:
        if not self.agents:
            raise PreconditionError("no episode is running: call reset()")
        step = self._env.step(self._batch(actions))
        if step.lost[0]:
            self.agents = []
            raise EpisodeLostError(f"{self._env.spec.name} lost the episode: call reset()")
        return self._make_current(step)

    def _make_current(self, step: Step) -> Step:
        """Makes a step the current one."""
        self._step = step
        self.agents = [agent for agent, row in self._rows.items() if step.alive[0, row]]
        return step

    def _batch(self, actions: ByAgent) -> Actions:
        """Returns the actions as those of a batch of one copy."""
        for agent in actions:
            if agent not in self._rows:
                raise InvalidArgumentError(f"unknown agent {brief(agent)}: {self._hint(agent)}")
        spec = self._env.spec
        discrete = np.zeros((1, spec.num_agents), np.int64)
        continuous = np.zeros((1, spec.num_agents, spec.action_size))
        for agent in self.agents:
            row, space = self._rows[agent], self.action_spaces[agent]
            if agent not in actions:
                if self._is_waiting(row):
                    continue
                raise InvalidArgumentError(f"{agent} is alive, but has no action")
            try:
                discrete[0, row], numbers = action_codec.encode(space, actions[agent])
            except (ValueError, TypeError, RuntimeError) as error:
                raise InvalidArgumentError(
                    f"the action of {agent} is {brief(actions[agent])}, which is not in {space}: "
                    f"{error}"
                ) from None
            continuous[0, row, : len(numbers)] = numbers
        return Actions(
            discrete if spec.num_choices else None, continuous if spec.action_size else None
        )

    def _hint(self, unknown: Hashable) -> str:
        if all(isinstance(agent, str) for agent in self._rows):
            return suggest(str(unknown), self._rows)
        return f"the agents are {brief(self.possible_agents)}"

    def _is_waiting(self, row: int) -> bool:
        """Whether an agent's mask leaves it nothing to choose."""
        spec = self._env.spec
        assert self._step is not None
        return not spec.action_sizes[row] and not self._mask(self._step, row).any()

    def _adds_mask(self, row: int) -> bool:
        """Whether an agent's mask is added to its observation. A hosted game places its own."""
        spec = self._env.spec
        return spec.masked and bool(spec.choices[row]) and not spec.mask_source

    def _by_agent(self, array: Array, agents: list[Hashable]) -> ByAgent:
        entries = array[0].tolist()
        return {agent: entries[self._rows[agent]] for agent in agents}

    def _observations(self, step: Step, agents: list[Hashable]) -> ByAgent:
        observations = {}
        for agent in agents:
            row = self._rows[agent]
            space = self._env.spec.agents[row].observation_space
            observation: Any = step.observation[0, row, : self._widths[row]]
            if isinstance(space, spaces.Box):  # This is what `unflatten` does, but faster.
                observation = observation.astype(space.dtype).reshape(space.shape)
            else:
                observation = spaces.unflatten(space, observation)
            if self._adds_mask(row):
                observation = {"observation": observation, "action_mask": self._mask(step, row)}
            observations[agent] = observation
        return observations

    def _infos(self, step: Step, agents: list[Hashable]) -> ByAgent:
        shared = {key: float(array[0]) for key, array in step.info.items()}
        return {agent: dict(shared) for agent in agents}

    def _mask(self, step: Step, row: int) -> Array:
        assert step.action_mask is not None
        return step.action_mask[0, row, : self._env.spec.choices[row]].astype(np.int8)


class HostedParallelEnv(RemoteParallelEnv):
    """Gives back what a hosted environment itself returned, from the step's transcript."""

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> ResetResult:
        self._make_current(self._env.reset(seed=seed, options=options))
        result: ResetResult = values.unpack(self._transcript.reset)
        return result

    def step(self, actions: ByAgent) -> StepResult:
        self._play(actions)
        result: StepResult = values.unpack(self._transcript.step)
        return result

    def state(self) -> Any:
        """Returns the environment's own state, or else all observations side by side."""
        if self._step is None:
            return super().state()
        if self._transcript.HasField("state"):
            return values.unpack(self._transcript.state)
        return flat_step(self._env.spec, self._step).observation[0].flatten()

    def render(self) -> Array:
        return self._env.render(size=0)

    @property
    def _transcript(self) -> Transcript:
        assert self._step is not None
        assert self._step.transcripts is not None
        return self._step.transcripts[0]

    def _make_current(self, step: Step) -> Step:
        """Keeps the environment's own order of the agents that are alive."""
        self._step = step
        own_order = values.unpack(self._transcript.agents)
        self.agents = [agent for agent in own_order if step.alive[0, self._rows[agent]]]
        return step
