"""Reference players play as they are described, in the arms' own evaluation."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple

from coplay.errors import InvalidArgumentError
from coplay_learner.studies import plan
from coplay_learner.studies.players import ReferencePlayer
from coplay_learner.studies.references import References
from coplay_learner.studies.schema import ConstantPlayer
from coplay_learner.training import evaluation


@pytest.fixture
def measure(client, tmp_path):
    def run(text, should_stop=lambda: False):
        (tmp_path / "a.toml").write_text(f"arms.a = {{}}\nset.eval.episodes = 16\n{text}")
        (comparison,) = plan.read_study(str(tmp_path / "a.toml")).comparisons
        found = References(tmp_path, lambda _: client).of(comparison, should_stop)
        return {reference.name: reference.means for reference in found}

    return run


def test_a_scripted_team_fights_and_a_constant_one_obeys_its_mask(measure):
    """Choice 1 stops, which a dead unit may not do."""
    found = measure(
        'set.env.name = "battle-8m"\nreferences = { focus = "focus", stop = { constant = 1 } }'
    )
    assert found["focus"]["won"] > 0.8
    assert (found["stop"]["return"], found["stop"]["dead_allies"]) == (0, 8)


def test_predators_that_chase_beat_random_ones(measure):
    found = measure(
        'set.env.name = "pursuit-3v2"\nreferences = { chase = "chase", random = "random" }'
    )
    assert found["chase"]["won"] > 0.6
    assert found["random"]["won"] < 0.3


def test_a_users_own_player_is_measured_once_for_each_game(measure, tmp_path, monkeypatch):
    (tmp_path / "three_payers.py").write_text(
        "import numpy as np\n"
        "def make(spec):\n"
        "    return lambda step: (step.alive * (np.arange(spec.num_agents) < 3)).astype(int)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    text = 'set.env.name = "public-goods"\nreferences.mine = "three_payers:make"\n'
    assert measure(text, should_stop=lambda: True) == {}
    assert measure(text)["mine"]["cooperation"] == 0.25
    assert measure(text + "set.env.options.agents = 6")["mine"]["cooperation"] == 0.5
    monkeypatch.delattr(evaluation, "evaluate")
    assert measure(text)["mine"]["cooperation"] == 0.25


def test_a_constant_is_refused_where_an_action_has_both_kinds(client):
    spec, both = client.describe("public-goods"), Tuple([Discrete(2), Box(0, 1, (1,))])
    spec = replace(spec, agents=tuple(agent._replace(action_space=both) for agent in spec.agents))
    for player in (ConstantPlayer(constant=1), "1"):
        with pytest.raises(InvalidArgumentError, match="both discrete and continuous"):
            ReferencePlayer(player, spec).policy(None)


def test_a_continuous_constant_must_be_within_the_bounds(client):
    with client.make("pursuit-3v1", 2) as env:
        policy = ReferencePlayer(ConstantPlayer(constant=[1, -0.5]), env.spec).policy(None)
        assert np.array_equal(policy(env.reset()), [[[1, -0.5]] * 3] * 2)
        for wrong in (1, [1], [2, 0]):
            with pytest.raises(InvalidArgumentError, match="2 numbers within its bounds"):
                ReferencePlayer(ConstantPlayer(constant=wrong), env.spec).policy(None)
