"""The learner's pure functions, against numbers worked out on paper and against torch's own."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from coplay_learner import returns
from coplay_learner.affine import Affine
from coplay_learner.algorithms.ppo import clipped_objective
from coplay_learner.distributions import Categorical, Gaussian, to_bounds
from coplay_learner.networks import StackedMLP, by_agent, by_group
from coplay_learner.optimizer import Adam


@pytest.mark.parametrize(
    ("terminated", "cut", "expected"),
    [
        # The deltas are 1 + 4/2 - 2 = 1, 2 + 8/2 - 4 = 2 and 3 + 10/2 - 6 = 2. Each carries 1/4.
        (False, False, [1.625, 2.5, 2]),
        (False, True, [1.5, 2, 2]),
        (True, True, [0.5, -2, 2]),
    ],
)
def test_advantages(terminated, cut, expected):
    reward, value, next_value = np.float32([[1, 2, 3], [2, 4, 6], [4, 8, 10]])[..., None, None]
    flags = [np.array([[False], [flag], [False]]) for flag in (terminated, cut)]
    result = returns.advantages(reward, value, next_value, *flags, gamma=0.5, lam=0.5)
    assert result.ravel().tolist() == expected


def test_a_loss_reaches_back_to_the_start_of_its_episode_only():
    lost, ended = np.array([[0, 0, 0, 0, 1, 0], [0, 1, 0, 0, 0, 0]], bool)[..., None]
    assert returns.in_lost_episode(lost, ended).ravel().tolist() == [0, 0, 1, 1, 1, 0]


def test_the_clipped_objective():
    ratio, advantage = torch.tensor([[2, 2, 0.5, 0.5], [1, -1, 1, -1]])
    assert clipped_objective(ratio, advantage, 0.25).tolist() == [1.25, -2, 0.5, -0.75]


def test_a_masked_categorical():
    logits = torch.tensor([1.0, 99, 3]).log().expand(20_000, 3)
    distribution = Categorical(logits, torch.tensor([True, False, True]))
    drawn = distribution.sample(np.random.default_rng(0))
    assert drawn.bincount().numpy() / 20_000 == pytest.approx([0.25, 0, 0.75], abs=0.01)
    assert (drawn != 1).all()
    assert distribution.mode()[0] == 2
    assert distribution.log_prob(distribution.mode())[0].exp() == pytest.approx(0.75)
    assert distribution.entropy()[0] == pytest.approx(0.5623, abs=1e-4)


def test_a_gaussian_ignores_padding():
    mean, std, action = torch.tensor([[0.3, -1, 5], [0.5, 2, 1], [0.1, 1, -40]])
    distribution = Gaussian(mean, std.log(), torch.tensor([True, True, False]))
    reference = torch.distributions.Normal(mean[:2], std[:2])
    assert distribution.log_prob(action) == pytest.approx(reference.log_prob(action[:2]).sum())
    assert distribution.entropy() == pytest.approx(reference.entropy().sum())


def test_actions_stretch_over_their_bounds():
    spec = SimpleNamespace(
        action_bounds=np.float32([[[0, 0, 0, -np.inf]], [[10, 10, np.inf, np.inf]]])
    )
    assert to_bounds(np.float32([[[0.5, 3, -2, -7]]]), spec).tolist() == [[[7.5, 10, 0, -7]]]


def test_groups_are_runs_of_neighbours():
    rows = torch.arange(8).view(2, 4)
    assert by_group(rows, 2).tolist() == [[0, 1, 4, 5], [2, 3, 6, 7]]
    assert torch.equal(by_agent(by_group(rows, 2), 4), rows)


def test_a_stack_trains_like_separate_torch_networks():
    stack = StackedMLP(2, [3, 4, 1], np.random.default_rng(0), activation="tanh")
    optimizer = Adam([stack], 0.01, max_norm=0.5)
    x = torch.randn(2, 16, 3, generator=torch.Generator().manual_seed(0))
    targets = torch.tensor([0.0, 50.0]).view(2, 1, 1)
    expected = []
    for weights, rows, target in zip(stack.weights.detach().clone(), x, targets, strict=True):
        plain = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
        for layer, (matrix, bias) in {
            0: (weights[:12], weights[12:16]),
            2: weights[16:].split(4),
        }.items():
            plain[layer].weight.data = matrix.view(plain[layer].in_features, -1).T.clone()
            plain[layer].bias.data = bias.clone()
        reference = torch.optim.Adam(plain.parameters(), 0.01)
        for _ in range(10):
            reference.zero_grad()
            (plain(rows) - target).square().mean().backward()
            nn.utils.clip_grad_norm_(plain.parameters(), 0.5)
            reference.step()
        expected.append(plain(rows))
    for _ in range(10):
        optimizer.descend((stack(x) - targets).square().mean((1, 2)).sum())
    torch.testing.assert_close(stack(x), torch.stack(expected), atol=1e-4, rtol=0)


@pytest.mark.parametrize("rows", [10, 2000])
@pytest.mark.parametrize("activation", ["tanh", "relu", None])
def test_a_layer_and_its_gradients_are_torchs(rows, activation):
    rng, shapes = np.random.default_rng(0), [(2, rows, 5), (2, 5, 3), (2, 1, 3)]
    x, matrix, bias = given = [torch.tensor(rng.normal(size=s), requires_grad=True) for s in shapes]
    ours, theirs = Affine(matrix, bias)(x, activation), x @ matrix + bias
    theirs = getattr(theirs, activation)() if activation else theirs
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), given) for y in (ours, theirs)))
    with torch.no_grad():
        torch.testing.assert_close(Affine(matrix, bias)(x, activation), theirs)
