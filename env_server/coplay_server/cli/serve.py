"""The command `coplay serve` checks its flags, and runs the server."""

import dataclasses
import os
import sys
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from coplay.cli.common import CredentialsOption
from coplay.errors import InvalidArgumentError
from coplay.transport.credentials import VARIABLE
from coplay.transport.settings import is_loopback
from coplay_server.rpc.certificates import ServerCredentials
from coplay_server.simulation import audit
from coplay_server.simulation.limits import MIB, Limits

_DEFAULTS = Limits.of_machine(private=False)
_MAX_UINT32 = 2**32 - 1
_USUAL_METRICS_PORT = 9464


def _limit(name: str, low: int, high: int, meaning: str) -> Any:
    """Returns the flag of a limit. Its environment variable also reaches a private server."""
    default = getattr(_DEFAULTS, name.replace("_mib", "_bytes"))
    text = f"{meaning} By default, {default // MIB if name.endswith('_mib') else default:,}."
    return typer.Option(min=low, max=high, envvar=f"COPLAY_{name.upper()}", help=text)


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free port.")] = 50051,
    metrics_port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            help=f"The port for Prometheus. By default {_USUAL_METRICS_PORT}, or a free port if "
            "that is taken. 0 takes a free port.",
        ),
    ] = None,
    metrics_host: Annotated[str, typer.Option(help="The address for the metrics.")] = "127.0.0.1",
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
        int | None,
        _limit("max_simulators", 1, 10_000, "The most simulators, and open streams, of all users."),
    ] = None,
    max_copies: Annotated[
        int | None, _limit("max_copies", 1, _MAX_UINT32, "The most copies in one simulator.")
    ] = None,
    max_agents: Annotated[
        int | None, _limit("max_agents", 1, _MAX_UINT32, "The most agents in one copy.")
    ] = None,
    max_memory_mib: Annotated[
        int | None, _limit("max_memory_mib", 1, _MAX_UINT32, "The memory for all simulators.")
    ] = None,
    max_message_mib: Annotated[
        int | None, _limit("max_message_mib", 1, 2047, "The largest step, snapshot or picture.")
    ] = None,
    max_processes: Annotated[
        int | None,
        _limit("max_processes", 0, 10_000, "The most processes of hosted games and StarCraft II."),
    ] = None,
    client_share: Annotated[
        float,
        typer.Option(help="One user's share of the simulators, streams, memory and processes."),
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
        audit.write_to_stderr()
    _check_range("--lease-seconds", lease_seconds, 1, 1e7)
    _check_range("--hosted-seconds", hosted_seconds, 0.1, 1e7)
    _check_range("--client-share", client_share, 0.001, 1)
    move_metrics = metrics_port is None
    if metrics_port is None and not private:
        metrics_port = _USUAL_METRICS_PORT

    # These load numba, which `coplay --help` and a mistyped flag should not wait for.
    from coplay_server.envs.registry import catalog
    from coplay_server.rpc import server

    given: dict[str, Any] = {
        "max_simulators": max_simulators,
        "max_copies": max_copies,
        "max_agents": max_agents,
        "max_memory_bytes": max_memory_mib and max_memory_mib * MIB,
        "max_message_bytes": max_message_mib and max_message_mib * MIB,
        "max_processes": max_processes,
        "lease_seconds": lease_seconds,
        "client_share": None if private else client_share,
    }
    limits = dataclasses.replace(
        Limits.of_machine(private=private),
        **{name: value for name, value in given.items() if value is not None},
    )
    server.run(
        catalog(pettingzoo or [], gymnasium or [], program or [], hosted_seconds, trusted=private),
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
