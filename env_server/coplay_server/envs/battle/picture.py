"""Draws a battle from above, and says what is where in that picture."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL.Image import Image

from coplay.battles.units import BEAMS, BURST, MAP_SIZE, MISSILE, UnitName, UnitType
from coplay.tensors import Array
from coplay.v1.service_pb2 import Figure, Gesture
from coplay_server.envs.battle.engine.weapons import BEAM_HALF_LENGTH, BURST_RADIUS
from coplay_server.envs.battle.side import Outlook
from coplay_server.envs.canvas import Canvas, Key, View

_SIDES = ((52, 108, 204), (214, 69, 65))
_GROUND, _HIGH_GROUND = (240, 236, 222), (204, 222, 184)
_CLIFF, _WALL = (196, 172, 128), (128, 126, 122)
_HEALTH, _SHIELD, _MISSING = (46, 160, 90), (90, 190, 235), (70, 70, 70)
_SPLASH, _NEUTRAL = (245, 150, 20), (90, 90, 96)
_MARKS = {
    "baneling": "b",
    "colossus": "C",
    "hydralisk": "H",
    "marauder": "M",
    "marine": "m",
    "medivac": "+",
    "spine_crawler": "X",
    "stalker": "S",
    "zealot": "Z",
    "zergling": "z",
}
_HIGHEST = 4
_LEAST_REACH = 9.5
"""The picture shows at least this many cells to each side of the map's centre."""
_MARK_HEIGHTS = {1: 1.3, 2: 1.15, 3: 0.95}
"""The letters on a unit are this many of its radii high, by their count, so that they fit on it."""
_NUMBERED_SIZE = 480
"""A picture of this many pixels has room for each unit's number."""


class Shot(NamedTuple):
    """A missile or a pair of beams that has yet to land, and where it is or came from."""

    attacker: int
    x: float
    y: float


class Scene(NamedTuple):
    names: Sequence[UnitName]
    labels: Sequence[str]
    """Each unit's own name, such as "zealot_2". It ends in the number that the picture shows."""
    types: Sequence[UnitType]
    allies: int
    units: Array
    struck: Array
    shots: Sequence[Shot]
    walkable: Array
    cliffs: Array
    heights: Sequence[str]

    def colour(self, unit: int) -> tuple[int, int, int]:
        return _SIDES[unit >= self.allies]

    @property
    def places(self) -> Array:
        """Each unit's x and y, from the map's centre."""
        return np.asarray(np.stack([self.units["x"], self.units["y"]], axis=1) - MAP_SIZE / 2)

    def view(self) -> View:
        farthest = np.abs(self.places[self.units["health"] > 0]).max(initial=0)
        return View(max(_LEAST_REACH, farthest + 1.5), _legend(self))


def draw(scene: Scene, steps: int, size: int) -> Image:
    """Draws blue allies and red enemies under their health bars, with the last step's attacks."""
    lives, places = scene.units["health"] > 0, scene.places
    canvas = Canvas(size, scene.view())
    _draw_ground(canvas, scene)
    for unit in np.flatnonzero(~lives).tolist():
        x, y = places[unit]
        canvas.disc(x, y, scene.types[unit].radius, (*scene.colour(unit), 45))
    _draw_attacks(canvas, scene, places)
    living = sorted(np.flatnonzero(lives).tolist(), key=lambda n: _is_high(scene.types[n]))
    for unit in living:
        (x, y), its = places[unit], scene.types[unit]
        canvas.disc(x, y, its.radius, (*scene.colour(unit), 170 if _is_high(its) else 255))
    for unit in living:
        _draw_vitals(canvas, scene, unit, places[unit])
    for unit in living:  # The letters come last, so that no neighbour's bar hides them.
        (x, y), its = places[unit], scene.types[unit]
        mark = _MARKS[scene.names[unit]]
        if size >= _NUMBERED_SIZE:
            mark += scene.labels[unit].rpartition("_")[2]
        canvas.letter(x, y, _MARK_HEIGHTS[min(len(mark), 3)] * its.radius, mark)
    _draw_missiles(canvas, scene)
    ours, theirs = lives[: scene.allies].sum(), lives[scene.allies :].sum()
    return canvas.finish(f"step {steps}: {ours} blue against {theirs} red")


def figures(scene: Scene, outlooks: Sequence[Outlook]) -> list[Figure]:
    """Returns a figure for each unit. The first units are agents, with an outlook each."""
    view, lives = scene.view(), scene.units["health"] > 0
    shown = [
        view.figure(label, x, y, its.radius * alive)
        for label, (x, y), its, alive in zip(
            scene.labels, scene.places, scene.types, lives, strict=True
        )
    ]
    for figure, its, outlook in zip(shown, scene.types, outlooks, strict=False):
        figure.sight = outlook.sight * view.scale
        for part, units in outlook.rows.items():
            figure.rows[part].indices.extend(units.tolist())
        verb = "heal" if its.healing else "attack"
        for target, (east, north) in zip(outlook.targets.tolist(), outlook.moves, strict=True):
            if target < 0:
                figure.choices.append(Gesture(dx=east, dy=-north))
            else:
                figure.choices.append(Gesture(target=target, verb=verb))
    return shown


def _draw_ground(canvas: Canvas, scene: Scene) -> None:
    canvas.box(-2 * MAP_SIZE, -2 * MAP_SIZE, 4 * MAP_SIZE, 4 * MAP_SIZE, _WALL)
    for x, y in np.argwhere(scene.walkable | scene.cliffs).tolist():
        share = int(scene.heights[MAP_SIZE - 1 - y][x]) / _HIGHEST
        red, green, blue = (
            round(low + share * (high - low))
            for low, high in zip(_GROUND, _HIGH_GROUND, strict=True)
        )
        shade = _CLIFF if scene.cliffs[x, y] else (red, green, blue)
        canvas.box(x - MAP_SIZE / 2, y - MAP_SIZE / 2, 1, 1, shade)


def _draw_attacks(canvas: Canvas, scene: Scene, places: Array) -> None:
    """Draws a line to each target of the last step, and the area of any splash."""
    for unit in np.flatnonzero(scene.struck >= 0).tolist():
        its, source, target = scene.types[unit], places[unit], places[scene.struck[unit]]
        canvas.line(source, target, 0.07, (*(_HEALTH if its.healing else scene.colour(unit)), 190))
        if its.delivery == BURST:
            canvas.disc(source[0], source[1], BURST_RADIUS, (*_SPLASH, 80))
        elif its.delivery == BEAMS:
            dx, dy = (target - source) / max(np.hypot(*(target - source)), 1e-6)
            across = BEAM_HALF_LENGTH * np.array([-dy, dx])
            canvas.line(target - across, target + across, 0.4, (*_SPLASH, 170))


def _draw_missiles(canvas: Canvas, scene: Scene) -> None:
    for shot in scene.shots:
        if scene.types[shot.attacker].delivery == MISSILE:
            x, y = shot.x - MAP_SIZE / 2, shot.y - MAP_SIZE / 2
            canvas.disc(x, y, 0.2, _MISSING)
            canvas.disc(x, y, 0.11, scene.colour(shot.attacker))


def _draw_vitals(canvas: Canvas, scene: Scene, unit: int, place: Array) -> None:
    (x, y), its, state = place, scene.types[unit], scene.units[unit]
    left, bottom, length = x - 0.9 * its.radius, y + 0.75 * its.radius, 1.8 * its.radius
    canvas.box(left, bottom, length, 0.13, _MISSING)
    canvas.box(left, bottom, length * min(state["health"] / its.max_health, 1), 0.13, _HEALTH)
    if its.max_shield and state["shield"]:
        shield = min(state["shield"] / its.max_shield, 1)
        canvas.box(left, bottom + 0.16, length * shield, 0.1, _SHIELD)


def _legend(scene: Scene) -> list[Key]:
    """Lists the types of this battle, and the other marks that it can have."""
    names = sorted(set(scene.names))
    keys = [Key(name.replace("_", " "), _NEUTRAL, _MARKS[name]) for name in names]
    deliveries = {its.delivery for its in scene.types}
    if MISSILE in deliveries:
        keys.append(Key("missile", _MISSING, scale=0.5))
    if deliveries & {BURST, BEAMS}:
        keys.append(Key("splash", _SPLASH))
    if not (scene.walkable | scene.cliffs).all():
        keys.append(Key("wall", _WALL, is_square=True))
    if scene.cliffs.any():
        keys.append(Key("cliff", _CLIFF, is_square=True))
    if any(row.strip("0") for row in scene.heights):
        keys.append(Key("high ground", _HIGH_GROUND, is_square=True))
    return keys


def _is_high(its: UnitType) -> bool:
    """Says whether other units can stand under one of this type."""
    return its.flies or its.climbs
