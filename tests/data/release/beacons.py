"""Hosted games on which the releases have stored runs. Changing them would void those."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Beacons(ParallelEnv):
    """Keepers are paid for naming the lit row of a grid. It has masks, and an early leaver."""

    metadata: ClassVar = {"name": "beacons"}
    possible_agents: ClassVar = ["keeper_0", "keeper_1", "keeper_2"]
    state_space = spaces.Box(0, 9, (2,))

    def observation_space(self, agent):
        return spaces.Box(0, 1, (3, 3))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.restore([np.random.randint(9), 0])  # noqa: NPY002
        return self._observe(self.agents), self._infos(self.agents)

    def step(self, actions):
        acting = self.agents
        rewards = {name: self._pay(actions[name]) for name in acting}
        self.restore([(2 * self.lit + 1 + int(sum(rewards.values()))) % 9, self.time + 1])
        terminations = {name: self.time == 3 and name == "keeper_2" for name in acting}
        truncations = dict.fromkeys(acting, self.time == 5)
        return self._observe(acting), rewards, terminations, truncations, self._infos(acting)

    def state(self):
        return np.float32([self.lit, self.time])

    def snapshot(self):
        return np.array([self.lit, self.time])

    def restore(self, numbers):
        self.lit, self.time = (int(number) for number in numbers)
        self.agents = self.possible_agents[: (3, 3, 3, 2, 2, 0)[self.time]]

    def _pay(self, action):
        return float(action == self.lit // 3)

    def _observe(self, names):
        return {name: np.float32(np.arange(9) == self.lit).reshape(3, 3) for name in names}

    def _infos(self, names):
        return {name: {"action_mask": np.int8(np.arange(3) != self.time % 4)} for name in names}


class Dimmers(Beacons):
    """Each keeper also chooses a brightness, so actions are both discrete and continuous."""

    metadata: ClassVar = {"name": "dimmers"}

    def action_space(self, agent):
        return spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (1,))])

    def _pay(self, action):
        return super()._pay(action[0]) * float(action[1][0])

    def _infos(self, names):
        return {name: {} for name in names}
