"""Plays an agent that was trained in PyMARL (Samvelyan et al., 2019). It does not learn."""

from typing import NoReturn

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from coplay.errors import UnsupportedError
from coplay.specs import Spec
from coplay.steps import Step
from coplay.tensors import Array
from coplay.validation import Options
from coplay_learner.algorithms.base import Algorithm
from coplay_learner.nn.layers import Linear
from coplay_learner.nn.layouts import Layout, action_layout, each, observation_layout
from coplay_learner.nn.optimizer import frozen_copy
from coplay_learner.state import Stateful


class PyMARLOptions(Options):
    """The settings that give the network its shape, under the names that PyMARL has for them."""

    rnn_hidden_dim: int = Field(64, ge=1)
    """The units of the first layer, and of the GRU."""
    obs_last_action: bool = True
    """Whether a one-hot of the agent's last action follows its observation."""
    obs_agent_id: bool = True
    """Whether a one-hot of the agent's id ends the network's input."""

    def inputs(self, spec: Spec) -> Layout:
        """Returns the layout of the row that the network reads."""
        last_action = each("last action", spec.num_choices) if self.obs_last_action else ()
        agent_id = each("agent id", spec.num_agents) if self.obs_agent_id else ()
        return observation_layout(spec) + last_action + agent_id


class PyMARLNetwork(nn.Module):
    """Chooses the legal action of the highest value. Its layers have PyMARL's own names.

    An agent's memory is the GRU's state, followed by the one-hot of its last action if that is an
    input. So a memory of zeros is the start of an episode, as with any recurrent policy.
    """

    def __init__(self, options: PyMARLOptions, spec: Spec) -> None:
        super().__init__()
        self._options = options
        hidden = options.rnn_hidden_dim
        self.fc1 = Linear(options.inputs(spec), hidden)
        self.rnn = nn.GRUCell(hidden, hidden)
        self.fc2 = Linear(hidden, action_layout(spec))
        self.memory_size = hidden + (spec.num_choices if options.obs_last_action else 0)

    def forward(
        self, observation: Tensor, action_mask: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Takes [B, N, ...] tensors. Returns the actions, the next memory and the action values."""
        copies, agents, choices = action_mask.shape
        hidden, device = self.rnn.hidden_size, observation.device
        columns = [observation]
        if self._options.obs_last_action:
            columns.append(memory[..., hidden:])
        if self._options.obs_agent_id:
            columns.append(torch.eye(agents, device=device).expand(copies, -1, -1))
        features = self.fc1(torch.cat(columns, -1)).relu()
        rows = self.rnn(features.flatten(0, 1), memory[..., :hidden].flatten(0, 1))
        memory = torch.unflatten(rows, 0, (-1, agents))
        values = self.fc2(memory)
        actions = torch.where(action_mask, values, -torch.inf).argmax(-1)
        if self._options.obs_last_action:
            chosen = actions.unsqueeze(-1) == torch.arange(choices, device=device)
            memory = torch.cat([memory, chosen.float()], -1)
        return actions, memory, values


class PyMARLPolicy(Stateful):
    """Plays a copy of the network on the steps of a batch, and holds the agents' memory."""

    saved = ("memory",)

    def __init__(self, network: PyMARLNetwork, device: torch.device) -> None:
        self._network = frozen_copy(network)
        self._device = device
        self.memory: Array = np.zeros(0, np.float32)

    def __call__(self, step: Step) -> Array:
        if len(self.memory) != len(step.alive):
            self.memory = np.zeros((*step.alive.shape, self._network.memory_size), np.float32)
        self.memory[step.started] = 0
        inputs = step.observation, step.action_mask, self.memory
        outputs = self._network(*(torch.as_tensor(array, device=self._device) for array in inputs))
        actions, self.memory, self._values = (tensor.cpu().numpy() for tensor in outputs)
        return np.asarray(actions)

    def scores(self) -> dict[str, Array]:
        """Returns the [B, N, A] values that the last call gave the actions."""
        return {"value": self._values}


class PyMARL(Algorithm[PyMARLOptions]):
    """Holds an imported agent wherever a run holds its algorithm."""

    options_type = PyMARLOptions
    action_kinds = ("discrete",)

    def build(self) -> None:
        self.network = PyMARLNetwork(self.options, self.spec).to(self.device)
        self.networks["actor"] = self.network

    def policy(self, rng: np.random.Generator | None) -> PyMARLPolicy:
        """Returns a greedy policy even if given `rng`, as weights do not say how they explored."""
        return PyMARLPolicy(self.network, self.device)

    def act(self, step: Step) -> Array:
        refuse_training()

    def learn(self, step: Step, steps: int) -> dict[str, float]:
        refuse_training()


def refuse_training() -> NoReturn:
    """Raises the error for any attempt to train an imported agent."""
    raise UnsupportedError(
        "an agent that is imported from PyMARL only plays, and cannot be trained. To train against "
        "it, name its run in teams.TEAM.run"
    )
