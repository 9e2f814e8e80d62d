"""Holds worker processes to the memory limit. Their use cannot be estimated, only measured."""

import collections
from collections.abc import Sequence

from coplay_server.simulation.limits import MIB, Limits
from coplay_server.simulation.session import Session
from coplay_server.simulation.simulator import Simulator


def enforce(sessions: Sequence[Session], limits: Limits) -> None:
    """Measures all workers. Where a limit is passed, it stops the simulator that has grown most."""
    by_account = collections.defaultdict(list)
    for session in sessions:
        session.simulator.measure_workers()
        by_account[session.owner.account].append(session)
    name = "max_memory_bytes"
    if limits.client_share < 1:
        for own in by_account.values():
            share = f"what client_share gives {own[0].owner.holder} of {name}"
            _stop_one_if_over(own, _memory(own), limits.share_of(name), share, limits)
    with_workers = [own for own in by_account.values() if _with_workers(own)]
    if with_workers:
        # A user's simulator is not stopped for the sake of one who holds more.
        largest = max(with_workers, key=_memory) if _has_users(sessions) else sessions
        limit = limits.max_memory_bytes
        _stop_one_if_over(largest, _memory(sessions), limit, f"the limit {name}", limits)


def _has_users(sessions: Sequence[Session]) -> bool:
    return not all(session.owner.has_own_share for session in sessions)


def _memory(sessions: Sequence[Session]) -> int:
    return sum(session.memory for session in sessions)


def _with_workers(sessions: Sequence[Session]) -> list[Simulator]:
    return [session.simulator for session in sessions if session.simulator.worker_memory]


def _stop_one_if_over(
    sessions: Sequence[Session], total: int, limit: int, name: str, limits: Limits
) -> None:
    if total > limit and (measured := _with_workers(sessions)):
        culprit = max(measured, key=lambda simulator: simulator.worker_growth)
        culprit.stop_workers(
            f"its processes held {culprit.worker_memory / MIB:,.0f} MiB of memory. That brought "
            f"the simulators to {total / MIB:,.0f} MiB, which is over {name}, "
            f"{limit / MIB:,.0f} MiB. {limits.how_to_raise('max_memory_bytes')}"
        )
