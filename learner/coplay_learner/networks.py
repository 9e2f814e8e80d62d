"""Perceptrons, stacked so that the networks of many groups or agents cost one pass."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from coplay.specs import width
from coplay_learner.affine import Activation, Affine
from coplay_learner.layouts import Layout, common, plain

Widths = Annotated[list[Annotated[int, Field(ge=1, le=8192)]], Field(max_length=16)]
Sizes = Sequence[int | Layout]


class Layer(NamedTuple):
    inputs: Layout
    outputs: Layout
    gain: float = math.sqrt(2)


def chain(sizes: Sizes, output_gain: float = math.sqrt(2)) -> list[Layer]:
    """The layers of a perceptron."""
    rows = [plain("units", size) if isinstance(size, int) else size for size in sizes]
    layers = [Layer(*pair) for pair in pairwise(rows)]
    return [*layers[:-1], *(last._replace(gain=output_gain) for last in layers[-1:])]


class Stacked(nn.Module):
    """`members` independent sets of affine layers, each from [members, M, in] to [members, M, out].

    Row g of `weights` holds all of member g's parameters, then `extra` free ones. Adam works
    element by element, so one optimiser over the stack equals one for each member.
    """

    def __init__(
        self, members: int, layers: Sequence[Layer], rng: np.random.Generator, extra: int = 0
    ) -> None:
        super().__init__()
        self.members = members
        self.layers = list(layers)
        self._shapes = [(width(layer.inputs), width(layer.outputs)) for layer in layers]
        self._pieces = [n for rows, columns in self._shapes for n in (rows * columns, columns)]
        self._pieces.append(extra)
        weights = torch.zeros(members, sum(self._pieces))
        generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
        for (stack, _), layer in zip(self._split(weights), layers, strict=True):
            for matrix in stack:
                nn.init.orthogonal_(matrix, layer.gain, generator)
        self.weights = nn.Parameter(weights)

    @property
    def extra(self) -> Tensor:
        """[members, extra], zeros at first."""
        return self.weights[:, self.weights.shape[1] - self._pieces[-1] :]

    def biases(self) -> list[Tensor]:
        return [bias for _, bias in self._split(self.weights)]

    def affines(self, *, frozen: bool = False) -> list[Affine]:
        """The layers. With `frozen`, a gradient reaches their inputs, but not the weights."""
        weights = self.weights.detach() if frozen else self.weights
        return self._split(weights)

    @torch.no_grad()
    def adopt(self, source: "Stacked") -> None:
        """Takes the weights of the entity slots that both have, and adds those of new slots.

        A new input starts with no effect, and a new output as a copy of its part's last.
        """
        members = torch.arange(self.members).clamp(max=source.members - 1)
        taken = source.weights[members].to(self.weights)
        pairs = zip(self._split(self.weights), source._split(taken), strict=True)
        for ours, theirs, ((matrix, bias), (old_matrix, old_bias)) in zip(
            self.layers, source.layers, pairs, strict=True
        ):
            old_rows, rows = common(theirs.inputs, ours.inputs)
            old_columns, columns = common(theirs.outputs, ours.outputs, repeat=True)
            matrix.zero_()
            matrix[:, rows[:, None], columns] = old_matrix[:, old_rows[:, None], old_columns]
            bias[..., columns] = old_bias[..., old_columns]
        self.extra.copy_(source.extra[members])

    def _split(self, weights: Tensor) -> list[Affine]:
        pieces = weights.split(self._pieces, dim=1)
        return [
            Affine(pieces[2 * place].view(len(weights), *shape), pieces[2 * place + 1].unsqueeze(1))
            for place, shape in enumerate(self._shapes)
        ]


class StackedMLP(Stacked):
    """Perceptrons. Give the first and last sizes as layouts, and they move between team sizes."""

    def __init__(
        self,
        members: int,
        sizes: Sizes,
        rng: np.random.Generator,
        *,
        activation: Activation,
        output_gain: float = 1.0,
    ) -> None:
        super().__init__(members, chain(sizes, output_gain), rng)
        self._activation = activation

    def forward(self, x: Tensor, *, frozen: bool = False) -> Tensor:
        *hidden, last = self.affines(frozen=frozen)
        for affine in hidden:
            x = affine(x, self._activation)
        return last(x)


def by_group(rows: Tensor, groups: int) -> Tensor:
    """[B, N, ...] to [groups, B * N / groups, ...]. A group is a run of neighbouring agents."""
    if groups == 1:
        return rows.reshape(1, -1, *rows.shape[2:])
    return torch.unflatten(rows, 1, (groups, -1)).transpose(0, 1).flatten(1, 2)


def by_agent(rows: Tensor, agents: int) -> Tensor:
    """The inverse of `by_group`."""
    if len(rows) == 1:
        return rows.reshape(-1, agents, *rows.shape[2:])
    return torch.unflatten(rows, 1, (-1, agents // len(rows))).transpose(0, 1).flatten(1, 2)


def with_ids(observation: Tensor) -> Tensor:
    """[B, N, O] to [B, N, O + N], so that agents which share weights can be told apart."""
    copies, agents, _ = observation.shape
    ids = torch.eye(agents, device=observation.device).expand(copies, -1, -1)
    return torch.cat([observation, ids], dim=-1)
