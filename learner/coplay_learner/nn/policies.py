"""The network that agents act by, and the rows that it takes."""

import contextlib
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from coplay.tensors import Array
from coplay_learner.nn.distributions import Categorical, Distribution
from coplay_learner.nn.memory import GRU, History
from coplay_learner.nn.stacking import Stackable


@dataclass(frozen=True)
class Grouping:
    """Says which agents share a network. A group is a run of neighbouring agents.

    A row belongs to one agent in one copy. With one group, rows are [M, ...]. With several, they
    are [groups, M, ...], as stacked networks take them.
    """

    agents: int
    groups: int = 1
    agent_ids: bool = False
    """Whether an agent's one-hot id follows its observation."""

    def to_rows(self, values: Tensor) -> Tensor:
        """Turns [B, N, ...] values into rows."""
        if self.groups == 1:
            return values.flatten(0, 1)
        return torch.unflatten(values, 1, (self.groups, -1)).transpose(0, 1).flatten(1, 2)

    def to_agents(self, rows: Tensor) -> Tensor:
        """Turns rows into [B, N, ...] values."""
        if self.groups == 1:
            return torch.unflatten(rows, 0, (-1, self.agents))
        by_copy = torch.unflatten(rows, 1, (-1, self.agents // self.groups))
        return by_copy.transpose(0, 1).flatten(1, 2)

    def to_array(self, rows: Tensor) -> Array:
        """Turns rows into a [B, N, ...] array."""
        return self.to_agents(rows).cpu().numpy()

    def inputs(self, observation: Tensor, *others: Tensor) -> Tensor:
        """Returns rows of [B, N, O] observations, then any ids, then other [B, N, ...] values."""
        columns = [observation]
        if self.agent_ids:
            ids = torch.eye(self.agents, dtype=observation.dtype, device=observation.device)
            columns.append(ids.expand(len(observation), -1, -1))
        columns.extend(others)
        return self.to_rows(torch.cat(columns, dim=-1) if len(columns) > 1 else observation)

    def for_each_agent(self, values: Tensor) -> Tensor:
        """Repeats [B, S] values, such as states, as [B, N, S]."""
        return values.unsqueeze(1).expand(-1, self.agents, -1)


def as_input(observation: Tensor, dtype: torch.dtype) -> Tensor:
    """Returns observations in the type that a network computes in, unless they are packed."""
    return observation if observation.dtype == torch.uint8 else observation.to(dtype)


def autocast(dtype: torch.dtype, device: torch.device) -> contextlib.AbstractContextManager[object]:
    """Within this, layers multiply in `dtype`. Their weights and gradients stay in float32."""
    return (
        contextlib.nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)
    )


class PolicyNetwork(Stackable):
    """An encoder, perhaps a memory, and a head. It needs nothing else to be copied or exported.

    Its outputs are logits, action values or the parts of an action, as the algorithm reads them.
    Any module can be the encoder or the head. A head may also have:

    - `distribution(outputs, mask)`, if its outputs are more than the logits of one choice.
    - `reads_entities = True`. It then also gets the entities that the encoder's `encode` gives.
    - `reads_inputs = True`. It then also gets the rows that the encoder read.
    """

    def __init__(
        self, grouping: Grouping, encoder: nn.Module, memory: GRU | None, head: nn.Module
    ) -> None:
        super().__init__()
        self.grouping = grouping
        self.encoder = encoder
        self.memory = memory
        self.head = head
        self.reads_entities = getattr(head, "reads_entities", False)
        self.reads_inputs = getattr(head, "reads_inputs", False)

    @property
    def memory_size(self) -> int:
        """The numbers that an agent remembers, which are 0 without a memory."""
        return 0 if self.memory is None else self.memory.size

    def forward(
        self, inputs: Tensor, history: History | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Returns the outputs for rows from `grouping.inputs`, and any memory after each row."""
        if self.reads_entities:
            features, *more = self.encoder.encode(inputs)  # type: ignore[operator]
        else:
            features, more = self.encoder(inputs), [inputs] if self.reads_inputs else []
        memory = None
        if self.memory is not None:
            features = memory = self.memory(features, history)
        return self.head(features, *more), memory

    def distribution(self, outputs: Tensor, mask: Tensor) -> Distribution:
        """Reads outputs as a distribution over the actions, or the parts, that `mask` allows."""
        distribution: Distribution = getattr(self.head, "distribution", Categorical)(outputs, mask)
        return distribution
