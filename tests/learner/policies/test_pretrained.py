"""pretrained:battles, in every place that takes a run."""

import csv
import json

import numpy as np
import onnxruntime
import pytest

import sc2_stand_in
from coplay.battles import play_episodes
from coplay.errors import CoplayError
from coplay_learner import load_policy
from coplay_learner.config.sources import PRETRAINED
from coplay_learner.store.folder import RunFolder
from coplay_learner.tournaments.entrants import from_runs, read_entries
from support import ROOT, Server, config_for, set_flags

SHIPPED = "pretrained:battles"
VIEW = {"observation": "entities"}


@pytest.fixture(autouse=True)
def nothing_is_written_there():
    def files():
        return {path: path.stat().st_mtime_ns for path in PRETRAINED.rglob("*")}

    before = files()
    yield
    assert files() == before


@pytest.mark.parametrize("scenario", ["5m_vs_6m", "MMM2", "3s_vs_5z", "protoss_10_vs_10"])
def test_it_wins_as_often_as_the_docs_say(client, scenario):
    """If the engine or the view has changed, train it anew: docs/development.md says how."""
    with (ROOT / "docs/results/generalist/scenarios.csv").open() as file:
        published = {row["scenario"]: float(row["won"]) for row in csv.DictReader(file)}[scenario]
    with client.make(f"battle-{scenario}", 256, 1, autoreset=False, **VIEW) as env:
        won = play_episodes(env, load_policy(SHIPPED, spec=env.spec))["won"].mean()
    # This is three standard errors of the difference between two such means.
    assert won == pytest.approx(
        published, abs=0.02 + 3 * np.sqrt(published * (1 - published) / 128)
    )


def test_it_is_small_and_is_a_run_of_the_preset():
    assert sum(path.stat().st_size for path in PRETRAINED.rglob("*") if path.is_file()) < 2e6
    assert RunFolder(PRETRAINED / "battles").difference(config_for("battle-generalist", {})) is None


def test_the_preset_never_trains_on_the_counts_that_it_is_tested_on(client):
    config = config_for("battle-generalist", {})

    def counts(entry):
        env = config.for_task(entry).env
        options = client.describe(env.name, options=env.options).options
        return tuple(sum(options[side].values()) for side in ("allies", "enemies")), options

    trained = [counts(entry) for entry in config.tasks]
    assert len(config.eval.tasks) == 13
    for sizes, options in map(counts, config.eval.tasks):
        for other in (own for own_sizes, own in trained if own_sizes == sizes):
            # The counts of MMM and of SMACv2's 10 against 11 recur, with other units and starts.
            assert bool(other["unit_weights"]) != bool(options["unit_weights"])
            assert other["reflect_chance"] != options["reflect_chance"]


def test_eval_plays_a_scenario_of_ones_own(command, server):
    teams = {"allies": {"stalker": 3, "marine": 4}, "enemies": {"zergling": 9, "hydralisk": 1}}
    flags = set_flags({"env.name": "battle-8m"})
    flags += ["--set=env.options.allies={stalker=3,marine=4}"]
    flags += ["--set=env.options.enemies={zergling=9,hydralisk=1}"]
    status, printed = command("eval", SHIPPED, *flags, "--server", server.address)
    result = json.loads(printed)
    assert (status, result.get("warnings")) == (0, None)
    assert result["task"]["options"].items() >= teams.items()
    assert result["won"] > 0.8


def test_a_run_starts_from_it_and_keeps_its_name(command, server, tmp_path):
    changes = {"start_from": SHIPPED, "env.name": "battle-2s3z", "eval.episodes": 32}
    flags = "--steps=1", "--out=run", "--server", server.address
    assert command("train", "battle-entity", *set_flags(changes), *flags)[0] == 0
    run = RunFolder(tmp_path / "run")
    assert run.config().start_from == SHIPPED
    assert run.rows()[0]["eval/won"] > 0.8


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (("train", "battle-generalist", "--resume", f"--out={SHIPPED}"), "never trained in place"),
        (("eval", "pretrained:battle"), "pretrained:battles"),
    ],
)
def test_refusals(command, server, words, error):
    assert error in command(*words, "--server", server.address)[0]


def test_a_tournament_knows_which_maps_it_was_trained_on(client):
    def caveats(name):
        spec = client.describe(name, options={"opponent": "agents", **VIEW})
        return from_runs(read_entries([SHIPPED], 0, []), spec, greedy=True)[0].caveats

    assert caveats("battle-2s3z") == []
    assert caveats("battle-25m") == ["it was trained on 40 other tasks, and plays battle-25m here"]


def test_a_step_of_another_team_asks_for_its_spec(client):
    with client.make("battle-8m", 3, **VIEW) as env, pytest.raises(CoplayError, match="spec to"):
        load_policy(SHIPPED)(env.reset())


@pytest.mark.slow
def test_its_export_gives_the_same_actions_on_any_map(command, client):
    assert command("export", SHIPPED, "--out=policy.onnx")[0] == 0
    session = onnxruntime.InferenceSession("policy.onnx")
    for name in ("3s_vs_5z", "MMM2", "27m_vs_30m"):
        with client.make(f"battle-{name}", 4, 0, **VIEW) as env:
            policy, step = load_policy(SHIPPED, spec=env.spec), env.reset()
            for _ in range(20):
                given = {"observation": step.observation, "action_mask": step.action_mask}
                actions = policy(step)
                np.testing.assert_array_equal(session.run(None, given)[0], actions)
                step = env.step(actions)


@pytest.mark.slow
def test_it_plays_the_real_games_twins_through_the_stand_in(command, tmp_path):
    root = sc2_stand_in.install(tmp_path / "StarCraft II")
    with Server(environment={"SC2PATH": str(root)}) as server:
        flags = "--set=env.name=sc2-2s3z", "--episodes=4", "--server", server.address
        status, printed = command("eval", SHIPPED, *flags)
    result = json.loads(printed)
    assert (status, result["task"]["env"], result["lost"]) == (0, "sc2-2s3z", 0)
    assert result["won"] >= 0.5
