"""Several tasks that train one set of networks."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import coplay
from coplay.errors import CoplayError
from coplay_learner import load_policy
from coplay_learner.algorithms import ALGORITHMS
from coplay_learner.algorithms.ppo import PPO, PPOUpdate
from coplay_learner.nn.layers import perceptron
from coplay_learner.nn.layouts import each, plain
from coplay_learner.nn.transfer import tie_weights
from coplay_learner.store.folder import RunFolder
from coplay_learner.tasks.mixture import Mixture
from coplay_learner.training.loop import Watcher
from coplay_learner.training.prometheus import Metrics
from resuming import check_kill_and_resume
from support import (
    ROOT,
    Server,
    config_for,
    logged,
    set_flags,
    stop_after,
    table,
    train,
    trainer_for,
)

STILL, FLEEING = "pursuit-3v1,prey=random", "pursuit-3v1,prey=flee"
PREY = {
    "tasks": [{"env.options.prey": "random"}, {"env.options.prey": "flee"}],
    "steps": 1600,
    "env.num_envs": 8,
    "eval": {"every": 400, "episodes": 16},
}


def battles(*names):
    return [{"env.name": f"battle-{name}"} for name in names]


@pytest.fixture(scope="module")
def run(client, tmp_path_factory):
    folder, metrics = tmp_path_factory.mktemp("mixture"), Metrics()
    unseen = {"eval.tasks": [{"name": "four", "env.name": "pursuit-4v2"}]}
    train(client, folder, "pursuit-ppo", PREY | unseen, watchers=[metrics])
    return RunFolder(folder), metrics.registry


def test_each_task_is_reported_and_the_mean_is_over_those_that_train(run):
    folder, registry = run
    last = folder.rows()[-1]
    for group in ("eval", "train"):
        own = [last[f"{group}/{name}/length"] for name in (STILL, FLEEING)]
        assert own[0] != own[1]
        assert last[f"{group}/length"] == pytest.approx(np.mean(own))
    assert "eval/four/won" in last
    assert "train/four/won" not in last
    exported = registry.get_sample_value("coplay_learner_eval", {"key": f"{STILL}/length"})
    assert exported == last[f"eval/{STILL}/length"]
    assert registry.get_sample_value("coplay_learner_env_steps_total") == last["steps"] == 1600
    played = [
        (task["name"], task["options"]["prey"], task["share"]) for task in folder.summary()["task"]
    ]
    assert played == [(STILL, "random", 0.5), (FLEEING, "flee", 0.5), ("four", "random", 0)]


def test_eval_repeats_the_summary_and_any_one_task(run, command, server):
    def evaluate(*flags):
        return json.loads(command("eval", run[0].path, "--server", server.address, *flags)[1])

    summary = run[0].summary()
    result = evaluate()
    assert result.pop("agent_returns")["four/predator_3"] == pytest.approx(result["four/return"])
    assert result == {"task": summary["task"], "episodes": 32, "lost": 0, **summary["eval"]}
    alone = evaluate("--set=env.options.prey=flee")
    assert alone["task"]["options"]["prey"] == "flee"
    assert alone["length"] == summary["eval"][f"{FLEEING}/length"]
    assert evaluate("--set=env.name=pursuit-4v2")["return"] == summary["eval"]["four/return"]


def test_the_terminal_has_a_line_for_each_task(command, server, capsys):
    flags = '--set=tasks=[{env.options.prey="random"}, {env.options.prey="flee"}]', "--steps=1"
    small = set_flags({"eval.episodes": 1})
    code, output = command("train", "pursuit-ppo", *flags, *small, "--server", server.address)
    assert code == 0
    assert f"\n  {STILL}/won: " in output
    assert f"\n  {FLEEING}/won: " in output


@pytest.mark.long
def test_a_killed_learner_resumes_exactly(server, client, second_client, tmp_path):
    check_kill_and_resume(server, client, second_client, tmp_path, "pursuit-ppo", PREY)


@pytest.mark.slow
def test_a_killed_server_changes_nothing(run, tmp_path):
    class Killer(Watcher):
        def on_step(self, steps):
            if steps == 600:
                server.restart()

    with Server() as server, coplay.connect(server.address) as client:
        summary = train(client, tmp_path, "pursuit-ppo", PREY, watchers=[Killer()])
        assert client.recoveries["replayed"] == 2
    assert summary["weights_sha256"] == run[0].summary()["weights_sha256"]


ROLLOUTS = {"rollout_steps": 4, "epochs": 1}
REPLAY = {"warmup_steps": 16, "batch_size": 4, "replay_size": 200}
# No one of these has both the most agents and the most enemies.
UNEVEN = [*battles("3m", "5m_vs_6m"), {"env.name": "battle-8m", "env.options.enemies.marine": 2}]
PURSUITS = [
    {"env.name": "pursuit-3v2"},
    {"env.name": "pursuit-4v2", "env.options.num_prey": 1, "env.batches": 2},
]
GOODS = [{"env": {"name": "public-goods", "options": {"agents": n, "rounds": 3}}} for n in (4, 6)]
CASES = {
    "ppo": (
        UNEVEN,
        ROLLOUTS | {"critic": "copy", "normalize_values": True, "precision": "bfloat16"},
    ),
    "ippo": (UNEVEN, ROLLOUTS | {"recurrent": True, "attend": ["enemies"], "point_at": "enemies"}),
    "grouped-ppo": (GOODS, ROLLOUTS | {"redraw": 0.5, "migration": 0.1, "average_every": 50}),
    "decomposed": (PURSUITS, ROLLOUTS | {"share_weights": False}),
    "decomposed-total": (UNEVEN, ROLLOUTS),
    "vdn": (GOODS, REPLAY | {"share_weights": False}),
    "qmix": (UNEVEN, REPLAY | {"recurrent": True}),
    "ige": (PURSUITS, REPLAY | {"heading": "prey", "close_up": 0.3}),
    "maddpg": (PURSUITS, REPLAY | {"bonus": "icm"}),
    "iddpg": (PURSUITS, REPLAY),
}


def test_every_algorithm_has_a_case():
    assert CASES.keys() == ALGORITHMS.keys()


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_teams_of_several_sizes_train_and_resume_exactly(client, command, server, tmp_path, name):
    tasks, options = CASES[name]
    changes = {"tasks": tasks, "env.num_envs": 6, "steps": 200, "eval.episodes": 2}
    changes["algorithm"] = {"name": name, "hidden": [8, 8]} | options
    whole = train(client, tmp_path / "whole", None, changes)
    assert not train(client, tmp_path / "broken", None, changes, should_stop=stop_after(14))
    resumed = train(client, tmp_path / "broken", None, changes, resume=True)
    assert resumed["weights_sha256"] == whole["weights_sha256"]
    assert logged(tmp_path / "broken") == logged(tmp_path / "whole")
    first, last = (RunFolder(tmp_path / "whole").policies.find(at) for at in (0, "latest"))
    assert first.weights_digest != last.weights_digest
    again = json.loads(command("eval", "whole", "--server", server.address)[1])
    assert "warnings" not in again
    assert again.items() >= whole["eval"].items()


def test_a_tied_layer_reads_and_trains_the_slots_that_it_has():
    wide, narrow = (
        perceptron(each("foes", count) + plain("own", 1), [], each("attacks", count), "relu")
        for count in (3, 2)
    )
    with torch.no_grad():
        wide[0].weight[:] = torch.arange(12.0).view(3, 4)
    tie_weights(wide, narrow)
    outputs = narrow(torch.tensor([1.0, 10, 100]))
    assert outputs.tolist() == [0 + 10 + 300, 4 + 50 + 700]
    outputs.sum().backward()
    assert wide[0].weight.grad.tolist() == [[1, 10, 0, 100], [1, 10, 0, 100], [0, 0, 0, 0]]


class CountingUpdate(PPOUpdate):
    """Has a loss whose gradient is the task's number of agents."""

    def build(self):
        super().build()
        self.networks["probe"] = nn.ParameterList([torch.zeros(())])

    def losses(self, batch):
        rows = self.networks["probe"][0] * self.spec.num_agents * batch.valid
        return super().losses(batch) | {"probe": rows.mean()}


class CountingPPO(PPO):
    update_type = CountingUpdate


@pytest.mark.parametrize(
    ("weight", "copies", "expected"), [(1, [4, 4], (3 + 27) / 2), (3, [6, 2], (3 * 3 + 27) / 4)]
)
def test_a_task_counts_by_its_weight_and_not_by_its_team(client, weight, copies, expected):
    tasks = [{"env.name": "battle-3m", "weight": weight}, *battles("27m_vs_30m")]
    algorithm = {"name": f"{__name__}:CountingPPO", "max_grad_norm": 0, "minibatch_size": 200}
    changes = {"tasks": tasks, "env.num_envs": 8, "algorithm": algorithm | ROLLOUTS}
    with trainer_for(client, None, changes) as trainer:
        probe, gradients = trainer.algorithm.networks["probe"][0], []
        adam = trainer.algorithm.update.optimizer.method
        adam.register_step_pre_hook(lambda *_: gradients.append(probe.grad.item()))
        for _ in range(4):
            steps = trainer.advance()
    assert [step.alive.shape for step in steps] == [(copies[0], 3), (copies[1], 27)]
    assert len(gradients) > 1
    assert gradients == pytest.approx([expected] * len(gradients))


@pytest.mark.long
def test_one_policy_learns_two_battles(client, tmp_path):
    changes = {"tasks": battles("5m", "8m"), "steps": 600_000, "eval.every": 600_000}
    means = train(client, tmp_path, "battle-ppo", changes)["eval"]
    assert min(means["battle-5m/won"], means["battle-8m/won"]) > 0.7


def test_a_whole_algorithm_of_your_own_sees_tasks_of_one_shape_as_one_batch(
    client, tmp_path, monkeypatch
):
    """Paying in is best with the one multiplier, and worst with the other. The weight decides."""
    monkeypatch.syspath_prepend(ROOT / "examples")

    def cooperation(weight):
        tasks = [{"env.options.multiplier": 23, "weight": weight}, {"env.options.multiplier": 1}]
        changes = {"env.name": "public-goods", "tasks": tasks, "steps": 6400, "eval.episodes": 16}
        changes["algorithm"] = {"name": "own_algorithm:Reinforce"}
        return train(client, tmp_path / str(weight), None, changes)["eval"]["cooperation"]

    assert cooperation(1 / 15) < 0.2 < 0.8 < cooperation(15)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"tasks": battles("3m", "2s3z")}, "battle-3m and battle-2s3z cannot .* 'enemies' differs"),
        (
            {"eval.tasks": [{"env.name": "pursuit-3v1"}]},
            "cannot share a policy: the actions differ",
        ),
        ({"tasks": battles("3m", "3mm")}, "task 2 of tasks: unknown environment 'battle-3mm'"),
        ({"tasks": [{"env.options.opponent": "agents"}]}, "cannot be used with several teams"),
        ({"tasks": [{"name": "a"}, {"name": "a"}]}, "2 tasks have the name 'a'"),
        ({"tasks": [{"name": "a/b"}]}, "may have only letters"),
        ({"tasks": [{"weight": 0}]}, "weight"),
        ({"tasks": [{"wieght": 2}]}, "did you mean 'tasks.0.weight'"),
        ({"tasks": [{"algorithm.gamma": 0.5}]}, "algorithm"),
        ({"tasks": [{"env.nmae": "battle-3m"}]}, "did you mean .*name"),
        ({"tasks": ["battle-3m"]}, "tasks"),
        ({"tasks": [{"env.gymnasium": "CartPole-v1"}]}, "host the games with `coplay serve`"),
        ({"eval.tasks": [{"weight": 2}]}, "never trained on"),
        (
            {"tasks": battles("3m", "5m"), "algorithm.name": "changed_ppo:NormalizedPPO"},
            "battle-3m cannot share a policy .* 'actor', encoder.0.weight has other shapes",
        ),
        (
            {"eval.tasks": battles("5m"), "algorithm.name": "changed_ppo:NormalizedPPO"},
            "the task battle-5m: the network 'actor' has other shapes",
        ),
        (
            {"tasks": battles("3m", "5m"), "algorithm.name": "own_algorithm:Reinforce"},
            "as one batch. But battle-3m and battle-5m differ",
        ),
    ],
)
def test_what_cannot_train_is_refused_first(client, tmp_path, monkeypatch, changes, words):
    monkeypatch.syspath_prepend(ROOT / "examples")
    with pytest.raises(CoplayError, match=words):
        train(client, tmp_path / "run", None, {"env.name": "battle-3m"} | changes)
    assert not (tmp_path / "run").exists()


def test_tasks_get_names_that_tell_them_apart(client):
    tasks = [*battles("3m", "5m", "5m"), {"env.name": "battle-5m", "env.options.max_steps": 9}]
    mixture = Mixture.resolve(config_for(None, {"tasks": tasks}), client)
    assert mixture.task_names == ["battle-3m", "battle-5m", "battle-5m-2", "battle-5m,max_steps=9"]


def test_a_stage_can_be_a_mixture_and_its_policy_plays_a_smaller_team(client, tmp_path):
    changes = {"tasks": battles("5m", "8m"), "steps": 16, "env.num_envs": 4, "eval.episodes": 1}
    changes["curriculum.stages"] = [{"tasks": battles("3m", "5m")}, {"env.name": "battle-8m"}]
    train(client, tmp_path, None, changes)
    played = {
        row["stage"]: [
            key.split("/")[1] for key in row if key.startswith("eval/b") and key.endswith("/won")
        ]
        for row in logged(tmp_path)
    }
    three, five, eight = "battle-3m", "battle-5m", "battle-8m"
    assert played == {0: [three, five], 1: [], 2: [three, five, eight], 3: [five, eight]}
    with client.make(three) as env:
        assert load_policy(tmp_path, spec=env.spec)(env.reset()).shape == (1, 3)


@pytest.mark.slow
def test_a_study_reports_each_task(command, server, tmp_path):
    (tmp_path / "prey.toml").write_text(
        """
        base = "pursuit-ppo"
        seeds = 2
        references.chase = "chase"
        set = { steps = 64, env.num_envs = 4, eval.episodes = 8, tasks = [
            { name = "slow", env.options.prey = "random" },
            { name = "fast", env.options.prey = "flee" },
        ] }
        arms.small.algorithm.hidden = [4]
        """
    )
    assert (
        command("study", "prey.toml", "--out=out", "--jobs=1", "--server", server.address)[0] == 0
    )
    means = {row["metric"]: row for row in table(tmp_path / "out/arms.csv")}
    assert means.keys() == {"won", "slow/won", "fast/won"}
    page = (tmp_path / "out/report.html").read_text()
    assert page.partition("Final won on each task")[2].partition("</table>")[0].count("chase") == 2
