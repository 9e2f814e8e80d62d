"""The StarCraft2Env of SMAC and SMACv2, over one remote battle."""

import datetime
import math
import os
import warnings
from collections.abc import Mapping, MutableSequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from coplay.battles.state import read_sides
from coplay.battles.teams import RACES, Teams
from coplay.battles.units import (
    FIRST_ATTACK,
    MAP_SIZE,
    PLAYABLE_SIZE,
    SMAC_REACH,
    SMAC_SIGHT,
    TYPES,
)
from coplay.client.client import CredentialsSource, connect
from coplay.errors import InvalidArgumentError, PreconditionError, UnsupportedError
from coplay.smac import names, rewards
from coplay.smac.features import Features
from coplay.smac.heuristic import Heuristic, within_reach
from coplay.smac.multi_agent_env import MultiAgentEnv
from coplay.smac.settings import Switches, battle_of, check_options, read_switches
from coplay.smac.units import ALLY, ENEMY, Unit, Units, read_units
from coplay.specs import split
from coplay.steps import Step
from coplay.tensors import Array, as_array

_SERVED_TOTAL = 20
"""The battle scales its reward so that a win sums to this."""
_MAP_TYPES = {
    ("marine",): "marines",
    ("stalker",): "stalkers",
    ("zealot",): "zealots",
    ("hydralisk",): "hydralisks",
    ("colossus",): "colossus",
    ("baneling", "zergling"): "bane",
    ("stalker", "zealot"): "stalkers_and_zealots",
    ("colossus", "stalker", "zealot"): "colossi_stalkers_zealots",
    ("marauder", "marine", "medivac"): "MMM",
}
"""SMAC's name for a kind of map, by the agents' types."""


class StarCraft2Env(Switches, MultiAgentEnv):
    """Plays one battle. Further keywords are SMAC's or SMACv2's, and `options` are the battle's.

    Args:
        map_name: A scenario, or one of SMACv2's "10gen" maps, which need a `capability_config`.
        engine: "battle" for the built-in simulator, or "sc2" for the real game. By default the
            variable COPLAY_SMAC_ENGINE, or else "battle".
        server, credentials: As for `coplay.connect`. By default, a private server.
    """

    n_actions_no_attack, n_actions_move = FIRST_ATTACK, 4
    map_x = map_y = MAP_SIZE
    max_distance_x = max_distance_y = PLAYABLE_SIZE
    marine_id, marauder_id = TYPES["marine"].game_id, TYPES["marauder"].game_id
    medivac_id, hydralisk_id = TYPES["medivac"].game_id, TYPES["hydralisk"].game_id
    zergling_id, baneling_id = TYPES["zergling"].game_id, TYPES["baneling"].game_id
    stalker_id, zealot_id = TYPES["stalker"].game_id, TYPES["zealot"].game_id
    colossus_id = TYPES["colossus"].game_id

    def __init__(
        self,
        map_name: str = "8m",
        *,
        capability_config: Mapping[str, Any] | None = None,
        seed: int | None = None,
        engine: str | None = None,
        server: str | list[str] | None = None,
        credentials: CredentialsSource = None,
        timeout: float = 400.0,
        options: dict[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(**read_switches(settings))
        engine = engine or os.environ.get("COPLAY_SMAC_ENGINE", "battle")
        scenario, chosen = battle_of(map_name, capability_config, settings)
        check_options(options or {}, self)
        self.map_name = map_name
        self._masks_by_reach = settings.get("action_mask", True)
        self._client = connect(server, timeout=timeout, credentials=credentials)
        try:
            self._env = self._client.make(
                f"{engine}-{scenario}", seed=seed, autoreset=False, options=chosen | (options or {})
            )
            self._describe_map(race=scenario.partition("_")[0])
        except BaseException:
            self._client.close()
            raise
        self.agents: Units = {}
        self.enemies: Units = {}
        self.last_action = np.zeros((self.n_agents, self.n_actions))
        self.max_reward = 0.0
        self.battles_won = self.battles_game = self.timeouts = self.force_restarts = 0
        self._episode_steps = self._total_steps = 0
        self.win_counted = self.defeat_counted = False
        self.death_tracker_ally = np.zeros(self.n_agents)
        self.death_tracker_enemy = np.zeros(self.n_enemies)
        self._step: Step | None = None
        self._is_abandoned = False

    def reset(self) -> tuple[list[Array], Array]:
        self._make_current(self._env.reset())
        self._episode_steps, self._is_abandoned = 0, False
        self.win_counted = self.defeat_counted = False
        self._heuristic = Heuristic(restricted=self.heuristic_rest)
        self.last_action = np.zeros((self.n_agents, self.n_actions))
        self.max_reward = rewards.most_reward(self, self.enemies)
        return self.get_obs(), self.get_state()

    def step(self, actions: ArrayLike) -> tuple[float, bool, dict[str, Any]]:
        """Returns the reward, whether the episode is over, and SMAC's info.

        With `heuristic_ai`, it plays its own actions, and writes those over the given ones.
        """
        if self._is_abandoned:
            raise PreconditionError("the episode is over: call reset()")
        # PyMARL passes a tensor, which may be on a GPU.
        given = as_array(actions.tolist() if hasattr(actions, "tolist") else actions, "actions")
        played = given = given.astype(np.int64).ravel()
        if self.heuristic_ai:
            played = self._heuristic_actions(actions)
        step = self._env.step(played[None])
        if step.lost[0]:
            return self._report_crash()
        before = self.agents, self.enemies
        self._make_current(step)
        self._episode_steps += 1
        self._total_steps += 1
        self.last_action = (given[:, None] == np.arange(self.n_actions)).astype(float)

        won, over = bool(step.info["won"][0]), bool(step.ended[0])
        info = self._info(won)
        if step.truncated[0] and self.continuing_episode:
            info["episode_limit"] = True
        self.battles_game += over
        self.battles_won += won
        self.win_counted, self.defeat_counted = won, self._outcome(step) < 0
        self.timeouts += bool(step.truncated[0])
        return self._reward(step, *before), over, info

    def full_restart(self) -> None:
        """Gives up the episode, and counts a restart. The server replaces a crashed game itself."""
        self.force_restarts += 1
        self._is_abandoned = True

    def get_obs(self) -> list[Array]:
        return [self.get_obs_agent(agent) for agent in range(self.n_agents)]

    def get_obs_agent(self, agent_id: int) -> Array:
        served, unit = self._current().observation[0, agent_id], self.agents[agent_id]
        living = unit if unit.health else None
        row = self._features.observation(served, agent_id, living, self.last_action)
        return np.append(row, np.float32(self._time_gone)) if self.obs_timestep_number else row

    def get_obs_size(self) -> int:
        sizes = [self._features.shape(part.name) for part in self._env.spec.observation_parts]
        return sum(map(math.prod, sizes)) + self.obs_timestep_number

    def get_obs_move_feats_size(self) -> int:
        return self._features.shape("moves")[1]

    def get_obs_enemy_feats_size(self) -> tuple[int, int]:
        return self._features.shape("enemies")

    def get_obs_ally_feats_size(self) -> tuple[int, int]:
        return self._features.shape("allies")

    def get_obs_own_feats_size(self) -> int:
        """SMAC counts the time among an agent's own features, and SMACv2 does not."""
        return self._features.shape("self")[1] + (self.obs_timestep_number and not self._is_smacv2)

    def get_obs_feature_names(self) -> list[str]:
        """Returns SMACv2's name for each column of agent 0's observation."""
        options = self._env.spec.options
        if (options["observation"], options["order"]) != ("smac", "fixed"):
            raise UnsupportedError("SMACv2's names do not fit another `observation` or `order`")
        return names.observation_names(self, self._env.spec)

    def get_state_feature_names(self) -> list[str]:
        """Returns SMACv2's name for each column of the state."""
        return names.state_names(self, self._env.spec)

    def get_state(self) -> Array:
        if self.obs_instead_of_state:
            return np.concatenate(self.get_obs())
        parts = self.get_state_dict().values()
        return np.concatenate([np.ravel(part) for part in parts], dtype=np.float32)

    def get_state_dict(self) -> dict[str, Any]:
        """Returns the state's parts. Those of the two sides have a row for each unit."""
        served = self._current().state
        assert served is not None
        state: dict[str, Any] = split(served[0].astype(float), self._env.spec.state_parts[:2])
        if self.state_last_action:
            state["last_action"] = self.last_action
        if self.state_timestep_number:
            state["timestep"] = self._time_gone
        return state

    def get_state_size(self) -> int:
        if self.obs_instead_of_state:
            return self.n_agents * self.get_obs_size()
        left_out = 0 if self.state_last_action else self.n_agents * self.n_actions
        return self._env.spec.state_size - left_out + self.state_timestep_number

    def get_ally_num_attributes(self) -> int:
        return len(self.ally_state_attr_names)

    def get_enemy_num_attributes(self) -> int:
        return len(self.enemy_state_attr_names)

    def get_avail_actions(self) -> list[list[int]]:
        return [self.get_avail_agent_actions(agent) for agent in range(self.n_agents)]

    def get_avail_agent_actions(self, agent_id: int) -> list[int]:
        if self.heuristic_ai and self._masks_by_reach:
            return self._mask_by_reach(agent_id)
        return self._served_mask(agent_id)

    def get_true_avail_agent_actions(self, agent_id: int) -> list[int]:
        """Returns the mask without the targets that are out of reach, whatever `action_mask` is."""
        if self._env.spec.options["action_mask"]:
            return self._served_mask(agent_id)
        if self._env.spec.options["order"] != "fixed":
            raise UnsupportedError("without `action_mask`, the true mask needs order='fixed'")
        return self._mask_by_reach(agent_id)

    def get_can_shoot(self, agent_id: int, t_unit: Unit) -> bool:
        """Says whether a unit is within an agent's reach."""
        return self.agents[agent_id].distance_to(t_unit) <= self.unit_shoot_range(agent_id)

    def get_total_actions(self) -> int:
        return self.n_actions

    def get_unit_by_id(self, a_id: int) -> Unit:
        self._current()
        return self.agents[a_id]

    def get_unit_types(self) -> list[int]:
        """Returns the game's id of each agent's type, and then of each enemy's."""
        self._current()
        return [unit.unit_type for unit in (*self.agents.values(), *self.enemies.values())]

    def get_unit_type_id(self, unit: Unit, ally: bool) -> int:
        """Returns the place of a unit's type among the type bits."""
        return self._teams.one_hot(0 if ally else 1).index(unit.name) if self.unit_type_bits else 0

    def get_visibility_matrix(self) -> Array:
        """Marks whom each agent sees, as [agents, agents + enemies]. None sees itself.

        As in SMACv2, two allies see each other if the one that comes first sees the other.
        """
        self._current()
        units = [*self.agents.values(), *self.enemies.values()]
        visible = np.zeros((self.n_agents, len(units)), bool)
        for agent, unit in self.agents.items():
            for place, other in enumerate(units):
                if unit.health and other.health and place != agent:
                    sight = self.unit_sight_range(min(agent, place))
                    visible[agent, place] = unit.distance_to(other) < sight
        return visible

    def unit_sight_range(self, agent_id: int) -> float:
        return self.agents[agent_id].figures.sight if self._has_unit_ranges else SMAC_SIGHT

    def unit_shoot_range(self, agent_id: int) -> float:
        return self.agents[agent_id].figures.reach if self._has_unit_ranges else SMAC_REACH

    def unit_max_cooldown(self, unit: Unit) -> float:
        return unit.figures.cooldown_divisor

    def unit_max_shield(self, unit: Unit) -> float:
        return unit.shield_max

    @staticmethod
    def distance(x1: float, y1: float, x2: float, y2: float) -> float:
        return math.hypot(x2 - x1, y2 - y1)

    def get_cap_size(self) -> int:
        return self.unit_type_bits

    def get_capabilities(self) -> Array:
        """Returns each agent's type as a one-hot, all in one row."""
        agents = range(self.n_agents)
        return np.concatenate([self.get_capabilities_agent(agent) for agent in agents])

    def get_capabilities_agent(self, agent_id: int) -> Array:
        """Returns an agent's type as a one-hot."""
        unit = self.get_unit_by_id(agent_id)
        return np.array([unit.name == name for name in self._teams.one_hot(0)], np.float32)

    def get_env_info(self) -> dict[str, Any]:
        info = super().get_env_info()
        if self._teams.weights:
            info["cap_shape"] = self.get_cap_size()
        info["agent_features"] = self.ally_state_attr_names
        info["enemy_features"] = self.enemy_state_attr_names
        return info

    def get_stats(self) -> dict[str, float]:
        return {
            "battles_won": self.battles_won,
            "battles_game": self.battles_game,
            "battles_draw": self.timeouts,
            "win_rate": self.battles_won / max(self.battles_game, 1),
            "timeouts": self.timeouts,
            "restarts": self.force_restarts,
        }

    def seed(self) -> int:
        return self._env.seed

    def render(self, mode: str = "rgb_array") -> Array:
        """Returns an RGB array, whatever the mode."""
        return self._env.render()

    def save_replay(self) -> Path:
        """Saves the real game's recording in `replay_dir` on this machine."""
        data = self._env.replay()
        now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d-%H-%M-%S-%f")
        path = Path(self.replay_dir, f"{self.replay_prefix or self.map_name}_{now}.SC2Replay")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    def close(self) -> None:
        self._client.close()

    @property
    def _time_gone(self) -> float:
        return self._episode_steps / self.episode_limit

    @property
    def _has_unit_ranges(self) -> bool:
        return bool(self._env.spec.options["use_unit_ranges"])

    def _served_mask(self, agent: int) -> list[int]:
        step = self._current()
        # After a time-out, trainers bootstrap from what the agents could have done next.
        served = step.final_action_mask if step.ended[0] else step.action_mask
        assert served is not None
        mask: list[int] = served[0, agent].astype(int).tolist()
        return mask

    def _mask_by_reach(self, agent: int) -> list[int]:
        mask = self._served_mask(agent)
        targets = self.agents if self.agents[agent].figures.healing else self.enemies
        for place, other in targets.items():
            if not self.get_can_shoot(agent, other):
                mask[FIRST_ATTACK + place] = 0
        return mask

    def _describe_map(self, race: str) -> None:
        """Sets the attributes that follow from the teams. SMACv2's scenarios begin with a race."""
        spec = self._env.spec
        if not spec.num_choices:
            raise InvalidArgumentError("StarCraft2Env needs discrete actions")
        self._teams = teams = Teams.of(spec.options)
        self.n_agents, self.n_enemies = teams.sizes
        self.n_actions, self.episode_limit = spec.num_choices, spec.max_episode_steps
        self._is_smacv2 = race in RACES
        kind = _MAP_TYPES.get(tuple(teams.possible_types(0)), "custom")
        self.map_type = f"{race}_gen" if self._is_smacv2 else kind
        self.unit_type_bits = len(teams.one_hot(0))
        self.shield_bits_ally = int(teams.has_shields(0))
        self.shield_bits_enemy = int(teams.has_shields(1))
        types = [f"type_{bit}" for bit in range(self.unit_type_bits)]
        self.ally_state_attr_names = ["health", "energy/cooldown", "rel_x", "rel_y"]
        self.ally_state_attr_names += ["shield"] * self.shield_bits_ally + types
        self.enemy_state_attr_names = ["health", "rel_x", "rel_y"]
        self.enemy_state_attr_names += ["shield"] * self.shield_bits_enemy + types
        self._features = Features(self, spec)

    def _heuristic_actions(self, given: Any) -> Array:
        """Writes the heuristic's choices over the given actions, and returns those to play."""
        masks = self.get_avail_actions()
        chosen = [
            self._heuristic.action(agent, self.agents, self.enemies, mask)
            for agent, mask in enumerate(masks)
        ]
        if isinstance(given, MutableSequence) or hasattr(given, "tolist"):
            for agent, action in enumerate(chosen):
                given[agent] = action
        played = [
            within_reach(action, agent, self.agents, self.enemies, self.unit_shoot_range(agent))
            for agent, action in enumerate(chosen)
        ]
        return np.array(played)

    def _report_crash(self) -> tuple[float, bool, dict[str, Any]]:
        """Reports a time-out at the last valid step, so that a trainer bootstraps from it.

        Trainers catch no errors, and one with parallel runners would hang on one.
        """
        warnings.warn(
            "the game crashed: this episode is reported as a time-out, with `lost` in its info",
            RuntimeWarning,
            stacklevel=3,
        )
        self.full_restart()
        return 0.0, True, self._info(won=False) | {"episode_limit": True, "lost": True}

    def _info(self, won: bool) -> dict[str, Any]:
        return {
            "battle_won": won,
            "dead_allies": sum(not unit.health for unit in self.agents.values()),
            "dead_enemies": sum(not unit.health for unit in self.enemies.values()),
        }

    def _reward(self, step: Step, allies_before: Units, enemies_before: Units) -> float:
        """Returns SMAC's reward. SMAC scales the sparse one too, by the dense one's total."""
        scale = self.reward_scale_rate / self.max_reward if self.reward_scale else 1.0
        if self.reward_sparse:
            return scale * self._outcome(step)
        if self.has_default_pay:
            return scale * float(step.reward[0, 0]) * (self.max_reward / _SERVED_TOTAL)
        return scale * rewards.dense_reward(
            self,
            ours=rewards.losses(self, allies_before, self.agents),
            theirs=rewards.losses(self, enemies_before, self.enemies),
            outcome=self._outcome(step),
            pay_regeneration=self._env.spec.options["pay_regeneration"],
        )

    def _outcome(self, step: Step) -> int:
        """Returns 1 for a win, -1 for a defeat, and otherwise 0."""
        if step.info["won"][0]:
            return 1
        # SMAC calls it a draw if nobody is left, except on its maps with medivacs.
        nobody_left = not any(
            unit.health for unit in (*self.agents.values(), *self.enemies.values())
        )
        is_draw = nobody_left and self.map_type not in ("MMM", "terran_gen")
        return -1 if step.terminated[0] and not is_draw else 0

    def _make_current(self, step: Step) -> None:
        self._step = step
        allies, enemies = read_sides(self._env.spec, step.state)
        self.agents = read_units(allies, ALLY, 1, self.agents)
        self.enemies = read_units(enemies, ENEMY, 1 + self.n_agents, self.enemies)
        self.death_tracker_ally = np.logical_not(allies.alive[0]).astype(float)
        self.death_tracker_enemy = np.logical_not(enemies.alive[0]).astype(float)

    def _current(self) -> Step:
        if self._step is None:
            raise PreconditionError("no episode has started: call reset()")
        return self._step
