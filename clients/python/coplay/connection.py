"""One channel to one server: its credentials, owner key, deadlines, leases and errors."""

import contextlib
import secrets
import threading
import weakref
from typing import Any

import grpc

from coplay import clock, errors, transport
from coplay.credentials import VARIABLE, Credentials
from coplay.stream import StepStream, StreamEndedError
from coplay.v1 import service_pb2 as pb
from coplay.validation import brief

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


def open_channel(address: str, credentials: Credentials | None) -> grpc.Channel:
    host, _, port = str(address).rpartition(":")
    if not (isinstance(address, str) and host and port.isdecimal() and not set(host) & set("/, ")):
        raise errors.InvalidArgumentError(
            f"the address is {brief(address)}, but should be HOST:PORT, as in 127.0.0.1:50051"
        )
    options = transport.channel_options(address)
    if credentials is None:
        return grpc.insecure_channel(address, options)
    if credentials.server_name:
        options.append(("grpc.ssl_target_name_override", credentials.server_name))
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(credentials.trusted), options)


class Connection:
    """A background thread renews the leases, and cancels stream reads that are overdue.

    Deadlines are times of `clock.now`. `token` is a private server's, which has no TLS.
    """

    def __init__(self, address: str, credentials: Credentials | None, token: str = "") -> None:
        transport.keep_message_buffers()
        self.address = address
        self.channel = open_channel(address, credentials)
        self.metadata: tuple[tuple[str, str], ...] = ((transport.OWNER_KEY, secrets.token_hex(16)),)
        if token := credentials.token if credentials else token:
            self.metadata += ((transport.TOKEN_KEY, f"Bearer {token}"),)
        self.limits = pb.Limits()
        self.is_up = False
        """Whether it answered the last call."""
        self.simulators: set[str] = set()
        """Those whose leases are renewed. The garbage collector may discard one at any time."""
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._streams: weakref.WeakSet[StepStream] = weakref.WeakSet()
        threading.Thread(target=self._keep, name="coplay-keeper", daemon=True).start()

    def call(self, method: str, request: bytes, deadline: float, *, wait: bool = False) -> bytes:
        """Makes the unary call of that name. Unless told to `wait`, a lost connection fails it."""
        self.check_open()
        seconds = max(deadline - clock.now(), 1e-3)
        try:
            rpc = self._unary(method)
            return bytes(rpc(request, seconds, self.metadata, wait_for_ready=wait))
        except grpc.RpcError as error:
            raise self._explain(error.code().name, error.details() or "") from None

    def greet(self, deadline: float, *, wait: bool = False) -> None:
        """Raises unless the server answers, and admits this client."""
        self._greeted(self.call("GetLimits", b"", deadline, wait=wait))

    def open_stream(self) -> StepStream:
        with self._lock:
            self.check_open()
            self._streams.add(stream := StepStream(self.channel, self.metadata))
        return stream

    def read(self, stream: StepStream, deadline: float) -> bytes:
        """The next reply. If this raises, the stream is closed."""
        stream.deadline = deadline
        try:
            return stream.recv()
        except StreamEndedError as ending:
            raise self._explain(*ending.args) from None
        finally:
            stream.deadline = None

    def release(self, simulator_id: str) -> None:
        """Frees a simulator. If the server cannot be told, the end of its lease will."""
        self.simulators.discard(simulator_id)
        request = pb.CloseSimulatorRequest(simulator_id=simulator_id).SerializeToString()
        with contextlib.suppress(errors.CoplayError):
            if self.is_up:
                self.call("CloseSimulator", request, clock.now() + _CLOSE_SECONDS)

    def close(self) -> None:
        with contextlib.suppress(errors.CoplayError):
            if self.is_up:
                reply = self.call("ListSimulators", b"", clock.now() + _CLOSE_SECONDS)
                for simulator in pb.ListSimulatorsResponse.FromString(reply).simulators:
                    self.release(simulator.id)
        self._closed.set()
        with self._lock:
            for stream in self._streams:
                stream.close()
            self.channel.close()

    def check_open(self) -> None:
        if self._closed.is_set():
            raise errors.PreconditionError("the client is closed")

    def _explain(self, code: str, details: str) -> errors.CoplayError:
        if code == "OK":
            return errors.UnavailableError("the server ended the stream")
        if code == "UNAUTHENTICATED":
            return errors.UnauthenticatedError(f"the server at {self.address} says: {details}")
        if code not in _NO_ANSWER:
            return errors.from_code(code, details or code)
        self.is_up = False
        for sign, fault in _TLS_FAULTS.items():
            if sign in details:
                return errors.UnauthenticatedError(f"cannot trust {self.address}: {fault}")
        cause = details if code == "UNAVAILABLE" else "it did not answer"
        return errors.UnavailableError(f"lost the server at {self.address}: {cause}")

    def _unary(self, method: str) -> Any:
        return self.channel.unary_unary(f"/{transport.SERVICE}/{method}")

    def _greeted(self, reply: bytes) -> None:
        self.limits, self.is_up = pb.GetLimitsResponse.FromString(reply).limits, True

    def _keep(self) -> None:
        asked_at = clock.now()
        while not self._closed.wait(_TICK_SECONDS):
            now = clock.now()
            with self._lock:
                for stream in self._streams:
                    if (deadline := stream.deadline) is not None and deadline < now:
                        stream.close()
                period = self.limits.lease_seconds / 3 if self.is_up else _GREETING_SECONDS
                if now >= asked_at + period and not self._closed.is_set():
                    asked_at = now
                    # gRPC cancels a call whose future is dropped, so keep it until the next.
                    self._asked = self._renew(period) if self.is_up else self._look(period)

    def _renew(self, seconds: float) -> Any:
        request = pb.RenewLeasesRequest(simulator_ids=list(self.simulators)).SerializeToString()
        rpc = self._unary("RenewLeases")
        return rpc.future(request, seconds, self.metadata, wait_for_ready=True)

    def _look(self, seconds: float) -> Any:
        """Notices when a server that was lost is back."""

        def note(done: Any) -> None:
            if done.code() is grpc.StatusCode.OK:
                self._greeted(done.result())

        future = self._unary("GetLimits").future(b"", seconds, self.metadata)
        future.add_done_callback(note)
        return future
