"""The command `coplay serve` checks its flags, and runs the server."""

import os
import sys
from pathlib import Path
from typing import Annotated, TextIO

import typer

from coplay.cli.common import CredentialsOption
from coplay.errors import InvalidArgumentError
from coplay.transport.credentials import VARIABLE
from coplay.transport.settings import is_loopback
from coplay_server.rpc.certificates import ServerCredentials
from coplay_server.simulation.limits import MIB, Limits, affordable_memory

_DEFAULTS = Limits()
_MAX_UINT32 = 2**32 - 1
_USUAL_METRICS_PORT = 9464


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free port.")] = 50051,
    metrics_port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            help=f"For Prometheus. By default {_USUAL_METRICS_PORT}, or a free port if that is "
            "taken. 0 takes a free port.",
        ),
    ] = None,
    metrics_host: Annotated[str, typer.Option(help="Where that port listens.")] = "127.0.0.1",
    pettingzoo: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=MODULE", help="Also host a PettingZoo game. May be repeated."),
    ] = None,
    gymnasium: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=ID", help="Also host a Gymnasium id. May be repeated."),
    ] = None,
    program: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=COMMAND", help="Also host a program's game. May be repeated."),
    ] = None,
    hosted_seconds: Annotated[
        float,
        typer.Option(
            help="How long one call of one hosted copy may take before it counts as hung."
        ),
    ] = 30.0,
    credentials: CredentialsOption = None,
    insecure: Annotated[
        bool, typer.Option("--insecure", help="Serve a network with no TLS and no token.")
    ] = False,
    max_simulators: Annotated[
        int, typer.Option(min=1, max=10_000, help="Simulators of all clients together.")
    ] = _DEFAULTS.max_simulators,
    max_copies: Annotated[
        int, typer.Option(min=1, max=_MAX_UINT32, help="Copies in one simulator.")
    ] = _DEFAULTS.max_copies,
    max_agents: Annotated[
        int, typer.Option(min=1, max=_MAX_UINT32, help="Agents in one copy.")
    ] = _DEFAULTS.max_agents,
    max_memory_mib: Annotated[
        int | None,
        typer.Option(min=1, max=_MAX_UINT32, help="Of all simulators. By default, up to 4,096."),
    ] = None,
    max_message_mib: Annotated[
        int, typer.Option(min=1, max=2047, help="The size of one message.")
    ] = _DEFAULTS.max_message_bytes // MIB,
    max_processes: Annotated[
        int, typer.Option(min=0, max=10_000, help="Games and workers of all simulators.")
    ] = _DEFAULTS.max_processes,
    client_share: Annotated[
        float, typer.Option(help="The most of the shared limits that one client may use.")
    ] = _DEFAULTS.client_share,
    lease_seconds: Annotated[
        float, typer.Option(help="How long a simulator outlives a silent client.")
    ] = _DEFAULTS.lease_seconds,
    private: Annotated[bool, typer.Option("--private", hidden=True)] = False,
) -> None:
    """Serve environments over gRPC."""
    if private:
        announcements = _divert_prints()
        server_credentials = _credentials_from_parent()
    else:
        announcements = sys.stdout
        server_credentials = _credentials_for(host, credentials, insecure=insecure)
    _check_range("--lease-seconds", lease_seconds, 1, 1e7)
    _check_range("--hosted-seconds", hosted_seconds, 0.1, 1e7)
    _check_range("--client-share", client_share, 0.001, 1)
    move_metrics = metrics_port is None
    if metrics_port is None and not private:
        metrics_port = _USUAL_METRICS_PORT

    # These load numba, which `coplay --help` and a mistyped flag should not wait for.
    from coplay_server.envs.registry import catalog
    from coplay_server.rpc import server

    limits = Limits(
        max_simulators=max_simulators,
        max_copies=max_copies,
        max_agents=max_agents,
        max_memory_bytes=max_memory_mib * MIB
        if max_memory_mib
        else affordable_memory(private=private),
        max_message_bytes=max_message_mib * MIB,
        lease_seconds=lease_seconds,
        max_processes=max_processes,
        client_share=1.0 if private else client_share,
    )
    server.run(
        catalog(
            pettingzoo or [],
            gymnasium or [],
            hosted_seconds,
            trusted=private,
            programs=program or [],
        ),
        limits,
        host=host,
        port=port,
        metrics_port=metrics_port,
        move_metrics=move_metrics,
        metrics_host=metrics_host,
        credentials=server_credentials,
        stop_with_stdin=private,
        announcements=announcements,
    )


def _divert_prints() -> TextIO:
    """Sends all later output to standard error, and returns the original standard output.

    A private server's parent reads the address from that, so no environment may write to it.
    """
    original = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.stdout = sys.stderr
    return original


def _credentials_from_parent() -> ServerCredentials:
    """Reads a private server's token, which its parent process writes to standard input."""
    token = sys.stdin.readline().strip()
    if not token:
        sys.exit("the parent sent no token")
    return ServerCredentials(token)


def _credentials_for(host: str, folder: Path | None, *, insecure: bool) -> ServerCredentials:
    """Reads the credentials that the user named. Only loopback or --insecure may go without."""
    named = folder or os.environ.get(VARIABLE)
    if named:
        return ServerCredentials.read(Path(named))
    if not is_loopback(host) and not insecure:
        raise InvalidArgumentError(
            f"on {host}, anyone who can reach this machine could use the server, unencrypted. "
            "Run `coplay credentials DIR` and pass --credentials DIR, or pass --insecure"
        )
    return ServerCredentials()


def _check_range(flag: str, value: float, low: float, high: float) -> None:
    """Refuses a value outside the range. Unlike typer's own check, it also refuses NaN."""
    if not low <= value <= high:
        raise InvalidArgumentError(f"{flag} is {value}, but should be {low} to {high:g}")
