"""Five ways to change PPO. Name one as in `--set algorithm.name=changed_ppo:CalmPPO`."""

import numpy as np
from torch import nn

from coplay.tensors import Array
from coplay_learner.algorithms.ppo import PPO, PPOOptions, PPOUpdate
from coplay_learner.algorithms.update import Losses
from coplay_learner.data.collector import Transition
from coplay_learner.data.samples import Estimates, Samples


class CalmUpdate(PPOUpdate[PPOOptions]):
    """Adds a loss, which is logged as `loss/activity`."""

    def losses(self, batch: Samples) -> Losses:
        features = self.policy.encoder(batch.observation)
        return super().losses(batch) | {"activity": 0.01 * features.square().mean()}


class CalmPPO(PPO[PPOOptions]):
    update_type = CalmUpdate


class PredictingUpdate(PPOUpdate[PPOOptions]):
    """Adds a network, which predicts each step's reward from the policy's features.

    All agents share it. To give each policy its own, use `self.add_network(name, make)`, where
    `make` is a function that returns a new module.
    """

    def build(self) -> None:
        super().build()
        self.networks["reward"] = nn.Linear(self.options.hidden[-1], 1)

    def losses(self, batch: Samples) -> Losses:
        predicted = self.networks["reward"](self.policy.encoder(batch.observation))
        error = (predicted.squeeze(-1) - batch.reward) * batch.valid
        return super().losses(batch) | {"reward": error.square().mean()}


class PredictingPPO(PPO[PPOOptions]):
    update_type = PredictingUpdate


class NormalizedPPO(PPO[PPOOptions]):
    """Replaces the encoder, which is any module from [rows, size] to [rows, features].

    The head and any memory adapt to its width. The policy can move to other team sizes only if
    these layers keep their shapes.
    """

    def build_encoder(self, size: int) -> nn.Module:
        return nn.Sequential(nn.Linear(size, 64), nn.LayerNorm(64), nn.GELU())


class TeamUpdate(PPOUpdate[PPOOptions]):
    """Replaces the advantage with the team's mean. What the critic learns stays as it was."""

    def advantages(self, estimates: Estimates) -> Array:
        team_mean: Array = estimates.advantage.mean(axis=2, keepdims=True)
        return team_mean.repeat(self.spec.num_agents, axis=2)


class TeamPPO(PPO[PPOOptions]):
    update_type = TeamUpdate


class CuriousUpdate(PPOUpdate[PPOOptions]):
    """Adds an intrinsic reward, for reaching rarely seen values of the first observed number.

    `rewards` gets each step of the batch, and returns the [copies, agents] rewards to learn from.
    Reported returns stay the environment's own. `saved` puts the counts in every checkpoint.
    """

    saved = ("visits",)

    def build(self) -> None:
        super().build()
        self.visits = np.zeros(64)

    def rewards(self, transition: Transition) -> Array:
        cells = np.round(10 * transition.next_observation[..., 0]).astype(int) % 64
        np.add.at(self.visits, cells, 1)
        bonus: Array = 0.1 / np.sqrt(self.visits[cells])
        self.log("bonus", bonus)
        return super().rewards(transition) + bonus


class CuriousPPO(PPO[PPOOptions]):
    update_type = CuriousUpdate
