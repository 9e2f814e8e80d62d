"""Checks what users write, and says in one line what is wrong with it."""

import difflib
from collections.abc import Mapping
from typing import Any, TypeVar, get_args, get_origin

import pydantic

from coplay.errors import InvalidArgumentError
from coplay.hints import brief, suggest


class Options(pydantic.BaseModel):
    """The base of every set of options. It refuses unknown keys, wrong types and NaN."""

    model_config = pydantic.ConfigDict(
        extra="forbid",
        frozen=True,
        strict=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
    )

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _admit_what_files_hold(cls, value: Any, field: pydantic.ValidationInfo) -> Any:
        """Takes a list for a tuple, and a whole float such as 1e6 for an int, as in files."""
        kind = cls.model_fields[str(field.field_name)].annotation
        if isinstance(value, list) and get_origin(kind) is tuple:
            return tuple(value)
        whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
        return int(value) if kind is int and whole else value


OptionsT = TypeVar("OptionsT", bound=Options)


def validate(
    model: type[OptionsT], values: Mapping[str, Any], *, noun: str, prefix: str = ""
) -> OptionsT:
    """Builds `model`, or names the first fault. `prefix` is the path that leads to `values`."""
    try:
        return model.model_validate(values)
    except pydantic.ValidationError as error:
        fault = max(error.errors(), key=_relevance)
    path = _path_in(values, fault["loc"])
    key = brief(prefix + ".".join(path))
    if fault["type"] == "extra_forbidden":
        message = f"unknown {noun} {key}: {_suggest_key(model, path, prefix)}"
    elif fault["type"] == "missing":
        message = f"the {noun} {key} is required"
    elif fault["type"] == "value_error":
        message = str(fault["ctx"]["error"])
    elif fault["type"] in ("model_type", "dict_type"):
        message = f"{noun} {key} is {brief(fault['input'])}, but should be a table of keys"
    else:
        rule = fault["msg"].removeprefix("Input ")
        message = f"{noun} {key} is {brief(fault['input'])}, but {rule[0].lower()}{rule[1:]}"
    raise InvalidArgumentError(message)


def _relevance(fault: Mapping[str, Any]) -> tuple[bool, int]:
    """Ranks the faults of one input, so that the most helpful one is reported.

    A misspelt key also makes the right one "missing", and is the better thing to report. Among the
    faults of a union, the deepest is of the type that was meant.
    """
    return fault["type"] == "extra_forbidden", len(fault["loc"])


def _path_in(values: Any, location: tuple[int | str, ...]) -> list[str]:
    """Returns pydantic's location, without the names that it gives to the members of a union."""
    path = []
    for depth, part in enumerate(location, start=1):
        if isinstance(values, Mapping):
            # Only the last part can be a key that is absent. Any other is the name of a member.
            if part in values or depth == len(location):
                path.append(str(part))
                values = values.get(part)
        elif isinstance(part, int):
            path.append(str(part))
            values = values[part]
    return path


def _suggest_key(model: type[Options], path: list[str], prefix: str) -> str:
    """Suggests a near key in the same table, or else the same key in another table."""
    *parents, name = path
    owner: Any = model
    for part in parents:
        fields = getattr(owner, "model_fields", None)
        owner = fields[part].annotation if fields else get_args(owner)[-1]
    if nearest := difflib.get_close_matches(name[:100], list(owner.model_fields), n=1):
        return f"did you mean {prefix + '.'.join([*parents, nearest[0]])!r}?"
    for table, field in model.model_fields.items():
        if name in getattr(field.annotation, "model_fields", ()):
            return f"did you mean '{prefix}{table}.{name}'?"
    return suggest(name, owner.model_fields)
