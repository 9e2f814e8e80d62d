"""The arguments of SMAC's and SMACv2's classes, and the battle that they stand for."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from coplay.battles import capabilities
from coplay.battles.teams import RACES
from coplay.errors import InvalidArgumentError
from coplay.hints import brief, suggest

_FIXED = {
    "step_mul": 8,
    "move_amount": 2,
    "difficulty": "7",
    "game_version": None,
    "obs_starcraft": True,
    "fully_observable": False,
    "conic_fov": False,
    "min_attack_range": 2,
}
"""Coplay supports these only at their defaults."""
_WITHOUT_EFFECT = (
    "debug",
    "window_size_x",
    "window_size_y",
    "num_fov_actions",
    "kill_unit_step_mul",
)
_PASSED_ON = ("obs_own_pos", "use_unit_ranges", "prob_obs_enemy", "action_mask")
"""These arguments of SMACv2 are options of the battles."""


@dataclass(kw_only=True, eq=False, repr=False)
class Switches:
    """The arguments that change what the class shows and pays, with SMAC's defaults."""

    continuing_episode: bool = False
    """Whether a time-out has `episode_limit` in its info, so that a trainer bootstraps from it."""
    obs_all_health: bool = True
    """Whether an agent observes the health and shields of the units that it sees."""
    obs_own_health: bool = True
    """Whether an agent observes its own health and shields. `obs_all_health` implies it."""
    obs_last_action: bool = False
    """Whether an agent observes the last action of each ally that it sees."""
    obs_pathing_grid: bool = False
    """Whether an agent observes which of 8 cells around it can be walked on."""
    obs_terrain_height: bool = False
    """Whether an agent observes the height of its own cell, and of 8 around it."""
    obs_instead_of_state: bool = False
    """Whether the state is all the agents' observations, side by side."""
    obs_timestep_number: bool = False
    """Whether an observation ends with the share of the step limit that has passed."""
    state_last_action: bool = True
    """Whether the state has each agent's last action, as a one-hot."""
    state_timestep_number: bool = False
    """Whether the state ends with the share of the step limit that has passed."""
    reward_sparse: bool = False
    """Whether the only rewards are 1 for a win and -1 for a defeat, before scaling."""
    reward_only_positive: bool = True
    """Whether the allies' own losses are left out of the reward."""
    reward_death_value: float = 10
    """The reward for killing an enemy, in points of health."""
    reward_win: float = 200
    """The reward for a win, in points of health."""
    reward_defeat: float = 0
    """The reward for a defeat, in points of health. A penalty is negative."""
    reward_negative_scale: float = 0.5
    """The weight of the allies' own losses, if `reward_only_positive` is false."""
    reward_scale: bool = True
    """Whether rewards are scaled, so that a win's dense rewards sum to `reward_scale_rate`."""
    reward_scale_rate: float = 20
    """What the dense rewards of a won episode sum to, with `reward_scale`."""
    heuristic_ai: bool = False
    """Whether SMAC's heuristic, which attacks the nearest enemy, replaces the given actions."""
    heuristic_rest: bool = False
    """Whether the heuristic keeps to the action mask, and so reports a move to a far target."""
    replay_dir: str = ""
    """The folder in which `save_replay` writes. By default, the current one."""
    replay_prefix: str = ""
    """The start of a replay's file name. By default, the map's name."""

    def __post_init__(self) -> None:
        self.obs_own_health = self.obs_own_health or self.obs_all_health

    @property
    def has_default_pay(self) -> bool:
        """Whether the dense reward is the one that the battle itself pays."""
        names = ("reward_only_positive", "reward_death_value", "reward_win", "reward_defeat")
        return all(getattr(self, name) == getattr(Switches, name) for name in names)


def read_switches(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings that are `Switches`, and refuses any that cannot be honoured."""
    switches = [field.name for field in dataclasses.fields(Switches)]
    known = [*switches, *_FIXED, *_WITHOUT_EFFECT, *_PASSED_ON]
    for key, value in settings.items():
        if key not in known:
            raise InvalidArgumentError(f"unknown argument {brief(key)}: {suggest(key, known)}")
        if key in _FIXED and value != _FIXED[key] and str(value) != _FIXED[key]:
            raise InvalidArgumentError(
                f"{key} is {brief(value)}, but Coplay supports only SMAC's default, {_FIXED[key]!r}"
            )
    return {key: settings[key] for key in switches if key in settings}


def check_options(options: Mapping[str, Any], switches: Switches) -> None:
    """Refuses the battle's options under which SMAC's class would drop or misread something."""
    for key, value, reason in (
        ("opponent", "agents", "plays one side"),
        ("observation", "entities", "has SMAC's state"),
        ("reward", "local", "pays the team one reward"),
    ):
        if options.get(key) == value:
            raise InvalidArgumentError(
                f"SMAC's class {reason}: for {key}={value!r}, use coplay.parallel_env"
            )
    reward = options.get("reward", "smac")
    if reward != "smac" and (switches.reward_sparse or not switches.has_default_pay):
        raise InvalidArgumentError(
            f"SMAC's reward switches would replace reward={brief(reward)}: give one or the other"
        )
    if options.get("order") == "nearest" and (switches.heuristic_ai or switches.obs_last_action):
        raise InvalidArgumentError("heuristic_ai and obs_last_action need order='fixed'")


def battle_of(
    map_name: str, config: Mapping[str, Any] | None, settings: Mapping[str, Any]
) -> tuple[str, dict[str, Any]]:
    """Returns the scenario for a map, and the options that make it behave as the original."""
    if config or map_name in capabilities.SMACV2_MAPS:
        scenario, options = capabilities.scenario_of(map_name, config or {})
    else:
        # SMAC pays for the enemies' regeneration, and SMACv2 does not.
        is_smacv2 = map_name.startswith(tuple(RACES))
        scenario, options = map_name, {"pay_regeneration": not is_smacv2}
    options |= {key: settings[key] for key in _PASSED_ON if key in settings}
    if settings.get("heuristic_ai"):
        # SMAC's heuristic attacks at any distance, and may walk into a wall.
        options |= {"action_mask": False, "illegal_actions": "stop"}
    return scenario, options
