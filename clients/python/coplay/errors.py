"""Every error that Coplay raises. A server raises the same classes that its client does."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class CoplayError(Exception):
    """The base class of all of them. `code` is the name of the matching gRPC status."""

    code = "UNKNOWN"


class InvalidAction(NamedTuple):
    """An action that a server refused: where it is, and what is wrong with it."""

    field: str
    copy: int
    agent: str
    problem: str

    def as_error(self) -> "InvalidArgumentError":
        message = f"{self.field} of copy {self.copy}, agent {self.agent}, {self.problem}"
        error = InvalidArgumentError(message)
        error.action = self
        return error


class InvalidArgumentError(CoplayError, ValueError):
    """An option, config key, tensor, action or snapshot is bad."""

    code = "INVALID_ARGUMENT"
    action: InvalidAction | None = None
    """The illegal action, if the fault was one."""


class NotFoundError(CoplayError):
    """There is no such environment, simulator, preset or run."""

    code = "NOT_FOUND"


class SequenceError(CoplayError):
    """A call came out of order."""

    code = "ABORTED"


class PreconditionError(CoplayError):
    """The call is well formed, but does not fit the present state."""

    code = "FAILED_PRECONDITION"


class LateSeatsError(PreconditionError):
    """Other seats did not act in time. Nothing was played, and the call may be made again."""

    seats: Sequence[str] = ()
    """The names of those seats."""


class GameOverError(PreconditionError):
    """The host has closed the game in which this client was a guest."""


class PermissionDeniedError(CoplayError):
    """A guest or a user may not do this, or the client has lost its seat or was evicted."""

    code = "PERMISSION_DENIED"


class LimitError(CoplayError):
    """The call would go over one of the server's limits."""

    code = "RESOURCE_EXHAUSTED"
    retry_after: float | None = None
    """If the server is only busy, the seconds after which the call is worth repeating."""


class NoRoomError(LimitError):
    """A simulator would fit but for those of other clients, so it may fit later."""


class UnauthenticatedError(CoplayError):
    """The server does not know who is calling."""

    code = "UNAUTHENTICATED"


class UnsupportedError(CoplayError):
    """The environment, server or installation cannot do this."""

    code = "UNIMPLEMENTED"


class ServerError(CoplayError):
    """Something failed inside the server."""

    code = "INTERNAL"


class UnavailableError(CoplayError, ConnectionError):
    """No answer came, so the call may or may not have been applied."""

    code = "UNAVAILABLE"


class EpisodeLostError(CoplayError):
    """The environment failed in mid-episode. There is no valid transition to return."""

    code = "DATA_LOSS"


class ReplayError(CoplayError):
    """A simulator was rebuilt after a failure, and did not do what the first one had."""


def from_code(code: str, message: str) -> CoplayError:
    """Returns the error for the name of a gRPC status."""
    kinds = {kind.code: kind for kind in CoplayError.__subclasses__() if "code" in vars(kind)}
    return kinds.get(code, CoplayError)(message)


@contextlib.contextmanager
def naming(place: str) -> Iterator[None]:
    """Puts `place` before the message of any CoplayError."""
    try:
        yield
    except CoplayError as error:
        error.args = (f"{place}: {error}",)
        raise
