"""The update, which is the part of an algorithm that turns stored steps into new weights."""

import abc
from collections import defaultdict
from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from coplay.errors import InvalidArgumentError
from coplay.specs import Spec
from coplay.tensors import Array
from coplay_learner.algorithms.options import NetworkOptions
from coplay_learner.data.buffer import Buffer
from coplay_learner.data.collector import Transition
from coplay_learner.nn.layers import initialize
from coplay_learner.nn.optimizer import Optimizer
from coplay_learner.nn.policies import PolicyNetwork, autocast
from coplay_learner.nn.stacking import stack
from coplay_learner.state import Stateful

NetworkOptionsT = TypeVar("NetworkOptionsT", bound=NetworkOptions)
Losses = dict[str, Tensor]
"""Losses by name. Each is a scalar, or has a number for each group of agents."""


class Update(Stateful, abc.ABC, Generic[NetworkOptionsT]):
    """Every loss that `losses` returns is minimised, and every module in `networks` is trained.

    `networks` is the algorithm's own, and has the policy as "actor". List any other state that
    changes in `saved`.

    In a mixture, each task has an update of its own, with its own spec and buffer. They share the
    networks' weights and the optimiser, and `learn` is called on one of them, for all.

    Attributes:
        tasks: The update of each task. Without a mixture, that is this one alone.
        owner: The update that holds what all tasks have in common, also while only some play.
        share: This task's share of every loss.
        has_whole_task: Whether other workers play other tasks, and not other copies of this one.
        loss_weights: Multiplies losses by name, after they are logged. Any other's weight is 1.
    """

    saved: ClassVar[tuple[str, ...]] = ("optimizer",)

    def __init__(
        self,
        options: NetworkOptionsT,
        spec: Spec,
        networks: nn.ModuleDict,
        buffer: Buffer,
        *,
        num_envs: int,
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        policy = networks["actor"]
        assert isinstance(policy, PolicyNetwork)
        self.options = options
        self.spec = spec
        self.networks = networks
        self.policy = policy
        self.grouping = policy.grouping
        self.buffer = buffer
        self.num_envs = num_envs
        self.rng = rng
        self.device = device
        self.dtype = options.compute_type(device)
        self.tasks: list[Any] = [self]
        self.owner: Any = self
        self.share = 1.0
        self.has_whole_task = False
        self.loss_weights: dict[str, float] = {}
        self._logged: defaultdict[str, list[Tensor]] = defaultdict(list)
        fixed = vars(self).keys() - {"loss_weights"}
        self.build()
        self.watch_unlisted(fixed)

    def build(self) -> None:
        """Adds the networks that learning needs besides the policy, such as critics."""

    def rewards(self, transition: Transition) -> Array:
        """Returns the [B, N] rewards to learn from, before `reward_scale` is applied."""
        return transition.after.reward

    @abc.abstractmethod
    def learn(self, steps: int) -> None:
        """Takes any gradient steps that are due after `steps` steps."""

    @abc.abstractmethod
    def losses(self, batch: Any) -> Losses:
        """Returns the losses of one gradient step."""

    def start(self) -> None:
        """Makes the optimiser and any target networks, once the networks have their weights."""
        self.networks.to(self.device)
        options = self.options
        if options.optimizer == "soap" and self.grouping.groups > 1:
            raise InvalidArgumentError(
                "algorithm.optimizer = 'soap' would tie together the updates of agents or groups "
                "that have separate weights: set it to 'adam'"
            )
        self.optimizer = Optimizer(
            self.networks.values(),
            options.learning_rate,
            options.max_grad_norm,
            options.decay_steps,
            options.optimizer,
        )

    def add_network(
        self, name: str, make: Callable[[], nn.Module], *, shared: bool = False
    ) -> None:
        """Registers a network with separate weights for each group, or one that is `shared`."""
        groups = 1 if shared else self.grouping.groups
        self.networks[name] = stack([make() for _ in range(groups)])
        initialize(self.networks[name], self.rng)

    def backward(self, losses_of: Callable[[Any], Losses], batch: Any) -> None:
        """Logs a batch's losses, and adds the gradient of their weighted sum to the next step."""
        with autocast(self.dtype, self.device):
            losses = losses_of(batch)
        terms = []
        for name, loss in losses.items():
            self.log(name, loss)
            weight = self.share * self.loss_weights.get(name, 1.0)
            if weight == 0:
                continue
            if not (isinstance(loss, Tensor) and loss.requires_grad):
                raise InvalidArgumentError(
                    f"the loss {name!r} has no gradient, so it would train nothing. "
                    f"To only log it, return a tensor and set loss_weights[{name!r}] to 0"
                )
            total = loss.sum() if loss.ndim else loss
            terms.append(total if weight == 1 else weight * total)
        if terms:
            sum(terms[1:], terms[0]).backward()

    def log(self, name: str, values: Tensor | Array | float) -> None:
        """Logs the mean of some numbers, which the run reports as `loss/NAME`."""
        self._logged[name].append(torch.as_tensor(values).detach().float().ravel())

    def take_log(self) -> dict[str, float]:
        """Returns the means of what was logged since the last call, by the tasks' shares."""
        totals: defaultdict[str, float] = defaultdict(float)
        shares: defaultdict[str, float] = defaultdict(float)
        for task in self.tasks:
            for name, values in task._logged.items():
                totals[name] += task.share * torch.cat(values).mean().item()
                shares[name] += task.share
            task._logged.clear()
        return {name: total / shares[name] for name, total in totals.items()}

    def tensor(self, array: Array) -> Tensor:
        """Returns an array as a tensor on the networks' device."""
        return torch.from_numpy(array).to(self.device)

    def rows(self, values: Array) -> Tensor:
        """Turns a [B, N, ...] array into rows on the networks' device."""
        return self.grouping.to_rows(self.tensor(values))
