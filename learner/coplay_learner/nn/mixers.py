"""Mixers, which join the agents' action values into the team's."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from coplay.specs import Spec
from coplay_learner.nn.distributions import masked_softmax
from coplay_learner.nn.layers import Activation, Linear, perceptron
from coplay_learner.nn.layouts import each, plain, state_layout


def mixed_value(individual: Tensor, coefficients: Tensor, alive: Tensor) -> Tensor:
    """Returns Q_tot = sum_i k_i(s) Q_i + b(s), where k is a softmax over the living agents.

    Args:
        individual, alive: [M, N].
        coefficients: [M, N + 1], from a network of the state: the logits of k, then b.

    Returns:
        [M, 1].
    """
    logits, bias = torch.split(coefficients, [individual.shape[1], 1], dim=1)
    return (masked_softmax(logits, alive) * individual).sum(dim=1, keepdim=True) + bias


def monotonic_value(
    individual: Tensor, first: Tensor, hidden_bias: Tensor, second: Tensor, bias: Tensor
) -> Tensor:
    """Returns QMIX's Q_tot = |w_2| . elu(Q |W_1| + b_1) + b_2, which rises with every Q_i.

    Args:
        individual: [M, N].
        first, hidden_bias, second, bias: [M, N * E], [M, E], [M, E], [M, 1], from the state.
    """
    weights = first.abs().view(*individual.shape, -1)
    hidden = nn.functional.elu((individual.unsqueeze(-1) * weights).sum(1) + hidden_bias)
    return (hidden * second.abs()).sum(dim=1, keepdim=True) + bias


class LinearMixer(nn.Module):
    """The mixer of IGE and the decomposed critic. A perceptron gives `mixed_value` its weights."""

    def __init__(self, spec: Spec, widths: Sequence[int], activation: Activation) -> None:
        super().__init__()
        outputs = each("logits", spec.num_agents) + plain("bias", 1)
        self.coefficients = perceptron(state_layout(spec), widths, outputs, activation, gain=0.1)

    def forward(self, individual: Tensor, state: Tensor, alive: Tensor) -> Tensor:
        return mixed_value(individual, self.coefficients(state), alive)


class MonotonicMixer(nn.Module):
    """The mixer of QMIX. Hypernetworks of the state give `monotonic_value` its weights."""

    def __init__(self, spec: Spec, size: int) -> None:
        super().__init__()
        state = state_layout(spec)
        # An absolute value has no gradient at 0, where a state of zeros would leave the weights.
        offset = size**-0.5
        self.first = Linear(state, each("first", spec.num_agents, size), 0.3, initial_bias=offset)
        self.hidden_bias = Linear(state, plain("hidden bias", size), 0.3)
        self.second = Linear(state, plain("second", size), 0.3, initial_bias=offset)
        self.bias = perceptron(state, [size], 1, "relu", gain=0.1)

    def forward(self, individual: Tensor, state: Tensor) -> Tensor:
        return monotonic_value(
            individual,
            self.first(state),
            self.hidden_bias(state),
            self.second(state),
            self.bias(state),
        )
