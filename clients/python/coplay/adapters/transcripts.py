"""Reads a hosted game's own rewards and infos from a step, with a row for each agent."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from coplay import values
from coplay.specs import Spec
from coplay.steps import Step
from coplay.tensors import Array
from coplay.v1.value_pb2 import Value

Infos = dict[str, Any]

_REWARDS, _INFOS = 1, -1
"""Where the rewards and the infos are in the tuple that a game's `step` or `reset` returns."""


def own_infos(spec: Spec, step: Step, method: Literal["reset", "step"]) -> list[Infos]:
    """Returns each row's info from a method, which is empty if its copy did not call that.

    What is under no agent's id, such as infos["__common__"], goes to every agent of the copy.
    """
    rows = []
    for infos in _results(step, method, _INFOS):
        common: Infos = {}
        for owner, info in infos.items():
            if owner not in spec.agent_ids:
                common |= info if isinstance(info, Mapping) else {owner: info}
        for agent in spec.agent_ids:
            own = infos.get(agent)
            rows.append(common | (own if isinstance(own, dict) else {}))
    return rows


def own_rewards(spec: Spec, step: Step) -> Array:
    """Returns each row's reward as float64, from any transcript, since `step.reward` is rounded."""
    if step.transcripts is None:
        return step.reward.ravel().astype(np.float64)
    paid = _results(step, "step", _REWARDS)
    rows = [np.asarray(each.get(agent, 0)).item() for each in paid for agent in spec.agent_ids]
    return np.array(rows, np.float64)


def batch_infos(rows: Sequence[Infos]) -> Infos:
    """Returns the infos as a Gymnasium VectorEnv does, where "_KEY" marks the rows with KEY.

    Gymnasium forces all values into the type and shape of the first. Here numbers of several types
    get one that holds them all, and values of several shapes stay objects.
    """
    infos: Infos = {}
    for key in dict.fromkeys(key for own in rows for key in own):
        has_key = np.array([key in own for own in rows])
        given = [own[key] for own in rows if key in own]
        column: Any
        if all(isinstance(value, dict) for value in given):
            column = batch_infos([own.get(key, {}) for own in rows])
        elif _are_stackable(given):
            stacked = np.array(given)
            column = np.zeros((len(rows), *stacked.shape[1:]), stacked.dtype)
            column[has_key] = stacked
        else:
            column = np.fromiter((own.get(key) for own in rows), object, len(rows))
        infos[key], infos[f"_{key}"] = column, has_key
    return infos


def _are_stackable(given: Sequence[Any]) -> bool:
    if not all(isinstance(value, int | float | np.number | np.ndarray) for value in given):
        return False
    return len({getattr(value, "shape", ()) for value in given}) == 1


def _results(step: Step, method: str, place: int) -> list[Mapping[Any, Any]]:
    """Returns one of the dicts that a method gave in each copy, and leaves the rest packed."""
    results: list[Mapping[Any, Any]] = [{} for _ in step.lost]
    for copy, transcript in enumerate(step.transcripts or ()):
        result: Value = getattr(transcript, method)
        if result.tuple.items:
            results[copy] = values.unpack(result.tuple.items[place])
    return results
