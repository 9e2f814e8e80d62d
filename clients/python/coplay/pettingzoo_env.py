"""One remote copy as a PettingZoo ParallelEnv."""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from coplay.client import Client, CredentialsSource, connect
from coplay.errors import EpisodeLostError, InvalidArgumentError, PreconditionError
from coplay.remote_env import RemoteEnv
from coplay.spaces import to_choice
from coplay.steps import Actions, Step
from coplay.tensors import Array, as_array
from coplay.validation import brief, suggest

Infos = dict[str, dict[str, Any]]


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
    """`name` on the server at "host:port", or on a private one. Other keywords are options."""
    if render_mode not in (None, "rgb_array"):
        raise InvalidArgumentError(f"render_mode is {brief(render_mode)}, not None or 'rgb_array'")
    client = connect(server, timeout=timeout, credentials=credentials)
    try:
        env = client.make(
            name, seed=seed, autoreset=False, fields=("state", "action_mask"), options=options
        )
    except BaseException:
        client.close()
        raise
    return RemoteParallelEnv(client, env, render_mode)


class RemoteParallelEnv(ParallelEnv[str, Any, Any]):
    """In a masked environment, an observation is {"observation": ..., "action_mask": ...}.

    A hosted environment keeps its own spaces, and has its masks where it put them.
    """

    def __init__(self, client: Client, env: RemoteEnv, render_mode: str | None) -> None:
        self._client = client
        self._env = env
        self._step: Step | None = None
        spec = env.spec
        self.metadata = {"name": spec.name, "render_modes": ["rgb_array"] if spec.renders else []}
        self.render_mode = render_mode
        self.possible_agents = [agent.name for agent in spec.agents]
        self.agents = []
        self._rows = {name: row for row, name in enumerate(self.possible_agents)}
        self._widths = [spaces.flatdim(agent.observation_space) for agent in spec.agents]
        self.state_space = spaces.Box(-np.inf, np.inf, (spec.state_size,), np.float32)
        self.action_spaces = {agent.name: agent.action_space for agent in spec.agents}
        self.observation_spaces = {agent.name: agent.observation_space for agent in spec.agents}
        for agent, choices in zip(spec.agents, spec.choices, strict=True):
            if spec.masked and choices and not spec.mask_source:
                self.observation_spaces[agent.name] = spaces.Dict(
                    observation=copy.deepcopy(agent.observation_space),
                    action_mask=spaces.Box(0, 1, (int(choices),), np.int8),
                )

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], Infos]:
        """`options` is ignored: an environment takes its options when it is made."""
        step = self._enter(self._env.reset(seed=seed))
        return self._observations(step, self.agents), self._infos(step, self.agents)

    def step(
        self, actions: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        """Actions for agents that have left are ignored."""
        if not self.agents:
            raise PreconditionError("no episode is running: call reset()")
        acted = set(self.agents)
        step = self._enter(self._env.step(self._batch(actions)))
        if step.lost[0]:
            self.agents = []
            raise EpisodeLostError(f"{self._env.spec.name} lost the episode: call reset()")
        shown = acted.union(self.agents)
        present = [name for name in self.possible_agents if name in shown]

        return (
            self._observations(step, present),
            self._by_agent(step.reward, present),
            self._by_agent(step.agent_terminated, present),
            self._by_agent(step.agent_truncated, present),
            self._infos(step, present),
        )

    def state(self) -> Array:
        if self._step is None or self._step.state is None:
            raise PreconditionError("there is no state yet: call reset()")
        return np.array(self._step.state[0])

    def render(self) -> Array:
        return self._env.render()

    def close(self) -> None:
        self._env.close()
        self._client.close()

    def _enter(self, step: Step) -> Step:
        self._step = step
        self.agents = [name for name, row in self._rows.items() if step.alive[0, row]]
        return step

    def _batch(self, actions: dict[str, Any]) -> Actions:
        for name in actions.keys() - self._rows.keys():
            raise InvalidArgumentError(
                f"unknown agent {brief(name)}: {suggest(str(name), self._rows)}"
            )
        spec = self._env.spec
        discrete = np.zeros((1, spec.num_agents), np.int64)
        continuous = np.zeros((1, spec.num_agents, spec.action_size))
        for name in self.agents:
            if name not in actions:
                raise InvalidArgumentError(f"{name} is alive, but has no action")
            row, space = self._rows[name], self.action_spaces[name]
            action = as_array(actions[name], f"the action of {name}")
            if spec.choices[row] and (choice := to_choice(space, action)) is not None:
                discrete[0, row] = choice
            elif not spec.choices[row] and action.shape == space.shape:
                continuous[0, row, : action.size] = action.ravel()
            else:
                raise InvalidArgumentError(
                    f"the action of {name} is {brief(action.tolist())}, which is not in {space}"
                )
        return Actions(
            discrete if spec.num_choices else None, continuous if spec.action_size else None
        )

    def _by_agent(self, array: Array, names: list[str]) -> dict[str, Any]:
        values = array[0].tolist()
        return {name: values[self._rows[name]] for name in names}

    def _observations(self, step: Step, names: list[str]) -> dict[str, Any]:
        spec = self._env.spec
        observations = {}
        for name in names:
            row = self._rows[name]
            space = spec.agents[row].observation_space
            seen: Any = step.observation[0, row, : self._widths[row]]
            if isinstance(space, spaces.Box):  # For speed alone.
                seen = seen.astype(space.dtype).reshape(space.shape)
            else:
                seen = spaces.unflatten(space, seen)
            if spec.masked and spec.choices[row] and not spec.mask_source:
                seen = {"observation": seen, "action_mask": self._mask(step, row)}
            observations[name] = seen
        return observations

    def _infos(self, step: Step, names: list[str]) -> Infos:
        info = {key: float(values[0]) for key, values in step.info.items()}
        infos: Infos = {name: dict(info) for name in names}
        for name in names if self._env.spec.mask_source == "info" else ():
            if isinstance(self.action_spaces[name], spaces.Discrete):
                infos[name]["action_mask"] = self._mask(step, self._rows[name])
        return infos

    def _mask(self, step: Step, row: int) -> Array:
        assert step.action_mask is not None
        return step.action_mask[0, row, : self._env.spec.choices[row]].astype(np.int8)
