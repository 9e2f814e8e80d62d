"""The flags with which `coplay train` hosts or joins a game. See docs/guides/seats.md."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from coplay.errors import InvalidArgumentError

if TYPE_CHECKING:
    from coplay_learner.config.schema import RunConfig

GuestsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--guest",
        metavar="TEAM",
        help="Host a game, and leave this team to another process, which takes it with "
        "--join. May be repeated.",
    ),
]
JoinOption = Annotated[
    str | None,
    typer.Option(
        metavar="TEAM",
        help="Train only this team, as a guest in the game that another process hosts.",
    ),
]
TicketsOption = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="The folder in which a host writes a ticket for each guest, and a guest finds "
        "its own. --guest and --join need it, and --server too.",
    ),
]


def check_flags(config: "RunConfig", tickets: Path | None, servers: list[str] | None) -> None:
    """Refuses flags with which a host and its guests could not meet."""
    if config.seats.is_used and not (tickets and servers):
        raise InvalidArgumentError(
            "a game with seats needs --server, with an address that all its players reach, and "
            "--tickets, with a folder in which the host leaves a file for each guest"
        )
    if config.seats.is_used and config.workers > 1:
        raise InvalidArgumentError("a run with seats has one process: leave out --workers")
    if tickets and not config.seats.is_used:
        raise InvalidArgumentError("--tickets needs --guest TEAM to host a game, or --join TEAM")
