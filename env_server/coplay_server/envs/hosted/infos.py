"""Sums up the infos that a hosted environment's agents report over an episode."""

import numbers
import warnings
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from coplay.specs import Aggregate

MAX_KEYS = 256
RESERVED_KEYS = ("return", "action_mask", "active_agent")
LARGEST = float(np.finfo(np.float32).max)


class EpisodeInfos:
    """Keeps each agent's own value for each key, so that one which has left still counts.

    With `aggregates`, only those keys are kept. Without, the last value of every number is.
    """

    def __init__(
        self, places: Mapping[Hashable, int], aggregates: Mapping[str, Aggregate] | None
    ) -> None:
        self._places = places
        self._aggregates = aggregates
        self._took_part: set[int] = set()
        self._totals: dict[str, dict[int, tuple[float, int]]] = {}
        """For each key and agent, this holds a total and the count to divide it by."""

    def start(self, infos: Mapping[Any, Any], agents: Iterable[Hashable]) -> None:
        """Begins an episode. What its reset reports is a last value, but no step's."""
        self._took_part = {self._places[agent] for agent in agents}
        self._totals = {}
        for key, reports in self._read(infos, self._took_part).items():
            if self._aggregate(key) == "last":
                self._record(key, reports)

    def add(self, infos: Mapping[Any, Any], agents: Iterable[Hashable]) -> dict[str, float]:
        """Counts a step in which these agents were present, and returns its TimeStep.info."""
        present = {self._places[agent] for agent in agents}
        self._took_part |= present
        step_info = {}
        for key, reports in self._read(infos, present).items():
            self._record(key, reports)
            step_info[key] = sum(reports.values()) / len(reports)
        for key in self._totals:
            if self._aggregate(key) == "last":
                step_info[key] = self._mean(key)
        return step_info

    def summary(self) -> dict[str, tuple[float, float]]:
        """Returns the episode's TimeStep.episode_info so far."""
        return {
            key: (self._mean(key), len(totals) / len(self._took_part))
            for key, totals in self._totals.items()
        }

    def save(self) -> dict[str, Any]:
        """Returns all that it has counted, as plain data."""
        return {"took_part": sorted(self._took_part), "totals": self._totals}

    def restore(self, saved: dict[str, Any]) -> None:
        """Goes back to what `save` returned."""
        self._took_part, self._totals = set(saved["took_part"]), saved["totals"]

    def _aggregate(self, key: str) -> Aggregate:
        return "last" if self._aggregates is None else self._aggregates[key]

    def _mean(self, key: str) -> float:
        totals = self._totals[key].values()
        return sum(total / count for total, count in totals) / len(totals)

    def _record(self, key: str, reports: dict[int, float]) -> None:
        if key not in self._totals and len(self._totals) >= MAX_KEYS and self._aggregates is None:
            warnings.warn(
                f"only {MAX_KEYS} info keys are reported: choose them with info_aggregates",
                stacklevel=1,
            )
            return
        self._took_part.update(reports)
        totals, aggregate = self._totals.setdefault(key, {}), self._aggregate(key)
        for place, value in reports.items():
            total, count = totals.get(place, (0.0, 0))
            if aggregate == "last":
                totals[place] = value, 1
            elif aggregate == "sum":
                totals[place] = total + value, 1
            else:
                totals[place] = total + value, count + 1

    def _read(self, infos: Mapping[Any, Any], present: set[int]) -> dict[str, dict[int, float]]:
        """Returns the numbers by key and agent.

        A number under no agent's id, such as in infos["__common__"], counts for all who are there.
        """
        reports: dict[str, dict[int, float]] = {}
        for owner, info in infos.items():
            place = self._places.get(owner)
            if not isinstance(info, Mapping):
                info = {owner: info} if place is None else {}
            for key, value in info.items():
                number = _number(value) if self._is_reported(key) else None
                if number is None:
                    continue
                if place is not None:
                    reports.setdefault(key, {})[place] = number
                elif present:
                    reports[key] = dict.fromkeys(present, number) | reports.get(key, {})
        return reports

    def _is_reported(self, key: Any) -> bool:
        if self._aggregates is not None:
            return key in self._aggregates
        return isinstance(key, str) and key not in RESERVED_KEYS


def is_number(value: Any) -> bool:
    """Whether a value is a plain number or a flag."""
    return isinstance(value, numbers.Real | np.bool_)


def _number(value: Any) -> float | None:
    """Returns None for all but one finite number. NaN often stands for "no value yet"."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, np.generic):
        value = value.item()
    if is_number(value) and abs(value) <= LARGEST:
        return float(value)
    return None
