"""SMAC's rules for one team of agents: its observations, masks, orders and rewards."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from coplay.battles.units import DIRECTIONS, FIRST_ATTACK, FIRST_MOVE, STOP_ACTION
from coplay.steps import Actions
from coplay.tensors import Array
from coplay_server.envs.base import Outcome, Slot
from coplay_server.envs.battle import shapes
from coplay_server.envs.battle.options import BattleOptions
from coplay_server.envs.battle.rules import observations, orders, rewards, spotting
from coplay_server.envs.battle.rules.records import ORDER, UNIT, as_records, stats_table
from coplay_server.envs.canvas import nearest_first


class Outlook(NamedTuple):
    """Says which units one agent's observation and actions are about, for the picture."""

    sight: float
    """It sees this many cells far."""
    rows: dict[str, Array]
    """For parts of its observation, the unit in each row."""
    targets: Array
    """For each discrete action, the unit that it aims at, or -1."""
    moves: Array
    """For each discrete action, the x and y of the direction in which it moves."""


class Side:
    """The allies of a battle. The methods that an `Environment` also has mean the same here.

    Its `memory` has the arrays that `slots` declares, and the battle's `rng`, `units` and `types`.
    """

    def __init__(
        self, options: BattleOptions, memory: Mapping[str, Array], walkable: Array
    ) -> None:
        self.features = shapes.features_of(options)
        self.units = as_records(memory["units"], UNIT)
        self.types = memory["types"]
        self._options = options
        self._memory = memory
        self._walkable = walkable
        self._stats = stats_table(use_unit_ranges=options.use_unit_ranges)
        self._world = self.units, self.types, self._stats
        self._columns = shapes.type_columns(options.teams)
        self._revealed = memory.get("revealed", np.zeros((0, 0, 0), np.uint8))

    @staticmethod
    def slots(options: BattleOptions) -> dict[str, Slot]:
        allies, enemies = options.teams.sizes
        action_size = 3 if options.actions == "polar" else 1
        highest = FIRST_ATTACK + allies + enemies
        slots = {"last_actions": Slot("f4", (allies, action_size), -4, highest)}
        if options.prob_obs_enemy < 1:
            slots["spotters"] = Slot("i2", (enemies,), -1, allies - 1)
            slots["revealed"] = Slot("u1", (enemies, allies), 0, 1)
        return slots

    def restart(self, rows: Array) -> None:
        self._memory["last_actions"][rows] = 0 if self.features.polar else -1
        if self.features.hides_enemies:
            self._memory["spotters"][rows] = -1
            self._spot(rows)

    def give_orders(self, rows: Array, actions: Actions, info: Mapping[str, Array]) -> Array:
        """Returns the [B, U] ORDERs that the agents' actions stand for."""
        given, last_actions = np.zeros(self.units.shape, ORDER), self._memory["last_actions"]
        chosen, polar = actions
        if polar is not None:
            rng, allies = self._memory["rng"], self.features.allies
            orders.from_polar(rows, polar, rng, *self._world, allies, given)
            last_actions[rows] = polar[rows]
        elif chosen is not None:
            if self._options.illegal_actions == "stop":
                allowed = np.take_along_axis(self.legal(rows), chosen[rows, :, None], 2)[..., 0]
                chosen[rows] = np.where(allowed, chosen[rows], STOP_ACTION)
                info["illegal_actions"][rows] = np.count_nonzero(~allowed, axis=1)
            self._order(rows, chosen, given)
        return given

    def settle(self, rows: Array, before: Array, outcome: Outcome) -> None:
        """Fills in the ending and the rewards of a step, at whose start the UNITs were `before`."""
        info = outcome.info
        verdict = outcome.terminated, info["won"], info["dead_allies"], info["dead_enemies"]
        rewards.judge(rows, *self._world, self.features.allies, *verdict)
        self._reward(rows, before, info["won"], outcome.reward)
        if self.features.hides_enemies:
            self._spot(rows)

    def refresh(self, rows: Array) -> None:
        """Rebuilds anything that is derived from `memory`, after a restore. Here nothing is."""

    def legal(self, rows: Array) -> Array:
        mask = np.zeros((len(rows), self.features.allies, self.features.choices), bool)
        observations.legal(rows, *self._world, self._walkable, self.features, mask)
        return mask

    def observe(self, rows: Array, out: Array) -> None:
        observations.observe(
            rows, *self._world, self._columns, self._walkable, self._revealed, self.features, out
        )

    def state(self, rows: Array, out: Array) -> None:
        last_actions = self._memory["last_actions"]
        observations.state(rows, *self._world, self._columns, last_actions, self.features, out)

    def outlooks(self, row: int) -> list[Outlook]:
        """Returns each agent's outlook in one copy."""
        return [self._outlook(row, agent) for agent in range(self.features.allies)]

    def _outlook(self, row: int, agent: int) -> Outlook:
        units, mine = self.units[row], self._stats[self.types[row, agent]]
        sides = np.split(np.arange(len(units)), [self.features.allies])
        if self.features.nearest_first:
            places, lives = np.stack([units["x"], units["y"]], axis=1), units["health"] > 0
            sides = [own[nearest_first(places[agent], places[own], lives[own])] for own in sides]
        allies, enemies = sides
        rows = {"enemies": enemies, "allies": allies[allies != agent], "self": np.array([agent])}
        targets, moves = np.full(self.features.choices, -1), np.zeros((self.features.choices, 2))
        aimed_at = allies if mine["healing"] else enemies
        targets[FIRST_ATTACK : FIRST_ATTACK + len(aimed_at)] = aimed_at
        moves[FIRST_MOVE:FIRST_ATTACK] = DIRECTIONS
        choices = 0 if self.features.polar else self.features.choices
        return Outlook(float(mine["sight"]), rows, targets[:choices], moves[:choices])

    def _order(self, rows: Array, chosen: Array, given: Array) -> None:
        orders.from_discrete(rows, chosen, *self._world, self.features, given)
        self._memory["last_actions"][rows, :, 0] = chosen[rows]

    def _spot(self, rows: Array) -> None:
        rng, chance = self._memory["rng"], float(self._options.prob_obs_enemy)
        spotting.spot(rows, rng, *self._world, chance, self._memory["spotters"], self._revealed)

    def _reward(self, rows: Array, before: Array, won: Array, reward: Array) -> None:
        options, allies = self._options, self.features.allies
        change = rows, before, self.units
        if options.reward == "smac":
            pay = options.pay_regeneration
            rewards.smac(*change, self.types, self._stats, allies, won, pay, reward)
            return
        if options.reward == "global":
            rewards.global_exchange(*change, allies, options.own_loss_weight, reward)
        else:
            counted = options.neighbours, options.local_losses == "mean"
            rewards.local_exchange(*change, allies, options.own_loss_weight, *counted, reward)
        if options.approach_reward:
            rewards.approach(*change, allies, options.approach_reward, reward)
        reward += options.win_bonus * won[:, None]
