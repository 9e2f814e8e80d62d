"""`coplay import`. Torch loads only once the command runs."""

import enum
import shlex
from pathlib import Path
from typing import Annotated

import typer

from coplay.cli.common import CredentialsOption, ServersOption, TimeoutOption, needs_extra
from coplay_learner.cli.shared import connect, require_changeable, set_option

_CHANGEABLE = ("env", "eval", "seed", "device", "threads")


class Source(enum.StrEnum):
    """Names the trainers whose agents can be imported."""

    PYMARL = "pymarl"


def import_agent(
    source: Annotated[
        Source, typer.Argument(metavar="pymarl", help="The trainer that the agent comes from.")
    ],
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            help="The agent's weights: PyMARL's agent.th, or the rnn_net_params.pkl of "
            "MARL-Algorithms.",
        ),
    ],
    env: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="The environment for the map that it was trained on, such as battle-3m or sc2-3m.",
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="RUN", help="The run folder to make. It must hold no files.")
    ],
    last_action: Annotated[
        bool | None,
        typer.Option(
            "--last-action/--no-last-action",
            help="Whether the agent sees its last action. This is needed only if the shapes of "
            "its weights do not tell.",
        ),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        set_option(
            "Set a key of the new run's config under env or eval, or its seed, device or threads."
        ),
    ] = None,
    servers: ServersOption = None,
    credentials: CredentialsOption = None,
    timeout: TimeoutOption = 60.0,
) -> None:
    """Make a run of an agent from PyMARL.

    The run can be evaluated, watched, exported and entered in a tournament, but not trained
    further. No code in the file is run.
    """
    with needs_extra("learner"):
        from coplay_learner.config import sources
        from coplay_learner.config.schema import parse_config
        from coplay_learner.policies.importing import pymarl, weights
        from coplay_learner.store import folder
        from coplay_learner.training import terminal

    changes = sources.parse_assignments(assignments or [])
    for key in changes:
        require_changeable(key, _CHANGEABLE, "an import")
    # As in the other commands, a flag wins over a --set of the same key.
    flags = {"env.name": env, "algorithm.name": source.value}
    config = parse_config(sources.override({}, changes | flags))
    terminal.show_warnings()
    with connect(config, servers, credentials, timeout) as client:
        run = folder.RunFolder(out)
        agent = pymarl.import_run(file, config, run, client, last_action=last_action)

    if agent.spec.unavailable:
        terminal.console.print(f"warning: {env} cannot be played here: {agent.spec.unavailable}")
    print(f"Imported an agent for {env}: {out}")
    print(f"  inputs: {weights.describe_inputs(agent.options)}")
    print(f"  hidden units: {agent.options.rnn_hidden_dim}")
    print(f"To play it: {shlex.join(['coplay', 'eval', str(out)])}")
