"""Runs the server process: it opens the ports, expires leases, and stops cleanly."""

import contextlib
import itertools
import os
import signal
import socket
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TextIO

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from coplay import metrics
from coplay.errors import PreconditionError
from coplay.transport import settings
from coplay.transport.private_server import READY
from coplay_server.envs.base import Entry
from coplay_server.rpc.certificates import ServerCredentials
from coplay_server.rpc.gate import Gate, TokenCheck
from coplay_server.rpc.handlers import Handlers
from coplay_server.rpc.refusals import Refusals
from coplay_server.rpc.seats import SeatedService
from coplay_server.rpc.threads import SPARE_THREADS, WAITING_THREADS
from coplay_server.rpc.users import Users
from coplay_server.simulation import memory
from coplay_server.simulation.limits import Limits

_STACK_BYTES = 2 << 20
"""Each thread's stack. At the usual 8 MB, the threads alone would fill a 2 GB cap on data."""
_GRACE_SECONDS = 1.0
_TICKS_A_SECOND = 5


class _Health(health.HealthServicer):
    """Answers health checks on threads of their own, so also when all others are busy."""

    def Check(self, request: Any, context: Any) -> Any:
        return super().Check(request, context)

    # gRPC runs a handler that has this attribute in that pool.
    Check.experimental_thread_pool = ThreadPoolExecutor(2)  # type: ignore[attr-defined]


def run(
    catalog: Mapping[str, Entry],
    limits: Limits,
    *,
    host: str,
    port: int,
    metrics_port: int | None,
    metrics_host: str = "127.0.0.1",
    move_metrics: bool = False,
    credentials: ServerCredentials | None = None,
    stop_with_stdin: bool = False,
    announcements: TextIO | None = None,
) -> None:
    """Serves until SIGTERM or SIGINT. Call it from the main thread.

    There are no metrics if `metrics_port` is None. With `move_metrics`, they take a free port if
    that one is in use. The addresses are printed to `announcements`, or to standard output.
    """
    settings.keep_message_buffers()
    service = SeatedService(catalog, limits)
    credentials = credentials or ServerCredentials()
    users = Users(credentials)
    gate, refusals = Gate(users, service.sessions), Refusals(service.metrics)
    threading.stack_size(_STACK_BYTES)
    server = grpc.server(
        ThreadPoolExecutor(limits.max_simulators + SPARE_THREADS + WAITING_THREADS),
        interceptors=[TokenCheck(users, refusals)] if credentials.token else [],
        options=settings.server_options(limits.max_message_bytes, limits.lease_seconds),
    )
    Handlers(service, gate, refusals).add_to(server)
    health_checks = _Health()
    health_checks.set(settings.SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(health_checks, server)
    reflection.enable_server_reflection(
        [settings.SERVICE, settings.USAGE_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME],
        server,
    )
    stopping = _stop_event(stop_with_stdin)

    with contextlib.ExitStack() as stack:
        bound_port = _listen(server, host, port, credentials)
        lines = [READY + settings.join_address(host, bound_port)]
        if metrics_port is not None:
            exported = metrics.export(
                service.metrics.registry, metrics_host, metrics_port, move=move_metrics
            )
            lines.append(f"Metrics on {stack.enter_context(exported)}")
        server.start()
        print("\n".join(lines), file=announcements, flush=True)
        for tick in itertools.count():
            if stopping.wait(1 / _TICKS_A_SECOND):
                break
            if tick % _TICKS_A_SECOND == 0:
                users.refresh()
                gate.sweep()
                refusals.renew_allowance()
                for session in service.sessions.all():
                    session.sample_steps()
                    service.metrics.of_user(session.owner.user)
            service.metrics.expired.inc(service.sessions.expire())
            memory.enforce(service.sessions.all(), limits)
        health_checks.enter_graceful_shutdown()
        stopped = server.stop(_GRACE_SECONDS)
        stopped.wait(_GRACE_SECONDS)
        # A game that hangs would hold up the exit.
        service.sessions.close_where(lambda _: True, "shutdown")
        stopped.wait()


def _stop_event(stop_with_stdin: bool) -> threading.Event:
    """Returns an event that SIGTERM and SIGINT set, and, if asked, the end of standard input."""
    stopping = threading.Event()

    def stop_at_signal(*_: object) -> None:
        # It is set from a thread, as the handler may run while this one holds the event's lock.
        threading.Thread(target=stopping.set).start()

    def stop_at_end_of_input() -> None:
        while os.read(sys.stdin.fileno(), 1024):
            pass
        stopping.set()

    signal.signal(signal.SIGTERM, stop_at_signal)
    signal.signal(signal.SIGINT, stop_at_signal)
    if stop_with_stdin:
        threading.Thread(target=stop_at_end_of_input, daemon=True).start()
    return stopping


def _listen(server: grpc.Server, host: str, port: int, credentials: ServerCredentials) -> int:
    """Opens the gRPC port, and returns its number."""
    address = settings.join_address(host, port)
    try:
        # gRPC does not say why a port failed, and is content with one of a name's addresses.
        # So a plain socket tries the port first.
        family, *_, socket_address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        socket.create_server(socket_address[:2], family=family).close()
        if credentials.key_and_chain:
            tls = grpc.ssl_server_credentials([credentials.key_and_chain])
            return server.add_secure_port(address, tls)
        return server.add_insecure_port(address)
    except (OSError, RuntimeError, UnicodeError) as error:
        reason = os.strerror(error.errno) if type(error) is OSError and error.errno else error
        raise PreconditionError(
            f"cannot listen on {address}: {reason}. Choose another --host or --port"
        ) from None
