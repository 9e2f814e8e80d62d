"""Sets a report's tables in Markdown and in LaTeX, and writes its CSV files."""

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from coplay_learner.reports.statistics import Estimate
from coplay_learner.store import files

_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
"""These characters could be read as markup. An underscore inside a word cannot."""
_LATEX = str.maketrans(
    {
        **{mark: f"\\{mark}" for mark in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\N{EN DASH}": "--",
        "\N{INFINITY}": r"$\infty$",
        "\N{PLUS-MINUS SIGN}": r"$\pm$",
        "\n": " ",
        "\r": " ",
    }
)


class Sheet(NamedTuple):
    """A table as plain text, which any format can set. Each heading has a name and a note."""

    caption: str
    headings: list[tuple[str, str]]
    rows: list[list[str]]


def markdown_text(text: str) -> str:
    """Returns a user's text as Markdown that shows just that, on one line."""
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))


def markdown(sheet: Sheet) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(markdown_text, cells))} |"

    headings = [f"{name} ({note})" if note else name for name, note in sheet.headings]
    rule = "|---" + "|--:" * (len(headings) - 1) + "|"
    lines = [markdown_text(sheet.caption), "", line(headings), rule, *map(line, sheet.rows)]
    return "\n".join(lines) + "\n"


def latex(sheet: Sheet, *, shrinks: bool) -> str:
    """Returns a floating table. One that `shrinks` to fit the page needs the package graphicx."""
    names, notes = zip(*sheet.headings, strict=True)
    lines = [rf"\begin{{tabular}}{{l{'r' * (len(names) - 1)}}}\hline", _latex_row(*names)]
    if any(notes):
        lines.append(_latex_row(*notes))
    lines += [r"\hline", *(_latex_row(*row) for row in sheet.rows), r"\hline\end{tabular}"]
    body = "\n".join(lines)
    if shrinks:
        body = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%" + f"\n{body}}}"
    caption = sheet.caption.translate(_LATEX)
    return f"\\begin{{table}}\\centering\\caption{{{caption}}}\n{body}\\end{{table}}\n"


def _latex_row(*cells: str) -> str:
    # In braces, or a name that starts with [ or * would belong to the line break before it.
    return " & ".join(f"{{{cell.translate(_LATEX)}}}" for cell in cells) + r" \\"


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Writes a column for each key of any row. An estimate adds KEY_low and KEY_high."""
    rows = [_with_interval_ends(row) for row in rows]
    columns = list(dict.fromkeys(key for row in rows for key in row))
    columns.sort(key=lambda column: column == "caveats")  # The long text comes last.
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(key, "")) for key in columns] for row in rows)
    # The byte-order mark tells spreadsheets that it is UTF-8.
    files.write_text(path, "\ufeff" + text.getvalue())


def _with_interval_ends(row: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, cell in row.items():
        if isinstance(cell, Estimate):
            flat |= {key: cell.value, f"{key}_low": cell.low, f"{key}_high": cell.high}
        else:
            flat[key] = cell
    return flat


def _cell(value: Any) -> Any:
    """Formats a value. Text that a spreadsheet would run as a formula gets an apostrophe."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    if not isinstance(value, float):
        return value
    if math.isnan(value):
        return ""
    return f"{value:.6g}" if abs(value) < 1e6 else f"{value:.0f}"
