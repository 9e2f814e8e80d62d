import numpy as np
import pytest
import torch

from coplay_learner.algorithms.grouped_ppo import migrate, share_rewards
from coplay_learner.data.samples import Samples
from public_goods_theory import sharing_threshold
from support import stepped, train, trainer_for

PRESET = "public-goods-grouped"


def by_group(network):
    return torch.cat([weights.flatten(1) for weights in network.parameters()], dim=1)


def test_sharing_mixes_own_reward_with_the_groups_mean():
    reward = np.float32([[0, 4, 8, 20], [0, 4, 8, 20]])
    orders = np.array([[0, 1, 2, 3], [3, 0, 1, 2]])
    assert share_rewards(reward, orders, 2, 0.5).tolist() == [[1, 3, 11, 17], [5, 5, 7, 15]]


@pytest.mark.parametrize(
    ("pot", "group", "expected"),
    [
        (12, 12, 10 / 11),
        (6, 6, 0.8),
        (3, 3, 0.5),
        (12, 6, 1),
        (2, 2, 0),
        (6, 1, np.inf),
        (6, 12, 8 / 9),
    ],
)
def test_the_predicted_threshold(pot, group, expected):
    assert sharing_threshold(pot, group, 2) == pytest.approx(expected)


@pytest.mark.parametrize(("pots", "groups"), [(2, 2), (2, 1), (1, 1), (3, 3)])
def test_at_the_threshold_paying_changes_nothing(client, pots, groups):
    with client.make("public-goods", 2, groups=pots) as env:
        env.reset()
        reward = env.step([[0] * 12, [1] + [0] * 11]).reward
    weight = sharing_threshold(12 // pots, 12 // groups, 2)
    shared = share_rewards(reward, np.tile(np.arange(12), (2, 1)), groups, weight)
    assert shared[1, 0] == pytest.approx(shared[0, 0], abs=1e-6)


def test_migration_copies_whole_samples_from_other_groups():
    ids = torch.arange(3000).view(3, 1000)
    grown = migrate(Samples(*[ids] * len(Samples._fields)), 0.1, np.random.default_rng(0))
    assert all(torch.equal(field, grown.action) for field in grown)
    assert torch.equal(grown.action[:, :1000], ids)
    arrivals = grown.action[:, 1000:]
    assert 70 < arrivals.shape[1] < 130
    assert len(arrivals.unique()) == arrivals.numel()
    for group in range(3):
        assert set((arrivals[group] // 1000).tolist()) == {0, 1, 2} - {group}


def test_a_group_learns_from_its_own_buffer_alone(client):
    def after_update(change):
        ppo, _ = stepped(client, PRESET, {"algorithm.migration": 0}, 1)
        samples = ppo.update.samples()
        samples.advantage[1] *= change
        ppo.update.train_on([samples])
        return by_group(ppo.networks["actor"])

    plain, spoilt = after_update(1), after_update(-5)
    assert torch.equal(plain[0], spoilt[0])
    assert not torch.equal(plain[1], spoilt[1])


def test_averaging_comes_at_its_period(client):
    def weights(steps, every):
        changes = {"algorithm.average_every": every, "env.num_envs": 10}
        return by_group(stepped(client, PRESET, changes, steps)[0].networks["critic"])

    assert not torch.equal(*weights(2, 30))
    torch.testing.assert_close(weights(3, 30), weights(3, 0).mean(0).expand(2, -1))
    assert not torch.equal(*weights(4, 30))


def test_averaging_keeps_its_period_while_tasks_take_turns(client):
    changes = {
        "tasks": [{"env.name": "pursuit-4v2"}] * 3,
        "curriculum.active_tasks": 1,
        "env.num_envs": 10,
        "algorithm": {"name": "grouped-ppo", "rollout_steps": 1, "average_every": 50},
    }
    averaged = []
    with trainer_for(client, None, changes) as trainer:
        while trainer.steps < 150:
            trainer.advance()
            if torch.equal(*by_group(trainer.algorithm.networks["critic"])):
                averaged.append(trainer.steps)
    assert averaged == [50, 100, 150]


def test_groups_are_redrawn_by_chance_and_last_an_episode(client):
    def mates(steps):
        """For each copy, the agents who share in a reward of agent 0."""
        changes = {"algorithm.redraw": 0.3, "env.num_envs": 1000, "env.options.rounds": 3}
        ppo, step = stepped(client, PRESET, changes, steps)
        step.reward[:] = np.arange(12) == 0
        return ppo.update.rewards(ppo.collector.transition_to(step)) > 0

    first = mates(1)
    assert (first.sum(axis=1) == 6).all()
    assert first[:, :6].all(axis=1).mean() == pytest.approx(0.7, abs=0.04)
    assert (mates(2) == first).all()
    assert (mates(3) != first).any()


def test_one_group_without_sharing_is_ppo(client, tmp_path):
    short = {"steps": 512, "env.num_envs": 16, "eval.episodes": 1}
    grouped = short | {"algorithm.name": "grouped-ppo", "algorithm.groups": 1}
    first = train(client, tmp_path / "a", "pursuit-ppo", short)
    second = train(client, tmp_path / "b", "pursuit-ppo", grouped)
    assert first["weights_sha256"] == second["weights_sha256"]


def test_it_handles_masks_and_deaths(client, tmp_path):
    changes = {
        "env": {"name": "sacrifice", "num_envs": 16, "options": {"terminates": True}},
        "algorithm.rollout_steps": 8,
        "algorithm.migration": 0.1,
        "steps": 5000,
    }
    assert train(client, tmp_path, PRESET, changes)["eval"]["return"] > 0.9


@pytest.mark.slow
def test_the_presets_part_ways(client, tmp_path):
    grouped = train(client, tmp_path / "a", PRESET, {"steps": 10_000})
    single = train(client, tmp_path / "b", "public-goods-global", {"steps": 10_000})
    assert grouped["eval"]["cooperation"] > 0.9
    assert single["eval"]["cooperation"] < 0.05
