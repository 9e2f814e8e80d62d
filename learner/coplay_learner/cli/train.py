"""`coplay train`. Torch loads only once the command runs."""

import contextlib
import functools
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from coplay.cli.common import CredentialsOption, ServersOption, TimeoutOption, needs_extra
from coplay.errors import CoplayError, InvalidArgumentError
from coplay_learner.cli import seats
from coplay_learner.cli.shared import (
    MetricsHostOption,
    MetricsPortOption,
    connect,
    named_code,
    set_option,
)

if TYPE_CHECKING:
    from coplay_learner.config.schema import RunConfig
    from coplay_learner.store.folder import RunFolder
    from coplay_learner.store.formats import Row
    from coplay_learner.training.terminal import RunDisplay

_TIMEOUT = 60.0


def train(
    source: Annotated[
        str,
        typer.Argument(
            metavar="PRESET|FILE.toml",
            help="The name of a preset, such as pursuit-ppo, or a config file.",
        ),
    ],
    servers: ServersOption = None,
    seed: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Seeds the environment, the weights, exploration and evaluation. By default, "
            "the config's.",
        ),
    ] = None,
    steps: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="The environment steps to train for, summed over all copies. By default, the "
            "config's.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The run folder. By default, the next free runs/NAME-N."),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="The processes on this machine that train one policy together. By default, the "
            "config's.",
        ),
    ] = None,
    guests: seats.GuestsOption = None,
    join: seats.JoinOption = None,
    tickets: seats.TicketsOption = None,
    assignments: Annotated[
        list[str] | None, set_option("Change a config key, as in algorithm.gamma=0.95.")
    ] = None,
    metrics_port: MetricsPortOption = None,
    metrics_host: MetricsHostOption = "127.0.0.1",
    resume: Annotated[
        bool,
        typer.Option(
            "--resume",
            help="Go on from the run's last checkpoint, or with more --steps, extend a finished "
            "run. Without --out, that is the last runs/NAME-N with these settings.",
        ),
    ] = False,
    credentials: CredentialsOption = None,
    timeout: TimeoutOption = _TIMEOUT,
) -> None:
    """Train a policy, and write a run folder.

    Ctrl-C saves a checkpoint, and prints the command that goes on. A folder that holds another run,
    or other files, is never overwritten.
    """
    with needs_extra("learner"):
        from coplay.metrics import export
        from coplay_learner.config import sources
        from coplay_learner.config.schema import parse_config
        from coplay_learner.distributed import worker_index
        from coplay_learner.store import folder
        from coplay_learner.training import lifecycle, loop, terminal
        from coplay_learner.training.prometheus import Metrics
        from coplay_learner.training.seats.seat import RunSeat
        from coplay_learner.training.seats.tickets import TicketFolder
        from coplay_learner.training.workers import launching

    given = {
        "seed": seed,
        "steps": steps,
        "workers": workers,
        "seats.guests": guests or None,
        "seats.join": join,
    }
    flags = {key: value for key, value in given.items() if value is not None}
    changes = sources.parse_assignments(assignments or []) | flags
    values = sources.override(sources.read_run(source), changes)
    # A run's own config may be someone else's.
    stored = Path(source).name == "config.toml"
    config = parse_config(values, named=named_code(changes) if stored else None)
    name = Path(source).stem
    if out is None and resume and stored:
        out = Path(source).parent
    launched = launching.torchrun_workers()
    if launched:
        if config.workers not in (1, launched):
            raise InvalidArgumentError(
                f"workers is {config.workers}, but torchrun has started {launched}"
            )
        config = config.changed({"workers": launched})
    seats.check_flags(config, tickets, servers)
    new_client = functools.partial(connect, config, servers, credentials, timeout)

    terminal.show_warnings()
    with contextlib.ExitStack() as stack:
        if launched:
            stack.enter_context(launching.torchrun_group(config, timeout))
        if worker_index():
            with new_client() as client, terminal.stop_requests() as should_stop:
                finished = lifecycle.follow(config, client, should_stop)
            raise typer.Exit(0 if finished else terminal.INTERRUPTED)

        if out is None and resume:
            out = folder.folder_to_resume(name, config)
        run = folder.RunFolder(out or stack.enter_context(folder.next_free_folder(name)))
        access = _access_flags(config, servers or [], credentials, timeout)
        again = shlex.join(
            ["coplay", "train", _as_word(run.config_path), f"--out={run.path}", "--resume", *access]
        )
        if tickets:
            again += " " + shlex.quote(f"--tickets={tickets}")
        if launched:
            again = f"the same commands, with {shlex.join(['--out', str(run.path), '--resume'])}"
        display = terminal.RunDisplay(stack.enter_context(terminal.new_progress()), name)
        stack.enter_context(_advising_resume(display, again))
        if not launched:
            stack.enter_context(launching.local_group(config, new_client, timeout))
        client = stack.enter_context(new_client())
        watchers: list[loop.Watcher] = [display]
        if metrics_port is not None:
            metrics = Metrics()
            watchers.append(metrics)
            url = stack.enter_context(export(metrics.registry, metrics_host, metrics_port))
            terminal.console.print(f"Metrics on {url}")
        should_stop = stack.enter_context(terminal.stop_requests())
        seat = RunSeat(TicketFolder(tickets, run.path), should_stop) if tickets else None
        summary = lifecycle.train(
            config,
            run,
            client,
            resume=resume,
            watchers=watchers,
            should_stop=should_stop,
            seat=seat,
        )

    if summary is None:
        if seat and seat.ending:
            print(f"The game cannot go on: {seat.ending}.")
        print(f"Stopped, and saved a checkpoint. To go on:\n  {again}")
        raise typer.Exit(terminal.INTERRUPTED)
    _print_result(summary, run, display.rows, access)


@contextlib.contextmanager
def _advising_resume(display: "RunDisplay", again: str) -> Iterator[None]:
    """Says how to go on, whatever error ends a run that has begun."""
    from coplay_learner.training.trainer import DivergedError

    try:
        yield
    except BaseException as error:
        if not display.has_begun or isinstance(error, DivergedError):
            raise
        if not isinstance(error, CoplayError):
            print(f"To go on from the last checkpoint:\n  {again}", file=sys.stderr)
            raise
        raise CoplayError(f"{error}. To go on: {again}") from None


def _access_flags(
    config: "RunConfig", servers: list[str], credentials: Path | None, timeout: float
) -> list[str]:
    """Returns the flags with which another command reaches this run's servers and code."""
    flags = [f"--server={address}" for address in servers]
    flags += [f"--set={key}={code}" for key, code in config.outside_code().items()]
    if credentials:
        flags.append(f"--credentials={credentials}")
    if timeout != _TIMEOUT:
        flags.append(f"--timeout={timeout:g}")
    return flags


def _as_word(path: Path) -> str:
    """Returns a path so that no command takes it for a flag."""
    return f"./{path}" if str(path).startswith("-") else str(path)


def _print_result(
    summary: dict[str, Any], run: "RunFolder", rows: list["Row"], access: list[str]
) -> None:
    from coplay_learner.store import logbook

    print(f"Trained for {summary['steps']:,} steps in {summary['seconds']:.1f} s: {run.path}")
    first = logbook.evaluation_in(logbook.on_target(rows)[0])
    for key, after in summary["eval"].items():
        before = f"{first[key]:.3f}" if key in first else "not reported"
        print(f"  {key}: {before} before, {after:.3f} after")
    best = run.policies.best()
    if best is not None and best.steps != summary["steps"]:
        command = shlex.join(
            ["coplay", "eval", _as_word(run.path), "--checkpoint", "best", *access]
        )
        print(f"Its best evaluation was at step {best.steps:,}. To play that policy: {command}")
