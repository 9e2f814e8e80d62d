"""Answers the page's questions about a run. It only reads the run's folder."""

import contextlib
import hashlib
import itertools
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch

import coplay
from coplay.errors import CoplayError, NotFoundError
from coplay.hints import brief, suggest
from coplay_learner.algorithms.base import Algorithm, Policy
from coplay_learner.config.schema import RunConfig
from coplay_learner.policies import playing
from coplay_learner.policies.saved import choose_policy
from coplay_learner.store.folder import RunFolder
from coplay_learner.store.kept import Choice
from coplay_learner.tasks.task import as_json
from coplay_learner.teams.lineup import Lineup
from coplay_learner.training import evaluation
from coplay_learner.watch.recording import Episode, Recorder

Wanted = Literal["any", "loss", "win", "worst", "best"]

RANKED_EPISODES = 20
"""The worst or the best is that of this many episodes."""
_SEARCH_SECONDS = 15.0
_MOST_STEPS = 2000


class Viewer:
    """Episode n of a policy is the same whenever it is asked for, if the game is deterministic."""

    def __init__(
        self,
        run: RunFolder,
        changes: Mapping[str, Any],
        named: Sequence[str],
        connect: Callable[[RunConfig], coplay.Client],
    ) -> None:
        """`changes` are those of `--set`, and `named` is the outside code that may be imported."""
        self._run, self._changes, self._named, self._connect = run, changes, named, connect
        self._trained = run.config(named)
        self._config = playing.with_changes(self._trained, changes)
        shown = f"{run.path.resolve()} {changes}".encode(errors="surrogateescape")
        self.identity = hashlib.sha256(shown).hexdigest()[:8]
        """By this, a page that was left open tells that another run has taken over its port."""
        self._lock = threading.Lock()
        self._resources = contextlib.ExitStack()
        self._client: coplay.Client | None = None
        self._recorder: Recorder | None = None
        self._recorded_task = ""

    def overview(self) -> dict[str, Any]:
        """Returns the run's curves and kept policies, which grow while it trains."""
        run = self._run
        rows = run.rows() if run.metrics_path.is_file() else []
        best = run.policies.best()
        kept = [entry.steps for entry in run.policies.entries()] or run.checkpoints.steps()
        names = dict.fromkeys(key for row in rows for key in row if "/" in key)
        return {
            "name": run.path.resolve().name,
            "identity": self.identity,
            "trainedOn": self._trained.title,
            "environment": self._config.title,
            "algorithm": self._config.algorithm["name"],
            "isFinished": run.summary_path.is_file(),
            "isImported": run.origin_path.is_file(),
            "isGreedy": self._config.eval.greedy,
            "checkpoints": sorted(set(kept)),
            "best": None if best is None else best.steps,
            "mainCurve": _main_curve(list(names), self._trained.checkpoint.metric),
            "curves": {
                name: [[row["steps"], row[name]] for row in rows if _is_finite(row.get(name))]
                for name in names
            },
        }

    def episode(
        self, checkpoint: Choice, first: int, wanted: Wanted, greedy: bool, task: str = ""
    ) -> dict[str, Any]:
        """Returns the wanted episode among those from number `first` on.

        `task` names one of a mixture's tasks. By default, the first is played.
        """
        with self._lock:
            try:
                return self._episode(checkpoint, first, wanted, greedy, task)
            except NoSuchEpisode:
                raise
            except CoplayError:
                self.close()  # The next request connects again, as the server may be back by then.
                raise

    def require_policy(self, checkpoint: Choice) -> None:
        """Raises if the run has kept no such policy."""
        choose_policy(self._run, checkpoint, self._named)

    def close(self) -> None:
        self._client = self._recorder = None
        self._resources.close()

    def _episode(
        self, checkpoint: Choice, first: int, wanted: Wanted, greedy: bool, task_name: str
    ) -> dict[str, Any]:
        chosen = choose_policy(self._run, checkpoint, self._named)
        if self._client is None:
            self._client = self._resources.enter_context(self._connect(self._config))
        mixture = playing.resolve(chosen, self._changes, self._client)
        tasks = {task.name: task for task in mixture.all_tasks}
        task_name = task_name or mixture.tasks[0].name
        if task_name not in tasks:
            raise NotFoundError(f"there is no task {brief(task_name)}: {suggest(task_name, tasks)}")
        task, algorithm, played = playing.ready_to_play(chosen, tasks[task_name], self._changes)
        config, spec = task.config, task.spec
        if self._recorder is None or self._recorded_task != task_name:
            if self._recorder is not None:
                self._recorder.close()
            env = self._client.make(spec.name, 1, 0, autoreset=False, options=config.env.options)
            limit = min(evaluation.episode_limit(config, spec), _MOST_STEPS)
            self._recorder, self._recorded_task = Recorder(env, spec, limit), task_name
        recorder = self._recorder

        def play(number: int, record: bool) -> Episode:
            seeds = np.random.default_rng([evaluation.seed_for(config), number])
            seed = evaluation.FIRST_SEED + int(seeds.integers(2**63))
            torch.manual_seed(seed)
            return recorder.play(_policy(algorithm, seeds, greedy), seed, record=record)

        suffix = f"/{algorithm.roles.learners[0]}" if isinstance(algorithm, Lineup) else ""
        # A game that is not deterministic cannot be played again, so it is recorded at once.
        records_at_once = wanted == "any" or not spec.deterministic
        number, episode = _search(lambda n: play(n, records_at_once), first, wanted, suffix)
        if not records_at_once:
            episode = play(number, True)
        notes = [f"Warning: {caveat}." for caveat in chosen.caveats([spec])]
        return {
            "identity": self.identity,
            "number": number,
            "taskName": task_name,
            "taskNames": list(tasks),
            "checkpoint": chosen.steps,
            "task": as_json([played]),
            "isGreedy": greedy,
            "reportsWins": f"won{suffix}" in spec.infos,
            "results": episode.means,
            "notes": notes + episode.notes,
            "whyNoFrames": recorder.why_no_frames,
            "agents": [agent.describe() for agent in recorder.agents],
            "steps": episode.steps,
        }


class NoSuchEpisode(NotFoundError):
    """A search has found nothing. Another can go on from the episode `following`."""

    following = 0


def _policy(algorithm: Algorithm[Any], seeds: np.random.Generator, greedy: bool) -> Policy:
    own, opponents = seeds.spawn(2)
    if isinstance(algorithm, Lineup):
        return algorithm.policy(None if greedy else own, opponents)
    return algorithm.policy(None if greedy else own)


def _search(
    play: Callable[[int], Episode], first: int, wanted: Wanted, suffix: str
) -> tuple[int, Episode]:
    """Plays from episode `first` on. A `suffix` such as "/allies" says whose results count."""
    if wanted == "any":
        return first, play(first)
    deadline = time.monotonic() + _SEARCH_SECONDS
    sign = -1 if wanted == "worst" else 1
    leader: tuple[float, int, Episode] | None = None
    for number in itertools.count(first):
        episode = play(number)
        if episode.means.get(f"won{suffix}") == {"loss": 0, "win": 1}.get(wanted, math.nan):
            return number, episode
        score = sign * episode.means.get(f"return{suffix}", -sign * math.inf)
        is_ranked = wanted in ("worst", "best")
        if is_ranked and (leader is None or score > leader[0]):
            leader = score, number, episode
        if time.monotonic() > deadline or (is_ranked and number + 1 >= first + RANKED_EPISODES):
            break
    if leader is not None:
        return leader[1:]
    error = NoSuchEpisode(f"episodes {first:,} to {number:,} have no {wanted}. Ask again to go on")
    error.following = number + 1
    raise error


def _main_curve(names: Sequence[str], metric: str) -> str | None:
    """Returns the curve of the run's own `metric`, or of its wins, or of its first result."""
    starts = [f"eval/{metric}"] * bool(metric) + ["eval/won", "eval/return"]
    return next((name for start in starts for name in names if name.startswith(start)), None)


def _is_finite(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
