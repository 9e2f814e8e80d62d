"""The base of players that are evaluated as algorithms are, but never train."""

import torch

from coplay.specs import Spec
from coplay.steps import Step
from coplay.tensors import Array
from coplay.validation import Options
from coplay_learner.algorithms.base import Algorithm


class PlayOnly(Algorithm[Options]):
    """An algorithm that has only a `policy`, which a subclass gives."""

    def __init__(self, spec: Spec, seed: int) -> None:
        super().__init__(Options(), spec, num_envs=1, seed=seed, device=torch.device("cpu"))

    def build(self) -> None:
        """It has no networks."""

    def act(self, step: Step) -> Array:
        raise NotImplementedError(f"{type(self).__name__} is only evaluated")

    def learn(self, step: Step, steps: int) -> dict[str, float]:
        raise NotImplementedError(f"{type(self).__name__} is only evaluated")
