"""What a server offers. A new built-in environment is a module here, and a line below."""

import dataclasses
import re
from collections.abc import Iterable
from importlib import metadata

from coplay import plugins
from coplay.errors import InvalidArgumentError
from coplay.hints import brief
from coplay_server.envs.base import Entry
from coplay_server.envs.battle.scenarios import SCENARIOS, describe
from coplay_server.envs.battle.simulated import SimulatedBattle
from coplay_server.envs.hosted.code import Kind, Source
from coplay_server.envs.hosted.environment import host
from coplay_server.envs.public_goods import PublicGoods
from coplay_server.envs.pursuit.environment import Pursuit
from coplay_server.envs.sc2.environment import RealBattle

ENVIRONMENTS = {
    "public-goods": Entry(PublicGoods, "Keep your stake, or pay it into a pot that is shared."),
    "pursuit-3v1": Entry(Pursuit, "Three predators catch one prey."),
    "pursuit-3v2": Entry(Pursuit, "Three predators catch two prey.", {"num_prey": 2}),
    "pursuit-4v2": Entry(
        Pursuit,
        "Four predators catch two prey, and each catch takes two at once.",
        {"num_predators": 4, "num_prey": 2, "captors": 2},
    ),
    **{
        f"battle-{name}": Entry(SimulatedBattle, f"{describe(options)}, simulated.", options)
        for name, options in SCENARIOS.items()
    },
    **{
        f"sc2-{name}": Entry(RealBattle, f"{describe(options)}, in StarCraft II.", options)
        for name, options in SCENARIOS.items()
    },
}


def catalog(
    pettingzoo: Iterable[str],
    gymnasium: Iterable[str],
    programs: Iterable[str],
    seconds: float,
    *,
    trusted: bool,
) -> dict[str, Entry]:
    """Returns the built-in environments, the plug-ins, and each NAME=SOURCE to host."""
    found = dict(ENVIRONMENTS)

    def check_free(name: str) -> None:
        if name in found:
            raise InvalidArgumentError(f"there is an environment {name!r} already: rename one")

    for point in metadata.entry_points(group="coplay.environments"):
        code_digest = plugins.digest(point.module)
        entry = point.load()
        if not isinstance(entry, Entry):
            raise InvalidArgumentError(f"the entry point {point.value} is no coplay_server Entry")
        check_free(point.name)
        found[point.name] = dataclasses.replace(entry, code_digest=code_digest)
    flags: list[tuple[Kind, str, str, Iterable[str]]] = [
        ("pettingzoo", "MODULE", r"\S+", pettingzoo),
        ("gymnasium", "ID", r"\S+", gymnasium),
        ("program", "COMMAND", r"\s*\S.*", programs),
    ]
    for kind, noun, pattern, assignments in flags:
        for assignment in assignments:
            parts = re.fullmatch(rf"([^=\s]+)=({pattern})", assignment, re.DOTALL)
            if not parts:
                raise InvalidArgumentError(f"--{kind} needs NAME={noun}, not {brief(assignment)}")
            check_free(parts[1])
            found[parts[1]] = host(Source(parts[2], kind), seconds, trusted=trusted)
    return found
