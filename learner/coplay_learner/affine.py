"""A stack of affine layers and their activations, in few passes over memory."""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

Activation = Literal["tanh", "relu"]

_MANY_ROWS = 1000
"""From here on, the passes that `_ByHand` saves outweigh its calls into Python."""
_FEW_COLUMNS = (2, 3)
"""BLAS is several times faster to fill the transpose of such a gradient."""


def tanh(x: Tensor) -> Tensor:
    """2 sigmoid(2x) - 1, as torch.tanh is several times slower on some CPUs. It overwrites x."""
    x = x.mul_(2).sigmoid_()
    return (x.mul(2) if x.requires_grad else x.mul_(2)).sub_(1)


def _doubled_sigmoid(x: Tensor, matrix: Tensor, bias: Tensor) -> Tensor:
    """The sigmoid in a layer's `tanh`. Its factor of 2 goes into the small matrix."""
    return torch.baddbmm(bias + bias, x, matrix + matrix).sigmoid_()


class _ByHand(torch.autograd.Function):
    """A layer with `tanh`, or one of few columns."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Tensor, bias: Tensor, squash: bool) -> Tensor:
        ctx.save_for_backward(x, matrix)
        if not squash:
            ctx.sigmoid = None
            return torch.baddbmm(bias, x, matrix)
        ctx.sigmoid = _doubled_sigmoid(x, matrix, bias)
        return torch.add(x.new_full((), -1), ctx.sigmoid, alpha=2)

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, Tensor, Tensor, None]:
        x, matrix = ctx.saved_tensors
        if ctx.sigmoid is None:
            factor, of_matrix = 1, outer.mT.bmm(x).mT
        else:
            outer = torch.ops.aten.sigmoid_backward(outer, ctx.sigmoid)
            factor, of_matrix = 4, x.mT.bmm(outer).mul_(4)
        of_x = outer.bmm((factor * matrix).mT) if ctx.needs_input_grad[0] else None
        return of_x, of_matrix, factor * outer.sum(1, keepdim=True), None


_by_hand: Any = _ByHand.apply


class Affine(NamedTuple):
    """From [members, M, in] to [members, M, out]."""

    matrix: Tensor
    bias: Tensor

    def __call__(self, x: Tensor, activation: Activation | None = None) -> Tensor:
        many, learning = x.shape[1] >= _MANY_ROWS, torch.is_grad_enabled()
        if many and not learning and activation == "tanh":
            x = _doubled_sigmoid(x, *self)
            return torch.add(x.new_full((), -1), x, alpha=2, out=x)
        if many and learning and self.matrix.requires_grad:
            narrow = activation is None and self.matrix.shape[2] in _FEW_COLUMNS
            if narrow or activation == "tanh":
                return torch.as_tensor(_by_hand(x, *self, not narrow))
        x = torch.baddbmm(self.bias, x, self.matrix)
        if activation is None:
            return x
        return tanh(x) if activation == "tanh" else x.relu_()
