"""A run's checkpoints, which hold the whole state for resuming."""

import logging
from pathlib import Path
from typing import Any

from coplay.errors import PreconditionError
from coplay_learner.store import archives
from coplay_learner.store.formats import CHECKPOINT_FORMAT, Checkpoint
from coplay_learner.store.kept import Choice, no_such_policy, parse_choice

_KEPT = 2
_log = logging.getLogger(__name__)


class Checkpoints:
    """Holds the last two checkpoints. `migrations.checkpoint` brings what it reads up to date."""

    def __init__(self, run: Path) -> None:
        self._folder = run / "checkpoints"

    def save(self, steps: int, checkpoint: Checkpoint) -> None:
        archives.write(self._path(steps), checkpoint)
        earlier = [other for other in self.steps() if other <= steps]
        for old in earlier[:-_KEPT]:
            self._path(old).unlink()

    def steps(self) -> list[int]:
        """Lists the steps at which the checkpoints were taken, in order."""
        return sorted(int(path.stem) for path in self._folder.glob("[0-9]" * 12 + ".pt"))

    def choose(self, choice: Choice) -> tuple[int, dict[str, Any]]:
        """Opens the chosen checkpoint lazily, for a run that has no kept policies to play."""
        run, available, choice = self._folder.parent, self.steps(), parse_choice(choice)
        if not available:
            raise PreconditionError(f"{run} has no checkpoint yet")
        steps = available[-1] if choice == "latest" else choice
        if isinstance(steps, str) or steps not in available:
            raise no_such_policy(run, choice, available)
        return steps, archives.read(self._path(steps), CHECKPOINT_FORMAT, lazily=True)

    def newest_whole(self, *, lazily: bool = False) -> dict[str, Any]:
        """Reads the newest checkpoint that is not damaged, and names any that it passes over."""
        for steps in reversed(self.steps()):
            try:
                return archives.read(self._path(steps), CHECKPOINT_FORMAT, lazily=lazily)
            except archives.DamagedError as error:
                _log.warning("%s", error)
        raise PreconditionError(f"every checkpoint in {self._folder} is damaged")

    def _path(self, steps: int) -> Path:
        return self._folder / f"{steps:012d}.pt"
