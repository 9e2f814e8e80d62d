"""Encoders, which turn an agent's observation into features.

The usual encoder is `layers.hidden_layers`. Any torch module from [rows, inputs] to
[rows, features] can take its place.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from coplay_learner.nn.distributions import masked_softmax
from coplay_learner.nn.layers import Activation, Linear, hidden_layers
from coplay_learner.nn.layouts import Layout, each, plain, split_rows
from coplay_learner.nn.stacking import Stackable


def similarity(query: Tensor, entities: Tensor) -> Tensor:
    """Returns q . h_e / sqrt(d) for a [..., d] query and each of [..., E, d] entities."""
    return (entities * (query / math.sqrt(query.shape[-1])).unsqueeze(-2)).sum(-1)


def attention(query: Tensor, entities: Tensor, present: Tensor) -> Tensor:
    """Returns sum_e softmax(q . h_e / sqrt(d)) h_e over the present entities, or else zeros."""
    weights = masked_softmax(similarity(query, entities), present)
    return (weights.unsqueeze(-1) * entities).sum(-2)


class AttentionEncoder(Stackable):
    """Reads some parts of an observation as sets, so that its weights fit any count of entities.

    The other parts are the context. Each set is pooled by a query that comes from the context, and
    hidden layers then read the context and the pools. An entity of all zeros is absent.
    """

    def __init__(
        self,
        inputs: Layout,
        attend: Sequence[str],
        entity_width: int,
        widths: Sequence[int],
        activation: Activation,
    ) -> None:
        super().__init__()
        self.inputs = inputs
        self.sets = tuple(part for part in inputs if part.name in attend)
        context = tuple(part for part in inputs if part not in self.sets)
        pools = each("pooled", len(self.sets), entity_width)
        self.pooled = context + pools
        """The layout of what the hidden layers read."""
        self.embeddings = nn.ModuleList(
            Linear(plain(part.name, part.size), plain("entity", entity_width)) for part in self.sets
        )
        self.queries = Linear(context, pools, gain=1.0)
        self.layers = hidden_layers(self.pooled, widths, activation)

    def forward(self, rows: Tensor) -> Tensor:
        return self.encode(rows)[0]

    def encode(self, rows: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Returns the features, and the [..., E, entity_width] entities of each set by name."""
        pieces = split_rows(rows, self.inputs)
        others = [piece for part, piece in pieces.items() if part not in self.sets]
        context = torch.cat(others, -1) if others else rows[..., :0]
        queries = self.queries(context).chunk(len(self.sets), -1)

        pools, entities = [], {}
        for part, embedding, query in zip(self.sets, self.embeddings, queries, strict=True):
            raw = torch.unflatten(pieces[part], -1, (part.entities, part.size))
            embedded = embedding(raw.flatten(-3, -2)).relu_()
            entities[part.name] = torch.unflatten(embedded, -2, raw.shape[-3:-1])
            pools.append(attention(query, entities[part.name], raw.any(-1)))
        return self.layers(torch.cat([context, *pools], -1)), entities
