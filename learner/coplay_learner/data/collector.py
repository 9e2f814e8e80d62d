"""Plays a policy network in a batch of copies: to collect steps for training, or to evaluate it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from coplay.specs import Spec
from coplay.steps import Step
from coplay.tensors import Array
from coplay_learner.data.buffer import Buffer, successor
from coplay_learner.data.exploration import Decision, Exploration, playable
from coplay_learner.data.samples import needed_rows
from coplay_learner.nn.memory import History
from coplay_learner.nn.optimizer import frozen_copy
from coplay_learner.nn.policies import PolicyNetwork, as_input, autocast
from coplay_learner.state import Stateful

_ALL = slice(None)
_WIDE_ROW = 200
"""With this many inputs, it pays to pick out the living agents before a network runs."""


class Transition(NamedTuple):
    """One step of a batch: what the agents saw, the actions that they chose, and what followed."""

    before: Step
    action: Array
    after: Step

    @property
    def next_observation(self) -> Array:
        """What the agents saw next, also where `after` shows the start of another episode."""
        return successor(self.after, "observation")


class Collector(Stateful):
    """Fills a rollout or a replay. For each step of the batch, call `act` and then `record`.

    With several batches in flight, `act_ahead` for each batch in turn takes the place of the next
    `act`, and comes before `record`.
    """

    saved = ("memory", "exploration", "buffer")

    def __init__(
        self,
        policy: PolicyNetwork,
        exploration: Exploration,
        buffer: Buffer,
        *,
        spec: Spec,
        num_envs: int,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self.exploration = exploration
        self.buffer = buffer
        self.memory = _empty_memory(policy, num_envs)
        self._policy = policy
        self._spec = spec
        self._device = device
        self._dtype = dtype
        self._ahead: list[Decision] = []

    def act(self, step: Step) -> Array:
        """Returns the actions to explore with."""
        self._store(step, self._decide(step, _ALL))
        return playable(self._decision.action, step, self._spec)

    def act_ahead(self, step: Step, steps: int, copies: slice) -> Array:
        """Returns the actions of some copies, for a step of theirs that is not yet recorded."""
        self._arrive_at(step, steps, copies)
        self._ahead.append(self._decide(step, copies))
        return playable(self._ahead[-1].action, step, self._spec)

    def transition_to(self, step: Step) -> Transition:
        """Returns the transition that has led to a step which is not yet recorded."""
        return Transition(self._step, self._decision.action, step)

    def record(self, step: Step, reward: Array, steps: int) -> None:
        """Stores that transition, with the [B, N] rewards to learn from."""
        self.buffer.add_outcome(step, reward)
        if self._ahead:
            self._store(step, _joined(self._ahead))
            self._ahead = []
        else:
            self._arrive_at(step, steps, _ALL)

    def evaluation_policy(self, rng: np.random.Generator | None) -> "FrozenPolicy":
        """Returns a policy of the present weights, which stores nothing."""
        return FrozenPolicy(self._policy, self.exploration, self._spec, self._device, rng)

    def _store(self, step: Step, decision: Decision) -> None:
        self._step, self._decision = step, decision
        self.buffer.add_decision(step, decision)

    def _arrive_at(self, step: Step, steps: int, copies: slice) -> None:
        self.exploration.advance(step, steps, copies)
        if self.memory.size:
            self.memory[copies][step.started] = 0

    @torch.no_grad()
    def _decide(self, step: Step, copies: slice) -> Decision:
        memory = self.memory[copies].copy()
        outputs, self.memory[copies] = _run(self._policy, step, memory, self._device, self._dtype)
        return self.exploration.explore(self._policy, outputs, step, copies)._replace(memory=memory)


class FrozenPolicy(Stateful):
    """Plays a copy of a network's present weights: greedily, or with draws from `rng`.

    It has a memory of its own, and computes in float32, so that it plays alike on any machine.
    """

    saved = ("memory",)

    def __init__(
        self,
        policy: PolicyNetwork,
        exploration: Exploration,
        spec: Spec,
        device: torch.device,
        rng: np.random.Generator | None,
    ) -> None:
        self.memory = _empty_memory(policy, 0)
        self._policy = frozen_copy(policy)
        self._exploration = exploration
        self._spec = spec
        self._device = device
        self._rng = rng

    def __call__(self, step: Step) -> Array:
        if len(self.memory) != len(step.alive):
            self.memory = _empty_memory(self._policy, len(step.alive))
        if self.memory.size:
            self.memory[step.started] = 0
        outputs, self.memory = _run(self._policy, step, self.memory, self._device, torch.float32)
        self._last = outputs, step
        action = self._exploration.play(self._policy, outputs, step, self._rng)
        return playable(action, step, self._spec)

    def scores(self) -> dict[str, Array]:
        """Returns what the last call made of each choice, such as its [B, N, A] "probability"."""
        return self._exploration.scores(self._policy, *self._last)


def _empty_memory(policy: PolicyNetwork, copies: int) -> Array:
    """Returns the [B, N, H] memory of agents at the start of their episodes."""
    return np.zeros((copies, policy.grouping.agents, policy.memory_size), np.float32)


def _run(
    policy: PolicyNetwork, step: Step, memory: Array, device: torch.device, dtype: torch.dtype
) -> tuple[Tensor, Array]:
    """Returns the network's rows for a step, and the agents' memory after it."""
    grouping = policy.grouping
    inputs = grouping.inputs(as_input(torch.from_numpy(step.observation).to(device), dtype))
    if inputs.shape[-1] >= _WIDE_ROW and policy.memory is None and grouping.groups == 1:
        return _run_living(policy, inputs, step.alive.ravel(), dtype), memory
    history = None
    if policy.memory is not None:
        history = History(grouping.to_rows(torch.from_numpy(memory).to(device)))
    with autocast(dtype, device):
        outputs, remembered = policy(inputs, history)
    return outputs.float(), memory if remembered is None else grouping.to_array(remembered.float())


def _run_living(policy: PolicyNetwork, inputs: Tensor, alive: Array, dtype: torch.dtype) -> Tensor:
    """Returns the network's rows, with zeros for most of the agents that cannot act anyway."""
    rows = torch.from_numpy(needed_rows(alive)).to(inputs.device)
    with autocast(dtype, inputs.device):
        outputs: Tensor = policy(inputs.index_select(0, rows))[0].float()
    return outputs.new_zeros(len(inputs), outputs.shape[-1]).index_copy_(0, rows, outputs)


def _joined(decisions: list[Decision]) -> Decision:
    """Joins the decisions of several batches, field by field."""
    fields = zip(*decisions, strict=True)
    return Decision._make(None if own[0] is None else np.concatenate(own) for own in fields)
