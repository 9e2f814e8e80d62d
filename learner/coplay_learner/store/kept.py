"""The policies that a run keeps: its latest, its best, each finish, and a bounded history.

A policy's file is whole before the index names it, and is deleted only after the index has dropped
it. So a kill at any moment leaves every policy that the index lists.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from coplay.errors import InvalidArgumentError, NotFoundError, PreconditionError
from coplay.hints import brief
from coplay_learner.config.schema import CheckpointConfig
from coplay_learner.history import most_crowded
from coplay_learner.state import digest
from coplay_learner.store import archives, files
from coplay_learner.store.formats import POLICY_FORMAT, PolicyFile, PolicyState, Row, mean_of
from coplay_learner.tasks.task import TaskRecord

INDEX_FORMAT = 1

Choice = str | int
"""A choice is "latest", "best", or the steps after which a policy was kept."""


@dataclass(frozen=True, kw_only=True)
class KeptPolicy:
    """Describes one kept policy, as an entry of the index."""

    steps: int
    stage: int
    on_target: bool
    """Whether it is from the last stage, which trains on the run's own task."""
    switches: list[str]
    """The run's `Provenance.switches` when it kept the policy."""
    algorithm_digest: str | None
    weights_digest: str
    evaluation: Row | None
    """The means of the run's own evaluation of it, if there was one."""
    finished: bool
    """Whether the run finished with it."""
    best: bool = False
    """Whether it is the best of those with the same switches."""

    @property
    def file_name(self) -> str:
        # A resume that is not exact can come to the same steps again, with other weights.
        suffix = digest([self.weights_digest, self.stage, self.switches])[:8]
        return f"{self.steps:012d}-{suffix}.pt"


class KeptPolicies:
    """Manages a run's policies/, whose index lists the policies in the order of their keeping."""

    def __init__(self, run: Path) -> None:
        self._folder = run / "policies"
        self._index = self._folder / "index.json"

    def entries(self) -> list[KeptPolicy]:
        if not self._index.is_file():
            return []
        index = files.read_json(self._index, INDEX_FORMAT)
        try:
            return [KeptPolicy(**entry) for entry in index["policies"]]
        except (KeyError, TypeError):
            raise PreconditionError(f"{self._index} is damaged") from None

    def add(
        self,
        entry: KeptPolicy,
        state: PolicyState,
        tasks: Sequence[TaskRecord],
        settings: CheckpointConfig,
    ) -> None:
        """Keeps a policy as the latest, and drops those that there is no longer reason to keep."""
        before = self.entries()
        path = self._folder / entry.file_name
        others = [other for other in before if other.file_name != entry.file_name]
        for same in before:
            if same.file_name == entry.file_name:
                evaluation = entry.evaluation or same.evaluation
                finished = entry.finished or same.finished
                entry = dataclasses.replace(entry, evaluation=evaluation, finished=finished)
        records = [dataclasses.asdict(task) for task in tasks]
        archives.write(path, PolicyFile(format=POLICY_FORMAT, tasks=records, **state))

        after = _thin_out(_mark_best([*others, entry], settings), settings.history)
        listed = [dataclasses.asdict(kept) for kept in after]
        files.write_json(self._index, {"format": INDEX_FORMAT, "policies": listed})
        for name in {old.file_name for old in before} - {kept.file_name for kept in after}:
            (self._folder / name).unlink(missing_ok=True)

    def best(self) -> KeptPolicy | None:
        """Returns the best since the last switch, if the target has been evaluated since then."""
        entries = self.entries()
        for entry in entries:
            if entry.best and entry.switches == entries[-1].switches:
                return entry
        return None

    def find(self, choice: Choice) -> KeptPolicy:
        """Returns the entry for that choice. It never gives another in its place."""
        entries, choice = self.entries(), parse_choice(choice)
        if choice == "latest":
            return entries[-1]
        if choice == "best":
            best = self.best()
            if best is not None:
                return best
            raise NotFoundError(
                f"{self._folder.parent} has no best policy yet: that needs an evaluation on its "
                "own task, under its present code"
            )
        for entry in reversed(entries):
            if entry.steps == choice:
                return entry
        steps = [entry.steps for entry in entries]
        raise no_such_policy(self._folder.parent, choice, steps)

    def read(self, choice: Choice) -> tuple[KeptPolicy, PolicyFile]:
        entry = self.find(choice)
        while True:
            try:
                content = archives.read(self._folder / entry.file_name, POLICY_FORMAT)
            except FileNotFoundError:
                # A run that is still training may have replaced it this very moment.
                missing, entry = entry, self.find(choice)
                if entry == missing:
                    raise NotFoundError(f"{self._folder / entry.file_name} is gone") from None
            else:
                return entry, cast(PolicyFile, content)


def parse_choice(choice: Choice) -> Choice:
    """Checks a choice, and turns steps that were written as text into a number."""
    if choice in ("latest", "best"):
        return choice
    digits = str(choice).replace(",", "").replace("_", "")
    if not digits.isdecimal():
        raise InvalidArgumentError(
            f"the checkpoint is {brief(choice)}, but should be 'latest', 'best' or a step count"
        )
    return int(digits)


def no_such_policy(run: Path, choice: Choice, steps: Sequence[int]) -> NotFoundError:
    wanted = "best policy" if choice == "best" else f"policy from step {choice}"
    listed = ", ".join(str(count) for count in sorted(set(steps)))
    return NotFoundError(f"{run} kept no {wanted}. It has those from the steps {listed}")


def _mark_best(entries: list[KeptPolicy], settings: CheckpointConfig) -> list[KeptPolicy]:
    """Chooses the best since the last switch. Those that were best before it stay marked.

    A tie in the metric goes to the higher return, and then to the later policy.
    """
    switches = entries[-1].switches
    rivals = [entry for entry in entries if entry.switches == switches and entry.on_target]
    reported = [key for entry in rivals for key in entry.evaluation or {}]
    metric = settings.metric or _default_metric(reported)
    # With teams, a key such as won/TEAM has its own return, return/TEAM.
    _, slash, owner = metric.partition("/")
    tie_break = "return" if "return" in reported else f"return{slash}{owner}"
    sign = 1 if settings.goal == "max" else -1

    def rank(entry: KeptPolicy) -> tuple[float, float, int]:
        assert entry.evaluation is not None
        value = mean_of(entry.evaluation, metric)
        return sign * value, entry.evaluation.get(tie_break, 0), entry.steps

    measured = [entry for entry in rivals if entry.evaluation and math.isfinite(rank(entry)[0])]
    best = max(measured, key=rank, default=None)
    return [
        dataclasses.replace(entry, best=entry is best) if entry.switches == switches else entry
        for entry in entries
    ]


def _default_metric(reported: Sequence[str]) -> str:
    """An evaluation of teams has no plain return, and puts its main result first."""
    if reported and "return" not in reported:
        return reported[0]
    return "won" if "won" in reported else "return"


def _thin_out(entries: list[KeptPolicy], most: int) -> list[KeptPolicy]:
    """Leaves a history of at most `most` evaluated policies, spread evenly over the run."""
    latest = entries[-1]
    history = [
        place
        for place, entry in enumerate(entries)
        if entry.evaluation and not (entry.best or entry.finished or entry.steps == latest.steps)
    ]
    steps = {
        place: entry.steps
        for place, entry in enumerate(entries)
        if place in history or entry is latest or entry.best or entry.finished
    }
    dropped = most_crowded(steps, history, len(history) - most)
    return [entries[place] for place in steps if place not in dropped]
