"""Takes a study from its plan to its report: any tuning, the comparisons, and any bisection."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

from coplay_learner.reports.pages import Report
from coplay_learner.store.provenance import Provenance
from coplay_learner.studies.analysis import Analysis, StudyResults, in_one_report
from coplay_learner.studies.plan import Comparison, Job, Study
from coplay_learner.studies.references import References
from coplay_learner.studies.report import page, tables
from coplay_learner.studies.results import ArmResult, RunResult
from coplay_learner.studies.running import bisection, worker
from coplay_learner.studies.running.display import StudyDisplay
from coplay_learner.studies.storage.findings import Findings
from coplay_learner.studies.storage.folder import StudyFolder
from coplay_learner.training import terminal


class Execution:
    """Runs one study in its folder.

    Args:
        provenances: What `Study.check` returned.
        access: The reference players are measured on these servers.
        findings: Each finished run is recorded in this folder, and none that it holds is run again.
    """

    def __init__(
        self,
        study: Study,
        provenances: Mapping[str, Provenance],
        path: Path,
        runner: worker.Runner,
        access: worker.Access,
        findings: Path | None = None,
    ) -> None:
        self._study = study
        self._folder = StudyFolder(path, provenances)
        self._runner = runner
        self._access = access
        self._findings = Findings(findings, study) if findings else None
        self._ended: dict[Path, RunResult] = {}
        self._tunings: list[Comparison] = []
        self._comparisons: list[Comparison] = []

    @property
    def failures(self) -> int:
        return sum(1 for run in self._ended.values() if run.failure)

    def run(self, should_stop: Callable[[], bool]) -> Report:
        """Runs what is missing, and writes the report."""
        study = self._study
        configs = [arm.config for each in study.comparisons for arm in each.arms]
        named = [code for config in configs for code in config.outside_players().values()]
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._folder.claim(named))
            if self._findings:
                stack.enter_context(self._findings.claim(named))
            if lack := study.lack_of_seeds():
                print(f"warning: {lack}", flush=True)
            self._tunings = [each.tuning for each in study.comparisons if each.tuning.arms]
            self._train(f"{study.name} tuning", self._tunings, should_stop)
            if not (self._tunings and should_stop()):
                tuned = [self._tuned(each) for each in study.comparisons]
                self._comparisons = self._with_references(tuned, should_stop)
                self._train(study.name, self._comparisons, should_stop)
                self._bisect(should_stop)
            results = StudyResults(study.name, study.description, self._write_progress())
            return page.write_report(self._folder.path, results)

    def _train(self, name: str, phase: list[Comparison], should_stop: Callable[[], bool]) -> None:
        jobs = self._folder.assign(phase)
        if not jobs:
            return
        self._write_manifest()
        new = [job for job in jobs if job.path not in self._ended]
        missing = [job for job in new if not self._result(job).summary]
        if inherited := sum(map(self._is_of_another_release, new)):
            print(
                f"Using {inherited} runs that another release of Coplay trained. To train them "
                "with today's built-in code, choose another --out and --findings"
            )
        for reason, count in Counter(why for job in missing for why in self._why_anew(job)).items():
            print(f"Making {count} of the runs anew, and keeping the old ones apart: {reason}")
        with terminal.new_progress() as bars:
            shown = StudyDisplay(bars, name, len(jobs), missing)
            for job, failure in self._runner(missing, should_stop, shown.show):
                if failure:
                    self._ended[job.path] = RunResult(job.config.seed, job.path, failure=failure)
                    shown.end(job, f"failed: {failure}")
                    self._write_manifest()
                elif summary := self._result(job).summary:
                    shown.end(job, terminal.format_means(summary["eval"]))
                    self._write_progress()

    def _write_manifest(self) -> None:
        if self._comparisons:
            findings = self._findings.path if self._findings else None
            self._folder.write_manifest(self._comparisons, findings, self._ended.values())

    def _is_of_another_release(self, job: Job) -> bool:
        stored = self._result(job).provenance
        return stored is not None and stored.built_in != job.provenance.built_in

    def _why_anew(self, job: Job) -> list[str]:
        recorded = self._findings.obstacles(job) if self._findings else []
        return list(dict.fromkeys([*job.set_aside, *recorded]))

    def _result(self, job: Job) -> RunResult:
        """Returns how a run stands. One that has finished is read only once, and is recorded."""
        if job.path in self._ended:
            return self._ended[job.path]
        result = self._findings.run_of(job) if self._findings else None
        if result is None:
            result = RunResult.read(job.config.seed, job.path)
            if result.summary and self._findings:
                result = self._findings.add(job, result)
        if result.summary:
            self._ended[job.path] = result
        return result

    def _tuned(self, comparison: Comparison) -> Comparison:
        """Returns the comparison with each arm set to its best trial."""
        arms = []
        for arm in comparison.arms:
            if arm.trials:
                trials = dataclasses.replace(comparison.tuning, arms=list(arm.trials))
                analysis = self._analysis(trials)
                best = max(analysis.results, key=analysis.score).arm
                arm = dataclasses.replace(arm, config=best.config, trials=())
            arms.append(arm)
        return dataclasses.replace(comparison, arms=arms)

    def _with_references(
        self, comparisons: list[Comparison], should_stop: Callable[[], bool]
    ) -> list[Comparison]:
        with contextlib.closing(worker.Clients(self._access)) as clients:
            references = References((self._findings or self._folder).path, clients.serving)
            return [
                dataclasses.replace(each, references=references.of(each, should_stop))
                for each in comparisons
            ]

    def _bisect(self, should_stop: Callable[[], bool]) -> None:
        """Adds points to the sweeps, in rounds that each halve the gap around every crossing."""
        for turn in range(max(each.settings.bisect for each in self._comparisons)):
            grown = []
            for comparison in self._comparisons:
                arms = list(comparison.arms)
                if turn < comparison.settings.bisect:
                    for below, middle in bisection.midpoints(self._analysis(comparison)):
                        self._folder.admit(middle, like=below)
                        arms.insert(arms.index(below) + 1, middle)
                grown.append(dataclasses.replace(comparison, arms=arms))
            if grown == self._comparisons:
                return
            self._comparisons = grown
            self._train(f"{self._study.name} bisection {turn + 1}", grown, should_stop)

    def _analysis(self, comparison: Comparison) -> Analysis:
        results = [
            ArmResult(arm, [self._result(self._folder.job(arm, seed)) for seed in comparison.seeds])
            for arm in comparison.arms
        ]
        return Analysis(comparison, results)

    def _write_progress(self) -> list[Analysis]:
        """Brings runs.csv and any findings up to date, and returns the analyses that they show."""
        analyses = in_one_report(list(map(self._analysis, self._comparisons + self._tunings)))
        if self._findings:
            self._findings.write_index(analyses, self._folder.job)
        tables.write_runs(self._folder.path, analyses)
        return analyses
