"""What the subcommands share: their flags, their tables, and the error for a missing extra."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer

from coplay.errors import UnsupportedError

LOCAL_ADDRESS = "127.0.0.1:50051"

AddressArgument = Annotated[str, typer.Argument(help="HOST:PORT.")]
ServersOption = Annotated[
    list[str] | None,
    typer.Option(
        "--server", metavar="ADDRESS", help="HOST:PORT. May be repeated. By default, a private one."
    ),
]
CredentialsOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="For TLS and a token. By default, $COPLAY_CREDENTIALS."),
]
TimeoutOption = Annotated[
    float, typer.Option(metavar="SECONDS", help="For one call to a server, recovery included.")
]


def install_line(extra: str) -> str:
    """Returns the command that adds an extra, from where Coplay itself was installed."""
    requirement = f"coplay[{extra}]"
    if origin := metadata.distribution("coplay").read_text("direct_url.json"):
        source = json.loads(origin)
        vcs = f"{source['vcs_info']['vcs']}+" if "vcs_info" in source else ""
        requirement += f" @ {vcs}{source['url']}"
    return f'pip install "{requirement}"'


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turns a failed import into the command that installs the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UnsupportedError(
            f"this command needs {error.name}. Install it with: {install_line(extra)}"
        ) from None


def print_table(rows: Sequence[tuple[str, ...]], header: tuple[str, ...] = ()) -> None:
    """Prints rows of text, in which nothing counts as markup."""
    from rich.console import Console
    from rich.table import Column, Table

    columns = [Column(title, overflow="fold") for title in header]
    table = Table(*columns, box=None, show_header=bool(header), pad_edge=False)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, highlight=False, emoji=False).print(table)
