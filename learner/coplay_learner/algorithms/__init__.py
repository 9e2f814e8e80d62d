"""The algorithms. A new one is a module here, a line in `ALGORITHMS`, and a preset."""

import inspect
from typing import Any

from coplay import plugins
from coplay.errors import InvalidArgumentError
from coplay.hints import brief, suggest
from coplay.validation import Options
from coplay_learner.algorithms.base import Algorithm
from coplay_learner.algorithms.decomposed import DecomposedActorCritic
from coplay_learner.algorithms.decomposed_total import DecomposedTotal
from coplay_learner.algorithms.grouped_ppo import GroupedPPO
from coplay_learner.algorithms.iddpg import IDDPG
from coplay_learner.algorithms.ige import IGE
from coplay_learner.algorithms.maddpg import MADDPG
from coplay_learner.algorithms.ppo import IPPO, PPO
from coplay_learner.algorithms.pymarl import PyMARL
from coplay_learner.algorithms.qmix import QMIX, VDN

ALGORITHMS: dict[str, type[Algorithm[Any]]] = {
    "ppo": PPO,
    "ippo": IPPO,
    "grouped-ppo": GroupedPPO,
    "decomposed": DecomposedActorCritic,
    "decomposed-total": DecomposedTotal,
    "vdn": VDN,
    "qmix": QMIX,
    "ige": IGE,
    "maddpg": MADDPG,
    "iddpg": IDDPG,
}


def is_outside(name: object) -> bool:
    """Returns whether an algorithm's name is a user's "package.module:Class"."""
    return isinstance(name, str) and ":" in name


def find(name: Any) -> type[Algorithm[Any]]:
    """Returns the algorithm of that name. One from outside Coplay is imported."""
    if not is_outside(name):
        if name == "pymarl":  # It only plays, so `ALGORITHMS` does not offer it.
            return PyMARL
        if name == "mappo":
            raise InvalidArgumentError("unknown algorithm 'mappo': MAPPO is named 'ppo'")
        if not isinstance(name, str) or name not in ALGORITHMS:
            raise InvalidArgumentError(
                f"unknown algorithm {brief(name)}: {suggest(str(name), ALGORITHMS)} "
                "(one of your own is named 'package.module:Class')"
            )
        return ALGORITHMS[name]
    kind = plugins.load(name)
    if not (inspect.isclass(kind) and issubclass(kind, Algorithm)):
        raise InvalidArgumentError(f"{name} is no subclass of coplay_learner.Algorithm")
    missing = sorted(kind.__abstractmethods__)
    if missing:
        raise InvalidArgumentError(f"{name} lacks the methods {', '.join(missing)}")
    if not issubclass(kind.options_type, Options):
        raise InvalidArgumentError(f"{name} needs a coplay_learner.Options as its options_type")
    return kind
