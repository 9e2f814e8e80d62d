"""The queries that make the docs' tables of options from the fields that define them.

Each returns the text that stands in a mark, which `fill_docs` explains. To change a row, change
that field's docstring or default, and run `make docs`.
"""

import pkgutil
from collections.abc import Callable, Iterable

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


def _table(fields: Iterable[tuple[str, FieldInfo]]) -> str:
    lines = ["| Key | Default | Meaning |", "|---|---|---|"]
    for name, field in fields:
        if not field.description:
            raise KeyError(f"docstring of {name}")
        meaning = " ".join(field.description.split()).replace("|", r"\|")
        lines.append(f"| `{field.alias or name}` | {_default(field)} | {meaning} |")
    return "\n\n" + "\n".join(lines) + "\n\n"


def options(name: str, *shown_elsewhere: str) -> str:
    """Returns a table of the fields of a class, which is named as package.module:Class.

    It leaves out the fields that one of the other classes has too, with the same default.
    """
    others = [pkgutil.resolve_name(other).model_fields for other in shown_elsewhere]
    return _table(
        (key, field)
        for key, field in pkgutil.resolve_name(name).model_fields.items()
        if not any(key in other and _default(other[key]) == _default(field) for other in others)
    )


QUERIES: list[Callable[..., str]] = [options]
