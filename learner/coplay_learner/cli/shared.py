"""Holds what the learner's commands share."""

import contextlib
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import coplay
from coplay.errors import InvalidArgumentError, NotFoundError
from coplay_learner.config.sources import permission

if TYPE_CHECKING:
    from coplay_learner.config.schema import RunConfig

_CODE_KEY = re.compile(
    r"env\.(module|gymnasium|program)|(.+\.)?algorithm\.(name|encoder)|.+\.player"
)
_CHANGEABLE = ("env", "tasks", "eval", "seed", "device", "threads", "teams")
_TRAINING_ONLY = ("env.num_envs", "env.batches", "env.schedule", "eval.every")


def set_option(effect: str) -> Any:
    """Returns the flag `--set`, whose help starts with its effect on one command."""
    syntax = "VALUE is TOML, or else plain text. May be repeated."
    return typer.Option("--set", metavar="KEY=VALUE", help=f"{effect} {syntax}")


RunArgument = Annotated[
    Path,
    typer.Argument(
        metavar="RUN",
        help="A run's folder, or pretrained:battles for the policy that comes with Coplay.",
    ),
]
CheckpointOption = Annotated[
    str,
    typer.Option(
        metavar="best|latest|STEPS",
        help="Which of the run's kept policies to use: that of its best evaluation, its "
        "latest, or the one kept after that many steps.",
    ),
]
MetricsPortOption = Annotated[
    int | None,
    typer.Option(
        min=0,
        max=65535,
        metavar="PORT",
        help="Serve Prometheus metrics on this port. 0 takes a free one.",
    ),
]
MetricsHostOption = Annotated[
    str, typer.Option(metavar="HOST", help="The address on which --metrics-port listens.")
]
SetOption = Annotated[
    list[str] | None,
    set_option(
        "Change a key of the run's config under env, tasks, eval or teams, or its seed, "
        "device or threads. It also names any code from outside Coplay that the run "
        "needs."
    ),
]
"""The flag `--set` of the commands that play a stored run."""


def named_code(changes: dict[str, Any]) -> list[str]:
    """Lists the outside code that the user has named with `--set`, and so allowed to run."""
    return [
        permission(key, str(value)) for key, value in changes.items() if _CODE_KEY.fullmatch(key)
    ]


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


def connect_to_play(
    config: "RunConfig",
    changes: dict[str, Any],
    servers: list[str] | None,
    credentials: Path | None,
    timeout: float,
) -> "coplay.Client":
    """Connects for a stored run, and explains if a private server lacks the run's game."""
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(connect(config, servers, credentials, timeout))
        if not servers and not changes.keys() & {"env.name", "tasks", "eval.tasks"}:
            _require_environments(config, client)
        stack.pop_all()
    return client


def _require_environments(config: "RunConfig", private: "coplay.Client") -> None:
    own = config.env.name
    names = [task.env.get("name", own) for task in (*config.tasks, *config.eval.tasks)]
    for name in dict.fromkeys(names if config.tasks else [own, *names]):
        if name == own and config.env.hosting_keys:
            continue
        try:
            with contextlib.suppress(InvalidArgumentError):  # It is there, and needs options.
                private.describe(name)
        except NotFoundError:
            raise NotFoundError(
                f"this run needs the server that it trained on, or another that has {name!r}: add "
                "--server HOST:PORT. Or, to host that game here, name it with --set and "
                "env.program, env.module or env.gymnasium"
            ) from None
