"""How weights move: by an optimiser, or by following the networks that they are copies of."""

import contextlib
import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from coplay_learner.distributed import sum_over_workers, worker_count, worker_index
from coplay_learner.nn.stacking import stack_size

ModuleT = TypeVar("ModuleT", bound=nn.Module)
Method = Literal["adam", "soap"]
_SOAP_DECAY = 0.02
"""The weight decay under SOAP, whose long steps would otherwise let weights grow unchecked."""


def _soap(parameters: list[nn.Parameter], learning_rate: float) -> torch.optim.Optimizer:
    """Returns SOAP (Vyas et al., 2024): Adam in the eigenbases of each matrix's gradients."""
    from pytorch_optimizer import SOAP  # It is slow to import.

    return SOAP(parameters, learning_rate, betas=(0.9, 0.99), weight_decay=_SOAP_DECAY)


class Optimizer:
    """Trains networks with Adam or SOAP. Move them to their device first.

    Unless `max_norm` is 0, the gradient of each network is clipped by itself, and that of a stacked
    network group by group. A step leaves alone the parameters that its loss does not reach.

    With several workers, a step follows the mean of their gradients, so all must take it together.
    SOAP's step is slow, so each worker takes it for only some parameters, and is given the others.
    """

    def __init__(
        self,
        networks: Iterable[nn.Module],
        learning_rate: float,
        max_norm: float = 0.0,
        decay_steps: int = 0,
        method: Method = "adam",
    ) -> None:
        networks = nn.ModuleList(networks)
        self.parameters = list(networks.parameters())
        self.method = (
            _soap(self.parameters, learning_rate)
            if method == "soap"
            else torch.optim.Adam(self.parameters, learning_rate, fused=True)
        )
        self._is_divided = method == "soap" and worker_count() > 1
        self._first_rate = learning_rate
        self._decay_steps = decay_steps
        self._max_norm = max_norm
        self._clipped = [(list(each.parameters()), stack_size(each)) for each in networks]

    @property
    def learning_rate(self) -> float:
        """The step size of the steps to come."""
        return float(self.method.param_groups[0]["lr"])

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.method.param_groups[0]["lr"] = rate

    def anneal(self, steps: int) -> None:
        """Sets the learning rate, which falls to a twentieth over the first `decay_steps` steps.

        It ignores the run's length, so that a run extends exactly.
        """
        progress = min(steps / self._decay_steps, 1) if self._decay_steps else 0
        self.learning_rate = self._first_rate * (1 - 0.95 * progress)

    def minimize(self, loss: Tensor) -> None:
        """Takes one step down the gradient of a scalar loss."""
        loss.backward()
        self.step()

    def step(self) -> None:
        """Takes one step down the sum of the gradients since the last, and clears them."""
        if worker_count() > 1:
            average_gradients(self.parameters)
        if self._max_norm:
            for parameters, groups in self._clipped:
                gradients = [each.grad for each in parameters if each.grad is not None]
                if gradients:
                    clip_by_group(gradients, groups, self._max_norm)
        if self._is_divided:
            self._step_own_part()
        else:
            self.method.step()
        self.method.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        """Returns the method's state."""
        return self.method.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restores the method's state."""
        self.method.load_state_dict(state)

    @torch.no_grad()
    def _step_own_part(self) -> None:
        """Steps this worker's parameters. A sum, to which the others add zeros, hands them out."""
        is_own = [owner == worker_index() for owner in owners(self.parameters, worker_count())]
        for parameter, own in zip(self.parameters, is_own, strict=True):
            if not own:
                parameter.grad = None
        self.method.step()
        pairs = zip(self.parameters, is_own, strict=True)
        flat = torch.cat([(each if own else torch.zeros_like(each)).ravel() for each, own in pairs])
        values = sum_over_workers(flat).split([each.numel() for each in self.parameters])
        for parameter, value in zip(self.parameters, values, strict=True):
            parameter.copy_(value.view_as(parameter))


def owners(parameters: Sequence[Tensor], workers: int) -> list[int]:
    """Returns each parameter's worker. The costliest go first, each to the least loaded one."""
    costs = [each.numel() * sum(each.shape) if each.ndim > 1 else 0 for each in parameters]
    loads, found = [0] * workers, [0] * len(costs)
    for index in sorted(range(len(costs)), key=lambda index: -costs[index]):
        found[index] = loads.index(min(loads))
        loads[found[index]] += costs[index]
    return found


def average_gradients(parameters: Sequence[nn.Parameter]) -> None:
    """Replaces each gradient by its mean over the workers, in one exchange.

    A worker whose loss did not reach a parameter adds zeros. One that no loss reached keeps no
    gradient, so that Adam leaves it alone, as it does in a single process.
    """
    gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in parameters]
    reached = gradients[0].new_tensor([each.grad is not None for each in parameters])
    flat = torch.cat([*(gradient.reshape(-1) for gradient in gradients), reached])
    mean = sum_over_workers(flat).div_(worker_count())
    *means, shares = mean.split([*(each.numel() for each in parameters), len(parameters)])
    for parameter, gradient, share in zip(parameters, means, shares.tolist(), strict=True):
        parameter.grad = gradient.view_as(parameter) if share else None


def clip_by_group(gradients: Sequence[Tensor], groups: int, max_norm: float) -> None:
    """Scales gradients in place, as `clip_grad_norm_` would for each group's network."""
    if groups == 1:
        # This is the usual case, and takes half the time without the axis of groups.
        flat = torch.cat([gradient.reshape(-1) for gradient in gradients])
        norm = torch.linalg.vector_norm(flat)
        if norm.item() > max_norm:
            scale = max_norm / norm
            for gradient in gradients:
                gradient.mul_(scale)
        return
    rows = [gradient.view(groups, -1) for gradient in gradients]
    norms = torch.cat(rows, dim=1).norm(dim=1, keepdim=True)
    if norms.max() > max_norm:
        scale = (max_norm / norms).clamp(max=1)
        for row in rows:
            row.mul_(scale)


def frozen_copy(network: ModuleT) -> ModuleT:
    """Returns a copy of a network that neither learns nor changes when it is used."""
    return copy.deepcopy(network).requires_grad_(False).eval()


@contextlib.contextmanager
def frozen(*networks: nn.Module) -> Iterator[None]:
    """Within this, gradients pass through these networks to their inputs, but do not train them."""
    trainable = [
        each for network in networks for each in network.parameters() if each.requires_grad
    ]
    for parameter in trainable:
        parameter.requires_grad = False
    try:
        yield
    finally:
        for parameter in trainable:
            parameter.requires_grad = True


class TargetNetworks(nn.ModuleDict):
    """Frozen copies of some networks, which follow them slowly, and give steady targets."""

    def __init__(self, networks: nn.ModuleDict) -> None:
        super().__init__({name: frozen_copy(network) for name, network in networks.items()})
        self._followers = list(self.parameters())
        self._leaders = list(networks.parameters())
        self._buffer_pairs = list(zip(self.buffers(), networks.buffers(), strict=True))

    @torch.no_grad()
    def follow(self, tau: float) -> None:
        """Moves each weight a share `tau` of the way to the one that it is a copy of."""
        moving_average = get_ema_multi_avg_fn(decay=1 - tau)
        moving_average(self._followers, self._leaders, None)
        for target_buffer, buffer in self._buffer_pairs:
            target_buffer.copy_(buffer)
