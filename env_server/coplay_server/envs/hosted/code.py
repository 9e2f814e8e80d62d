"""A hosted environment's code, as it was when the server started."""

import copy
import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import machinery, util
from pathlib import Path
from types import CodeType
from typing import Any, Literal, NamedTuple

import gymnasium

from coplay import plugins, sources
from coplay.errors import InvalidArgumentError, UnsupportedError
from coplay_server.envs.hosted import gymnasium_game
from coplay_server.envs.hosted.programs import command
from coplay_server.envs.hosted.programs.program_game import ProgramGames
from coplay_server.envs.hosted.turn_based_game import TurnBasedGame
from coplay_server.envs.workers import WorkerError

Factory = Callable[..., Any]
Kind = Literal["pettingzoo", "gymnasium", "program"]


class Source(NamedTuple):
    """What the user named: a PettingZoo "module" or "module:name", a Gymnasium id or a command."""

    name: str
    kind: Kind


@dataclass(frozen=True)
class Code:
    """Every worker imports from these files, so later edits of them change no game.

    A compiled module and a program read their own files, so an edit of those is refused.
    Its methods run the user's code, so only a worker process may call them.
    """

    source: Source
    files: Mapping[str, sources.Source]

    @classmethod
    def find(cls, source: Source) -> "Code":
        """Reads the code that a source stands for, and checks that it loads."""
        if source.kind == "program":
            return cls(source, command.find_code(source.name))
        if source.kind == "gymnasium":
            return cls(source, gymnasium_game.find_code(source.name))
        _factory(plugins.load(source.name), source.name)
        return cls(source, plugins.loaded_sources(source.name))

    @property
    def digest(self) -> str:
        """A hash of the code. Gymnasium ids that share their code still differ in it."""
        files = dict(self.files)
        if self.source.kind == "gymnasium":
            files["the id"] = sources.Source("", self.source.name.encode())
        elif self.source.kind == "program":
            files["the arguments"] = sources.Source("", command.arguments(self.source.name, files))
        return sources.digest(files)

    def load(self, seconds: float) -> Factory:
        """Returns what makes an environment. A program gets `seconds` for each of its replies."""
        is_program = self.source.kind == "program"
        for file in self.files.values():
            if (is_program or not file.is_python) and sources.read(file.path) != file:
                raise WorkerError(f"{file.path} has changed since the server started: restart it")
        if is_program:
            return ProgramGames(self.source.name, seconds)
        sys.meta_path.insert(0, _KeptSourceFinder(self.files))
        sys.path.append(str(Path.cwd()))
        name = self.source.name
        if self.source.kind == "gymnasium":
            return functools.partial(gymnasium_game.GymnasiumGame, name)
        module = importlib.import_module(name.partition(":")[0])
        return _factory(plugins.pick(module, name), name)


def construct(factory: Factory, options: Mapping[str, Any]) -> Any:
    """Makes one environment, with the methods of a ParallelEnv."""
    env = factory(**copy.deepcopy(options))
    if isinstance(env, gymnasium.Env):
        raise UnsupportedError(f"{env} is a Gymnasium environment: host its id with --gymnasium")
    if not len(getattr(env, "possible_agents", ())):
        raise UnsupportedError(
            f"a hosted environment should be a ParallelEnv or an AECEnv that has possible_agents, "
            f"not {env}"
        )
    return TurnBasedGame(env) if hasattr(env, "agent_iter") else env


def _factory(found: Any, name: str) -> Factory:
    factory: Factory | None = found
    if inspect.ismodule(found):
        factory = getattr(found, "parallel_env", None) or getattr(found, "env", None)
    if not callable(factory):
        raise InvalidArgumentError(
            f"{name} has no function parallel_env or env: name a class or function as module:name"
        )
    return factory


class _KeptSourceFinder:
    def __init__(self, kept: Mapping[str, sources.Source]) -> None:
        self._kept = kept

    def find_spec(
        self, fullname: str, path: Any = None, target: Any = None
    ) -> machinery.ModuleSpec | None:
        source = self._kept.get(fullname)
        if source is None or not source.is_python:
            return None
        loader = _KeptSourceLoader(fullname, source)
        return util.spec_from_file_location(fullname, source.path, loader=loader)


class _KeptSourceLoader(machinery.SourceFileLoader):
    def __init__(self, fullname: str, source: sources.Source) -> None:
        super().__init__(fullname, source.path)
        self._source = source

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._source.content, self._source.path, "exec", dont_inherit=True)
