"""Keeps a study's folder, and says which run folder belongs to which arm and seed."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from coplay.errors import CoplayError
from coplay_learner.config.schema import RunConfig
from coplay_learner.store import files
from coplay_learner.store.folder import RunFolder
from coplay_learner.store.provenance import Provenance
from coplay_learner.studies.analysis import Analysis, StudyResults, in_one_report
from coplay_learner.studies.identity import obstacles, portable_key, settings_key
from coplay_learner.studies.names import first_free, slug
from coplay_learner.studies.plan import Arm, Comparison, Job
from coplay_learner.studies.results import ArmResult, RunResult
from coplay_learner.studies.storage import findings, index

MANIFEST = "study.json"


class StudyFolder:
    """Finds the folder of each run by its settings and its code, never by its arm's name.

    So a renamed arm keeps its runs, a changed one never inherits stale results, and arms that are
    equal share theirs. `provenances` holds today's code for the `settings_key` of each arm.
    """

    def __init__(self, path: Path, provenances: Mapping[str, Provenance]) -> None:
        self.path = path
        self._provenances = dict(provenances)
        self._jobs: dict[tuple[str, int], Job] = {}
        self._stored: dict[tuple[str, int], dict[Path, str]] = {}
        """The stored runs' folders, each with its `settings_key`, by portable key and seed."""
        self._taken: set[Path] = set()

    @contextlib.contextmanager
    def claim(self, named: Sequence[str]) -> Iterator[None]:
        """Holds the folder, and finds the runs in it. `named` is the study's outside code."""
        with index.claim(self.path / MANIFEST, "--out"):
            for path in sorted(self.path.glob("runs/*/seed-*")):
                self._note_stored(path, named)
            yield

    def assign(self, comparisons: Sequence[Comparison]) -> list[Job]:
        """Finds or names each run's folder.

        The jobs come seed by seed, so that a study that stops early has whole seeds: first come
        those of every comparison's first seed, then those of its second, and so on.
        """
        jobs: dict[tuple[str, int], Job] = {}
        for turn in range(max((len(each.seeds) for each in comparisons), default=0)):
            for comparison in comparisons:
                if turn >= len(comparison.seeds):
                    continue
                prefix = f"{comparison.name}: " if len(comparisons) > 1 else ""
                seed = comparison.seeds[turn]
                for arm in comparison.arms:
                    key = settings_key(arm.config), seed
                    if key not in self._jobs:
                        self._jobs[key] = self._new_job(prefix + arm.name, arm.config, seed)
                    jobs[key] = self._jobs[key]
        return list(jobs.values())

    def admit(self, arm: Arm, like: Arm) -> None:
        """Adds an arm that was not planned, and that has the code of one that was."""
        self._provenances[settings_key(arm.config)] = self._provenances[settings_key(like.config)]

    def job(self, arm: Arm, seed: int) -> Job:
        return self._jobs[settings_key(arm.config), seed]

    def write_manifest(
        self, comparisons: Sequence[Comparison], kept_in: Path | None, ended: Iterable[RunResult]
    ) -> None:
        """Lists each arm's run folders, why any failed, and where findings are `kept_in`."""

        def runs(arm: Arm, seeds: list[int]) -> list[str]:
            return [self.job(arm, seed).path.relative_to(self.path).as_posix() for seed in seeds]

        entries = []
        for comparison in comparisons:
            arms = [[arm.name, runs(arm, comparison.seeds)] for arm in comparison.arms]
            entry = index.entry_of(comparison, comparison.references, arms)
            # Which metric an outside figure is of may be known only once a run has finished.
            entry["settings"]["outside"] = {
                name: figures.model_dump() | {"values": value}
                for name, (figures, value) in comparison.outside.items()
            }
            entries.append(entry)
        failed = {
            run.path.relative_to(self.path).as_posix(): run.cause for run in ended if run.cause
        }
        head: dict[str, Any] = {"failed": failed} if failed else {}
        if kept_in:
            head["findings"] = os.path.relpath(kept_in.resolve(), self.path.resolve())
        index.write(self.path / MANIFEST, entries, **head)

    def _note_stored(self, path: Path, named: Sequence[str]) -> None:
        if not files.holds_files(path):
            return
        self._taken.add(path)
        try:
            config = RunFolder(path).config(named)
        except CoplayError as error:
            # The user's algorithm may have lost an option since, which must not block the study.
            print(f"A stored run is not used, and stays as it is: {path}: {error}")
        else:
            alike = self._stored.setdefault((portable_key(config), config.seed), {})
            alike[path] = settings_key(config)

    def _new_job(self, name: str, config: RunConfig, seed: int) -> Job:
        """Returns a job in a stored run's folder if one had today's code, or else in a new one."""
        key = settings_key(config)
        label, now = f"{name}, seed {seed}", self._provenances[key]
        config = config.model_copy(update={"seed": seed})
        reasons: list[str] = []
        alike = self._stored.get((portable_key(config), seed), {})
        for path in sorted(alike, key=lambda path: alike[path] != key):
            # A run that names other folders may be another arm's, and would refuse to resume.
            is_own = alike[path] == key
            if not (is_own or RunFolder(path).summary_path.is_file()):
                continue
            try:
                stored = RunFolder(path).provenance()
            except CoplayError as error:
                found = [str(error)]
            else:
                found = obstacles(stored, now) if stored else []
            if not found:
                return Job(label, config, path, now)
            reasons += found if is_own else []
        return Job(label, config, self._free_path(name, seed), now, tuple(dict.fromkeys(reasons)))

    def _free_path(self, name: str, seed: int) -> Path:
        def path(stem: str) -> Path:
            return self.path / "runs" / stem / f"seed-{seed}"

        free = path(first_free(slug(name), lambda stem: path(stem) in self._taken))
        self._taken.add(free)
        return free


def read(folder: Path) -> StudyResults:
    """Reads a study's folder, or else its findings, which also hold runs from other folders."""
    manifest = index.read(folder / MANIFEST)
    with index.reading(folder / MANIFEST):
        if "findings" in manifest and findings.are_in(folder / manifest["findings"]):
            return findings.read(folder / manifest["findings"])
        failed = {folder / path: cause for path, cause in manifest.get("failed", {}).items()}
        analyses = [_analysis(folder, entry, failed) for entry in manifest["comparisons"]]
    return StudyResults(folder.resolve().name, "", in_one_report(analyses))


def _analysis(folder: Path, entry: index.Entry, failed: Mapping[Path, str]) -> Analysis:
    results, unstarted = [], []
    for name, paths in entry["arms"]:
        runs = []
        for seed, path in zip(entry["seeds"], paths, strict=True):
            run = RunResult.read(seed, folder / path)
            if run.path in failed and not run.summary:
                run = dataclasses.replace(run, failure=failed[run.path])
            runs.append(run)
        folders = [RunFolder(run.path) for run in runs]
        if started := [each for each in folders if each.config_path.is_file()]:
            results.append(ArmResult(Arm(name, started[0].config()), runs))
        else:
            causes = [run.cause for run in runs if run.cause]
            unstarted.append(f"{name} (it failed: {causes[0]})" if causes else name)
    return index.analysis_of(entry, results, unstarted)
