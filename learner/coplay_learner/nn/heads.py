"""Heads, which turn features into a number for each choice, or for each part of an action.

The usual head is a `layers.Linear`.
"""

import math

import torch
from torch import Tensor, nn

from coplay.specs import Part
from coplay_learner.nn.distributions import Categorical, Gaussian, Mixed
from coplay_learner.nn.encoders import similarity
from coplay_learner.nn.layers import Linear, Size
from coplay_learner.nn.layouts import each, plain
from coplay_learner.nn.stacking import Stackable

HEAD_GAIN = 0.01
"""Scales a head's first weights, so that an untrained policy prefers no action."""


class GaussianHead(Linear):
    """Gives the logits of any `choices`, and then the mean of a continuous action.

    It learns a standard deviation that is the same in every state.
    """

    def __init__(self, inputs: Size, outputs: Size, initial_std: float, choices: int) -> None:
        super().__init__(inputs, outputs, HEAD_GAIN)
        self.choices = choices
        parts = self.out_features - choices
        self.log_std = nn.Parameter(torch.full((1, parts), math.log(initial_std)))

    def distribution(self, outputs: Tensor, mask: Tensor) -> Gaussian | Mixed:
        """Reads the first outputs as the logits of any choices, and the others as means."""
        count = self.choices
        if not count:
            return Gaussian(outputs, self.log_std, mask)
        return Mixed(
            Categorical(outputs[..., :count], mask[..., :count]),
            Gaussian(outputs[..., count:], self.log_std, mask[..., count:]),
        )


class ActionValueHead(Linear):
    """Gives action values in float32, as bfloat16 would round the small gaps between them away."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.float())


class PointerHead(Stackable):
    """Scores each of the last choices by how well one entity of `part` matches a query."""

    reads_entities = True

    def __init__(self, inputs: Size, choices: int, part: Part, entity_width: int) -> None:
        super().__init__()
        self.part = part.name
        self.entity_width = entity_width
        outputs = each("choices", choices - part.entities) + plain("query", entity_width)
        self.linear = Linear(inputs, outputs, HEAD_GAIN)

    def forward(self, features: Tensor, entities: dict[str, Tensor]) -> Tensor:
        outputs = self.linear(features)
        scores, query = outputs[..., : -self.entity_width], outputs[..., -self.entity_width :]
        return torch.cat([scores, similarity(query, entities[self.part])], -1)
