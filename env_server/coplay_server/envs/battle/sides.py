"""Chooses the rules of one team, by what its agents observe."""

from collections.abc import Mapping

from coplay.tensors import Array
from coplay_server.envs.base import Slot
from coplay_server.envs.battle.entities.side import EntitySide
from coplay_server.envs.battle.options import BattleOptions
from coplay_server.envs.battle.side import Side


def side_slots(options: BattleOptions) -> dict[str, Slot]:
    """Declares the arrays that `make_side` needs in its `memory`."""
    return (EntitySide if options.observation == "entities" else Side).slots(options)


def make_side(
    options: BattleOptions, memory: Mapping[str, Array], walkable: Array, *, stock: bool
) -> Side:
    """Returns the allies' rules. `stock` says whether the enemies are the game's own units."""
    if options.observation == "entities":
        return EntitySide(options, memory, walkable, stock=stock)
    return Side(options, memory, walkable)
