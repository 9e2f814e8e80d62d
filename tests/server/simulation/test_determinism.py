import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coplay import snapshots
from golden import GAMES, GOLDEN, golden_figures
from support import SAMPLE, TWO_SIDED, VIEWED, assert_same_step

NAMES = [*SAMPLE, "battle-2s3z", "battle-corridor", "battle-zerg_5_vs_5"]
games = st.sampled_from([*TWO_SIDED, *VIEWED, *((name, {}) for name in NAMES)])
seeds = st.integers(0, 2**64 - 1)
PER_COPY = ("observation", "state", "reward", "alive", "terminated", "truncated")


@pytest.mark.slow
@given(game=games, seed=seeds, total=st.integers(2, 40), data=st.data())
def test_a_copy_does_not_depend_on_its_batch(client, game, seed, total, data):
    name, options = game
    first = data.draw(st.integers(0, total - 1))
    rows = slice(first, data.draw(st.integers(first + 1, total)))
    with (
        client.make(name, total, seed, **options) as whole,
        client.make(name, rows.stop - first, seed, first_index=first, **options) as part,
    ):
        large, small = whole.reset(), part.reset()
        for _ in range(30):
            for field in PER_COPY:
                assert getattr(large, field)[rows].tobytes() == getattr(small, field).tobytes()
            actions = whole.sample_actions()
            large, small = whole.step(actions), part.step(actions[rows])


@pytest.mark.long
@given(game=games, seed=seeds, copies=st.integers(1, 9), before=st.integers(0, 30))
def test_a_snapshot_has_the_same_future_on_another_server(
    client, second_client, game, seed, copies, before
):
    name, options = game
    with (
        client.make(name, copies, seed, **options) as env,
        second_client.make(name, copies, 7, **options) as twin,
    ):
        step = env.reset()
        for _ in range(before):
            step = env.step(env.sample_actions())
        np.testing.assert_equal(twin.restore(env.snapshot()).observation, step.observation)
        for _ in range(30):
            actions = env.sample_actions()
            assert_same_step(env.step(actions), twin.step(actions))


@pytest.mark.parametrize("name", ["battle-protoss_5_vs_5", "battle-terran_10_vs_11"])
@pytest.mark.parametrize("opponent", ["scripted", "agents"])
@pytest.mark.parametrize("observation", ["smac", "entities"])
def test_a_drawn_battle_under_partial_observability_is_restored_exactly(
    client, name, opponent, observation
):
    """A copy that is restored alone must not depend on the types in the copy before it."""
    options = {"prob_obs_enemy": 0.5, "opponent": opponent, "observation": observation}
    with (
        client.make(name, 4, 1, **options) as env,
        client.make(name, 1, 7, first_index=3, **options) as twin,
    ):
        env.reset()
        for _ in range(15):
            env.step(env.sample_actions())
        twin.restore(snapshots.cut(env.snapshot(), first_index=3, num_envs=1))
        for _ in range(80):
            actions = env.sample_actions()
            whole, part = env.step(actions), twin.step(actions[3:])
            assert whole.observation[3].tobytes() == part.observation.tobytes()


def test_snapshots_can_be_cut_and_joined(client, second_client):
    with (
        client.make("pursuit-3v2", 2, 5) as left,
        second_client.make("pursuit-3v2", 4, 5, first_index=2) as right,
        client.make("pursuit-3v2", 6, 0) as whole,
        client.make("pursuit-3v2", 2, 0, first_index=1) as middle,
    ):
        expected = np.concatenate([left.reset().observation, right.reset().observation])
        joined = snapshots.join([right.snapshot(), left.snapshot()])
        np.testing.assert_equal(whole.restore(joined).observation, expected)
        piece = snapshots.cut(joined, first_index=1, num_envs=2)
        np.testing.assert_equal(middle.restore(piece).observation, expected[1:3])


def test_seeds_and_copies_have_streams_of_their_own(client):
    starts = []
    for seed in range(8):
        with client.make("pursuit-3v1", 256, seed) as env:
            starts.append(env.reset().state[:, :2])
    starts = np.concatenate(starts)
    assert len(np.unique(starts, axis=0)) == len(starts)
    assert abs(np.corrcoef(starts[:-1, 0], starts[1:, 0])[0, 1]) < 0.07
    assert starts.var() == pytest.approx(1 / 3, abs=0.02)


@pytest.mark.parametrize(("name", "options"), [*((name, {}) for name in SAMPLE), *TWO_SIDED])
def test_reseeding_equals_creating(client, name, options):
    with client.make(name, 3, 1, **options) as used, client.make(name, 3, 2, **options) as new:
        used.reset()
        used.step(used.sample_actions())
        assert_same_step(used.reset(seed=2), new.reset())
        assert used.snapshot() == new.snapshot()
        np.testing.assert_equal(used.sample_actions(), new.sample_actions())


@pytest.mark.parametrize(("name", "options"), GAMES)
def test_dynamics_change_only_with_the_version(client, name, options):
    golden = json.loads(GOLDEN.read_text())
    key, figures = golden_figures(client, name, options)
    assert key in golden, f"add {json.dumps({key: figures})} to tests/data/golden.json"
    assert figures == pytest.approx(golden[key], abs=0.02), "raise the environment's version"
