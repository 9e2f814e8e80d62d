"""`coplay tournament`. Torch loads only once the command runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from coplay.cli.common import CredentialsOption, ServersOption, TimeoutOption, needs_extra
from coplay.errors import InvalidArgumentError
from coplay_learner.cli.shared import connect_to_play, named_code, set_option

if TYPE_CHECKING:
    from coplay_learner.tournaments.ratings import Rating

_CHANGEABLE = ("env.", "eval.num_envs", "eval.max_episode_steps", "threads")


def tournament(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN",
            help="Run folders. Each enters its latest policy, and some earlier ones. RUN@best, "
            "RUN@latest and RUN@STEPS enter only that policy.",
        ),
    ],
    out: Annotated[
        Path,
        typer.Option(
            metavar="DIR", help="The folder for the report. An earlier one there is replaced."
        ),
    ],
    history: Annotated[
        int,
        typer.Option(
            min=0,
            metavar="N",
            help="How many earlier policies of each run also play, spread evenly over it.",
        ),
    ] = 2,
    scripts: Annotated[
        list[str] | None,
        typer.Option(
            "--script",
            metavar="NAME",
            help="Enter random, a built-in script or your own package.module:name. May be "
            "repeated. By default, all built-in ones that fit the game.",
        ),
    ] = None,
    games: Annotated[
        int, typer.Option(min=1, metavar="N", help="The games of each pairing, on each side.")
    ] = 128,
    greedy: Annotated[
        bool,
        typer.Option(
            "--greedy",
            help="Runs play their likeliest actions, and do not sample. With fixed starts, many "
            "games are then the same.",
        ),
    ] = False,
    seed: Annotated[int, typer.Option(metavar="N", help="Seeds the games.")] = 0,
    assignments: Annotated[
        list[str] | None,
        set_option(
            "Change the game (env.*), eval.num_envs, eval.max_episode_steps or threads, or "
            "name code from outside Coplay that a run needs."
        ),
    ] = None,
    servers: ServersOption = None,
    credentials: CredentialsOption = None,
    timeout: TimeoutOption = 60.0,
) -> None:
    """Play runs and scripts against each other, and rate them.

    Every entrant that can play the first team meets every one that can play the second. The game is
    that of the first run with teams, in the order of their paths. It prints Elo ratings with 95%
    intervals, and writes report.html.
    """
    with needs_extra("learner"):
        from coplay_learner.config import building
        from coplay_learner.store import files
        from coplay_learner.teams.roles import are_alike
        from coplay_learner.tournaments import entrants, ratings, report
        from coplay_learner.tournaments.games import judged_alike, play_all, schedule
        from coplay_learner.training import terminal

    changes, named = _read_assignments(assignments or [])
    terminal.show_warnings()
    report.check_free(out)
    entries = entrants.read_entries(runs, history, named)
    config = entrants.choose_game(entries, changes | {"seed": seed, "eval.episodes": games})
    with connect_to_play(config, changes, servers, credentials, timeout) as client:
        config, spec = entrants.with_two_teams(config, client)
        building.set_up_torch(config)
        everyone = entrants.from_runs(entries, spec, greedy=greedy)
        everyone += entrants.from_scripts(scripts or [], spec)
        pairs = schedule(everyone, spec)
        with files.exclusive(out), terminal.new_progress() as bar:
            task = bar.add_task(spec.name, note=f"{len(pairs)} pairings")
            played = play_all(pairs, config, spec, client)
            pairings = judged_alike(list(bar.track(played, len(pairs), task_id=task)))
            rated = ratings.rate(pairings, spec.teams, by_team=not are_alike(spec, *spec.teams))
            page, caveats = report.write_report(
                out, spec, everyone, pairings, rated, seed=seed, greedy=greedy
            )

    for caveat in caveats:
        terminal.console.print(f"warning: {caveat}")
    _print_ratings(rated.table)
    if rated.side:
        value, low, high = rated.side
        print(f"Playing {spec.teams[0]} is worth {value:.0f} points [{low:.0f}, {high:.0f}]")
    print(f"Report: {page}")


def _read_assignments(assignments: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Returns the changes to the game, and the outside code that the runs may import.

    Different runs may need different code under one key, so each assignment is read by itself.
    """
    from coplay_learner.config.sources import parse_assignments

    changes: dict[str, Any] = {}
    named: list[str] = []
    for assignment in assignments:
        for key, value in parse_assignments([assignment]).items():
            code = named_code({key: value})
            named += code
            if key.startswith(_CHANGEABLE):
                changes[key] = value
            elif not code or ":" not in code[0]:
                raise InvalidArgumentError(
                    f"a tournament cannot change {key!r}, only env.*, {', '.join(_CHANGEABLE[1:])}"
                )
    return changes, named


def _print_ratings(table: "list[Rating]") -> None:
    labels = [f"{each.entrant} as {each.team}" if each.team else each.entrant for each in table]
    for label, (_, _, (value, low, high)) in zip(labels, table, strict=True):
        print(f"{label:{max(map(len, labels))}}  {value:6.0f}  [{low:.0f}, {high:.0f}]")
