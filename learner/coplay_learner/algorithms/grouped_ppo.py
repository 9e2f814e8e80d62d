"""PPO with an actor-critic and a buffer for each group of agents.

See docs/reference/grouped-ppo.md.
"""

import numpy as np
import torch
from pydantic import Field

from coplay.errors import InvalidArgumentError
from coplay.specs import Spec
from coplay.tensors import Array
from coplay_learner.algorithms.ppo import PPO, PPOOptions, PPOUpdate
from coplay_learner.data.collector import Transition
from coplay_learner.data.samples import Samples
from coplay_learner.nn.stacking import stack_size


class GroupedPPOOptions(PPOOptions):
    """The options of grouped PPO."""

    groups: int = Field(2, ge=1)
    """The number of groups of neighbouring agents, each with its own actor, critic and buffer. It
    must divide the number of agents."""
    sharing_groups: int = Field(0, ge=0)
    """The number of groups within which `sharing` mixes rewards. 0 means the same as `groups`."""
    redraw: float = Field(0.0, ge=0, le=1)
    """The chance that an episode's rewards are shared within randomly drawn groups instead."""
    average_every: int = Field(0, ge=0)
    """The steps between averagings of the groups' parameters. 0 never averages."""
    migration: float = Field(0.0, ge=0, le=1)
    """The share of each group's samples that is also copied to another group. A recurrent actor
    needs 0."""


def share_rewards(reward: Array, orders: Array, groups: int, weight: float) -> Array:
    """Returns (1 - w) own + w group mean, for [B, N] rewards.

    Each row of `orders` is an order of the agents, which is cut into `groups` equal runs.
    """
    ordered = np.take_along_axis(reward, orders, axis=1).reshape(len(reward), groups, -1)
    mixed = (1 - weight) * ordered + weight * ordered.mean(axis=2, keepdims=True)
    shared = np.empty_like(reward)
    np.put_along_axis(shared, orders, mixed.reshape(reward.shape), axis=1)
    return shared


def migrate(samples: Samples, rate: float, rng: np.random.Generator) -> Samples:
    """Adds copies of other groups' samples to each group.

    A copy keeps the probability that its own group gave the action, so PPO's ratio corrects for
    the difference between the two policies.
    """
    groups, count = samples.acted.shape
    moved = int(rng.binomial(count, rate))
    if not moved:
        return samples
    origins = (np.arange(groups)[:, None] + rng.integers(1, groups, moved)) % groups
    rows = rng.choice(count, moved, replace=False)
    return samples.map(lambda field: torch.cat([field, field[origins, rows]], dim=1))


class GroupedPPOUpdate(PPOUpdate[GroupedPPOOptions]):
    """Adds shared rewards, migration and averaging to PPO's update."""

    saved = ("_orders", "_averaged_at")

    def build(self) -> None:
        super().build()
        self._orders = self._draw_orders(self.num_envs)
        self._averaged_at = 0

    def rewards(self, transition: Transition) -> Array:
        groups = self.options.sharing_groups or self.options.groups
        return share_rewards(transition.after.reward, self._orders, groups, self.options.sharing)

    def samples(self) -> Samples:
        samples = super().samples()
        if self.options.groups == 1:
            return samples
        return migrate(samples, self.options.migration, self.rng)

    def learn(self, steps: int) -> None:
        is_due = self.buffer.is_full
        endings = [task.buffer.cut()[task.buffer.filled - 1] for task in self.tasks]
        super().learn(steps)
        for task, over in zip(self.tasks, endings, strict=True):
            task._orders[over] = task._draw_orders(int(over.sum()))
        # Groups are averaged only between rollouts, so that each rollout is played by one policy.
        every = self.options.average_every
        if is_due and every and steps // every > self.owner._averaged_at // every:
            self.owner._averaged_at = steps
            self._average_groups()

    @torch.no_grad()
    def _average_groups(self) -> None:
        for network in self.networks.values():
            if stack_size(network) > 1:
                for weights in network.parameters():
                    weights[:] = weights.mean(dim=0)

    def _draw_orders(self, episodes: int) -> Array:
        """Returns, for each new episode, the order of the agents that is cut into sharing groups.

        Agents never see it, so a draw before play is the same as one after it.
        """
        orders = np.tile(np.arange(self.spec.num_agents), (episodes, 1))
        if self.options.redraw:
            redrawn = self.rng.random(episodes) < self.options.redraw
            orders[redrawn] = self.rng.permuted(orders[redrawn], axis=1)
        return orders


class GroupedPPO(PPO[GroupedPPOOptions]):
    """PPO with separate networks and samples for each group of neighbouring agents."""

    options_type = GroupedPPOOptions
    update_type = GroupedPPOUpdate

    @classmethod
    def check(cls, options: GroupedPPOOptions, spec: Spec) -> None:
        super().check(options, spec)
        if not options.share_weights:
            raise InvalidArgumentError("in grouped PPO, algorithm.groups says who shares weights")
        if options.critic == "copy" and options.groups > 1:
            raise InvalidArgumentError(
                "algorithm.critic = 'copy' is one for all agents, but each group needs its own"
            )
        if options.recurrent and options.migration:
            raise InvalidArgumentError(
                "algorithm.migration moves single steps, which a recurrent actor cannot learn from"
            )
        for key in ("groups", "sharing_groups"):
            groups = getattr(options, key)
            if groups and spec.num_agents % groups:
                raise InvalidArgumentError(
                    f"algorithm.{key} is {groups}: it must divide the {spec.num_agents} agents "
                    f"of {spec.name}"
                )

    @property
    def groups(self) -> int:
        return self.options.groups
