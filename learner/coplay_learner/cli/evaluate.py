"""`coplay eval`. Torch loads only once the command runs."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from coplay.cli.common import CredentialsOption, ServersOption, TimeoutOption, needs_extra
from coplay_learner.cli.shared import (
    CheckpointOption,
    RunArgument,
    SetOption,
    check_changes_for_playing,
    connect_to_play,
    named_code,
)


def evaluate(
    run: RunArgument,
    servers: ServersOption = None,
    checkpoint: CheckpointOption = "latest",
    episodes: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="The episodes to play, rounded up so that each copy plays as many. By default, "
            "the run's eval.episodes.",
        ),
    ] = None,
    gif: Annotated[
        Path | None,
        typer.Option(metavar="FILE.gif", help="Also draw a few episodes into this file."),
    ] = None,
    replay: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.SC2Replay",
            help="Also save the game's own recording of the first copy, as StarCraft II has.",
        ),
    ] = None,
    replacements: Annotated[
        list[str] | None,
        typer.Option(
            "--replace",
            metavar="AGENT=PLAYER",
            help="Give agents to a player that does not learn, while the policy plays the rest. "
            "AGENT is a name, or a pattern such as 'player_*'. PLAYER is an action's name "
            "or number, random, or a script. May be repeated, and the later one holds.",
        ),
    ] = None,
    assignments: SetOption = None,
    credentials: CredentialsOption = None,
    timeout: TimeoutOption = 60.0,
) -> None:
    """Evaluate a run's policy, and print the results as JSON.

    By default it repeats the run's own last evaluation. For other episodes, add --set seed=N.
    Nothing is written to the run.
    """
    with needs_extra("learner"):
        from coplay_learner.config import sources
        from coplay_learner.policies import playing
        from coplay_learner.policies import saved as policies
        from coplay_learner.store import files, folder
        from coplay_learner.tasks.task import as_json
        from coplay_learner.training import evaluation, terminal
        from coplay_learner.watch.gif import record_gif

    for path, suffix in ((gif, ".gif"), (replay, ".SC2Replay")):
        if path is not None:
            files.check_output(path, suffix)
    changes = sources.parse_assignments(assignments or [])
    if episodes is not None:
        changes["eval.episodes"] = episodes
    terminal.show_warnings()
    chosen = policies.choose_policy(folder.RunFolder(run), checkpoint, named_code(changes))
    config = playing.with_changes(chosen.run_config, changes)
    check_changes_for_playing(changes, chosen.run_config)
    with connect_to_play(config, changes, servers, credentials, timeout) as client:
        mixture = playing.resolve(chosen, changes, client)
        players = {
            task.name: playing.ready_to_play(chosen, task, changes, replacements or ())
            for task in mixture.all_tasks
        }
        terminal.console.print(f"Playing the policy from step {chosen.steps:,}")
        caveats = chosen.caveats([task.spec for task in mixture.tasks], client)
        for caveat in caveats:
            terminal.console.print(f"warning: {caveat}")

        result = evaluation.evaluate_mixture(
            mixture, lambda task: players[task.name].algorithm, client, replay=replay
        )
        report: dict[str, Any] = {
            "task": as_json([player.record for player in players.values()]),
            "episodes": result.episodes,
            "lost": result.lost,
        }
        if result.cut:
            report["cut"] = result.cut
        for key, mean in result.means.items():
            # An environment may have an info key of the same name as one of the counts.
            report[f"info/{key}" if key in (*report, "agent_returns") else key] = mean
        report["agent_returns"] = result.agent_returns
        if caveats:
            report["warnings"] = caveats
        # Each key gets one line, so that the task's record does not crowd out the means.
        lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in report.items()]
        print("{", ",\n".join(lines), "}", sep="\n", flush=True)
        if gif is not None:
            task, algorithm, _ = players[mixture.tasks[0].name]
            record_gif(algorithm, task.config, client, gif)
            terminal.console.print(f"Drew {gif}")
