"""Evaluation, kept policies, transfer, provenance and studies, for runs with teams."""

import json
import shutil
import sys

import numpy as np
import pytest

import coplay
from coplay.errors import PreconditionError
from coplay.teams import TeamView
from coplay_learner import load_policy
from coplay_learner.config import sources
from coplay_learner.config.sources import flatten
from coplay_learner.store import provenance
from coplay_learner.store.folder import RunFolder
from coplay_learner.studies import identity
from support import config_for, logged, stop_after, table, train
from tug_players import TUG

TUG = flatten(TUG)
CLIMBER = TUG["algorithm.name"]
SMALL = {"steps": 128, "env.num_envs": 4, "eval.episodes": 4, "algorithm.hidden": [8]}
PLAIN = SMALL | {"env.name": "battle-3m", "env.options.max_steps": 25}
BATTLE = PLAIN | {"env.options.opponent": "agents"}
SELF_PLAY = BATTLE | {"teams.enemies.player": "mirror", "pool": {"share": 0.5, "every": 32}}


@pytest.fixture(scope="module")
def runs(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    train(client, folder / "plain", None, PLAIN | {"algorithm.recurrent": True})
    train(client, folder / "self", None, SELF_PLAY)
    train(client, folder / "predators", "pursuit-ppo", SMALL)
    return folder


@pytest.fixture
def evaluate(command, server):
    def run(folder, *flags, address=server.address):
        code, printed = command("eval", folder, "--server", address, *flags)
        return json.loads(printed) if code == 0 else code

    return run


def strengths(policy, client, team=None):
    with client.make("tug") as env:
        step = env.reset()
    return policy(step if team is None else TeamView(env.spec, team).step(step))[0].tolist()


def test_eval_repeats_the_summary_and_plays_other_opponents(runs, evaluate):
    summary = RunFolder(runs / "self").summary()["eval"]
    assert next(iter(summary)) == "won/allies/vs-random"
    task = RunFolder(runs / "self").summary()["task"]
    result = evaluate(runs / "self")
    assert result.pop("agent_returns")
    assert result == {"task": task, "episodes": 4, "lost": 0, **summary}
    against_focus = evaluate(runs / "self", "--set=teams.enemies.player=focus")
    assert against_focus["return/enemies"] > against_focus["return/allies"]
    scripted = evaluate(runs / "self", "--set=env.options.opponent=scripted")
    assert {"return", "won"} <= scripted.keys()
    assert "warnings" not in scripted


def test_a_run_without_teams_can_be_evaluated_against_any_player(runs, evaluate):
    agents = "--set=env.options.prey=agents"
    assert "no policy for the team 'prey'" in evaluate(runs / "predators", agents)
    many = ["--episodes=64", "--set=env.options.capture_radius=0.5"]
    as_script = evaluate(runs / "predators", *many, agents, "--set=teams.prey.player=flee")
    built_in = evaluate(runs / "predators", *many, "--set=env.options.prey=flee")
    assert 0 < as_script["won/predators"] == built_in["won"] < 1


@pytest.mark.slow
def test_load_policy_plays_all_teams_or_one(tug, tmp_path):
    script = "tug_players:pull_seven"
    train(tug, tmp_path, None, TUG | {"teams.blue.player": script})
    with pytest.raises(PreconditionError, match=r"pass algorithm=\['tug_players:Climber', 'tug"):
        load_policy(tmp_path, algorithm=CLIMBER)
    code = [CLIMBER, script]
    assert strengths(load_policy(tmp_path, algorithm=code), tug) == [5, 7, 5]
    red = load_policy(tmp_path, algorithm=code, team="red", checkpoint=160)
    assert strengths(red, tug, "red") == [2, 2]
    with pytest.raises(coplay.CoplayError, match="trained no team 'blue'"):
        load_policy(tmp_path, algorithm=code, team="blue")


def test_a_mirrored_policy_plays_either_side_and_the_ordinary_battle(runs, client):
    with client.make("battle-3m", 2, 0, opponent="agents") as env:
        step = env.reset()
    both = load_policy(runs / "self")(step)
    enemies = load_policy(runs / "self", team="enemies", spec=env.spec)
    np.testing.assert_array_equal(enemies(TeamView(env.spec, "enemies").step(step)), both[:, 3:])
    with client.make("battle-3m", 2, 0) as env:
        alone = load_policy(runs / "self", spec=env.spec)(env.reset())
    np.testing.assert_array_equal(alone, both[:, :3])


@pytest.mark.long
def test_the_best_policy_is_the_best_against_the_first_fixed_opponent(tug, tmp_path):
    """Against each other, the two learners' return is always 0."""
    changes = TUG | {"eval.opponents.seven.player": "tug_players:pull_seven"}
    summary = train(tug, tmp_path / "max", None, changes)
    assert summary["eval"]["return/red"] == 0 > summary["eval"]["return/blue/vs-seven"]
    assert RunFolder(tmp_path / "max").policies.best().steps == 400
    train(tug, tmp_path / "min", None, changes | {"checkpoint.goal": "min"})
    assert RunFolder(tmp_path / "min").policies.best().steps == 0


def test_start_from_gives_each_team_the_policy_that_fits_it(runs, client, tmp_path, caplog):
    def start(name, preset, changes):
        train(client, tmp_path / name, preset, changes, should_stop=lambda: True)
        return tmp_path / name

    both_sides = {"env.options.prey": "agents", "start_from": str(runs / "predators")}
    started = start("a", "pursuit-ppo", SMALL | both_sides)
    assert "the team 'prey' starts with new weights" in caplog.text
    back = start("b", "pursuit-ppo", SMALL | {"start_from": str(started)})
    with client.make("pursuit-3v1", 2, 0) as env:
        step = env.reset()
    expected = load_policy(runs / "predators")(step)
    np.testing.assert_array_equal(load_policy(started, team="predators")(step), expected)
    np.testing.assert_array_equal(load_policy(back)(step), expected)
    with pytest.raises(PreconditionError, match="fits no learner among allies and enemies"):
        start("c", None, BATTLE | {"start_from": str(runs / "predators")})


@pytest.mark.slow
@pytest.mark.parametrize("player", ["run", "nearest", "random"])
def test_a_run_resumes_exactly_against_a_fixed_player(runs, client, evaluate, tmp_path, player):
    """The frozen run has memory, and its folder is gone before the resume."""
    rival = shutil.copytree(runs / "plain", tmp_path / "rival")
    enemies = {"run": str(rival)} if player == "run" else {"player": player}
    changes = BATTLE | {"steps": 256, "teams.enemies": enemies, "algorithm.rollout_steps": 8}
    whole = train(client, tmp_path / "whole", None, changes)
    train(client, tmp_path / "broken", None, changes, should_stop=stop_after(12))
    shutil.rmtree(rival)
    train(client, tmp_path / "broken", None, changes, resume=True, should_stop=stop_after(13))
    resumed = train(client, tmp_path / "broken", None, changes, resume=True)
    assert resumed["weights_sha256"] == whole["weights_sha256"]
    assert resumed["provenance"] == whole["provenance"]
    assert logged(tmp_path / "broken") == logged(tmp_path / "whole")
    assert evaluate(tmp_path / "broken").items() >= whole["eval"].items()


@pytest.mark.slow
def test_a_frozen_run_plays_the_chosen_policy_and_is_part_of_the_provenance(tug, tmp_path):
    train(tug, tmp_path / "rival", None, TUG)
    frozen = {"run": str(tmp_path / "rival"), "algorithm": {"name": CLIMBER}}
    changes = TUG | {"steps": 8, "teams.blue": frozen}
    changes["eval.opponents.early"] = frozen | {"checkpoint": 160}
    result = train(tug, tmp_path / "run", None, changes)["eval"]
    assert result["return/red/vs-early"] / result["return/red"] == pytest.approx(2 / 5)

    stored, config = RunFolder(tmp_path / "run").provenance(), config_for(None, changes)
    assert stored == provenance.expected(config, tug)
    train(tug, tmp_path / "rival", None, TUG | {"steps": 480}, resume=True)
    now = provenance.expected(config, tug)
    assert stored.changes(now) == ["the weights that teams.blue.run names have changed"]
    assert not identity.may_be_pooled(stored, now)


@pytest.mark.slow
def test_no_players_code_is_imported_unless_it_is_named(
    tug, tug_server, evaluate, tmp_path, monkeypatch
):
    train(tug, tmp_path / "rival", None, TUG | {"steps": 8})
    own = {"algorithm.name": "ppo", "steps": 8}
    with pytest.raises(PreconditionError, match=r"set teams\.blue\.algorithm\.name to 'tug_pl"):
        train(tug, tmp_path / "a", None, TUG | own | {"teams.blue.run": str(tmp_path / "rival")})

    train(tug, tmp_path / "b", None, TUG | own | {"teams.blue.player": "tug_players:pull_seven"})
    monkeypatch.delitem(sys.modules, "tug_players")
    advice = evaluate(tmp_path / "b", address=tug_server.address).rpartition("add ")[2]
    assert advice == "--set teams.blue.player=tug_players:pull_seven"
    assert "tug_players" not in sys.modules
    assert "return/red" in evaluate(tmp_path / "b", *advice.split(), address=tug_server.address)


def test_a_frozen_run_with_a_users_encoder_plays_once_that_is_named(client, tmp_path, monkeypatch):
    (tmp_path / "linear_encoder.py").write_text(
        "from torch import nn\ndef make(space):\n    return nn.Linear(space.shape[0], 8)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    encoder, short = "linear_encoder:make", {"steps": 4}
    train(client, tmp_path / "rival", None, PLAIN | short | {"algorithm.encoder": encoder})
    duel = BATTLE | short | {"teams.enemies.run": str(tmp_path / "rival")}
    with pytest.raises(PreconditionError, match=r"set teams\.enemies\.algorithm\.encoder to 'lin"):
        train(client, tmp_path / "a", None, duel)
    named = {"teams.enemies.algorithm.encoder": encoder}
    assert "won/enemies" in train(client, tmp_path / "b", None, duel | named)["eval"]


def test_a_runs_folder_is_relative_to_the_file_that_names_it(tmp_path):
    (tmp_path / "a.toml").write_text('teams.x.run = "old"\n[eval.opponents.y]\nrun = "older"')
    values = flatten(sources.read_run(str(tmp_path / "a.toml")))
    assert list(values.values()) == [str(tmp_path / "old"), str(tmp_path / "older")]


@pytest.mark.programs
def test_a_study_compares_arms_by_a_teams_result(runs, command, server, tmp_path):
    (tmp_path / "study.toml").write_text(f"""
        base = "{runs / "self/config.toml"}"
        seeds = 2
        metrics = ["return/allies/vs-random"]
        arms.pool = {{}}
        arms.latest = {{ pool.share = 0 }}
    """)
    assert command("study", "study.toml", "--out=s", "--jobs=1", "--server", server.address)[0] == 0
    rows = table(tmp_path / "s/runs.csv")
    assert [row["status"] for row in rows] == ["finished"] * 4
    assert all(float(row["return/allies/vs-random"]) >= 0 for row in rows)
