"""Converts environment options to and from the JSON text that the contract carries."""

import json
from collections.abc import Mapping
from typing import Any

from coplay.errors import InvalidArgumentError
from coplay.hints import brief

_MAX_OPTIONS = 65_536


def dump_options(options: Mapping[str, Any]) -> str:
    """Returns options as the JSON that the contract carries. They may have numpy numbers."""

    def plain(value: Any) -> Any:
        if not hasattr(value, "tolist"):
            raise InvalidArgumentError(f"{brief(value)} cannot be an option: it is not JSON")
        return value.tolist()

    return json.dumps(options, default=plain)


def load_options(text: str) -> dict[str, Any]:
    """Reads what `dump_options` writes. Empty text means no options."""
    if len(text) > _MAX_OPTIONS:
        raise InvalidArgumentError(f"options_json is over {_MAX_OPTIONS:,} characters")
    try:
        options = json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"options_json is not JSON: {error}") from None
    if not isinstance(options, dict):
        raise InvalidArgumentError(f"options_json is {brief(options)}, but should be an object")
    return options
