"""An algorithm that is made of three parts: a policy, a collector and an update."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, Generic

import numpy as np
import torch
from torch import nn

from coplay.errors import InvalidArgumentError, PreconditionError
from coplay.specs import Spec, width
from coplay.steps import Step
from coplay.tensors import Array
from coplay_learner.algorithms.base import Algorithm, Policy
from coplay_learner.algorithms.options import PolicyOptions
from coplay_learner.algorithms.update import NetworkOptionsT, Update
from coplay_learner.data.buffer import Buffer
from coplay_learner.data.collector import Collector
from coplay_learner.data.exploration import Exploration
from coplay_learner.nn.encoders import AttentionEncoder
from coplay_learner.nn.heads import HEAD_GAIN, PointerHead
from coplay_learner.nn.layers import Linear, Size, hidden_layers, initialize, linear_layers
from coplay_learner.nn.layouts import Layout, action_layout, observation_layout
from coplay_learner.nn.memory import GRU
from coplay_learner.nn.optimizer import frozen_copy
from coplay_learner.nn.packing import packed_space
from coplay_learner.nn.policies import Grouping, PolicyNetwork
from coplay_learner.nn.readers import ReaderEncoder
from coplay_learner.nn.sets import TargetHead, aimed_set
from coplay_learner.nn.stacking import stack
from coplay_learner.nn.transfer import tie_weights
from coplay_learner.transforms.base import Transform
from coplay_learner.transforms.heading import Heading
from coplay_learner.transforms.packing import Packing, hides_state
from coplay_learner.transforms.polar import Polar


class ComposedAlgorithm(Algorithm[NetworkOptionsT], Generic[NetworkOptionsT]):
    """The collector plays the policy and fills a buffer, and the update learns from that buffer.

    A subclass only says which parts to use. docs/guides/your-algorithm.md shows how to change each.
    """

    update_type: ClassVar[type[Update[Any]]]
    takes_reader: ClassVar[bool] = False
    """Whether its update can learn from packed rows, as `algorithm.encoder` needs."""
    training_only: ClassVar[tuple[str, ...]] = ("collector", "update")

    def __init__(
        self,
        options: NetworkOptionsT,
        spec: Spec,
        *,
        num_envs: int,
        seed: int,
        device: torch.device,
    ) -> None:
        super().__init__(options, spec, num_envs=num_envs, seed=seed, device=device)
        self._check_registered()
        self.update.start()

    @classmethod
    def check(cls, options: NetworkOptionsT, spec: Spec) -> None:
        if isinstance(options, PolicyOptions):
            options.check(spec)
            if options.encoder not in ("auto", "flat") and not cls._uses_reader(options, spec):
                raise InvalidArgumentError(f"{cls.__name__} needs algorithm.encoder = 'flat'")
        for name in dir(cls.update_type):
            misplaced = hasattr(cls, name) and not hasattr(ComposedAlgorithm, name)
            if misplaced and not name.startswith("_"):
                raise InvalidArgumentError(
                    f"{cls.__name__}.{name} would never be used: define it in a subclass of "
                    f"{cls.update_type.__name__}, and name that as the algorithm's update_type"
                )

    @classmethod
    def transforms(cls, options: NetworkOptionsT, spec: Spec) -> list[Transform]:
        if cls._uses_reader(options, spec):
            return [Packing(spec)]
        if options.heading:
            return [Heading(spec, options.heading, options.close_up)]
        return [Polar(spec, *options.polar)] if options.polar else []

    @classmethod
    def require_state(cls, options: NetworkOptionsT, spec: Spec, what: str, remedy: str) -> None:
        """Refuses `what`, if the environment's state is left out because it holds images."""
        if cls._uses_reader(options, spec) and hides_state(spec):
            raise InvalidArgumentError(
                f"{what} needs a state of plain numbers, but that of {spec.name} holds images: "
                f"{remedy}"
            )

    @classmethod
    def _uses_reader(cls, options: NetworkOptionsT, spec: Spec) -> bool:
        """Says whether a reader gets packed rows. A subclass's own encoder expects flat ones."""
        is_possible = cls.takes_reader and cls.build_encoder is ComposedAlgorithm.build_encoder
        return is_possible and isinstance(options, PolicyOptions) and options.uses_reader(spec)

    @property
    def groups(self) -> int:
        """The number of separate policies. Neighbouring agents share one."""
        return 1 if self.options.share_weights else self.spec.num_agents

    def build(self) -> None:
        policy = stack([self.build_policy() for _ in range(self.groups)])
        assert isinstance(policy, PolicyNetwork)
        initialize(policy, self.rng)
        self.networks["actor"] = policy
        self.collector = Collector(
            policy,
            self.build_exploration(),
            self.build_buffer(policy.memory_size),
            spec=self.spec,
            num_envs=self.num_envs,
            device=self.device,
            dtype=self.options.compute_type(self.device),
        )
        self.update = self.update_type(
            self.options,
            self.spec,
            self.networks,
            self.collector.buffer,
            num_envs=self.num_envs,
            rng=self.rng,
            device=self.device,
        )

    def build_policy(self) -> PolicyNetwork:
        """Makes the policy network of one group of agents."""
        options = self.options
        inputs = observation_layout(self.spec, ids=options.agent_ids)
        encoder = self.build_encoder(width(inputs))
        features = _output_size(encoder, inputs)
        memory = None
        if isinstance(options, PolicyOptions) and options.recurrent:
            memory = GRU(features, options.hidden[-1])
            features = memory.size
        head = self.build_head(features)
        if hasattr(head, "reads_entities") and not hasattr(encoder, "encode"):
            raise InvalidArgumentError("algorithm.point_at needs the built-in encoder")
        grouping = Grouping(self.spec.num_agents, self.groups, options.agent_ids)
        return PolicyNetwork(grouping, encoder, memory, head)

    def build_encoder(self, size: int) -> nn.Module:
        """Makes a module from [rows, size] to [rows, features].

        A row is an observation, followed by the agent's one-hot id if `agent_ids` is set.
        """
        options = self.options
        inputs, widths = observation_layout(self.spec, ids=options.agent_ids), options.hidden
        if isinstance(options, PolicyOptions):
            widths = widths[:-1] if options.recurrent else widths
            if (space := packed_space(self.spec)) is not None:
                ids = self.spec.num_agents if options.agent_ids else 0
                return ReaderEncoder(
                    space, options.make_reader, widths, options.activation, ids=ids
                )
            if options.attend:
                return AttentionEncoder(
                    inputs, options.attend, options.entity_width, widths, options.activation
                )
        return hidden_layers(inputs, widths, options.activation)

    def build_head(self, features: Size) -> nn.Module:
        """Makes the policy's last layer."""
        options, spec = self.options, self.spec
        if isinstance(options, PolicyOptions) and options.point_at:
            part = next(part for part in spec.observation_parts if part.name == options.point_at)
            return PointerHead(features, spec.num_choices, part, options.entity_width)
        if targets := aimed_set(spec):
            return TargetHead(features, spec, targets)
        return Linear(features, action_layout(spec), HEAD_GAIN)

    @abc.abstractmethod
    def build_exploration(self) -> Exploration:
        """Makes the strategy that turns the policy's outputs into actions."""

    @abc.abstractmethod
    def build_buffer(self, memory_size: int) -> Buffer:
        """Makes the rollout or the replay, for a policy that remembers this many numbers."""

    def act(self, step: Step) -> Array:
        return self.collector.act(step)

    def steps_ahead(self) -> int:
        # Acting ahead would pass by a subclass's own way to act or to learn.
        kind = type(self)
        if kind.act is not ComposedAlgorithm.act or kind.learn is not ComposedAlgorithm.learn:
            return 0
        return self.collector.buffer.steps_ahead()

    def act_ahead(self, step: Step, steps: int, copies: slice) -> Array:
        return self.collector.act_ahead(step, steps, copies)

    def learn(self, step: Step, steps: int) -> dict[str, float]:
        rewards = self.update.rewards(self.collector.transition_to(step))
        self.collector.record(step, self.options.reward_scale * rewards, steps)
        # The tasks of a mixture learn together, once the last of them has had its step.
        if self.update is not self.update.tasks[-1]:
            return {}
        self.update.learn(steps)
        logged: dict[str, float] = self.update.take_log()
        return logged

    def policy(self, rng: np.random.Generator | None) -> Policy:
        return self.collector.evaluation_policy(rng)

    def adopt(self, source: Algorithm[Any]) -> None:
        super().adopt(source)
        self.update.start()

    def load_policy_state(self, state: Mapping[str, Any]) -> None:
        super().load_policy_state(state)
        self.update.start()

    def train_networks_of(self, owner: "ComposedAlgorithm[Any]") -> None:
        """Gives up its own weights for those of `owner`, whose shapes have room for its own."""
        for name, network in self.networks.items():
            try:
                tie_weights(owner.networks[name], network)
            except ValueError as error:
                raise PreconditionError(f"in the network {name!r}, {error}") from None
        self.update.start()
        self.update.owner = owner.update
        self.update.optimizer = owner.update.optimizer

    def _check_registered(self) -> None:
        """Refuses trainable weights outside `networks`, which would be neither trained nor kept."""
        registered = set(self.networks.parameters())
        for owner in (self, self.update):
            for name, value in vars(owner).items():
                weights = value.parameters() if isinstance(value, nn.Module) else [value]
                if any(_is_trainable(each) and each not in registered for each in weights):
                    raise InvalidArgumentError(
                        f"{type(owner).__name__}.{name} would never be trained: put it in a module "
                        f"of self.networks, as in self.networks[{name!r}] = ..."
                    )


def _is_trainable(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def _output_size(encoder: nn.Module, inputs: Layout) -> Size:
    """Returns what an encoder puts out. Without hidden layers that is a layout of named parts."""
    if isinstance(encoder, nn.Sequential) and not len(encoder):
        return inputs
    if isinstance(encoder, AttentionEncoder | ReaderEncoder):
        layers = list(linear_layers(encoder.layers).values())
        return layers[-1].out_features if layers else encoder.pooled
    return int(frozen_copy(encoder)(torch.zeros(2, width(inputs))).shape[-1])
