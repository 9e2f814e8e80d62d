"""Players that follow a fixed rule, and random play."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from coplay import plugins
from coplay.battles import TACTICS, ScriptedTeam
from coplay.client.sampling import sample_actions
from coplay.errors import InvalidArgumentError
from coplay.hints import brief, suggest
from coplay.pursuit import FleeingPrey
from coplay.specs import Spec, width
from coplay.steps import Step
from coplay.tensors import Array
from coplay_learner.algorithms import is_outside
from coplay_learner.algorithms.base import Policy
from coplay_learner.state import Stateful


class _BattleTactic(ScriptedTeam, Stateful):
    """A battle's scripted team, whose memory of its targets goes into checkpoints."""

    saved = ("targets",)


class ChasingPredators:
    """A policy by which each predator heads for the nearest prey, with all its force."""

    def __init__(self, spec: Spec) -> None:
        parts = spec.observation_parts
        if not parts or parts[-1].name != "prey":
            raise InvalidArgumentError("the chasing script plays the predators of a pursuit game")
        self._first_column = width(parts[:-1])
        self._prey = parts[-1]

    def __call__(self, step: Step) -> Array:
        shape = (*step.alive.shape, self._prey.entities, self._prey.size)
        offsets = step.observation[..., self._first_column :].reshape(shape)[..., :2]
        distances = np.linalg.norm(offsets, axis=-1, keepdims=True)
        # A prey that has been caught is observed as zeros.
        distances[distances == 0] = np.inf
        nearest = distances.argmin(axis=2, keepdims=True)
        heading = np.take_along_axis(offsets, nearest, axis=2)[:, :, 0]
        longer_side = np.abs(heading).max(axis=-1, keepdims=True)
        return np.asarray(heading / np.where(longer_side > 0, longer_side, 1))


_SCRIPTS: dict[str, Callable[[Spec], Policy]] = {
    **{tactic: functools.partial(_BattleTactic, tactic=tactic) for tactic in TACTICS},
    "chase": ChasingPredators,
    "flee": FleeingPrey,
}
"""Each makes a policy for a team's spec, or raises InvalidArgumentError if it cannot play it."""
BUILT_IN = ("random", *_SCRIPTS)
"""The names of all scripted players that come with Coplay."""


def fixed_policy(player: str, spec: Spec, rng: np.random.Generator) -> Policy:
    """Returns a script, random play, or the policy that always takes one action.

    An action is given by its name or its number.
    """
    actions = spec.meaning.choices
    if player in actions:
        return constant_policy(spec, actions.index(player))
    if player.isdecimal():
        return constant_policy(spec, int(player))
    if player in BUILT_IN or is_outside(player):
        return scripted_policy(player, spec, rng)
    raise InvalidArgumentError(
        f"unknown player {brief(player)}: {suggest(player, [*actions, *BUILT_IN])} "
        "(others are an action's number, and 'package.module:function')"
    )


def scripted_policy(name: str, spec: Spec, rng: np.random.Generator) -> Policy:
    """Returns "random" play, a built-in script, or a user's "package.module:name", for one team."""
    if name == "random":

        def play_at_random(step: Step) -> Any:
            return sample_actions(spec, len(step.alive), step.action_mask, rng)

        return play_at_random
    make = _SCRIPTS[name] if name in _SCRIPTS else plugins.load(name)
    policy: Policy | None = make(spec) if callable(make) else None
    if not callable(policy):
        raise InvalidArgumentError(
            f"{name} should take a team's spec, and return a function from a step to its actions"
        )
    return policy


def can_play(name: str, spec: Spec) -> bool:
    """Says whether `scripted_policy` has a policy of that name for the team with this spec."""
    try:
        scripted_policy(name, spec, np.random.default_rng(0))
    except InvalidArgumentError:
        return False
    return True


def constant_policy(spec: Spec, action: int | list[float]) -> Policy:
    """Returns a policy by which every agent always takes this action."""
    if spec.num_choices and spec.action_size:
        raise InvalidArgumentError(
            f"{spec.name} has both discrete and continuous actions, and a constant gives only one "
            "kind: use 'random', or a script of your own"
        )
    if spec.num_choices:
        return _constant_choice(spec, action)
    low, high = spec.action_bounds
    vector = np.array(action, np.float32)
    if vector.shape != (spec.action_size,) or np.any((vector < low) | (vector > high)):
        raise InvalidArgumentError(
            f"constant is {brief(action)}, but {spec.name} takes a list of {spec.action_size} "
            "numbers within its bounds"
        )
    return lambda step: np.tile(vector, (*step.alive.shape, 1))


def _constant_choice(spec: Spec, action: int | list[float]) -> Policy:
    choices = int(spec.choices.min())
    if not (isinstance(action, int) and 0 <= action < choices):
        raise InvalidArgumentError(
            f"constant is {brief(action)}, but {spec.name} takes a choice from 0 to {choices - 1}"
        )

    def play(step: Step) -> Array:
        """An agent that may not take the action takes its first legal one."""
        mask = step.action_mask
        if mask is None:
            return np.full(step.alive.shape, action, np.int32)
        return np.where(mask[..., action], action, mask.argmax(axis=-1)).astype(np.int32)

    return play
