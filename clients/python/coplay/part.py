"""Some copies of a batch, on whichever server can hold them. docs/reliability.md has the rules."""

import secrets
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from coplay import wire
from coplay.calls import Call, Handle, Reply
from coplay.connection import Connection
from coplay.errors import CoplayError, NotFoundError, UnavailableError
from coplay.journal import Journal
from coplay.servers import Servers
from coplay.v1 import service_pb2 as pb
from coplay.v1.spec_pb2 import EnvironmentSpec

Result = TypeVar("Result")


def can_replay(spec: EnvironmentSpec) -> bool:
    return spec.snapshots and spec.deterministic


class Part:
    """Call `start`, and then `finish` until it returns or raises anything but UnavailableError."""

    def __init__(
        self, servers: Servers, home: Connection, request: pb.CreateSimulatorRequest, view: pb.View
    ) -> None:
        self.num_envs, self.first_index = request.num_envs, request.first_index
        self.lost = False
        """Whether its episodes were lost, and the caller has yet to be told."""
        self._servers = servers
        self._request = request
        self._view = view
        self._journal = Journal(0, [])
        self._has_episodes = False
        self._gone = False
        request.request_id = secrets.token_hex(16)
        self._handle = servers.persist(self._create, home)
        self.spec: EnvironmentSpec = self._handle.simulator.spec
        self._replays = can_replay(self.spec)

    def start(self, call: Call) -> None:
        self._shorten_journal()
        ready = self._handle.position == self._journal.end and not (self.lost or self._gone)
        if call.method == "Step" and ready:
            self._handle.send(call)

    def finish(self, call: Call) -> Reply:
        def complete(deadline: float) -> Reply:
            journal, handle = self._journal, self._handle
            if self.lost and call.method == "Step":
                assert journal.latest is not None
                call.reply = journal.latest.reply
            elif call.reply is None or call not in journal.calls[-1:]:
                call.reply = handle.exchange(call, deadline)
                journal.add(call)
                handle.position = journal.end
            assert call.reply is not None
            return call.reply

        reply = self._persist(complete)
        if call.method != "Configure":
            self._has_episodes = True
        elif not self._replays:
            self._request.options_json = pb.ConfigureResponse.FromString(reply.data).options_json
        return reply

    def ask(self, method: str, payload: bytes) -> bytes:
        return self._persist(lambda deadline: self._handle.ask(method, payload, deadline))

    def snapshot(self) -> bytes:
        data = self.ask("Snapshot", b"")
        start, end, _ = wire.extract(data, 0, len(data), pb.SnapshotResponse.SNAPSHOT_FIELD_NUMBER)
        return data[start:end]

    def close(self) -> None:
        self._handle.close()

    def _shorten_journal(self) -> None:
        journal = self._journal
        if not self._replays:
            if self._handle.position == journal.end and not self.lost:
                self._journal = Journal(journal.end, [])
        elif journal.is_full:
            started = time.monotonic()
            saved = wire.nest(pb.RestoreRequest.SNAPSHOT_FIELD_NUMBER, [self.snapshot()])
            restore = Call(
                "Restore", b"".join(saved), journal.latest.reply if journal.latest else None
            )
            self._journal = Journal(journal.end - 1, [restore], time.monotonic() - started)

    def _persist(self, action: Callable[[float], Result]) -> Result:
        first, failures = self._handle, 0

        def attempt(connection: Connection, deadline: float) -> Result:
            nonlocal failures
            try:
                if self._gone or connection is not self._handle.connection:
                    self._move(connection, deadline)
                self._catch_up(deadline)
                return action(deadline)
            except NotFoundError as error:
                self._gone, failures = True, failures + 1
                raise UnavailableError(f"{connection.address}: {error}") from None
            except UnavailableError:
                failures += 1
                raise

        result = self._servers.persist(attempt, first.connection)
        if failures or first is not self._handle:
            self._report(first)
        return result

    def _create(self, connection: Connection, deadline: float) -> Handle:
        data = connection.call("CreateSimulator", self._request.SerializeToString(), deadline)
        self._request.request_id = secrets.token_hex(16)
        simulator = pb.CreateSimulatorResponse.FromString(data).simulator
        return Handle(connection, simulator, self._journal.start)

    def _move(self, connection: Connection, deadline: float) -> None:
        if not self._replays and self._has_episodes and not self.lost:
            # With the same seed, it would play its first episodes over again.
            self._request.seed = int(np.random.default_rng(self._request.seed).integers(2**63))
        try:
            handle = self._create(connection, deadline)
        except CoplayError as error:
            raise UnavailableError(f"{connection.address} cannot take over: {error}") from None
        if (version := handle.simulator.spec.version) != self.spec.version:
            handle.close()
            raise UnavailableError(
                f"{connection.address} has version {version} of {self.spec.name}, not "
                f"{self.spec.version}"
            )
        if not self._replays:
            restart = Call("Reset", pb.ResetRequest(view=self._view).SerializeToString())
            self._journal = Journal(self._journal.start, [restart] * self._has_episodes)
            self.lost = self._has_episodes
        old, self._handle, self._gone = self._handle, handle, False
        old.close()

    def _catch_up(self, deadline: float) -> None:
        """It goes on where it was cut off, so that it ends even if connections keep breaking."""
        journal, handle = self._journal, self._handle
        while handle.position < journal.end:
            call = journal.calls[handle.position - journal.start]
            journal.check(call, handle.exchange(call, deadline), handle.connection.address)
            handle.position += 1

    def _report(self, first: Handle) -> None:
        here, note = self._handle.connection.address, self._servers.note_recovery
        cause = f"lost {self.spec.name} on {first.connection.address}"
        if first is self._handle:
            note("repeated", f"lost the connection to {here}, and repeated the call")
        elif self.lost:
            note("lost", f"{cause}. It cannot be replayed: {self.num_envs} episodes start afresh")
        elif self._handle.simulator.spec.fingerprint != self.spec.fingerprint:
            note("replayed", f"{cause}, and rebuilt it on {here}, whose build may round otherwise")
        else:
            note("replayed", f"{cause}, and rebuilt it on {here}")
