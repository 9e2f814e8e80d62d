"""Turns an environment id and options into all that is known before anything is allocated."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from coplay.errors import NotFoundError, UnsupportedError
from coplay.hints import brief, suggest_task
from coplay.specs import Spec
from coplay.validation import Options, validate
from coplay_server.envs.base import Entry, Environment, Slot
from coplay_server.envs.kernels import FINGERPRINT


@dataclass(frozen=True)
class Blueprint:
    """An environment's class with checked options, and the spec that follows from them."""

    kind: type[Environment[Any]]
    options: Options
    spec: Spec
    typed: bool = False
    """Whether the simulator sends observations in their own types."""

    @functools.cached_property
    def slots(self) -> dict[str, Slot]:
        """A copy's whole memory: the simulator's part, then the environment's."""
        return {"rng": Slot("u8"), "waiting": Slot("u1", (), 0, 1), **self.kind.slots(self.options)}

    @functools.cached_property
    def record(self) -> np.dtype[np.void]:
        """The layout of one copy in a snapshot."""
        return np.dtype([(name, f"<{slot.dtype}", slot.shape) for name, slot in self.slots.items()])

    def check(self, changes: Mapping[str, Any]) -> Options:
        """Returns the options with these changes, or raises if they are not valid."""
        values = {**self.options.model_dump(), **changes}
        return validate(self.kind.options_type, values, noun=f"{self.spec.name} option")

    def with_options(self, options: Options) -> "Blueprint":
        """Returns a blueprint with the same shapes and other values of the mutable options."""
        spec = dataclasses.replace(self.spec, options=options.model_dump(mode="json"))
        return dataclasses.replace(self, options=options, spec=spec)


@functools.cache
def _schema(kind: type[Options]) -> dict[str, Any]:
    """Returns the options' JSON schema, with each description on one line, for clients to wrap."""
    schema = kind.model_json_schema()
    for field in schema["properties"].values():
        if "description" in field:
            field["description"] = " ".join(field["description"].split())
    return schema


def _check_opposition(name: str, spec: Spec) -> None:
    opposing = spec.opposing_teams
    known = set(opposing) & set(spec.teams)
    if opposing and (len(opposing) < 2 or len(known) != len(opposing)):
        raise UnsupportedError(
            f"{name} declares the opposing_teams {list(opposing)}, but they should be two or more "
            f"different ones of its agents' teams, which are {list(spec.teams)}"
        )


def draft(catalog: Mapping[str, Entry], name: str, given: Mapping[str, Any]) -> Blueprint:
    """Returns the blueprint of the environment `name` under the `given` options."""
    if name not in catalog:
        raise NotFoundError(f"unknown environment {brief(name)}: {suggest_task(name, catalog)}")
    entry = catalog[name]
    kind = entry.kind
    options = validate(kind.options_type, {**entry.defaults, **given}, noun=f"{name} option")
    schema = _schema(kind.options_type)
    properties = {
        key: {**field, "default": entry.defaults[key]} if key in entry.defaults else field
        for key, field in schema["properties"].items()
    }
    own = kind.describe(options)
    _check_opposition(name, own)
    spec = dataclasses.replace(
        own,
        name=name,
        version=own.version or kind.version,
        description=entry.description,
        options_schema={**schema, "properties": properties},
        mutable_options=kind.mutable_options,
        code_digest=own.code_digest or entry.code_digest,
        fingerprint="/".join(filter(None, [FINGERPRINT, own.fingerprint])),
    )
    return Blueprint(kind, options, spec).with_options(options)
