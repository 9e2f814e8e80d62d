"""A run's provenance: the tasks, the code and the first weights that made its results."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import coplay
from coplay import plugins, sources
from coplay.errors import NotFoundError, PreconditionError, naming
from coplay_learner import algorithms, state
from coplay_learner.config.schema import RunConfig
from coplay_learner.config.sources import run_path
from coplay_learner.store.checkpoints import Checkpoints
from coplay_learner.store.kept import Choice, KeptPolicies
from coplay_learner.store.migrations.checkpoint import stored_weights
from coplay_learner.store.migrations.records import upgrade_provenance
from coplay_learner.tasks.stages import Stage, plan
from coplay_learner.tasks.task import TaskRecord

FORMAT = 2
_UNRECORDED = {"an earlier release": ""}


@dataclass(frozen=True)
class Provenance:
    """Holds a run's provenance. A digest is None where a run of Coplay 0.2 did not record it."""

    algorithm_digest: str | None
    """The digest of all teams' outside algorithms and scripts, or empty without any."""
    stages: tuple[tuple[TaskRecord, ...], ...]
    """The tasks of each stage. A run of Coplay 0.2 may not tell those of all."""
    start_digest: str | None
    """The digest of the weights that `start_from` gave, or empty without that key."""
    switches: tuple[str, ...] = ()
    """A sentence for each resume at which the code had changed."""
    unverified: tuple[str, ...] = ()
    """What got its first digest only at a resume, and so is not known for the steps before it."""
    built_in: dict[str, str] = field(default_factory=dict)
    """Digests of Coplay's own learning code, by keys such as "ppo in Coplay 0.4.0".

    Only those of one release are compared. So an edit is a change, and an upgrade is none.
    """

    @property
    def tasks(self) -> list[TaskRecord]:
        """The tasks of all stages."""
        return [task for stage in self.stages for task in stage]

    def changes(self, now: "Provenance") -> list[str]:
        """Lists every way in which `now` is known to differ from this."""
        found = self._learner_changes(now)
        found += [change for old, new in self._pairs(now) for change in old.changes(new)]
        if self.start_digest and now.start_digest and self.start_digest != now.start_digest:
            found.append("the weights that start_from names have changed")
        return list(dict.fromkeys(change for change in found if change))

    def unknowns(self, now: "Provenance") -> list[str]:
        """Lists what `now` has a digest of, but this does not, so that a change cannot be seen."""
        found = list(self.unverified)
        if self.algorithm_digest is None and now.algorithm_digest:
            found.append("the code of the algorithm")
        for old, new in self._pairs(now):
            if old.code_digest is None and new.code_digest:
                found.append(f"the code of {new.env}")
        if self.start_digest is None and now.start_digest:
            found.append("the weights of start_from")
        return list(dict.fromkeys(found))

    def resumed(self, planned: Sequence[Stage], stage: int, steps: int) -> "Provenance":
        """Returns the provenance of this run once it goes on as now planned, in that stage.

        Finished stages keep the tasks that they played, and later ones take the new.
        """
        frozen = self.tasks[-1].weights_digests if self.tasks else {}
        now = of_code(planned, None, frozen)
        padded = self.stages + ((),) * len(now.stages)
        found = self._learner_changes(now)
        for old, new in zip(padded[stage], now.stages[stage], strict=False):
            found += old.changes(new)
        switches = self.switches
        if changes := [change for change in dict.fromkeys(found) if change]:
            switches += (f"at step {steps:,}, {' and '.join(changes)}",)
        return dataclasses.replace(
            self.joined_by(now),
            algorithm_digest=now.algorithm_digest,
            stages=padded[:stage] + now.stages[stage:],
            switches=switches,
            unverified=tuple(self.unknowns(now)),
        )

    def joined_by(self, other: "Provenance") -> "Provenance":
        """Returns this provenance, for work in which the other's built-in code also had a part."""
        both = (self.built_in or _UNRECORDED) | (other.built_in or _UNRECORDED)
        return dataclasses.replace(self, built_in=both)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **dataclasses.asdict(self)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Provenance":
        try:
            stored = upgrade_provenance(stored)
            return cls(
                stored["algorithm_digest"],
                tuple(tuple(TaskRecord(**task) for task in stage) for stage in stored["stages"]),
                stored["start_digest"],
                tuple(stored["switches"]),
                tuple(stored["unverified"]),
                dict(stored.get("built_in", {})),
            )
        except (KeyError, TypeError) as error:
            raise PreconditionError(f"a run's provenance is damaged: {error!r}") from None

    def _learner_changes(self, now: "Provenance") -> list[str | None]:
        edited = [
            f"the code of {key} has changed"
            for key, digest in self.built_in.items()
            if now.built_in.get(key, digest) != digest
        ]
        return [algorithm_change(self.algorithm_digest, now.algorithm_digest), *edited]

    def _pairs(self, now: "Provenance") -> list[tuple[TaskRecord, TaskRecord]]:
        stages = zip(self.stages, now.stages, strict=False)
        return [pair for old, new in stages for pair in zip(old, new, strict=False)]


def expected(config: RunConfig, client: coplay.Client) -> Provenance:
    """Returns the provenance that a run of this config would have, if it started now."""
    return of_stages(plan(config, client))


def of_stages(stages: Sequence[Stage]) -> Provenance:
    """Returns the provenance of a new run with these stages. It reads the runs that they name."""
    config = stages[-1].config
    start_digest = ""
    if config.start_from:
        with naming("start_from"):
            start_digest = _weights_digest(run_path(config.start_from), config.start_checkpoint)
    opponents = {}
    for key, player in config.players.items():
        if player.run:
            with naming(key):
                opponents[key] = _weights_digest(run_path(player.run), player.checkpoint)
    return of_code(stages, start_digest, opponents)


def of_code(
    stages: Sequence[Stage], start_digest: str | None, weights_digests: Mapping[str, str]
) -> Provenance:
    """Returns the provenance of a new run, given the digests of the runs that its config names."""
    records = tuple(stage.mixture.records(weights_digests) for stage in stages)
    outside = algorithm_digest(stages[-1].config)
    return Provenance(outside, records, start_digest, built_in=_built_in_code(stages))


def _built_in_code(stages: Sequence[Stage]) -> dict[str, str]:
    """Returns a digest for each algorithm that learns, and one for what joins several teams."""
    modules: dict[str, list[str]] = {}
    for stage in stages:
        config, spec = stage.config, stage.mixture.tasks[0].spec
        tables = [config.algorithm]
        if spec.opposing_teams:
            tables = [config.algorithm_of(team) for team in config.roles(spec).learners]
            modules["teams"] = ["coplay_learner.teams.lineup"]
        for name in (table.get("name", "ppo") for table in tables):
            # An outside algorithm is made of the built-in ones that it inherits from.
            modules[name] = [kind.__module__ for kind in algorithms.find(name).__mro__]
            modules[name].append("coplay_learner.algorithms.transformed")
    release = metadata.version("coplay")
    return {f"{name} in Coplay {release}": built_in_digest(*own) for name, own in modules.items()}


@functools.cache
def built_in_digest(*modules: str) -> str:
    """Returns a digest of these modules of the learner, and of those that they import."""
    found: dict[str, sources.Source] = {}
    for module in modules:
        found |= sources.walk(module, _learners_source, with_packages=False)
    return sources.digest(found)[:16]


@functools.cache
def _learners_source(name: str) -> sources.Source | None:
    """Reads a module once, since a later edit does not reach this process."""
    # The list of all algorithms is left out, or an edit of one would count for every other.
    is_own = name.startswith("coplay_learner.") and name != algorithms.__name__
    return sources.find(name) if is_own else None


def algorithm_digest(config: RunConfig) -> str:
    """Returns the digest of the code of all outside algorithms and scripts, or else nothing."""
    config.require_players_named()
    digests = [plugins.digest(name) for name in sorted(set(config.outside_players().values()))]
    if len(digests) > 1:
        return state.digest(digests)
    return digests[0] if digests else ""


def algorithm_change(before: str | None, now: str | None) -> str | None:
    if before and now and before != now:
        return "the code of the algorithm has changed"
    return None


def _weights_digest(run: Path, choice: Choice) -> str:
    if not run.is_dir():
        raise NotFoundError(f"{run} is no run")
    policies = KeptPolicies(run)
    if policies.entries():
        return policies.find(choice).weights_digest
    _, checkpoint = Checkpoints(run).choose(choice)
    return state.digest(stored_weights(checkpoint))
