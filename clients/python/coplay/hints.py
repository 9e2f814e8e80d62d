"""The pieces of an error message: a short view of a bad value, and a suggestion."""

import difflib
import re
import reprlib
from collections.abc import Iterable

_LONG_WORD = 5
_NEARNESS = 0.8

_brief = reprlib.Repr()
_brief.maxstring = 80
brief = _brief.repr
"""Returns a repr that stays short, whatever it is given."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Asks whether the nearest known name was meant, or lists them all if none is near."""
    names = sorted(known)
    if nearest := difflib.get_close_matches(name[:100], names, n=1):
        return f"did you mean {nearest[0]!r}?"
    return _list_choices(names)


def suggest_task(name: str, known: Iterable[str]) -> str:
    """Suggests an environment. Unlike with `suggest`, a near name is often another task.

    It corrects only case, punctuation and a slip in a long word. Otherwise it lists the names that
    start with the same word, or all of them.
    """
    names = sorted(known)
    words = _words(name[:100])
    matches = [each for each in names if "".join(_words(each)) == "".join(words)]
    if not matches:
        matches = [each for each in names if _is_misspelling(words, _words(each))]
    if len(matches) == 1:
        return f"did you mean {matches[0]!r}?"
    family = [each for each in names if _words(each)[:1] == words[:1]]
    return _list_choices(family or names)


def _list_choices(names: list[str]) -> str:
    return f"choose from {', '.join(names)}" if names else "there are none"


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


def _is_misspelling(words: list[str], known_words: list[str]) -> bool:
    """Whether only long words differ, and slightly. Short words and digits tell tasks apart."""
    if len(words) != len(known_words):
        return False
    for word, known in zip(words, known_words, strict=True):
        may_differ = word.isalpha() and known.isalpha() and len(known) >= _LONG_WORD
        is_near = may_differ and difflib.SequenceMatcher(None, word, known).ratio() >= _NEARNESS
        if word != known and not is_near:
            return False
    return True
