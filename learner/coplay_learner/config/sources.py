"""Reads settings from presets, TOML files and `--set`, and lays one set over another."""

import contextlib
import functools
import logging
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from coplay.errors import InvalidArgumentError, NotFoundError
from coplay.hints import brief, suggest

PRESETS = Path(__file__).parent / "presets"
PRETRAINED = Path(__file__).parents[1] / "pretrained"
_PRETRAINED_PREFIX = "pretrained:"

BUILT_IN = ("public-goods", "pursuit-", "battle-", "sc2-")
"""The ids of the built-in environments start with one of these."""
_NAMED_BY_ID = (
    *("allies", "enemies", "unit_weights", "never_alone"),
    *("ground", "ally_start", "enemy_start", "enemy_goal", "enemy_orders"),
    *("num_predators", "num_prey", "captors"),
)
"""These options say who plays and where, which is what a built-in environment's id stands for."""
_OPTION = re.compile(r"env\.options\.[^.]+")
_HEADER = re.compile(r"^[ \t]*\[[^\[\]\n]+\]", re.MULTILINE)
_RUN_FOLDER_KEY = re.compile(r"start_from|(teams|eval\.opponents)\.[^.]+\.run")
_log = logging.getLogger(__name__)


def locate(source: str, shipped: Path, noun: str, *, beside: Path = Path()) -> Path:
    """Finds the file for a name among those `shipped`, or for a path relative to `beside`."""
    names = {path.stem: path for path in shipped.glob("*.toml")}
    if source in names:
        return names[source]
    if (path := beside / source).is_file():
        return path
    if path.suffix or len(Path(source).parts) > 1:
        raise NotFoundError(f"there is no file {path}")
    raise NotFoundError(f"unknown {noun} {brief(source)}: {suggest(source, names)}")


def run_path(run: str | Path) -> Path:
    """Returns the folder of a run, which for "pretrained:NAME" is one that Coplay ships."""
    if not str(run).startswith(_PRETRAINED_PREFIX):
        return Path(run)
    shipped = {_PRETRAINED_PREFIX + path.name: path for path in PRETRAINED.iterdir()}
    if str(run) not in shipped:
        raise NotFoundError(f"unknown policy {brief(str(run))}: {suggest(str(run), shipped)}")
    return shipped[str(run)]


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidArgumentError(f"{path} is not UTF-8 (at line {line}): save it so") from None
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"{path} is not valid TOML: {error}") from None


def read_run(
    source: str, *, beside: Path = Path(), within: tuple[Path, ...] = ()
) -> dict[str, Any]:
    """Returns the settings of a preset or file, laid over those of its `base`, if it has one."""
    path = locate(source, PRESETS, "preset", beside=beside)
    if path.resolve() in within:
        raise InvalidArgumentError(f"{path} is its own base")
    values = read_toml(path)
    values = override(values, resolved_folders(flatten(values), path.parent))
    if "base" not in values:
        return values
    base = read_run(str(values.pop("base")), beside=path.parent, within=(*within, path.resolve()))
    headers = section_headers(path)
    changes = {
        key: value for key, value in as_changes(values).items() if value != {} or key not in headers
    }
    return override(base, changes)


def section_headers(path: Path) -> set[str]:
    """Returns the dotted names of the tables that a TOML file opens with a `[header]` line.

    TOML reads a header with no keys under it as it reads `name = {}`. But only the second is meant
    to empty a table: the first is what remains when someone comments out a section's last key.
    """
    names: set[str] = set()
    for header in _HEADER.findall(path.read_text(encoding="utf-8-sig")):
        # A line within an array or a string can look like a header.
        with contextlib.suppress(tomllib.TOMLDecodeError):
            names.update(flatten(tomllib.loads(header)))
    return names


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Parses KEY=VALUE pairs. A value is TOML, or else a bare string. {} empties a table."""
    changes: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise InvalidArgumentError(f"--set needs KEY=VALUE, but got {brief(assignment)}")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):
            value = text
        changes |= as_changes({key: value})
    return changes | resolved_folders(changes, Path())


def permission(key: str, code: str) -> str:
    """Returns the entry by which the named outside code is listed as allowed.

    A command has an entry of its own kind, so that naming a player never allows a program that
    has the same name.
    """
    return f"{key}={code}" if key == "env.program" else code


def resolved_folders(changes: Mapping[str, Any], beside: Path) -> dict[str, str]:
    """Returns the dotted keys that name a run's folder, each with its absolute path.

    A shipped run keeps its name, which means the same on every machine.
    """
    return {
        key: str((beside / value).resolve())
        for key, value in changes.items()
        if _RUN_FOLDER_KEY.fullmatch(key)
        and isinstance(value, str)
        and value
        and not value.startswith(_PRETRAINED_PREFIX)
    }


def flatten(values: Mapping[str, Any], *, keep_options: bool = False) -> dict[str, Any]:
    """Turns nested tables into dotted keys, as changes for `override`.

    An empty table stays, as the value `{}`, so that it empties the table that it is laid over.
    """
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict) and value and not (keep_options and _OPTION.fullmatch(key)):
            nested = {f"{key}.{inner}": item for inner, item in value.items()}
            flat |= flatten(nested, keep_options=keep_options)
        else:
            flat[key] = value
    return flat


def as_changes(values: Mapping[str, Any]) -> dict[str, Any]:
    """Does the same as `flatten`, but keeps whole an option whose value is a table.

    So such a value, like any other, replaces the one that it is laid over.
    """
    return flatten(values, keep_options=True)


def options_left_behind(env: Mapping[str, Any], name: object) -> dict[str, Any]:
    """Returns the options of an `env` table that would make another id play the old one's game."""
    old, options = str(env.get("name", "")), env.get("options")
    is_same_map = old.partition("-")[2] == str(name).partition("-")[2]
    if is_same_map or not old.startswith(BUILT_IN) or not isinstance(options, dict):
        return {}
    return {key: value for key, value in options.items() if key in _NAMED_BY_ID}


def leaves(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns every value that is not a table, by its dotted key, for comparing two configs."""
    return {key: value for key, value in flatten(values).items() if value != {}}


def override(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a copy of `values` with new values for these dotted keys.

    A new `env.name` brings its own teams and ground, unless the changes also set those.
    """
    merged, env = dict(values), values.get("env")
    if "env.name" in changes and isinstance(env, dict):
        old, new = env.get("name"), changes["env.name"]
        left = options_left_behind(env, new)
        if left:
            kept = {key: value for key, value in env["options"].items() if key not in left}
            merged["env"] = env | {"options": kept}
        for key in left:
            if not any(f"{given}.".startswith(f"env.options.{key}.") for given in changes):
                _warn_once(f"env.options.{key} was set for {old}, and {new} has its own")
    for key, value in changes.items():
        *parents, last = key.split(".")
        table = merged
        for name in parents:
            inner = table.get(name, {})
            if not isinstance(inner, dict):
                raise InvalidArgumentError(f"cannot set {brief(key)}: {name!r} is not a table")
            table[name] = dict(inner)
            table = table[name]
        table[last] = value
    return merged


@functools.cache
def _warn_once(message: str) -> None:
    _log.warning("%s", message)
