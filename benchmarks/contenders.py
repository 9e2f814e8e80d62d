"""Coplay's side of `make bench`."""

import contextlib
import functools
import itertools
import sys
from typing import Any

import numpy as np

import coplay
from coplay_server.envs.base import Outcome
from coplay_server.envs.registry import ENVIRONMENTS
from coplay_server.simulation.catalog import draft
from serving import server
from timing import Work, serve

PPO: dict[str, Any] = {
    "rollout_steps": 16,
    "epochs": 4,
    "minibatch_size": 3 * 1024,
    "agent_ids": False,
    "critic": "copy",
}
"""PPO keeps its default networks, two tanh layers of 64. BenchMARL counts a minibatch in steps,
and its critic also runs once for each copy."""


class RandomPlay:
    """Picks uniformly among the legal actions, by numbers drawn beforehand, as the peers do.

    Each step takes another window of them. A short cycle would walk units steadily out of a battle.
    """

    def __init__(self, spec: coplay.Spec, copies: int) -> None:
        rng, shape = np.random.default_rng(0), (2 * copies, spec.num_agents)
        if spec.num_choices:
            drawn = rng.integers(1, 2**16, (*shape, spec.num_choices), np.uint16)
        else:
            drawn = 2 * rng.random((*shape, spec.action_size), np.float32) - 1
        starts = rng.integers(copies, size=1000)
        self._drawn = itertools.cycle([drawn[start : start + copies] for start in starts])

    def __call__(self, mask: Any) -> Any:
        drawn = next(self._drawn)
        return drawn if mask is None else (drawn * mask).argmax(-1).astype(np.int32)


def kernel(name: str, copies: int) -> Work:
    """Steps the environment alone. A battle also gives masks and the state, as SMAX does."""
    blueprint = draft(ENVIRONMENTS, name, {})
    spec, rows = blueprint.spec, np.arange(copies)
    memory = {key: np.zeros((copies, *s.shape), s.dtype) for key, s in blueprint.slots.items()}
    env, choose = blueprint.kind(blueprint.options, spec, memory), RandomPlay(spec, copies)
    env.seed(rows, 0, 0)
    env.restart(rows)
    observation = np.empty((copies, spec.num_agents, spec.observation_size), np.float32)
    state = np.empty((copies, spec.state_size), np.float32)

    def work() -> int:
        outcome = Outcome.zeros(spec, copies)
        if spec.num_choices:
            env.advance(rows, coplay.Actions(choose(env.legal(rows))), outcome)
        else:
            env.advance(rows, coplay.Actions(None, choose(None)), outcome)
        env.restart(np.flatnonzero(outcome.terminated | outcome.truncated))
        env.observe(rows, observation)
        if spec.num_choices:
            env.state(rows, state)
        return copies

    return work


def remote(client: coplay.Client, name: str, copies: int, batches: int = 1, **options: Any) -> Work:
    """Steps it through a default client, in this many batches that are all in flight at once."""
    share = copies // batches
    envs = [
        client.make(name, share, 0, first_index=place * share, options=options)
        for place in range(batches)
    ]
    choose = RandomPlay(envs[0].spec, share)
    for env in envs:
        env.send(choose(env.reset().action_mask))

    def work() -> int:
        for env in envs:
            env.send(choose(env.recv().action_mask))
        return copies

    return work


def adapter(address: str, _: int) -> Work:
    env = coplay.parallel_env("pursuit-3v1", server=address, seed=0)
    forces = np.random.default_rng(0).random((3, 2), np.float32)

    def work() -> int:
        if not env.agents:
            env.reset()
        env.step(dict(zip(env.agents, forces, strict=True)))
        return 1

    return work


def ppo(client: coplay.Client, precision: str, copies: int) -> Work:
    from coplay_learner.config.schema import parse_config
    from learners import new_trainer

    task = {"name": "pursuit-3v1", "num_envs": copies}
    config = parse_config({"env": task, "algorithm": PPO | {"precision": precision}})
    trainer = new_trainer(config, client)
    return lambda: sum(len(trainer.advance()[0].lost) for _ in range(PPO["rollout_steps"]))


def entity_agent_steps(client: coplay.Client, name: str, copies: int) -> Work:
    """Trains battle-entity on a map, and counts the steps of each agent, dead or alive."""
    from coplay_learner.config import building
    from learners import new_trainer, read_preset

    config = read_preset("battle-entity", {"env.name": name, "env.num_envs": copies})
    building.set_up_torch(config)
    trainer = new_trainer(config, client)
    rollout = range(config.algorithm["rollout_steps"])
    return lambda: sum(trainer.advance()[0].alive.size for _ in rollout)


def passes_alone(client: coplay.Client, copies: int) -> Work:
    """Runs only torch's own modules, forward and backward, over minibatches of PPO's size."""
    import torch
    from torch.nn import Linear, Sequential, Tanh

    torch.set_num_threads(1)
    spec, rows = client.describe("pursuit-3v1"), PPO["minibatch_size"]
    actor = rows, spec.observation_size, spec.action_size
    critic = rows // spec.num_agents, spec.state_size, spec.num_agents
    networks = [
        (
            Sequential(Linear(n, 64), Tanh(), Linear(64, 64), Tanh(), Linear(64, m)),
            torch.randn(count, n),
        )
        for count, n, m in (actor, critic)
    ]

    def work() -> int:
        for _ in range(PPO["epochs"]):
            for network, inputs in networks:
                network(inputs).square().mean().backward()
        return int(rows) // spec.num_agents

    return work


def main() -> None:
    """Times the work that rivals.py asks for. The arguments are the cores of its two servers."""
    first, second = map(int, sys.argv[1:])
    with contextlib.ExitStack() as stack:
        here, there = (stack.enter_context(server(core=core))[0] for core in (first, second))
        client = stack.enter_context(coplay.connect(here))
        both = stack.enter_context(coplay.connect([here, there]))
        bind = functools.partial
        serve(
            {
                "pursuit-kernel": bind(kernel, "pursuit-3v1"),
                "pursuit-remote": bind(remote, client, "pursuit-3v1"),
                "battle-kernel": bind(kernel, "battle-8m"),
                "battle-remote": bind(remote, client, "battle-8m"),
                "smacv2-remote": bind(remote, client, "battle-protoss_5_vs_5"),
                "corridor-remote": bind(remote, client, "battle-corridor"),
                "adapter": bind(adapter, here),
                "ppo": bind(ppo, client, "float32"),
                "ppo-auto": bind(ppo, client, "auto"),
                "passes": bind(passes_alone, client),
                "entity-large": bind(entity_agent_steps, client, "battle-27m_vs_30m"),
                "entity-small": bind(entity_agent_steps, client, "battle-5m_vs_6m"),
                "one-server": bind(remote, client, "battle-25m"),
                "two-servers": bind(remote, both, "battle-25m"),
                "two-in-flight": bind(remote, both, "battle-25m", batches=2),
            }
        )


if __name__ == "__main__":
    main()
