"""Every output carries the same caveats, and no damaged part loses a report."""

import html
import json
import math
import re
import shutil

import pytest

from coplay.errors import PreconditionError
from coplay_learner.reports import plotting
from coplay_learner.studies.report import caveats, figures, from_folders
from coplay_learner.studies.results import RunResult
from support import ROOT, table, train

SMALL = {"steps": 160, "eval.every": 80, "eval.episodes": 64}
ARMS = {
    "base": {},
    "longer": {"steps": 320},
    "greedy": {"eval.greedy": True},
    "dearer": {"env.options.cost": 2},
    "unused": {"algorithm.average_every": 5000},
}


@pytest.fixture(scope="module")
def trained(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    for name, changes in ARMS.items():
        for seed in range(2 if name == "base" else 1):
            own = SMALL | changes | {"seed": seed}
            train(client, folder / name / f"seed-{seed}", "public-goods-grouped", own)
    return folder


@pytest.fixture
def report(trained, command, tmp_path):
    """Reports on copies of the runs, and returns the text of each output."""
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)

    def run(*arguments):
        code, output = command("report", *arguments, "--mix", "--out=paper")
        assert code == 0
        paper = tmp_path / "paper"
        return {
            "terminal": output,
            "page": html.unescape((paper / "report.html").read_text(encoding="utf-8")),
            "caption": (paper / "table.tex").read_text().splitlines()[0].replace("\\_", "_"),
            **{path.name: table(path)[0]["caveats"] for path in paper.glob("*.csv")},
        }

    return run


def lacking(outputs, words):
    return [name for name, text in outputs.items() if words not in text]


def rewrite(path, change):
    summary = json.loads(path.read_text())
    change(summary)
    path.write_text(json.dumps(summary))


def test_every_output_has_every_caveat(report, tmp_path):
    (tmp_path / "base/seed-1/summary.json").unlink()
    rewrite(tmp_path / "longer/seed-0/summary.json", lambda s: s["versions"].update(torch="1.0"))
    rewrite(tmp_path / "longer/seed-0/summary.json", lambda s: s.update(cut_episodes=3))
    outputs = report(*ARMS)
    assert {"runs.csv", "arms.csv", "differences.csv"} <= outputs.keys()
    for words in (
        "different numbers of steps: base (160); longer (320)",
        "different environments: options.cost is 1.0 or 2.0",
        "evaluated in different ways: eval.greedy is False or True",
        "have not finished, and are in no statistic: base (seed 1)",
        "A verdict in this report needs 4 seeds for each arm",
        "changed their training: base and greedy and unused (1 seed)",
        "cut short episodes that did not end: longer (seed 0)",
        " or 1.0",
    ):
        assert lacking(outputs, words) == []
    rows = table(tmp_path / "paper/differences.csv")
    identical = [
        (row["first"], row["second"]) for row in rows if row["verdict"] == "identical runs"
    ]
    assert identical == [("base", "unused")]


def test_an_option_that_a_later_release_added_differs_only_if_it_is_set(report, client, tmp_path):
    rewrite(tmp_path / "base/seed-0/summary.json", lambda it: it["task"]["options"].pop("observe"))
    assert "different environments" not in report("base")["terminal"]
    train(client, tmp_path / "pot", "public-goods-grouped", SMALL | {"env.options.observe": "pot"})
    assert "options.observe is unset or all or pot" in report("base", "pot")["page"]


def test_a_sound_report_has_no_caveat(report):
    outputs = report("base")
    assert "warning" not in outputs["terminal"]
    assert outputs["runs.csv"] == outputs["arms.csv"] == ""


def test_seeds_with_the_same_weights_are_pointed_out(report, tmp_path):
    for path in tmp_path.glob("base/*/summary.json"):
        rewrite(path, lambda summary: summary.update(weights_sha256="0" * 64))
    assert lacking(report("base"), "not independent runs: base") == []


def test_a_run_that_a_stored_study_never_started_is_missing(report, tmp_path):
    stored = shutil.copytree(ROOT / "tests/data/studies/format-1", tmp_path / "stored")
    shutil.rmtree(stored / "runs/selfish/seed-0")
    shutil.rmtree(stored / "runs/own")
    outputs = report("stored")
    assert lacking(outputs, "selfish (seed 0); sharing (seed 1)") == []
    assert lacking(outputs, "have not started: own") == []


def test_a_studys_run_that_went_on_by_hand_is_an_arm_of_its_own(report, tmp_path):
    stored = shutil.copytree(ROOT / "tests/data/studies/format-1", tmp_path / "stored")
    config = stored / "runs/selfish/seed-1/config.toml"
    config.write_text(config.read_text().replace("\nsteps = 64\n", "\nsteps = 128\n"))
    assert lacking(report("stored"), "selfish (64); stored: released selfish (2) (128)") == []


def test_a_key_that_only_some_runs_and_rows_have(report, tmp_path):
    late = tmp_path / "base/seed-1"
    rewrite(late / "summary.json", lambda s: s["eval"].update(success=0.5, seed=7))
    rows = [json.loads(line) for line in (late / "metrics.jsonl").read_text().splitlines()]
    rows[-1]["eval/success"] = 0.5
    (late / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    outputs = report("base", "longer", "--metric=success", "--threshold=0.4")
    assert lacking(outputs, "no final success") == []
    assert "could not be drawn" not in outputs["page"]
    (arm,) = table(tmp_path / "paper/arms.csv")
    assert (arm["seeds"], arm["mean"], arm["median_steps"]) == ("1", "0.5", "160")
    run = table(tmp_path / "paper/runs.csv")[1]
    assert (run["seed"], run["eval/seed"]) == ("1", "7")


def test_damaged_files_and_a_failed_figure_lose_no_report(report, tmp_path, monkeypatch):
    (tmp_path / "base/seed-0/summary.json").write_text("{")
    (tmp_path / "base/seed-1/metrics.jsonl").write_text("{")
    for arms in (["base"], ["base", "longer"]):
        outputs = report(*arms)
        assert lacking(outputs, "failed, and are in no statistic: base (seed 0)") == []
        assert lacking(outputs, "no learning curve: base (seed 1)") == []
        assert "could not be drawn" not in outputs["page"]

    monkeypatch.setattr(figures, "draw_arms", lambda *_: 1 / 0)
    outputs = report("base", "longer")
    assert "could not be drawn" in outputs["page"]
    assert "could not be drawn" in outputs["terminal"]
    assert not list(tmp_path.glob("paper/*.png"))


def test_a_seed_that_was_evaluated_at_other_steps_keeps_its_curve(report, tmp_path):
    for seed, (steps, curve) in enumerate([((0, 80, 160), (0, 0, 1)), ((0, 88, 168), (0, 1, 1))]):
        rows = [
            json.dumps({"steps": step, "seconds": 1, "eval/cooperation": value}) + "\n"
            for step, value in zip(steps, curve, strict=True)
        ]
        (tmp_path / f"base/seed-{seed}/metrics.jsonl").write_text("".join(rows))
    (analysis,) = from_folders.read([tmp_path / "base"], {"threshold": 0.5}, mix=False).analyses
    ((_, reached, never, median),) = analysis.reaches()
    assert (reached, never, median.value) == (2, 0, (160 + 88) / 2)
    (arm,) = analysis.results
    assert arm.curves("cooperation").tolist() == [[0, 0, 1], [0, 1, 1]]
    assert analysis.at_budget(arm, 85)[1].tolist() == [1, 1]


def test_a_rate_has_a_rates_interval_unless_the_study_says_otherwise(report, tmp_path):
    for seed in range(2):
        path = tmp_path / f"base/seed-{seed}/summary.json"
        rewrite(path, lambda summary: summary["eval"].update({"cooperation": 1, "return": 1}))

    def low(metric, **given):
        (analysis,) = from_folders.read([tmp_path / "base"], given, mix=False).analyses
        return next(analysis.finals(metric)).mean.low

    # Both seeds succeed with the chance 2.5% if each does with its square root.
    assert low("cooperation") == pytest.approx(0.025**0.5)
    assert math.isnan(low("return"))
    assert math.isnan(low("cooperation", rates=[]))


@pytest.mark.filterwarnings("error")
def test_names_that_no_font_can_draw_give_one_caveat(report, tmp_path):
    unassigned = "\u0378"
    (tmp_path / "base").rename(tmp_path / "協力")
    (tmp_path / "longer").rename(tmp_path / unassigned)
    outputs = report("協力", unassigned)
    for name in ("terminal", "page"):
        assert outputs[name].count("no installed font") == 1
        assert "could not be drawn" not in outputs[name]


@pytest.mark.filterwarnings("error")
def test_a_letter_that_the_usual_font_lacks_is_drawn_in_another(tmp_path):
    name = "\N{SCRIPT SMALL G}"  # matplotlib's own STIX fonts have it.
    with plotting.figure([tmp_path / "a.svg"], 1, 1) as drawing:
        drawing.suptitle(name)
    assert plotting.font_caveats([name]) == []
    assert not re.search("LastResort|DejaVuSans-", (tmp_path / "a.svg").read_text("utf-8"))


def test_an_arm_that_has_not_started_is_told_only_in_its_own_comparison(report, tmp_path):
    stored = shutil.copytree(ROOT / "tests/data/studies/format-1", tmp_path / "stored")
    shutil.rmtree(stored / "runs/own")
    manifest = json.loads((stored / "study.json").read_text())
    (first,) = manifest["comparisons"]
    manifest["comparisons"].append(first | {"name": "later", "arms": [["new", ["a", "b"]]]})
    (stored / "study.json").write_text(json.dumps(manifest))
    said = [line for line in report("stored")["terminal"].splitlines() if "not started" in line]
    assert said == [
        "warning: public-goods: These arms have not started: own.",
        "warning: later: These arms have not started: new.",
    ]


@pytest.mark.parametrize("key", ["comparisons", "name", "settings", "seeds", "arms"])
def test_a_studys_list_that_lacks_a_key_is_named(command, tmp_path, key):
    stored = shutil.copytree(ROOT / "tests/data/studies/format-1", tmp_path / "stored")
    path = stored / "study.json"
    path.write_text(path.read_text().replace(f'"{key}"', '"other"'))
    assert "study.json is damaged" in command("report", "stored")[0]


def test_a_summary_that_lacks_a_key_is_a_failed_run(report, tmp_path):
    rewrite(tmp_path / "base/seed-0/summary.json", lambda summary: summary.pop("versions"))
    assert "lacks 'versions'" in RunResult.read(0, tmp_path / "base/seed-0").failure


@pytest.mark.parametrize("has_record", [True, pytest.param(False, marks=pytest.mark.long)])
def test_runs_against_other_players_are_compared_only_on_request(client, tmp_path, has_record):
    game = {"env.name": "pursuit-3v1", "env.options.prey": "agents", "env.num_envs": 2}
    game |= {"steps": 2, "eval.episodes": 1, "eval.num_envs": 1}
    for player in ("random", "flee", "learner"):
        train(client, tmp_path / player, None, game | {"teams.prey.player": player})
        if not has_record:
            rewrite(tmp_path / player / "summary.json", lambda summary: summary.pop("task"))
            (tmp_path / player / "provenance.json").unlink()
    folders = [tmp_path / player for player in ("random", "flee", "learner")]
    words = "teams.prey is random or flee or a learner"
    with pytest.raises(PreconditionError, match=words):
        from_folders.read(folders, {}, mix=False)
    (analysis,) = from_folders.read(folders, {}, mix=True).analyses
    said = " ".join(caveats.caveats(analysis))
    assert words in said
    assert ("which is stronger: learner." in said) == has_record
