"""Draws the pursuit game, and says what is where in that picture."""

from typing import NamedTuple

import numpy as np
from PIL.Image import Image

from coplay.tensors import Array
from coplay.v1.service_pb2 import Figure
from coplay_server.envs.canvas import Canvas, Key, View

_COLOURS = {
    "predator": (214, 69, 65),
    "prey": (46, 150, 96),
    "caught": (236, 186, 62),
    "obstacle": (92, 97, 108),
}


class Scene(NamedTuple):
    """One copy. Its arrays have a row for each predator, each prey and each obstacle, in turn."""

    predators: int
    prey: int
    places: Array
    radii: Array
    present: Array
    capture_radius: float

    def view(self) -> View:
        reach = max(1.25, float(np.abs(self.places).max()) + 0.2)
        return View(reach, [Key(*entry) for entry in _COLOURS.items()])

    def labels(self) -> list[tuple[str, int]]:
        """Returns each body's kind, and its number among those of that kind."""
        obstacles = len(self.places) - self.predators - self.prey
        counts = {"predator": self.predators, "prey": self.prey, "obstacle": obstacles}
        return [(kind, number) for kind, count in counts.items() for number in range(count)]


def draw(scene: Scene, steps: int, size: int) -> Image:
    """Draws red predators in their capture radius, and green prey that are gold once caught."""
    canvas = Canvas(size, scene.view())
    for x, y in scene.places[: scene.predators]:
        canvas.disc(x, y, scene.capture_radius, (*_COLOURS["predator"], 45))
    for body, (kind, number) in reversed(list(enumerate(scene.labels()))):
        (x, y), radius = scene.places[body], scene.radii[body]
        canvas.disc(x, y, radius, _COLOURS[kind if scene.present[body] else "caught"])
        canvas.letter(x, y, 1.4 * min(radius, scene.radii[0]), str(number))
    caught = np.count_nonzero(~scene.present)
    return canvas.finish(f"step {steps}, caught {caught} of {scene.prey}")


def figures(scene: Scene) -> list[Figure]:
    """Returns a figure for each body."""
    view, radii = scene.view(), scene.radii * scene.present
    return [
        view.figure(f"{kind}_{number}", x, y, radius)
        for (kind, number), (x, y), radius in zip(scene.labels(), scene.places, radii, strict=True)
    ]
