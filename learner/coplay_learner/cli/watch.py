"""`coplay watch`. Torch loads only once the command runs."""

import contextlib
import errno
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from coplay.cli.common import CredentialsOption, ServersOption, TimeoutOption, needs_extra
from coplay.errors import InvalidArgumentError
from coplay_learner.cli.shared import (
    CheckpointOption,
    RunArgument,
    SetOption,
    check_changes_for_playing,
    connect_to_play,
    named_code,
)

if TYPE_CHECKING:
    from coplay_learner.watch.viewer import Viewer

_USUAL_PORT = 8787


def watch(
    run: RunArgument,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help=f"By default {_USUAL_PORT}, or a free one."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Save episodes, and serve nothing.")
    ] = None,
    episodes: Annotated[int, typer.Option(min=1, max=100, help="How many --out saves.")] = 3,
    checkpoint: CheckpointOption = "latest",
    servers: ServersOption = None,
    assignments: SetOption = None,
    credentials: CredentialsOption = None,
    timeout: TimeoutOption = 60.0,
) -> None:
    """Show a run's policy playing, on a page for your browser."""
    with needs_extra("learner"):
        from coplay_learner.config import sources
        from coplay_learner.store import files, folder, kept
        from coplay_learner.training import terminal
        from coplay_learner.watch.viewer import Viewer

    if out is not None:
        files.check_output(out, ".html")
    changes = sources.parse_assignments(assignments or [])
    named, choice = named_code(changes), kept.parse_choice(checkpoint)
    watched = folder.RunFolder(run)
    check_changes_for_playing(changes, watched.config(named))
    terminal.show_warnings()
    viewer = Viewer(
        watched,
        changes,
        named,
        lambda own: connect_to_play(own, changes, servers, credentials, timeout),
    )
    with contextlib.closing(viewer):
        if out is None:
            _serve(viewer, port, choice)
        else:
            _save(viewer, out, episodes, choice)


def _serve(viewer: "Viewer", port: int | None, checkpoint: str | int) -> None:
    from coplay_learner.watch.server import WatchServer

    if checkpoint != "latest":  # The latest may be yet to come, and the page waits for it.
        viewer.require_policy(checkpoint)
    try:
        server = WatchServer(viewer, _USUAL_PORT if port is None else port)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        if port is not None:
            raise InvalidArgumentError(f"the port {port} is taken: name another") from None
        server = WatchServer(viewer, 0)
    port = server.server_port
    query = "" if checkpoint == "latest" else f"#checkpoint={checkpoint}"
    print(f"Watching at http://127.0.0.1:{port}/{query}")
    print(f"From another machine, first run: ssh -N -L {port}:127.0.0.1:{port} THIS_HOST")
    print("Ctrl-C stops it.", flush=True)
    with server, contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()


def _save(viewer: "Viewer", out: Path, count: int, checkpoint: str | int) -> None:
    from coplay_learner.store import files
    from coplay_learner.watch import page

    overview = viewer.overview()
    numbers = range(1, count + 1)
    episodes = [viewer.episode(checkpoint, n, "any", overview["isGreedy"]) for n in numbers]
    out.parent.mkdir(parents=True, exist_ok=True)
    files.write_text(out, page.render({"overview": overview, "episodes": episodes}))
    print(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB)")
