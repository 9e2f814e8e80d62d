"""The layers for the parts that a spec calls sets. Their weights fit any count of entities."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from coplay.specs import Part, Spec, width
from coplay_learner.nn.heads import HEAD_GAIN
from coplay_learner.nn.layers import Activation, Linear, Size, perceptron
from coplay_learner.nn.layouts import Layout, action_layout, each, plain, split_rows
from coplay_learner.nn.stacking import Stackable

_POOLED_WIDTH = 48
"""A critic describes each entity of a set, and then the whole set, in this many numbers."""


def aimed_set(spec: Spec) -> Part | None:
    """Returns the set that every agent's last actions aim at, one at each entity, if any."""
    meaning = spec.meaning
    if len(meaning.aims) != 1 or spec.action_size:
        return None
    (aim,) = meaning.aims
    for part in spec.observation_parts:
        is_last = aim.first_choice + part.entities == spec.num_choices
        if part.name == aim.part and part.name in meaning.observation_sets and is_last:
            return part
    return None


class TargetHead(Stackable):
    """Gives a number for each choice. One that aims at an entity gains a query times its columns.

    So what the policy learns about good targets holds in every place of the set. It computes in
    float32, as bfloat16 would round away the small gaps between action values.
    """

    reads_inputs = True

    def __init__(self, features: Size, spec: Spec, part: Part) -> None:
        super().__init__()
        self.part = part
        self.start = width(spec.observation_parts[: spec.observation_parts.index(part)])
        self.linear = Linear(features, action_layout(spec) + plain("query", part.size), HEAD_GAIN)

    def forward(self, features: Tensor, inputs: Tensor) -> Tensor:
        _, count, size = self.part
        entities = inputs[..., self.start : self.start + count * size].unflatten(-1, (count, size))
        with torch.autocast(features.device.type, enabled=False):
            outputs = self.linear(features.float())
            scores, query = outputs.split([outputs.shape[-1] - size, size], -1)
            matches = (entities * query.unsqueeze(-2)).sum(-1)
            totals: Tensor = scores + nn.functional.pad(matches, (scores.shape[-1] - count, 0))
        return totals


class SetCritic(Stackable):
    """Gives one value. A layer reads each entity of a set, and hidden layers read the set's mean.

    They also read the parts that are not sets. The mean is over all places, filled or not, so it
    tells how many entities are left.
    """

    def __init__(
        self, inputs: Layout, sets: Sequence[str], widths: Sequence[int], activation: Activation
    ) -> None:
        super().__init__()
        self.inputs = inputs
        self.sets = tuple(part for part in inputs if part.name in sets)
        self.embeddings = nn.ModuleList(Linear(part.size, _POOLED_WIDTH) for part in self.sets)
        others = tuple(part for part in inputs if part not in self.sets)
        pooled = others + each("pooled", len(self.sets), _POOLED_WIDTH)
        self.layers = perceptron(pooled, widths, 1, activation)

    def forward(self, rows: Tensor) -> Tensor:
        pieces = split_rows(rows, self.inputs)
        read = [piece for part, piece in pieces.items() if part not in self.sets]
        for part, embedding in zip(self.sets, self.embeddings, strict=True):
            entities = pieces[part].reshape(*rows.shape[:-2], -1, part.size)
            embedded = embedding(entities).relu_().unflatten(-2, (rows.shape[-2], part.entities))
            read.append(embedded.sum(-2) / max(part.entities, 1))
        value: Tensor = self.layers(torch.cat(read, -1))
        return value
