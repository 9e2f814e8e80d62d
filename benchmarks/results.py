"""Reads and writes the benchmarks' results, as CSV files."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def read(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def write(path: Path, rows: Sequence[Row]) -> None:
    """Writes a table whose columns are the keys of its first row."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def report(path: Path, rows: Iterable[Row]) -> None:
    """Prints each row as soon as it is measured, and then writes them all."""
    table: list[Row] = []
    for row in rows:
        if not table:
            print(*row)
        print(*row.values(), flush=True)
        table.append(row)
    if not table:
        raise SystemExit(f"There is nothing to measure for {path.name}.")
    write(path, table)
