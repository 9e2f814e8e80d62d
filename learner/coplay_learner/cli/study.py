"""The commands `coplay study` and `coplay report`."""

import contextlib
import functools
from pathlib import Path
from typing import Annotated, Any

import typer

from coplay.cli.common import CredentialsOption, ServersOption, TimeoutOption, needs_extra
from coplay.errors import InvalidArgumentError
from coplay.hints import brief
from coplay_learner.cli.shared import MetricsHostOption, MetricsPortOption


def study(
    source: Annotated[
        str,
        typer.Argument(
            metavar="STUDY|FILE.toml",
            help="The name of a study that comes with Coplay, or a study file.",
        ),
    ],
    servers: ServersOption = None,
    seeds: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Use seeds 0 to N - 1 in every comparison, in place of the study's.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="The folder for the study's runs and its report. By default, runs/NAME.",
        ),
    ] = None,
    findings: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Also record each run's results here, as text that is small enough to commit. A "
            "run that is recorded there is not run again.",
        ),
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="How many runs train at a time, each in a process. By default, one for each core.",
        ),
    ] = None,
    ray: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS",
            help="Train on the Ray cluster at this address. Run the command on one of its nodes.",
        ),
    ] = None,
    metrics_port: MetricsPortOption = None,
    metrics_host: MetricsHostOption = "127.0.0.1",
    credentials: CredentialsOption = None,
    timeout: TimeoutOption = 60.0,
) -> None:
    """Train several settings on many seeds, and compare them.

    It writes report.html, with its tables and figures beside it. The same command always does only
    what is missing: after Ctrl-C or a failed run, and after you add arms or seeds. If a run fails,
    the others go on, and the exit status is 1.
    """
    with needs_extra("learner"):
        from coplay.metrics import export
        from coplay_learner.studies import plan
        from coplay_learner.studies.running import execution, local_runner, worker
        from coplay_learner.studies.running.metrics import StudyMetrics
        from coplay_learner.training import terminal

    terminal.show_warnings()
    planned = plan.read_study(source, seeds)
    folder = out or Path("runs", planned.name)
    access = worker.Access.of(servers or [], credentials, timeout)
    with contextlib.closing(worker.Clients(access)) as clients:
        provenances = planned.check(clients.serving, trains_here=ray is None)
    with contextlib.ExitStack() as stack:
        run: worker.Runner = functools.partial(local_runner.run_jobs, access, jobs)
        if ray is not None:
            with needs_extra("ray"):
                from coplay_learner.studies.running import ray_runner
            stack.enter_context(ray_runner.joined(ray))
            run = functools.partial(ray_runner.run_jobs, access, jobs)
        if metrics_port is not None:
            metrics = StudyMetrics()
            url = stack.enter_context(export(metrics.registry, metrics_host, metrics_port))
            terminal.console.print(f"Metrics on {url}")
            run = functools.partial(metrics.following, run)
        should_stop = stack.enter_context(terminal.stop_requests())
        running = execution.Execution(planned, provenances, folder, run, access, findings)
        _announce(*running.run(should_stop))
        if should_stop():
            print("Stopped. The same command goes on from here.")
            raise typer.Exit(terminal.INTERRUPTED)
    if running.failures:
        print(f"{running.failures} runs failed. The same command tries them again.")
        raise typer.Exit(1)


def report(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="DIR", help="Runs, folders of runs, studies or findings."),
    ],
    out: Annotated[
        Path,
        typer.Option(
            metavar="DIR", help="The folder for the report. An earlier one there is replaced."
        ),
    ] = Path("runs/report"),
    metrics: Annotated[
        list[str] | None,
        typer.Option(
            "--metric",
            metavar="KEY",
            help="What to compare: return, or an info key such as won. May be repeated. By "
            "default, a study's own metrics, or else the first info key.",
        ),
    ] = None,
    lower_is_better: Annotated[
        bool,
        typer.Option("--lower-is-better", help="Count lower values of the first metric as better."),
    ] = False,
    threshold: Annotated[
        float | None,
        typer.Option(
            metavar="LEVEL",
            help="The level of the first metric that counts as having learnt. By default, a "
            "study's own, or else 90% of the way from untrained to the best arm.",
        ),
    ] = None,
    labels: Annotated[
        list[str] | None,
        typer.Option(
            "--label",
            metavar="KEY=TEXT",
            help="What figures and tables call a metric. May be repeated.",
        ),
    ] = None,
    mix: Annotated[
        bool,
        typer.Option(
            "--mix",
            help="Compare runs even if their environment's version, code, options, teams or "
            "fixed players differ. The report then says so.",
        ),
    ] = False,
) -> None:
    """Compare finished runs and studies in one report.

    Runs that differ only in their seed make one arm. It writes report.html, tables as CSV, Markdown
    and LaTeX, and figures as PNG, PDF and SVG. It needs no server.
    """
    with needs_extra("learner"):
        from coplay_learner.reports.pages import check_folder
        from coplay_learner.store import files
        from coplay_learner.studies.report import from_folders
        from coplay_learner.studies.report.page import write_report

    given = {"metrics": metrics, "goal": "min" if lower_is_better else None, "threshold": threshold}
    settings: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    settings["labels"] = dict(_label(text) for text in labels or [])
    results = from_folders.read(folders, settings, mix=mix)
    marker = out / ".report"
    check_folder(marker)
    with files.exclusive(out):
        marker.touch()
        _announce(*write_report(out, results, ("pdf", "svg")))


def _label(text: str) -> tuple[str, str]:
    key, equals, label = text.partition("=")
    if not (key and equals):
        raise InvalidArgumentError(f"--label needs KEY=TEXT, but got {brief(text)}")
    return key.strip(), label.strip()


def _announce(page: Path, warnings: list[str]) -> None:
    for warning in warnings:
        print(f"warning: {warning}")
    print(f"Report: {page}")
