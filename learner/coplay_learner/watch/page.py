"""Puts the page together as one file, which loads nothing from anywhere."""

import base64
import hashlib
from importlib import resources
from typing import Any

import jinja2


def render(saved: dict[str, Any] | None = None) -> str:
    """Returns the page. With `saved`, it holds that run's "overview" and its "episodes"."""
    folder = resources.files(__package__)
    names = "page.html.jinja", "page.css", "marks.js", "curve.js", "page.js"
    template, style, *scripts = ((folder / name).read_text("utf-8") for name in names)
    script = "\n".join(scripts)
    policy = (
        f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}"
    )
    if saved is None:
        policy += "; connect-src 'self'"
    page = jinja2.Environment(autoescape=True).from_string(template)
    return page.render(policy=policy, style=style, script=script, saved=saved)


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
