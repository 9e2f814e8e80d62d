"""The layers that a spec's sets bring."""

import numpy as np
import pytest
import torch

from coplay.specs import Part
from coplay_learner.nn.sets import SetCritic, TargetHead, aimed_set
from support import stepped, train

VIEW = {"observation": "entities"}


def test_a_critic_gives_one_value_for_any_order_and_any_multiple_of_a_set():
    def critic(count):
        return SetCritic((Part("units", count, 3), Part("clock", 1, 1)), ["units"], [5], "relu")

    small, large = critic(2), critic(4)
    large.load_state_dict(small.state_dict())
    first, second, clock = torch.rand(7, 3), torch.rand(7, 3), torch.rand(7, 1)
    value = small(torch.cat([first, second, clock], -1))
    torch.testing.assert_close(large(torch.cat([second, first, first, second, clock], -1)), value)
    assert not torch.allclose(small(torch.cat([first, first, clock], -1)), value)


def test_a_choice_that_aims_gains_the_query_times_its_entity(client):
    spec = client.describe("battle-3m", options=VIEW)
    assert aimed_set(client.describe("battle-3m")) is None
    part = aimed_set(spec)
    head = TargetHead(2, spec, part)
    with torch.no_grad():
        head.linear.weight.zero_()
        head.linear.bias[: spec.num_choices] = torch.arange(spec.num_choices)
        head.linear.bias[spec.num_choices + 4] = 100
    inputs = torch.zeros(1, spec.observation_size)
    inputs[0, 2 * part.size + 4] = 0.5
    expected = np.arange(spec.num_choices) + 50 * (np.arange(spec.num_choices) == 6 + 2)
    assert head(torch.ones(1, 2), inputs)[0].tolist() == expected.tolist()


@pytest.mark.parametrize(
    "algorithm",
    [
        {"name": "ppo", "critic": "copy", "share_weights": False, "rollout_steps": 4},
        {"name": "ppo", "precision": "bfloat16", "rollout_steps": 4},
        {"name": "ippo", "recurrent": True, "rollout_steps": 4},
        {"name": "vdn", "warmup_steps": 16, "window": 2, "replay_size": 200},
    ],
    ids=["own-weights", "bfloat16", "ippo", "vdn"],
)
def test_one_policy_learns_on_battles_of_other_races_and_sizes(client, algorithm):
    tasks = [{"env.name": "battle-2s3z"}, {"env.name": "battle-5m_vs_6m"}]
    if algorithm.get("share_weights", True):
        tasks.append({"env.name": "battle-MMM2"})
    changes = {"tasks": tasks, "env.num_envs": 6, "algorithm": algorithm | {"hidden": [8, 8]}}
    before, after = (stepped(client, "battle-entity", changes, steps)[0] for steps in (1, 16))
    assert "TargetHead" in repr(after.networks)
    pairs = zip(before.networks.parameters(), after.networks.parameters(), strict=True)
    assert all(not old.equal(new) for old, new in pairs)


@pytest.mark.long
@pytest.mark.parametrize(
    "changes",
    [
        {"steps": 150_000},
        {"steps": 150_000, "algorithm.name": "ippo"},
        {"steps": 60_000, "env.num_envs": 32, "algorithm": {"name": "vdn", "agent_ids": False}},
    ],
    ids=["ppo", "ippo", "vdn"],
)
def test_it_learns_to_win_through_the_view(client, tmp_path, changes):
    summary = train(client, tmp_path, "battle-entity", {"env.name": "battle-3m"} | changes)
    assert summary["eval"]["won"] > 0.5  # Random play never wins.
