"""Decides which runs are the same experiment: those with the same settings and the same code."""

import json
from pathlib import Path

from coplay_learner.config import sources
from coplay_learner.config.schema import RunConfig
from coplay_learner.store.provenance import Provenance


def settings_key(config: RunConfig) -> str:
    """Returns a text that two configs share if their runs differ in nothing but the seed."""
    return json.dumps(config.model_dump(exclude={"format", "checkpoint", "seed"}), sort_keys=True)


def portable_key(config: RunConfig) -> str:
    """Returns the `settings_key` without the folders of the runs that the config names.

    Their folders differ between machines, and a run's provenance knows them by their weights.
    """
    values = json.loads(settings_key(config))
    folders = sources.resolved_folders(sources.flatten(values), Path())
    return json.dumps(sources.override(values, dict.fromkeys(folders, "a run")), sort_keys=True)


def obstacles(stored: Provenance, now: Provenance) -> list[str]:
    """Returns every reason why a stored run cannot stand for one that is made under `now`."""
    reasons = [f"it switched code {switch}" for switch in stored.switches]
    reasons += stored.changes(now)
    reasons += [f"no digest of {what} was recorded" for what in stored.unknowns(now)]
    return reasons


def may_be_pooled(first: Provenance | None, second: Provenance | None) -> bool:
    """Returns whether two finished runs of the same settings may be seeds of one arm.

    None stands for a run whose provenance cannot be read.
    """
    if first is None or second is None:
        return first is second
    return not (obstacles(first, second) or obstacles(second, first))
