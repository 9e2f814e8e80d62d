"""Figures that tell whether an environment's dynamics have changed.

`python tests/golden.py PREFIX` records anew those of the environments whose names start so. Use it
only for a version that has not been released.
"""

import json
import sys

import numpy as np

import coplay
from support import ROOT, SIMULATED, TWO_SIDED, VIEWED

GOLDEN = ROOT / "tests/data/golden.json"
GAMES = [*((name, {}) for name in SIMULATED), *TWO_SIDED, *VIEWED]


def golden_figures(client, name, options):
    """Returns weighted sums along a trajectory. Rounding elsewhere hardly moves them."""
    with client.make(name, 16, 0, **options) as env:
        env.reset()
        sums = np.zeros(3)
        for t in range(60):
            actions = env.sample_actions()
            wave = np.sin(t + np.arange(actions.size)).reshape(actions.shape)
            if not env.spec.masked:
                actions = wave if env.spec.action_size else (wave > 0).astype(int)
            step = env.step(actions)
            for i, array in enumerate((step.observation, step.state, step.reward)):
                sums[i] += array.ravel() @ (2 + np.cos(t + np.arange(array.size)))
        name += " with two sides" if env.spec.opposing_teams else ""
        name += " as entities" if options.get("observation") == "entities" else ""
        return f"{name} version {env.spec.version}", sums.round(4).tolist()


def refresh(prefix):
    stored = json.loads(GOLDEN.read_text())
    golden = {key: figures for key, figures in stored.items() if not key.startswith(prefix)}
    with coplay.connect(timeout=600) as client:
        golden.update(golden_figures(client, *game) for game in GAMES if game[0].startswith(prefix))
    lines = [f"  {json.dumps(key)}: {json.dumps(figures)}" for key, figures in golden.items()]
    GOLDEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    refresh(sys.argv[1])
