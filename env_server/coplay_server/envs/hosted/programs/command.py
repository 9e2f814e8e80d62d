"""Reads the command of a program: its words, and the files that hold its code."""

import os.path
import shlex
import shutil
from collections.abc import Container

from coplay import sources
from coplay.errors import InvalidArgumentError, NotFoundError
from coplay.hints import brief

_SHELL_OPERATORS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1"}


def split(command: str) -> list[str]:
    """Returns the words of a command. Quotes work as in a shell, and nothing else of one does."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InvalidArgumentError(f"the command {brief(command)} is broken: {error}") from None
    if operators := _SHELL_OPERATORS.intersection(words):
        raise InvalidArgumentError(
            f"the command {brief(command)} has {min(operators)!r}, but is started without a "
            "shell: put it in a script, and name that"
        )
    return words


def find_code(command: str) -> dict[str, sources.Source]:
    """Returns the files that a command names, by their places in it.

    An executable on the PATH, such as an interpreter, does not count.
    """
    words = split(command)
    executable = words[0]
    if shutil.which(executable) is None:
        if not _is_file(executable):
            hint = "install it, or run from the folder that the command is written for"
        elif "/" in executable:
            hint = "make that file executable, or put its interpreter before it"
        else:
            hint = f"for the file in this folder, write ./{executable} or name its interpreter"
        raise NotFoundError(f"there is no program {brief(executable)} to start: {hint}")
    return {
        str(place): sources.read(word)
        for place, word in enumerate(words)
        if _is_file(word) and (place or "/" in word)
    }


def arguments(command: str, files: Container[str]) -> bytes:
    """Returns the words that `find_code` took for no file. Those may change the game too."""
    words = [word for place, word in enumerate(split(command)) if str(place) not in files]
    return os.fsencode(shlex.join(words))


def _is_file(word: str) -> bool:
    return os.path.isfile(word)  # noqa: PTH113 (Path raises for a word that is too long.)
