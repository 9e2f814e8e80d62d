"""Holds what the learner's commands share."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import coplay
from coplay.errors import InvalidArgumentError

if TYPE_CHECKING:
    from coplay_learner.config.schema import RunConfig

_CODE_KEY = re.compile(r"env\.(module|gymnasium)|(.+\.)?algorithm\.(name|encoder)|.+\.player")
_CHANGEABLE = ("env", "tasks", "eval", "seed", "device", "threads", "teams")
_TRAINING_ONLY = ("env.num_envs", "env.batches", "env.schedule", "eval.every")

RunArgument = Annotated[
    Path, typer.Argument(metavar="RUN", help="A run folder, or pretrained:battles.")
]
CheckpointOption = Annotated[
    str, typer.Option(metavar="best|latest|STEPS", help="Which of the kept policies to take.")
]
MetricsPortOption = Annotated[
    int | None, typer.Option(min=0, max=65535, help="For Prometheus. 0 takes a free port.")
]
MetricsHostOption = Annotated[str, typer.Option(help="Where that port listens.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a config key. May be repeated."),
]


def named_code(changes: dict[str, Any]) -> list[str]:
    """Lists the outside code that the user has named with `--set`, and so allowed to import."""
    return [str(value) for key, value in changes.items() if _CODE_KEY.fullmatch(key)]


def check_changes_for_playing(changes: dict[str, Any], config: "RunConfig") -> None:
    """Refuses a `--set` that only training could follow."""
    for key, value in changes.items():
        # Naming the run's own algorithm or encoder only allows its import.
        if (
            _CODE_KEY.fullmatch(key)
            and config.algorithm.get(key.removeprefix("algorithm.")) == value
        ):
            continue
        require_changeable(key, _CHANGEABLE, "evaluation")
        if key.startswith(_TRAINING_ONLY) and value != {}:
            raise InvalidArgumentError(f"{key} has an effect only in training")


def require_changeable(key: str, changeable: tuple[str, ...], command: str) -> None:
    """Refuses the key of a `--set` unless it is one of `changeable`, or within one of those."""
    if key.partition(".")[0] not in changeable:
        raise InvalidArgumentError(f"{command} cannot change {key!r}, only {', '.join(changeable)}")


def connect(
    config: "RunConfig", servers: list[str] | None, credentials: Path | None, timeout: float
) -> "coplay.Client":
    """Waits for the servers or, given none, starts a private one with what the config needs."""
    if servers:
        return coplay.connect(servers, credentials=credentials, timeout=timeout, wait=timeout)
    return coplay.connect(timeout=timeout, **config.hosted)
