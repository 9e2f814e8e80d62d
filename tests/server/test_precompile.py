"""What an image compiles ahead is all that its environments need."""

import os
import subprocess
import sys

import pytest

import coplay
from golden import GAMES
from support import Server

OPTIONS = [
    {"order": "nearest", "action_mask": False, "illegal_actions": "stop"},
    {"actions": "polar", "opponent": "agents", "reward": "local"},
    {"enemy_orders": "none", "ground": "open"},
]


@pytest.mark.long
@pytest.mark.timeout(900)
def test_no_environment_compiles_anything_after_precompile(tmp_path):
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "coplay_server.precompile"]
    subprocess.run(command, env=os.environ | cache, check=True)
    compiled = set(tmp_path.rglob("*.nbc"))
    assert compiled
    with Server(environment=cache) as server, coplay.connect(server.address, timeout=300) as client:
        for name, options in [*GAMES, *(("battle-MMM", options) for options in OPTIONS)]:
            with client.make(name, 3, 0, **options) as env:
                env.reset()
                for _ in range(3):
                    env.step(env.sample_actions())
    assert {path.name for path in set(tmp_path.rglob("*.nbc")) - compiled} == set()
