"""Reads and writes a run's folder, whose files docs/reference/runs.md describes."""

import contextlib
import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tomli_w

from coplay.errors import NotFoundError, PreconditionError
from coplay_learner.config.schema import RunConfig, parse_config
from coplay_learner.config.sources import PRETRAINED, leaves, read_toml, run_path
from coplay_learner.store import files, provenance
from coplay_learner.store.checkpoints import Checkpoints
from coplay_learner.store.formats import Row
from coplay_learner.store.kept import KeptPolicies
from coplay_learner.store.migrations.checkpoint import stage_specs
from coplay_learner.store.migrations.records import unrecorded_provenance
from coplay_learner.store.migrations.stacks import with_flat_stacks
from coplay_learner.store.provenance import Provenance

FORMAT = 1
"""The format of summary.json and metrics.jsonl."""

_FREE_ON_RESUME: dict[str, Any] = {
    "format": True,
    "steps": True,
    "device": True,
    "checkpoint": True,
    "seats": {"timeout", "late", "share"},
}


class RunFolder:
    """The files of one run. Making one reads and writes nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path = run_path(path)
        self.config_path = path / "config.toml"
        self.summary_path = path / "summary.json"
        self.metrics_path = path / "metrics.jsonl"
        self.curve_path = path / "curve.png"
        self.provenance_path = path / "provenance.json"
        self.origin_path = path / "origin.json"  # Only an imported run has one.
        self.checkpoints = Checkpoints(path)
        self.policies = KeptPolicies(path)

    def config(self, named: Iterable[str] = ()) -> RunConfig:
        """Reads the config. It may be someone else's, so only the `named` code is imported."""
        if not self.config_path.is_file():
            raise NotFoundError(f"{self.path} is no run: it has no config.toml")
        values = read_toml(self.config_path)
        return parse_config(with_flat_stacks(values, self.policies), named=named)

    def read_as_stored(self, config: RunConfig) -> RunConfig:
        """Returns what a config means when it goes on with this run.

        It has the run's format, in which the same settings may mean something else. And stages
        that took their `steps` from the run keep those, so that the config still reruns it.
        """
        stored = self.config()
        changes: dict[str, Any] = {"format": stored.format}
        if stored.algorithm.get("flat_stacks") and "flat_stacks" in config.algorithm:
            changes["algorithm.flat_stacks"] = True
        if config.curriculum.stages and "steps" not in config.curriculum.set:
            steps = stored.curriculum.set.get("steps", stored.steps)
            if steps != config.steps or "steps" in stored.curriculum.set:
                changes["curriculum.set.steps"] = steps
        return config.changed(changes)

    def difference(self, config: RunConfig) -> str | None:
        """Says why `config` is not this run's own, if it is not."""
        own = self.read_as_stored(self.config().changed({"steps": config.steps}))
        stored = leaves(own.model_dump(exclude=_FREE_ON_RESUME))
        given = leaves(self.read_as_stored(config).model_dump(exclude=_FREE_ON_RESUME))
        for key in stored | given:
            if stored.get(key) != given.get(key):
                was, now = (repr(side[key]) if key in side else "unset" for side in (stored, given))
                return f"{key} is {was} there, and {now} here"
        return None

    @contextlib.contextmanager
    def claim(self, config: RunConfig, *, resume: bool) -> Iterator[None]:
        """Holds the folder for training, if nothing in it would be lost."""
        self._check_free(config, resume)
        with files.provisional(self.path), files.exclusive(self.path):
            self._check_free(config, resume)
            files.remove_partials(self.path)
            yield

    def begin(self, config: RunConfig, known_by: Provenance) -> None:
        """Marks the run as unfinished, and records what it trains under from now on."""
        self.summary_path.unlink(missing_ok=True)
        files.write_text(self.config_path, tomli_w.dumps(config.model_dump()))
        files.write_json(self.provenance_path, known_by.to_json())

    def provenance(self) -> Provenance | None:
        """Reads the provenance, or returns None if the run has not begun. It imports no code."""
        if self.provenance_path.is_file():
            return Provenance.from_json(files.read_json(self.provenance_path, provenance.FORMAT))
        summary = self.summary()
        if summary is None and not self.checkpoints.steps():
            return None
        specs = [] if summary else stage_specs(self.checkpoints.newest_whole(lazily=True))
        return Provenance.from_json(unrecorded_provenance(self.config(), summary, specs))

    def summary(self) -> dict[str, Any] | None:
        """Reads the summary, or returns None if the run has not finished."""
        if not self.summary_path.is_file():
            return None
        return files.read_json(self.summary_path, FORMAT)

    def write_summary(self, summary: dict[str, Any]) -> None:
        files.write_json(self.summary_path, {"format": FORMAT, **summary})

    def rows(self) -> list[Row]:
        """Reads the lines of metrics.jsonl, without a last one that a crash left incomplete."""
        lines = self.metrics_path.read_bytes().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.endswith(b"\n")]

    def _check_free(self, config: RunConfig, resume: bool) -> None:
        if self.path.resolve().is_relative_to(PRETRAINED.resolve()):
            raise PreconditionError(
                "a shipped policy is never trained in place: name it in start_from, and choose "
                "another --out"
            )
        if not files.holds_files(self.path):
            return
        if not self.config_path.is_file():
            raise PreconditionError(f"{self.path} holds other files: choose another --out")
        if not resume:
            raise PreconditionError(
                f"{self.path} already holds a run: go on with --resume, or choose another --out"
            )
        workers = self.config().workers
        if workers != config.workers:
            raise PreconditionError(
                f"{self.path} has workers = {workers}, and cannot resume with {config.workers}, "
                f"as each has its own copies and random streams. Keep {workers}, or start a new "
                f"run from its weights with --set start_from={self.path}"
            )
        difference = self.difference(config)
        if difference:
            raise PreconditionError(f"{self.path} holds a run with other settings: {difference}")


@contextlib.contextmanager
def next_free_folder(name: str) -> Iterator[Path]:
    """Makes the next free runs/NAME-N, which stays only if it gets files."""
    with contextlib.ExitStack() as stack:
        for number in itertools.count(max(_numbered(name), default=0) + 1):
            path = Path("runs", f"{name}-{number}")
            # Another command may take the same number at this very moment.
            with contextlib.suppress(FileExistsError):
                stack.enter_context(files.provisional(path, exist_ok=False))
                break
        yield path


def folder_to_resume(name: str, config: RunConfig) -> Path:
    """Returns the last runs/NAME-N that has these settings."""
    for _, run in sorted(_numbered(name).items(), reverse=True):
        if run.config_path.is_file() and run.difference(config) is None:
            return run.path
    raise NotFoundError(f"no runs/{name}-N has these settings: name the run with --out")


def _numbered(name: str) -> dict[int, RunFolder]:
    numbers = {path: path.name.removeprefix(f"{name}-") for path in Path("runs").glob("*-*")}
    return {int(number): RunFolder(path) for path, number in numbers.items() if number.isdecimal()}
