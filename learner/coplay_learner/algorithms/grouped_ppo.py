"""PPO with an actor-critic and a buffer for each group of agents. See docs/grouped-ppo.md."""

import numpy as np
import torch
from pydantic import Field

from coplay.errors import InvalidArgumentError
from coplay.specs import Spec
from coplay.steps import Step
from coplay.tensors import Array
from coplay_learner.algorithms.ppo import PPO, PPOOptions
from coplay_learner.samples import Samples


class GroupedPPOOptions(PPOOptions):
    groups: int = Field(2, ge=1)
    """The number of policies, each with its own buffer. Neighbouring agents form a group."""
    sharing_groups: int = Field(0, ge=0)
    """The number of groups that share rewards. 0 makes them the same as `groups`."""
    redraw: float = Field(0.0, ge=0, le=1)
    """The chance that an episode's rewards are shared within random groups instead."""
    average_every: int = Field(0, ge=0)
    """The steps between averagings of the groups' parameters. 0 never averages."""
    migration: float = Field(0.0, ge=0, le=1)
    """The share of each group's samples that is also copied to another group."""


def share_rewards(reward: Array, seats: Array, groups: int, weight: float) -> Array:
    """(1 - w) own + w group mean, for [B, N] rewards.

    Each row of `seats` is an order of the agents, which is cut into `groups` equal runs.
    """
    seated = np.take_along_axis(reward, seats, axis=1).reshape(len(reward), groups, -1)
    mixed = (1 - weight) * seated + weight * seated.mean(axis=2, keepdims=True)
    shared = np.empty_like(reward)
    np.put_along_axis(shared, seats, mixed.reshape(reward.shape), axis=1)
    return shared


def migrate(samples: Samples, rate: float, rng: np.random.Generator) -> Samples:
    """Adds copies of other groups' samples to each group.

    A copy keeps the probability that its own group gave the action, so PPO's ratio corrects for
    the difference between the two policies.
    """
    groups, count = samples.acted.shape
    if groups == 1 or not (moved := int(rng.binomial(count, rate))):
        return samples
    origins = (np.arange(groups)[:, None] + rng.integers(1, groups, moved)) % groups
    rows = rng.choice(count, moved, replace=False)
    return samples.map(lambda field: torch.cat([field, field[origins, rows]], dim=1))


class GroupedPPO(PPO[GroupedPPOOptions]):
    options_type = GroupedPPOOptions
    saved = ("_seats", "_averaged_at")

    def build(self) -> None:
        super().build()
        self._seats = self._draw_seats(self.num_envs)
        self._averaged_at = 0

    @classmethod
    def check(cls, options: GroupedPPOOptions, spec: Spec) -> None:
        super().check(options, spec)
        if not options.share_weights:
            raise InvalidArgumentError("in grouped PPO, algorithm.groups says who shares weights")
        if options.recurrent and options.migration:
            raise InvalidArgumentError(
                "algorithm.migration moves single steps, which a recurrent actor cannot learn from"
            )
        for key in ("groups", "sharing_groups"):
            if (groups := getattr(options, key)) and spec.num_agents % groups:
                raise InvalidArgumentError(
                    f"algorithm.{key} is {groups}: it must divide the {spec.num_agents} agents "
                    f"of {spec.name}"
                )

    @property
    def groups(self) -> int:
        return self.options.groups

    def learn(self, step: Step, steps: int) -> dict[str, float]:
        losses = super().learn(step, steps)
        over = step.ended | step.lost
        self._seats[over] = self._draw_seats(int(over.sum()))
        # Only between rollouts, so that each is played by one policy.
        every = self.options.average_every
        if losses and every and steps // every > self._averaged_at // every:
            self._averaged_at = steps
            with torch.no_grad():
                for weights in self.networks.parameters():
                    weights[:] = weights.mean(dim=0)
        return losses

    def rewards(self, step: Step) -> Array:
        groups = self.options.sharing_groups or self.groups
        return share_rewards(step.reward, self._seats, groups, self.options.sharing)

    def samples(self) -> Samples:
        return migrate(super().samples(), self.options.migration, self.rng)

    def _draw_seats(self, episodes: int) -> Array:
        """Agents never see this, so a draw before play is the same as one after it."""
        seats = np.tile(np.arange(self.spec.num_agents), (episodes, 1))
        if self.options.redraw:
            redrawn = self.rng.random(episodes) < self.options.redraw
            seats[redrawn] = self.rng.permuted(seats[redrawn], axis=1)
        return seats
