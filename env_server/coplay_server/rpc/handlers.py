"""Puts the services behind gRPC: routes, status codes, streams and latency."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from google.rpc.status_pb2 import Status
from grpc_status import rpc_status
from prometheus_client import Histogram
from pydantic.alias_generators import to_snake

from coplay.codec import status
from coplay.errors import CoplayError, InvalidArgumentError, ServerError
from coplay.v1 import service_pb2 as pb
from coplay.v1 import usage_pb2
from coplay_server.rpc.gate import Gate, Visit
from coplay_server.rpc.pacing import Pacer
from coplay_server.rpc.refusals import Refusals
from coplay_server.rpc.seats import SeatedService, WaitingCall
from coplay_server.rpc.threads import Kind, Threads
from coplay_server.rpc.usage import UsageService

_log = logging.getLogger(__name__)
_SAME_FOR_ALL = ("ListEnvironments", "DescribeEnvironment", "GetLimits")
_WITHOUT_KEY = (*_SAME_FOR_ALL, "GetStatus", "Evict")
_BRIEF = ("GetLimits", "RenewLeases", "ListSimulators", "CloseSimulator", "GetStatus", "Evict")


class Handlers:
    """Turns each gRPC call into a call of a service, and each error into a status."""

    def __init__(self, service: SeatedService, gate: Gate, refusals: Refusals) -> None:
        self._service = service
        self._gate = gate
        self._refusals = refusals
        self._threads = Threads(service.limits)
        self._pacer = Pacer()

    def add_to(self, server: grpc.Server) -> None:
        """Routes each call of the contract to its service's method of that name in snake case."""
        usage = UsageService(self._service.sessions, self._gate)
        for module, service in ((pb, self._service), (usage_pb2, usage)):
            (described,) = module.DESCRIPTOR.services_by_name.values()
            routes: dict[str, Any] = {}
            for method in described.methods:
                if method.name == "StepStream":
                    routes[method.name] = grpc.stream_stream_rpc_method_handler(self._stream)
                else:
                    # A stream of one request is alike on the wire, and is read only if admitted.
                    handle = self._unary(method, getattr(service, to_snake(method.name)))
                    routes[method.name] = grpc.stream_unary_rpc_method_handler(handle)
            handler = grpc.method_handlers_generic_handler(described.full_name, routes)
            server.add_generic_rpc_handlers([handler])

    def _stream(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        latency, visit = self._service.metrics.latency.labels("StepStream"), None
        try:
            visit = self._gate.identify(context, needs_key=True)
            self._gate.check(visit)
            with self._threads.held(visit.owner, "stream"), self._gate.watching(visit):
                for data in requests:
                    self._gate.check(visit)
                    with self._pacer.turn(visit.owner.user) as call:
                        reply = self._step(data, visit, latency)
                        call.message_bytes = len(data) + len(reply)
                        yield reply
        except CoplayError as error:
            _abort(context, self._status(error, "StepStream", visit))

    def _step(self, data: bytes, visit: Visit, latency: Histogram) -> bytes:
        """Answers one message of a stream. Any wait for other seats does not count as latency."""
        request, started = None, time.perf_counter()
        try:
            try:
                request = _parse(pb.StepRequest, data)
                reply = self._service.step(request, visit.owner)
            finally:
                latency.observe(time.perf_counter() - started)
            return reply if isinstance(reply, bytes) else reply.reply(hold=True)
        except Exception as error:
            self._gate.check(visit)  # An eviction, if that was the cause, ends the stream.
            sequence = request.sequence if request else 0
            refusal = self._status(error, "StepStream", visit)
            return pb.StepResponse(sequence=sequence, refusal=refusal).SerializeToString()

    def _unary(self, method: MethodDescriptor, call: Callable[..., Any]) -> Callable[..., bytes]:
        name, request_type = method.name, GetMessageClass(method.input_type)
        kind: Kind = "brief" if name in _BRIEF else "call"
        latency = self._service.metrics.latency.labels(name)

        def answer(requests: Iterator[bytes], visit: Visit) -> bytes:
            owner = visit.owner
            with self._threads.held(owner, kind):
                request = _parse(request_type, next(requests, None))
                with self._pacer.turn(owner.user, may_wait=kind == "call"), latency.time():
                    self._gate.check(visit)
                    reply = call(request) if name in _SAME_FOR_ALL else call(request, owner)
                if isinstance(reply, WaitingCall):
                    with self._threads.waiting(owner) as may_wait:
                        reply = reply.reply(hold=may_wait)
            return reply if isinstance(reply, bytes) else bytes(reply.SerializeToString())

        def handle(requests: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
            visit = None
            try:
                visit = self._gate.identify(context, needs_key=name not in _WITHOUT_KEY)
                return answer(requests, visit)
            except grpc.RpcError:  # The client has gone, or sent more than a message may hold.
                raise
            except Exception as error:
                # An eviction explains whatever else went wrong.
                cause = self._gate.objection(visit) if visit else None
                refusal = self._status(cause or error, name, visit)
            _abort(context, refusal)

        return handle

    def _status(self, error: Exception, method: str, visit: Visit | None) -> Status:
        """Records an error, and returns what the client may be told of it."""
        if not isinstance(error, CoplayError):
            _log.error("a call failed", exc_info=error)
            error = ServerError(f"the server failed with {type(error).__name__}: see its log")
        self._refusals.record(error, method, visit.owner if visit else None)
        return status.pack(error)


def _abort(context: grpc.ServicerContext, refusal: Status) -> NoReturn:
    """Ends a call. Details repeat the message in the metadata, so they go only if there are any."""
    rich = rpc_status.to_status(refusal)
    if refusal.details:
        context.set_trailing_metadata(rich.trailing_metadata)
    context.abort(rich.code, rich.details)


def _parse(kind: type[Message], data: bytes | None) -> Any:
    with contextlib.suppress(DecodeError):
        if data is not None:
            return kind.FromString(data)
    raise InvalidArgumentError(f"the request is no {kind.DESCRIPTOR.name}")
