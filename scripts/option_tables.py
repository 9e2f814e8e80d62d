"""The queries that make the docs' tables of options from the fields that define them.

Each returns the text that stands in a mark, which `fill_docs` explains. To change a row, change
that field's docstring or default, and run `make docs`.
"""

import pkgutil
from collections.abc import Callable

import tomli_w
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python


def _default(field: FieldInfo) -> str:
    """Returns a field's default as a config file would give it, or nothing if it is empty."""
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, BaseModel) or value in (None, "", [], (), {}):
        return ""
    if isinstance(value, list | tuple):
        return f"`[{', '.join(map(_toml, value))}]`"
    return f"`{_toml(value)}`"


def _toml(value: object) -> str:
    return tomli_w.dumps({"key": to_jsonable_python(value)}).removeprefix("key = ").strip()


def _row(name: str, field: FieldInfo) -> str:
    if not field.description:
        raise KeyError(f"docstring of {name}")
    meaning = " ".join(field.description.split()).replace("|", r"\|")
    return f"| `{name}` | {_default(field)} | {meaning} |\n"


def options(name: str) -> str:
    """Returns a table of the fields of a class, which is named as package.module:Class.

    It leaves out the fields that the class inherits, unless it changes their default.
    """
    kind = pkgutil.resolve_name(name)
    inherited = {
        (key, _default(field))
        for base in kind.__bases__
        for key, field in base.model_fields.items()
    }
    rows = [
        _row(key, field)
        for key, field in kind.model_fields.items()
        if (key, _default(field)) not in inherited
    ]
    return f"\n\n| Key | Default | Meaning |\n|---|---|---|\n{''.join(rows)}\n"


QUERIES: list[Callable[..., str]] = [options]
