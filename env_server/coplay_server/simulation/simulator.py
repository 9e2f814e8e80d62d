"""A batch of copies under the contract's rules for endings, restarts and waiting."""

from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import numpy as np

from coplay import steps
from coplay.errors import InvalidArgumentError, PreconditionError, UnsupportedError
from coplay.hints import brief
from coplay.specs import Spec
from coplay.steps import Actions, Step
from coplay.tensors import Array, check_mask
from coplay.v1 import service_pb2
from coplay.v1.snapshot_pb2 import Snapshot
from coplay.v1.value_pb2 import Value
from coplay_server.envs.base import Outcome
from coplay_server.envs.kernels import kernel
from coplay_server.simulation import records
from coplay_server.simulation.actions import idle_the_absent, read_actions
from coplay_server.simulation.catalog import Blueprint

Fields = Container[int]
_IMAGE_SIZES = range(32, 2049)


class _Decision(NamedTuple):
    """What agents decide on. A field that was not asked for is None."""

    observation: Array | None = None
    state: Array | None = None
    alive: Array | None = None
    action_mask: Array | None = None


def _rows(flags: Array) -> Array:
    return flags.nonzero()[0]


@kernel
def _end_agents(
    acted: Array, staying: Array, terminated: Array, truncated: Array, agent_truncated: Array
) -> Array:
    """Settles how each copy and agent ended, in place. Returns the agents that terminated."""
    gone = np.empty_like(acted)
    for row in range(len(acted)):
        truncated[row] &= not terminated[row]
        for agent in range(acted.shape[1]):
            staying[row, agent] &= not terminated[row]
            gone[row, agent] = acted[row, agent] & ~(
                staying[row, agent] | agent_truncated[row, agent]
            )
            if terminated[row] or truncated[row]:
                agent_truncated[row, agent] = acted[row, agent] & ~gone[row, agent]
    return gone


class Simulator:
    """Plays a batch of copies. Every method checks all of its input before it changes anything."""

    def __init__(
        self, blueprint: Blueprint, num_envs: int, seed: int, first_index: int, autoreset: bool
    ) -> None:
        self.blueprint = blueprint
        self.num_envs = num_envs
        self.first_index = first_index
        self.autoreset = autoreset
        self.action_dtype = blueprint.kind.action_dtype
        self._all = np.arange(num_envs)
        self._memory = {
            name: np.zeros((num_envs, *slot.shape), slot.dtype)
            for name, slot in blueprint.slots.items()
        }
        self._waiting = self._memory["waiting"].view(bool)
        self._waiting[:] = True
        self._env = blueprint.kind(blueprint.options, blueprint.spec, self._memory)
        self._env.set_typed(blueprint.typed)
        self._env.seed(self._all, seed, first_index)
        self.alive = np.zeros((num_envs, self.spec.num_agents), bool)
        self.action_mask: Array | None = None
        """With `alive`, this describes the next decision."""
        self.worker_memory = 0
        """The bytes that the environment's workers held when they were last measured."""
        self._starting_memory = 0

    @property
    def spec(self) -> Spec:
        return self.blueprint.spec

    @property
    def running(self) -> int:
        """The number of copies that a step would play."""
        return self.num_envs - int(np.count_nonzero(self._waiting))

    @property
    def worker_growth(self) -> int:
        """The bytes that the workers have gained since the first episodes began."""
        return self.worker_memory - self._starting_memory

    def reset(
        self, mask: Array | None, seed: int | None, fields: Fields, options: Value | None = None
    ) -> Step:
        """Starts new episodes in all copies, or in those of a mask."""
        rows = self._all
        if mask is not None:
            check_mask(mask)
            rows = np.flatnonzero(mask)
        self._begin_call(fields, options)
        if seed is not None:
            for array in self._memory.values():
                array[rows] = 0
            self._env.seed(rows, seed, self.first_index)
        self._env.restart(rows)
        self._waiting[rows] = False
        return self.show(fields)

    def accepted_actions(self) -> Array | None:
        """Returns the [B, N, A] choices that a step would take, or raises if none can be played."""
        if not self.running:
            raise PreconditionError("every copy waits for a reset")
        return None if self.action_mask is None else self._env.accepted_actions(self.action_mask)

    def check(self, request: service_pb2.StepRequest) -> Actions:
        """Returns a request's actions if a step would take them, and raises if not."""
        accepted = self.accepted_actions()
        return read_actions(request, self.spec, self.alive, accepted, self.action_dtype)

    def play(self, actions: Actions, fields: Fields) -> Step:
        """Plays one step in every copy that is not waiting, with actions that have been checked."""
        self._begin_call(fields)
        acted = self.alive
        outcome = Outcome.zeros(self.spec, self.num_envs)
        self._env.advance(_rows(~self._waiting), actions, outcome)

        lost = _rows(outcome.lost)
        if len(lost):
            outcome.erase(lost)
            acted = acted & ~outcome.lost[:, None]
            self._env.restart(lost)
        ended = _rows(outcome.terminated | outcome.truncated)
        staying = self._env.alive(self._all)
        agent_terminated = _end_agents(
            acted, staying, outcome.terminated, outcome.truncated, outcome.agent_truncated
        )
        final = self._final_decision(ended, staying, fields)

        if not self.autoreset:
            self._waiting[ended] = True
        elif len(ended):
            self._env.restart(ended)
        return self._report(outcome, agent_terminated, final, fields)

    def show(self, fields: Fields) -> Step:
        """Returns the next decision, with no step played."""
        final = self._final_decision(self._all[:0], self.alive, fields)
        outcome = Outcome.zeros(self.spec, self.num_envs)
        return self._report(outcome, np.zeros_like(self.alive), final, fields)

    def configure(self, changes: Mapping[str, Any]) -> None:
        """Changes mutable options, which each copy takes up with its next episode."""
        options = self.blueprint.check(changes)
        fixed = [key for key in changes if key not in self.spec.mutable_options]
        if fixed:
            raise InvalidArgumentError(
                f"option {brief(fixed[0])} is fixed at creation. The mutable options are "
                f"{list(self.spec.mutable_options)}"
            )
        self.blueprint = self.blueprint.with_options(options)
        self._env.options = options

    def snapshot(self, into: Snapshot) -> None:
        """Saves every copy into a message."""
        self._require("snapshots")
        self._env.save()
        appendices = self._env.save_appendices()
        records.save(self.blueprint, self._memory, appendices, self.first_index, into)

    def restore(self, snapshot: Snapshot, fields: Fields) -> Step:
        """Goes back to a snapshot, and returns the decision that was next then."""
        self._require("snapshots")
        mutable, saved = records.load(self.blueprint, snapshot, self.first_index, self.num_envs)
        self._env.load_appendices(records.read_appendices(snapshot, self.first_index))
        self._begin_call(fields)
        self.configure(mutable)
        for name, array in self._memory.items():
            array[:] = saved[name]
        self._env.load()
        return self.show(fields)

    def render(self, copy: int, size: int, figures: bool) -> tuple[Array, list[service_pb2.Figure]]:
        """Draws one copy as an RGB image. With `figures`, it also lists what is where in it."""
        self._require("renders")
        self._check_copy(copy)
        own_size = size == 0 and self._env.has_own_frame_size
        if size not in _IMAGE_SIZES and not own_size:
            raise InvalidArgumentError(
                f"size is {size}, but should be {_IMAGE_SIZES[0]} to {_IMAGE_SIZES[-1]}"
            )
        image = np.asarray(self._env.render(copy, size))
        return image, self._env.figures(copy) if figures else []

    def replay(self, copy: int) -> bytes:
        """Returns the game's own recording of one copy."""
        self._require("replays")
        self._check_copy(copy)
        return self._env.replay(copy)

    def measure_workers(self) -> None:
        """Brings `worker_memory` up to date. Any thread may call this, also during a step."""
        self.worker_memory = self._env.measure_workers()
        if self.worker_memory and not self._starting_memory and self.running:
            self._starting_memory = self.worker_memory

    def stop_workers(self, reason: str) -> None:
        """Ends the environment's workers, so that its next call fails for this reason."""
        self._env.stop_workers(reason)
        self.worker_memory = 0

    def close(self) -> None:
        """Frees what the environment holds."""
        self._env.close()

    def _begin_call(self, fields: Fields, reset_options: Value | None = None) -> None:
        self._env.begin_call(
            reset_options,
            state=service_pb2.FIELD_STATE in fields,
            transcripts=service_pb2.FIELD_TRANSCRIPTS in fields,
            outcomes=service_pb2.FIELD_OUTCOMES in fields,
        )

    def _check_copy(self, copy: int) -> None:
        if copy >= self.num_envs:
            raise InvalidArgumentError(f"copy is {copy}, but should be below {self.num_envs}")

    def _require(self, ability: str) -> None:
        if not getattr(self.spec, ability):
            raise UnsupportedError(f"the spec of {self.spec.name} has {ability} = false")

    def _legal(self, rows: Array, alive: Array) -> Array | None:
        if not self.spec.num_choices:
            return None
        mask = self._env.legal(rows)
        idle_the_absent(alive, mask)
        return mask

    def _decision(self, rows: Array, alive: Array, mask: Array | None, fields: Fields) -> _Decision:
        observation = self._env.observations_to_send(rows)
        state = self._env.states_to_send(rows) if service_pb2.FIELD_STATE in fields else None
        wanted = service_pb2.FIELD_ACTION_MASK in fields
        return _Decision(observation, state, alive, mask if wanted else None)

    def _final_decision(self, ended: Array, staying: Array, fields: Fields) -> _Decision:
        """Returns what the copies that ended show last, given who is `staying` in all copies."""
        if service_pb2.FIELD_FINAL not in fields:
            return _Decision()
        alive = staying[ended]
        return self._decision(ended, alive, self._legal(ended, alive), fields)

    def _report(
        self, outcome: Outcome, agent_terminated: Array, final: _Decision, fields: Fields
    ) -> Step:
        self.alive = self._env.alive(self._all)
        self.alive[_rows(self._waiting)] = False
        self.action_mask = self._legal(self._all, self.alive)
        decision = self._decision(self._all, self.alive, self.action_mask, fields)
        assert decision.observation is not None
        step = Step(
            observation=decision.observation,
            state=decision.state,
            alive=self.alive,
            action_mask=decision.action_mask,
            reward=outcome.reward,
            terminated=outcome.terminated,
            truncated=outcome.truncated,
            lost=outcome.lost,
            agent_terminated=agent_terminated,
            agent_truncated=outcome.agent_truncated,
            info=outcome.info,
            final_observation=final.observation,
            final_state=final.state,
            final_alive=final.alive,
            final_action_mask=final.action_mask,
            episode_info=outcome.episode_info,
            transcripts=self._env.transcripts_to_send(),
        )
        if service_pb2.FIELD_DIGEST in fields:
            step.digest = steps.digest(step)
        return step
