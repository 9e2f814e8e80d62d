"""Connects to servers, and creates simulators on them."""

import atexit
import contextlib
import logging
import math
import os
import secrets
import time
import weakref
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self, overload

from google.protobuf.message import Message

from coplay import seating as seats
from coplay import specs, steps
from coplay.client.arguments import whole_number
from coplay.client.jobs import Job, JobPool
from coplay.client.remote_env import RemoteEnv
from coplay.client.seat_env import GuestEnv, HostEnv
from coplay.client.shard_group import ShardGroup
from coplay.codec.options import dump_options
from coplay.errors import GameOverError, InvalidArgumentError, NotFoundError, PreconditionError
from coplay.failover.guest import find_seat
from coplay.failover.host import HostShard
from coplay.failover.servers import Servers
from coplay.failover.shard import Shard, describe_difference
from coplay.seating import Guests, Seating, Ticket
from coplay.specs import Spec
from coplay.transport.connection import Connection
from coplay.transport.credentials import Credentials
from coplay.transport.private_server import PrivateServer
from coplay.v1 import service_pb2 as pb

CredentialsSource = str | os.PathLike[str] | Credentials | None

_JOIN_PAUSE_SECONDS = 0.1
_log = logging.getLogger(__name__)
_unclosed: dict[Job[None], JobPool] = {}
"""The job that closes each client, until it has run."""


def connect(
    address: str | Sequence[str] | None = None,
    *,
    timeout: float = 60.0,
    wait: float = 0.0,
    run: str = "",
    credentials: CredentialsSource = None,
    spread: bool = True,
    pettingzoo: Mapping[str, str] | None = None,
    gymnasium: Mapping[str, str] | None = None,
    program: Mapping[str, str] | None = None,
) -> "Client":
    """Connects to "host:port", to a list of those, or to a private server in a child process.

    Args:
        timeout: The seconds that any one call may take, recovery included.
        wait: The seconds to wait until all servers answer, for those that are still starting.
        run: A name for this client's work, which becomes `Client.run`.
        credentials: A folder from `coplay credentials`. By default, COPLAY_CREDENTIALS names it.
        spread: Whether a batch is spread over the servers, or kept on the first that lives.
        pettingzoo: For a private server, the module to host under each environment id.
        gymnasium: Likewise, the Gymnasium id to host under each.
        program: Likewise, the command of a game that is a program.
    """
    if not 0 < timeout < math.inf:
        raise InvalidArgumentError(f"timeout is {timeout}, but should be some seconds above 0")
    if not wait >= 0:
        raise InvalidArgumentError(f"wait is {wait}, but should be 0 or more seconds")
    hosted = {
        "pettingzoo": pettingzoo or {},
        "gymnasium": gymnasium or {},
        "program": program or {},
    }
    for kind, games in hosted.items():
        if address is not None and games:
            raise InvalidArgumentError(f"only a private server takes `{kind}`: give no address")
    with contextlib.ExitStack() as resources:
        pool = JobPool()
        resources.callback(pool.stop)
        private, token, found = None, "", None
        if address is None:
            private = resources.enter_context(contextlib.closing(PrivateServer(hosted)))
            address, token = private.address, private.token
        else:
            found = Credentials.find(credentials)
        addresses: list[Any] = list(address) if isinstance(address, list | tuple) else [address]
        if not addresses:
            raise InvalidArgumentError("the list of addresses is empty")
        connections = [
            resources.enter_context(contextlib.closing(Connection(each, found, timeout, token)))
            for each in addresses
        ]
        servers = Servers(connections, timeout, private)
        pool.run(partial(servers.greet, wait))
        client = Client(servers, pool, spread, resources.pop_all())
    client.run = run
    return client


class Client:
    """A connection to one or several servers, made by `connect`. Threads may share it."""

    def __init__(
        self, servers: Servers, pool: JobPool, spread: bool, resources: contextlib.ExitStack
    ) -> None:
        self._servers = servers
        self._pool = pool
        self._spread = spread
        self._hosted: weakref.WeakSet[HostShard] = weakref.WeakSet()
        hosted = self._hosted

        def close() -> None:
            for shard in list(hosted):
                shard.close()
            resources.close()
            del _unclosed[closing]

        self._closing = closing = Job(close)
        _unclosed[closing] = pool
        pool.run_when_collected(self, closing)

    @property
    def address(self) -> str:
        """The address of the first server that is up."""
        return self._servers.living[0].address

    @property
    def run(self) -> str:
        """The name under which `coplay status` and the servers' logs show this client's work.

        For as long as a client with a name has any batch, a server keeps for it the most room that
        it has held at once. So a batch that it has closed can always be made again.
        """
        return self._servers.connections[0].run

    @run.setter
    def run(self, name: str) -> None:
        for connection in self._servers.connections:
            connection.run = str(name)

    @property
    def limits(self) -> pb.Limits:
        """The limits of the first server that is up."""
        return self._servers.living[0].limits

    @property
    def max_copies(self) -> int:
        """The most copies that a batch may have."""
        return sum(home.limits.max_copies for home in self._homes)

    @property
    def recoveries(self) -> dict[str, int]:
        """How often a call was "repeated", a simulator "replayed", or its episodes were "lost"."""
        return dict(self._servers.recoveries)

    def environments(self) -> list[Spec]:
        """Lists every environment on the server, with its default options."""
        reply = self._query("ListEnvironments", pb.ListEnvironmentsRequest())
        return list(map(specs.unpack, pb.ListEnvironmentsResponse.FromString(reply).environments))

    def describe(
        self, name: str, *, options: Mapping[str, Any] | None = None, **keywords: Any
    ) -> Spec:
        """Returns the spec that `make` would give with these options. It creates nothing."""
        request = pb.DescribeEnvironmentRequest(
            environment=name, options_json=dump_options({**(options or {}), **keywords})
        )
        reply = self._query("DescribeEnvironment", request)
        return specs.unpack(pb.DescribeEnvironmentResponse.FromString(reply).spec)

    @overload
    def make(
        self,
        name: str,
        num_envs: int = 1,
        seed: int | None = None,
        *,
        guests: Guests,
        **keywords: Any,
    ) -> HostEnv: ...

    @overload
    def make(
        self, name: str, num_envs: int = 1, seed: int | None = None, **keywords: Any
    ) -> RemoteEnv: ...

    def make(
        self,
        name: str,
        num_envs: int = 1,
        seed: int | None = None,
        *,
        autoreset: bool = True,
        first_index: int = 0,
        fields: Iterable[str] = steps.DEFAULT_FIELDS,
        typed: bool = False,
        options: Mapping[str, Any] | None = None,
        guests: Guests | None = None,
        seating: Seating | None = None,
        **keywords: Any,
    ) -> RemoteEnv:
        """Creates a batch of `num_envs` copies. Further keywords are environment options.

        Args:
            seed: Drawn at random if absent, and then found in `env.seed`.
            autoreset: Whether a copy that ends starts again in the same step, or waits for `reset`.
            first_index: The index of the first copy, for a batch that is a piece of a larger one.
            fields: The optional fields that travel. The usual ones are "state", "action_mask" and
                "final". "digest" adds a checksum of the step, "transcripts" what a hosted game
                itself returned, and "outcomes" that without its observations and state.
            typed: Whether observations keep their own types and shapes, in place of flat rows.
            options: Environment options as a mapping, for names that collide with these.
            guests: Teams that other clients play, or the agents of each of their seats by its
                name. The batch then has only the other agents, and the guests' `tickets`.
            seating: The rules for those guests.
        """
        view = steps.view(fields)
        request = pb.CreateSimulatorRequest(
            environment=name,
            options_json=dump_options({**(options or {}), **keywords}),
            num_envs=whole_number("num_envs", num_envs, bits=32),
            first_index=whole_number("first_index", first_index, bits=32),
            seed=secrets.randbits(63) if seed is None else whole_number("seed", seed, bits=64),
            autoreset=autoreset,
            typed=typed,
        )
        if guests is not None:
            request.seating.CopyFrom(seats.pack(guests, seating or Seating()))
            return self._pool.run(partial(self._host, request, view))
        if seating is not None:
            raise InvalidArgumentError("`seating` is for a game with guests: name them in `guests`")
        return self._pool.run(partial(self._make, request, view))

    def join(
        self, ticket: str, *, fields: Iterable[str] = steps.DEFAULT_FIELDS, wait: float = 0.0
    ) -> GuestEnv:
        """Takes a seat in a game that another client hosts on one of this client's servers.

        Args:
            ticket: One of the host's `env.tickets`.
            fields: As in `make`.
            wait: The seconds to keep trying, for a game that the host has yet to create.
        """
        attempt = partial(self._join, Ticket.parse(ticket), steps.view(fields))
        deadline = time.monotonic() + wait
        while time.monotonic() < deadline:
            with contextlib.suppress(NotFoundError, GameOverError):
                return self._pool.run(attempt)
            time.sleep(_JOIN_PAUSE_SECONDS)
        return self._pool.run(attempt)

    def close(self) -> None:
        """Frees the client's simulators, and stops its private server.

        In a forked child it does nothing, since those are the parent's.
        """
        if not self._pool.is_inherited:
            self._pool.wait(self._closing)
            self._closing.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _homes(self) -> list[Connection]:
        """The servers over which a new batch is spread."""
        living = self._servers.living
        return living if self._spread else living[:1]

    def _make(self, whole: pb.CreateSimulatorRequest, view: pb.View) -> RemoteEnv:
        """Creates the shards. If the caller has left, the batch is dropped, which closes it."""
        homes = self._homes[: max(whole.num_envs, 1)]
        shards = []
        with contextlib.ExitStack() as made:
            for place, home in enumerate(homes):
                start = whole.num_envs * place // len(homes)
                end = whole.num_envs * (place + 1) // len(homes)
                request = pb.CreateSimulatorRequest()
                request.CopyFrom(whole)
                request.num_envs = end - start
                # An index that is too large must still fit the message, for the server to refuse.
                request.first_index = min(whole.first_index + start, 2**32 - 1)
                shard = Shard(self._servers, home, request, view)
                made.callback(shard.close)
                shards.append(shard)
            _check_alike(shards)
            max_bytes = min(home.limits.max_message_bytes for home in homes)
            env = RemoteEnv(ShardGroup(shards), self._pool, whole.seed, max_bytes, self)
            made.pop_all()
        return env

    def _host(self, request: pb.CreateSimulatorRequest, view: pb.View) -> HostEnv:
        """Creates a game with guests. It is not spread, since a ticket is for one simulator."""
        shard = HostShard(self._servers, self._homes[0], request, view)
        self._hosted.add(shard)
        return HostEnv(shard, self._pool, request.seed, self.limits.max_message_bytes, self)

    def _join(self, ticket: Ticket, view: pb.View) -> GuestEnv:
        shard = find_seat(self._servers, ticket, view)
        seed = secrets.randbits(63)
        return GuestEnv(shard, self._pool, seed, self.limits.max_message_bytes, self)

    def _query(self, method: str, request: Message) -> bytes:
        return self._pool.run(partial(self._servers.query, method, request))


@atexit.register
def _close_at_exit() -> None:
    for closing, pool in list(_unclosed.items()):
        if not pool.is_inherited:
            pool.wait(closing)


def _check_alike(shards: Sequence[Shard]) -> None:
    first = shards[0]
    for shard in shards[1:]:
        if difference := describe_difference(shard.spec, first.spec):
            raise PreconditionError(
                f"the servers have different versions of {first.spec.name}: "
                f"{shard.address} has {difference}"
            )
        if shard.spec.fingerprint != first.spec.fingerprint:
            _log.warning("the servers' builds differ, so results may differ from one's by rounding")
