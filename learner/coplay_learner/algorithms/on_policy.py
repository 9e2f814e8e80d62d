"""The core of the on-policy actor-critics: a stochastic actor, rollouts and distillation."""

import abc
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from coplay.steps import Step
from coplay.tensors import Array
from coplay_learner import returns
from coplay_learner.actors import Actor, ActorOptions, History
from coplay_learner.algorithms.acting import Acting
from coplay_learner.distributions import Categorical, Gaussian, own_parts, to_bounds
from coplay_learner.networks import Stacked, by_group
from coplay_learner.optimizer import Adam
from coplay_learner.rollout import Rollout
from coplay_learner.samples import Samples, weighted_mean


class OnPolicyOptions(ActorOptions):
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
    initial_std: float = Field(0.6, gt=0)
    """The first noise of continuous actions, where the bounds are -1 and 1."""
    saturation_penalty: float = Field(0.0, ge=0)
    """The weight of the squared mean of continuous actions. Past a bound, nothing else acts."""
    sharing: float = Field(0.0, ge=0, le=1)
    """w: an agent trains on (1 - w) times its own reward, plus w times its group's mean."""
    normalize_advantages: bool = True
    """Whether each rollout's advantages get mean 0 and deviation 1."""


OnPolicyOptionsT = TypeVar("OnPolicyOptionsT", bound=OnPolicyOptions)


class OnPolicy(Acting[OnPolicyOptionsT], Generic[OnPolicyOptionsT]):
    """A subclass supplies the critic, and the objective that the actor ascends.

    An agent's return runs to the end of its copy's episode, not to its own death, so that what
    the team earns afterwards credits its earlier actions.
    """

    saved: ClassVar[tuple[str, ...]] = ("optimizer", "rollout")
    sees_state: ClassVar[bool] = True
    whole_teams: ClassVar[bool] = False
    """Whether a minibatch keeps the agents of a copy together."""

    def build(self) -> None:
        super().build()
        options = self.options
        with torch.no_grad():
            self.actor.extra.fill_(np.log(options.initial_std))
        critics = self.build_critics()
        self.networks.update(critics)
        self.networks.to(self.device)
        networks = [self.actor, *critics.values()]
        self.optimizer = Adam(networks, options.learning_rate, options.max_grad_norm)
        self.rollout = Rollout(
            self.spec, self.num_envs, options.rollout_steps, self.actor.memory_size
        )
        self._teachers: list[tuple[Actor, Array]] = []
        self._distillation = 0.0

    @abc.abstractmethod
    def build_critics(self) -> dict[str, Stacked]: ...

    @abc.abstractmethod
    def estimate(
        self, flat: dict[str, Array], actor_input: Tensor, critic_input: Tensor
    ) -> tuple[Array, Array]:
        """The advantages and the critic's targets, each [T * B, N, ...], like the `flat` arrays."""

    @abc.abstractmethod
    def objective(self, ratio: Tensor, advantage: Tensor) -> Tensor:
        """Of each sample, from the ratio of its action's new probability to its old one."""

    @abc.abstractmethod
    def value_loss(self, batch: Samples) -> Tensor:
        """[groups, 1]."""

    @classmethod
    def can_distil(cls, options: OnPolicyOptionsT) -> bool:
        return not options.recurrent

    def distil(self, teachers: Sequence[nn.ModuleDict], assigned: Array, weight: float) -> None:
        self._distillation = weight
        for number, networks in enumerate(teachers):
            actor = networks["actor"]
            assert isinstance(actor, Actor)
            self._teachers.append((actor, np.tile(assigned == number, self.rollout.length)))

    @torch.no_grad()
    def act(self, step: Step) -> Array:
        mask, memory = self._mask(step), self.memory.copy()
        distribution = self.distribution(self.think(step, self.memory), self.grouped(mask))
        chosen = distribution.sample(self.rng)
        action, log_prob = self.array(chosen), self.array(distribution.log_prob(chosen))
        self.rollout.add_decision(step, mask=mask, action=action, log_prob=log_prob, memory=memory)
        return self._playable(action)

    def choose(self, output: Tensor, step: Step, rng: np.random.Generator | None) -> Array:
        distribution = self.distribution(output, self.grouped(self._mask(step)))
        chosen = distribution.mode() if rng is None else distribution.sample(rng)
        return self._playable(self.array(chosen))

    def learn(self, step: Step, steps: int) -> dict[str, float]:
        self.rollout.add_outcome(step, self.options.reward_scale * self.rewards(step))
        self.forget(step)
        if self.rollout.filled < self.rollout.length:
            return {}
        self.rollout.filled = 0
        self.optimizer.rate = self.options.rate_at(steps)
        return self.update(self.samples())

    def rewards(self, step: Step) -> Array:
        """[B, N]: what each agent trains on. Here its group is the whole team."""
        if not (weight := self.options.sharing):
            return step.reward
        return np.asarray((1 - weight) * step.reward + weight * step.reward.mean(1, keepdims=True))

    @torch.no_grad()
    def samples(self) -> Samples:
        """The full rollout, with its advantages."""
        arrays = self.rollout.arrays
        flat = {
            name: array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])
            for name, array in arrays.items()
        }
        actor_input = self.actor_input(flat["observation"])
        critic_input = self.critic_input(actor_input, flat["state"])
        advantage, target = self.estimate(flat, actor_input, critic_input)
        ended = arrays["terminated"] | arrays["truncated"]
        everyone = np.ones_like(flat["alive"])
        valid = everyone & ~returns.in_lost_episode(arrays["lost"], ended).reshape(-1, 1)
        rows = (flat["mask"], flat["action"], flat["log_prob"], advantage, target)
        weights = (self.grouped(mask).float() for mask in (flat["alive"] & valid, valid))
        samples = Samples(actor_input, critic_input, *map(self.grouped, rows), *weights)
        if self.options.recurrent:
            follows = everyone & ~np.roll(ended | arrays["lost"], 1, axis=0).reshape(-1, 1)
            samples = samples._replace(
                memory=self.grouped(flat["memory"]), follows=self.grouped(follows)
            )
        if self._teachers:
            samples = samples._replace(advice=self._advice(flat["observation"]))
        return samples

    def lambda_advantages(self, reward: Array, value: Array, next_value: Array) -> Array:
        """Over the rollout's own endings. All are [T, B, ...]."""
        arrays, options = self.rollout.arrays, self.options
        cut = arrays["terminated"] | arrays["truncated"] | arrays["lost"]
        endings = arrays["terminated"], cut
        return returns.advantages(
            reward, value, next_value, *endings, options.gamma, options.gae_lambda
        )

    def edges(self) -> Array:
        """[T, B]: where the rollout's next row is not what followed, yet its value counts."""
        edges = self.rollout.arrays["truncated"].copy()
        edges[-1] = True
        return edges

    def update(self, samples: Samples) -> dict[str, float]:
        options = self.options
        if options.normalize_advantages:
            centred = samples.advantage - weighted_mean(samples.advantage, samples.acted)
            deviation = weighted_mean(centred.square(), samples.acted).sqrt()
            samples = samples._replace(advantage=centred / (deviation + 1e-8))
        reports = []
        for batch in self._minibatches(samples):
            losses = self.losses(batch)
            total = losses["policy"] + losses["value"] - options.entropy * losses["entropy"]
            if "distillation" in losses:
                total = total + self._distillation * losses["distillation"]
            self.optimizer.descend(total.sum())
            reports += [loss.detach() for loss in losses.values()]
        means = torch.stack(reports).view(-1, len(losses), self.groups).mean((0, 2))
        return dict(zip(losses, means.tolist(), strict=True))

    def losses(self, batch: Samples) -> dict[str, Tensor]:
        """Each is [groups, 1]."""
        history = None
        if batch.memory is not None and batch.follows is not None:
            steps = (self.rollout.length, -1)
            history = History(batch.memory.unflatten(1, steps), batch.follows.unflatten(1, steps))
        distribution = self.distribution(self.actor(batch.actor_input, history)[0], batch.mask)
        # Masked before exp: the unconstrained ratio of a row that does not count could overflow.
        ratio = ((distribution.log_prob(batch.action) - batch.log_prob) * batch.acted).exp()
        objective = self.objective(ratio, batch.advantage)
        if isinstance(distribution, Gaussian) and (penalty := self.options.saturation_penalty):
            objective = objective - penalty * distribution.mode().square().sum(-1)
        losses = {
            "policy": -weighted_mean(objective, batch.acted),
            "value": self.value_loss(batch),
            "entropy": weighted_mean(distribution.entropy(), batch.acted),
        }
        if batch.advice is not None:
            losses["distillation"] = self.distillation_loss(batch, distribution)
        return losses

    def distillation_loss(self, batch: Samples, student: Categorical | Gaussian) -> Tensor:
        """KL(teacher || student), on the states that the student reached."""
        assert batch.advice is not None
        output, log_std = batch.advice.tensor_split([batch.mask.shape[-1]], -1)
        teacher: Any = self.distribution(output, batch.mask, log_std)
        return weighted_mean(teacher.divergence(student), batch.acted)

    def distribution(
        self, output: Tensor, mask: Tensor, log_std: Tensor | None = None
    ) -> Categorical | Gaussian:
        if self.spec.num_choices:
            return Categorical(output, mask)
        return Gaussian(output, self.actor.extra.unsqueeze(1) if log_std is None else log_std, mask)

    def critic_input(self, actor_input: Tensor, state: Array) -> Tensor:
        if not self.sees_state:
            return actor_input
        shared = self.tensor(state).unsqueeze(1).expand(-1, self.spec.num_agents, -1)
        return torch.cat([actor_input, by_group(shared, self.groups)], dim=-1)

    def _minibatches(self, samples: Samples) -> Iterator[Samples]:
        """A recurrent actor gets whole sequences, as long as the rollout."""
        options, count = self.options, samples.acted.shape[1]
        steps = self.rollout.length if options.recurrent else 1
        team = self.spec.num_agents // self.groups if self.whole_teams else 1
        places = np.arange(count).reshape(steps, -1, team)
        parts = min(-(-count // options.minibatch_size), places.shape[1])
        for _ in range(options.epochs):
            for chosen in np.array_split(self.rng.permutation(places.shape[1]), parts):
                yield samples.take(places[:, chosen].ravel())

    def _advice(self, observation: Array) -> Tensor:
        spec = self.spec
        size = spec.num_choices or 2 * spec.action_size
        advice = np.empty((*observation.shape[:2], size), np.float32)
        for actor, pupils in self._teachers:
            output = actor(self.actor_input(observation[pupils]))[0]
            log_std = actor.extra.unsqueeze(1).expand(-1, output.shape[1], -1)
            advice[pupils] = self.array(torch.cat([output, log_std], -1))
        return self.grouped(advice)

    def _mask(self, step: Step) -> Array:
        """The legal choices, or the parts of a continuous action that are not padding."""
        if step.action_mask is not None:
            return step.action_mask
        return np.tile(own_parts(self.spec), (len(step.alive), 1, 1))

    def _playable(self, action: Array) -> Array:
        return action if self.spec.num_choices else to_bounds(action, self.spec)
