"""SMACv2's name for each column of an observation and of the state."""

from collections.abc import Iterable, Sequence

from coplay.battles.teams import Teams
from coplay.errors import UnsupportedError
from coplay.smac.settings import Switches
from coplay.specs import Spec

_PLACE = ("relative_x", "relative_y")


def observation_names(switches: Switches, spec: Spec) -> list[str]:
    """Names an observation's columns. The allies have the numbers that they have for agent 0."""
    teams = Teams.of(spec.options)
    ours, theirs = (["health"] + ["shield"] * teams.has_shields(side) for side in (0, 1))
    names = [f"move_action_{way}" for way in ("north", "south", "east", "west")]
    names += [f"pathing_grid_{cell}" for cell in range(8)] * switches.obs_pathing_grid
    names += [f"terrain_height_{cell}" for cell in range(9)] * switches.obs_terrain_height
    for enemy in range(teams.sizes[1]):
        columns = ["shootable", "distance", *_PLACE, *theirs * switches.obs_all_health]
        names += _of_unit("enemy", enemy, columns, teams)
    for ally in range(1, spec.num_agents):
        columns = ["visible", "distance", *_PLACE, *ours * switches.obs_all_health]
        names += _of_unit("ally", ally, columns, teams)
        names += _last_actions([ally], spec) * switches.obs_last_action
    own = ours * switches.obs_own_health + ["pos_x", "pos_y"] * spec.options["obs_own_pos"]
    own += [f"unit_type_bit_{bit}" for bit in range(len(teams.one_hot(0)))]
    return names + [f"own_{name}" for name in own] + ["timestep"] * switches.obs_timestep_number


def state_names(switches: Switches, spec: Spec) -> list[str]:
    """Names the state's columns."""
    if switches.obs_instead_of_state:
        raise UnsupportedError("with obs_instead_of_state, use get_obs_feature_names")
    teams, names = Teams.of(spec.options), []
    for ally in range(spec.num_agents):
        columns = ["health", "cooldown", *_PLACE] + ["shield"] * teams.has_shields(0)
        names += _of_unit("ally", ally, columns, teams)
    for enemy in range(teams.sizes[1]):
        columns = ["health", *_PLACE] + ["shield"] * teams.has_shields(1)
        names += _of_unit("enemy", enemy, columns, teams)
    names += _last_actions(range(spec.num_agents), spec) * switches.state_last_action
    return names + ["timestep"] * switches.state_timestep_number


def _of_unit(side: str, place: int, columns: Sequence[str], teams: Teams) -> list[str]:
    bits = [f"{side}_unit_type_{place}_bit_{bit}" for bit in range(len(teams.one_hot(0)))]
    return [f"{side}_{column}_{place}" for column in columns] + bits


def _last_actions(allies: Iterable[int], spec: Spec) -> list[str]:
    actions = range(spec.num_choices)
    return [f"ally_last_action_{ally}_action_{action}" for ally in allies for action in actions]
