"""Presents a whole batch as a Gymnasium VectorEnv, with a row for each agent of each copy."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from coplay import observations
from coplay.adapters.transcripts import Infos, batch_infos, own_infos, own_rewards
from coplay.client.client import Client, CredentialsSource, connect
from coplay.client.remote_env import RemoteEnv
from coplay.codec import actions as action_codec
from coplay.errors import InvalidArgumentError, PreconditionError, UnsupportedError
from coplay.hints import brief
from coplay.specs import Spec
from coplay.steps import Actions, Step, by_kind
from coplay.tensors import Array


def vector_env(
    name: str,
    num_envs: int,
    server: str | list[str] | None = None,
    *,
    credentials: CredentialsSource = None,
    seed: int | None = None,
    timeout: float = 60.0,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    **options: Any,
) -> "RemoteVectorEnv":
    """Makes `num_envs` copies of `name` on the server at "host:port", or on a private one.

    `autoreset_mode` is Gymnasium's. Any other keywords are the environment's options.
    """
    mode = AutoresetMode(autoreset_mode)
    access: dict[str, Any] = {"credentials": credentials, "timeout": timeout}
    remake = functools.partial(
        vector_env, name, num_envs, server, seed=seed, autoreset_mode=mode, **access, **options
    )
    with contextlib.ExitStack() as on_failure:
        client = on_failure.enter_context(connect(server, **access))
        spec = client.describe(name, options=options)
        _require_alike_agents(spec)
        restarts = mode is AutoresetMode.SAME_STEP
        env = client.make(
            name,
            num_envs,
            seed,
            autoreset=restarts,
            fields=["action_mask"] + ["final"] * restarts + ["outcomes"] * spec.hosted,
            typed=spec.hosted,
            options=options,
        )
        adapter = RemoteVectorEnv(client, env, mode, remake)
        on_failure.pop_all()
    return adapter


class RemoteVectorEnv(VectorEnv[Any, Any, Any]):
    """A VectorEnv in which row b * N + n is agent n of copy b.

    All rows of a copy end together, so an agent that has left keeps its row, and may still be paid.
    `infos["alive"]` marks the rows whose next action counts. A pickled or copied one is made anew
    from the same arguments.
    """

    def __init__(
        self,
        client: Client,
        env: RemoteEnv,
        mode: AutoresetMode,
        remake: Callable[[], "RemoteVectorEnv"],
    ) -> None:
        self._client, self._env, self._mode, self._remake = client, env, mode, remake
        self._agents = env.spec.num_agents
        self._step: Step | None = None
        self._waiting = np.zeros(env.num_envs, bool)
        self.num_envs = env.num_envs * self._agents
        self.single_observation_space = env.spec.agents[0].observation_space
        self.single_action_space = env.spec.agents[0].action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.render_mode = "rgb_array" if env.spec.renders else None
        self.metadata = {"autoreset_mode": mode, "render_modes": ["rgb_array"] * env.spec.renders}

    def __reduce__(self) -> tuple[Any, ...]:
        return self._remake, ()

    @property
    def batch_spec(self) -> Spec:
        """The spec of the batch behind the rows. Gymnasium has its own use for the name `spec`."""
        return self._env.spec

    @property
    def last_step(self) -> Step:
        """The batch's step behind the latest result."""
        if self._step is None:
            raise PreconditionError("no episode has started: call reset()")
        return self._step

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, Infos]:
        """Starts new episodes, or only in the copies that have a row in `options["reset_mask"]`."""
        if isinstance(seed, Sequence):
            raise InvalidArgumentError("give one seed: each copy gets a stream of its own from it")
        options = dict(options or {})
        copies: Array = np.ones_like(self._waiting)
        if "reset_mask" in options:
            copies = np.any(np.reshape(options.pop("reset_mask"), (-1, self._agents)), axis=1)
        mask = None if copies.all() else copies
        self._step = step = self._env.reset(seed=seed, mask=mask, options=options or None)
        self._waiting &= ~copies
        infos = self._decision_infos(step)
        if self._env.spec.hosted:
            infos = self._with_own(infos, own_infos(self._env.spec, step, "reset"))
        return self._observations(step.observation), infos

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, Infos]:
        """Plays one step. A lost episode counts as truncated at its last observation."""
        before, restarting = self.last_step, self._waiting
        if self._mode is AutoresetMode.DISABLED and self._waiting.any():
            raise PreconditionError('some episodes are over: reset them with options["reset_mask"]')
        step = self._play(self._encode(actions), restarting)
        ended = step.ended | step.lost
        rewards = own_rewards(self._env.spec, step)
        if self._env.spec.hosted:
            infos, final_info = self._hosted_infos(step)
        else:
            infos, final_info = self._built_in_infos(step, played=~restarting)
        shown = step.observation
        if self._mode is AutoresetMode.SAME_STEP:
            infos |= self._final_infos(step, before, final_info)
        else:
            self._waiting = ended
            shown[step.lost] = before.observation[step.lost]
        self._step = step
        endings = self._rows(step.terminated), self._rows(step.truncated | step.lost)
        return self._observations(shown), rewards, *endings, infos

    def render(self) -> Any:
        """Returns each row's frame, which shows its copy.

        Without the option `render_mode`, a hosted game may draw only its first. The rest are black.
        """
        size = {"size": 0} if self._env.spec.hosted else {}
        frames = [self._env.render(**size)]
        for copy in range(1, self._env.num_envs):
            try:
                frames.append(self._env.render(copy, **size))
            except UnsupportedError:
                frames.append(np.zeros_like(frames[0]))
        return tuple(frame for frame in frames for _ in range(self._agents))

    def close_extras(self, **_: Any) -> None:
        self._client.close()

    def _play(self, actions: Actions, restarting: Array) -> Step:
        """Steps the running copies, and restarts those that ended in the step before."""
        if restarting.all():
            return self._env.reset()
        if restarting.any() and self._step is not None and self._step.lost.any():
            actions = self._legal_in(actions, self._step.lost)
        step = self._env.step(actions)
        if not restarting.any():
            return step
        fresh = self._env.reset(mask=restarting)
        step.reward[restarting] = 0
        if step.transcripts and fresh.transcripts:
            for copy in np.flatnonzero(restarting):
                step.transcripts[copy] = fresh.transcripts[copy]
        return dataclasses.replace(
            step,
            observation=fresh.observation,
            alive=fresh.alive,
            action_mask=fresh.action_mask,
            terminated=step.terminated & ~restarting,
            truncated=step.truncated & ~restarting,
            lost=step.lost & ~restarting,
        )

    def _legal_in(self, actions: Actions, copies: Array) -> Actions:
        """Gives these lost copies legal actions.

        They have restarted by themselves, so the caller's actions do not fit them. They play one
        step that nobody sees, and are then reset.
        """
        drawn = by_kind(self._env.sample_actions(), is_discrete=actions.discrete is not None)
        for own, legal in zip(actions, drawn, strict=True):
            if own is not None and legal is not None:
                own[copies] = legal[copies]
        return actions

    def _encode(self, actions: Any) -> Actions:
        spec, space = self._env.spec, self.single_action_space
        try:
            choices, rows = action_codec.encode_many(space, actions, self.num_envs)
        except ValueError as error:
            raise InvalidArgumentError(
                f"the actions should be {self.num_envs} values of {space}, but {error}"
            ) from None
        shape = self._env.num_envs, self._agents
        return Actions(
            choices.reshape(shape) if spec.num_choices else None,
            rows.reshape(*shape, -1) if spec.action_size else None,
        )

    def _rows(self, by_copy: Array) -> Array:
        return np.repeat(by_copy, self._agents, axis=0)

    def _observations(self, by_agent: Array) -> Any:
        rows = by_agent.reshape(self.num_envs, *by_agent.shape[2:])
        return observations.nested(self.single_observation_space, rows)

    def _decision_infos(self, step: Step) -> Infos:
        infos: Infos = {"alive": step.alive.ravel()}
        if self._env.spec.masked and step.action_mask is not None:
            infos["action_mask"] = step.action_mask.reshape(self.num_envs, -1).astype(np.int8)
        return infos | {f"_{key}": np.ones(self.num_envs, bool) for key in infos}

    def _built_in_infos(self, step: Step, played: Array) -> tuple[Infos, Infos]:
        """Returns a step's infos, and those of the episodes that it ended and restarted."""
        outcome = {key: self._rows(values) for key, values in step.info.items()}
        outcome |= {f"_{key}": self._rows(played & ~step.lost) for key in outcome}
        if step.lost.any():
            outcome["lost"] = outcome["_lost"] = self._rows(step.lost)
        restarted = self._restarted_rows(step)
        return self._decision_infos(step) | _only(outcome, ~restarted), _only(outcome, restarted)

    def _hosted_infos(self, step: Step) -> tuple[Infos, Infos]:
        """Does what `_built_in_infos` does, with the infos that the game itself returned."""
        played = own_infos(self._env.spec, step, "step")
        fresh = own_infos(self._env.spec, step, "reset")
        for row in np.flatnonzero(self._rows(step.lost)):
            played[row] = {"lost": True}
        rows = list(zip(played, fresh, self._restarted_rows(step), strict=True))
        shown = [new if restarted else old or new for old, new, restarted in rows]
        final = [old if restarted else {} for old, _, restarted in rows]
        return self._with_own(self._decision_infos(step), shown), batch_infos(final)

    def _with_own(self, infos: Infos, rows: list[Infos]) -> Infos:
        """Adds a game's own infos. A Discrete's mask stays, as it also shows whose turn it is."""
        merged = infos | batch_infos(rows)
        if "action_mask" in infos and isinstance(self.single_action_space, Discrete):
            merged |= {key: infos[key] for key in ("action_mask", "_action_mask")}
        return merged

    def _restarted_rows(self, step: Step) -> Array:
        """Marks the rows that show a new episode in the very step that ended the last."""
        return self._rows(step.ended | step.lost) & (self._mode is AutoresetMode.SAME_STEP)

    def _final_infos(self, step: Step, before: Step, final_info: Infos) -> Infos:
        ended = self._rows(step.ended | step.lost)
        if not ended.any():
            return {}
        assert step.final_observation is not None
        last = dict(zip(np.flatnonzero(step.ended), step.final_observation, strict=True))
        final = np.full(self.num_envs, None)
        for row in np.flatnonzero(ended):
            copy, agent = divmod(row, self._agents)
            record = last.get(copy, before.observation[copy])[agent, ...]
            final[row] = observations.nested(self.single_observation_space, record)
        return {
            "final_obs": final,
            "_final_obs": ended,
            "final_info": final_info,
            "_final_info": ended,
        }


def _only(infos: Infos, rows: Array) -> Infos:
    """Returns the infos as present in these rows alone. Gymnasium marks that under "_KEY"."""
    return {
        key: values & rows if key.startswith("_") and key[1:] in infos else values
        for key, values in infos.items()
    }


def _require_alike_agents(spec: Spec) -> None:
    first = spec.agents[0]
    for agent in spec.agents:
        observes_alike = agent.observation_space == first.observation_space
        if not observes_alike or agent.action_space != first.action_space:
            raise UnsupportedError(
                f"a VectorEnv has one pair of spaces, but those of {brief(first.name)} and "
                f"{brief(agent.name)} in {spec.name} differ: use coplay.parallel_env or client.make"
            )
