"""Real processes for the tests, and small helpers."""

import csv
import dataclasses
import json
import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from coplay import snapshots
from coplay_learner.config import sources
from coplay_learner.config.schema import parse_config
from coplay_learner.nn.policies import autocast
from coplay_learner.store.folder import RunFolder
from coplay_learner.tasks.mixture import Mixture
from coplay_learner.training import lifecycle, loop
from coplay_learner.training.trainer import Trainer
from coplay_server.envs.registry import ENVIRONMENTS
from coplay_server.simulation.catalog import draft

COPLAY = [sys.executable, "-m", "coplay"]
ROOT = Path(__file__).parent.parent
SIMULATED = sorted(name for name in ENVIRONMENTS if not name.startswith("sc2-"))
SAMPLE = [n for n in SIMULATED if not n.startswith("battle-")] + ["battle-3m", "battle-MMM"]
"""For slow tests: every environment, but only two of the battles."""
TWO_SIDED = [
    ("pursuit-3v2", {"prey": "agents"}),
    ("battle-MMM2", {"opponent": "agents"}),
    ("battle-zerg_10_vs_11", {"opponent": "agents", "prob_obs_enemy": 0.5}),
]
"""Games in which both sides are agents, each with its options."""
VIEWED = [
    ("battle-MMM2", {"observation": "entities", "enemy_health": 0.8}),
    ("battle-skirmish", {"observation": "entities", "opponent": "agents"}),
]
"""Battles with the view that is the same on every map."""
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    def __init__(self, *flags, probes=None, environment=None, prefix=(), command=None, **settings):
        """`coplay serve` with these flags or, given their version, the server of the probes."""
        self._command = [*prefix, *COPLAY, "serve", "--metrics-port", "0", *flags, "--port"]
        if probes:
            self._command = [sys.executable, ROOT / "tests/probes.py", str(probes)]
        self._command = command or self._command
        self._settings = settings | {"env": os.environ | (environment or {})}
        self._start(0)

    def _start(self, port):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([*self._command, str(port)], **pipes, **self._settings)
        self.address = self.process.stdout.readline().split()[-1]
        self.metrics_url = self.process.stdout.readline().split()[-1]

    def kill(self):
        with self.process:
            self.process.kill()

    def restart(self):
        self.kill()
        self._start(self.address.rpartition(":")[2])

    def metric(self, name, **labels):
        return scrape(self.metrics_url, name, **labels)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


def fetch(url, timeout=10):
    with _direct.open(url, timeout=timeout) as reply:
        return reply.read().decode()


def scrape(url, name, **labels):
    return sum(
        sample.value
        for family in text_string_to_metric_families(fetch(url))
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return found


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


def battle_memory(env):
    """The arrays of a built-in environment, read from a snapshot."""
    record = draft(ENVIRONMENTS, env.spec.name, env.spec.options).record
    return np.frombuffer(b"".join(c.data for c in snapshots.parse(env.snapshot()).copies), record)


def assert_same_step(first, second):
    sent = [dataclasses.asdict(step) | {"was_reset": None} for step in (first, second)]
    np.testing.assert_equal(*sent)


def config_for(preset, changes):
    values = sources.read_run(preset) if preset else {}
    return parse_config(sources.override(values, changes))


def train(client, folder, preset, changes, **settings):
    if isinstance(settings.get("should_stop"), loop.Watcher):
        settings["watchers"] = [*settings.get("watchers", ()), settings["should_stop"]]
    return lifecycle.train(config_for(preset, changes), RunFolder(folder), client, **settings)


def trainer_for(client, preset, changes):
    return Trainer(Mixture.resolve(config_for(preset, changes), client), client)


def stepped(client, preset, changes, steps):
    """The algorithm and the first task's last step, after each copy has trained for these steps."""
    with trainer_for(client, preset, changes) as trainer:
        for _ in range(steps):
            step = trainer.advance()[0]
    return trainer.algorithm, step


def values_of(ppo, observation, state):
    with autocast(ppo.update.dtype, ppo.device):
        return ppo.update.values(ppo.update.inputs(observation, state)[1])


class _StepLimit(loop.Watcher):
    def __init__(self, steps):
        self._left = steps

    def on_step(self, steps):
        self._left -= 1

    def __call__(self):
        return self._left <= 0


def stop_after(steps):
    """A `should_stop` for `train` above, which lets each copy play this many steps."""
    return _StepLimit(steps)


def set_flags(changes):
    return [f"--set={key}={json.dumps(value)}" for key, value in sources.flatten(changes).items()]


def logged(folder):
    """The rows of metrics.jsonl, without the clock."""
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [{key: value for key, value in row.items() if key != "seconds"} for row in rows]


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
