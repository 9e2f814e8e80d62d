"""Runs the separate networks of several groups of agents in one pass.

A stacked network maps [groups, rows, features] tensors, and each of its parameters has a first
axis with one entry for each group. Adam works element by element, so one optimiser over a stack
equals one for each group. With a few hundred rows for each group, a stack takes a gradient step
1.2 to 1.7 times as fast as its networks do one by one. With thousands, it is slower.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

_STACKABLE_TYPES = (nn.Sequential, nn.ModuleList, nn.Tanh, nn.ReLU)


class Stackable(nn.Module):
    """Marks a module that also works with a first axis of groups on its inputs and parameters."""


class Vectorized(nn.Module):
    """Stacks any modules of one kind. Each group's module sees its own [rows, features]."""

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        super().__init__()
        self.module = modules[0]
        for layers in zip(*(module.modules() for module in modules), strict=True):
            _stack_own_tensors(layers)

    def forward(self, rows: Tensor) -> Tensor:
        def one_group(tensors: dict[str, Tensor], own_rows: Tensor) -> Tensor:
            output: Tensor = functional_call(self.module, tensors, (own_rows,))
            return output

        stacked = {**dict(self.module.named_parameters()), **dict(self.module.named_buffers())}
        output: Tensor = vmap(one_group, randomness="different")(stacked, rows)
        return output


def stack(modules: Sequence[nn.Module]) -> nn.Module:
    """Merges one module for each group into a stacked one. A single module is left as it is."""
    if len(modules) == 1:
        return modules[0]
    stacked = _merge(modules)
    stacked.stack_size = len(modules)  # type: ignore[assignment]
    return stacked


def stack_size(network: nn.Module) -> int:
    """Returns the number of groups that a network has separate weights for."""
    return int(getattr(network, "stack_size", 1))


def _merge(modules: Sequence[nn.Module]) -> nn.Module:
    first = modules[0]
    if not isinstance(first, Stackable) and type(first) not in _STACKABLE_TYPES:
        return Vectorized(modules)
    _stack_own_tensors(modules)
    for name, _ in list(first.named_children()):
        setattr(first, name, _merge([module.get_submodule(name) for module in modules]))
    return first


def _stack_own_tensors(modules: Sequence[nn.Module]) -> None:
    """Gives the first module the stacked parameters and buffers of all, but not of children."""
    first = modules[0]
    for name, parameter in list(first.named_parameters(recurse=False)):
        values = torch.stack([module.get_parameter(name).detach() for module in modules])
        setattr(first, name, nn.Parameter(values, parameter.requires_grad))
    for name, _ in list(first.named_buffers(recurse=False)):
        setattr(first, name, torch.stack([module.get_buffer(name) for module in modules]))
