"""A worker process's share of the copies of a batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from coplay.tensors import Array
from coplay.v1.value_pb2 import Value
from coplay_server.envs.hosted.code import Code
from coplay_server.envs.hosted.game import Game, Report
from coplay_server.envs.hosted.pool import Columns
from coplay_server.envs.hosted.programs.program_game import ProgramGames
from coplay_server.envs.hosted.progress import Progress
from coplay_server.envs.hosted.shown import Wanted, blank_observations, blank_states
from coplay_server.envs.hosted.survey import Survey


class Copies:
    """Plays copies in a worker. Each method takes rows, and then arrays with an entry for each."""

    def __init__(
        self, code: Code, options: Mapping[str, Any], survey: Survey, seconds: float
    ) -> None:
        """One call of one copy may take `seconds`."""
        self._factory = code.load(seconds)
        self._options = options
        self._survey = survey
        self._progress = Progress(seconds)
        self._games: dict[int, Game] = {}

    def restart(
        self, rows: list[int], seeds: Array, options: bytes | None, wanted: Wanted
    ) -> Columns:
        """Resets the copies. A seed of -1 lets a copy's streams run on."""
        columns, reports = self._blank(len(rows), wanted)
        reset_options = None if options is None else Value.FromString(options)
        for row, seed, report in zip(rows, seeds.tolist(), reports, strict=True):
            game = self._game(row, max(seed, 0))
            game.reset(None if seed < 0 else seed, reset_options, report, wanted)
        return columns | {"transcript": [report.transcript for report in reports]}

    def advance(
        self, rows: list[int], discrete: Array, continuous: Array, wanted: Wanted
    ) -> Columns:
        """Plays one step in each copy."""
        columns, reports = self._blank(len(rows), wanted)
        for index, row in enumerate(rows):
            self._progress.show()
            self._games[row].step(discrete[index], continuous[index], reports[index], wanted)
        return columns | {
            "episode_info": [report.episode_info for report in reports],
            "transcript": [report.transcript for report in reports],
        }

    def snapshot(self, rows: list[int]) -> Columns:
        """Saves the copies."""
        saved, appendices = [], []
        for row in rows:
            self._progress.show()
            numbers, appendix = self._games[row].snapshot()
            saved.append(numbers)
            appendices.append(appendix)
        return {"saved": np.stack(saved), "appendix": appendices}

    def restore(self, rows: list[int], seeds: Array, saved: Array, appendices: Array) -> Columns:
        """Puts the copies back. The seeds are for those that have yet to be constructed."""
        records = [
            self._game(row, int(seeds[index])).restore(saved[index], appendices[index])
            for index, row in enumerate(rows)
        ]
        return {"records": records}

    def state(self, rows: list[int], typed: bool) -> Columns:
        """Returns the copies' states as they are now."""
        states = blank_states(self._survey.spec, len(rows), typed)
        for row, out in zip(rows, states, strict=True):
            self._progress.show()
            self._games[row].show_state(out)
        return {"state": states}

    def render(self, rows: list[int]) -> Columns:
        """Draws the copies."""
        return {"frame": [self._games[row].render() for row in rows]}

    def close(self) -> None:
        """Closes every copy that has been constructed."""
        for game in self._games.values():
            game.close()
        if isinstance(self._factory, ProgramGames):
            self._factory.close()

    def _game(self, row: int, seed: int) -> Game:
        if row not in self._games:
            self._progress.show()
            # Only the first copy is constructed to draw, since that can slow down each step.
            self._games[row] = Game(self._factory, self._options, self._survey, seed, row == 0)
        self._progress.show()
        return self._games[row]

    def _blank(self, count: int, wanted: Wanted) -> tuple[Columns, list[Report]]:
        """Returns the arrays of `count` copies, and a report that writes into each one's rows."""
        spec = self._survey.spec
        shape = (count, spec.num_agents)
        columns: Columns = {
            "observation": blank_observations(spec, count, wanted.typed),
            "alive": np.zeros(shape, bool),
            "mask": np.tile(spec.own_choices, (count, 1, 1)),
            "reward": np.zeros(shape, np.float32),
            "cut": np.zeros(shape, bool),
            "info": np.zeros((count, len(spec.infos)), np.float32),
        }
        if wanted.state and not spec.state_repeats_observations:
            columns["state"] = blank_states(spec, count, wanted.typed)
        reports = [
            Report(**{name: array[index] for name, array in columns.items()})
            for index in range(count)
        ]
        return columns, reports
