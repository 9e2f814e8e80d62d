"""What an environment provides. The simulator does the rest: checks, restarts and snapshots."""

import abc
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple

import numpy as np
from PIL.Image import Image

from coplay.observations import Records
from coplay.specs import Spec
from coplay.steps import Actions
from coplay.tensors import Array
from coplay.v1.service_pb2 import Figure, Transcript
from coplay.v1.value_pb2 import Value
from coplay.validation import Options, OptionsT
from coplay_server.envs.kernels import seed_streams


class Slot(NamedTuple):
    """One array of a copy's memory. A snapshot with a value outside its bounds is refused."""

    dtype: str
    shape: tuple[int, ...] = ()
    low: float = -math.inf
    high: float = math.inf


@dataclass(slots=True)
class Outcome:
    """What a step gave. It is all zeros until the environment fills it in.

    Attributes:
        reward: Each agent's reward, as [B, N].
        terminated: Whether each copy's game is over, as [B].
        truncated: Whether it was cut short, as [B]. This counts only where it is not `terminated`.
        lost: Whether each copy failed and has no valid transition, as [B].
        agent_truncated: Whether each agent was cut short, as [B, N]. An agent that stops being
            alive in mid-episode without this has terminated.
        info: A [B] array for each key of the spec's `infos`.
        episode_info: TimeStep's field of this name. See `Environment.reports_episode_info`.
    """

    reward: Array
    terminated: Array
    truncated: Array
    lost: Array
    agent_truncated: Array
    info: dict[str, Array]
    episode_info: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def zeros(cls, spec: Spec, num_envs: int) -> "Outcome":
        """Returns the outcome of a step in which nothing happened."""
        return cls(
            reward=np.zeros((num_envs, spec.num_agents), np.float32),
            terminated=np.zeros(num_envs, bool),
            truncated=np.zeros(num_envs, bool),
            lost=np.zeros(num_envs, bool),
            agent_truncated=np.zeros((num_envs, spec.num_agents), bool),
            info={key: np.zeros(num_envs, np.float32) for key in spec.infos},
        )

    def erase(self, rows: Array) -> None:
        """Takes back all that was filled in for these copies, except that they were lost."""
        for array in (self.reward, self.terminated, self.truncated, self.agent_truncated):
            array[rows] = 0
        for array in self.info.values():
            array[rows] = 0


class Environment(abc.ABC, Generic[OptionsT]):
    """A batch of copies. Each method works on `rows`, the indices of some of them.

    All that a copy remembers is in its row of the arrays in `memory`, which start as zeros.
    `memory["rng"]` is always there, already seeded, for the functions of `kernels`.

    The methods after `close` are for a game that runs outside `memory`, as a hosted one does.
    """

    options_type: ClassVar[type[Options]]
    version: ClassVar[int]
    """Raise it with any change to trajectories, or to `slots`."""
    mutable_options: ClassVar[tuple[str, ...]] = ()
    """Configure may change these. Copy them to `memory` in `restart`, so an episode keeps them."""
    forgives = False
    """Whether `advance` also takes discrete actions that the mask forbids."""
    action_dtype: ClassVar[type[np.floating[Any]]] = np.float32
    """The type in which `advance` gets continuous actions."""
    has_own_frame_size: ClassVar[bool] = False
    """Whether `render` also takes the size 0, for a frame as the game itself draws it."""
    reports_episode_info: ClassVar[bool] = False
    """Whether `advance` fills in `Outcome.episode_info`, for which messages then need room."""

    def __init__(self, options: OptionsT, spec: Spec, memory: Mapping[str, Array]) -> None:
        self.options = options
        self.spec = spec
        self.memory = memory

    @classmethod
    @abc.abstractmethod
    def describe(cls, options: OptionsT) -> Spec:
        """Returns the agents, spaces and infos under these options."""

    @classmethod
    @abc.abstractmethod
    def slots(cls, options: OptionsT) -> dict[str, Slot]:
        """Declares the arrays of `memory`, without their batch axis."""

    @classmethod
    def processes(cls, options: OptionsT, num_envs: int) -> int:
        """Returns how many other processes a batch runs in, which the server limits."""
        return 0

    def seed(self, rows: Array, seed: int, first_index: int) -> None:
        """Seeds copies whose memory is all zeros. Row r has the index `first_index` + r."""
        seed_streams(self.memory["rng"], rows, np.uint64(seed), first_index)

    @abc.abstractmethod
    def restart(self, rows: Array) -> None:
        """Starts new episodes."""

    @abc.abstractmethod
    def advance(self, rows: Array, actions: Actions, outcome: Outcome) -> None:
        """Plays one step. Actions are legal, are int32 and `action_dtype`, and are 0 if ignored."""

    @abc.abstractmethod
    def observe(self, rows: Array, out: Array) -> None:
        """Writes the observations into all of `out`, which is [len(rows), N, O]."""

    @abc.abstractmethod
    def state(self, rows: Array, out: Array) -> None:
        """Writes the global states into all of `out`, which is [len(rows), S]."""

    def alive(self, rows: Array) -> Array:
        """Returns a new [len(rows), N] mask of the agents that would act next."""
        return np.ones((len(rows), self.spec.num_agents), bool)

    def legal(self, rows: Array) -> Array:
        """Returns a new [len(rows), N, A] action mask. Override it if the spec says `masked`."""
        return np.tile(self.spec.own_choices, (len(rows), 1, 1))

    def render(self, row: int, size: int) -> Image:
        """Draws a square RGB picture. Override it if the spec says `renders`."""
        raise NotImplementedError

    def figures(self, row: int) -> list[Figure]:
        """Says what is where in that picture, for `coplay watch` to mark. It is optional."""
        return []

    def replay(self, row: int) -> bytes:
        """Returns the game's own recording. Override it if the spec says `replays`."""
        raise NotImplementedError

    def save(self) -> None:
        """Copies into `memory`, before a snapshot, any state that is kept elsewhere."""

    def load(self) -> None:
        """Copies such state back out of `memory`, after a restore."""

    def close(self) -> None:
        """Frees what the garbage collector would not, at once. A step may still be running."""

    def set_typed(self, typed: bool) -> None:
        """Receives whether the client wants typed observations. It is the first method called."""
        # Two underscores keep it apart from the attributes of any subclass.
        self.__records = Records(self.spec) if typed else None

    def begin_call(
        self, reset_options: Value | None, *, state: bool, transcripts: bool, outcomes: bool
    ) -> None:
        """Receives what a reset, step or restore asks for. It may raise, to refuse the call."""

    def accepted_actions(self, mask: Array) -> Array:
        """Returns the [B, N, A] choices that `advance` takes, given the mask that agents see."""
        return np.ones_like(mask) if self.forgives else mask

    def observations_to_send(self, rows: Array) -> Array:
        """Returns flat observations, or the bytes of typed ones. The caller only reads them."""
        spec, records = self.spec, self.__records
        flat = np.empty((len(rows), spec.num_agents, spec.observation_size), np.float32)
        self.observe(rows, flat)
        return flat if records is None else records.to_bytes(records.unflatten(flat))

    def states_to_send(self, rows: Array) -> Array | None:
        """Returns the states for a reply, or None if the client makes them from observations."""
        states = np.empty((len(rows), self.spec.state_size), np.float32)
        self.state(rows, states)
        return states

    def transcripts_to_send(self) -> list[Transcript] | None:
        """Returns each copy's transcript of the current call, if it keeps any."""
        return None

    @classmethod
    def appendix_bytes(cls, spec: Spec, typed: bool) -> int:
        """Estimates the size of a copy's appendix, which is its saved state that fits no slot."""
        return 0

    def save_appendices(self) -> Sequence[bytes]:
        """Returns, after `save`, an appendix for each copy or none at all."""
        return ()

    def load_appendices(self, appendices: Iterable[tuple[int, bytes]]) -> None:
        """Receives each row with its appendix, before `load`. Reading a damaged one raises."""

    def measure_workers(self) -> int:
        """Returns the bytes that its processes hold, for the memory limit. Any thread may ask."""
        return 0

    def stop_workers(self, reason: str) -> None:
        """Ends those processes. A running call, and every later one, fails for this reason."""


@dataclass(frozen=True)
class Entry:
    """What an environment id stands for."""

    kind: type[Environment[Any]]
    description: str
    defaults: Mapping[str, Any] = field(default_factory=dict)
    code_digest: str = ""
    """The server fills this in for a plug-in, from the source that it loaded."""
