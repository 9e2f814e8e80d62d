"""One channel to one server: its credentials, owner key, deadlines, leases and errors."""

import contextlib
import functools
import math
import secrets
import threading
from collections.abc import Iterator
from typing import Any

import grpc
from grpc_status import rpc_status

from coplay import errors
from coplay.codec import status
from coplay.hints import brief
from coplay.transport import clock, settings
from coplay.transport.credentials import VARIABLE, Credentials, read_token
from coplay.transport.link import Link
from coplay.transport.stream import StepStream
from coplay.v1 import service_pb2 as pb

_CLOSE_SECONDS = 2.0
_TICK_SECONDS = 0.1
_GREETING_SECONDS = 1.0
_NO_ANSWER = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED")
_TLS_FAULTS = {
    "CERTIFICATE_VERIFY_FAILED": "its certificate is not one that the credentials trust",
    "Hostname Verification": "its certificate is for another host name",
    "is not in peer certificate": "its certificate is for another host name",
    "WRONG_VERSION_NUMBER": f"it has no TLS, so leave out the credentials, and unset {VARIABLE}",
}
"""gRPC reports a failed handshake as UNAVAILABLE, and only its text tells the cause."""


def open_channel(address: str, credentials: Credentials | None, timeout: float) -> grpc.Channel:
    """Returns a channel for calls that may take `timeout` seconds. It connects on first use."""
    host, _, port = str(address).rpartition(":")
    if not (isinstance(address, str) and host and port.isdecimal() and not set(host) & set("/, ")):
        raise errors.InvalidArgumentError(
            f"the address is {brief(address)}, but should be HOST:PORT, as in 127.0.0.1:50051"
        )
    options = settings.channel_options(address, timeout)
    if credentials is None:
        return grpc.insecure_channel(address, options)
    if credentials.server_name:
        options.append(("grpc.ssl_target_name_override", credentials.server_name))
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(credentials.trusted), options)


class Connection:
    """A channel to one server, which any number of threads may use.

    A background thread renews the leases, cancels stream reads that are overdue, and notices when
    a lost server is back. Deadlines are times of `clock.now`. `token` is for a private server,
    which has no TLS.
    """

    def __init__(
        self, address: str, credentials: Credentials | None, timeout: float, token: str = ""
    ) -> None:
        settings.keep_message_buffers()
        self.address = address
        self._new_channel = functools.partial(open_channel, address, credentials, timeout)
        self.channel = self._new_channel()
        self._channel_has_failed = False
        self._key = secrets.token_hex(16)
        self._token = credentials.token if credentials else token
        self._token_folder = credentials.folder if credentials else None
        self.run = ""
        """The name of the client's work, which goes with each call."""
        self.limits = pb.Limits()
        self.link = Link(self.call)
        self.is_up = False
        """Whether the server answered the last call."""
        self.simulators: set[str] = set()
        """The ids of the simulators whose leases are renewed."""
        self._unreleased: set[str] = set()
        self._closed = threading.Event()
        self._slot_freed = threading.Condition()
        self._calls_in_flight = 0
        self._lock = threading.Lock()
        # gRPC cancels a call whose object is collected. These two prevent that, also in a forked
        # child, where the cancellation would reach the server through the parent's socket.
        self._streams: dict[StepStream, str] = {}
        """Each open stream, with the token that it sent."""
        self._futures: set[Any] = set()
        threading.Thread(target=self._run_upkeep, name="coplay-connection", daemon=True).start()

    @property
    def metadata(self) -> tuple[tuple[str, Any], ...]:
        """What goes with each call: the owner key, any token, and any name of the run."""
        entries = {
            settings.OWNER_KEY: self._key,
            settings.TOKEN_KEY: self._token and f"Bearer {self._token}",
            settings.RUN_KEY: self.run[: settings.RUN_LENGTH].encode(errors="replace"),
        }
        return tuple((key, value) for key, value in entries.items() if value)

    def call(self, method: str, request: bytes, deadline: float) -> bytes:
        """Makes the unary call of that name, or of "SERVICE/NAME", after waiting for its turn."""
        with self._call_slot(deadline):
            return self._call(method, request, deadline, wait=False)

    def greet(self, deadline: float, *, wait: bool = False) -> None:
        """Raises unless the server admits this client. With `wait`, it may still be starting."""
        self._note_greeting(self._call("GetLimits", b"", deadline, wait=wait))

    def open_stream(self) -> StepStream:
        with self._lock:
            self.check_open()
            token = self._token
            stream = StepStream(self.channel, self.metadata)
            self._streams[stream] = token
        return stream

    def read(self, stream: StepStream, deadline: float) -> bytes:
        """Returns the stream's next reply. If this raises, the stream is closed."""
        stream.deadline = deadline
        failure: errors.CoplayError
        try:
            reply = stream.recv()
            if reply is not None:
                return reply
            failure = errors.UnavailableError("the server ended the stream")
        except grpc.RpcError as error:
            if stream.is_closed and not stream.is_overdue:  # The server is not to blame.
                failure = errors.UnavailableError("the stream was closed")
            else:
                failure = self._explain(error, self._streams.get(stream, ""))
        finally:
            stream.deadline = None
        self.close_stream(stream)
        raise failure

    def close_stream(self, stream: StepStream) -> None:
        with self._lock:
            stream.close()
            self._streams.pop(stream, None)

    def release(self, simulator_id: str) -> None:
        """Frees a simulator now or, if the server cannot be told, when it answers again."""
        self.simulators.discard(simulator_id)
        if self.is_up:
            request = pb.CloseSimulatorRequest(simulator_id=simulator_id).SerializeToString()
            with contextlib.suppress(errors.CoplayError):
                with contextlib.suppress(errors.NotFoundError):
                    self.call("CloseSimulator", request, clock.now() + _CLOSE_SECONDS)
                return
        self._unreleased.add(simulator_id)

    def close(self) -> None:
        """Frees all of this client's simulators on the server, and cancels its calls."""
        with contextlib.suppress(errors.CoplayError):
            if self.is_up:
                reply = self.call("ListSimulators", b"", clock.now() + _CLOSE_SECONDS)
                for simulator in pb.ListSimulatorsResponse.FromString(reply).simulators:
                    self.release(simulator.id)
        self._closed.set()
        with self._lock:
            for stream in self._streams:
                stream.close()
            self._streams.clear()
            self.channel.close()

    def check_open(self) -> None:
        if self._closed.is_set():
            raise errors.PreconditionError("the client is closed")

    @contextlib.contextmanager
    def _call_slot(self, deadline: float) -> Iterator[None]:
        """Waits until the server would admit another call. One place is left for renewals."""
        allowed = max(1, math.ceil(self.limits.client_share * settings.UNARY_CALLS))
        with self._slot_freed:
            while self._calls_in_flight >= allowed:
                if clock.now() >= deadline:
                    raise errors.UnavailableError(
                        f"{self.address} is busy with {allowed} other calls of this client"
                    )
                self._slot_freed.wait(_TICK_SECONDS)
            self._calls_in_flight += 1
        try:
            yield
        finally:
            with self._slot_freed:
                self._calls_in_flight -= 1
                self._slot_freed.notify()

    def _call(self, method: str, request: bytes, deadline: float, *, wait: bool) -> bytes:
        self.check_open()
        seconds, channel, token = max(deadline - clock.now(), 1e-3), self.channel, self._token
        try:
            return bytes(self._unary(method)(request, seconds, self.metadata, wait_for_ready=wait))
        except grpc.RpcError as error:
            raise self._explain(error, token) from None
        except ValueError:  # Another thread may have closed or replaced the channel just now.
            self.check_open()
            if channel is self.channel:
                raise
            raise errors.UnavailableError(f"lost the server at {self.address}") from None

    def _explain(self, error: Any, token: str) -> errors.CoplayError:
        """Returns the error for a failed call that sent `token`. It notes a lost server too."""
        code, details = error.code().name, error.details() or ""
        if code == "UNAUTHENTICATED":
            self._reread_token()
            if self._token != token:  # The call is worth repeating.
                return errors.UnavailableError(f"{self.address} wants the new token")
            return errors.UnauthenticatedError(f"the server at {self.address} says: {details}")
        if code not in _NO_ANSWER:
            rich = rpc_status.from_call(error)
            return errors.from_code(code, details or code) if rich is None else status.unpack(rich)
        self.is_up = False
        for sign, fault in _TLS_FAULTS.items():
            if sign in details:
                return errors.UnauthenticatedError(f"cannot trust {self.address}: {fault}")
        cause = details if code == "UNAVAILABLE" else "it did not answer"
        return errors.UnavailableError(f"lost the server at {self.address}: {cause}")

    def _reread_token(self) -> None:
        """Takes up the token that its file has now. If that is unusable, the old one stays."""
        if self._token_folder is not None:
            with contextlib.suppress(errors.CoplayError, OSError):
                self._token = read_token(self._token_folder)

    def _unary(self, method: str) -> Any:
        path = method if "/" in method else f"{settings.SERVICE}/{method}"
        return self.channel.unary_unary(f"/{path}")

    def _note_greeting(self, reply: bytes) -> None:
        self.limits = pb.GetLimitsResponse.FromString(reply).limits
        self.is_up, self._channel_has_failed = True, False

    def _run_upkeep(self) -> None:
        contacted_at = clock.now()
        while not self._closed.wait(_TICK_SECONDS):
            now = clock.now()
            with self._lock:
                if self._closed.is_set():
                    return
                self._cancel_overdue_reads(now)
                period = self.limits.lease_seconds / 3 if self.is_up else _GREETING_SECONDS
                if now >= contacted_at + period:
                    contacted_at = now
                    if self.is_up:
                        self._renew_leases(period)
                    else:
                        self._look_for_server(period)
                if self.is_up and self._unreleased:
                    request = pb.CloseSimulatorRequest(simulator_id=self._unreleased.pop())
                    self._start("CloseSimulator", request.SerializeToString(), _CLOSE_SECONDS)

    def _cancel_overdue_reads(self, now: float) -> None:
        for stream in self._streams:
            deadline = stream.deadline
            if deadline is not None and deadline < now:
                stream.is_overdue = True
                stream.close()

    def _renew_leases(self, seconds: float) -> None:
        request = pb.RenewLeasesRequest(simulator_ids=list(self.simulators))
        self._start("RenewLeases", request.SerializeToString(), seconds)

    def _look_for_server(self, seconds: float) -> None:
        """Greets a lost server, on a new channel if the last try could not connect.

        The server may return under its name at another address. A channel looks a name up at most
        every 30 seconds, and ever more rarely while it is missing, which no option changes.
        """

        def note(done: Any) -> None:
            self._channel_has_failed = done.code() is grpc.StatusCode.UNAVAILABLE
            if done.code() is grpc.StatusCode.OK:
                self._note_greeting(done.result())

        if self._channel_has_failed:
            failed, self.channel = self.channel, self._new_channel()
            failed.close()
        self._start("GetLimits", b"", seconds, wait=False).add_done_callback(note)

    def _start(self, method: str, request: bytes, seconds: float, *, wait: bool = True) -> Any:
        """Starts a call for which nobody waits, and returns its future."""
        future = self._unary(method).future(request, seconds, self.metadata, wait_for_ready=wait)
        self._futures.add(future)
        future.add_done_callback(self._finish)
        return future

    def _finish(self, future: Any) -> None:
        self._futures.discard(future)
        if future.code() is grpc.StatusCode.UNAUTHENTICATED:
            self._reread_token()
