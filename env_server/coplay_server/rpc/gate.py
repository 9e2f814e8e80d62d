"""Says who makes a call, and keeps out those who were revoked or evicted."""

import contextlib
import functools
import threading
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import grpc

from coplay.errors import CoplayError, PermissionDeniedError, UnauthenticatedError
from coplay.transport.settings import OWNER_KEY, RUN_KEY, RUN_LENGTH, TOKEN_KEY
from coplay_server.rpc.refusals import Refusals
from coplay_server.rpc.users import Users
from coplay_server.simulation.owners import Owner, digest
from coplay_server.simulation.peers import Peer, peer_at
from coplay_server.simulation.sessions import Sessions

_KEY_LENGTHS = range(16, 129)
_REMEMBERED_EVICTIONS = 20_000
_WRONG_TOKEN = "the token is wrong, or has been revoked"


class TokenCheck(grpc.ServerInterceptor):
    """Refuses a call without a valid token before its request is read. Health checks need none."""

    def __init__(self, users: Users, refusals: Refusals) -> None:
        self._users = users
        self._refusals = refusals

    def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        metadata = dict(handler_call_details.invocation_metadata)
        is_health_check = handler_call_details.method == "/grpc.health.v1.Health/Check"
        if is_health_check or self._users.search(_token_digest(metadata)):
            return continuation(handler_call_details)
        message = _WRONG_TOKEN if TOKEN_KEY in metadata else "a token is needed, and none was sent"

        def refuse(_: object, context: grpc.ServicerContext) -> Any:
            stranger = Owner("", b"", peer=_peer(context.peer()))
            self._refusals.record(UnauthenticatedError(message), "", stranger)
            context.abort(grpc.StatusCode.UNAUTHENTICATED, message)

        return grpc.stream_stream_rpc_method_handler(refuse)


@dataclass(frozen=True, eq=False)
class Visit:
    """One call or stream, and who makes it."""

    owner: Owner
    token_digest: bytes = field(repr=False)
    context: grpc.ServicerContext


class Gate:
    """Checks each call and each message, so that an old stream has only a new one's rights."""

    def __init__(self, users: Users, sessions: Sessions) -> None:
        self.users = users
        self._sessions = sessions
        self._lock = threading.Lock()
        self._streams: set[Visit] = set()
        self._evicted: dict[Owner, str] = {}
        """The clients that were evicted, oldest first, each with the user who did it."""

    def identify(self, context: grpc.ServicerContext, *, needs_key: bool) -> Visit:
        """Reads a call's metadata. Where no owner key is needed, the connection stands for it."""
        metadata: dict[str, Any] = dict(context.invocation_metadata())
        token_digest, address = _token_digest(metadata), context.peer()
        user = self.users.holder(token_digest)
        if user is None:
            raise UnauthenticatedError(_WRONG_TOKEN)
        owner = Owner(
            user,
            digest(_key(metadata) if needs_key else address),
            run=_printable(metadata.get(RUN_KEY, b"")),
            peer=_peer(address),
            has_own_share=not self.users.has_added_users,
        )
        return Visit(owner, token_digest, context)

    def objection(self, visit: Visit) -> CoplayError | None:
        """Returns why a caller may not go on, if there is a reason."""
        if self.users.holder(visit.token_digest) != visit.owner.user:
            return UnauthenticatedError(_WRONG_TOKEN)
        if self._evicted and (by := self._evicted.get(visit.owner)):
            return PermissionDeniedError(
                f"{by} has evicted this client from the server, and closed its simulators"
            )
        return None

    def check(self, visit: Visit) -> None:
        if error := self.objection(visit):
            raise error

    @contextlib.contextmanager
    def watching(self, visit: Visit) -> Iterator[None]:
        """Lets `sweep` end a stream, which may be idle and so never be checked."""
        with self._lock:
            self._streams.add(visit)
        try:
            yield
        finally:
            with self._lock:
                self._streams.discard(visit)

    def evict(self, clients: Iterable[Owner], by: str) -> int:
        """Keeps these clients out from now on. Returns how many simulators that has closed."""
        evicted = dict.fromkeys(clients, by)
        with self._lock:
            self._evicted = dict([*(self._evicted | evicted).items()][-_REMEMBERED_EVICTIONS:])
        return len(self._sessions.close_where(lambda it: it.owner in evicted, "evicted"))

    def sweep(self) -> None:
        """Ends the streams and frees the simulators of all who may not go on."""
        with self._lock:
            streams = list(self._streams)
        for visit in streams:
            if self.objection(visit):
                visit.context.cancel()
        # The names are looked up under the sessions' lock, so no simulator is newer than they are.
        names = functools.cache(lambda: set(self.users.names))
        self._sessions.close_where(lambda it: it.owner.user not in names(), "revoked")
        self._sessions.close_where(lambda it: it.owner in self._evicted, "evicted")


def _token_digest(metadata: Mapping[str, Any]) -> bytes:
    scheme, _, token = str(metadata.get(TOKEN_KEY, "")).partition(" ")
    return digest(token) if scheme == "Bearer" else b""


def _key(metadata: Mapping[str, Any]) -> str:
    key = metadata.get(OWNER_KEY)
    if isinstance(key, str) and key.isascii() and len(key) in _KEY_LENGTHS:
        return key
    raise UnauthenticatedError(
        f"the metadata {OWNER_KEY} should hold a random key of {_KEY_LENGTHS[0]} to "
        f"{_KEY_LENGTHS[-1]} characters"
    )


def _printable(name: bytes) -> str:
    """Returns a run's name without what could start a line of a log, or steer a terminal."""
    text = name.decode(errors="replace")[:RUN_LENGTH]
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def _peer(address: str) -> Peer | None:
    """Reads gRPC's text for an address, such as "ipv6:%5B::1%5D:50051"."""
    host, _, port = urllib.parse.unquote(address).partition(":")[2].rpartition(":")
    try:
        return peer_at(host.strip("[]"), int(port))
    except ValueError:
        return None
