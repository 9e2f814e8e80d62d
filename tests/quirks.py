"""PettingZoo environments with one habit each that a host can get wrong."""

import random
import time
from pathlib import Path

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

LARGEST = np.finfo(np.float32).max


class Plain(ParallelEnv):
    """Every agent sees the clock, and the episode is cut after `length` steps."""

    metadata = {"name": "plain"}  # noqa: RUF012
    possible_agents = ("a", "b")
    length = 4

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (2,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.seed, self.time, self.agents = seed, 0, list(self.possible_agents)
        return self.each(self.observe), self.each(self.info)

    def step(self, actions):
        self.time, self.actions = self.time + 1, actions
        parts = (self.observe, self.reward, self.dies, self.is_cut, self.info)
        result = tuple(map(self.each, parts))
        self.agents = [agent for agent in self.agents if not (result[2][agent] or result[3][agent])]
        return result

    def each(self, function):
        return {agent: function(agent) for agent in self.agents}

    def observe(self, agent):
        return np.float32([self.time, 0])

    def reward(self, agent):
        return 0.0

    def dies(self, agent):
        return False

    def is_cut(self, agent):
        return self.time == self.length

    def info(self, agent):
        return {}

    def snapshot(self):
        return [self.time, *(agent in self.agents for agent in self.possible_agents)]

    def restore(self, numbers):
        self.time, *there = numbers.tolist()
        self.agents = [a for a, flag in zip(self.possible_agents, there, strict=True) if flag]


class Dice(Plain):
    """Draws from the global streams, which its snapshot hook leaves out."""

    def observe(self, agent):
        return np.float32([np.random.normal(), random.random()])  # noqa: NPY002

    def info(self, agent):
        if agent == "a" and self.time == 2:
            return {"late": np.random.normal()}  # noqa: NPY002
        return {}


class TorchDice(Plain):
    def __init__(self):
        import torch

        self.rand = torch.rand

    def observe(self, agent):
        return self.rand(2).numpy()


class Race(Plain):
    """Agents 0, 1 and 2 arrive on the steps 1, 2 and 3, and leave. Agent 3 never does."""

    possible_agents = (0, 1, 2, 3)

    def dies(self, agent):
        return agent < 3 and self.time == agent + 1

    def info(self, agent):
        info = {"arrived": int(self.dies(agent)), "clock": self.time, "steps": 1}
        if self.time == self.length:
            info["is_success"] = True
        return info


class TotalledRace(Race):
    info_aggregates = {"arrived": "sum", "clock": "mean", "steps": "sum"}  # noqa: RUF012


class Turns(Plain):
    """The agents take turns. The one that waits has a mask of zeros."""

    def info(self, agent):
        its_turn = self.possible_agents[self.time % 2] == agent
        return {"action_mask": np.int8([0, its_turn, its_turn])}


class LateMask(Plain):
    def __init__(self, declared):
        self.has_action_masks = declared

    def info(self, agent):
        return {"action_mask": np.int8([0, 1, 0])} if self.time == 2 else {}


class Tutorial(Plain):
    """As in PettingZoo's tutorial on masks, its space leaves out the dict around the mask."""

    def observe(self, agent):
        return {"observation": super().observe(agent), "action_mask": [0, 1, 0]}

    def state(self):
        return np.stack([super(Tutorial, self).observe(agent) for agent in self.agents])


class Boundless(Plain):
    """One step, in which the best action is 1."""

    length = 1

    def action_space(self, agent):
        return spaces.Box(-LARGEST, LARGEST, (1,))

    def reward(self, agent):
        return -abs(float(self.actions[agent][0]) - 1)


class Faulty(Plain):
    """Its seed chooses the fault."""

    def observe(self, agent):
        if agent == "b" and (self.seed, self.time) in [(1, 0), (2, 1)]:
            return np.float32([0, np.nan if self.seed == 1 else np.inf])
        return np.zeros(3 if self.seed == 4 else 2)

    def reward(self, agent):
        return -np.inf if (agent, self.seed) == ("b", 3) else 0

    def state(self):
        return np.array([1e300 if self.seed == 5 else 0.0])


class Slow(Plain):
    length = 1

    def __init__(self, seconds=0.25):
        self.seconds = seconds

    def step(self, actions):
        time.sleep(self.seconds)
        return super().step(actions)


class Leaky(Plain):
    def __init__(self):
        self.kept = []

    def step(self, actions):
        self.kept.append(b"x" * (20 << 20))
        return super().step(actions)


class Canvas(Plain):
    """Only its constructor can prepare it to draw."""

    metadata = {"name": "canvas", "render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode
        if render_mode:
            self.canvas = np.arange(72, dtype=np.uint8).reshape(4, 6, 3)

    def render(self):
        return self.canvas + self.time


class Unpainted(Canvas):
    """It needs a package to draw, as Gymnasium's CartPole does."""

    def render(self):
        raise ModuleNotFoundError("paint is not installed,\nrun `pip install paint`")


class Diary(Plain):
    """It uses up its options, and writes a file when it is closed."""

    def __init__(self, stock):
        self.possible_agents = list(stock)
        self.taken = {agent: items.pop() for agent, items in stock.items()}

    def observe(self, agent):
        return np.float32([self.taken[agent], 0])

    def close(self):
        with Path("closed.txt").open("a") as file:
            file.write(".")


class Rivals(Plain):
    """It declares whatever teams it is given."""

    possible_agents = ("player_0", "player_1", "player_2", "judge_0")

    def __init__(self, teams=None):
        if teams is not None:
            self.opposing_teams = teams


def parallel_env(kind, **options):
    return globals()[kind](**options)
