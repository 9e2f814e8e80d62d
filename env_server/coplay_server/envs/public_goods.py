"""In the public-goods game, players pay into a shared pot. See docs/reference/environments.md."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from gymnasium.spaces import Box, Discrete
from PIL.Image import Image
from pydantic import Field, model_validator

from coplay.specs import Agent, Meaning, Part, Spec
from coplay.steps import Actions
from coplay.tensors import Array
from coplay.v1.service_pb2 import Figure, Gesture
from coplay.validation import Options
from coplay_server.envs.base import Environment, Outcome, Slot
from coplay_server.envs.canvas import Canvas, Key, View
from coplay_server.envs.kernels import kernel

Multiplier = Annotated[float, Field(ge=0, le=1e6)]

_PAID, _KEPT, _POT = (30, 135, 84), (140, 140, 148), (236, 186, 62)
_POT_RADIUS = 0.45


class PublicGoodsOptions(Options):
    agents: int = Field(12, ge=1, le=10_000)
    """The number of players."""
    groups: int = Field(1, ge=1)
    """The number of pots. Neighbouring players share one, so it must divide `agents`."""
    multiplier: Multiplier | list[Multiplier] = 2.0
    """What a pot is multiplied by before its players split it evenly. A list has a number for each
    pot."""
    cost: float = Field(1.0, ge=0, le=1e6)
    """The stake, which a player pays into its pot with action 1."""
    rounds: int = Field(1, ge=1, le=1_000_000)
    """The steps of an episode. Each is one round of payments."""
    observe: Literal["all", "pot"] = "all"
    """Whose payments a player observes: those of "all" players, or those into its own "pot"."""

    @model_validator(mode="after")
    def _check_pots(self) -> Self:
        if self.agents % self.groups:
            raise ValueError(
                f"option 'groups' is {self.groups}: it must divide {self.agents} agents"
            )
        if isinstance(self.multiplier, list) and len(self.multiplier) != self.groups:
            raise ValueError(
                f"option 'multiplier' lists {len(self.multiplier)} numbers, but 'groups' is "
                f"{self.groups}: it needs one for each pot"
            )
        return self

    @property
    def pot_size(self) -> int:
        """The number of players who share a pot."""
        return self.agents // self.groups

    @property
    def pot_keys(self) -> list[str]:
        """Returns each pot's own `info` key, which only pots that may differ have."""
        if not isinstance(self.multiplier, list):
            return []
        return [f"cooperation/pot_{pot}" for pot in range(self.groups)]


@kernel
def _play(
    rows: Array, actions: Array, pot: int, multipliers: Array, cost: float, reward: Array
) -> None:
    """Pays each player its share of its pot, less what it paid in. `pot` is a count of players.

    reward = multiplier * cost * payers / pot - cost * paid
    """
    for row in rows:
        for first in range(0, actions.shape[1], pot):
            share = multipliers[first // pot] * cost * actions[row, first : first + pot].sum() / pot
            for agent in range(first, first + pot):
                reward[row, agent] = share - cost * actions[row, agent]


@kernel
def _remember(rows: Array, actions: Array, paid: Array, share: Array, played: Array) -> None:
    """Records who paid, and what share of the players they are, and counts the round."""
    for row in rows:
        for agent in range(actions.shape[1]):
            paid[row, agent] = actions[row, agent]
        share[row] = actions[row].sum() / actions.shape[1]
        played[row] += 1


class PublicGoods(Environment[PublicGoodsOptions]):
    options_type = PublicGoodsOptions
    version = 1

    @classmethod
    def describe(cls, options: PublicGoodsOptions) -> Spec:
        observation_space = Box(0.0, 1.0, (1,), np.float32)
        action_space = Discrete(2)
        column = "share who paid" if options.observe == "all" else "share of its pot who paid"
        return Spec(
            agents=tuple(
                Agent(
                    f"player_{i}", f"pot_{i // options.pot_size}", observation_space, action_space
                )
                for i in range(options.agents)
            ),
            observation_parts=(Part("cooperation", 1, 1),),
            state_size=2,
            state_parts=(Part("cooperation", 1, 1), Part("progress", 1, 1)),
            infos=dict.fromkeys(["cooperation", *options.pot_keys], "mean"),
            max_episode_steps=options.rounds,
            details={"actions": ["keep", "pay"]},
            meaning=Meaning(columns={"cooperation": (column,)}, choices=("keep", "pay")),
        )

    @classmethod
    def slots(cls, options: PublicGoodsOptions) -> dict[str, Slot]:
        return {
            "paid": Slot("u1", (options.agents,), 0, 1),
            "share": Slot("f4", (), 0, 1),
            "played": Slot("i4", (), 0, options.rounds),
        }

    def restart(self, rows: Array) -> None:
        # The share carries over, or a game of one round would always observe the same.
        self.memory["played"][rows] = 0

    def advance(self, rows: Array, actions: Actions, outcome: Outcome) -> None:
        assert actions.discrete is not None
        options, memory, pot = self.options, self.memory, self.options.pot_size
        multipliers = np.full(options.groups, options.multiplier, np.float64)
        _play(rows, actions.discrete, pot, multipliers, options.cost, outcome.reward)
        _remember(rows, actions.discrete, memory["paid"], memory["share"], memory["played"])
        outcome.terminated[rows] = memory["played"][rows] >= options.rounds
        outcome.info["cooperation"][rows] = memory["share"][rows]
        for index, key in enumerate(options.pot_keys):
            players = slice(index * pot, (index + 1) * pot)
            outcome.info[key][rows] = memory["paid"][rows, players].mean(axis=1)

    def observe(self, rows: Array, out: Array) -> None:
        if self.options.observe == "all":
            out[:] = self.memory["share"][rows, None, None]
            return
        pot = self.options.pot_size
        paid = self.memory["paid"][rows].reshape(len(rows), self.options.groups, pot)
        out[..., 0] = paid.mean(axis=2).repeat(pot, axis=1)

    def state(self, rows: Array, out: Array) -> None:
        out[:, 0] = self.memory["share"][rows]
        out[:, 1] = self.memory["played"][rows] / self.options.rounds

    def render(self, row: int, size: int) -> Image:
        """Draws a ring of players for each pot. Those who paid in the last round are green."""
        seating = _Seating(self.options)
        canvas = Canvas(size, seating.view)
        played, share = self.memory["played"][row], self.memory["share"][row]
        paid = self.memory["paid"][row] * (played > 0)
        for (x, y), own in zip(seating.pots, paid.reshape(self.options.groups, -1), strict=True):
            canvas.disc(x, y, _POT_RADIUS, (232, 228, 214))
            canvas.disc(x, y, _POT_RADIUS * math.sqrt(own.mean()), _POT)
        for number, (pot, x, y) in enumerate(seating.players):
            if paid[number]:
                canvas.line((x, y), seating.pots[pot], seating.radius / 4, _POT)
            canvas.disc(x, y, seating.radius, _PAID if paid[number] else _KEPT)
            canvas.letter(x, y, 1.1 * seating.radius, str(number))
        return canvas.finish(
            f"round {played}: {share:.0%} paid" if played else "before the first round"
        )

    def figures(self, row: int) -> list[Figure]:
        seating, figures = _Seating(self.options), []
        for agent, (pot, x, y) in zip(self.spec.agents, seating.players, strict=True):
            figure = seating.view.figure(agent.name, x, y, seating.radius)
            own_pot = self.options.agents + pot
            figure.choices.extend([Gesture(), Gesture(target=own_pot, verb="pay into")])
            if self.options.observe == "pot" or self.options.groups == 1:
                figure.rows["cooperation"].indices.append(own_pot)
            figures.append(figure)
        for pot, (x, y) in enumerate(seating.pots):
            figures.append(seating.view.figure(f"pot_{pot}", x, y, _POT_RADIUS))
        return figures


class _Seating:
    """Places the pots in a grid for the picture, and each one's players in a ring round it."""

    def __init__(self, options: PublicGoodsOptions) -> None:
        seats = options.pot_size
        columns = math.ceil(math.sqrt(options.groups))
        lines = math.ceil(options.groups / columns)
        keys = [Key("paid", _PAID), Key("has not paid", _KEPT), Key("the pot", _POT)]
        self.view = View(columns, keys)
        self.radius = min(0.14, 2 / seats)
        self.pots: list[tuple[float, float]] = [
            (2 * (pot % columns) - columns + 1, lines - 1 - 2 * (pot // columns))
            for pot in range(options.groups)
        ]
        angles = [2 * math.pi * seat / seats for seat in range(seats)]
        self.players = [
            (pot, x + 0.72 * math.sin(angle), y + 0.72 * math.cos(angle))
            for pot, (x, y) in enumerate(self.pots)
            for angle in angles
        ]
        """Each player's pot, and its place."""
