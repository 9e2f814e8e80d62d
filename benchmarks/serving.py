"""Starts a server for a benchmark."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def server(*flags: str, core: int | None = None) -> Iterator[tuple[str, int]]:
    """Runs `coplay serve`, pinned to a core if one is given. Yields its address and process id."""
    command = [sys.executable, "-m", "coplay", "serve", "--port=0", "--metrics-port=0", *flags]
    pinned = [] if core is None else ["taskset", "--cpu-list", str(core)]
    with subprocess.Popen([*pinned, *command], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            yield process.stdout.readline().split()[-1], process.pid
        finally:
            process.terminate()
