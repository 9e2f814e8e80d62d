"""Defines the pursuit game's options and spec, and calls its kernels."""

import dataclasses
from collections.abc import Mapping
from typing import Literal, Self

import numpy as np
from gymnasium.spaces import Box
from PIL.Image import Image
from pydantic import Field, model_validator

from coplay.specs import Agent, Meaning, Part, Spec, TeamLayout, width
from coplay.steps import Actions
from coplay.tensors import Array
from coplay.v1.service_pb2 import Figure, Gesture
from coplay.validation import Options
from coplay_server.envs.base import Environment, Outcome, Slot
from coplay_server.envs.canvas import nearest_first
from coplay_server.envs.pursuit import observations, physics, picture, shaping

_MAX_STEPS = 1_000_000
_MAX_RADIUS = 10.0
_MAX_AID = 100.0


class PursuitOptions(Options):
    num_predators: int = Field(3, ge=1, le=1000)
    """The number of predators."""
    num_prey: int = Field(1, ge=1, le=1000)
    """The number of prey. The predators win when all are caught."""
    num_obstacles: int = Field(2, ge=0, le=1000)
    """The number of obstacles, which are fixed discs."""
    captors: int = Field(1, ge=1)
    """How many predators must be within `capture_radius` of a prey at once to catch it."""
    capture_radius: float = Field(0.15, gt=0, le=_MAX_RADIUS)
    """The distance between centres within which a predator helps to catch a prey. Lengths are in
    the world's units, in which predators and prey start between -1 and 1."""
    predator_radius: float = Field(0.075, gt=0, le=_MAX_RADIUS)
    """The radius of a predator's body."""
    prey_radius: float = Field(0.05, gt=0, le=_MAX_RADIUS)
    """The radius of a prey's body."""
    obstacle_radius: float = Field(0.2, gt=0, le=_MAX_RADIUS)
    """The radius of an obstacle."""
    max_steps: int = Field(25, ge=1, le=_MAX_STEPS)
    """The time limit, in steps, at which an episode is truncated."""
    prey: Literal["random", "flee", "agents"] = "random"
    """How the prey move: by uniformly "random" forces, or they "flee" from the nearest predator, or
    they are a second team of "agents"."""
    observation: Literal["full", "paper"] = "full"
    """What agents see: "full" has every body, and "paper" leaves out the obstacles and the prey's
    alive flags, as IGE's paper does."""
    order: Literal["fixed", "nearest"] = "fixed"
    """How an observation lists the bodies of each kind: "fixed" by index, or "nearest" first, with
    caught prey last."""
    catch_reward: float = Field(0.0, ge=0, le=_MAX_AID)
    """A training aid: what a predator gets when the prey assigned to it is caught."""
    approach_reward: float = Field(0.0, ge=0, le=_MAX_AID)
    """A training aid: what a predator gets for each unit of distance by which it closes in on the
    prey assigned to it."""

    @model_validator(mode="after")
    def _can_be_won(self) -> Self:
        if self.captors > self.num_predators:
            raise ValueError(
                f"option 'captors' is {self.captors}, but there are {self.num_predators} predators"
            )
        return self


def _bodies_observed(options: PursuitOptions, own: range, opponents: range) -> Array:
    """Returns a row for each of a team's bodies, with those that it observes in their order."""
    movers = options.num_predators + options.num_prey
    obstacles = range(movers, movers + options.num_obstacles)
    if options.observation == "paper":
        obstacles = range(0)
    rows = []
    for agent in own:
        allies = [other for other in own if other != agent]
        rows.append([*obstacles, *allies, *opponents])
    return np.array(rows, np.uint32)


_COLUMNS = {
    "self": [["vx", "vy", "x", "y"]],
    "obstacles": [["dx", "dy"]],
    "allies": [["dx", "dy"], ["dx", "dy", "present"]],
    "prey": [["dx", "dy", "vx", "vy"], ["dx", "dy", "vx", "vy", "present"]],
    "predators": [["dx", "dy", "vx", "vy"]],
}


def _observation_parts(options: PursuitOptions) -> tuple[tuple[Part, ...], tuple[Part, ...]]:
    """Returns the parts of a predator's observation, and those of a prey's."""
    full = options.observation == "full"
    both = [Part("self", 1, 4)]
    if full:
        both.append(Part("obstacles", options.num_obstacles, 2))
    predators, prey = options.num_predators, options.num_prey
    return (
        (*both, Part("allies", predators - 1, 2), Part("prey", prey, 5 if full else 4)),
        (*both, Part("allies", prey - 1, 3 if full else 2), Part("predators", predators, 4)),
    )


def _meaning(observation: tuple[Part, ...]) -> Meaning:
    return Meaning(
        columns={
            name: next(tuple(names) for names in _COLUMNS[name] if len(names) == size)
            for name, _, size in observation
        },
        action_columns=("force x", "force y"),
        defining_options=("order",),
    )


def _agents(name: str, team: str, count: int, observation: tuple[Part, ...]) -> tuple[Agent, ...]:
    observation_space = Box(-np.inf, np.inf, (width(observation),), np.float32)
    force = Box(-1.0, 1.0, (2,), np.float32)
    return tuple(Agent(f"{name}_{i}", team, observation_space, force) for i in range(count))


class Pursuit(Environment[PursuitOptions]):
    options_type = PursuitOptions
    version = 1
    mutable_options = ("capture_radius", "catch_reward", "approach_reward")

    def __init__(self, options: PursuitOptions, spec: Spec, memory: Mapping[str, Array]) -> None:
        super().__init__(options, spec, memory)
        self._counts = (options.num_predators, options.num_prey)
        self._radius = np.repeat(
            [options.predator_radius, options.prey_radius, options.obstacle_radius],
            [*self._counts, options.num_obstacles],
        )
        self._bodies = memory["bodies"].view(physics.BODY)[..., 0]
        predators, prey = range(options.num_predators), range(*np.cumsum(self._counts))
        self._listed = _bodies_observed(options, predators, prey)
        self._listed_for_prey = _bodies_observed(options, prey, predators)

    @classmethod
    def describe(cls, options: PursuitOptions) -> Spec:
        of_predators, of_prey = _observation_parts(options)
        state = (
            Part("allies", options.num_predators, 4),
            Part("prey", options.num_prey, 5),
            Part("obstacles", options.num_obstacles, 2),
        )
        spec = Spec(
            agents=_agents("predator", "predators", options.num_predators, of_predators),
            observation_parts=of_predators,
            state_size=width(state),
            state_parts=state,
            infos={"won": "last", "length": "last"},
            max_episode_steps=options.max_steps,
            details={"columns": _COLUMNS},
            meaning=_meaning(of_predators),
        )
        if options.prey != "agents":
            return spec
        # The prey have the same state, in which they are the allies.
        prey_state = state[0]._replace(name="predators"), state[1]._replace(name="allies"), state[2]
        return dataclasses.replace(
            spec,
            agents=spec.agents + _agents("prey", "prey", options.num_prey, of_prey),
            observation_parts=(),
            infos={"won/predators": "last", "won/prey": "last", "length": "last"},
            meaning=spec.meaning.shared_with(_meaning(of_prey)),
            opposing_teams=("predators", "prey"),
            team_layouts={
                "predators": TeamLayout(of_predators, state, meaning=spec.meaning),
                "prey": TeamLayout(of_prey, prey_state, meaning=_meaning(of_prey)),
            },
        )

    @classmethod
    def slots(cls, options: PursuitOptions) -> dict[str, Slot]:
        bodies = options.num_predators + options.num_prey + options.num_obstacles
        return {
            # No body is as fast as 1 a step, so none gets this far.
            "bodies": Slot("f4", (bodies, 4), -_MAX_STEPS, _MAX_STEPS),
            "present": Slot("u1", (bodies,), 0, 1),
            "capture_radius": Slot("f8", (), 0, _MAX_RADIUS),
            "catch_reward": Slot("f4", (), 0, _MAX_AID),
            "approach_reward": Slot("f4", (), 0, _MAX_AID),
            "steps": Slot("i4", (), 0, options.max_steps),
        }

    def restart(self, rows: Array) -> None:
        memory = self.memory
        physics.scatter(rows, memory["rng"], self._bodies, sum(self._counts))
        memory["present"][rows] = 1
        for name in self.mutable_options:
            memory[name][rows] = getattr(self.options, name)
        memory["steps"][rows] = 0

    def advance(self, rows: Array, actions: Actions, outcome: Outcome) -> None:
        memory = self.memory
        weights = memory["catch_reward"], memory["approach_reward"]
        if not shaping.in_use(*weights):
            self._play(rows, actions, outcome)
            return
        world = rows, self._bodies, memory["present"]
        ring = self.options.predator_radius + self.options.prey_radius
        targets = shaping.assign(*world, self._counts)
        before = shaping.potential(*world, targets, ring, *weights)
        self._play(rows, actions, outcome)
        after = shaping.potential(*world, targets, ring, *weights)
        outcome.reward[rows, : self.options.num_predators] += after - before

    def _play(self, rows: Array, actions: Actions, outcome: Outcome) -> None:
        assert actions.continuous is not None
        options, memory, info = self.options, self.memory, outcome.info
        two_sided = options.prey == "agents"
        acted = self.alive(rows) if two_sided else None
        physics.advance(
            rows,
            actions.continuous,
            memory["rng"],
            self._bodies,
            memory["present"],
            memory["capture_radius"],
            self._radius,
            self._counts,
            options.captors,
            options.prey == "flee",
            outcome.terminated,
        )
        won = info["won/predators" if two_sided else "won"]
        out = outcome.reward, outcome.truncated, won, info["length"]
        physics.score(
            rows, memory["steps"], options.max_steps, options.num_predators, outcome.terminated, out
        )
        if acted is not None:
            outcome.reward[rows] -= physics.WIN_REWARD * (acted & ~self.alive(rows))
            info["won/prey"][rows] = outcome.truncated[rows] & ~outcome.terminated[rows]

    def alive(self, rows: Array) -> Array:
        if self.options.prey != "agents":
            return super().alive(rows)
        return np.asarray(self.memory["present"][rows, : self.spec.num_agents] > 0)

    def observe(self, rows: Array, out: Array) -> None:
        full = self.options.observation == "full"
        nearest = self.options.order == "nearest"
        world = rows, self._bodies, self.memory["present"]
        predators, prey = self._counts
        if self.options.prey != "agents":
            observations.observe(*world, self._listed, prey, full, nearest, out)
            return
        size = width(self.spec.team_layouts["predators"].observation_parts)
        of_predators = np.empty((len(rows), predators, size), np.float32)
        observations.observe(*world, self._listed, prey, full, nearest, of_predators)
        out[:] = 0
        out[:, :predators, :size] = of_predators
        observations.observe_as_prey(*world, self._listed_for_prey, predators, full, nearest, out)

    def state(self, rows: Array, out: Array) -> None:
        observations.state(rows, self._bodies, self.memory["present"], self._counts, out)

    def render(self, row: int, size: int) -> Image:
        return picture.draw(self._scene(row), int(self.memory["steps"][row]), size)

    def figures(self, row: int) -> list[Figure]:
        scene = self._scene(row)
        figures = picture.figures(scene)
        listings = [*self._listed, *self._listed_for_prey]
        for body, agent in enumerate(self.spec.agents):
            listed = listings[body]
            layout = self.spec.team_layouts.get(agent.team) or self.spec
            figures[body].rows["self"].indices.append(body)
            for part in layout.observation_parts[1:]:
                shown, listed = listed[: part.entities], listed[part.entities :]
                if self.options.order == "nearest":
                    shown = shown[
                        nearest_first(scene.places[body], scene.places[shown], scene.present[shown])
                    ]
                figures[body].rows[part.name].indices.extend(shown.tolist())
            figures[body].numbers.extend([Gesture(dx=1), Gesture(dy=-1)])
        return figures

    def _scene(self, row: int) -> picture.Scene:
        return picture.Scene(
            *self._counts,
            places=self.memory["bodies"][row, :, :2],
            radii=self._radius,
            present=self.memory["present"][row] > 0,
            capture_radius=self.memory["capture_radius"][row],
        )
