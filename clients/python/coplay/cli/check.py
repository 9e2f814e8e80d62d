"""`coplay check` runs the conformance suite against a server."""

from typing import Annotated

import typer

from coplay.cli.common import AddressArgument, CredentialsOption, TimeoutOption
from coplay.errors import CoplayError, NotFoundError

_USUAL = ("public-goods", "pursuit-3v1", "battle-3m")


def check(
    address: AddressArgument,
    names: Annotated[
        list[str] | None,
        typer.Option("--env", help="One to check. May be repeated. By default, three."),
    ] = None,
    credentials: CredentialsOption = None,
    timeout: TimeoutOption = 60.0,
) -> None:
    """Check whether a server keeps the protocol's promises, and whether training can use it."""
    import grpc

    from coplay.conformance import promises, seats
    from coplay.conformance.subject import BrokenPromiseError, InapplicableError, Subject
    from coplay.failover.servers import one_server
    from coplay.v1 import service_pb2 as pb

    failed: list[promises.Check] = []
    with one_server(address, credentials, timeout) as server:
        reply = server.query("ListEnvironments", pb.ListEnvironmentsRequest())
        specs = pb.ListEnvironmentsResponse.FromString(reply).environments
        offered = [spec.name for spec in specs if not spec.unavailable]
        chosen = names or [name for name in _USUAL if name in offered] or offered[:3]
        if not chosen or set(chosen) - set(offered):
            raise NotFoundError(f"{address} offers only these: {', '.join(offered) or 'none'}")
        for name in chosen:
            for promise in (*promises.CHECKS, *seats.CHECKS):
                verdict, reason = "ok", ""
                try:
                    promise(Subject(server.connections[0], name, timeout))
                except InapplicableError as error:
                    verdict, reason = "skipped", f" ({error})"
                except grpc.RpcError as error:
                    verdict, reason = "FAILED", f" ({error.code().name}: {error.details()})"
                except (BrokenPromiseError, CoplayError) as error:
                    verdict, reason = "FAILED", f" ({error})"
                except (AttributeError, LookupError, TypeError, ValueError) as error:
                    verdict, reason = "FAILED", f" (a reply could not be used: {error})"
                if verdict == "FAILED":
                    failed.append(promise)
                need = " Training needs this." if promise in promises.NEEDED else ""
                print(f"{verdict:<8}{name}, {promise.__name__}: {promise.__doc__}{need}{reason}")
    if lacking := dict.fromkeys(each.__name__ for each in failed if each in promises.NEEDED):
        print(f"Training cannot use this server until it mends these: {', '.join(lacking)}.")
    elif failed:
        print("Training can use this server: it needs none of the promises that failed.")
    raise typer.Exit(1 if failed else 0)
