"""Shows a small task in the shapes of a larger one, by padding it entity slot by entity slot."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from coplay.specs import Spec, width
from coplay.steps import Step, map_actions
from coplay.tensors import Array
from coplay_learner.nn.layouts import common, observation_layout, state_layout, widest


def padded_spec(specs: Sequence[Spec]) -> Spec:
    """Returns the smallest spec that has room for each of these.

    Its version is the sum of theirs, so that it changes with any of them. It can be compared only
    with that of the same mixture.
    """
    largest = max(specs, key=lambda spec: spec.num_agents)
    observation = widest(map(observation_layout, specs))
    state = widest(map(state_layout, specs))
    observation_space = Box(-np.inf, np.inf, (width(observation),))
    choices = max(spec.num_choices for spec in specs)
    return dataclasses.replace(
        largest,
        name=" + ".join(dict.fromkeys(spec.name for spec in specs)),
        agents=tuple(
            agent._replace(
                observation_space=observation_space,
                action_space=Discrete(choices) if choices else agent.action_space,
            )
            for agent in largest.agents
        ),
        observation_parts=observation,
        state_size=width(state),
        state_parts=tuple(part._replace(name=part.name.removeprefix("state ")) for part in state),
        infos={
            key: aggregate
            for key, aggregate in largest.infos.items()
            if all(key in spec.infos for spec in specs)
        },
        version=sum(spec.version for spec in specs),
        snapshots=all(spec.snapshots for spec in specs),
        deterministic=all(spec.deterministic for spec in specs),
    )


class Padding:
    """Shows a task's steps in a wider spec. The added agents are never alive."""

    def __init__(self, task: Spec, wide: Spec) -> None:
        self.spec = wide
        self._agents = task.num_agents
        self._observation = common(observation_layout(task), observation_layout(wide))
        self._state = common(state_layout(task), state_layout(wide))

    def observe(self, step: Step) -> Step:
        """Returns the step with zeros in the slots that the task does not have."""
        changes: dict[str, Any] = {}
        for field in dataclasses.fields(step):
            rows = getattr(step, field.name)
            if isinstance(rows, np.ndarray):
                changes[field.name] = self._pad(field.name.removeprefix("final_"), rows)
        changes["info"] = {key: step.info[key] for key in self.spec.infos}
        return dataclasses.replace(step, **changes)

    def to_env(self, action: Array, step: Step | None = None) -> Array:
        """Returns the actions without those of the added agents."""
        own: Array = map_actions(lambda array: array[:, : self._agents], action)
        return own

    def _pad(self, name: str, rows: Array) -> Array:
        wide, agents = self.spec, self._agents
        shape = (len(rows), wide.num_agents)
        if name == "state":
            narrow_columns, wide_columns = self._state
            padded = np.zeros((len(rows), wide.state_size), rows.dtype)
            padded[:, wide_columns] = rows[:, narrow_columns]
        elif name == "observation":
            narrow_columns, wide_columns = self._observation
            padded = np.zeros((*shape, wide.observation_size), rows.dtype)
            padded[:, :agents, wide_columns] = rows[..., narrow_columns]
        elif name == "action_mask":
            padded = np.zeros((*shape, wide.num_choices), rows.dtype)
            padded[:, :agents, : rows.shape[2]] = rows
            padded[:, agents:, 0] = True
        elif rows.ndim == 2:
            padded = np.zeros(shape, rows.dtype)
            padded[:, :agents] = rows
            if name == "reward":
                # The added agents get the team's mean, so that the mean stays what it was.
                padded[:, agents:] = rows.mean(axis=1, keepdims=True)
        else:
            return rows
        return padded
