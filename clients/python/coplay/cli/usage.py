"""`coplay status` shows who is using a server, and `coplay evict` stops them."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from coplay.cli.common import (
    LOCAL_ADDRESS,
    AddressArgument,
    CredentialsOption,
    TimeoutOption,
    print_table,
)
from coplay.errors import UnsupportedError

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from coplay.v1.usage_pb2 import RunUsage

_HEADER = ("User", "Run", "Clients", "Simulators", "Steps/s", "Memory", "Idle")


def status(
    address: AddressArgument = LOCAL_ADDRESS,
    as_json: Annotated[bool, typer.Option("--json", help="Print it for a program.")] = False,
    credentials: CredentialsOption = None,
    timeout: TimeoutOption = 10.0,
) -> None:
    """Show who is using a server. The operator sees every user, and others see themselves."""
    from coplay.v1 import usage_pb2 as pb

    data = _call(address, "GetStatus", pb.GetStatusRequest(), credentials, timeout)
    reply = pb.GetStatusResponse.FromString(data)
    if as_json:
        names = [field.name for field in pb.RunUsage.DESCRIPTOR.fields]
        runs = [{name: getattr(run, name) for name in names} for run in reply.runs]
        print(json.dumps({"users": list(reply.users), "runs": runs}, indent=2))
        return
    rows: list[tuple[str, ...]] = []
    for user in reply.users:
        own = [_row(run) for run in reply.runs if run.user == user]
        rows += own or [(user, "", "0", "0", "", "", "")]
    print_table(rows, _HEADER)


def evict(
    user: Annotated[str, typer.Option(metavar="NAME", help="Whose simulators to close.")],
    address: AddressArgument = LOCAL_ADDRESS,
    run: Annotated[str | None, typer.Option(metavar="NAME", help="Only those of this run.")] = None,
    credentials: CredentialsOption = None,
    timeout: TimeoutOption = 60.0,
) -> None:
    """Close a user's simulators, and keep their clients from rebuilding them."""
    from coplay.v1 import usage_pb2 as pb

    request = pb.EvictRequest(user=_as_utf8(user), run=run and _as_utf8(run))
    reply = pb.EvictResponse.FromString(_call(address, "Evict", request, credentials, timeout))
    if not reply.clients:
        print(f"{user} has no simulators on {address}.")
        return
    print(
        f"Evicted {_count(reply.clients, 'client')} of {user}, and closed "
        f"{_count(reply.simulators, 'simulator')}. New clients of theirs are still admitted."
    )


def _call(
    address: str, method: str, request: "Message", credentials: Path | None, timeout: float
) -> bytes:
    from coplay.failover.servers import one_server
    from coplay.transport.settings import USAGE_SERVICE

    with one_server(address, credentials, timeout) as server:
        try:
            return server.query(f"{USAGE_SERVICE}/{method}", request)
        except UnsupportedError:
            raise UnsupportedError(f"the server at {address} is too old to have users") from None


def _row(run: "RunUsage") -> tuple[str, ...]:
    gone = f" ({run.disconnected_clients} gone)" if run.disconnected_clients else ""
    return (
        run.user,
        run.run or "-",
        f"{run.clients}{gone}",
        str(run.simulators),
        f"{run.steps_per_second:,.0f}",
        f"{run.memory_bytes / 2**20:,.1f} MiB",
        _duration(run.idle_seconds),
    )


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _as_utf8(text: str) -> str:
    """Replaces the bytes of an argument that are no text, which a message could not carry."""
    return text.encode(errors="replace").decode()
