"""Gives all figures one look."""

import contextlib
import functools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from coplay_learner.store import files


@contextlib.contextmanager
def figure(paths: Sequence[Path], width: float, height: float) -> Iterator[Figure]:
    """Yields a figure of that many inches, which is saved at the end as each of these files."""
    with (
        warnings.catch_warnings(),
        matplotlib.rc_context(
            {
                "text.parse_math": False,  # A name with $ in it is text.
                "axes.spines.top": False,
                "axes.spines.right": False,
                "axes.grid": True,
                "axes.axisbelow": True,
                "grid.alpha": 0.25,
                "legend.frameon": False,
                "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
            }
        ),
    ):
        # A report says this once, in `font_caveats`.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        drawing = Figure((width, height), dpi=110, layout="constrained")
        yield drawing
        for text in drawing.findobj(Text):
            if further := sorted(filter(None, set(map(_further_font, text.get_text())))):
                text.set_fontfamily([*text.get_fontfamily(), *further])
        for path in paths:
            with files.replacing(path) as file:
                drawing.savefig(file, format=path.suffix[1:])


def font_caveats(names: Iterable[str]) -> list[str]:
    """Returns one caveat if no installed font can draw some of these names, or else none."""
    boxed = [name for name in dict.fromkeys(names) if None in map(_further_font, name)]
    if not boxed:
        return []
    return [
        f"The figures show boxes in place of letters that no installed font has: {'; '.join(boxed)}"
        f". Install a font such as Noto Sans, and delete fontlist-*.json in matplotlib's cache."
    ]


@functools.cache
def _further_font(letter: str) -> str | None:
    """Returns a font family that has the letter, "" if the usual one has it, or else None."""
    usual = font_manager.findfont(font_manager.FontProperties())
    if letter.isspace() or font_manager.get_font(usual).get_char_index(ord(letter)):
        return ""
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name):
        # The font Last Resort has a box for every letter.
        if font.style == "normal" and not font.name.startswith("Last Resort"):
            with contextlib.suppress(OSError, RuntimeError):
                if font_manager.get_font(font.fname).get_char_index(ord(letter)):
                    return font.name
    return None
