"""How weights move: Adam over stacked networks, and target networks that follow."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from coplay_learner.networks import Stacked
from coplay_learner.state import Stateful


class Adam(Stateful):
    """Torch's fused Adam without torch.optim.Optimizer, whose first use costs seconds of imports.

    Move the networks to their device first. `max_norm`, unless 0, clips the gradient of each member
    of each network by itself.
    """

    saved = ("_state",)

    def __init__(self, networks: Sequence[Stacked], rate: float, max_norm: float = 0) -> None:
        self.rate = rate
        self._max_norm = max_norm
        self._weights: list[Tensor] = [network.weights for network in networks]
        self._state = {
            "means": [torch.zeros_like(weights) for weights in self._weights],
            "squares": [torch.zeros_like(weights) for weights in self._weights],
            "steps": [weights.new_zeros(()) for weights in self._weights],
        }

    def descend(self, loss: Tensor) -> None:
        """One step down the gradient of `loss`, for these networks alone."""
        gradients = [part.contiguous() for part in torch.autograd.grad(loss, self._weights)]
        if self._max_norm:
            for gradient in gradients:
                norm = gradient.norm(dim=1, keepdim=True)
                gradient.mul_(norm.reciprocal_().mul_(self._max_norm).clamp_(max=1))
        with torch.no_grad():
            adam(
                self._weights,
                gradients,
                self._state["means"],
                self._state["squares"],
                [],
                self._state["steps"],
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self.rate,
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )


@torch.no_grad()
def follow(targets: nn.Module, networks: nn.Module, tau: float) -> None:
    """Moves target networks a share `tau` of the way to the networks that they are copies of."""
    for target, weights in zip(targets.parameters(), networks.parameters(), strict=True):
        target.lerp_(weights, tau)
