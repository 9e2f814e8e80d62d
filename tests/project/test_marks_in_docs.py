"""The docs' numbers are those of the committed results, and their options those of the code."""

import finding_queries
import pytest
from fill_docs import PAGES, filled
from finding_queries import FINDINGS
from pydantic import Field
from redraw_findings import shown_pictures

from coplay.validation import Options
from support import ROOT


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_mark_is_current(page):
    text = page.read_text(encoding="utf-8")
    assert filled(text) == text, "run `make docs`"


def test_a_stale_number_is_replaced_but_an_example_is_not(tmp_path, monkeypatch):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/a.csv").write_text("arm,won\na b,0.5\na b,0.25\nc,1\n")
    monkeypatch.setattr(finding_queries, "ROOT", tmp_path)
    mark = '<!--column a.csv won "arm=a b"-->{}<!---->'
    example = f"```\n{mark.format(9)}\n```\n<!--plain-->"
    assert filled(example + mark.format(9)) == example + mark.format("0.375")


class Walk(Options):
    speed: float = 1.5
    """Metres a second."""
    gait: str = "walk"
    """How it moves."""


class Run(Walk):
    speed: float = 4.0
    """Metres a second,
    on the flat."""
    route: list[str] = Field(["a", "b"])
    """Either | or."""
    name: str
    """Whose it is."""


class Undocumented(Options):
    speed: float = 1.5


def test_a_table_of_options_has_what_a_class_adds_or_changes():
    table = filled(f"<!--options {__name__}:Run--><!---->")
    assert table.splitlines()[4:-2] == [
        "| `speed` | `4.0` | Metres a second, on the flat. |",
        '| `route` | `["a", "b"]` | Either \\| or. |',
        "| `name` | required | Whose it is. |",
    ]
    with pytest.raises(LookupError, match="docstring of speed"):
        filled(f"<!--options {__name__}:Undocumented--><!---->")


def test_a_query_that_finds_nothing_fails():
    with pytest.raises(LookupError, match="'grupped'"):
        filled("<!--mean public-goods ablations grupped--><!---->")


def test_findings_hold_only_text_and_the_pictures_that_pages_show():
    stored = {path for path in FINDINGS.glob("*/**/*") if path.is_file() and path.name != ".lock"}
    assert {path for path in stored if path.suffix not in (".json", ".jsonl")} == shown_pictures()
