"""The CUDA path. These are skipped on a machine without a GPU."""

import functools
import json

import pytest
import torch
from test_resume import CASES, OFF_POLICY, VARIANTS

import coplay
from coplay_learner.training.workers.launching import local_group
from resuming import SHORT
from support import ROOT, config_for, logged, stop_after, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CUDA = {"device": "cuda"}
BATTLE = SHORT | {"algorithm.rollout_steps": 8, "env.options.max_steps": 20}
TWO_MAPS = [{"env": {"name": "battle-3m"}}, {"env": {"name": "battle-MMM"}}]
STAGES = {"stages": [{"env": {"name": "battle-3m"}}], "set": {"steps": 400}, "meta": {"steps": 400}}
FEATURES = {
    "entities": ("battle-entity", BATTLE),
    "from the shipped policy": ("battle-entity", BATTLE | {"start_from": "pretrained:battles"}),
    "mixture": ("battle-entity", BATTLE | {"tasks": TWO_MAPS, "curriculum.active_tasks": 1}),
    "curriculum": ("battle-ppo", BATTLE | {"env.name": "battle-5m", "curriculum": STAGES}),
    "attention": ("battle-ppo", BATTLE | {"algorithm.attend": ["enemies", "allies"]}),
    "batches": ("battle-ppo", BATTLE | {"env.batches": 2}),
    "self-play": ("battle-selfplay", BATTLE | {"pool.every": 200}),
    "two learners": ("pursuit-selfplay", SHORT | {"pool.every": 200}),
}
EVERY_CASE = (
    CASES | FEATURES | {name: (None, OFF_POLICY | changes) for name, changes in VARIANTS.items()}
)


def check_resume(client, tmp_path, preset, changes):
    changes = changes | CUDA
    whole = train(client, tmp_path / "a", preset, changes)
    assert not train(client, tmp_path / "b", preset, changes, should_stop=stop_after(45))
    resumed = train(client, tmp_path / "b", preset, changes, resume=True)
    assert (resumed["device"], resumed["weights_sha256"]) == ("cuda", whole["weights_sha256"])


@pytest.mark.parametrize("case", EVERY_CASE)
def test_it_resumes_exactly_and_evaluates_on_a_cpu(client, server, command, tmp_path, case):
    check_resume(client, tmp_path, *EVERY_CASE[case])
    assert command("eval", tmp_path / "b", "--set=device=cpu", "--server", server.address)[0] == 0


def test_convolutions_resume_exactly(kinds_client, tmp_path):
    check_resume(kinds_client, tmp_path, None, SHORT | {"env.name": "lamp"})


@pytest.mark.parametrize(
    "name", ["own_algorithm:Reinforce", "changed_ppo:PredictingPPO", "changed_ppo:NormalizedPPO"]
)
def test_the_example_algorithms_resume_exactly(client, tmp_path, monkeypatch, name):
    monkeypatch.syspath_prepend(ROOT / "examples")
    changes = SHORT | {"env.name": "public-goods", "algorithm.name": name}
    check_resume(client, tmp_path, None, changes)


@pytest.mark.parametrize("case", ["entities", "qmix", "ige"])
@pytest.mark.parametrize(("first", "then"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_goes_on_with_the_other_device(client, tmp_path, case, first, then):
    preset, changes = EVERY_CASE[case]
    train(client, tmp_path, preset, changes | {"device": first}, should_stop=stop_after(45))
    summary = train(client, tmp_path, preset, changes | {"device": then}, resume=True)
    assert [build["device"] for build in summary["builds"]] == [first, then]


@pytest.mark.parametrize("case", ["entities", "qmix", "ige"])
def test_a_run_is_watched_and_exported(client, server, command, tmp_path, case):
    preset, changes = EVERY_CASE[case]
    summary = train(client, tmp_path / "run", preset, changes | CUDA)
    on_server = ("--server", server.address)
    assert json.loads(command("eval", "run", *on_server)[1])["return"] == summary["eval"]["return"]
    assert command("watch", "run", "--out=a.html", "--episodes=1", *on_server)[0] == 0
    assert command("export", "run", "--out=a.onnx")[0] == 0


@pytest.mark.parametrize("preset", ["battle-ppo", "battle-entity"])
def test_two_workers_share_the_gpu(server, tmp_path, preset):
    changes = BATTLE | CUDA | {"workers": 2}
    connect = functools.partial(coplay.connect, server.address, timeout=120)
    with local_group(config_for(preset, changes), connect, 120), connect() as client:
        assert train(client, tmp_path, preset, changes)["device"] == "cuda"
    assert "loss/policy" in logged(tmp_path)[-1]


def test_ppo_learns(client, tmp_path):
    assert train(client, tmp_path, "pursuit-ppo", CUDA)["eval"]["won"] > 0.95
