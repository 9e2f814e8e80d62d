"""A server in a child process, for callers that name no address."""

import os
import secrets
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping

from coplay.errors import UnavailableError

READY = "Serving on "
"""Starts the line with which a server announces its address."""

_STOP_SECONDS = 10
_processes: weakref.WeakSet[subprocess.Popen[str]] = weakref.WeakSet()


class PrivateServer:
    """A child process that runs `coplay serve --private`.

    It reads its token from standard input, and stops when that closes. So it admits nobody else,
    and cannot outlive this process. It announces its address on standard output, and sends whatever
    its environments print to standard error.
    """

    def __init__(self, hosted: Mapping[str, Mapping[str, str]]) -> None:
        """`hosted` gives each flag of `coplay serve` that hosts, with its environments by id."""
        self.token = secrets.token_hex(32)
        self._flags = [
            f"--{flag}={name}={source}"
            for flag, games in hosted.items()
            for name, source in games.items()
        ]
        self._lock = threading.Lock()
        self._is_closed = False
        self.address = self._start("0")

    def revive(self) -> None:
        """Starts the server again, on the same port, if it has died."""
        with self._lock:
            if not self._is_closed and self._process.poll() is not None:
                self._stop()
                self._start(self.address.rpartition(":")[2])

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._stop()

    def _stop(self) -> None:
        with self._process as process:
            process.terminate()
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()

    def _start(self, port: str) -> str:
        """Starts the process, and returns the address that it announces."""
        serve = ["-m", "coplay", "serve", "--private", "--port", port, *self._flags]
        self._process = process = subprocess.Popen(
            [sys.executable, "-P", *serve],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            # Ctrl-C must reach the parent alone: it needs the server to save a checkpoint.
            start_new_session=True,
        )
        try:
            _processes.add(process)
            assert process.stdin is not None
            assert process.stdout is not None
            print(self.token, file=process.stdin, flush=True)
            line: str = process.stdout.readline()
            if not line.startswith(READY):
                raise UnavailableError("the private server did not start, and has printed why")
        except BaseException:
            self._stop()
            raise
        return line.removeprefix(READY).strip()


def _close_inherited_pipes() -> None:
    """Keeps a forked child from holding a server's input open after the parent has died."""
    for process in _processes:
        if process.stdin is not None:
            process.stdin.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_inherited_pipes)
