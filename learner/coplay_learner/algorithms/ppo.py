"""PPO (Schulman et al., 2017), as MAPPO (Yu et al., 2022) and as IPPO (de Witt et al., 2020).

The options come first, then the equations under the numbers that they have in the PPO paper, and
then `PPOUpdate.learn`, which is its algorithm 1. A rollout has T steps of B copies of N agents.
"""

import math
from collections.abc import Iterator
from typing import Any, ClassVar, Generic, Literal, TypeVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from coplay.specs import Spec
from coplay.tensors import Array
from coplay.validation import Options
from coplay_learner.algorithms.base import Algorithm
from coplay_learner.algorithms.composed import ComposedAlgorithm
from coplay_learner.algorithms.options import PolicyOptions
from coplay_learner.algorithms.update import Losses, Update
from coplay_learner.data.collector import Transition
from coplay_learner.data.exploration import Exploration, Sampling
from coplay_learner.data.rollout import Rollout
from coplay_learner.data.samples import Estimates, Samples, weighted_mean
from coplay_learner.distributed import min_over_workers, sum_over_workers, worker_count
from coplay_learner.nn.heads import GaussianHead
from coplay_learner.nn.layers import Linear, Size, perceptron
from coplay_learner.nn.layouts import (
    action_layout,
    each,
    observation_layout,
    state_layout,
    state_sets,
)
from coplay_learner.nn.memory import History
from coplay_learner.nn.normalizers import ValueNormalizer
from coplay_learner.nn.optimizer import frozen_copy
from coplay_learner.nn.packing import packed_space
from coplay_learner.nn.policies import PolicyNetwork, as_input, autocast
from coplay_learner.nn.readers import ReaderEncoder
from coplay_learner.nn.sets import SetCritic


class OnPolicyOptions(PolicyOptions):
    """The options of PPO and its relatives."""

    rollout_steps: int = Field(32, ge=1, le=1_000_000)
    """The steps that each copy plays between updates, which make one rollout."""
    epochs: int = Field(4, ge=1)
    """The passes that an update makes over its rollout."""
    minibatch_size: int = Field(2048, ge=1)
    """The most agent-steps in a gradient step, over all tasks and workers."""
    gae_lambda: float = Field(0.95, ge=0, le=1)
    """The lambda of generalised advantage estimation. At 0 an advantage looks one step ahead, and
    at 1 to the end of the rollout."""
    entropy: float = Field(0.01, ge=0)
    """The weight of the entropy bonus, which keeps the policy exploring."""
    log_barrier: float = Field(0.0, ge=0)
    """The weight of a penalty, the mean of -log p over an agent's legal choices, which keeps rare
    actions in play where the entropy bonus lets them die out. Continuous actions ignore it."""
    decay_entropy: bool = False
    """Whether `entropy` and `log_barrier` fall in step with the learning rate, so that the policy
    ends up sure of its actions."""
    initial_std: float = Field(0.6, gt=0)
    """The first standard deviation of continuous actions, where their bounds are -1 and 1."""
    saturation_penalty: float = Field(0.0, ge=0)
    """The weight of a penalty on the squared mean of continuous actions. Once a mean is past a
    bound, nothing else brings it back."""
    sharing: float = Field(0.0, ge=0, le=1)
    """The weight w of shared rewards. An agent trains on (1 - w) times its own reward, plus w times
    the mean of its team or, in grouped PPO, of its group."""
    normalize_advantages: bool = True
    """Whether each rollout's advantages are scaled to a mean of 0 and a standard deviation of 1."""
    bootstrap_time_limits: bool = True
    """Whether a truncated episode is worth what the critic expects would have followed. Set it to
    false where running out of time is a loss, and the critic sees the clock."""

    @property
    def sequence_steps(self) -> int:
        """The steps that a minibatch keeps together. A recurrent policy needs the whole rollout."""
        return self.rollout_steps if self.recurrent else 1


class PPOOptions(OnPolicyOptions):
    """The options of MAPPO and IPPO."""

    clip: float = Field(0.2, gt=0)
    """How far the ratio of an action's new probability to its old one may move from 1."""
    critic: Literal["agent", "copy"] = "agent"
    """The critic runs for each "agent" or, much more cheaply, once for each "copy", on the state
    alone and with weights that all agents share. In IPPO, and in a game without a state, it always
    runs for each agent."""
    normalize_values: bool = False
    """Whether the critic predicts returns in units of their running mean and standard deviation, so
    that `reward_scale` needs no tuning."""


PPOOptionsT = TypeVar("PPOOptionsT", bound=PPOOptions)


def td_errors(
    reward: Array, value: Array, next_value: Array, terminated: Array, gamma: float
) -> Array:
    """Returns equation 12, delta_t = r_t + gamma V(s_t+1) - V(s_t), as [T, B, N].

    `next_value` is that of the state that followed in the same episode. Where the [T, B] mask
    `terminated` is true, nothing followed, and it counts as 0.
    """
    return np.asarray(reward + gamma * np.where(terminated[..., None], 0, next_value) - value)


def generalized_advantages(errors: Array, cut: Array, gamma: float, lam: float) -> Array:
    """Returns equation 11, A_t = delta_t + (gamma lam) delta_t+1 + ..., as [T, B, N].

    The sum stops where the [T, B] mask `cut` says that the next step is in another episode.
    """
    advantage = errors.copy()
    carry = (gamma * lam * ~cut[..., None]).astype(errors.dtype)
    for t in reversed(range(len(errors) - 1)):
        advantage[t] += carry[t] * advantage[t + 1]
    return advantage


def normalized(advantage: Tensor, acted: Tensor, *, alone: bool) -> Tensor:
    """Gives each group's advantages a mean of 0 and a deviation of 1, over the rows that acted.

    Those are the rows of all workers, unless this one is `alone` with its task.
    """
    values = advantage.double()
    sums = torch.stack([acted, acted * values, acted * values.square()]).sum(-1, keepdim=True)
    count, total, squares = sums if alone else sum_over_workers(sums)
    mean = total / count.clamp(min=1)
    variance = (squares / count.clamp(min=1) - mean.square()).clamp(min=0)
    scaled: Tensor = (values - mean) / (variance.sqrt() + 1e-8)
    return scaled.float()


def probability_ratio(log_prob: Tensor, old_log_prob: Tensor, acted: Tensor) -> Tensor:
    """Returns r_t = pi(a_t | s_t) / pi_old(a_t | s_t), of equation 6.

    It is 1 in the rows that did not act, where it could otherwise overflow.
    """
    return ((log_prob - old_log_prob) * acted).exp()


def clipped_objective(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """Returns equation 7, min(r_t A_t, clip(r_t, 1 - epsilon, 1 + epsilon) A_t), for each row."""
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def squared_error(value: Tensor, target: Tensor, valid: Tensor) -> Tensor:
    """Returns c_1 L_VF of equation 9: the mean of (V(s_t) - V_target)^2, where c_1 is a half."""
    return 0.5 * weighted_mean((value - target).square(), valid)


def approximate_kl(ratio: Tensor, acted: Tensor) -> Tensor:
    """Estimates KL(pi_old || pi) as the mean of r - 1 - log r, which is never negative."""
    return weighted_mean(ratio - 1 - ratio.clamp(min=1e-30).log(), acted)


def clip_fraction(ratio: Tensor, acted: Tensor, clip: float) -> Tensor:
    """Returns the share of the rows whose ratio is outside the range of equation 7."""
    return weighted_mean((ratio - 1).abs() > clip, acted)


def explained_variance(value: Array, target: Array) -> float:
    """Returns 1 - Var(V_target - V) / Var(V_target): 1 for a perfect critic, 0 for a constant."""
    variance = float(target.var())
    return 1 - float((target - value).var()) / variance if variance else 0.0


class PPOUpdate(Update[PPOOptionsT], Generic[PPOOptionsT]):
    """Learns from each full rollout, with a critic that gives each agent a state value.

    An agent's return runs to the end of its copy's episode, not to its own death, so that what
    the team earns afterwards credits its earlier actions.
    """

    buffer: Rollout
    sees_state: ClassVar[bool] = True
    """Whether the critic's input includes the state."""
    critic_per_copy = False
    """Whether the critic runs once for each copy, on the state alone."""
    normalizer: ValueNormalizer | None = None
    teacher: PolicyNetwork | None = None

    def learn(self, steps: int) -> None:
        """Once the rollout is full, computes its advantages, and optimises the losses on it."""
        if not self.buffer.is_full:
            return
        self.optimizer.anneal(steps)
        for task in self.tasks:
            task.buffer.clear()
            if self.options.decay_entropy:
                task._weigh_exploration(self.optimizer.learning_rate / self.options.learning_rate)
        self.train_on([task.samples() for task in self.tasks])

    # Values and advantages.

    @torch.no_grad()
    def samples(self) -> Samples:
        """Turns the rollout into rows, with their advantages and the critic's targets."""
        rollout = self.buffer
        observation, critic_input = self.inputs(rollout.flat("observation"), rollout.flat("state"))
        with autocast(self.dtype, self.device):
            estimates = self.estimate(observation, critic_input)
        valid = rollout.valid()
        samples = Samples(
            observation=observation,
            critic_input=critic_input,
            mask=self.rows(rollout.flat("mask")),
            action=self.rows(rollout.flat("action")),
            log_prob=self.rows(rollout.flat("log_prob")),
            reward=self.rows(rollout.flat("reward")),
            advantage=self.rows(np.concatenate(self.advantages(estimates))).float(),
            target=self.rows(np.concatenate(estimates.target)),
            acted=self.rows(rollout.chose() & valid).float(),
            valid=self.rows(valid).float(),
        )
        if self.options.recurrent:
            memory = self.rows(rollout.flat("memory")).to(self.dtype)
            samples = samples._replace(memory=memory, follows=self.rows(rollout.follows()))
        if self.teacher is not None:
            outputs, _ = self.teacher(
                self.grouping.inputs(self.tensor(rollout.flat("observation")))
            )
            taught = self.teacher.distribution(outputs, samples.mask)
            samples = samples._replace(teacher=taught.parameters().contiguous())
        return samples

    def estimate(self, observation: Tensor, critic_input: Tensor) -> Estimates:
        """Runs the critic over the rollout, whose rows of inputs are given."""
        rollout, reward = self.buffer, self.buffer.arrays["reward"]
        value = self.values(critic_input).reshape(reward.shape)
        next_value = rollout.next_values(value, lambda: self.values(self.inputs_after_edges()[1]))
        advantage = self.lambda_advantages(reward, value, next_value)
        target = advantage + value
        self.log("explained_variance", explained_variance(value, target))
        return Estimates(reward, value, advantage, target)

    def values(self, critic_input: Tensor) -> Array:
        """Returns V(s) as [B, N], given the critic's rows."""
        values = self.critic_outputs(critic_input).detach()
        if self.normalizer is not None:
            values = self.normalizer.denormalize(values)
        return self.grouping.to_array(values)

    def lambda_advantages(self, reward: Array, value: Array, next_value: Array) -> Array:
        """Applies equations 12 and 11 within each episode of the rollout."""
        rollout, gamma = self.buffer, self.options.gamma
        over = rollout.arrays["terminated"]
        if not self.options.bootstrap_time_limits:
            over = over | rollout.arrays["truncated"]
        errors = td_errors(reward, value, next_value, over, gamma)
        return generalized_advantages(errors, rollout.cut(), gamma, self.options.gae_lambda)

    def advantages(self, estimates: Estimates) -> Array:
        """Returns the [T, B, N] advantages that the policy learns from."""
        return estimates.advantage

    # Epochs and gradient steps.

    def train_on(self, samples: list[Samples]) -> None:
        """Takes a gradient step for each minibatch of each epoch, given each task's samples."""
        if self.normalizer is not None:
            self._update_normalizer(self.normalizer, samples)
        if self.options.normalize_advantages:
            alone = self.has_whole_task
            samples = [
                own._replace(advantage=normalized(own.advantage, own.acted, alone=alone))
                for own in samples
            ]
        for _ in range(self.options.epochs):
            for minibatch in self.minibatches(samples):
                for task, batch in zip(self.tasks, minibatch, strict=True):
                    task.backward(task.losses, batch)
                self.optimizer.step()
        for task in self.tasks:
            task._log_ratios()

    def minibatches(self, samples: list[Samples]) -> Iterator[tuple[Samples, ...]]:
        """Shuffles the samples for one epoch. Each minibatch has a like part of every task's."""
        steps = self.options.sequence_steps
        teams = [task.rows_together for task in self.tasks]
        rows = [own.acted.shape[-1] for own in samples]
        wanted = math.ceil(sum(rows) * worker_count() / self.options.minibatch_size)
        possible = min(own // (steps * team) for own, team in zip(rows, teams, strict=True))
        # Every worker must take as many gradient steps, even if it has other rows.
        count = min_over_workers(min(wanted, possible))
        by_task = [
            own.shuffled(count, self.rng, steps=steps, team=team)
            for own, team in zip(samples, teams, strict=True)
        ]
        return zip(*by_task, strict=True)

    # Losses.

    def losses(self, batch: Samples) -> Losses:
        """Returns the terms of equation 9, whose sum under `loss_weights` is minimised.

        Each is a mean over the batch's rows, so a large team weighs no more than a small one.
        """
        choices = batch.choices(self.options.sequence_steps)
        return {**self.policy_losses(choices), "value": self.value_loss(batch)}

    def policy_losses(self, batch: Samples) -> Losses:
        """Returns -L_CLIP and the entropy S, and any barrier or distance from a teacher."""
        options, acted = self.options, batch.acted
        history = None
        if batch.memory is not None:
            history = History(batch.memory, batch.follows, options.rollout_steps)
        outputs, _ = self.policy(batch.observation, history)
        distribution: Any = self.policy.distribution(outputs, batch.mask)

        ratio = probability_ratio(distribution.log_prob(batch.action), batch.log_prob, acted)
        self._ratios.append((ratio.detach(), acted))
        objective = self.objective(ratio, batch.advantage)
        if self.spec.action_size and options.saturation_penalty:
            means = outputs[..., self.spec.num_choices :]
            objective = objective - options.saturation_penalty * means.square().sum(-1)
        losses = {
            "policy": -weighted_mean(objective, acted),
            "entropy": weighted_mean(distribution.entropy(), acted),
        }
        if self.spec.num_choices and options.log_barrier:
            losses["barrier"] = weighted_mean(distribution.barrier(), acted)
        if batch.teacher is not None:
            teacher = distribution.with_parameters(batch.teacher, batch.mask)
            losses["distillation"] = weighted_mean(teacher.divergence(distribution), acted)
        return losses

    def objective(self, ratio: Tensor, advantage: Tensor) -> Tensor:
        """Returns what each row ascends."""
        return clipped_objective(ratio, advantage, self.options.clip)

    def value_loss(self, batch: Samples) -> Tensor:
        """Returns the critic's loss."""
        target = batch.target
        if self.normalizer is not None:
            target = self.normalizer.normalize(target)
        return squared_error(self.critic_outputs(batch.critic_input), target, batch.valid)

    def rewards(self, transition: Transition) -> Array:
        """Mixes the team's mean reward into each agent's own, as far as `sharing` says."""
        reward, share = transition.after.reward, self.options.sharing
        if not share:
            return reward
        return np.asarray((1 - share) * reward + share * reward.mean(1, keepdims=True))

    def distil(self, teacher: PolicyNetwork, weight: float) -> None:
        """From now on, adds the loss KL(teacher || policy)."""
        self.teacher = frozen_copy(teacher)
        self.loss_weights["distillation"] = weight

    # The critic, and what it reads.

    def build(self) -> None:
        self._ratios: list[tuple[Tensor, Tensor]] = []
        self._weigh_exploration(1.0)
        self.add_critic()

    def add_critic(self) -> None:
        """Registers the critic, and any normaliser of its values."""
        has_state = self.sees_state and self.spec.state_size > 0
        self.critic_per_copy = has_state and self.options.critic == "copy"
        self.add_network("critic", self.build_critic, shared=self.critic_per_copy)
        if self.options.normalize_values:
            self.normalizer = self.networks["value_normalizer"] = ValueNormalizer()

    def build_critic(self) -> nn.Module:
        """Makes the critic of one group of agents."""
        options, spec = self.options, self.spec
        hidden, activation = options.hidden, options.activation
        sets = state_sets(spec) if self.sees_state else []
        if self.critic_per_copy and sets:
            return SetCritic(state_layout(spec), sets, hidden, activation)
        if self.critic_per_copy:
            outputs = each("values", spec.num_agents)
            return perceptron(state_layout(spec), hidden, outputs, activation)
        if (space := packed_space(spec)) is not None:
            encoder = ReaderEncoder(
                space,
                options.make_reader,
                hidden,
                activation,
                ids=spec.num_agents if options.agent_ids else 0,
                state_size=spec.state_size if self.sees_state else 0,
            )
            return nn.Sequential(encoder, Linear(hidden[-1] if hidden else encoder.pooled, 1, 1.0))
        inputs = observation_layout(spec, ids=options.agent_ids)
        if self.sees_state:
            inputs += state_layout(spec)
        if sets:
            return SetCritic(inputs, sets, hidden, activation)
        return perceptron(inputs, hidden, 1, activation)

    @property
    def rows_together(self) -> int:
        """The neighbouring rows that a minibatch keeps together, as the critic needs them all."""
        return self.grouping.agents // self.grouping.groups if self.critic_per_copy else 1

    def critic_outputs(self, critic_input: Tensor) -> Tensor:
        """Returns the critic's output for each agent's row."""
        outputs: Tensor = self.networks["critic"](critic_input).float()
        if self.critic_per_copy:
            return self.grouping.to_rows(outputs.expand(-1, self.grouping.agents))
        return outputs.squeeze(-1)

    def inputs(self, observation: Array, state: Array) -> tuple[Tensor, Tensor]:
        """Returns the policy's rows and the critic's, for [B, N, O] observations, [B, S] states."""
        rows = self.grouping.inputs(as_input(self.tensor(observation), self.dtype))
        if self.critic_per_copy:
            return rows, self.tensor(state).to(self.dtype)
        if not self.sees_state or not self.spec.state_size:
            return rows, rows
        if rows.dtype == torch.uint8:
            state = state.view(np.uint8)  # Packed rows hold the state's bytes.
        states = self.grouping.for_each_agent(as_input(self.tensor(state), self.dtype))
        return rows, torch.cat([rows, self.grouping.to_rows(states)], dim=-1)

    def inputs_after_edges(self) -> tuple[Tensor, Tensor]:
        """Returns the `inputs` of the steps that the rollout keeps only to bootstrap from."""
        return self.inputs(self.buffer.after_edges("observation"), self.buffer.after_edges("state"))

    def _log_ratios(self) -> None:
        """Logs how far the policy was from the one that played, over all gradient steps."""
        if not self._ratios:
            return  # A subclass's `losses` may have no ratio.
        ratio, acted = (torch.cat(each, -1) for each in zip(*self._ratios, strict=True))
        self._ratios.clear()
        self.log("approx_kl", approximate_kl(ratio, acted))
        if clip := getattr(self.options, "clip", 0):
            self.log("clip_fraction", clip_fraction(ratio, acted, clip))

    def _weigh_exploration(self, share: float) -> None:
        """Sets -c_2 of equation 9, and the weight of the barrier."""
        self.loss_weights["entropy"] = -share * self.options.entropy
        self.loss_weights["barrier"] = share * self.options.log_barrier

    def _update_normalizer(self, normalizer: ValueNormalizer, samples: list[Samples]) -> None:
        """Each task's targets count by its share, however many agents it has."""
        rows = sum(own.valid.numel() for own in samples)
        weights = [
            own.valid.ravel() * (task.share * rows / own.valid.numel())
            for task, own in zip(self.tasks, samples, strict=True)
        ]
        normalizer.update(torch.cat([own.target.ravel() for own in samples]), torch.cat(weights))


class PPO(ComposedAlgorithm[PPOOptionsT], Generic[PPOOptionsT]):
    """PPO with a central critic, which is also known as MAPPO."""

    options_type: ClassVar[type[Options]] = PPOOptions
    update_type: ClassVar[type[Update[Any]]] = PPOUpdate
    update: PPOUpdate[PPOOptionsT]
    action_kinds = (*Algorithm.action_kinds, "mixed discrete and continuous")
    takes_reader = True
    supports_workers = True

    @classmethod
    def check(cls, options: PPOOptionsT, spec: Spec) -> None:
        super().check(options, spec)
        if isinstance(options, PPOOptions) and options.critic == "copy":
            cls.require_state(options, spec, "algorithm.critic = 'copy'", "set it to 'agent'")

    def build_head(self, features: Size) -> nn.Module:
        spec = self.spec
        if not spec.action_size:
            return super().build_head(features)
        outputs = action_layout(spec)
        return GaussianHead(features, outputs, self.options.initial_std, spec.num_choices)

    def build_exploration(self) -> Exploration:
        return Sampling(self.spec, self.rng)

    def build_buffer(self, memory_size: int) -> Rollout:
        return Rollout(self.spec, self.num_envs, self.options.rollout_steps, memory_size)


class IPPOUpdate(PPOUpdate[PPOOptions]):
    """The critic sees only what the agent sees."""

    sees_state = False


class IPPO(PPO[PPOOptions]):
    """Independent PPO."""

    update_type = IPPOUpdate
