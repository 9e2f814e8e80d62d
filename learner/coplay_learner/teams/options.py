"""The settings that say who plays each team. docs/teams.md describes them."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from coplay.hints import brief, suggest
from coplay.validation import Options
from coplay_learner.algorithms import is_outside
from coplay_learner.teams.scripts import BUILT_IN

_PLAYERS = ("learner", "mirror", "run", *BUILT_IN)
_NEEDED_PLAYERS = {
    "algorithm": ("learner", "run"),
    "team": ("mirror", "run"),
    "run": ("run",),
    "checkpoint": ("run",),
    "greedy": ("run",),
}
"""Each of these keys has a meaning only for those players."""


class PlayerConfig(Options):
    """Says who plays a team."""

    player: str = "learner"
    """A "learner", a "mirror" of one, a frozen "run", "random" play, or a script's name."""
    algorithm: dict[str, Any] = Field(default={})
    """A learner's changes to the run's `algorithm`. For a run, only the `name` of outside code."""
    run: str = ""
    """The folder of the run that plays."""
    checkpoint: Literal["latest", "best"] | int = "latest"
    """Which of that run's kept policies plays."""
    team: str = ""
    """The team whose policy plays, if there is a choice: one of that run's, or one to mirror."""
    greedy: bool = False
    """Whether the run plays its likeliest actions, or samples them as it did in training."""

    @property
    def learns(self) -> bool:
        """Whether the team's policy changes during training."""
        return self.player in ("learner", "mirror")

    @model_validator(mode="before")
    @classmethod
    def _let_a_folder_imply_its_player(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("run"):
            return {"player": "run", **values}
        return values

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if self.player not in _PLAYERS and not is_outside(self.player):
            raise ValueError(
                f"unknown player {brief(self.player)}: {suggest(self.player, _PLAYERS)} "
                "(a script of your own is named 'package.module:name')"
            )
        for key, players in _NEEDED_PLAYERS.items():
            is_set = getattr(self, key) != type(self).model_fields[key].default
            if is_set and self.player not in players:
                wanted = " or ".join(map(repr, players))
                raise ValueError(f"the key {key!r} is for player = {wanted}, not {self.player!r}")
        if self.player == "run" and not self.run:
            raise ValueError("player = 'run' needs the key 'run', with the run's folder")
        if self.player == "run" and self.algorithm.keys() - {"name", "encoder"}:
            raise ValueError(
                "a frozen run keeps its own algorithm: only its name and its encoder can be given"
            )
        return self


class PoolConfig(Options):
    """Makes learners play some of their games against earlier policies of the other team."""

    share: float = Field(default=0.0, ge=0, le=1)
    """The share of the copies in which one of the two teams is played from a pool."""
    every: int = Field(default=50_000, ge=1)
    """The steps after which each learner's policy joins its pool, and opponents are drawn anew."""
    size: int = Field(default=32, ge=1)
    """The most policies in a pool. They are spread evenly over the run so far."""
    opponents: int = Field(default=2, ge=1)
    """The policies of a pool that play a team at one time, each in its own copies."""
    hardness: float = Field(default=2.0, ge=0, le=100)
    """A policy is drawn in proportion to its score against the learner, to this power."""
