"""Fills in the generated parts of the README and the docs: python scripts/fill_docs.py

A page marks such a part by putting it between two comments, of which the first is a query:

    <!--mean public-goods presets grouped-->0.979 [0.974, 0.984]<!---->

A query is the name of a function in `finding_queries` or `option_tables`, and its arguments as a
shell would split them. Markdown hides the comments. It also takes a line that starts with one as
HTML, so only the mark of a table may start a line.
"""

import re
import shlex

import finding_queries
import option_tables
from finding_queries import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]

_QUERIES = {query.__name__: query for query in [*finding_queries.QUERIES, *option_tables.QUERIES]}
_MARK = re.compile(
    r"```.*?```|<!--(?P<query>\w(?:(?!-->)[^\n])*)-->(?:(?!<!--).)*<!---->", re.DOTALL
)
"""It also matches blocks of code, so that a mark inside one is passed over."""


def filled(text: str) -> str:
    """Returns a page in which every mark holds what its query gives."""

    def answer(mark: re.Match[str]) -> str:
        if not mark["query"]:
            return mark[0]
        name, *arguments = shlex.split(mark["query"])
        try:
            return f"<!--{mark['query']}-->{_QUERIES[name](*arguments)}<!---->"
        except KeyError as missing:
            raise LookupError(f"the query {mark['query']!r} finds no {missing}") from None

    return _MARK.sub(answer, text)


def main() -> None:
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        if (current := filled(text)) != text:
            page.write_text(current, encoding="utf-8")
            print(f"Updated {page.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
