"""A running program, which answers each line of JSON with one. This runs in a worker process."""

import contextlib
import json
import os
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from coplay.hints import brief
from coplay_server.envs.hosted.progress import Progress
from coplay_server.envs.workers import WorkerError

MAX_LINE_BYTES = 16 << 20
_READ_BYTES = 1 << 16
_KEPT_ERROR_BYTES = 2000
_EXIT_SECONDS = 1.0
_LOG_ELSEWHERE = "Standard output is for replies alone: print anything else to standard error"

Reply = TypeVar("Reply")


class Process:
    """The program's process. It shares the worker's process group, and so ends with the worker."""

    def __init__(self, words: list[str], seconds: float) -> None:
        """Starts the program, which gets `seconds` for each reply."""
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(words, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe)
        except OSError as error:
            raise WorkerError(f"{words[0]} could not be started: {error.strerror}") from None
        streams: list[Any] = [self._process.stdin, self._process.stdout, self._process.stderr]
        self._input, self._output, self._errors = streams
        self._selector = selectors.PollSelector()
        for stream in streams:
            os.set_blocking(stream.fileno(), False)
        for stream in (self._output, self._errors):
            self._selector.register(stream, selectors.EVENT_READ)
        self._seconds = seconds
        self._progress = Progress(seconds)
        self._last_errors = b""
        self._last_type = ""
        self._failure: WorkerError | None = None

    def ask(self, message: Mapping[str, Any], read: Callable[[dict[str, Any]], Reply]) -> Reply:
        """Sends a message, and returns what `read` makes of the reply.

        `read` raises ValueError, with a reason, for a reply that is wrong. After any fault the
        lines may be out of step, so every later message fails in the same way.
        """
        if self._failure is None:
            try:
                return read(_parse(self._exchange(message)))
            except ValueError as error:
                text = f"the message {message['type']!r} failed: {error}"
                if errors := self._last_errors.decode(errors="replace").strip():
                    text = f"the program's standard error ended with:\n{errors}\n\n{text}"
                self._failure = WorkerError(text)
        raise self._failure

    def close(self) -> None:
        """Ends the program's input, and gives it a moment to finish its files."""
        self._input.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self._pass_on_errors()

    def _exchange(self, message: Mapping[str, Any]) -> bytes:
        """Writes one line, and returns the next one that is not blank."""
        if self._last_type:
            self._refuse_extra(self._output.read(_READ_BYTES) or b"")
        self._last_type, self._last_errors = message["type"], b""
        deadline = time.monotonic() + self._seconds
        self._send(json.dumps(message, allow_nan=False, default=_plain).encode() + b"\n", deadline)
        line = bytearray()
        while True:
            self._wait(deadline, has_begun=bool(line))
            piece = self._output.read(_READ_BYTES)
            if piece == b"" or (piece is None and self._process.poll() is not None):
                raise ValueError(self._describe_end())
            piece = piece or b""
            start, newline, rest = (piece if line else piece.lstrip()).partition(b"\n")
            line += start
            if len(line) > MAX_LINE_BYTES:
                raise ValueError(
                    f"the program printed over {MAX_LINE_BYTES >> 20} MiB without ending the line, "
                    f"which starts with {_show(line)}"
                )
            if newline:
                if rest.strip():
                    _parse(line)  # The first of the two may be the stray one.
                    self._refuse_extra(rest)
                return bytes(line)

    def _send(self, data: bytes, deadline: float) -> None:
        rest = memoryview(data)
        # A program that has ended shows that when its reply is read.
        with contextlib.suppress(BrokenPipeError):
            while rest := rest[self._input.write(rest) or 0 :]:
                if self._output.read(_READ_BYTES):
                    raise ValueError(f"the program printed before it had read it. {_LOG_ELSEWHERE}")
                self._selector.register(self._input, selectors.EVENT_WRITE)
                self._wait(deadline, has_begun=False)
                self._selector.unregister(self._input)

    def _wait(self, deadline: float, *, has_begun: bool) -> None:
        """Waits a moment for any stream. The worker has not hung while this keeps the time."""
        left = deadline - time.monotonic()
        if left <= 0:
            cause = "did not end its reply with a newline" if has_begun else "did not answer"
            raise ValueError(
                f"the program {cause} within {self._seconds:g} seconds. It must flush its output "
                "after each line. If it is only slow, raise the server's --hosted-seconds"
            )
        self._progress.show()
        for ready, _ in self._selector.select(min(left, self._progress.interval, _EXIT_SECONDS)):
            if ready.fileobj is self._errors and self._pass_on_errors() == b"":
                self._selector.unregister(self._errors)

    def _pass_on_errors(self) -> bytes | None:
        """Copies the program's standard error to the server's. Returns b"" at the end of it."""
        piece: bytes | None = self._errors.read(_READ_BYTES)
        if piece:
            self._last_errors = (self._last_errors + piece)[-_KEPT_ERROR_BYTES:]
            sys.stderr.buffer.write(piece)
            sys.stderr.flush()
        return piece

    def _refuse_extra(self, printed: bytes) -> None:
        if printed.strip():
            raise ValueError(
                f"the program printed {_show(printed)} after its reply to {self._last_type!r}. "
                f"{_LOG_ELSEWHERE}"
            )

    def _describe_end(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(min(_EXIT_SECONDS, self._seconds / 2))
        self._pass_on_errors()
        status = self._process.returncode
        if status is None:
            return "the program closed its standard output"
        if status < 0:
            return f"the program was ended by the signal {-status} ({signal.strsignal(-status)})"
        return f"the program ended with status {status}"


def _parse(line: bytes | bytearray) -> dict[str, Any]:
    try:
        reply = json.loads(line.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"the program printed {_show(line)}, which is not UTF-8") from None
    except RecursionError:
        raise ValueError("the reply is nested too deeply") from None
    except json.JSONDecodeError as error:
        if error.doc.startswith("{"):
            near = error.doc[max(error.pos - 30, 0) : error.pos + 30]
            raise ValueError(
                f"the program printed a line that is not JSON at column {error.colno}, near "
                f"{near!r}. A reply must be on one line. {_LOG_ELSEWHERE}"
            ) from None
        reply = None
    if not isinstance(reply, dict):
        raise ValueError(
            f"the program printed {_show(line)}, which is no JSON object. {_LOG_ELSEWHERE}"
        )
    if reply.get("error"):
        raise ValueError(f"the program says: {str(reply['error'])[:_KEPT_ERROR_BYTES]}")
    return reply


def _show(printed: bytes | bytearray) -> str:
    return brief(printed[:200].decode(errors="replace").strip())


def _plain(value: Any) -> Any:
    """Turns numpy's arrays and numbers into those of JSON."""
    if not hasattr(value, "tolist"):
        raise ValueError(f"it would have to hold {brief(value)}, which JSON cannot")
    return value.tolist()
