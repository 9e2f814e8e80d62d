"""Finds out what a user's environment looks like, by playing a step in a worker process."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Space, flatdim

from coplay import values
from coplay.client.sampling import sample_actions
from coplay.codec import actions, spaces
from coplay.errors import CoplayError, InvalidArgumentError, UnsupportedError
from coplay.specs import Agent, Aggregate, Part, Spec, width
from coplay.steps import Actions
from coplay.tensors import Array
from coplay_server.envs.hosted import rows
from coplay_server.envs.hosted.code import Code, Factory, Source, construct
from coplay_server.envs.hosted.infos import RESERVED_KEYS, is_number
from coplay_server.envs.hosted.pool import count_workers
from coplay_server.envs.hosted.programs.program_game import ProgramGame
from coplay_server.envs.hosted.streams import GlobalStreams
from coplay_server.envs.workers import report_progress

_MAX_CHOICES = 1 << 20
_USUAL_COPIES = 256
_SLOW_CALL_SECONDS = 30.0
"""This is half of a client's default time-out."""
_SUGGESTED_CALL_SECONDS = 5.0
_SUGGESTED_STEP_BYTES = 120 << 20
"""With their endings, flat observations and states of this size fit the default message."""


class Survey(NamedTuple):
    """What the server needs to know of an environment under one choice of options.

    Attributes:
        has_state: Whether its `state()` works.
        aggregates: Its `info_aggregates`, if it has that hook.
        saved: What its snapshot hook gave, or an empty array.
        saved_bytes: The size of what a program saved beside that.
    """

    spec: Spec
    has_state: bool
    aggregates: Mapping[str, Aggregate] | None
    saved: Array
    saved_bytes: int


class Surveyor:
    """Inspects a game in a worker. An error that needs no traceback is returned, not raised."""

    def find(self, source: Source) -> Code | CoplayError:
        """Reads the code of an environment."""
        try:
            return Code.find(source)
        except CoplayError as error:
            return error

    def survey(
        self, code: Code, options: Mapping[str, Any], seconds: float
    ) -> Survey | CoplayError:
        """Makes an environment, and describes it."""
        factory = code.load(seconds)
        try:
            with GlobalStreams(0):
                return _survey(factory, options, code.digest)
        except CoplayError as error:
            return error
        except TypeError as error:
            if "keyword argument" in str(error) or "required positional" in str(error):
                return InvalidArgumentError(
                    f"{code.source.name} does not take these options: {error}"
                )
            raise


def unpack_result(result: Any, method: str, count: int) -> tuple[Any, ...]:
    """Returns the dicts from `reset` or `step`, and refuses those of PettingZoo's older API."""
    if not isinstance(result, tuple | list) or len(result) != count:
        raise UnsupportedError(f"{method}() should return {count} dicts, as PettingZoo's API says")
    return tuple(result)


def _survey(factory: Factory, options: Mapping[str, Any], code_digest: str) -> Survey:
    started = time.monotonic()
    env = construct(factory, options)
    hooks = env.unwrapped
    ids = list(env.possible_agents)
    opposing_teams = getattr(hooks, "opposing_teams", {})
    agents = _assign_teams(_agents(env, ids), ids, opposing_teams)
    observations, infos = unpack_result(env.reset(seed=0), "reset", 2)
    observation_size = max(flatdim(agent.observation_space) for agent in agents)

    state = _state(env)
    state_size, has_numeric_state = len(agents) * observation_size, False
    with contextlib.suppress(ValueError):
        state_size, has_numeric_state = len(rows.flat_state(state)), True
    snapshots = hasattr(hooks, "snapshot") and hasattr(hooks, "restore")
    saved = np.ravel(hooks.snapshot()) if snapshots else np.zeros(0)
    if saved.dtype.kind not in "iuf":
        raise UnsupportedError("snapshot() should give an array of numbers, always of one length")
    saved_bytes = len(env.save()) if snapshots and isinstance(env, ProgramGame) else 0
    spec = Spec(
        agents=agents,
        opposing_teams=tuple(opposing_teams),
        agent_ids=tuple(values.unpack(values.pack(ids))),
        state_size=state_size,
        state_space=_state_space(env, state),
        state_repeats_observations=not has_numeric_state,
        observation_parts=_parts(hooks, "observation_parts", observation_size),
        state_parts=_parts(hooks, "state_parts", state_size),
        deterministic=snapshots,
        snapshots=snapshots,
        renders=_renders(env),
        max_episode_steps=_max_episode_steps(hooks),
        version=int(getattr(hooks, "coplay_version", 1)),
        code_digest=code_digest,
    )

    mask_source = _mask_source(observations, infos)
    keys = _numeric_keys(infos)
    observations, *_, infos = _step(env, ids, spec, observations, infos)
    seconds = time.monotonic() - started
    mask_source = mask_source or _mask_source(observations, infos) or _declared_mask(agents)
    if not mask_source and getattr(hooks, "has_action_masks", False):
        mask_source = "info"
    keys += _numeric_keys(infos)
    aggregates = _aggregates(hooks)
    suggested_copies = getattr(hooks, "suggested_copies", None)
    env.close()
    if suggested_copies is None:
        suggested_copies = _suggest_copies(factory, options, spec, seconds)
        fitting = _SUGGESTED_STEP_BYTES // max(4 * (len(agents) * observation_size + state_size), 1)
        if fitting < (suggested_copies or _USUAL_COPIES):
            suggested_copies = max(fitting, 1)
    spec = dataclasses.replace(
        spec,
        infos=dict.fromkeys(keys, "last") if aggregates is None else aggregates,
        masked=bool(mask_source and spec.num_choices),
        mask_source=mask_source,
        suggested_copies=int(suggested_copies),
    )
    return Survey(spec, state is not None, aggregates, saved, saved_bytes)


def _agents(env: Any, ids: list[Hashable]) -> tuple[Agent, ...]:
    names = [str(agent) for agent in ids]
    if len(set(names)) < len(ids):  # The ids may be 0 and "0".
        names = [repr(agent) for agent in ids]
    if len(set(names)) < len(ids):
        raise UnsupportedError(f"possible_agents has an agent twice: {ids}")
    return tuple(_agent(env, agent, name) for agent, name in zip(ids, names, strict=True))


def _agent(env: Any, agent: Hashable, name: str) -> Agent:
    observation_space, action_space = env.observation_space(agent), env.action_space(agent)
    try:
        # What comes back from the contract has no subclass, which the server could not unpickle.
        observation_space = spaces.unpack(spaces.pack(observation_space))
        action_space = spaces.unpack(spaces.pack(action_space))
    except UnsupportedError as error:
        raise UnsupportedError(f"the agent {name} cannot be hosted: {error}") from None
    if actions.choices(action_space) > _MAX_CHOICES:
        raise UnsupportedError(
            f"the actions of {name} are {action_space}, but may have only {_MAX_CHOICES:,} "
            "discrete values in all"
        )
    return Agent(name, name.rpartition("_")[0], observation_space, action_space)


def _assign_teams(agents: tuple[Agent, ...], ids: list[Hashable], teams: Any) -> tuple[Agent, ...]:
    """Moves the agents that the hook `opposing_teams` lists into its teams."""
    if not isinstance(teams, Mapping) or not all(
        isinstance(team, str) and isinstance(members, list | tuple | set | range)
        for team, members in teams.items()
    ):
        raise UnsupportedError(
            "opposing_teams should give each team's name a list of its agents, "
            "such as {'red': ['player_0'], 'blue': ['player_1']}"
        )
    team_of: dict[Hashable, str] = {}
    for team, members in teams.items():
        for member in members:
            if member not in ids:
                raise UnsupportedError(
                    f"opposing_teams has the agent {member!r}, which is not among possible_agents"
                )
            if team_of.setdefault(member, team) != team:
                raise UnsupportedError(f"opposing_teams has the agent {member!r} in two teams")
    for own_id, agent in zip(ids, agents, strict=True):
        if own_id not in team_of and agent.team in teams:
            raise UnsupportedError(
                f"opposing_teams does not list {own_id!r}, whose name puts it in the team "
                f"{agent.team!r}: list it, or rename that team"
            )
    return tuple(
        agent._replace(team=team_of.get(own_id, agent.team))
        for own_id, agent in zip(ids, agents, strict=True)
    )


def _state(env: Any) -> Any:
    """Returns None if it has no state. Some environments use the name for an attribute."""
    if not callable(getattr(env.unwrapped, "state", None)):
        return None
    try:
        return env.state()
    except NotImplementedError:
        return None


def _state_space(env: Any, state: Any) -> Space[Any] | None:
    if state is None:
        return None
    with contextlib.suppress(AttributeError, UnsupportedError):
        return spaces.unpack(spaces.pack(env.state_space))
    if isinstance(state, np.ndarray) and state.dtype.kind in "biuf":
        return Box(-np.inf, np.inf, state.shape, np.result_type(state, np.float32).type)
    return None


def _parts(hooks: Any, name: str, size: int) -> tuple[Part, ...]:
    parts = tuple(Part(*part) for part in getattr(hooks, name, ()))
    if parts and width(parts) != size:
        raise UnsupportedError(f"{name} cover {width(parts)} numbers, but there are {size}")
    return parts


def _renders(env: Any) -> bool:
    modes = getattr(env, "metadata", {}).get("render_modes") or ()
    return "rgb_array" in modes or getattr(env, "render_mode", None) == "rgb_array"


def _max_episode_steps(hooks: Any) -> int:
    """Returns the time limit, or 0 for none. PettingZoo's own games call it `max_cycles`."""
    steps = getattr(hooks, "max_episode_steps", getattr(hooks, "max_cycles", 0))
    return int(steps) if is_number(steps) and 0 < steps < 2**32 else 0


def _mask_source(observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> str:
    for source, holders in (("observation", observations), ("info", infos)):
        if any(rows.find_mask(holder) is not None for holder in holders.values()):
            return source
    return ""


def _declared_mask(agents: tuple[Agent, ...]) -> str:
    """Looks for a mask in the observation spaces, since an agent may not have arrived yet."""
    return _mask_source({agent.name: agent.observation_space for agent in agents}, {})


def _numeric_keys(infos: Mapping[Any, Any]) -> list[str]:
    return [
        key
        for info in infos.values()
        if isinstance(info, Mapping)
        for key, value in info.items()
        if isinstance(key, str) and key not in RESERVED_KEYS and is_number(value)
    ]


def _aggregates(hooks: Any) -> dict[str, Aggregate] | None:
    if not hasattr(hooks, "info_aggregates"):
        return None
    aggregates = dict(hooks.info_aggregates)
    if not set(aggregates.values()) <= {"last", "sum", "mean"}:
        raise UnsupportedError("info_aggregates should give 'last', 'sum' or 'mean' for each key")
    if "return" in aggregates:
        raise UnsupportedError(
            "info_aggregates may not have 'return', which names the rewards' sum"
        )
    return aggregates


def _step(
    env: Any, ids: list[Hashable], spec: Spec, observations: Any, infos: Any
) -> tuple[Any, ...]:
    """Plays legal actions, which are the same in every survey."""
    rng = np.random.default_rng(0)
    drawn = sample_actions(spec, 1, None, rng)
    continuous = drawn.continuous if isinstance(drawn, Actions) else drawn
    assert continuous is not None
    places = {agent: place for place, agent in enumerate(ids)}
    chosen = {}
    for agent in env.agents:
        if agent not in places:
            raise UnsupportedError(f"the agent {agent!r} is not among possible_agents")
        place = places[agent]
        space = spec.agents[place].action_space
        legal = np.ones(spec.choices[place], bool)
        with contextlib.suppress(ValueError):  # A bad mask is reported when it is played.
            mask = rows.agent_mask(observations.get(agent), infos.get(agent))
            if mask is not None and len(legal):
                legal = rows.legal_choices(space, mask)
        choice = int(rng.choice(np.flatnonzero(legal))) if legal.any() else 0
        row = continuous[0, place] if spec.action_size else np.zeros(0)
        chosen[agent] = actions.decode(space, choice, row)
    report_progress()
    return unpack_result(env.step(chosen), "step", 5)


def _suggest_copies(
    factory: Factory, options: Mapping[str, Any], spec: Spec, seconds: float
) -> int:
    """Returns 0, unless a call on the usual batch would come near a client's time-out.

    `seconds` is how long it took to make, reset and step one copy.
    """
    workers = count_workers(_USUAL_COPIES)
    if seconds * _USUAL_COPIES / workers < _SLOW_CALL_SECONDS:
        return 0
    # The first time may have been spent on imports or on compiling.
    report_progress()
    started = time.monotonic()
    env = construct(factory, options)
    _step(env, list(env.possible_agents), spec, *env.reset(seed=0))
    seconds = min(seconds, time.monotonic() - started)
    env.close()
    if seconds * _USUAL_COPIES / workers < _SLOW_CALL_SECONDS:
        return 0
    # Powers of four are coarse enough to come out the same from one measurement to the next.
    affordable = max(workers * _SUGGESTED_CALL_SECONDS / seconds, 1)
    return int(4 ** math.floor(math.log(affordable, 4)))
