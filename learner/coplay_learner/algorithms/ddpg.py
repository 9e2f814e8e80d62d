"""What IGE, MADDPG and IDDPG take from Lillicrap et al. (2016): actors that ascend a critic."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import Field
from torch import Tensor, nn

from coplay_learner.algorithms.composed import ComposedAlgorithm
from coplay_learner.algorithms.options import ReplayOptions
from coplay_learner.algorithms.update import Losses, Update
from coplay_learner.data.exploration import ActionNoise, Exploration, own_parts
from coplay_learner.data.replay import Replay, Transitions
from coplay_learner.nn.layers import perceptron
from coplay_learner.nn.layouts import Layout, observation_layout
from coplay_learner.nn.optimizer import TargetNetworks


class DDPGOptions(ReplayOptions):
    """The options of the DDPG family. Its actions are uniformly random during the warm-up."""

    n_steps: int = Field(5, ge=1, le=1000)
    """The steps of real reward in a critic's TD target, before it bootstraps."""
    noise: float = Field(0.3, ge=0, le=10)
    """The standard deviation of the exploration noise, where the actions' bounds are -1 and 1."""
    noise_correlation: float = Field(0.0, ge=0, lt=1)
    """The correlation of the exploration noise between one step and the next."""
    saturation_penalty: float = Field(1e-3, ge=0)
    """The weight of the actors' squared outputs before tanh, which keeps their gradient alive."""


DDPGOptionsT = TypeVar("DDPGOptionsT", bound=DDPGOptions)


class DDPGUpdate(Update[DDPGOptionsT], Generic[DDPGOptionsT]):
    """The DDPG paper's algorithm 1. Each method gives its critics' `losses`, and a `score`."""

    buffer: Replay
    saved: ClassVar[tuple[str, ...]] = ("targets",)

    def learn(self, steps: int) -> None:
        """After the warm-up, trains on batches from the replay."""
        options = self.options
        if steps < options.warmup_steps:
            return
        self.optimizer.anneal(steps)
        for _ in range(options.updates):
            batches = {}
            for task in self.tasks:
                batch = task.buffer.sample(
                    options.batch_size, options.n_steps, options.gamma, self.rng
                )
                if batch is not None:
                    batches[task] = batch
            self.train_on(batches)

    def train_on(self, batches: Mapping[Any, Transitions]) -> None:
        """Takes a step for the critics and one for the actors, and then moves the targets.

        `batches` has one for the update of each task.
        """
        for task, batch in batches.items():
            task.backward(task.losses, batch)
        self.optimizer.step()
        for task, batch in batches.items():
            task.backward(task.actor_losses, batch)
        self.optimizer.step()
        for task in batches:
            task.targets.follow(self.options.tau)

    def actor_losses(self, batch: Transitions) -> Losses:
        """Returns the losses of the step that follows the critics'."""
        raw = self._outputs(self.policy, batch.observation, batch.alive)
        penalty = self.options.saturation_penalty * raw.square().mean()
        return {"actor": penalty - self.score(batch, raw.tanh())}

    @abc.abstractmethod
    def score(self, batch: Transitions, action: Tensor) -> Tensor:
        """Returns what the actors ascend, for their [M, N, D] actions. It trains no critic."""

    def target_action(self, batch: Transitions) -> Tensor:
        """Returns the [M, N, D] actions of the target actors, after each transition."""
        return self._outputs(self.targets["actor"], batch.next_observation, batch.next_alive).tanh()

    def build(self) -> None:
        self._own_parts = self.tensor(own_parts(self.spec))

    def start(self) -> None:
        super().start()
        self.targets = TargetNetworks(self.networks)

    def add_critic(self, name: str, inputs: Layout) -> None:
        """Registers a network from an agent's observation and further inputs to one value."""
        options = self.options
        layout = observation_layout(self.spec, ids=options.agent_ids) + inputs
        self.add_network(
            name, lambda: perceptron(layout, options.hidden, 1, options.activation, gain=0.1)
        )

    def each_value(self, critic: nn.Module, observation: Tensor, *inputs: Tensor) -> Tensor:
        """Runs such a network on [M, N, ...] tensors, and returns [M, N] values."""
        rows = self.grouping.inputs(observation, *inputs)
        return self.grouping.to_agents(critic(rows).squeeze(-1))

    def _outputs(self, actor: nn.Module, observation: Tensor, alive: Tensor) -> Tensor:
        """Returns actions before tanh, with zeros for padding and for agents that are not alive."""
        outputs = self.grouping.to_agents(actor(self.grouping.inputs(observation))[0])
        return outputs * (alive.unsqueeze(-1) & self._own_parts)


class DDPG(ComposedAlgorithm[DDPGOptionsT], Generic[DDPGOptionsT]):
    """An algorithm with deterministic actors, which explores by adding noise to their actions."""

    action_kinds = ("bounded continuous",)

    def build_exploration(self) -> Exploration:
        return ActionNoise(
            self.spec,
            self.num_envs,
            self.rng,
            deviation=self.options.noise,
            correlation=self.options.noise_correlation,
            warmup_steps=self.options.warmup_steps,
        )

    def build_buffer(self, memory_size: int) -> Replay:
        return Replay(self.spec, self.num_envs, self.options.replay_size, self.device)
