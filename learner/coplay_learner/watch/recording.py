"""Plays one episode in one copy, and writes down each step for the page."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from google.protobuf.json_format import MessageToDict
from PIL import Image

import coplay
from coplay.errors import UnsupportedError
from coplay.steps import Step, by_kind
from coplay_learner.algorithms.base import Policy, scores_of
from coplay_learner.training.episodes import Episodes
from coplay_learner.watch.agents import AgentView, picture_address, rounded

_FRAME_PIXELS = 640
_REWARD_DECIMALS = 9
"""The page sums the rewards, so their rounding must not add up to a digit that it shows."""
_MOST_BYTES = 48 << 20
"""A recording stops at about this size, which a browser still handles with ease."""


@dataclass
class Episode:
    """One episode. `means` has its results, unless it was cut before its end or was lost."""

    length: int = 0
    means: dict[str, float] = field(default_factory=dict)
    steps: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Recorder:
    """Plays episodes of a batch of one copy that does not restart by itself.

    `spec` is that of the batch, with the teams that the run has declared.
    """

    def __init__(self, env: coplay.RemoteEnv, spec: coplay.Spec, most_steps: int) -> None:
        self.agents = [AgentView(spec, place) for place in range(spec.num_agents)]
        self.why_no_frames = "" if spec.renders else f"{spec.name} cannot draw itself."
        self._env = env
        self._spec = spec
        self._most_steps = most_steps

    def play(self, policy: Policy, seed: int, *, record: bool) -> Episode:
        """Plays an episode. Without `record`, it only finds the results, which is much faster."""
        episode, totals, size = Episode(), Episodes(self._spec, 1), 0
        step = self._env.reset(seed=seed)
        while not (step.ended[0] or step.lost[0]):
            if episode.length >= self._most_steps or size > _MOST_BYTES:
                episode.notes.append(f"The episode was cut after {episode.length:,} steps.")
                break
            actions = policy(step)
            shown = self._show(step) | self._decision(step, actions, policy) if record else {}
            step = self._env.step(actions)
            totals.add(step)
            episode.length += 1
            if record:
                episode.steps.append(shown | {"rewards": rounded(step.reward[0], _REWARD_DECIMALS)})
                size += len(json.dumps(shown))
        if step.lost[0]:
            episode.notes.append("The game crashed, and the episode was lost.")
        elif record:
            episode.steps.append(self._show(step))
        episode.means = totals.take().means
        return episode

    def close(self) -> None:
        self._env.close()

    def _show(self, step: Step) -> dict[str, Any]:
        rows = step.observation[0]
        return {
            **self._picture(),
            "alive": step.alive[0].tolist(),
            "observations": [
                view.observation(row) for view, row in zip(self.agents, rows, strict=True)
            ],
        }

    def _decision(self, step: Step, actions: Any, policy: Policy) -> dict[str, Any]:
        """Lists each agent's legal choices with their scores, and what it did."""
        actions = by_kind(actions, is_discrete=bool(self._spec.num_choices))
        decision: dict[str, Any] = {}
        if actions.continuous is not None:
            decision["numbers"] = [rounded(own) for own in actions.continuous[0]]
        if actions.discrete is not None and step.action_mask is not None:
            legal = [np.flatnonzero(mask) for mask in step.action_mask[0]]
            decision["chosen"] = np.asarray(actions.discrete)[0].tolist()
            decision["legal"] = [own.tolist() for own in legal]
            decision["scores"] = {
                name: [rounded(row[own]) for row, own in zip(scores[0], legal, strict=True)]
                for name, scores in scores_of(policy).items()
            }
        return decision

    def _picture(self) -> dict[str, Any]:
        """Returns the frame, and the figures in it, if the environment has them."""
        if self.why_no_frames:
            return {}
        try:
            size = 0 if self._spec.hosted else _FRAME_PIXELS
            pixels, figures = self._env.render_with_figures(size=size)
        except UnsupportedError as error:
            self.why_no_frames = f"{error}."
            return {}
        picture = Image.fromarray(pixels)
        picture.thumbnail((_FRAME_PIXELS, _FRAME_PIXELS))
        return {"frame": picture_address(picture), "figures": list(map(MessageToDict, figures))}
