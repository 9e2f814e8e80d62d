"""The core that IGE and MADDPG share: deterministic actors, noise, replay and target networks."""

import abc
import copy
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from coplay.steps import Step
from coplay.tensors import Array
from coplay_learner.affine import Activation
from coplay_learner.algorithms.base import Algorithm, Policy
from coplay_learner.distributions import own_parts, to_bounds
from coplay_learner.layouts import Layout, action_layout, observation_layout
from coplay_learner.networks import StackedMLP, by_agent, by_group, with_ids
from coplay_learner.optimizer import Adam, follow
from coplay_learner.options import NetworkOptions
from coplay_learner.replay import Batch, Replay


class OffPolicyOptions(NetworkOptions):
    activation: Activation = "relu"
    """The hidden layers' activation: "tanh" or "relu"."""
    share_weights: bool = True
    """Whether all agents use the same networks, or each its own."""
    tau: float = Field(0.01, gt=0, le=1)
    """How far target networks move at each update."""
    n_steps: int = Field(5, ge=1, le=1000)
    """The steps of real reward in a target."""
    batch_size: int = Field(128, ge=1, le=1_000_000)
    """The transitions in an update."""
    updates: int = Field(1, ge=1)
    """The updates after each step of all the copies."""
    replay_size: int = Field(100_000, ge=1, le=10**10)
    """The rows of replay: one for each step, and one for each ending."""
    warmup_steps: int = Field(10_000, ge=0)
    """The steps of uniformly random actions before learning starts."""
    noise: float = Field(0.3, ge=0, le=10)
    """The deviation of exploration noise, where the bounds are -1 and 1."""
    noise_correlation: float = Field(0.0, ge=0, lt=1)
    """The correlation of that noise between one step and the next."""
    saturation_penalty: float = Field(1e-3, ge=0)
    """The weight of the actors' squared outputs before tanh, which keeps their gradient alive."""


OffPolicyOptionsT = TypeVar("OffPolicyOptionsT", bound=OffPolicyOptions)


class OffPolicy(Algorithm[OffPolicyOptionsT], Generic[OffPolicyOptionsT]):
    """A subclass supplies the critics: how they learn, and how they score the actors."""

    action_kinds = ("bounded continuous",)
    saved: ClassVar[tuple[str, ...]] = ("replay", "optimizers", "_targets", "_noise", "_steps")

    def build(self) -> None:
        options, spec, device = self.options, self.spec, self.device
        self.members = 1 if options.share_weights else spec.num_agents
        self.seen = observation_layout(spec, ids=options.agent_ids)
        self.played = action_layout(spec)
        self.optimizers: dict[str, Adam] = {}
        self._targets = torch.nn.ModuleDict()
        self.actor = self.add_network("actor", self.seen, self.played, output_gain=0.01)
        self.add_optimizer("actor")
        self.replay = Replay(spec, self.num_envs, options.replay_size, device)
        self._noise = self.rng.standard_normal((self.num_envs, spec.num_agents, spec.action_size))
        self._steps = 0
        self._own_parts = self.tensor(own_parts(spec))
        self.add_critics()

    @abc.abstractmethod
    def add_critics(self) -> None:
        """Adds the subclass's networks and optimisers."""

    @abc.abstractmethod
    def train_critics(self, batch: Batch, next_action: Tensor) -> dict[str, Tensor]:
        """One gradient step, given the target actors' [M, N, D] actions. Returns the losses."""

    @abc.abstractmethod
    def score(self, batch: Batch, action: Tensor) -> Tensor:
        """What the actors ascend, for their current [M, N, D] actions."""

    def add_network(
        self,
        name: str,
        inputs: Layout,
        outputs: int | Layout,
        *,
        members: int = 0,
        output_gain: float = 0.1,
    ) -> StackedMLP:
        """A network with a target copy. By default there is one for each agent, unless shared."""
        network = StackedMLP(
            members or self.members,
            [inputs, *self.options.hidden, outputs],
            self.rng,
            activation=self.options.activation,
            output_gain=output_gain,
        ).to(self.device)
        self.networks[name] = network
        self._targets[name] = copy.deepcopy(network).requires_grad_(False)
        return network

    def adopt(self, source: Algorithm[Any]) -> None:
        super().adopt(source)
        self._targets.load_state_dict(self.networks.state_dict())

    def add_optimizer(self, *names: str) -> None:
        """One for these networks together, under the first one's name."""
        networks = [self.network(name) for name in names]
        options = self.options
        self.optimizers[names[0]] = Adam(networks, options.learning_rate, options.max_grad_norm)

    def network(self, name: str, *, target: bool = False) -> StackedMLP:
        network = (self._targets if target else self.networks)[name]
        assert isinstance(network, StackedMLP)
        return network

    def each_agent(
        self,
        name: str,
        observation: Tensor,
        *inputs: Tensor,
        target: bool = False,
        frozen: bool = False,
    ) -> Tensor:
        """Runs each agent's network on its own row of [M, N, ...] tensors."""
        seen = with_ids(observation) if self.options.agent_ids else observation
        rows = torch.cat([seen, *inputs], dim=-1) if inputs else seen
        output = self.network(name, target=target)(by_group(rows, self.members), frozen=frozen)
        return by_agent(output, self.spec.num_agents)

    def act(self, step: Step) -> Array:
        if self._steps < self.options.warmup_steps:
            action = self.rng.uniform(-1, 1, self._noise.shape)
        else:
            action = self._greedy(step) + self.options.noise * self._noise
        clipped = self.tensor(action.clip(-1, 1).astype(np.float32))
        played = self._counted(clipped, self.tensor(step.alive)).cpu().numpy()
        self.remember_decision(step, played)
        return to_bounds(played, self.spec)

    def remember_decision(self, step: Step, action: Array) -> None:
        self.replay.add_decision(step, action)

    def rewards(self, step: Step) -> Array:
        """[B, N]: what is stored in replay."""
        return self.options.reward_scale * step.reward

    def learn(self, step: Step, steps: int) -> dict[str, float]:
        options, self._steps = self.options, steps
        self.replay.add_outcome(step, self.rewards(step))
        kept = options.noise_correlation * ~(step.ended | step.lost)[:, None, None]
        fresh = self.rng.standard_normal(self._noise.shape)
        self._noise = kept * self._noise + np.sqrt(1 - kept**2) * fresh
        if steps < options.warmup_steps:
            return {}
        for optimizer in self.optimizers.values():
            optimizer.rate = options.rate_at(steps)
        losses: dict[str, Tensor] = {}
        for _ in range(options.updates):
            batch = self.replay.sample(options.batch_size, options.n_steps, options.gamma, self.rng)
            if batch is not None:
                losses = self.update(batch)
        return {name: loss.item() for name, loss in losses.items()}

    def update(self, batch: Batch) -> dict[str, Tensor]:
        """Critics, then actors, then targets."""
        losses = self.train_critics(batch, self.target_action(batch))
        losses["actor"] = self.actor_loss(batch)
        self.optimizers["actor"].descend(losses["actor"])
        follow(self._targets, self.networks, self.options.tau)
        return losses

    def target_action(self, batch: Batch) -> Tensor:
        raw = self.each_agent("actor", batch.next_observation, target=True)
        return self._counted(raw.tanh(), batch.next_alive)

    def actor_loss(self, batch: Batch) -> Tensor:
        raw = self._counted(self.each_agent("actor", batch.observation), batch.alive)
        return self.options.saturation_penalty * raw.square().mean() - self.score(batch, raw.tanh())

    def policy(self, rng: np.random.Generator | None) -> Policy:
        def play(step: Step) -> Array:
            action = self._greedy(step)
            if rng is not None:
                action = action + self.options.noise * rng.standard_normal(action.shape)
            return to_bounds(action, self.spec)

        return play

    @torch.no_grad()
    def _greedy(self, step: Step) -> Array:
        return self.each_agent("actor", self.tensor(step.observation)).tanh().cpu().numpy()

    def _counted(self, action: Tensor, alive: Tensor) -> Tensor:
        """Zeros in place of padding, and of the actions of agents that are not alive."""
        return action * (alive.unsqueeze(-1) & self._own_parts)
