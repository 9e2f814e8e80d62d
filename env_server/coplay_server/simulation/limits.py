"""What a server admits, and the estimates that are checked against it."""

import contextlib
import math
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from coplay.errors import InvalidArgumentError, LimitError

if TYPE_CHECKING:
    from coplay_server.simulation.catalog import Blueprint

MIB = 1 << 20
_ENVELOPE_BYTES = 4096
"""This is more than the tags, shapes and headers around the arrays of any message take."""
_RECORD_ENVELOPE_BYTES = 24
_LIVE_MESSAGES = 4
"""A step exists as arrays, as the reply being built, on the wire, and as the stored reply."""
_PROCESSES_FOR_A_CORE = 8
_PROCESS_BYTES = 128 * MIB


@dataclass(frozen=True)
class Limits:
    """What a server admits. Limits in service.proto defines each field."""

    max_simulators: int = 256
    max_copies: int = 262_144
    max_agents: int = 1024
    max_memory_bytes: int = 4096 * MIB
    max_message_bytes: int = 256 * MIB
    lease_seconds: float = 300.0
    max_processes: int = 32
    client_share: float = 0.5
    is_private: bool = False
    """Whether the server's one client has started it, and so cannot give it flags."""

    @classmethod
    def of_machine(cls, *, private: bool) -> "Limits":
        """Returns the defaults here. A private server has the machine to itself."""
        if not private:
            return cls(max_memory_bytes=_within_caps(cls.max_memory_bytes))
        memory = _within_caps(3 * psutil.virtual_memory().total // 4)
        processes = max(_PROCESSES_FOR_A_CORE * (os.cpu_count() or 1), memory // _PROCESS_BYTES)
        return cls(
            max_simulators=4096,
            max_copies=max(cls.max_copies, memory // 4096),
            max_memory_bytes=memory,
            max_message_bytes=min(max(cls.max_message_bytes, memory // _LIVE_MESSAGES), 2047 * MIB),
            max_processes=max(cls.max_processes, processes),
            client_share=1.0,
            is_private=True,
        )

    def check(self, name: str, value: int, what: str) -> None:
        """Refuses a value that is over the named limit."""
        limit = getattr(self, name)
        if value > limit:
            raise LimitError(
                f"{what} would be {value:,}, over the limit {name} of {limit:,}. "
                f"{self.how_to_raise(name)}"
            )

    def check_shared(self, name: str, total: int, own: int, what: str, holder: str) -> None:
        """Checks a limit that all clients draw on. `own` is the `holder`'s part of the `total`."""
        self.check(name, total, what)
        if own > self.share_of(name):
            raise LimitError(
                f"{what} of {holder} would be {own:,}, over the {self.share_of(name):,} that the "
                f"limit client_share gives it of {name}. {self.how_to_raise(name)}, or with "
                "--client-share"
            )

    def share_of(self, name: str) -> int:
        """Returns the most that one user may hold of the named limit."""
        return math.ceil(self.client_share * int(getattr(self, name)))

    def how_to_raise(self, name: str) -> str:
        """Returns the sentence with which a refusal ends."""
        setting = name.replace("_bytes", "_mib")
        if self.is_private:
            return f"To raise it, set the environment variable COPLAY_{setting.upper()}"
        return f"The operator can raise it with `coplay serve --{setting.replace('_', '-')}`"

    def admit(self, blueprint: "Blueprint", num_envs: int) -> int:
        """Checks one simulator by itself, and returns the estimate of its memory."""
        if num_envs < 1:
            raise InvalidArgumentError(f"num_envs is {num_envs}, but should be at least 1")
        self.check("max_copies", num_envs, "num_envs")
        self.check("max_agents", blueprint.spec.num_agents, "the agents of a copy")
        step = step_bytes(blueprint, num_envs, as_values=False)
        record = blueprint.record.itemsize + _RECORD_ENVELOPE_BYTES
        record += blueprint.kind.appendix_bytes(blueprint.spec, blueprint.typed)
        snapshot = _ENVELOPE_BYTES + num_envs * record
        self.check("max_message_bytes", step, f"the bytes of a step of {num_envs:,} copies")
        self.check("max_message_bytes", snapshot, f"the bytes of a snapshot of {num_envs:,} copies")
        return snapshot + _LIVE_MESSAGES * max(step, snapshot)


def _within_caps(memory: int) -> int:
    """Returns that many bytes, or half of what the container or `ulimit -d` allows if less."""
    caps = []
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            caps.append(int(Path("/sys/fs/cgroup", name).read_text()))
    if sys.platform != "win32":
        import resource

        caps.append(resource.getrlimit(resource.RLIMIT_DATA)[0])
    return min([memory, *(cap // 2 for cap in caps if cap > 0)])


def step_bytes(blueprint: "Blueprint", num_envs: int, *, as_values: bool) -> int:
    """Returns the size of a step's largest message, in which every copy ends with every field."""
    from coplay.observations import decision_bytes  # `coplay --help` should not load numpy.

    spec = blueprint.spec
    agents = spec.num_agents
    floats = agents + len(spec.infos)
    if blueprint.kind.reports_episode_info:
        floats += 2 * len(spec.infos)
    flags = 2 * agents * (1 + spec.num_choices) + 2 * agents + 3
    decisions = 2 * decision_bytes(spec, blueprint.typed)
    reply = 4 * floats + flags + decisions
    if as_values:
        reply = 8 * (floats + flags) + (8 if blueprint.typed else 2) * decisions
    request = 8 * agents * (1 + spec.action_size)
    return _ENVELOPE_BYTES + num_envs * max(reply, request)
