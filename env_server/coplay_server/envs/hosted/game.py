"""One copy of a user's environment, which writes what it returns into rows of a batch."""

import contextlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from coplay import values
from coplay.codec import actions
from coplay.observations import Records
from coplay.specs import Spec
from coplay.tensors import Array
from coplay.v1.service_pb2 import Transcript
from coplay.v1.value_pb2 import Value
from coplay_server.envs.hosted import frames, rows
from coplay_server.envs.hosted.code import Factory, construct
from coplay_server.envs.hosted.gymnasium_game import GymnasiumGame
from coplay_server.envs.hosted.infos import EpisodeInfos
from coplay_server.envs.hosted.programs.program_game import ProgramGame
from coplay_server.envs.hosted.shown import Wanted
from coplay_server.envs.hosted.streams import GlobalStreams
from coplay_server.envs.hosted.survey import Survey, unpack_result
from coplay_server.envs.hosted.turn_based_game import TurnBasedGame
from coplay_server.envs.workers import WorkerError

_APPENDIX_FORMAT = 1


@dataclass(slots=True)
class Report:
    """What one copy shows after a reset or a step. Its arrays are rows of those of a batch.

    `alive` leaves out the agents that have just ended, and `cut` marks those that were truncated.
    """

    observation: Array
    alive: Array
    mask: Array
    reward: Array
    cut: Array
    info: Array
    state: Array | None = None
    episode_info: Mapping[str, tuple[float, float]] | None = None
    transcript: bytes = b""


class Game:
    """Runs the user's code, always inside the copy's own global random streams."""

    def __init__(
        self, factory: Factory, options: Mapping[str, Any], survey: Survey, seed: int, draws: bool
    ) -> None:
        """Constructs the environment, with a `render_mode` if it `draws` and takes one."""
        self._survey = survey
        self._spec: Spec = survey.spec
        self._env: Any = None
        if draws and self._spec.renders and "render_mode" not in options:
            # If it cannot be made so, it can still play.
            with contextlib.suppress(Exception), GlobalStreams(seed):
                self._env = construct(factory, {**options, "render_mode": frames.MODE})
        self._streams = GlobalStreams(seed)
        if self._env is None:
            with self._streams:
                self._env = construct(factory, options)
        ids = list(self._env.possible_agents)
        if values.unpack(values.pack(ids)) != list(self._spec.agent_ids):
            raise WorkerError(
                f"possible_agents is {ids} in one copy, but {list(self._spec.agent_ids)} in another"
            )
        self._places = {agent: place for place, agent in enumerate(ids)}
        self._infos = EpisodeInfos(self._places, survey.aggregates)
        self._state: Any = None
        self._has_shown_mask = False
        self._is_over = False
        self._records = Records(self._spec)
        self._last_records: Array | None = None
        """The last typed observations, which may be finer than the flat ones in a snapshot."""

    def reset(self, seed: int | None, options: Value | None, out: Report, wanted: Wanted) -> None:
        """Starts an episode. A seed also seeds the global streams, and None lets all run on."""
        if seed is not None:
            self._streams = GlobalStreams(seed)
        extra = {} if options is None else {"options": values.unpack(options)}
        with self._streams:
            result = unpack_result(self._env.reset(seed=seed, **extra), "reset", 2)
            observations, infos = result
            self._show(observations, infos, out, wanted)
            self._infos.start(infos, self._env.agents)
            self._take_state(out, wanted)
        self._write_transcript("reset", result, out, wanted)

    def step(self, discrete: Array, continuous: Array, out: Report, wanted: Wanted) -> None:
        """Plays the [N] choices and the [N, D] rows of the agents that are there."""
        chosen = {}
        for agent in self._env.agents:
            place = self._place(agent)
            space = self._spec.agents[place].action_space
            chosen[agent] = actions.decode(space, int(discrete[place]), continuous[place])
        acted = list(chosen)
        with self._streams:
            result = unpack_result(self._env.step(chosen), "step", 5)
            observations, rewards, terminations, truncations, infos = result
            self._show(observations, infos, out, wanted)
            self._show_outcome(rewards, terminations, truncations, out)
            self._take_state(out, wanted)
        info = self._infos.add(infos, [*acted, *self._env.agents])
        out.info[:] = [info.get(key, 0) for key in self._spec.infos]
        out.episode_info = self._infos.summary()
        self._write_transcript("step", result, out, wanted)

    def snapshot(self) -> tuple[Array, bytes]:
        """Returns the hook's numbers, and an appendix with what the server keeps for the copy."""
        with self._streams:
            numbers = np.ravel(self._env.unwrapped.snapshot())
        first = self._survey.saved
        if numbers.shape != first.shape or not np.array_equal(numbers.astype(first.dtype), numbers):
            raise WorkerError(
                f"snapshot() should always give {first.size} numbers of the type {first.dtype} "
                f"and no NaN, but gave {numbers!r}"
            )
        kept = {
            "format": _APPENDIX_FORMAT,
            "streams": self._streams.save(),
            "infos": self._infos.save(),
            "records": self._last_records,
        }
        if isinstance(self._env, GymnasiumGame):
            kept["steps"] = self._env.steps
        elif isinstance(self._env, ProgramGame):
            kept["program"] = self._env.save()
        return numbers, values.pack(kept).SerializeToString()

    def restore(self, numbers: Array, appendix: bytes) -> Array | None:
        """Goes back to what `snapshot` returned, and returns any typed observations that it has.

        Snapshots of release 0.2 have no appendix.
        """
        self._last_records = None
        with self._streams:
            self._env.reset()
        self._infos.start({}, ())
        if isinstance(self._env, TurnBasedGame):
            self._env.ledger = None
        if appendix:
            kept = values.unpack(Value.FromString(appendix))
            if kept["format"] != _APPENDIX_FORMAT:
                raise WorkerError("the snapshot comes from a newer server")
            self._streams.restore(kept["streams"])
            self._infos.restore(kept["infos"])
            if kept["records"] is not None:
                self._last_records = np.array(kept["records"], np.uint8).reshape(
                    self._records.width
                )
            if isinstance(self._env, GymnasiumGame):
                self._env.steps = int(kept["steps"])
            elif isinstance(self._env, ProgramGame):
                self._env.load(kept["program"])
        with self._streams:
            self._env.unwrapped.restore(numbers)
            if self._survey.has_state:
                with contextlib.suppress(Exception):
                    self._state = self._env.state()
        return self._last_records

    def show_state(self, out: Array) -> None:
        """Writes the state between two calls, without advancing the copy's random streams."""
        self._read_state()
        self._write_state(out)

    def render(self) -> Array | str | None:
        """Returns what `frames.draw` does, without advancing the copy's random streams."""
        return frames.draw(self._env)

    def close(self) -> None:
        """Lets the environment finish its files and free what it holds."""
        self._env.close()

    def _place(self, agent: Hashable) -> int:
        if agent not in self._places:
            raise WorkerError(f"the agent {agent!r} is not among possible_agents")
        return self._places[agent]

    def _show(self, observations: Any, infos: Any, out: Report, wanted: Wanted) -> None:
        """Writes the observations, the masks and who is there."""
        for agent in self._env.agents:
            out.alive[self._place(agent)] = True
        self._last_records = out.observation if wanted.typed else None
        typed = self._records.from_bytes(out.observation[None]) if wanted.typed else None
        for agent, place in self._places.items():
            space = self._spec.agents[place].observation_space
            observation = observations.get(agent)
            try:
                if observation is not None and typed is not None:
                    # A client with transcripts reads the exact values there.
                    record = self._records.of_agent(typed, place)
                    rows.write_record(space, observation, record, exact=not wanted.transcripts)
                elif observation is not None:
                    rows.write_observation(space, observation, out.observation[place])
            except ValueError as error:
                raise WorkerError(f"the observation of agent {agent!r} is wrong: {error}") from None
            mask = rows.agent_mask(observation, infos.get(agent))
            if isinstance(self._env, TurnBasedGame) and agent != self._env.active_agent:
                out.mask[place] = False
            elif mask is not None and self._spec.choices[place]:
                self._show_mask(agent, mask, out.mask[place])
        if typed is None:
            self._check_finite("observation", out.observation)

    def _show_mask(self, agent: Hashable, mask: Any, out: Array) -> None:
        try:
            legal = rows.legal_choices(self._spec.agents[self._places[agent]].action_space, mask)
        except ValueError as error:
            raise WorkerError(f"the action_mask of agent {agent!r} is wrong: {error}") from None
        out[: len(legal)] = legal
        self._has_shown_mask |= not legal.all()

    def _show_outcome(self, rewards: Any, terminations: Any, truncations: Any, out: Report) -> None:
        for agent, reward in rewards.items():
            try:
                out.reward[self._place(agent)] = np.asarray(reward, float).item()
            except (TypeError, ValueError):
                raise WorkerError(
                    f"the reward of agent {agent!r} is {reward!r}, but should be one number"
                ) from None
        self._check_finite("reward", out.reward)
        for agent, place in self._places.items():
            if terminations.get(agent):
                out.alive[place] = False
            elif truncations.get(agent):
                out.alive[place], out.cut[place] = False, True

    def _take_state(self, out: Report, wanted: Wanted) -> None:
        self._is_over = not out.alive.any()
        if out.state is not None or wanted.transcripts:
            self._read_state()
        if out.state is not None:
            self._write_state(out.state)

    def _read_state(self) -> None:
        """Calls `state()`. If that fails once the game is over, the previous state is kept."""
        if self._survey.has_state:
            try:
                self._state = self._env.state()
            except Exception:
                if not self._is_over:
                    raise

    def _write_state(self, out: Array) -> None:
        if self._state is None and self._is_over:
            return
        try:
            numbers = rows.flat_state(self._state)
        except ValueError as error:
            raise WorkerError(f"the state is wrong: {error}") from None
        if len(numbers) > out.size:
            raise WorkerError(f"the state has {len(numbers)} numbers, but first had {out.size}")
        out.reshape(-1)[: len(numbers)] = numbers
        if out.dtype.kind == "f" and not np.isfinite(out).all():
            raise WorkerError(f"the state has {_first_bad(out)}, but should be finite")

    def _check_finite(self, field: str, by_agent: Array) -> None:
        if np.isfinite(by_agent).all():
            return
        for agent, place in self._places.items():
            if not np.isfinite(by_agent[place]).all():
                raise WorkerError(
                    f"the {field} of agent {agent!r} has {_first_bad(by_agent[place])}, but "
                    "should be finite as a float32"
                )

    def _write_transcript(self, method: str, result: Any, out: Report, wanted: Wanted) -> None:
        """Writes any transcript that is wanted. Without a full one, an undeclared mask fails."""
        if wanted.transcripts:
            transcript = Transcript(agents=values.pack(list(self._env.agents)))
            getattr(transcript, method).CopyFrom(values.pack(result))
            if self._survey.has_state:
                transcript.state.CopyFrom(values.pack(self._state))
            out.transcript = transcript.SerializeToString()
        elif self._has_shown_mask and not self._spec.masked:
            raise WorkerError(
                "it gave an action_mask, but none at its reset or first step, so learners would "
                "ignore it. Give the environment the attribute has_action_masks = True"
            )
        elif wanted.outcomes:
            outcome = {method: values.pack((None, *result[1:]))}
            out.transcript = Transcript(**outcome).SerializeToString()


def _first_bad(numbers: Array) -> float:
    flat = np.ravel(numbers)
    return float(flat[~np.isfinite(flat)][0])
