"""A release's snapshots restore with the same future, or are refused by name."""

import json

import numpy as np
import pytest
from releases import FOLDER, server_with_tally

import coplay
from coplay import snapshots
from coplay.errors import PreconditionError

STORED = sorted(FOLDER.glob("*/snapshots/*.npz"))
RETIRED = {("battle-3m", 1), ("battle-3m", 2)}
"""The versions of environments that may be gone. Raising any other must be a decision."""


@pytest.fixture(scope="module")
def host():
    with server_with_tally() as server, coplay.connect(server.address, timeout=200) as client:
        yield client


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_a_snapshot_has_its_future_or_is_refused_by_name(host, path):
    stored = np.load(path)
    saved = stored["snapshot"].tobytes()
    header = snapshots.parse(saved).header
    name, copies = header.environment, stored["actions"].shape[1]

    if host.describe(name).version != header.version:
        assert (name, header.version) in RETIRED
        refusal = pytest.raises(PreconditionError, match=f"'{name}' version {header.version}")
        with host.make(name, copies) as env, refusal:
            env.restore(saved)
        return

    with host.make(name, copies, options=json.loads(header.options_json)) as env:
        env.restore(saved)
        steps = [env.step(actions) for actions in stored["actions"]]
    assert stored["ended"].any()
    for field in ("ended", "reward", "observation"):
        # Another processor or compiler may round differently.
        played = [getattr(step, field) for step in steps]
        np.testing.assert_allclose(played, stored[field], atol=1e-5, err_msg=field)
