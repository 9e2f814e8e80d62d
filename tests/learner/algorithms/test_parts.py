"""Every loss moves weights and every module trains, in the built-in algorithms and in users'."""

import copy
import inspect

import numpy as np
import pytest
import torch
from torch import nn

from coplay.errors import InvalidArgumentError
from coplay_learner.algorithms import ALGORITHMS
from coplay_learner.algorithms.ige import IGE, IGEUpdate
from coplay_learner.algorithms.ppo import PPO, PPOOptions, PPOUpdate
from coplay_learner.algorithms.qmix import QMIX, QMIXUpdate
from coplay_learner.config import building
from coplay_learner.config.sources import flatten
from support import ROOT, config_for, logged, stepped, stop_after, train

DISCRETE = {"name": "public-goods", "options": {"agents": 4, "rounds": 3}}
CONTINUOUS = {"name": "pursuit-3v1"}
ROLLOUTS = {"rollout_steps": 4, "epochs": 1}
REPLAY = {"warmup_steps": 0, "batch_size": 8, "replay_size": 400}
CASES = {
    "ppo": (CONTINUOUS, ROLLOUTS | {"name": "ppo", "attend": ["obstacles"]}),
    "ippo": (DISCRETE, ROLLOUTS | {"name": "ippo", "recurrent": True}),
    "grouped-ppo": (DISCRETE, ROLLOUTS | {"name": "grouped-ppo"}),
    "decomposed": (DISCRETE, ROLLOUTS | {"name": "decomposed"}),
    "decomposed-total": (DISCRETE, ROLLOUTS | {"name": "decomposed-total"}),
    "vdn": (DISCRETE, REPLAY | {"name": "vdn", "share_weights": False}),
    "qmix": (DISCRETE, REPLAY | {"name": "qmix", "recurrent": True}),
    "ige": (CONTINUOUS, REPLAY | {"name": "ige", "emotion": "state-value"}),
    "maddpg": (CONTINUOUS, REPLAY | {"name": "maddpg"}),
    "iddpg": (CONTINUOUS, REPLAY | {"name": "iddpg"}),
}


@pytest.fixture(autouse=True)
def examples(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")


def settings(env, algorithm):
    return {"env": env | {"num_envs": 8}, "algorithm": {"hidden": [8, 8]} | algorithm}


def untrained_modules(client, changes):
    before, after = (stepped(client, None, changes, steps)[0].networks for steps in (1, 12))
    return [
        name
        for name, module in after.named_modules()
        if (own := dict(module.named_parameters(recurse=False)))
        and all(torch.equal(before.get_parameter(f"{name}.{key}"), own[key]) for key in own)
    ]


def losses_that_move_weights(client, changes):
    """Returns whether each returned loss changes the weights, when all the others are muted."""

    def train_with(muted):
        algorithm, _ = stepped(client, None, changes, 4)
        algorithm.update.start()  # A new optimiser has no momentum.
        algorithm.update.loss_weights.update(dict.fromkeys(muted, 0))
        buffer, before = algorithm.collector.buffer, copy.deepcopy(algorithm.networks)
        buffer.filled = 4
        algorithm.update.learn(100)
        names = set(algorithm.update.take_log()) - {
            "approx_kl",
            "clip_fraction",
            "explained_variance",
        }
        pairs = zip(before.parameters(), algorithm.networks.parameters(), strict=True)
        return names, any(not torch.equal(*pair) for pair in pairs)

    names, _ = train_with([])
    assert not train_with(names)[1], "something moves the weights that is no returned loss"
    return {name: train_with(names - {name})[1] for name in names}


def test_every_algorithm_has_a_case():
    assert CASES.keys() == ALGORITHMS.keys()


@pytest.mark.parametrize("name", CASES)
def test_each_returned_loss_moves_the_weights(client, name):
    moved = losses_that_move_weights(client, settings(*CASES[name]))
    assert moved
    assert all(moved.values()), moved


@pytest.mark.parametrize("name", CASES)
def test_each_registered_module_trains(client, name):
    assert untrained_modules(client, settings(*CASES[name])) == []


@pytest.mark.parametrize("bonus", ["icm", "ngu"])
def test_each_network_of_a_bonus_trains(client, bonus):
    changes = settings(CONTINUOUS, REPLAY | {"name": "maddpg", "bonus": bonus})
    before, after = (vars(stepped(client, None, changes, n)[0].update.bonus) for n in (1, 3))
    networks = [name for name, value in after.items() if isinstance(value, nn.Module)]
    still = [
        name for name in networks if torch.equal(before[name][0].weight, after[name][0].weight)
    ]
    assert len(networks) >= 3
    assert still == (["_random"] if bonus == "ngu" else [])


@pytest.mark.parametrize("share_weights", [True, False])
@pytest.mark.parametrize(("name", "loss"), [("CalmPPO", "activity"), ("PredictingPPO", "reward")])
def test_the_examples_added_loss_and_network_train(client, name, loss, share_weights):
    algorithm = ROLLOUTS | {"name": f"changed_ppo:{name}", "share_weights": share_weights}
    changes = settings(DISCRETE, algorithm)
    assert losses_that_move_weights(client, changes)[loss]
    assert untrained_modules(client, changes) == []


@pytest.mark.parametrize("options", [{}, {"share_weights": False}, {"recurrent": True}])
def test_the_examples_encoder_is_used_and_trains(client, options):
    changes = settings(CONTINUOUS, ROLLOUTS | {"name": "changed_ppo:NormalizedPPO"} | options)
    policy = stepped(client, None, changes, 1)[0].networks["actor"]
    assert any(isinstance(module, nn.LayerNorm) for module in policy.encoder.modules())
    assert untrained_modules(client, changes) == []


def test_the_examples_advantage_reaches_the_policy_and_leaves_the_critic_alone(client):
    def samples(name):
        changes = settings(DISCRETE, ROLLOUTS | {"name": name, "learning_rate": 1e-12})
        ppo, _ = stepped(client, None, changes, 4)
        return ppo.update.samples()

    plain, team = samples("ppo"), samples("changed_ppo:TeamPPO")
    expected = plain.advantage.view(-1, 4).mean(1).repeat_interleave(4)
    assert not torch.allclose(plain.advantage, expected)
    torch.testing.assert_close(team.advantage, expected)
    torch.testing.assert_close(team.target, plain.target)


@pytest.mark.parametrize("name", ["PredictingPPO", "NormalizedPPO", "CuriousPPO"])
def test_a_changed_algorithm_resumes_exactly(client, tmp_path, name):
    changes = settings(DISCRETE, ROLLOUTS | {"name": f"changed_ppo:{name}"})
    changes |= {"steps": 160, "eval.episodes": 8}
    train(client, tmp_path / "a", None, changes, should_stop=stop_after(10))
    resumed = train(client, tmp_path / "a", None, changes, resume=True)
    assert (
        resumed["weights_sha256"] == train(client, tmp_path / "b", None, changes)["weights_sha256"]
    )


def test_the_examples_intrinsic_reward_is_learnt_and_logged_but_is_in_no_return(client, tmp_path):
    """All 16 agents of the probe see the same. So they are the first 16 in each of two cells."""
    changes = {"env": {"name": "probe", "num_envs": 8, "options.length": 2}, "steps": 16}
    changes = flatten(changes) | {"algorithm": {"name": "changed_ppo:CuriousPPO"}}
    ppo, _ = stepped(client, None, changes, 2)
    np.testing.assert_allclose(ppo.update.buffer.arrays["reward"][:2], 1 + 0.1 / 4)
    train(client, tmp_path, None, changes | {"eval.episodes": 1})
    last = logged(tmp_path)[-1]
    assert (last["loss/bonus"], last["train/return"]) == pytest.approx((0.1 / 4, 2))


def test_the_docs_show_the_example_as_it_is():
    import changed_ppo

    page = (ROOT / "docs/guides/your-algorithm.md").read_text()
    for shown in (changed_ppo.CalmUpdate, changed_ppo.CalmPPO):
        assert inspect.getsource(shown) in page


class StateModel:
    """Adds a network and its loss to any off-policy update."""

    def build(self):
        super().build()
        self.networks["model"] = nn.Linear(self.spec.state_size, 1)

    def losses(self, batch):
        error = self.networks["model"](batch.state) - batch.reward[..., :1]
        return super().losses(batch) | {"model": error.square().mean()}


class ModelIGE(IGE):
    update_type = type("Update", (StateModel, IGEUpdate), {})


class ModelQMIX(QMIX):
    update_type = type("Update", (StateModel, QMIXUpdate), {})


@pytest.mark.parametrize(("name", "env"), [("ModelIGE", CONTINUOUS), ("ModelQMIX", DISCRETE)])
def test_off_policy_algorithms_change_in_the_same_way(client, name, env):
    changes = settings(env, REPLAY | {"name": f"{__name__}:{name}"})
    assert losses_that_move_weights(client, changes)["model"]
    assert untrained_modules(client, changes) == []


class LateLayer(PPO):
    def build(self):
        super().build()
        self.networks["actor"].head = nn.Sequential(nn.Linear(8, 8), self.networks["actor"].head)


def test_a_layer_that_the_algorithm_itself_adds_trains(client):
    changes = settings(DISCRETE, ROLLOUTS | {"name": f"{__name__}:LateLayer"})
    assert untrained_modules(client, changes) == []


class MisplacedLoss(PPO):
    def losses(self, batch):
        return {}


class StrayLayer(PPO):
    def build(self):
        super().build()
        self.predictor = nn.Linear(2, 2)


class DetachedUpdate(PPOUpdate[PPOOptions]):
    def losses(self, batch):
        return super().losses(batch) | {"size": batch.advantage.abs().mean()}


class DetachedLoss(PPO):
    update_type = DetachedUpdate


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("MisplacedLoss", "MisplacedLoss.losses would never be used: .* subclass of PPOUpdate"),
        ("StrayLayer", "StrayLayer.predictor would never be trained"),
        ("DetachedLoss", "the loss 'size' has no gradient"),
    ],
)
def test_a_change_that_would_have_no_effect_is_refused(client, tmp_path, name, words):
    changes = settings(DISCRETE, ROLLOUTS | {"name": f"{__name__}:{name}"})
    with pytest.raises(InvalidArgumentError, match=words):
        train(client, tmp_path, None, changes | {"steps": 64, "eval.episodes": 1})


@pytest.mark.parametrize("name", ["ppo", "decomposed", "decomposed-total", "qmix"])
def test_an_agent_without_a_legal_choice_plays_0_and_learns_no_preference(client, name):
    options = (REPLAY if name == "qmix" else ROLLOUTS) | {"name": name, "share_weights": False}
    changes = settings({"name": "sacrifice"}, options)
    with client.make("sacrifice", 8, 0) as env:
        algorithm, step = building.build(config_for(None, changes), env.spec), env.reset()
        head = algorithm.networks["actor"].head
        for steps in range(8, 104, 8):
            step.action_mask[:, 1] = False
            actions = algorithm.act(step)
            assert not actions[:, 1].any()
            assert not algorithm.policy(np.random.default_rng(0))(step)[:, 1].any()
            step = env.step(actions)
            step.action_mask[:, 1] = step.final_action_mask[:, 1] = False
            assert np.isfinite(list(algorithm.learn(step, steps).values())).all()
    acting, waiting = head.bias.detach()
    assert acting.std() > 1e-4
    assert waiting.std() < 1e-7
