"""Layers, stacks and policies, against torch's own modules."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

from coplay_learner.nn.layers import Linear, hidden_layers, initialize, perceptron
from coplay_learner.nn.memory import GRU, History
from coplay_learner.nn.optimizer import Optimizer
from coplay_learner.nn.policies import Grouping, PolicyNetwork
from coplay_learner.nn.stacking import stack
from coplay_learner.nn.transfer import transfer_weights


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def test_groups_are_runs_of_neighbours():
    values, grouping = torch.arange(8).view(2, 4), Grouping(agents=4, groups=2)
    assert grouping.to_rows(values).tolist() == [[0, 1, 4, 5], [2, 3, 6, 7]]
    assert torch.equal(grouping.to_agents(grouping.to_rows(values)), values)


@pytest.mark.parametrize(
    "make",
    [
        lambda: perceptron(3, [4], 1, "tanh"),
        lambda: nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.GELU(), Linear(4, 1)),
        lambda: nn.Sequential(nn.Unflatten(1, (1, 3)), nn.Conv1d(1, 1, 3), nn.Flatten()),
    ],
    ids=["built-in", "mixed", "convolution"],
)
def test_a_stack_trains_like_separate_torch_networks(make):
    separate = [make(), make()]
    stacked = stack(copy.deepcopy(separate))
    inputs, targets = torch.randn(2, 16, 3), torch.tensor([0.0, 50.0]).view(2, 1, 1)
    for network, rows, target in zip(separate, inputs, targets, strict=True):
        reference = torch.optim.Adam(network.parameters(), 0.01)
        for _ in range(10):
            reference.zero_grad()
            (network(rows) - target).square().mean().backward()
            nn.utils.clip_grad_norm_(network.parameters(), 0.5)
            reference.step()
    optimizer = Optimizer([stacked], 0.01, max_norm=0.5)
    for _ in range(10):
        optimizer.minimize((stacked(inputs) - targets).square().mean((1, 2)).sum())
    expected = torch.stack([network(rows) for network, rows in zip(separate, inputs, strict=True)])
    torch.testing.assert_close(stacked(inputs), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("groups", [1, 2])
def test_a_hessian_vector_product_over_many_rows_is_torchs(groups):
    ours = [perceptron(5, [8], 2, "tanh") for _ in range(groups)]
    theirs = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 2))
    theirs.load_state_dict(ours[0].state_dict())
    rows, vector = torch.randn(2000, 5), torch.randn(8, 5)

    def product(network, inputs):
        weight = network[0].weight
        loss = network(inputs).square().sum() / 2000
        (gradient,) = torch.autograd.grad(loss, weight, create_graph=True)
        return torch.autograd.grad((gradient * vector).sum(), weight)[0].view(-1, 8, 5)[0]

    stacked_rows = rows.expand(groups, -1, -1).squeeze(0)
    torch.testing.assert_close(product(stack(ours), stacked_rows), product(theirs, rows))


def test_the_gru_is_torchs_and_restarts_where_a_row_does_not_follow():
    gru, cell = GRU(3, 5), nn.GRUCell(3, 5)
    gru.input_gates.load_state_dict({"weight": cell.weight_ih, "bias": cell.bias_ih})
    gru.memory_gates.load_state_dict({"weight": cell.weight_hh, "bias": cell.bias_hh})
    inputs, stored = torch.randn(4, 3), torch.randn(4, 5)  # Two steps of two sequences.
    first = cell(inputs[:2], stored[:2])
    second = cell(inputs[2:], torch.stack([first[0], stored[3]]))
    history = History(stored, torch.tensor([False, False, True, False]), steps=2)
    torch.testing.assert_close(gru(inputs, history), torch.cat([first, second]))


def test_a_policy_can_be_pickled_and_exported_by_itself():
    policy = PolicyNetwork(Grouping(2), hidden_layers(3, [4], "relu"), None, Linear(4, 2))
    names = ["encoder.0.weight", "encoder.0.bias", "head.weight", "head.bias"]
    assert list(policy.state_dict()) == names
    rows = torch.randn(6, 3)
    exported = torch.export.export(policy, (rows,)).module()
    for other in (pickle.loads(pickle.dumps(policy)), exported):
        torch.testing.assert_close(other(rows)[0], policy(rows)[0])


@pytest.mark.parametrize(
    ("old", "new", "origins"), [(1, 3, [0, 0, 0]), (2, 3, [0, 1, 1]), (2, 1, [0])]
)
def test_a_new_group_starts_as_a_copy_of_the_last(old, new, origins):
    source, target = (stack([perceptron(3, [], 2, "relu") for _ in range(n)]) for n in (old, new))
    initialize(source, np.random.default_rng(0))
    transfer_weights(source, target)
    assert torch.equal(target[0].weight.view(-1, 2, 3), source[0].weight.view(-1, 2, 3)[origins])
