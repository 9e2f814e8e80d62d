"""What the on-policy actor-critics share: rollouts, epochs of minibatches, and distillation."""

import abc
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from coplay.tensors import Array
from coplay_learner.algorithms.composed import ComposedAlgorithm
from coplay_learner.algorithms.options import PolicyOptions
from coplay_learner.algorithms.update import Losses, Update
from coplay_learner.data import returns
from coplay_learner.data.collector import Transition
from coplay_learner.data.exploration import Exploration, Sampling
from coplay_learner.data.rollout import Rollout
from coplay_learner.data.samples import Estimates, Samples, weighted_mean
from coplay_learner.distributed import min_over_workers, sum_over_workers, worker_count
from coplay_learner.nn.distributions import Categorical, Mixed
from coplay_learner.nn.heads import GaussianHead, MixedHead
from coplay_learner.nn.layers import Size
from coplay_learner.nn.layouts import action_layout
from coplay_learner.nn.memory import History
from coplay_learner.nn.optimizer import frozen_copy
from coplay_learner.nn.packing import as_input
from coplay_learner.nn.policies import PolicyNetwork

_SHAPES = 16
"""How many sizes a minibatch can have, once its dead agents are dropped."""


class OnPolicyOptions(PolicyOptions):
    """The options of PPO and its relatives."""

    rollout_steps: int = Field(32, ge=1, le=1_000_000)
    """The steps of each copy between updates."""
    epochs: int = Field(4, ge=1)
    """The passes over a rollout."""
    minibatch_size: int = Field(2048, ge=1)
    """The most samples in a gradient step. A sample is one agent's step."""
    gae_lambda: float = Field(0.95, ge=0, le=1)
    """How far an advantage looks ahead: 0 for one step, 1 for the whole rollout."""
    entropy: float = Field(0.01, ge=0)
    """The weight of the entropy bonus."""
    log_barrier: float = Field(0.0, ge=0)
    """The weight of a penalty that keeps any legal choice from becoming very unlikely."""
    decay_entropy: bool = False
    """Whether the weights of the entropy and of that penalty fall with the learning rate."""
    initial_std: float = Field(0.6, gt=0)
    """The first noise of continuous actions, where the bounds are -1 and 1."""
    saturation_penalty: float = Field(0.0, ge=0)
    """The weight of the squared mean of continuous actions. Past a bound, nothing else acts."""
    sharing: float = Field(0.0, ge=0, le=1)
    """An agent trains on this share of its group's mean reward, and the rest of its own."""
    normalize_advantages: bool = True
    """Whether each rollout's advantages get mean 0 and deviation 1."""


OnPolicyOptionsT = TypeVar("OnPolicyOptionsT", bound=OnPolicyOptions)


def normalized(advantage: Tensor, weights: Tensor) -> Tensor:
    """Shifts and scales each group's advantages to a weighted mean of 0 and deviation of 1."""
    values = advantage.double()
    terms = torch.stack([weights, weights * values, weights * values.square()])
    count, total, squares = sum_over_workers(terms.sum(-1, keepdim=True))
    mean = total / count.clamp(min=1)
    variance = (squares / count.clamp(min=1) - mean.square()).clamp(min=0)
    scaled: Tensor = (values - mean) / (variance.sqrt() + 1e-8)
    return scaled.float()


class OnPolicyUpdate(Update[OnPolicyOptionsT], Generic[OnPolicyOptionsT]):
    """Learns from each full rollout. A subclass supplies the critic, and the policy's objective.

    An agent's return runs to the end of its copy's episode, not to its own death, so that what
    the team earns afterwards credits its earlier actions.
    """

    sees_state: ClassVar[bool] = True
    """Whether the critic's input includes the state."""
    whole_teams = False
    """Whether a minibatch keeps the agents of a copy together."""
    critic_per_copy = False
    """Whether the critic runs once for each copy, on the state alone. It needs `whole_teams`."""

    def build(self) -> None:
        self._weigh_exploration(1.0)
        self._teachers: list[tuple[PolicyNetwork, Array]] = []

    @abc.abstractmethod
    def estimate(self, rollout: Rollout, observation: Tensor, critic_input: Tensor) -> Estimates:
        """Runs the critic over a rollout, whose rows of inputs are also given."""

    @abc.abstractmethod
    def objective(self, ratio: Tensor, advantage: Tensor) -> Tensor:
        """Returns what each sample ascends, from its action's new probability over its old one."""

    @abc.abstractmethod
    def value_loss(self, batch: Samples) -> Tensor:
        """Returns the critic's loss."""

    def advantages(self, estimates: Estimates) -> Array:
        """Returns the [T, B, N] advantages that the policy learns from."""
        return estimates.advantage

    def rewards(self, transition: Transition) -> Array:
        reward, share = transition.after.reward, self.options.sharing
        if not share:
            return reward
        return np.asarray((1 - share) * reward + share * reward.mean(1, keepdims=True))

    def losses(self, batch: Samples) -> Losses:
        return {**self.policy_losses(self.choices_in(batch)), "value": self.value_loss(batch)}

    def policy_losses(self, batch: Samples) -> Losses:
        """Returns the policy's objective and entropy and, with teachers, its distance from them."""
        history = None
        if batch.memory is not None:
            history = History(batch.memory, batch.follows, self.options.rollout_steps)
        outputs, _ = self.policy(batch.observation, history)
        distribution = self.policy.distribution(outputs, batch.mask)
        # Rows that do not count are masked before exp, as their ratio could overflow.
        ratio = ((distribution.log_prob(batch.action) - batch.log_prob) * batch.acted).exp()
        objective = self.objective(ratio, batch.advantage)
        if self.spec.action_size and self.options.saturation_penalty:
            means = outputs[..., self.spec.num_choices :]
            objective = objective - self.options.saturation_penalty * means.square().sum(-1)
        losses = {
            "policy": -weighted_mean(objective, batch.acted),
            "entropy": weighted_mean(distribution.entropy(), batch.acted),
        }
        choices = distribution.discrete if isinstance(distribution, Mixed) else distribution
        if isinstance(choices, Categorical) and self.options.log_barrier:
            losses["barrier"] = weighted_mean(choices.barrier(), batch.acted)
        if batch.teacher is not None:
            teacher: Any = distribution.with_parameters(batch.teacher, batch.mask)
            losses["distillation"] = weighted_mean(teacher.divergence(distribution), batch.acted)
        return losses

    def learn(self, buffer: Rollout, steps: int) -> dict[str, float]:
        if buffer.filled < buffer.length:
            return {}
        buffer.filled = 0
        options, rate = self.options, self.options.rate_at(steps)
        self.optimizer.set_learning_rate(rate)
        if options.decay_entropy:
            self._weigh_exploration(rate / options.learning_rate)
        return self.train_on(self.samples(buffer))

    @torch.no_grad()
    def samples(self, rollout: Rollout) -> Samples:
        """Turns a full rollout into rows, with their advantages and the critic's targets."""
        observation = self.policy_input(rollout.flat("observation"))
        critic_input = self.critic_input(observation, rollout.flat("state"))
        with self.autocast():
            estimates = self.estimate(rollout, observation, critic_input)
        alive, mask = rollout.flat("alive"), rollout.flat("mask")
        dropped = returns.in_lost_episode(rollout.arrays["lost"], rollout.ended())
        valid = np.ones_like(alive) & ~dropped.reshape(-1, 1)
        chose = alive & mask.any(-1) if self.spec.masked else alive
        samples = Samples(
            observation=observation,
            critic_input=critic_input,
            mask=self.rows(mask),
            action=self.rows(rollout.flat("action")),
            log_prob=self.rows(rollout.flat("log_prob")),
            reward=self.rows(rollout.flat("reward")),
            advantage=self.rows(np.concatenate(self.advantages(estimates))).float(),
            target=self.rows(np.concatenate(estimates.target)),
            acted=self.rows(chose & valid).float(),
            valid=self.rows(valid).float(),
        )
        if self.options.recurrent:
            follows = np.ones_like(alive) & ~np.roll(rollout.cut(), 1, axis=0).reshape(-1, 1)
            samples = samples._replace(
                memory=self.rows(rollout.flat("memory")).to(self.dtype), follows=self.rows(follows)
            )
        if self._teachers:
            samples = samples._replace(teacher=self._ask_teachers(rollout))
        return samples

    def train_on(self, samples: Samples) -> dict[str, float]:
        """Takes a gradient step for each minibatch of each epoch. Returns the mean losses."""
        if self.options.normalize_advantages:
            samples = samples._replace(advantage=normalized(samples.advantage, samples.acted))
        logged = defaultdict(list)
        for batch in self.minibatches(samples, self.options.epochs):
            with self.autocast():
                losses = self.losses(batch)
            self.descend(losses)
            for name, loss in losses.items():
                logged[name].append(loss.detach().float().ravel())
        return {name: torch.cat(values).mean().item() for name, values in logged.items()}

    def distil(self, teachers: Sequence[PolicyNetwork], assigned: Array, weight: float) -> None:
        """Adds the loss KL(teacher || policy), where copy b has the teacher `assigned[b]`."""
        self.loss_weights["distillation"] = weight
        self._teachers = [
            (frozen_copy(teacher), np.tile(assigned == number, self.options.rollout_steps))
            for number, teacher in enumerate(teachers)
        ]

    def lambda_advantages(
        self, rollout: Rollout, reward: Array, value: Array, next_value: Array
    ) -> Array:
        """Returns generalised advantage estimates over the rollout's episodes, as [T, B, ...]."""
        terminated, options = rollout.arrays["terminated"], self.options
        return returns.advantages(
            reward, value, next_value, terminated, rollout.cut(), options.gamma, options.gae_lambda
        )

    def policy_input(self, observation: Array) -> Tensor:
        """Returns the policy's rows for [B, N, O] observations."""
        return self.grouping.inputs(as_input(self.tensor(observation), self.dtype))

    def critic_input(self, observation: Tensor, state: Array) -> Tensor:
        """Returns the critic's rows, given the policy's rows and the [B, S] states."""
        if not self.sees_state or not self.spec.state_size:
            return observation
        if self.critic_per_copy:
            return self.tensor(state).to(self.dtype)
        is_packed = observation.dtype == torch.uint8
        states = (
            self.tensor(state.view(np.uint8)) if is_packed else self.tensor(state).to(self.dtype)
        )
        repeated = self.grouping.to_rows(self.grouping.for_each_agent(states))
        return torch.cat([observation, repeated], dim=-1)

    def rows(self, values: Array) -> Tensor:
        """Turns a [B, N, ...] array into rows."""
        return self.grouping.to_rows(self.tensor(values))

    def by_agent(self, rows: Tensor) -> Array:
        """Turns rows into a [B, N, ...] array."""
        return self.grouping.to_agents(rows).float().cpu().numpy()

    def _weigh_exploration(self, share: float) -> None:
        self.loss_weights["entropy"] = -share * self.options.entropy
        self.loss_weights["barrier"] = share * self.options.log_barrier

    def choices_in(self, batch: Samples) -> Samples:
        """Drops the rows that the policy learns nothing from, such as those of dead agents.

        A sequence is dropped only as a whole. Stacked groups keep all their rows, as they must
        stay equally long. The count that is kept is rounded up, since in bfloat16 torch compiles
        a matrix product for each new shape, which takes longer than the product does.
        """
        if self.grouping.groups > 1:
            return batch
        steps = self.options.rollout_steps if self.options.recurrent else 1
        needed = batch.acted.reshape(steps, -1).amax(0).cpu().numpy() > 0
        block = math.ceil(len(needed) / _SHAPES)
        count = block * math.ceil(np.count_nonzero(needed) / block)
        if not 0 < count < len(needed):
            return batch
        kept = np.argsort(~needed, kind="stable")[:count]
        rows = np.arange(steps)[:, None] * len(needed) + kept
        return batch.without_critic_input().take(rows.ravel())

    def minibatches(self, samples: Samples, epochs: int) -> Iterator[Samples]:
        """Yields shuffled rows. A recurrent policy gets whole sequences, as long as the rollout."""
        options, count = self.options, samples.acted.shape[-1]
        steps = options.rollout_steps if options.recurrent else 1
        team = self.grouping.agents // self.grouping.groups if self.whole_teams else 1
        places = np.arange(count).reshape(steps, -1, team)
        units = places.shape[1]
        # Every worker must take as many gradient steps, even if it has other rows.
        wanted = math.ceil(count * worker_count() / options.minibatch_size)
        minibatches = min_over_workers(min(wanted, units))
        for _ in range(epochs):
            for chosen in np.array_split(self.rng.permutation(units), minibatches):
                rows = places[:, chosen].ravel()
                yield samples.take_teams(rows, team) if self.critic_per_copy else samples.take(rows)

    def _ask_teachers(self, rollout: Rollout) -> Tensor:
        """Returns the parameters of each row's teacher's distribution."""
        observation, mask = rollout.flat("observation"), rollout.flat("mask")
        size = self.spec.num_choices + 2 * self.spec.action_size
        parameters = np.empty((*observation.shape[:2], size), np.float32)
        for teacher, pupils in self._teachers:
            outputs, _ = teacher(self.grouping.inputs(self.tensor(observation[pupils])))
            distribution = teacher.distribution(outputs, self.rows(mask[pupils]))
            parameters[pupils] = self.by_agent(distribution.parameters())
        return self.rows(parameters)


class OnPolicy(ComposedAlgorithm[OnPolicyOptionsT], Generic[OnPolicyOptionsT]):
    """An algorithm that samples its actions, and learns from each rollout once."""

    update: OnPolicyUpdate[OnPolicyOptionsT]
    supports_workers = True

    def build_head(self, features: Size) -> nn.Module:
        spec, initial_std = self.spec, self.options.initial_std
        if not spec.action_size:
            return super().build_head(features)
        if spec.num_choices:
            return MixedHead(features, action_layout(spec), spec.num_choices, initial_std)
        return GaussianHead(features, action_layout(spec), initial_std)

    def build_exploration(self) -> Exploration:
        return Sampling(self.spec, self.rng)

    def build_buffer(self, memory_size: int) -> Rollout:
        return Rollout(self.spec, self.num_envs, self.options.rollout_steps, memory_size)

    @classmethod
    def can_distil(cls, options: OnPolicyOptionsT) -> bool:
        return not options.recurrent

    def distil(self, teachers: Sequence[nn.ModuleDict], assigned: Array, weight: float) -> None:
        policies: list[Any] = [networks["actor"] for networks in teachers]
        self.update.distil(policies, assigned, weight)
