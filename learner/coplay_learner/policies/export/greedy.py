"""A built-in algorithm's greedy policy as one torch module, from observations to actions."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from coplay.errors import UnsupportedError
from coplay.specs import Spec
from coplay_learner.algorithms.base import Algorithm
from coplay_learner.algorithms.composed import ComposedAlgorithm
from coplay_learner.algorithms.pymarl import PyMARL
from coplay_learner.algorithms.transformed import Transformed
from coplay_learner.data.exploration import ActionNoise, centre_and_radius
from coplay_learner.nn.memory import History
from coplay_learner.nn.optimizer import frozen_copy
from coplay_learner.nn.policies import Grouping
from coplay_learner.transforms.heading import Heading
from coplay_learner.transforms.packing import Packing
from coplay_learner.transforms.polar import Polar


class GreedyPolicy(nn.Module):
    """Takes the tensors that `input_shapes` names, and gives those that `output_names` does."""

    memory_size: int
    takes_any_team = False
    """Whether it plays any number of agents, and not only that of its spec."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec

    @property
    def input_shapes(self) -> dict[str, tuple[int, int]]:
        """The shape of each input for one copy."""
        spec = self.spec
        sizes = {
            "observation": spec.observation_size,
            "action_mask": spec.num_choices,
            "memory": self.memory_size,
        }
        return {name: (spec.num_agents, size) for name, size in sizes.items() if size}

    @property
    def output_names(self) -> list[str]:
        sizes = {
            "discrete_actions": self.spec.num_choices,
            "continuous_actions": self.spec.action_size,
            "next_memory": self.memory_size,
        }
        return [name for name, size in sizes.items() if size]


def greedy_policy(algorithm: Algorithm[Any]) -> GreedyPolicy:
    """Returns the module that plays as the algorithm does, or raises if there can be none."""
    return _Imported(algorithm) if isinstance(algorithm, PyMARL) else _Composed(algorithm)


class _Imported(GreedyPolicy):
    """Plays an agent from PyMARL, whose network already chooses the actions."""

    def __init__(self, algorithm: PyMARL) -> None:
        super().__init__(algorithm.spec)
        self.network = frozen_copy(algorithm.network).cpu()
        self.memory_size = self.network.memory_size

    def forward(
        self, observation: Tensor, action_mask: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        actions, next_memory, _ = self.network(observation, action_mask, memory)
        return actions, next_memory


class _Composed(GreedyPolicy):
    """Plays the policy network of an algorithm that is made of Coplay's parts."""

    def __init__(self, algorithm: Algorithm[Any]) -> None:
        super().__init__(algorithm.spec)
        self._transforms: list[Heading | Polar] = []
        while isinstance(algorithm, Transformed):
            transform = algorithm.transform
            if type(transform) not in (Heading, Polar, Packing):
                raise UnsupportedError(
                    f"only built-in transforms can be exported, not {type(transform).__name__}"
                )
            # Packing is left out, as a reader also takes flat rows.
            if isinstance(transform, Heading | Polar):
                self._transforms.append(_with_tensors(transform))
            algorithm = algorithm.inner
        if not isinstance(algorithm, ComposedAlgorithm):
            raise UnsupportedError(
                f"{type(algorithm).__name__} is not made of Coplay's parts, so it has no policy "
                "network to export: call torch.onnx.export on its own"
            )
        self.network = frozen_copy(algorithm.update.policy).cpu()
        self.memory_size = self.network.memory_size
        grouping = self.network.grouping
        self.takes_any_team = bool(
            self.spec.meaning.observation_sets
            and not (self._transforms or self.spec.action_size or grouping.agent_ids)
            and grouping.groups == 1
        )
        self._squashes = isinstance(algorithm.collector.exploration, ActionNoise)
        scaling = (*centre_and_radius(algorithm.spec), *algorithm.spec.action_bounds)
        self._centre, self._radius, self._low, self._high = (
            torch.from_numpy(array.astype(np.float32)) for array in scaling
        )

    def forward(
        self, observation: Tensor, action_mask: Tensor | None = None, memory: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        seen = [observation]
        for transform in self._transforms:
            seen.append(transform.seen(seen[-1]))
        grouping = self.network.grouping
        if self.takes_any_team:
            grouping = Grouping(observation.shape[1])
        history = None if memory is None else History(grouping.to_rows(memory))
        rows, remembered = self.network(grouping.inputs(seen[-1]), history)
        outputs, choices = grouping.to_agents(rows), self.spec.num_choices

        results = []
        if action_mask is not None:
            results.append(torch.where(action_mask, outputs[..., :choices], -torch.inf).argmax(-1))
        if self.spec.action_size:
            numbers = outputs[..., choices:].tanh() if self._squashes else outputs[..., choices:]
            action = (self._centre + self._radius * numbers).clamp(self._low, self._high)
            for transform, before in reversed(list(zip(self._transforms, seen, strict=False))):
                action = transform.played(action, before)
            results.append(action)
        if remembered is not None:
            results.append(grouping.to_agents(remembered))
        return tuple(results)


def _with_tensors(transform: Heading | Polar) -> Heading | Polar:
    """Returns a copy that holds tensors in place of arrays, which an ONNX graph cannot hold."""
    converted = copy.copy(transform)
    for name, value in vars(transform).items():
        if isinstance(value, np.ndarray):
            setattr(converted, name, torch.from_numpy(value))
    return converted
