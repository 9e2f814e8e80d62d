"""The network that agents act by: a perceptron, with attention before it or a GRU in it."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from coplay.errors import InvalidArgumentError
from coplay.specs import Spec, width
from coplay.validation import brief, suggest
from coplay_learner.affine import Affine, tanh
from coplay_learner.layouts import action_layout, each, observation_layout, plain
from coplay_learner.networks import Layer, Stacked, chain
from coplay_learner.options import NetworkOptions

_ABSENT = -1e9


class ActorOptions(NetworkOptions):
    share_weights: bool = True
    """Whether all agents use the same networks, or each its own."""
    recurrent: bool = False
    """Whether the actor's last hidden layer is a GRU, which remembers within an episode."""
    attend: list[str] = Field([])
    """Observation parts that the actor reads as sets, so that its weights fit any count."""
    point_at: str = ""
    """One of those parts. The last discrete actions then choose among its entities."""
    entity_width: int = Field(16, ge=1, le=1024)
    """The numbers in which attention describes an entity."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.recurrent and not self.hidden:
            raise ValueError("algorithm.recurrent needs a layer in algorithm.hidden")
        if self.point_at and self.point_at not in self.attend:
            raise ValueError("algorithm.point_at should be one of algorithm.attend")
        return self

    def check(self, spec: Spec) -> None:
        counts = {part.name: part.entities for part in spec.observation_parts}
        for name in self.attend:
            if name not in counts:
                raise InvalidArgumentError(
                    f"algorithm.attend has {brief(name)}, which is no observation part of "
                    f"{spec.name}: {suggest(name, counts)}"
                )
        if self.point_at and spec.num_choices <= counts[self.point_at]:
            raise InvalidArgumentError(
                f"algorithm.point_at needs discrete actions, with one for each of "
                f"{self.point_at!r} and others before those, which {spec.name} does not have"
            )


class History(NamedTuple):
    """What a recurrent actor needs beside rows that are T steps of M sequences, time first."""

    memory: Tensor
    """[members, T, M, H]: what the actor remembered when it played each row."""
    follows: Tensor | None = None
    """[members, T, M]: true where a row goes on from the one before. Elsewhere `memory` is used."""


def gru(given: Tensor, recalled: Tensor, memory: Tensor) -> Tensor:
    """A step of Cho et al.'s unit, from the three gates' sums over the input and the memory."""
    size = memory.shape[-1]
    (gates, new), (old_gates, old) = (x.split([2 * size, size], -1) for x in (given, recalled))
    reset, keep = (gates + old_gates).sigmoid_().chunk(2, -1)
    return torch.lerp(tanh(torch.addcmul(new, reset, old)), memory, keep)


def attention(query: Tensor, entities: Tensor, present: Tensor) -> Tensor:
    """sum_e softmax(q . h_e / sqrt(d)) h_e over the [..., E, d] that are present, or zeros."""
    weights = torch.where(present, pointer(query, entities), _ABSENT).softmax(-1) * present
    return (weights.unsqueeze(-1) * entities).sum(-2)


def pointer(query: Tensor, entities: Tensor) -> Tensor:
    """q . h_e / sqrt(d) for each of [..., E, d] entities."""
    return (entities * (query / math.sqrt(query.shape[-1])).unsqueeze(-2)).sum(-1)


class Actor(Stacked):
    """From [members, M, observation] to a number for each choice, or each part of an action."""

    def __init__(
        self, options: ActorOptions, spec: Spec, members: int, rng: np.random.Generator
    ) -> None:
        seen, size = observation_layout(spec, ids=options.agent_ids), options.entity_width
        sets = [part for part in seen if part.name in options.attend]
        context = tuple(part for part in seen if part not in sets)
        pooled = each("pooled", len(sets), size) * bool(sets)
        layers = [Layer(plain(part.name, part.size), plain("entity", size)) for part in sets]
        layers += [Layer(context, pooled, 1.0)] * bool(sets)

        outputs = action_layout(spec)
        for part in sets:
            if part.name == options.point_at:
                outputs = each("choices", spec.num_choices - part.entities) + plain("query", size)
        trunk = chain([context + pooled, *options.hidden, outputs], 0.01)
        if options.recurrent:
            inputs, memory, _ = trunk[-2]
            gates = each("gates", 3, width(memory))
            trunk[-2:-1] = [Layer(inputs, gates, 1.0), Layer(memory, gates, 1.0)]
        super().__init__(members, layers + trunk, rng, extra=spec.action_size)
        self.memory_size = options.hidden[-1] if options.recurrent else 0
        self._options = options
        self._seen = seen

    def forward(self, x: Tensor, history: History | None = None) -> tuple[Tensor, Tensor | None]:
        """The outputs and, if it is recurrent, the [members, M, H] memory after the last step."""
        options, affines = self._options, iter(self.affines())
        entities: dict[str, Tensor] = {}
        if options.attend:
            x, entities = self._attend(x, affines)
        for _ in range(len(options.hidden) - options.recurrent):
            x = next(affines)(x, options.activation)
        memory = None
        if history is not None:
            x, memory = self._recur(next(affines)(x), next(affines), history)
        x = next(affines)(x)
        if options.point_at:
            own, query = x[..., : -options.entity_width], x[..., -options.entity_width :]
            x = torch.cat([own, pointer(query, entities[options.point_at])], -1)
        return x, memory

    def _attend(self, x: Tensor, affines: Iterator[Affine]) -> tuple[Tensor, dict[str, Tensor]]:
        """An entity whose numbers are all zero is absent."""
        rest, entities, present = [x[..., :0]], {}, []
        pieces = x.split([part.entities * part.size for part in self._seen], -1)
        for (name, count, size), piece in zip(self._seen, pieces, strict=True):
            if name not in self._options.attend:
                rest.append(piece)
                continue
            rows = piece.reshape(len(x), x.shape[1] * count, size)
            present.append(rows.any(-1).view(*x.shape[:2], count))
            described = next(affines)(rows, "relu")
            entities[name] = described.view(*x.shape[:2], count, self._options.entity_width)
        context = torch.cat(rest, -1)
        queries = next(affines)(context).chunk(len(entities), -1)
        pooled = map(attention, queries, entities.values(), present)
        return torch.cat([context, *pooled], -1), entities

    def _recur(self, given: Tensor, recall: Affine, history: History) -> tuple[Tensor, Tensor]:
        stored, follows = history
        memory, memories = stored[:, 0], []
        for t, row in enumerate(given.chunk(stored.shape[1], 1)):
            if t and follows is not None:
                memory = torch.where(follows[:, t, :, None], memory, stored[:, t])
            memories.append(memory := gru(row, recall(memory), memory))
        return torch.cat(memories, 1), memory
