"""Some copies of a batch, on whichever server can hold them.

docs/reference/reliability.md has the rules.
"""

import logging
import secrets
import time
from collections.abc import Callable

import numpy as np

from coplay.codec import wire
from coplay.errors import (
    CoplayError,
    NotFoundError,
    PreconditionError,
    UnavailableError,
    UnsupportedError,
)
from coplay.failover.journal import Journal
from coplay.failover.servers import DeclinedError, Result, Servers
from coplay.transport import clock
from coplay.transport.calls import Call, Reply, SimulatorHandle
from coplay.transport.connection import Connection
from coplay.v1 import service_pb2 as pb
from coplay.v1.spec_pb2 import EnvironmentSpec

_FIRST_RETURN_SECONDS = 1.0
_LONGEST_RETURN_SECONDS = 60.0
"""A shard waits before it tries its home again, and twice as long after each failure there."""
_log = logging.getLogger(__name__)


def describe_difference(spec: EnvironmentSpec, wanted: EnvironmentSpec) -> str:
    """Says how `spec` is another game than `wanted`. The text is empty if it is the same."""
    if spec.version != wanted.version:
        return f"version {spec.version} of {wanted.name}, not {wanted.version}"
    if spec.code_digest and wanted.code_digest and spec.code_digest != wanted.code_digest:
        return f"other code for {wanted.name}"
    if spec.agents != wanted.agents:
        return f"other agents in {wanted.name}"
    return ""


class Shard:
    """Copies that one simulator holds, and that are rebuilt in another if that one is lost.

    For each numbered call, use `prepare`, then `send` if it is a step, and then `finish` until that
    returns or raises anything but UnavailableError. Only `close` may come from a second thread.
    """

    def __init__(
        self, servers: Servers, home: Connection, request: pb.CreateSimulatorRequest, view: pb.View
    ) -> None:
        self._servers = servers
        self._home = home
        self._request = request
        self._seed = request.seed
        self.view = view
        self._journal = Journal(0, [])
        self._has_episodes = False
        self._has_unreported_loss = False
        self._simulator_is_gone = False
        self._is_closed = False
        self._return_at = 0.0
        self._return_seconds = _FIRST_RETURN_SECONDS
        request.request_id = secrets.token_hex(16)
        self._handle = servers.retry(self._create, home)
        self.num_envs = self._handle.simulator.num_envs
        self.first_index = self._handle.simulator.first_index
        self.typed = self._handle.simulator.typed
        self.spec: EnvironmentSpec = self._handle.simulator.spec
        self._can_replay = self.spec.snapshots and self.spec.deterministic

    @property
    def address(self) -> str:
        """The address of the server that holds the copies now."""
        return self._handle.connection.address

    def prepare(self) -> None:
        """Does the upkeep that is only possible between calls."""
        self._check_open()
        self._shorten_journal()
        is_away = self._handle.connection is not self._home
        if is_away and self._can_replay and self._home.is_up and clock.now() >= self._return_at:
            self._return_home()

    def send(self, call: Call) -> None:
        """Sends a step without waiting. If the simulator needs repair, `finish` will send it."""
        is_current = self._handle.position == self._journal.end and not self._simulator_is_gone
        if is_current and not self._has_unreported_loss:
            self._handle.send(call)
            self._clean_up_if_closed()

    def finish(self, call: Call) -> Reply:
        """Returns the reply to a call, which is applied once."""

        def complete(deadline: float) -> Reply:
            if self._has_unreported_loss and call.method == "Step":
                # The actions were for episodes that are gone. Show how the new ones begin.
                assert self._journal.latest is not None
                assert self._journal.latest.reply is not None
                return self._journal.latest.reply
            call.reply = self._handle.exchange(call, deadline)
            self._record(call)
            return call.reply

        reply = self._retry(complete)
        if call.method != "Configure":
            self._has_episodes = True
        elif not self._can_replay:
            self._request.options_json = pb.ConfigureResponse.FromString(reply.data).options_json
        return reply

    def report_loss(self, reply: Reply) -> Reply:
        """Marks a reply that goes to the caller, if episodes were lost since the last one."""
        if not self._has_unreported_loss:
            return reply
        self._has_unreported_loss = False
        return reply._replace(is_lost=True)

    def query(self, method: str, payload: bytes) -> bytes:
        """Makes a call that changes nothing."""
        return self._retry(lambda deadline: self._handle.query(method, payload, deadline))

    def snapshot(self) -> bytes:
        data = self.query("Snapshot", b"")
        start, end, _ = wire.extract(data, 0, len(data), pb.SnapshotResponse.SNAPSHOT_FIELD_NUMBER)
        return data[start:end]

    def call_to_restore(self) -> Call:
        """Returns a call that would bring the copies back to their present state."""
        pieces = wire.nest(pb.RestoreRequest.SNAPSHOT_FIELD_NUMBER, [self.snapshot()])
        return Call("Restore", b"".join(pieces))

    def close(self) -> None:
        self._is_closed = True
        self._handle.close()

    def _check_open(self) -> None:
        if self._is_closed:
            raise PreconditionError("the environment is closed")

    def _clean_up_if_closed(self) -> None:
        """Frees any simulator or stream that was opened while another thread closed the shard."""
        if self._is_closed:
            self._handle.close()

    def _record(self, call: Call) -> None:
        """Adds a call that has just been answered to the journal."""
        self._journal.add(call)
        self._handle.position = self._journal.end

    def _shorten_journal(self) -> None:
        journal = self._journal
        if not self._can_replay:
            if self._handle.position == journal.end and not self._has_unreported_loss:
                self._journal = Journal(journal.end, [])
        elif journal.is_full:
            started = time.monotonic()
            restore = self.call_to_restore()
            restore.reply = journal.latest.reply if journal.latest else None
            self._journal = Journal(journal.end - 1, [restore], time.monotonic() - started)

    def _retry(self, action: Callable[[float], Result]) -> Result:
        """Calls `action` with a deadline, on a simulator that is rebuilt first if need be."""
        first_handle, has_failed = self._handle, False

        def attempt(connection: Connection, deadline: float) -> Result:
            nonlocal has_failed
            self._check_open()
            try:
                if self._simulator_is_gone or connection is not self._handle.connection:
                    self._move(connection, deadline)
                self._catch_up(self._handle, deadline)
                return action(deadline)
            except NotFoundError as error:
                self._simulator_is_gone = has_failed = True
                raise UnavailableError(f"{connection.address}: {error}") from None
            except UnavailableError:
                has_failed = True
                raise

        try:
            result = self._servers.retry(attempt, first_handle.connection, self._check_open)
        finally:
            self._clean_up_if_closed()
        if has_failed or first_handle is not self._handle:
            self._report_recovery(first_handle)
        return result

    def _create(self, connection: Connection, deadline: float) -> SimulatorHandle:
        simulator = self._create_simulator(connection, deadline)
        return SimulatorHandle(connection, simulator, self._journal.start)

    def _create_simulator(self, connection: Connection, deadline: float) -> pb.Simulator:
        """Creates a simulator. Until that is answered, each try is the same request."""
        data = connection.call("CreateSimulator", self._request.SerializeToString(), deadline)
        self._request.request_id = secrets.token_hex(16)
        simulator = pb.CreateSimulatorResponse.FromString(data).simulator
        if simulator.typed != self._request.typed:
            connection.release(simulator.id)
            raise UnsupportedError(f"{connection.address} is too old to send typed observations")
        return simulator

    def _create_replacement(self, connection: Connection, deadline: float) -> SimulatorHandle:
        try:
            handle = self._create(connection, deadline)
        except UnavailableError:
            raise
        except CoplayError as error:
            raise DeclinedError(f"{connection.address} cannot take over: {error}") from None
        if difference := describe_difference(handle.simulator.spec, self.spec):
            handle.close()
            raise DeclinedError(f"{connection.address} has {difference}")
        return handle

    def _move(self, connection: Connection, deadline: float) -> None:
        """Replaces the simulator with a new one, which has yet to catch up with the journal."""
        if not self._can_replay and self._has_episodes:
            # With the same seed, it would play its first episodes over again.
            self._request.seed = int(np.random.default_rng(self._seed).integers(2**63))
        handle = self._create_replacement(connection, deadline)
        self._seed = self._request.seed
        if not self._can_replay:
            self._journal = Journal(self._journal.start, [])
            if self._has_episodes:
                restart = pb.ResetRequest(view=self.view).SerializeToString()
                self._journal.add(Call("Reset", restart))
                self._has_unreported_loss = True
        if self._handle.connection is self._home and connection is not self._home:
            self._postpone_return()
        self._replace_handle(handle)

    def _return_home(self) -> None:
        """Moves back to the shard's own server. If anything goes wrong, it stays where it is."""
        deadline = clock.now() + self._servers.timeout / 4
        handle = None
        try:
            handle = self._create_replacement(self._home, deadline)
            if handle.simulator.spec.fingerprint != self._handle.simulator.spec.fingerprint:
                raise DeclinedError("its build may round otherwise")
            self._catch_up(handle, deadline)
        except CoplayError as error:
            _log.info("%s cannot move back to %s: %s", self.spec.name, self._home.address, error)
            if handle is not None:
                handle.close()
            self._postpone_return()
            return
        self._replace_handle(handle)
        self._clean_up_if_closed()
        _log.info("moved %s back to %s", self.spec.name, self._home.address)

    def _postpone_return(self) -> None:
        self._return_at = clock.now() + self._return_seconds
        self._return_seconds = min(2 * self._return_seconds, _LONGEST_RETURN_SECONDS)

    def _replace_handle(self, handle: SimulatorHandle) -> None:
        old = self._handle
        self._handle = handle
        self._simulator_is_gone = False
        old.close()

    def _catch_up(self, handle: SimulatorHandle, deadline: float) -> None:
        """Replays the journal. It goes on where it was cut off, so it ends even on a bad link."""
        journal = self._journal
        while handle.position < journal.end:
            call = journal.calls[handle.position - journal.start]
            journal.check(call, handle.exchange(call, deadline), handle.connection.address)
            handle.position += 1

    def _report_recovery(self, first_handle: SimulatorHandle) -> None:
        here, note = self.address, self._servers.note_recovery
        cause = f"lost {self.spec.name} on {first_handle.connection.address}"
        if first_handle is self._handle:
            note("repeated", f"lost the connection to {here}, and repeated the call")
        elif self._has_unreported_loss:
            note("lost", f"{cause}. It cannot be replayed: {self.num_envs} episodes start afresh")
        elif self._handle.simulator.spec.fingerprint != self.spec.fingerprint:
            note("replayed", f"{cause}, and rebuilt it on {here}, whose build may round otherwise")
        else:
            note("replayed", f"{cause}, and rebuilt it on {here}")
