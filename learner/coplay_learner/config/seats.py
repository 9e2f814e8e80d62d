"""The settings of a run that shares its game with other processes. See docs/guides/seats.md."""

from collections.abc import Mapping, Sequence

from pydantic import Field

from coplay.errors import InvalidArgumentError
from coplay.hints import brief, suggest
from coplay.seating import Late, Shared
from coplay.validation import Options
from coplay_learner.teams.options import PlayerConfig


class SeatsConfig(Options):
    """Says which teams other processes play in training. Evaluation needs none of them."""

    guests: list[str] = Field(default=[])
    """The teams that this run, as the host, leaves to guests. `--guest TEAM` adds one."""
    join: str = ""
    """The team that this run trains as a guest, which `--join TEAM` sets. `guests`, `late` and
    `share` then have no effect."""
    timeout: float = Field(default=600.0, gt=0, le=1e9)
    """The seconds to wait for another process, which may be starting, evaluating or resuming."""
    late: Late = "fail"
    """What happens if a guest has not acted within `timeout`: with "fail" the run stops with a
    checkpoint, and with "default" the guest's agents play default actions."""
    share: list[Shared] = Field(default=[])
    """What guests get besides their own agents: any of "state", "infos", "renders" and "snapshots".
    Of the built-in algorithms, only "ippo" and "vdn" can join without "state"."""

    @property
    def is_used(self) -> bool:
        return bool(self.join or self.guests)

    def remote_teams(self, teams: Sequence[str]) -> list[str]:
        """Returns those of a game's teams that other processes play."""
        key, named = ("join", [self.join]) if self.join else ("guests", self.guests)
        for team in named:
            if team not in teams:
                raise InvalidArgumentError(
                    f"seats.{key} has {brief(team)}, which is no team of the game: "
                    f"{suggest(team, teams)}"
                )
        if self.join:
            return [team for team in teams if team != self.join]
        return [team for team in teams if team in self.guests]

    def local_players(
        self, teams: Sequence[str], players: Mapping[str, PlayerConfig]
    ) -> dict[str, PlayerConfig]:
        """Returns who plays each team within this process, which is what evaluation needs.

        A team that learns in another process plays at random here.
        """
        stand_ins = {
            team: PlayerConfig(player="random")
            for team in self.remote_teams(teams)
            if players.get(team, PlayerConfig()).learns
        }
        return {**players, **stand_ins}
