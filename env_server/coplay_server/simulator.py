"""A batch of copies under the contract's rules for endings, restarts and waiting."""

from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import numpy as np

from coplay import steps
from coplay.errors import InvalidArgumentError, PreconditionError, UnsupportedError
from coplay.specs import Spec
from coplay.steps import Actions, Step
from coplay.tensors import Array, check_mask
from coplay.v1 import service_pb2
from coplay.v1.snapshot_pb2 import Snapshot
from coplay.validation import brief
from coplay_server import records
from coplay_server.actions import idle_the_absent, read_actions
from coplay_server.catalog import Blueprint
from coplay_server.envs.base import Outcome
from coplay_server.envs.kernels import kernel

Fields = Container[int]
_IMAGE_SIZES = range(32, 2049)


class _Decision(NamedTuple):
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
    """Every method checks all of its input before it changes anything."""

    def __init__(
        self, blueprint: Blueprint, num_envs: int, seed: int, first_index: int, autoreset: bool
    ) -> None:
        self.blueprint = blueprint
        self.num_envs = num_envs
        self.first_index = first_index
        self.autoreset = autoreset
        self._all = np.arange(num_envs)
        self._memory = {
            name: np.zeros((num_envs, *slot.shape), slot.dtype)
            for name, slot in blueprint.slots.items()
        }
        self._waiting = self._memory["waiting"].view(bool)
        self._waiting[:] = True
        self._env = blueprint.kind(blueprint.options, blueprint.spec, self._memory)
        self._env.seed(self._all, seed, first_index)
        self._alive = np.zeros((num_envs, self.spec.num_agents), bool)
        self._mask: Array | None = None

    @property
    def spec(self) -> Spec:
        return self.blueprint.spec

    @property
    def running(self) -> int:
        """The number of copies that a step would play."""
        return self.num_envs - int(np.count_nonzero(self._waiting))

    def reset(self, mask: Array | None, seed: int | None, fields: Fields) -> Step:
        rows = self._all
        if mask is not None:
            check_mask(mask)
            rows = np.flatnonzero(mask)
        if seed is not None:
            for array in self._memory.values():
                array[rows] = 0
            self._env.seed(rows, seed, self.first_index)
        self._env.restart(rows)
        self._waiting[rows] = False
        return self._show(fields)

    def check(self, request: service_pb2.StepRequest) -> Actions:
        if not self.running:
            raise PreconditionError("every copy waits for a reset")
        allowed = self._mask
        if allowed is not None and self._env.forgives:
            allowed = np.ones_like(allowed)
        return read_actions(request, self.spec, self._alive, allowed)

    def step(self, request: service_pb2.StepRequest, fields: Fields) -> Step:
        actions, acted, rows = self.check(request), self._alive, _rows(~self._waiting)
        outcome = Outcome.zeros(self.spec, self.num_envs)
        self._env.advance(rows, actions, outcome)

        lost = _rows(outcome.lost)
        if len(lost):
            for array in (outcome.reward, outcome.terminated, outcome.truncated):
                array[lost] = 0
            for array in (outcome.agent_truncated, acted, *outcome.info.values()):
                array[lost] = 0
            self._env.restart(lost)
        ended = _rows(outcome.terminated | outcome.truncated)
        staying = self._env.alive(self._all)
        endings = outcome.terminated, outcome.truncated, outcome.agent_truncated
        agent_terminated = _end_agents(acted, staying, *endings)
        final = _Decision()
        if service_pb2.FIELD_FINAL in fields:
            alive = staying[ended]
            final = self._decision(ended, alive, self._legal(ended, alive), fields)

        if not self.autoreset:
            self._waiting[ended] = True
        elif len(ended):
            self._env.restart(ended)
        return self._report(outcome, agent_terminated, final, fields)

    def configure(self, changes: Mapping[str, Any]) -> None:
        options = self.blueprint.check(changes)
        for key in changes.keys() - self.spec.mutable_options:
            raise InvalidArgumentError(
                f"option {brief(key)} is fixed at creation. The mutable options are "
                f"{list(self.spec.mutable_options)}"
            )
        self.blueprint = self.blueprint.with_options(options)
        self._env.options = options

    def snapshot(self, into: Snapshot) -> None:
        self._require("snapshots")
        self._env.save()
        records.save(self.blueprint, self._memory, self.first_index, into)

    def restore(self, snapshot: Snapshot, fields: Fields) -> Step:
        self._require("snapshots")
        mutable, saved = records.load(self.blueprint, snapshot, self.first_index, self.num_envs)
        self.configure(mutable)
        for name, array in self._memory.items():
            array[:] = saved[name]
        self._env.load()
        return self._show(fields)

    def render(self, copy: int, size: int) -> Array:
        self._require("renders")
        self._check_copy(copy)
        if size not in _IMAGE_SIZES:
            raise InvalidArgumentError(
                f"size is {size}, but should be {_IMAGE_SIZES[0]} to {_IMAGE_SIZES[-1]}"
            )
        return np.asarray(self._env.render(copy, size))

    def replay(self, copy: int) -> bytes:
        self._require("replays")
        self._check_copy(copy)
        return self._env.replay(copy)

    def close(self) -> None:
        self._env.close()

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
        spec = self.spec
        observation = np.empty((len(rows), spec.num_agents, spec.observation_size), np.float32)
        self._env.observe(rows, observation)
        state = None
        if service_pb2.FIELD_STATE in fields:
            state = np.empty((len(rows), spec.state_size), np.float32)
            self._env.state(rows, state)
        wanted = service_pb2.FIELD_ACTION_MASK in fields
        return _Decision(observation, state, alive, mask if wanted else None)

    def _show(self, fields: Fields) -> Step:
        """The next decision, with no step played."""
        final = _Decision()
        if service_pb2.FIELD_FINAL in fields:
            none, nobody = self._all[:0], self._alive[:0]
            final = self._decision(none, nobody, self._legal(none, nobody), fields)
        outcome = Outcome.zeros(self.spec, self.num_envs)
        return self._report(outcome, np.zeros_like(self._alive), final, fields)

    def _report(
        self, outcome: Outcome, agent_terminated: Array, final: _Decision, fields: Fields
    ) -> Step:
        self._alive = self._env.alive(self._all)
        self._alive[_rows(self._waiting)] = False
        self._mask = self._legal(self._all, self._alive)
        decision = self._decision(self._all, self._alive, self._mask, fields)
        assert decision.observation is not None
        step = Step(
            observation=decision.observation,
            state=decision.state,
            alive=self._alive,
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
        )
        if service_pb2.FIELD_DIGEST in fields:
            step.digest = steps.digest(step)
        return step
