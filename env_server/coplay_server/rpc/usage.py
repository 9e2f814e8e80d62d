"""Shows who is using the server, and evicts them. usage.proto specifies each call."""

import collections
import time

from coplay.errors import NotFoundError, PermissionDeniedError
from coplay.hints import brief, suggest
from coplay.v1 import usage_pb2 as pb
from coplay_server.rpc.gate import Gate
from coplay_server.simulation import audit
from coplay_server.simulation.owners import ANONYMOUS, OPERATOR, Owner
from coplay_server.simulation.sessions import Sessions


class UsageService:
    """Answers the operator about every user, and anyone else about themselves."""

    def __init__(self, sessions: Sessions, gate: Gate) -> None:
        self._sessions = sessions
        self._gate = gate

    def get_status(self, _: pb.GetStatusRequest, caller: Owner) -> pb.GetStatusResponse:
        users = self._gate.users.names if caller.user == OPERATOR else [caller.user]
        disconnected, now = self._sessions.disconnected(caller), time.monotonic()
        by_run = collections.defaultdict(list)
        for session in self._sessions.all():
            if session.owner.user in users:
                by_run[session.owner.user, session.owner.run].append(session)
        reply = pb.GetStatusResponse(users=users)
        for (user, run), own in sorted(by_run.items()):
            clients = {session.owner for session in own}
            reply.runs.add(
                user=user,
                run=run,
                clients=len(clients),
                disconnected_clients=len(clients & disconnected.keys()),
                simulators=len(own),
                steps_per_second=sum(session.steps_per_second for session in own),
                memory_bytes=sum(session.memory for session in own),
                idle_seconds=min(0 if it.lock.locked() else max(now - it.used_at, 0) for it in own),
            )
        return reply

    def evict(self, request: pb.EvictRequest, caller: Owner) -> pb.EvictResponse:
        if caller.user == ANONYMOUS:
            raise PermissionDeniedError(
                "a server without credentials has no operator, so nobody may evict its clients"
            )
        if caller.user not in (OPERATOR, request.user):
            raise PermissionDeniedError(
                f"only the operator may evict another user, and this token is {caller.user}'s"
            )
        if request.user not in (names := self._gate.users.names):
            hint = suggest(request.user, names)
            raise NotFoundError(f"there is no user {brief(request.user)}: {hint}")
        owners = [it.owner for it in self._sessions.all() if it.owner.user == request.user]
        if request.HasField("run"):
            runs = {owner.run for owner in owners}
            if request.run not in runs:
                hint = suggest(request.run, runs - {""})
                raise NotFoundError(f"{request.user} has no run {brief(request.run)}: {hint}")
            owners = [owner for owner in owners if owner.run == request.run]
        clients = set(owners)
        audit.record(
            "evicted", user=request.user, run=request.run, by=caller.user, clients=len(clients)
        )
        closed = self._gate.evict(clients, caller.user)
        return pb.EvictResponse(simulators=closed, clients=len(clients))
