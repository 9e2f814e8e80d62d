"""Writes files so that a crash cannot tear them, and lets only one process use a folder."""

import contextlib
import json
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from coplay.errors import InvalidArgumentError, PreconditionError

LOCK = ".lock"
PARTIAL = ".partial"
_STORED_SUFFIXES = (".toml", ".json", ".jsonl", ".pt")
"""No output may be named so, since a run that is training may be about to write that file."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that takes the place of `path` only once it is whole and on the disk."""
    partial = path.with_name(f"{PARTIAL}-{secrets.token_hex(8)}")
    try:
        with _naming_file(path), partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def append(path: Path, data: bytes) -> None:
    with _naming_file(path), path.open("ab") as file:
        file.write(data)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def read_json(path: Path, newest_format: int) -> dict[str, Any]:
    """Reads a JSON object whose `format` is no newer than that."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        newer = content["format"] > newest_format
    except (ValueError, KeyError, TypeError):
        raise PreconditionError(f"{path} is damaged") from None
    if newer:
        raise PreconditionError(f"{path} needs a newer Coplay")
    return content


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Makes the folder, and locks it. The lock ends with the process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise PreconditionError(f"another process is writing to {folder}") from None
    with lock:
        yield


@contextlib.contextmanager
def provisional(folder: Path, *, exist_ok: bool = True) -> Iterator[None]:
    """Makes a folder and its parents, and removes them at the end if they have no files."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=exist_ok)
    try:
        yield
    finally:
        if missing and not holds_files(folder):
            (folder / LOCK).unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                for path in missing:
                    path.rmdir()


def remove_partials(folder: Path) -> None:
    """Removes what a kill in mid-write has left in a folder that this process holds."""
    for path in folder.rglob(f"{PARTIAL}*"):
        path.unlink()


def check_output(path: Path, suffix: str) -> None:
    """Refuses to write a file with that suffix where it would replace one of another kind."""
    is_other_kind = path.suffix.lower() != suffix.lower()
    if path.is_dir() or (is_other_kind and (path.exists() or path.suffix in _STORED_SUFFIXES)):
        raise InvalidArgumentError(f"{path} is no {suffix} file, and is not replaced: name another")


def holds_files(folder: Path) -> bool:
    return folder.is_dir() and any(
        not path.name.startswith((LOCK, PARTIAL)) for path in folder.iterdir()
    )


@contextlib.contextmanager
def _naming_file(path: Path) -> Iterator[None]:
    """Adds the file's name to the error of a failed write, which has none."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
