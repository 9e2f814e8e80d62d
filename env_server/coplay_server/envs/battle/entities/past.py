"""What an agent knows from its own actions alone."""

import numpy as np

from coplay.battles.entities import REMEMBERED
from coplay.battles.units import DIRECTIONS, FIRST_ATTACK, FIRST_MOVE, LOOPS_A_SECOND, LOOPS_A_STEP
from coplay.tensors import Array
from coplay_server.envs.kernels import kernel

STEP_SECONDS = LOOPS_A_STEP / LOOPS_A_SECOND
RECKONING = np.dtype([(name, "f4") for name in ("x", "y", "cooldown", "streak", "steps")])
"""Sums up an agent's actions, as if each had been carried out in full and at once.

It has the cells that the agent has walked, the seconds until its weapon is ready, its attacks in
a row, and its steps.
"""


@kernel
def remember(
    rows: Array, actions: Array, types: Array, stats: Array, recent: Array, reckoning: Array
) -> None:
    """Adds SMAC's [B, N] actions to the [B, N, REMEMBERED] `recent` ones, and to the RECKONING."""
    for row in rows:
        for agent in range(actions.shape[1]):
            action, mine, own = actions[row, agent], stats[types[row, agent]], reckoning[row, agent]
            for age in range(REMEMBERED - 1, 0, -1):
                recent[row, agent, age] = recent[row, agent, age - 1]
            recent[row, agent, 0] = action
            attacks = action >= FIRST_ATTACK
            if attacks and own.cooldown < STEP_SECONDS:
                own.cooldown += mine.period
            elif FIRST_MOVE <= action < FIRST_ATTACK:
                dx, dy = DIRECTIONS[action - FIRST_MOVE]
                own.x += dx * mine.speed * STEP_SECONDS
                own.y += dy * mine.speed * STEP_SECONDS
            own.cooldown = max(own.cooldown - STEP_SECONDS, 0.0)
            own.streak = own.streak + 1 if attacks else 0
            own.steps += 1
