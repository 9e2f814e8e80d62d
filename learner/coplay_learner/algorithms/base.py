"""The interface through which a run drives an algorithm."""

import abc
import logging
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Generic

import numpy as np
import torch
from torch import Tensor, nn

from coplay.errors import PreconditionError
from coplay.specs import Spec
from coplay.steps import Step
from coplay.tensors import Array
from coplay.validation import Options, OptionsT
from coplay_learner.nn.transfer import transfer_weights, would_lose_a_layer
from coplay_learner.state import Stateful, tensors_in
from coplay_learner.transforms.base import Transform

Policy = Callable[[Step], Array]
"""A function from a step of a batch to the actions of all its agents."""

_log = logging.getLogger(__name__)


def scores_of(policy: Policy) -> dict[str, Array]:
    """Returns named [B, N, A] numbers that explain a policy's last choices, if it has `scores`."""
    scores: dict[str, Array] = getattr(policy, "scores", dict)()
    return scores


def action_kind(spec: Spec) -> str:
    """Names the kind of actions that an environment takes."""
    if spec.num_choices:
        return "mixed discrete and continuous" if spec.action_size else "discrete"
    bounded = np.isfinite(spec.action_bounds).all()
    return "bounded continuous" if bounded else "unbounded continuous"


class Algorithm(Stateful, abc.ABC, Generic[OptionsT]):
    """A run calls `act`, steps the environment, and calls `learn`, over and over.

    A checkpoint may be taken after any `learn`. Draw all randomness from `rng`, keep the weights
    in `networks`, and list any other state in `saved` or `training_only`.
    """

    options_type: ClassVar[type[Options]] = Options
    action_kinds: ClassVar[tuple[str, ...]] = (
        "discrete",
        "bounded continuous",
        "unbounded continuous",
    )
    """The values of `action_kind` that it can learn."""
    supports_workers: ClassVar[bool] = False
    """Whether several processes can train it together. See docs/guides/your-algorithm.md."""
    saved: ClassVar[tuple[str, ...]] = ("networks",)
    """The attributes that a resume restores, and that are kept with every stored policy."""
    training_only: ClassVar[tuple[str, ...]] = ("rng",)
    """The attributes that a resume restores, but that playing does not need, such as a replay."""

    def __init__(
        self, options: OptionsT, spec: Spec, *, num_envs: int, seed: int, device: torch.device
    ) -> None:
        self.options = options
        self.spec = spec
        self.num_envs = num_envs
        self.device = device
        self.rng = np.random.default_rng(seed)
        self.networks = nn.ModuleDict()
        fixed = set(vars(self))
        self.build()
        self.watch_unlisted(fixed)

    @abc.abstractmethod
    def build(self) -> None:
        """Makes the networks, optimisers and buffers."""

    @classmethod
    def check(cls, options: OptionsT, spec: Spec) -> None:
        """Raises a CoplayError if these options cannot train on this environment."""

    @classmethod
    def transforms(cls, options: OptionsT, spec: Spec) -> list[Transform]:
        """Returns the transforms between the environment and the algorithm, in that order."""
        return []

    @abc.abstractmethod
    def act(self, step: Step) -> Array:
        """Returns the actions to explore with."""

    @abc.abstractmethod
    def learn(self, step: Step, steps: int) -> dict[str, float]:
        """Takes what the last `act` led to, after `steps` steps in all. Returns any losses."""

    @abc.abstractmethod
    def policy(self, rng: np.random.Generator | None) -> Policy:
        """Returns a policy that samples from `rng`, or a greedy one. It changes no state."""

    def steps_ahead(self) -> int:
        """Returns for how many steps after the next `act` the run may use `act_ahead` instead."""
        return 0

    def act_ahead(self, step: Step, steps: int, copies: slice) -> Array:
        """Returns the actions of one of several batches in flight, before `learn` sees its step.

        The run calls this for each batch in order, and then `learn` with the step of them all.
        """
        raise NotImplementedError

    def saved_names(self) -> list[str]:
        return list(dict.fromkeys(self.listed_in("saved") + self.listed_in("training_only")))

    def policy_state(self) -> dict[str, Any]:
        """Returns the part of the state that playing may need."""
        return self.save_attributes(self._policy_names())

    def load_policy_state(self, state: Mapping[str, Any]) -> None:
        """Loads what `policy_state` returned, or those parts of a whole `state_dict`."""
        self.load_attributes(self._policy_names(), state)

    def adopt(self, source: "Algorithm[Any]") -> None:
        """Takes over the policy of another algorithm, which may have had other team sizes."""
        for name, network in self.networks.items():
            if name not in source.networks:
                continue
            if would_lose_a_layer(source.networks[name], network):
                _log.warning(
                    "the network %r starts afresh, as it has other inputs or outputs here than in "
                    "training",
                    name,
                )
                continue
            try:
                transfer_weights(source.networks[name], network)
            except ValueError:
                raise PreconditionError(
                    f"the network {name!r} has other shapes for {self.spec.name} than it was "
                    f"trained with on {source.spec.name}"
                ) from None
        self._adopt_other_state(source)

    def tensor(self, array: Array | None) -> Tensor:
        """Returns an array as a tensor on the algorithm's device."""
        assert array is not None
        return torch.from_numpy(array).to(self.device)

    def _policy_names(self) -> list[str]:
        left_out = self.listed_in("training_only")
        return [
            name
            for name in self.listed_in("saved")
            if name not in left_out and not _is_optimizer(getattr(self, name, None))
        ]

    def _adopt_other_state(self, source: "Algorithm[Any]") -> None:
        """Takes what the policy has besides its networks, such as a normaliser."""
        theirs, ours = source.policy_state(), self.policy_state()
        same_sizes = _sizes(source) == _sizes(self)
        for name in ours:
            if name == "networks" or name not in theirs:
                continue
            if same_sizes or _shapes_agree(theirs[name], ours[name]):
                self.load_attributes([name], theirs)
            else:
                _log.warning(
                    "%s.%s starts afresh, as it has other shapes here than in training",
                    type(self).__name__,
                    name,
                )


def _is_optimizer(value: Any) -> bool:
    """Returns whether a value is an optimiser or its schedule, or a container of only those."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return len(value) > 0 and all(_is_optimizer(item) for item in value)
    return isinstance(value, torch.optim.Optimizer | torch.optim.lr_scheduler.LRScheduler)


def _sizes(algorithm: Algorithm[Any]) -> tuple[int, ...]:
    spec = algorithm.spec
    return (
        algorithm.num_envs,
        spec.num_agents,
        spec.observation_size,
        spec.state_size,
        spec.num_choices,
        spec.action_size,
    )


def _shapes_agree(first: Any, second: Any) -> bool:
    """Says whether the tensors that two states both have are of the same shapes."""
    ours, theirs = tensors_in(first), tensors_in(second)
    return all(ours[path].shape == theirs[path].shape for path in ours.keys() & theirs.keys())
