"""What a server keeps for one hosted environment: its code, and what it has found out about it."""

import contextlib
import functools
import json
import re
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from coplay.errors import CoplayError, InvalidArgumentError
from coplay.hints import brief
from coplay_server.envs.hosted.code import Code, Source
from coplay_server.envs.hosted.pool import LAUNCH_SECONDS
from coplay_server.envs.hosted.survey import Survey, Surveyor
from coplay_server.envs.workers import Worker, WorkerError

_KEPT_SURVEYS = 64
_PLAIN_WORDS = re.compile(r"[\w -]*", re.ASCII)
_surveying = threading.Semaphore(2)


class Hosting:
    """Reads the environment's code once, and surveys it once for each choice of options."""

    def __init__(self, source: Source, seconds: float, trusted: bool) -> None:
        """One call of one copy may take `seconds`. Only `trusted` clients may send any text."""
        self.seconds = seconds
        self._name = "the game" if source.kind == "program" else source.name
        self._trusted = trusted
        self.code: Code = self._ask_surveyor("find", source)
        self._survey = functools.lru_cache(_KEPT_SURVEYS)(self._make_survey)

    def survey(self, options: Mapping[str, Any]) -> Survey:
        """Describes the environment under these options."""
        self.check_text(options)
        # A dict inside the options keeps its order, which may be that of the agents.
        return self._survey(json.dumps(dict(sorted(options.items()))))

    def check_text(self, options: Any) -> None:
        """Refuses text from an untrusted client that could spell a path or a dotted name."""
        if self._trusted:
            return
        if isinstance(options, np.ndarray) and options.dtype.kind in "SU":
            self.check_text(options.tolist())
        elif isinstance(options, Mapping):
            self.check_text(list(options.items()))
        elif isinstance(options, list | tuple | set | frozenset):
            for item in options:
                self.check_text(item)
        elif isinstance(options, bytes):
            self.check_text(options.decode("latin-1"))
        elif isinstance(options, str) and not _PLAIN_WORDS.fullmatch(options):
            raise InvalidArgumentError(
                f"the options have the text {brief(options)}, but a shared server passes on only "
                "words. Fix paths in a function of your own, and host that"
            )

    def _make_survey(self, options_json: str) -> Survey:
        options = json.loads(options_json)
        survey: Survey = self._ask_surveyor("survey", self.code, options, self.seconds)
        return survey

    def _ask_surveyor(self, method: str, *arguments: Any) -> Any:
        with _surveying, contextlib.closing(Worker(Surveyor)) as worker:
            try:
                worker.receive(LAUNCH_SECONDS)
                worker.send(method, *arguments)
                answer = worker.receive(LAUNCH_SECONDS + self.seconds)
            except WorkerError as error:
                raise InvalidArgumentError(f"{self._name} could not be made: {error}") from None
        if isinstance(answer, CoplayError):
            raise answer
        return answer
