"""`coplay health`: a probe that works under TLS, as those built into Kubernetes do not."""

from typing import Any

from coplay.cli.common import LOCAL_ADDRESS, AddressArgument, CredentialsOption, TimeoutOption
from coplay.errors import UnavailableError


def health(
    address: AddressArgument = LOCAL_ADDRESS,
    credentials: CredentialsOption = None,
    timeout: TimeoutOption = 3.0,
) -> None:
    """Exit with status 0 if a server is serving."""
    import grpc
    from grpc_health.v1 import health_pb2, health_pb2_grpc

    from coplay.transport.connection import open_channel
    from coplay.transport.credentials import Credentials

    with open_channel(address, Credentials.find(credentials), timeout) as channel:
        try:
            stub: Any = health_pb2_grpc.HealthStub(channel)
            reply = stub.Check(health_pb2.HealthCheckRequest(), timeout=timeout)
        except grpc.RpcError as error:
            raise UnavailableError(f"{address} does not answer: {error.details()}") from None
    if reply.status != reply.SERVING:
        raise UnavailableError(f"{address} is stopping")
    print(f"{address} is serving")
