"""Reads and writes the list of comparisons, of which a study's folder and findings each keep one.

The two lists have one form. They differ in how an arm says where its runs are.
"""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from coplay.errors import CoplayError, PreconditionError
from coplay.validation import validate
from coplay_learner.reports.pages import check_folder
from coplay_learner.store import files
from coplay_learner.studies.analysis import Analysis
from coplay_learner.studies.plan import Comparison, Reference
from coplay_learner.studies.results import ArmResult
from coplay_learner.studies.schema import REPORT_KEYS, ComparisonFile

FORMAT = 1
_STORED_KEYS = REPORT_KEYS | {"description", "sweep", "select"}

Entry = dict[str, Any]
"""One comparison, as the list has it."""


@contextlib.contextmanager
def claim(path: Path, flag: str, **head: str) -> Iterator[None]:
    """Holds the list's folder, which the user chose with `flag`. It starts a list if need be."""
    check_folder(path, flag)
    if path.is_file():
        read(path)
    with files.exclusive(path.parent):
        if not path.is_file():
            write(path, [], **head)
        yield


def read(path: Path) -> dict[str, Any]:
    return files.read_json(path, FORMAT)


def write(path: Path, entries: list[Entry], **head: Any) -> None:
    files.write_json(path, {"format": FORMAT, **head, "comparisons": entries})


def entry_of(comparison: Comparison, references: Sequence[Reference], arms: list[Any]) -> Entry:
    """Returns what a report needs to know of a comparison, to do without the study's file."""
    return {
        "name": comparison.name,
        "is_tuning": comparison.is_tuning,
        "settings": comparison.settings.model_dump(include=_STORED_KEYS, exclude_defaults=True),
        "seeds": comparison.seeds,
        "references": [reference._asdict() for reference in references],
        "notes": comparison.notes,
        "arms": arms,
    }


def analysis_of(entry: Entry, results: list[ArmResult], unstarted: Sequence[str] = ()) -> Analysis:
    """Returns the entry's comparison, given the results that its arms point to."""
    comparison = Comparison(
        entry["name"],
        validate(ComparisonFile, entry["settings"], noun="study key"),
        [result.arm for result in results],
        entry["seeds"],
        [Reference(**reference) for reference in entry.get("references", [])],
        entry.get("is_tuning", False),
        entry.get("notes", []),
    )
    return Analysis(comparison, results, unstarted_arms=unstarted)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Names the file if it is not as it was written, as after a merge with conflicts."""
    try:
        yield
    except CoplayError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError):
        raise PreconditionError(f"{path} is damaged") from None
