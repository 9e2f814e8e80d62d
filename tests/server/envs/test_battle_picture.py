"""The picture of a battle."""

import numpy as np
import pytest

from arena import arena


@pytest.mark.parametrize(("opponent", "full"), [("scripted", 90), ("agents", 80)])
def test_a_health_bar_is_a_share_of_the_units_own_maximum(opponent, full):
    env = arena({"hydralisk": 1}, {"hydralisk": 1}, [(12, 16), (20, 16)], opponent=opponent)
    env.units["health"][0] = 80 / 2, full / 2
    green = (np.abs(np.asarray(env.render(0, 2048), int) - (46, 160, 90)) < 20).all(axis=-1)
    ours, theirs = (half.any(axis=0).sum() for half in np.hsplit(green, 2))
    assert ours > 50
    assert theirs == pytest.approx(ours, abs=2)
