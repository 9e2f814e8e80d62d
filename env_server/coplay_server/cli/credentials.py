"""`coplay credentials` makes a server's folder, and adds, renews and revokes its users."""

import contextlib
import datetime
from pathlib import Path
from typing import Annotated

import typer

from coplay.errors import InvalidArgumentError, NotFoundError, PreconditionError
from coplay.hints import suggest
from coplay.transport.credentials import AUTHORITY, CERTIFICATE, KEY, TOKEN
from coplay_server.rpc import certificates, users
from coplay_server.rpc.users import Token, UserFile
from coplay_server.simulation.owners import digest

_OVERLAP = datetime.timedelta(days=1)


def credentials(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The server's folder.")],
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Add this user, and write DIR/users/NAME.")
    ] = None,
    renew: Annotated[
        bool, typer.Option("--renew", help="Give the user a new token. The old one lasts a day.")
    ] = False,
    revoke: Annotated[
        bool, typer.Option("--revoke", help="Remove the user, and close their simulators.")
    ] = False,
) -> None:
    """Make a certificate and a token for a server on a network, or change its users."""
    if renew and revoke:
        raise InvalidArgumentError("give either --renew or --revoke")
    if user is None:
        if renew or revoke:
            raise InvalidArgumentError("--renew and --revoke need a --user")
        certificates.make_folder(folder)
        print(
            f"Made {folder}. Give it to the server as --credentials.\n"
            f"Keep {KEY} secret, and also {TOKEN}, which is the operator's.\n"
            f"To add a user: coplay credentials {folder} --user NAME"
        )
        return

    users.check_name(user)
    if not (folder / KEY).is_file():
        raise NotFoundError(
            f"{folder} is no server's folder, as it has no {KEY}: "
            "`coplay credentials DIR` makes one"
        )
    names = [path.stem for path in users.user_files(folder)]
    if (renew or revoke) and user not in names:
        raise NotFoundError(f"{folder} has no user {user!r}: {suggest(user, names)}")
    if revoke:
        _revoke(folder, user)
    elif renew:
        _renew(folder, user)
    elif user.lower() in map(str.lower, names):
        raise PreconditionError(
            f"{folder} has a user {user!r} already: --renew gives them a new token"
        )
    else:
        own = _issue_token(folder, user, [])
        print(
            f"Added {user}. Move {own} to them, to use as --credentials.\n"
            "The server does not read that folder, and needs no restart."
        )


def _renew(folder: Path, user: str) -> None:
    end = datetime.datetime.now(datetime.UTC).replace(microsecond=0) + _OVERLAP
    tokens = UserFile.read(folder / f"{user}{users.SUFFIX}").tokens
    old = [Token(sha256=token.sha256, expires=token.expires or end) for token in tokens]
    own = _issue_token(folder, user, old)
    print(
        f"Renewed {user}. Move {own / TOKEN} into their folder, where running clients find it.\n"
        f"The old token works until {end:%Y-%m-%d %H:%M} UTC."
    )


def _revoke(folder: Path, user: str) -> None:
    (folder / f"{user}{users.SUFFIX}").unlink()
    own = folder / "users" / user
    for name in (TOKEN, CERTIFICATE, AUTHORITY):
        (own / name).unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        own.rmdir()
    print(f"Revoked {user}. A server that reads {folder} refuses them within seconds.")


def _issue_token(folder: Path, user: str, others: list[Token]) -> Path:
    """Writes the user's own folder with a new token, and returns it. The server gets a digest."""
    certificates.ServerCredentials.read(folder)
    own, token = folder / "users" / user, certificates.new_token()
    own.parent.mkdir(mode=0o700, exist_ok=True)
    own.mkdir(mode=0o700, exist_ok=True)
    if trusted := certificates.trusted_file(folder):
        certificates.write_secret(own / trusted.name, trusted.read_bytes())
    certificates.write_secret(own / TOKEN, f"{token}\n".encode())
    stored = UserFile(format=1, tokens=[*others, Token(sha256=digest(token).hex())])
    text = stored.model_dump_json(indent=2, exclude_none=True)
    certificates.write_secret(folder / f"{user}{users.SUFFIX}", f"{text}\n".encode())
    return own
