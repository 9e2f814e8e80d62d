"""VDN (Sunehag et al., 2018) and QMIX (Rashid et al., 2018). See docs/baselines.md."""

import copy
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from coplay.steps import Step
from coplay.tensors import Array
from coplay.validation import Options
from coplay_learner import returns
from coplay_learner.actors import ActorOptions, History
from coplay_learner.affine import Activation
from coplay_learner.algorithms.acting import Acting
from coplay_learner.algorithms.base import Algorithm
from coplay_learner.algorithms.mixer import monotonic_value
from coplay_learner.layouts import each, plain, state_layout
from coplay_learner.networks import Layer, Stacked, by_agent, chain
from coplay_learner.optimizer import Adam, follow
from coplay_learner.replay import Replay


class VDNOptions(ActorOptions):
    activation: Activation = "relu"
    """The hidden layers' activation: "tanh" or "relu"."""
    max_grad_norm: float = Field(10.0, ge=0)
    """Clips each network's gradient by itself. 0 does not clip."""
    tau: float = Field(0.01, gt=0, le=1)
    """How far target networks move at each update."""
    window: int = Field(8, ge=1, le=1000)
    """The consecutive steps in a sample from replay."""
    td_lambda: float = Field(0.6, ge=0, le=1)
    """How far a target looks ahead within the window: 0 for one step."""
    batch_size: int = Field(32, ge=1, le=1_000_000)
    """The windows in an update."""
    updates: int = Field(1, ge=1)
    """The updates after each step of all the copies."""
    replay_size: int = Field(50_000, ge=1, le=10**10)
    """The rows of replay: one for each step, and one for each ending."""
    warmup_steps: int = Field(2000, ge=0)
    """The steps before learning starts."""
    epsilon: float = Field(0.05, ge=0, le=1)
    """The chance of a random action that is left after `epsilon_steps`."""
    epsilon_steps: int = Field(50_000, ge=1)
    """The steps over which that chance falls from 1."""


class QMIXOptions(VDNOptions):
    mixing_width: int = Field(32, ge=1, le=1024)
    """The units of the mixing network's hidden layer."""


class VDN(Acting[Any]):
    """The actor gives each Q_i(o_i, a), and Q_tot is their sum. It learns the mean reward."""

    options: VDNOptions
    options_type: ClassVar[type[Options]] = VDNOptions
    action_kinds = ("discrete",)
    saved = ("replay", "optimizer", "_targets", "_steps")

    def build(self) -> None:
        super().build()
        options, mixers = self.options, self.build_mixers()
        self.networks.update(mixers)
        self.networks.to(self.device)
        self._targets = copy.deepcopy(self.networks).requires_grad_(False)
        networks = [self.actor, *mixers.values()]
        self.optimizer = Adam(networks, options.learning_rate, options.max_grad_norm)
        self.replay = Replay(
            self.spec, self.num_envs, options.replay_size, self.device, self.actor.memory_size
        )
        self._steps = 0

    def build_mixers(self) -> dict[str, Stacked]:
        return {}

    def team_value(self, networks: nn.ModuleDict, individual: Tensor, state: Tensor) -> Tensor:
        """Q_tot as [M, 1], from [M, N] and [M, S]."""
        return individual.sum(dim=1, keepdim=True)

    def adopt(self, source: Algorithm[Any]) -> None:
        super().adopt(source)
        self._targets.load_state_dict(self.networks.state_dict())

    @torch.no_grad()
    def act(self, step: Step) -> Array:
        options, memory = self.options, self.memory.copy()
        epsilon = 1 - (1 - options.epsilon) * min(self._steps / options.epsilon_steps, 1)
        action = self._epsilon_greedy(self.think(step, self.memory), step, epsilon, self.rng)
        self.replay.add_decision(step, action, memory)
        return action

    def choose(self, output: Tensor, step: Step, rng: np.random.Generator | None) -> Array:
        return self._epsilon_greedy(output, step, self.options.epsilon, rng)

    def learn(self, step: Step, steps: int) -> dict[str, float]:
        options, self._steps = self.options, steps
        self.replay.add_outcome(step, options.reward_scale * step.reward)
        self.forget(step)
        if steps < options.warmup_steps:
            return {}
        self.optimizer.rate = options.rate_at(steps)
        for _ in range(options.updates):
            loss = self.loss(self.replay.windows(options.batch_size, options.window, self.rng))
            self.optimizer.descend(loss)
            follow(self._targets, self.networks, options.tau)
        return {"value": loss.item()}

    def loss(self, rows: dict[str, Array]) -> Tensor:
        """(y - Q_tot)^2, where y is a lambda-return of the target networks' values.

        As in double Q-learning, the online network picks the next actions that those value.
        """
        playable = rows["playable"]
        flat = {
            name: array.reshape(playable.size, *array.shape[2:]) for name, array in rows.items()
        }
        seen, history = self.actor_input(flat["observation"]), self._history(flat, playable)
        values, later = (
            by_agent(networks["actor"](seen, history)[0], self.spec.num_agents)
            for networks in (self.networks, self._targets)
        )
        state = self.tensor(flat["state"])
        best = torch.where(self.tensor(flat["action_mask"]), values.detach(), -torch.inf)
        later = later.gather(-1, best.max(-1, keepdim=True).indices)[..., 0]
        bootstrap = self.team_value(self._targets, later, state).cpu().numpy()
        bootstrap = bootstrap.reshape(*playable.shape, 1)
        target = bootstrap[:-1] + returns.advantages(
            rows["reward"][:-1].mean(2, keepdims=True),
            bootstrap[:-1],
            bootstrap[1:],
            rows["terminated"][:-1],
            ~playable[1:],
            self.options.gamma,
            self.options.td_lambda,
        )
        counted = self.tensor(playable[:-1].ravel())
        played = values.gather(-1, self.tensor(flat["action"]).unsqueeze(-1))[: len(counted), :, 0]
        error = self.team_value(self.networks, played, state[: len(counted)])[:, 0]
        error = (error - self.tensor(target.ravel())) * counted
        return error.square().sum() / counted.sum().clamp(min=1)

    def _history(self, flat: dict[str, Array], playable: Array) -> History | None:
        if not self.options.recurrent:
            return None
        follows = np.ones_like(flat["alive"]) & np.roll(playable, 1, axis=0).reshape(-1, 1)
        steps = (len(playable), -1)
        return History(*(self.grouped(x).unflatten(1, steps) for x in (flat["memory"], follows)))

    def _epsilon_greedy(
        self, output: Tensor, step: Step, epsilon: float, rng: np.random.Generator | None
    ) -> Array:
        assert step.action_mask is not None
        values = self.array(output)
        if rng is not None:
            explores = rng.random((*step.alive.shape, 1)) < epsilon
            values = np.where(explores, rng.random(values.shape), values)
        return np.asarray(np.where(step.action_mask, values, -np.inf).argmax(-1))


class QMIX(VDN):
    """Hypernetworks of the state give the weights of a monotonic mixing network."""

    options: QMIXOptions
    options_type = QMIXOptions

    def build_mixers(self) -> dict[str, Stacked]:
        state, size = state_layout(self.spec), self.options.mixing_width
        layers = [
            Layer(state, each("first", self.spec.num_agents, size), 0.3),
            Layer(state, plain("hidden bias", size), 0.3),
            Layer(state, plain("second", size), 0.3),
            *chain([state, size, 1], 0.1),
        ]
        mixer = Stacked(1, layers, self.rng)
        # An absolute value has no gradient at 0, where a state of zeros would leave the weights.
        with torch.no_grad():
            for bias in mixer.biases()[0:3:2]:
                bias.fill_(size**-0.5)
        return {"mixer": mixer}

    def team_value(self, networks: nn.ModuleDict, individual: Tensor, state: Tensor) -> Tensor:
        mixer = networks["mixer"]
        assert isinstance(mixer, Stacked)
        *hypernetworks, last = mixer.affines()
        first, hidden_bias, second, hidden = (layer(state[None]) for layer in hypernetworks)
        bias = last(hidden.relu())
        return monotonic_value(individual, first[0], hidden_bias[0], second[0], bias[0])
