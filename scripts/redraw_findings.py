"""Redraws the figures that the docs show from docs/findings/: python scripts/redraw_findings.py

It writes each study's whole report to runs/findings/, and copies from there the pictures that a
page links to in the study's folder.
"""

import re
import shutil
from pathlib import Path

from fill_docs import PAGES
from finding_queries import FINDINGS, ROOT, read_study

from coplay_learner.studies.report.page import write_report
from coplay_learner.studies.storage import findings

REPORTS = ROOT / "runs/findings"

_PICTURE = re.compile(r"""(?:\]\(|src=")([^)"]+\.(?:png|svg))""")


def shown_pictures() -> set[Path]:
    """Returns the pictures in the findings' folders that some page shows."""
    linked = {
        (page.parent / target).resolve()
        for page in PAGES
        for target in _PICTURE.findall(page.read_text(encoding="utf-8"))
    }
    return {path for path in linked if path.parent.parent == FINDINGS}


def main() -> None:
    for index in sorted(FINDINGS.glob(f"*/{findings.INDEX}")):
        out = REPORTS / index.parent.name
        out.mkdir(parents=True, exist_ok=True)
        written = write_report(out, read_study(index.parent.name), ("pdf", "svg"))
        print(f"Report: {written.page.relative_to(ROOT)}")
    for picture in shown_pictures():
        shutil.copyfile(REPORTS / picture.relative_to(FINDINGS), picture)


if __name__ == "__main__":
    main()
