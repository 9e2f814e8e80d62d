"""Every game of PettingZoo's classic, butterfly and sisl families and of mpe2, and some others."""

import contextlib
import importlib
import pkgutil
import random
import re
import warnings

import gymnasium
import numpy as np
import pytest

import coplay
from coplay_server.envs.hosted import rows
from support import Server, logged, train

pytestmark = [pytest.mark.ecosystem, pytest.mark.filterwarnings("ignore")]

FAMILIES = ("pettingzoo.classic", "pettingzoo.butterfly", "pettingzoo.sisl", "mpe2")
GAMES = [
    f"{family}.{module.name}"
    for family in FAMILIES
    for module in pkgutil.iter_modules(importlib.import_module(family).__path__)
    if re.search(r"_v\d+$", module.name)
]
MOST_STEPS = 60
BRIEF_TRAINING = {
    "steps": 16,
    "env": {"name": "game", "num_envs": 2, "teams": "none"},
    "eval": {"episodes": 1, "max_episode_steps": 3},
    "algorithm": {"rollout_steps": 4, "epochs": 1},
}


def seeded_reset(env, seed):
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    return env.reset(seed=seed)


def draw(env, agent, observation, info, rng):
    """Draws a legal action, without touching the global streams that the game may use."""
    space, mask = env.action_space(agent), rows.agent_mask(observation, info)
    space.seed(int(rng.integers(2**31)))
    return space.sample() if mask is None else space.sample(np.asarray(mask, np.int8))


def compare_parallel(remote, local, rng):
    shown = seeded_reset(local, 3)
    np.testing.assert_equal(remote.reset(seed=3), shown)
    for _ in range(MOST_STEPS // 4):
        actions = {a: draw(local, a, shown[0][a], shown[-1][a], rng) for a in local.agents}
        shown = local.step(actions)
        np.testing.assert_equal(remote.step(actions), shown)
        assert remote.agents == local.agents
        if not local.agents:
            break


def compare_turns(remote, local, rng):
    """Each agent must get what `last` gives it, with all the rewards since its own move."""
    seeded_reset(local, 3)
    observations, infos = remote.reset(seed=3)
    earned, ended = dict.fromkeys(local.agents, 0), {}
    for agent in local.agent_iter(MOST_STEPS):
        observation, reward, terminated, truncated, info = local.last()
        np.testing.assert_equal(observations[agent], observation)
        assert (earned[agent], ended.get(agent, False)) == (reward, terminated or truncated)
        if terminated or truncated:
            local.step(None)
            continue
        assert infos[agent]["active_agent"] == agent
        action = draw(local, agent, observation, info, rng)
        local.step(action)
        observations, rewards, terminations, truncations, infos = remote.step({agent: action})
        earned = {a: earned[a] * (a != agent) + rewards.get(a, 0) for a in earned}
        ended = {a: terminations[a] or truncations[a] for a in terminations}


@pytest.mark.parametrize("name", GAMES)
def test_a_game_plays_as_in_process_renders_and_trains(name, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        module = importlib.import_module(name)
    is_parallel = hasattr(module, "parallel_env")
    local = (module.parallel_env if is_parallel else module.env)(render_mode="rgb_array")
    with Server(f"--pettingzoo=game={name}") as server, coplay.connect(server.address) as client:
        with contextlib.closing(coplay.parallel_env("game", server=server.address)) as remote:
            compare = compare_parallel if is_parallel else compare_turns
            compare(remote, local, np.random.default_rng(0))
            remote.reset(seed=3)
            assert remote.render().std() > 0
        train(client, tmp_path, "", BRIEF_TRAINING)
    assert np.isfinite(logged(tmp_path)[-1]["loss/value"])


@pytest.mark.parametrize("name", ["lbforaging:Foraging-8x8-2p-2f-v3", "rware:rware-tiny-2ag-v2"])
def test_a_gymnasium_game_with_tuples_plays_as_in_process_and_trains(name, tmp_path):
    local = gymnasium.make(name, disable_env_checker=True)
    local.action_space.seed(0)
    with coplay.connect(gymnasium={"game": name}) as client:
        with client.make("game", 1, 3, autoreset=False) as env:
            np.testing.assert_equal(env.reset().observation[0], seeded_reset(local, 3)[0])
            is_over = False
            while not is_over:
                actions = local.action_space.sample()
                observations, rewards, terminated, truncated, _ = local.step(actions)
                step, is_over = env.step([actions]), terminated or truncated
                np.testing.assert_equal(step.observation[0], observations)
                np.testing.assert_allclose(step.reward[0], rewards)
                assert step.ended[0] == is_over
        assert train(client, tmp_path, "", BRIEF_TRAINING)
