"""The settings that say who plays each team. docs/guides/teams.md describes them."""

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
    """Who plays: a "learner" of its own, a "mirror" of another team's learner, a frozen "run",
    "random" legal actions, or a script. A script is "nearest", "focus" or "kite" in a battle,
    "chase" or "flee" in pursuit, or your own "package.module:name", and a key `run` implies a
    frozen run."""
    algorithm: dict[str, Any] = Field(default={})
    """A learner's changes to the run's `algorithm`, or with another `name`, to that algorithm's
    defaults. For a frozen run, only the `name` or `encoder` of any outside code that it needs."""
    run: str = ""
    """The folder of the frozen run that plays, relative to the config file. It may have had other
    team sizes."""
    checkpoint: Literal["latest", "best"] | int = "latest"
    """Which of the frozen run's kept policies plays: "latest", "best" or a number of steps."""
    team: str = ""
    """For a mirror, the team whose learner it shares, by default the first with one. For a frozen
    run, which of its teams plays, by default that of the same name or else its only one."""
    greedy: bool = False
    """Whether a frozen run plays its likeliest actions. By default it samples them, as it did in
    training."""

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
    """The share of the copies in which an earlier policy plays, half for each team. In the others
    the present policies meet, so 0 means no pool."""
    every: int = Field(default=50_000, ge=1)
    """The environment steps after which each learner's policy joins its pool, and opponents are
    drawn anew."""
    size: int = Field(default=32, ge=1)
    """The most policies in a pool, besides any that are in the middle of a game. They stay spread
    evenly over the run."""
    opponents: int = Field(default=2, ge=1)
    """How many policies of a pool play a team at one time, each in its own copies. Each costs a
    pass of a network in every step."""
    hardness: float = Field(default=2.0, ge=0, le=100)
    """A policy is drawn in proportion to its score against the learner, from 0 to 1, to this power.
    0 draws uniformly."""
