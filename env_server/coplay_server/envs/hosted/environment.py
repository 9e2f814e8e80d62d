"""A hosted environment's end in the server: it keeps the rows, and deals work to the workers."""

import contextlib
import functools
import json
import logging
import os
import re
import threading
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from PIL import Image, ImageOps
from pydantic import ConfigDict

from coplay.errors import CoplayError, InvalidArgumentError, PreconditionError, ServerError
from coplay.specs import Spec
from coplay.steps import Actions
from coplay.tensors import Array
from coplay.validation import Options, brief
from coplay_server.envs.base import Entry, Environment, Outcome, Slot
from coplay_server.envs.hosted.copies import Copies, Rows
from coplay_server.envs.hosted.survey import Survey, Surveyor
from coplay_server.workers import Worker, WorkerError

_MAX_WORKERS = 4
_SEEDS = 2**32
"""Numpy's older generator takes no larger one."""
_LAUNCH_SECONDS = 30
_SHOWN = ("observation", "state", "alive", "mask")
_surveying = threading.Semaphore(2)
_log = logging.getLogger(__name__)


class HostedOptions(Options):
    model_config = ConfigDict(extra="allow")


def host(module: str, seconds: float, *, trusted: bool) -> Entry:
    """Unless the clients are `trusted`, their options cannot spell a path or a dotted name."""
    _ask_surveyor(seconds, "find", module)
    settings = {"module": module, "seconds": seconds, "trusted": trusted}
    return Entry(type("Hosted", (Hosted,), settings), f"{module}, hosted.")


def _ask_surveyor(seconds: float, method: str, module: str, *arguments: Any) -> Any:
    with _surveying, contextlib.closing(Worker(Surveyor)) as worker:
        try:
            worker.receive(_LAUNCH_SECONDS)
            worker.send(method, module, *arguments)
            answer = worker.receive(seconds + _LAUNCH_SECONDS)
        except WorkerError as error:
            raise InvalidArgumentError(f"{module} could not be made: {error}") from None
    if isinstance(answer, CoplayError):
        raise answer
    return answer


@functools.lru_cache(maxsize=64)
def _survey(module: str, seconds: float, options_json: str) -> Survey:
    found: Survey = _ask_surveyor(seconds, "survey", module, json.loads(options_json))
    return found


class Hosted(Environment[HostedOptions]):
    options_type = HostedOptions
    version = 1
    module: ClassVar[str]
    seconds: ClassVar[float]
    trusted: ClassVar[bool]

    def __init__(self, options: HostedOptions, spec: Spec, memory: Mapping[str, Array]) -> None:
        super().__init__(options, spec, memory)
        self._count = self.processes(options, len(memory["rng"]))
        self._workers: list[Worker] = []
        self._closed = False

    @classmethod
    def survey(cls, options: HostedOptions) -> Survey:
        text = json.dumps(options.model_dump(), sort_keys=True)
        for word in [] if cls.trusted else re.findall(r'"((?:[^"\\]|\\.)*)"', text):
            if not re.fullmatch(r"[\w -]*", word):
                raise InvalidArgumentError(
                    f"the options have the text {brief(word)}, but a shared server passes on only "
                    "words. Fix paths in a function of your own, and host that"
                )
        return _survey(cls.module, cls.seconds, text)

    @classmethod
    def describe(cls, options: HostedOptions) -> Spec:
        return cls.survey(options).spec

    @classmethod
    def slots(cls, options: HostedOptions) -> dict[str, Slot]:
        spec, _, saved = cls.survey(options)
        return {
            "observation": Slot("f4", (spec.num_agents, spec.observation_size)),
            "state": Slot("f4", (spec.state_size,)),
            "alive": Slot("u1", (spec.num_agents,), 0, 1),
            "mask": Slot("u1", (spec.num_agents, spec.num_choices), 0, 1),
            "saved": Slot(saved.dtype.str[1:], saved.shape),
            "seed": Slot("i8", (), -1, _SEEDS - 1),  # For the next reset, or -1.
        }

    @classmethod
    def processes(cls, options: HostedOptions, num_envs: int) -> int:
        return min(num_envs, os.cpu_count() or 1, _MAX_WORKERS)

    def seed(self, rows: Array, seed: int, first_index: int) -> None:
        """Copy 0 gets the seed itself, and so plays as the environment does in process."""
        super().seed(rows, seed, first_index)
        self.memory["seed"][rows] = self.memory["rng"][rows] % np.uint64(_SEEDS)
        if first_index == 0 and 0 in rows and seed < _SEEDS:
            self.memory["seed"][0] = seed

    def restart(self, rows: Array) -> None:
        self._keep(rows, self._deal("restart", rows, self.memory["seed"]))
        self.memory["seed"][rows] = -1

    def advance(self, rows: Array, actions: Actions, outcome: Outcome) -> None:
        given = (np.zeros((len(outcome.lost), 0)) if kind is None else kind for kind in actions)
        self._keep(rows, found := self._deal("advance", rows, *given))
        for name in ("reward", "terminated", "truncated", "agent_truncated"):
            getattr(outcome, name)[rows] = found[name]
        for values, column in zip(outcome.info.values(), found["info"].T, strict=True):
            values[rows] = column

    def observe(self, rows: Array, out: Array) -> None:
        out[:] = self.memory["observation"][rows]

    def state(self, rows: Array, out: Array) -> None:
        out[:] = self.memory["state"][rows]

    def alive(self, rows: Array) -> Array:
        return self.memory["alive"][rows].astype(bool)

    def legal(self, rows: Array) -> Array:
        return self.memory["mask"][rows].astype(bool)

    def render(self, row: int, size: int) -> Image.Image:
        if row not in self._started:
            raise PreconditionError(f"copy {row} has no episode yet: reset it first")
        picture = Image.fromarray(self._deal("render", np.array([row]))["image"][0])
        return ImageOps.pad(picture.convert("RGB"), (size, size), color="white")

    def save(self) -> None:
        if len(rows := self._started):
            self.memory["saved"][rows] = self._deal("snapshot", rows)["saved"]

    def load(self) -> None:
        self._deal("restore", self._started, self.memory["saved"])

    def close(self) -> None:
        self._closed = True
        for worker in self._workers:
            worker.close()

    @property
    def _started(self) -> Array:
        return np.flatnonzero(self.memory["seed"] < 0)

    def _keep(self, rows: Array, found: Rows) -> None:
        for name in found.keys() & _SHOWN:
            self.memory[name][rows] = found[name]

    def _deal(self, method: str, rows: Array, *arrays: Array) -> Rows:
        """Calls each worker on its own of the ascending rows, with theirs of the [B] arrays."""
        homes = rows * self._count // len(self.memory["rng"])
        try:
            if not self._workers and not self._closed:
                making = self.module, self.options.model_dump(), self.survey(self.options)
                self._workers = [Worker(Copies, *making) for _ in range(self._count)]
                for worker in self._workers:
                    worker.receive(_LAUNCH_SECONDS)
            busy = []
            for home, worker in enumerate(self._workers):
                if len(own := rows[homes == home]):
                    worker.send(method, own.tolist(), *(array[own] for array in arrays))
                    busy.append(worker)
            found = [worker.receive(self.seconds) for worker in busy]
        except WorkerError as error:
            _log.warning("%s failed: %s", self.spec.name, error)
            raise ServerError(f"{self.spec.name} failed: {error}") from None
        names = found[0] if found else ()
        return {name: np.concatenate([part[name] for part in found]) for name in names}
