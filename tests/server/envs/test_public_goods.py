import numpy as np
import pytest

from coplay.errors import InvalidArgumentError


def test_one_pot_pays_as_on_paper(client):
    with client.make("public-goods") as env:
        env.reset()
        step = env.step([[1] * 3 + [0] * 9])
    assert step.reward[0].tolist() == [-0.5] * 3 + [0.5] * 9
    assert step.info["cooperation"][0] == 0.25
    assert (step.terminated[0], step.truncated[0]) == (True, False)


def test_each_group_has_its_own_pot(client):
    with client.make("public-goods", agents=6, groups=2, multiplier=1.5, cost=2) as env:
        env.reset()
        step = env.step([[1, 1, 1, 1, 0, 0]])
        assert [agent.team for agent in env.spec.agents] == ["pot_0"] * 3 + ["pot_1"] * 3
    assert step.reward[0].tolist() == [1, 1, 1, -1, 1, 1]


def test_pots_may_have_their_own_multipliers(client):
    with client.make("public-goods", agents=4, groups=2, multiplier=[0.5, 3]) as env:
        env.reset()
        saved = env.snapshot()
        step = env.step([[1, 1, 1, 0]])
        env.restore(saved)
        assert (env.step([[1, 1, 1, 0]]).reward == step.reward).all()
    assert step.reward[0].tolist() == [-0.5, -0.5, 0.5, 1.5]
    shares = {key: values[0] for key, values in step.info.items()}
    assert shares == {"cooperation": 0.75, "cooperation/pot_0": 1, "cooperation/pot_1": 0.5}


@pytest.mark.parametrize(
    ("multiplier", "words"), [([2], "one for each pot"), ([2, -1], "'multiplier.1' is -1")]
)
def test_bad_multipliers_are_refused(client, multiplier, words):
    with pytest.raises(InvalidArgumentError, match=words):
        client.make("public-goods", groups=2, multiplier=multiplier)


def test_the_last_share_outlives_a_restart_but_not_a_reseeding(client):
    with client.make("public-goods", agents=4) as env:
        assert not env.reset().observation.any()
        assert (env.step([[1, 1, 1, 0]]).observation == 0.75).all()
        assert (env.reset().observation == 0.75).all()
        assert not env.reset(seed=1).observation.any()


def test_players_may_observe_their_own_pot(client):
    with client.make("public-goods", 2, agents=6, groups=3, observe="pot") as env:
        assert not env.reset().observation.any()
        step = env.step([[1, 1, 1, 0, 0, 0], [0, 0, 0, 0, 0, 1]])
    assert step.observation[..., 0].tolist() == [[1, 1, 0.5, 0.5, 0, 0], [0, 0, 0, 0, 0.5, 0.5]]


def test_rounds_make_an_episode_longer(client):
    with client.make("public-goods", agents=2, rounds=3) as env:
        env.reset()
        steps = [env.step([[1, 0]]) for _ in range(4)]
    assert [step.terminated[0] for step in steps] == [False, False, True, False]
    assert [step.state[0, 1] for step in steps] == pytest.approx([1 / 3, 2 / 3, 0, 1 / 3])


def test_the_picture_shows_who_paid(client):
    def green(paid):
        env.step([paid])
        return np.all(env.render(size=200) == (46, 150, 96), axis=-1).sum()

    with client.make("public-goods", agents=4) as env:
        env.reset()
        assert green([0, 0, 0, 0]) == 0
        assert green([1, 1, 1, 1]) == pytest.approx(4 * green([1, 0, 0, 0]), rel=0.1)
