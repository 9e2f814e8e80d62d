"""Carries units from the engine into one side's perspective on a battle, and its orders back.

A `listing` is [B, U]: the engine's index of each unit in the perspective. `flips` says whether the
perspective mirrors the map's x, and whether its y.
"""

from typing import Any

from coplay.battles.units import MAP_SIZE
from coplay.tensors import Array
from coplay_server.envs.kernels import inlined, kernel


@inlined
def _flip(point: Any, flips: tuple[bool, bool]) -> None:
    if flips[0]:
        point.x = MAP_SIZE - point.x
    if flips[1]:
        point.y = MAP_SIZE - point.y


@kernel
def show_units(
    rows: Array,
    listing: Array,
    flips: tuple[bool, bool],
    units: Array,
    types: Array,
    shown_units: Array,
    shown_types: Array,
) -> None:
    """Copies the engine's units and types into the perspective."""
    for row in rows:
        for place in range(units.shape[1]):
            index = listing[row, place]
            shown_units[row, place], shown_types[row, place] = units[row, index], types[row, index]
            _flip(shown_units[row, place], flips)


@kernel
def pass_orders(
    rows: Array, listing: Array, flips: tuple[bool, bool], agents: int, given: Array, orders: Array
) -> None:
    """Copies the ORDERs that were `given` to the perspective's first `agents` into the engine's."""
    for row in rows:
        for agent in range(agents):
            index = listing[row, agent]
            orders[row, index] = given[row, agent]
            orders[row, index].target = listing[row, given[row, agent].target]
            _flip(orders[row, index], flips)
