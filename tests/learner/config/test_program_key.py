"""A run's program is started only when the user names it."""

import pytest

from coplay.errors import InvalidArgumentError, PreconditionError
from coplay_learner.cli.shared import named_code
from coplay_learner.config.schema import parse_config


def stored(changes, **env):
    return parse_config({"env": {"name": "game", **env}}, named=named_code(changes))


def test_a_stored_program_is_hosted_once_it_is_named():
    command = "node game.js"
    with pytest.raises(PreconditionError, match=r"started only .* 'env.program=node game.js'"):
        _ = stored({}, program=command).hosted
    named = stored({"env.program": command}, program=command)
    assert named.hosted == {"program": {"game": command}}


def test_naming_a_player_allows_no_program_of_that_name():
    with pytest.raises(PreconditionError, match="started only if you name it"):
        _ = stored({"teams.red.player": "random"}, program="random").hosted


@pytest.mark.parametrize("source", [{"program": "node game.js"}, {"gymnasium": "CartPole-v1"}])
def test_a_name_cannot_carry_code(source):
    with pytest.raises(InvalidArgumentError, match="a hosted game's has no '='"):
        stored({}, name="game=other:", **source)


def test_a_config_has_one_hosted_game():
    with pytest.raises(InvalidArgumentError, match=r"env\.module and env\.program each name"):
        stored({}, module="game", program="./game")
    with pytest.raises(InvalidArgumentError, match="a task cannot have its own"):
        parse_config({"tasks": [{"env.name": "game", "env.program": "./game"}]})
