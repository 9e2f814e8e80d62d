"""The server's side of a hosted environment, which keeps the batch and calls the workers."""

import functools
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from PIL import Image, ImageOps
from pydantic import ConfigDict

from coplay import values
from coplay.errors import InvalidArgumentError, PreconditionError, ServerError, UnsupportedError
from coplay.observations import decision_bytes
from coplay.specs import Spec
from coplay.steps import Actions
from coplay.tensors import Array
from coplay.v1.service_pb2 import Transcript
from coplay.v1.value_pb2 import Value
from coplay.validation import Options
from coplay_server.envs.base import Entry, Environment, Outcome, Slot
from coplay_server.envs.hosted.code import Source
from coplay_server.envs.hosted.copies import Copies
from coplay_server.envs.hosted.hosting import Hosting
from coplay_server.envs.hosted.pool import Columns, Pool, count_workers
from coplay_server.envs.hosted.progress import PROGRESS_SHARE
from coplay_server.envs.hosted.shown import Shown, Wanted
from coplay_server.envs.workers import Worker, WorkerError

_SEEDS = 2**32
"""Numpy's older generator takes no larger seed."""
_APPENDIX_BYTES = 12_000
"""A copy's appendix holds its global random streams, and its agents' infos."""
_log = logging.getLogger(__name__)


class HostedOptions(Options):
    """Any option is passed on to the environment's constructor."""

    model_config = ConfigDict(extra="allow")


def host(source: Source, seconds: float, *, trusted: bool) -> Entry:
    """Returns the entry for a user's environment.

    Unless the clients are `trusted`, their options cannot spell a path or a dotted name.
    """
    kind = type("Hosted", (Hosted,), {"hosting": Hosting(source, seconds, trusted)})
    # A command may hold a path or a secret that is not for clients to see.
    return Entry(kind, f"{'A program' if source.kind == 'program' else source.name}, hosted.")


class Hosted(Environment[HostedOptions]):
    """A batch of a user's environment."""

    options_type = HostedOptions
    version = 1
    action_dtype = np.float64  # A game's space may be finer than float32.
    has_own_frame_size = True
    reports_episode_info = True
    hosting: ClassVar[Hosting]

    def __init__(self, options: HostedOptions, spec: Spec, memory: Mapping[str, Array]) -> None:
        super().__init__(options, spec, memory)
        hosting, given = self.hosting, options.model_dump()
        self._num_envs = len(memory["rng"])
        survey = hosting.survey(given)
        launch = functools.partial(Worker, Copies, hosting.code, given, survey, hosting.seconds)
        self._pool = Pool(launch, self._num_envs, (1 + PROGRESS_SHARE) * hosting.seconds)
        self._reset_options: bytes | None = None
        self._wanted = Wanted()
        self._transcripts: list[Transcript] | None = None
        """These are the copies' transcripts of the current call, if it asked for them."""
        self._appendices = np.full(self._num_envs, b"", object)

    @classmethod
    def describe(cls, options: HostedOptions) -> Spec:
        return cls.hosting.survey(options.model_dump()).spec

    @classmethod
    def slots(cls, options: HostedOptions) -> dict[str, Slot]:
        survey = cls.hosting.survey(options.model_dump())
        spec, saved = survey.spec, survey.saved
        # Only a snapshot fills these two, which would be large for images.
        observed, state_size = (
            (spec.observation_size, spec.state_size) if spec.snapshots else (0, 0)
        )
        return {
            "observation": Slot("f4", (spec.num_agents, observed)),
            "state": Slot("f4", (state_size,)),
            "alive": Slot("u1", (spec.num_agents,), 0, 1),
            "mask": Slot("u1", (spec.num_agents, spec.num_choices), 0, 1),
            "saved": Slot(saved.dtype.str[1:], saved.shape),
            "seed": Slot("i8", (), -1, _SEEDS - 1),  # This is for the next reset, or is -1.
        }

    @classmethod
    def processes(cls, options: HostedOptions, num_envs: int) -> int:
        return count_workers(num_envs)

    @classmethod
    def appendix_bytes(cls, spec: Spec, typed: bool) -> int:
        if not spec.snapshots:
            return 0
        saved_bytes = cls.hosting.survey(spec.options).saved_bytes
        return _APPENDIX_BYTES + saved_bytes + (decision_bytes(spec, typed) if typed else 0)

    def set_typed(self, typed: bool) -> None:
        self._shown = Shown(self.spec, self._num_envs, typed)

    def begin_call(
        self, reset_options: Value | None, *, state: bool, transcripts: bool, outcomes: bool
    ) -> None:
        if reset_options is not None:
            given = values.unpack(reset_options)
            if not isinstance(given, dict):
                raise InvalidArgumentError("the options of a reset should be a dict")
            self.hosting.check_text(given)
        self._reset_options = None if reset_options is None else reset_options.SerializeToString()
        copies = range(self._num_envs)
        self._transcripts = [Transcript() for _ in copies] if transcripts or outcomes else None
        self._wanted = Wanted(self._shown.typed, state, transcripts, outcomes)

    def accepted_actions(self, mask: Array) -> Array:
        """Returns the actions that a step takes. An agent that has no legal one may send any."""
        own = self.spec.own_choices
        if not self.spec.masked:
            return np.tile(own, (len(mask), 1, 1))
        return np.where(mask.any(axis=-1, keepdims=True), mask, own)

    def seed(self, rows: Array, seed: int, first_index: int) -> None:
        """Gives copy 0 the seed itself, so that it plays as the environment does in process."""
        super().seed(rows, seed, first_index)
        self.memory["seed"][rows] = self._hashed_seeds[rows]
        if first_index == 0 and 0 in rows and seed < _SEEDS:
            self.memory["seed"][0] = seed

    def restart(self, rows: Array) -> None:
        shared = self._reset_options, self._wanted
        self._keep(rows, self._call("restart", rows, [self.memory["seed"]], shared))
        self.memory["seed"][rows] = -1

    def advance(self, rows: Array, actions: Actions, outcome: Outcome) -> None:
        shape = (self._num_envs, self.spec.num_agents)
        discrete = np.zeros(shape, int) if actions.discrete is None else actions.discrete
        continuous = np.zeros((*shape, 0)) if actions.continuous is None else actions.continuous
        found = self._call("advance", rows, [discrete, continuous], [self._wanted])

        cut = found["cut"] & self.alive(rows)
        over = ~found["alive"].any(axis=1)
        outcome.reward[rows] = found["reward"]
        outcome.agent_truncated[rows] = cut
        outcome.truncated[rows] = over & cut.any(axis=1)
        outcome.terminated[rows] = over & ~cut.any(axis=1)
        # Those that were cut short at the ending are the ones who would have acted next.
        found["alive"][over] = cut[over]
        self._keep(rows, found)

        for array, column in zip(outcome.info.values(), found["info"].T, strict=True):
            array[rows] = column
        for row, summary in zip(rows.tolist(), found["episode_info"], strict=True):
            for key, mean_and_share in summary.items():
                if key not in outcome.episode_info:
                    outcome.episode_info[key] = np.zeros((self._num_envs, 2), np.float32)
                outcome.episode_info[key][row] = mean_and_share

    def observe(self, rows: Array, out: Array) -> None:
        out[:] = self._shown.flat_observations(rows)

    def state(self, rows: Array, out: Array) -> None:
        self._fetch_states(rows)
        out[:] = self._shown.flat_states(rows)

    def observations_to_send(self, rows: Array) -> Array:
        return self._shown.observations_of(rows)

    def states_to_send(self, rows: Array) -> Array | None:
        """Returns the states for a reply. A typed batch sends none that repeats observations."""
        self._fetch_states(rows)
        if not self._shown.typed:
            return self._shown.flat_states(rows)
        return None if self.spec.state_repeats_observations else self._shown.states[rows]

    def transcripts_to_send(self) -> list[Transcript] | None:
        return self._transcripts

    def alive(self, rows: Array) -> Array:
        return self.memory["alive"][rows].astype(bool)

    def legal(self, rows: Array) -> Array:
        return self.memory["mask"][rows].astype(bool)

    def render(self, row: int, size: int) -> Image.Image:
        """Draws a copy, fitted into a square unless the size is 0."""
        if row not in self._started:
            raise PreconditionError(f"copy {row} has no episode yet: reset it first")
        (frame,) = self._call("render", np.array([row]))["frame"]
        if isinstance(frame, str):
            raise UnsupportedError(f"{self.spec.name} needs another package to draw: {frame}")
        if frame is None:
            raise UnsupportedError(
                f"{self.spec.name} drew no frame of copy {row}. If its constructor takes a "
                "render_mode, make it with the option render_mode='rgb_array'"
            )
        picture = Image.fromarray(frame).convert("RGB")
        return ImageOps.pad(picture, (size, size), color="white") if size else picture

    def save(self) -> None:
        rows = self._started
        everyone = np.arange(self._num_envs)
        self.observe(everyone, self.memory["observation"])
        self.state(everyone, self.memory["state"])
        self._appendices[:] = b""
        if len(rows):
            found = self._call("snapshot", rows)
            self.memory["saved"][rows] = found["saved"]
            self._appendices[rows] = np.array(found["appendix"], object)

    def save_appendices(self) -> Sequence[bytes]:
        return list(self._appendices)

    def load_appendices(self, appendices: Iterable[tuple[int, bytes]]) -> None:
        for row, appendix in appendices:
            self._appendices[row] = appendix

    def load(self) -> None:
        by_copy = [self._hashed_seeds, self.memory["saved"], self._appendices]
        found = self._call("restore", self._started, by_copy)
        self._shown.load(self.memory["observation"], self.memory["state"])
        for row, exact in zip(self._started, found.get("records", ()), strict=True):
            if exact is not None and self._shown.typed:
                self._shown.observations[row] = exact

    def measure_workers(self) -> int:
        return self._pool.measure_memory()

    def stop_workers(self, reason: str) -> None:
        self._pool.kill(reason)

    def close(self) -> None:
        self._pool.close()

    @property
    def _started(self) -> Array:
        return np.flatnonzero(self.memory["seed"] < 0)

    @property
    def _hashed_seeds(self) -> Array:
        return self.memory["rng"] % np.uint64(_SEEDS)

    def _fetch_states(self, rows: Array) -> None:
        """Asks for the states that were not wanted when their copies last played."""
        stale = rows[self._shown.lacks_state[rows]]
        if len(stale):
            self._shown.keep_states(stale, self._call("state", stale, shared=[self._shown.typed]))

    def _keep(self, rows: Array, found: Columns) -> None:
        if not len(rows):
            return
        self._shown.keep(rows, found)
        for name in ("alive", "mask"):
            self.memory[name][rows] = found[name]
        if self._transcripts is not None:
            for row, data in zip(rows.tolist(), found["transcript"], strict=True):
                # After an autoreset, `agents` and `state` are those of the new episode.
                self._transcripts[row].ClearField("agents")
                self._transcripts[row].ClearField("state")
                self._transcripts[row].MergeFromString(data)

    def _call(
        self, method: str, rows: Array, by_copy: Sequence[Array] = (), shared: Sequence[Any] = ()
    ) -> Columns:
        try:
            return self._pool.call(method, rows, by_copy, shared)
        except WorkerError as error:
            _log.warning("%s failed: %s", self.spec.name, error)
            raise ServerError(f"{self.spec.name} failed: {error}") from None
