"""VDN (Sunehag et al., 2018) and QMIX (Rashid et al., 2018). See docs/reference/algorithms.md."""

from typing import Any, ClassVar, Generic, TypeVar

from pydantic import Field
from torch import Tensor, nn

from coplay.specs import Spec
from coplay.validation import Options
from coplay_learner.algorithms.composed import ComposedAlgorithm
from coplay_learner.algorithms.options import PolicyOptions, ReplayOptions
from coplay_learner.algorithms.ppo import generalized_advantages, td_errors
from coplay_learner.algorithms.update import Losses, Update
from coplay_learner.data.exploration import EpsilonGreedy, Exploration
from coplay_learner.data.replay import Replay, Windows
from coplay_learner.data.returns import value_of_choice
from coplay_learner.data.samples import weighted_mean
from coplay_learner.nn.distributions import masked
from coplay_learner.nn.heads import HEAD_GAIN, ActionValueHead
from coplay_learner.nn.layers import Size
from coplay_learner.nn.layouts import action_layout
from coplay_learner.nn.memory import History
from coplay_learner.nn.mixers import MonotonicMixer
from coplay_learner.nn.optimizer import TargetNetworks
from coplay_learner.nn.policies import as_input
from coplay_learner.nn.sets import aimed_set


class VDNOptions(ReplayOptions, PolicyOptions):
    """The options of VDN, some of which have other defaults than in IGE and MADDPG."""

    max_grad_norm: float = Field(10.0, ge=0)
    """The largest norm of each network's gradient, beyond which it is clipped. 0 does not clip."""
    batch_size: int = Field(32, ge=1, le=1_000_000)
    """The windows that an update draws from the replay, for each task."""
    replay_size: int = Field(50_000, ge=1, le=10**10)
    """The size of the replay, in steps of one copy. The end of an episode takes one more."""
    warmup_steps: int = Field(2000, ge=0)
    """The steps before learning starts."""
    window: int = Field(8, ge=1, le=1000)
    """The consecutive steps in a window, which is one sample from the replay."""
    td_lambda: float = Field(0.6, ge=0, le=1)
    """The lambda of the TD targets. At 0 they look one step ahead, as in the papers, and at 1 to
    the end of their window."""
    epsilon: float = Field(0.05, ge=0, le=1)
    """The chance of a random action, once it has fallen from 1 over `epsilon_steps`."""
    epsilon_steps: int = Field(50_000, ge=1)
    """The steps over which the chance of a random action falls from 1 to `epsilon`."""


class QMIXOptions(VDNOptions):
    """The options of QMIX."""

    mixing_width: int = Field(32, ge=1, le=1024)
    """The number of units in the mixing network's hidden layer."""


VDNOptionsT = TypeVar("VDNOptionsT", bound=VDNOptions)


class VDNUpdate(Update[VDNOptionsT], Generic[VDNOptionsT]):
    """The policy gives each Q_i(o_i, a), and Q_tot is their sum. It learns the mean reward."""

    buffer: Replay
    saved: ClassVar[tuple[str, ...]] = ("targets",)

    def learn(self, steps: int) -> None:
        """After the warm-up, each update fits windows from the replay, and moves the targets."""
        options = self.options
        if steps < options.warmup_steps:
            return
        self.optimizer.anneal(steps)
        for _ in range(options.updates):
            for task in self.tasks:
                windows = task.buffer.windows(options.batch_size, options.window, self.rng)
                task.backward(task.losses, windows)
            self.optimizer.step()
            for task in self.tasks:
                task.targets.follow(options.tau)

    def losses(self, batch: Windows) -> Losses:
        """Returns (y - Q_tot)^2, where y is a lambda-return of the target networks' values.

        As in double Q-learning, the online network picks the next actions that those value.
        """
        inputs = self.grouping.inputs(as_input(batch.observation.flatten(0, 1), self.dtype))
        history = self._history(batch)
        values = self.grouping.to_agents(self.policy(inputs, history)[0])
        target_values = self.grouping.to_agents(self.targets["actor"](inputs, history)[0])
        state, mask = batch.state.flatten(0, 1).to(self.dtype), batch.action_mask.flatten(0, 1)

        best = masked(values.detach(), mask).max(-1).indices
        best_values = value_of_choice(target_values, best, mask)
        bootstrap = self.team_value(self.targets, best_values, state)
        target = self._lambda_returns(batch, bootstrap.view(*batch.playable.shape, 1))

        # The last row of each window only gives a value to bootstrap from.
        counts = batch.playable[:-1].flatten()
        rows = len(counts)
        played = value_of_choice(values, batch.action.flatten(0, 1), mask)
        error = self.team_value(self.networks, played[:rows], state[:rows])[:, 0] - target.flatten()
        return {"value": weighted_mean(error.square(), counts)}

    def team_value(self, networks: nn.ModuleDict, individual: Tensor, state: Tensor) -> Tensor:
        """Returns Q_tot as [M, 1], from [M, N] values and [M, S] states."""
        return individual.sum(dim=1, keepdim=True)

    def start(self) -> None:
        super().start()
        self.targets = TargetNetworks(self.networks)

    def _lambda_returns(self, batch: Windows, bootstrap: Tensor) -> Tensor:
        """Returns the [T, M, 1] targets, given the [T + 1, M, 1] values of the windows' rows."""
        gamma, value = self.options.gamma, bootstrap.float().cpu().numpy()
        reward = batch.reward.cpu().numpy()[:-1].mean(2, keepdims=True)
        terminated, cut = batch.terminated.cpu().numpy()[:-1], ~batch.playable.cpu().numpy()[1:]
        errors = td_errors(reward, value[:-1], value[1:], terminated, gamma)
        advantage = generalized_advantages(errors, cut, gamma, self.options.td_lambda)
        return self.tensor(value[:-1] + advantage)

    def _history(self, batch: Windows) -> History | None:
        if batch.memory is None:
            return None
        follows = batch.playable.roll(1, dims=0).unsqueeze(-1).expand_as(batch.alive)
        return History(
            memory=self.grouping.to_rows(batch.memory.flatten(0, 1)),
            follows=self.grouping.to_rows(follows.flatten(0, 1)),
            steps=len(batch.playable),
        )


class QMIXUpdate(VDNUpdate[QMIXOptions]):
    """Q_tot is a monotonic mix of the Q_i, with weights that depend on the state."""

    def build(self) -> None:
        super().build()
        size = self.options.mixing_width
        self.add_network("mixer", lambda: MonotonicMixer(self.spec, size), shared=True)

    def team_value(self, networks: nn.ModuleDict, individual: Tensor, state: Tensor) -> Tensor:
        value: Tensor = networks["mixer"](individual, state)
        return value


class VDN(ComposedAlgorithm[VDNOptions]):
    """Q-learning of the sum of the agents' action values."""

    options_type: ClassVar[type[Options]] = VDNOptions
    update_type: ClassVar[type[Update[Any]]] = VDNUpdate
    action_kinds = ("discrete",)
    takes_reader = True

    def build_head(self, features: Size) -> nn.Module:
        if self.options.point_at or aimed_set(self.spec):
            return super().build_head(features)
        return ActionValueHead(features, action_layout(self.spec), HEAD_GAIN)

    def build_exploration(self) -> Exploration:
        return EpsilonGreedy(self.options.epsilon, self.options.epsilon_steps, self.rng)

    def build_buffer(self, memory_size: int) -> Replay:
        return Replay(self.spec, self.num_envs, self.options.replay_size, self.device, memory_size)


class QMIX(VDN):
    """Q-learning of a monotonic mix of the agents' action values."""

    options_type = QMIXOptions
    update_type = QMIXUpdate

    @classmethod
    def check(cls, options: VDNOptions, spec: Spec) -> None:
        super().check(options, spec)
        cls.require_state(options, spec, "QMIX", "use 'vdn', or algorithm.encoder = 'flat'")
