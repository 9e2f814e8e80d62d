"""Linear layers that know what their inputs and outputs mean, and perceptrons made of them."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from coplay.specs import width
from coplay_learner.nn.layouts import Layout, plain
from coplay_learner.nn.stacking import Stackable

Activation = Literal["tanh", "relu"]
Size = int | Layout
"""A count of units, or the named parts of a row. Named parts can move between team sizes."""

HIDDEN_GAIN = math.sqrt(2)


class Linear(Stackable, nn.Linear):
    """A `torch.nn.Linear` with orthogonal first weights, and a layout for each of its sides."""

    def __init__(
        self, inputs: Size, outputs: Size, gain: float = HIDDEN_GAIN, initial_bias: float = 0.0
    ) -> None:
        self.inputs = _as_layout(inputs)
        self.outputs = _as_layout(outputs)
        self.gain = gain
        self.initial_bias = initial_bias
        super().__init__(width(self.inputs), width(self.outputs))

    @torch.no_grad()
    def reset_parameters(self, generator: torch.Generator | None = None) -> None:
        """Draws new weights, separately for each group if the layer is stacked."""
        for matrix in self.weight if self.weight.ndim == 3 else [self.weight]:
            drawn = torch.empty(self.in_features, self.out_features)
            matrix.copy_(nn.init.orthogonal_(drawn, self.gain, generator).T)
        self.bias.fill_(self.initial_bias)

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        if weight.ndim == 2:
            return nn.functional.linear(input, weight, self.bias)
        return torch.baddbmm(self.bias.unsqueeze(1), input, weight.mT)


def tanh_(values: Tensor) -> Tensor:
    """Computes tanh(x) as 2 sigmoid(2x) - 1, and overwrites its input.

    On the CPU of docs/reference/performance.md, that takes under half the time of `torch.tanh`.
    """
    return torch.add(values.new_full((), -1), values.mul_(2).sigmoid_(), alpha=2)


class Tanh(Stackable):
    """The activation `tanh_`."""

    def forward(self, input: Tensor) -> Tensor:
        return tanh_(input)


def hidden_layers(inputs: Size, widths: Sequence[int], activation: Activation) -> nn.Sequential:
    """Returns a linear layer and an activation for each of the widths."""
    layers = nn.Sequential()
    sizes: list[Size] = [inputs, *widths]
    for size, following in pairwise(sizes):
        layers.append(Linear(size, following))
        layers.append(Tanh() if activation == "tanh" else nn.ReLU(inplace=True))
    return layers


def perceptron(
    inputs: Size, widths: Sequence[int], outputs: Size, activation: Activation, gain: float = 1.0
) -> nn.Sequential:
    """Returns hidden layers followed by a linear one, whose first weights are scaled by `gain`."""
    last = Linear(widths[-1] if widths else inputs, outputs, gain)
    return hidden_layers(inputs, widths, activation).append(last)


def linear_layers(network: nn.Module) -> dict[str, Linear]:
    """Returns a network's `Linear` layers by name, in the order in which they were registered."""
    return {name: layer for name, layer in network.named_modules() if isinstance(layer, Linear)}


def initialize(network: nn.Module, rng: np.random.Generator) -> None:
    """Draws the weights of a network's `Linear` layers from `rng`."""
    generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
    for layer in linear_layers(network).values():
        layer.reset_parameters(generator)


def _as_layout(size: Size) -> Layout:
    return plain("units", size) if isinstance(size, int) else size
