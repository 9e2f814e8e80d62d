"""Keeps a study's results as small text files, from which it can be reported and carried on.

`findings.json` lists the comparisons. Each arm has a file in `arms/`, whose first line holds its
config and its code, and whose other lines each hold one seed's summary and curve.
"""

import contextlib
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from coplay.errors import CoplayError, PreconditionError, naming
from coplay.validation import validate
from coplay_learner.config.schema import RunConfig, parse_config
from coplay_learner.store import files
from coplay_learner.store.formats import Row
from coplay_learner.store.provenance import Provenance
from coplay_learner.studies.analysis import Analysis, StudyResults, in_one_report
from coplay_learner.studies.identity import obstacles, portable_key, settings_key
from coplay_learner.studies.names import first_free, slug
from coplay_learner.studies.plan import Arm, Job, Study
from coplay_learner.studies.results import ArmResult, RunResult, by_steps, check_summary
from coplay_learner.studies.storage import index

INDEX = "findings.json"

Curve = dict[str, list[float | None]]
"""A run's rows as columns, with None where a row lacks the key."""


@dataclass
class _Record:
    """The finished runs of one config under one version of the code."""

    path: Path
    config: dict[str, Any]
    code: Provenance
    runs: dict[int, RunResult] = field(default_factory=dict)
    curves: dict[int, Curve] = field(default_factory=dict)
    key: str = ""
    """The config's `settings_key`. It is empty in a record that is read only for a report."""

    @classmethod
    def read(cls, path: Path) -> "_Record":
        with index.reading(path):
            lines = path.read_text(encoding="utf-8-sig").splitlines()
            head, *runs = [json.loads(line) for line in lines if line.strip()]
            if head["format"] > index.FORMAT:
                raise PreconditionError(f"{path} needs a newer Coplay")
            record = cls(path, head["config"], Provenance.from_json(head["provenance"]))
            for run in runs:
                record.add(run["seed"], head["summary"] | run["summary"], run["curve"])
        return record

    def add(self, seed: int, summary: dict[str, Any], curve: Curve) -> None:
        check_summary(summary, self.path)
        self.runs[seed] = RunResult(seed, self.place(seed), summary, self.code, _rows(curve))
        self.curves[seed] = curve

    def place(self, seed: int) -> Path:
        """Returns a path that stands for one run, where a report would have its folder."""
        return self.path / f"seed-{seed}"

    def write(self) -> None:
        """Writes the file. What all summaries agree on stands once, in the first line."""
        summaries = {seed: self.runs[seed].summary for seed in sorted(self.runs)}
        first = next(iter(summaries.values()), {})
        shared = {
            key: first[key]
            for key in ("task", "env", "device", "builds", "versions")
            if key in first and all(each.get(key) == first[key] for each in summaries.values())
        }
        head = {"format": index.FORMAT, "config": self.config, "provenance": self.code.to_json()}
        lines: list[dict[str, Any]] = [head | {"summary": shared}]
        for seed, summary in summaries.items():
            own = {key: value for key, value in summary.items() if key not in shared}
            lines.append({"seed": seed, "summary": own, "curve": self.curves[seed]})
        self.path.parent.mkdir(exist_ok=True)
        text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
        files.write_text(self.path, text)


class Findings:
    """Adds a study's runs to a folder of findings. A recorded run is never changed."""

    def __init__(self, path: Path, study: Study) -> None:
        self.path = path
        self._head = {"name": study.name, "description": study.description}
        self._records: dict[str, list[_Record]] = {}

    @contextlib.contextmanager
    def claim(self, named: Sequence[str]) -> Iterator[None]:
        """Holds the folder, and reads its records. `named` is the study's outside code."""
        if are_in(self.path):
            owner = index.read(self.path / INDEX).get("name")
            if owner != self._head["name"]:
                raise PreconditionError(
                    f"{self.path} holds the findings of {owner!r}: choose another --findings"
                )
        with index.claim(self.path / INDEX, "--findings", **self._head):
            for path in sorted(self.path.glob("arms/*.jsonl")):
                record = _Record.read(path)
                try:
                    config = parse_config(record.config, named=named)
                except CoplayError as error:
                    print(f"A record is not used, and stays as it is: {path}: {error}")
                else:
                    record.key = settings_key(config)
                    self._records.setdefault(portable_key(config), []).append(record)
            yield

    def run_of(self, job: Job) -> RunResult | None:
        """Returns the recorded run with this job's settings, seed and code, if there is one."""
        record = self._existing(job)
        return record.runs.get(job.config.seed) if record else None

    def obstacles(self, job: Job) -> list[str]:
        """Returns why a recorded run with this job's settings and seed cannot stand for it."""
        records, key = self._records.get(portable_key(job.config), []), settings_key(job.config)
        had_it = [each for each in records if each.key == key and job.config.seed in each.runs]
        return [why for record in had_it for why in obstacles(record.code, job.provenance)]

    def add(self, job: Job, run: RunResult) -> RunResult:
        """Records a finished run, and returns it as it will be read back."""
        record = self._record(job)
        code = run.provenance or job.provenance
        if not record.runs:
            record.code = replace(record.code, built_in=code.built_in)
        record.code = record.code.joined_by(code)
        summary = {key: run.summary[key] for key in run.summary if key != "provenance"}
        record.add(run.seed, summary, _curve(list(run.rows.values())))
        record.write()
        return record.runs[run.seed]

    def write_index(self, analyses: Sequence[Analysis], job_of: Callable[[Arm, int], Job]) -> None:
        """Lists the study's comparisons, with each arm's file."""

        def describe(result: ArmResult) -> dict[str, Any]:
            arm = result.arm
            record = self._record(job_of(arm, result.runs[0].seed))
            entry: dict[str, Any] = {"name": arm.name, "file": record.path.name}
            if not math.isnan(arm.position):
                entry |= {"series": arm.series, "position": arm.position}
                entry["predicted"] = arm.predicted
            failed = {run.seed: run.cause for run in result.runs if run.cause}
            return entry | ({"failed": failed} if failed else {})

        entries = [
            index.entry_of(each.comparison, each.references, list(map(describe, each.results)))
            for each in analyses
        ]
        index.write(self.path / INDEX, entries, **self._head)

    def _existing(self, job: Job) -> _Record | None:
        records = self._records.get(portable_key(job.config), [])
        return next((each for each in records if not obstacles(each.code, job.provenance)), None)

    def _record(self, job: Job) -> _Record:
        """Returns the record that the job belongs in, which it starts if there is none."""
        if record := self._existing(job):
            return record
        arms, name = self.path / "arms", job.label.rpartition(", seed")[0]
        stem = first_free(slug(name), lambda stem: (arms / f"{stem}.jsonl").exists())
        path = arms / f"{stem}.jsonl"
        record = _Record(path, job.config.model_dump(exclude={"seed"}), job.provenance)
        record.write()
        record.key = settings_key(job.config)
        self._records.setdefault(portable_key(job.config), []).append(record)
        return record


def are_in(folder: Path) -> bool:
    """Returns whether the folder holds findings."""
    return (folder / INDEX).is_file()


def read(folder: Path) -> StudyResults:
    """Reads a folder of findings. It needs no server, and imports no outside code."""
    stored, analyses = index.read(folder / INDEX), []
    with index.reading(folder / INDEX):
        for entry in stored["comparisons"]:
            results = [_arm_result(folder, arm, entry["seeds"]) for arm in entry["arms"]]
            analyses.append(index.analysis_of(entry, results))
        return StudyResults(stored["name"], stored["description"], in_one_report(analyses))


def _arm_result(folder: Path, entry: dict[str, Any], seeds: list[int]) -> ArmResult:
    record = _Record.read(folder / "arms" / Path(entry["file"]).name)
    # The algorithm's options go unchecked, so that findings outlive any change to those.
    with naming(str(record.path)):
        config = validate(RunConfig, record.config, noun="config key")
    place = {key: entry[key] for key in ("series", "position", "predicted") if key in entry}
    failed = entry.get("failed", {})
    runs = [
        record.runs.get(seed) or RunResult(seed, record.place(seed), failure=failed.get(str(seed)))
        for seed in seeds
    ]
    return ArmResult(Arm(entry["name"], config, **place), runs)


def _curve(rows: Sequence[Row]) -> Curve:
    """Returns the rows as columns, to six digits, without the losses and counts of episodes."""
    keys = dict.fromkeys(key for row in rows for key in row)
    kept = [key for key in keys if "/" not in key or key.startswith(("eval/", "train/"))]
    return {key: [_rounded(row.get(key)) for row in rows] for key in kept}


def _rows(curve: Curve) -> dict[float, Row]:
    """Does the reverse of `_curve`. Columns of unequal lengths give no rows."""
    try:
        lines = list(zip(*curve.values(), strict=True))
    except ValueError:
        return {}
    pairs = [zip(curve, values, strict=True) for values in lines]
    return by_steps([{key: value for key, value in row if value is not None} for row in pairs])


def _rounded(value: float | None) -> float | None:
    return float(f"{value:.6g}") if isinstance(value, float) else value
