"""Saves a run while it trains: each evaluation with its policy, and now and then a checkpoint."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import Any

from coplay.errors import (
    CoplayError,
    LimitError,
    PermissionDeniedError,
    ServerError,
    UnauthenticatedError,
    UnavailableError,
)
from coplay_learner.state import digest, tensors_in
from coplay_learner.store.folder import RunFolder
from coplay_learner.store.formats import PolicyState, Row
from coplay_learner.store.kept import KeptPolicy
from coplay_learner.store.logbook import Logbook, evaluation_in
from coplay_learner.store.provenance import Provenance
from coplay_learner.training.loop import Loop, Watcher

_REFUSED_OR_LOST = (
    LimitError,
    PermissionDeniedError,
    ServerError,
    UnauthenticatedError,
    UnavailableError,
)
_NUMBERS_PER_SECOND = 50e6
"""An ordinary disk takes this many. A small checkpoint's time says little of a large one's."""


class Saver(Watcher):
    """Spaces checkpoints by their cost, so that they take a small share of the time."""

    def __init__(self, run: RunFolder, loop: Loop, provenance: Provenance) -> None:
        self._run = run
        self._loop = loop
        self._provenance = provenance
        self._settings = loop.config.checkpoint
        self._saved_at = time.monotonic()
        self._saved_seconds = 0.0
        self._saved_numbers = 0
        self._next_check = self._saved_at + self._settings.seconds

    def checkpoint_is_due(self) -> bool:
        """Says whether enough time has passed to pay for a checkpoint of the state's present size.

        The last one's cost alone would be too low an estimate while a replay is filling.
        """
        now = time.monotonic()
        if now < self._next_check:
            return False
        speed = _NUMBERS_PER_SECOND
        if self._saved_seconds:
            speed = max(speed, self._saved_numbers / self._saved_seconds)
        growth = _count_numbers(self._loop.trainer.learning_state()) - self._saved_numbers
        cost = self._saved_seconds + growth / speed
        self._next_check = self._saved_at + cost / self._settings.time_share
        return now >= self._next_check

    def save_checkpoint(self) -> None:
        """Keeps the policy first, so that the latest policy is never older than a checkpoint."""
        start = time.monotonic()
        checkpoint = self._loop.checkpoint()
        self.keep(checkpoint["policy"], evaluated=False, finished=self._loop.is_over)
        self._run.checkpoints.save(self._loop.steps, checkpoint)
        self._saved_at = time.monotonic()
        self._saved_seconds = self._saved_at - start
        self._saved_numbers = _count_numbers(
            [checkpoint["trainer"][key] for key in ("algorithm", "learners")]
        )
        self._next_check = self._saved_at + self._settings.seconds

    @contextlib.contextmanager
    def keeping_weights(self) -> Iterator[None]:
        """Keeps the present policy if a server refuses or loses a call.

        Without that server's snapshots, no checkpoint could resume exactly. So the last one stands,
        and a resume plays the steps since then again.
        """
        try:
            yield
        except _REFUSED_OR_LOST as error:
            loop = self._loop
            # A stage that could not begin has no policy yet, and the one before it has been saved.
            if loop.trainer.mixture is loop.stage.mixture:
                with contextlib.suppress(CoplayError, OSError):
                    self.keep(loop.trainer.policy_state(), evaluated=False, finished=False)
                    error.args = (f"{error}. The policy of step {loop.steps:,} is saved",)
            raise

    def on_start(self, steps: int, rows: Sequence[Row]) -> None:
        self._logbook = Logbook(self._run, list(rows))

    def on_row(self, row: Row) -> None:
        """Keeps the policy that the row has measured, and then logs the row."""
        self.keep(self._loop.trainer.policy_state(), evaluated=True, finished=False)
        self._logbook.add(row)

    def keep(self, policy: PolicyState, *, evaluated: bool, finished: bool) -> None:
        """Keeps a policy as that of the present step. The last row measured it, if `evaluated`."""
        loop = self._loop
        entry = KeptPolicy(
            steps=loop.steps,
            stage=loop.stage_index,
            on_target=loop.on_target,
            switches=list(self._provenance.switches),
            algorithm_digest=self._provenance.algorithm_digest,
            weights_digest=digest(policy["algorithm"]),
            evaluation=evaluation_in(loop.rows[-1]) if evaluated else None,
            finished=finished,
        )
        tasks = self._provenance.stages[loop.stage_index]
        self._run.policies.add(entry, policy, tasks, self._settings)


def _count_numbers(state: Any) -> int:
    return sum(tensor.numel() for tensor in tensors_in(state).values())
