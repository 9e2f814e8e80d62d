"""The users of a server. Each has a file NAME.user in its folder, with digests of their tokens."""

import logging
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, TypeVar

import pydantic

from coplay.errors import CoplayError, InvalidArgumentError
from coplay.hints import brief
from coplay.transport.credentials import read_token
from coplay_server.rpc.certificates import ServerCredentials
from coplay_server.simulation import audit
from coplay_server.simulation.owners import ANONYMOUS, OPERATOR, digest

OTHERS = "others"
"""In the metrics, this stands for the users who have no label of their own."""
SUFFIX = ".user"

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,31}")
_LOOK_SECONDS = 0.1
_log = logging.getLogger(__name__)

Found = TypeVar("Found")


class Token(pydantic.BaseModel):
    sha256: Annotated[str, pydantic.Field(pattern="^[0-9a-f]{64}$")]
    expires: pydantic.AwareDatetime | None = None


class UserFile(pydantic.BaseModel):
    """What a server's folder holds of one user. The newest token is the last."""

    format: Literal[1]
    tokens: list[Token]

    @classmethod
    def read(cls, path: Path) -> "UserFile":
        check_name(path.stem)
        try:
            return cls.model_validate_json(path.read_text("utf-8-sig", errors="replace"))
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            place = "".join(f"{part}: " for part in first["loc"][-1:])
            raise InvalidArgumentError(
                f"{path} is damaged, or is of a later Coplay ({place}{first['msg']}). "
                "Revoke that user, and add them again"
            ) from None


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InvalidArgumentError(
            f"the user's name is {brief(name)}, but should be 1 to 32 ASCII letters, digits, "
            "'.', '_' and '-', and start with a letter or a digit"
        )
    if name.lower() in (OPERATOR, ANONYMOUS, OTHERS):
        raise InvalidArgumentError(f"the server itself uses the name {name!r}: choose another")


def user_files(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.iterdir() if path.suffix == SUFFIX and path.name[0] != "."
    )


class _Table(NamedTuple):
    operator_token: str
    files: dict[str, UserFile]
    by_digest: dict[bytes, tuple[str, Token]]

    @classmethod
    def of(cls, operator_token: str, files: dict[str, UserFile]) -> "_Table":
        by_digest = {digest(operator_token): (OPERATOR, Token(sha256="0" * 64))}
        for name, file in files.items():
            by_digest |= {bytes.fromhex(token.sha256): (name, token) for token in file.tokens}
        return cls(operator_token, files, by_digest)


class Users:
    """Says whose a token is, and follows the folder as users are added and revoked."""

    def __init__(self, credentials: ServerCredentials) -> None:
        self._folder = credentials.folder
        paths = user_files(self._folder) if self._folder else []
        self._table = _Table.of(credentials.token, {it.stem: UserFile.read(it) for it in paths})
        self._lock = threading.Lock()
        self._problems: set[str] = set()
        self._searched_at = 0.0

    @property
    def has_added_users(self) -> bool:
        return bool(self._table.files)

    @property
    def names(self) -> list[str]:
        return sorted([OPERATOR if self._table.operator_token else ANONYMOUS, *self._table.files])

    def holder(self, token_digest: bytes) -> str | None:
        """Returns the user whose token this is, or None if it is not valid now."""
        table = self._table
        if not table.operator_token:
            return ANONYMOUS
        user, token = table.by_digest.get(token_digest, (None, None))
        if token and token.expires and token.expires.timestamp() <= time.time():
            return None
        return user

    def search(self, token_digest: bytes) -> str | None:
        """Returns what `holder` does, after rereading the folder if the token is unknown."""
        is_time = time.monotonic() > self._searched_at + _LOOK_SECONDS
        if is_time and self.holder(token_digest) is None:
            self.refresh()
            self._searched_at = time.monotonic()
        return self.holder(token_digest)

    def refresh(self) -> None:
        """Reads the folder again. A file that cannot be read keeps its previous content."""
        folder, problems = self._folder, set()
        if folder is None:
            return

        def attempt(read: Callable[[Path], Found], path: Path) -> Found | None:
            try:
                return read(path)
            except (CoplayError, OSError) as error:
                problems.add(str(error))
                return None

        with self._lock:
            old, paths = self._table, attempt(user_files, folder)
            files = old.files
            if paths is not None:
                read = {it.stem: attempt(UserFile.read, it) or files.get(it.stem) for it in paths}
                files = {name: file for name, file in read.items() if file}
            self._table = _Table.of(attempt(read_token, folder) or old.operator_token, files)
            for name in sorted(files.keys() ^ old.files.keys()):
                audit.record("added" if name in files else "revoked", user=name)
            for problem in problems - self._problems:
                _log.warning("a change to the credentials is ignored: %s", problem)
            self._problems = problems
