"""A folder of credentials, as a client reads it.

docs/reference/reliability.md describes its files.
"""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from coplay.errors import InvalidArgumentError, NotFoundError

VARIABLE = "COPLAY_CREDENTIALS"
CERTIFICATE, KEY, AUTHORITY, TOKEN = "tls.crt", "tls.key", "ca.crt", "token"
ANY_ADDRESS = "coplay.invalid"
"""A name that no host has. A certificate for it is trusted by itself, wherever it is served."""


def read_pem(path: Path) -> bytes:
    return path.read_text(encoding="utf-8-sig", errors="replace").encode()


def read_token(folder: Path) -> str:
    if not (folder / TOKEN).is_file():
        raise NotFoundError(
            f"there is no file {folder / TOKEN}: `coplay credentials DIR` makes such a folder"
        )
    token = read_pem(folder / TOKEN).decode().strip()
    if not re.fullmatch(r"[!-~]{16,512}", token):
        raise InvalidArgumentError(
            f"{folder / TOKEN} should hold 16 to 512 ASCII characters, with no spaces"
        )
    return token


@dataclass(frozen=True)
class Credentials:
    """What a client needs for a server with TLS: its token, and whom to trust."""

    token: str = field(repr=False)
    trusted: bytes | None = field(default=None, repr=False)
    """The trusted certificates as PEM. With None, the public authorities are trusted."""
    server_name: str | None = None
    """The name that the server's certificate must have, if it is not the host's."""
    folder: Path | None = None
    """Where the token is read again, if a server refuses it."""

    @classmethod
    def find(cls, given: "str | os.PathLike[str] | Credentials | None") -> "Credentials | None":
        """Reads the given folder or, with none, the one that COPLAY_CREDENTIALS names."""
        if isinstance(given, Credentials):
            return given
        folder = given or os.environ.get(VARIABLE)
        return cls.read(Path(folder)) if folder else None

    @classmethod
    def read(cls, folder: Path) -> "Credentials":
        from cryptography import x509

        token = read_token(folder)
        for path in (folder / AUTHORITY, folder / CERTIFICATE):
            if path.is_file():
                trusted = read_pem(path)
                try:
                    first = x509.load_pem_x509_certificates(trusted)[0]
                except ValueError:
                    raise InvalidArgumentError(f"{path} is no certificate in PEM form") from None
                pinned = first.subject.rfc4514_string() == f"CN={ANY_ADDRESS}"
                return cls(token, trusted, ANY_ADDRESS if pinned else None, folder.absolute())
        return cls(token, folder=folder.absolute())
