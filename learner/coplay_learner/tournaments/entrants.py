"""Finds a tournament's game, and the policies that take part in it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import coplay
from coplay.errors import InvalidArgumentError, PreconditionError, naming
from coplay.hints import brief, suggest
from coplay.teams import TeamView
from coplay_learner.algorithms import is_outside
from coplay_learner.algorithms.base import Algorithm, Policy
from coplay_learner.config import checking
from coplay_learner.config.schema import RunConfig, TaskConfig
from coplay_learner.policies.saved import ChosenPolicy, choose_policy
from coplay_learner.store.folder import RunFolder
from coplay_learner.store.kept import Choice
from coplay_learner.tasks.fitting import handicap
from coplay_learner.tasks.task import TaskRecord, changed_options
from coplay_learner.teams.scripts import BUILT_IN, can_play, scripted_policy

PolicyMaker = Callable[[np.random.Generator], Policy]
"""Makes a policy that remembers nothing yet, and that samples from the given generator."""


class Entry(NamedTuple):
    """One kept policy of a run."""

    run: Path
    chosen: ChosenPolicy


class Entrant(NamedTuple):
    """A run's policy or a script, which plays one of the two teams or either."""

    name: str
    players: dict[str, PolicyMaker]
    """Its policy for each team that it can play."""
    origin: dict[str, Any]
    """Where the entrant came from, for the report."""
    caveats: list[str]


def read_entries(arguments: Sequence[str], history: int, named: Sequence[str]) -> list[Entry]:
    """Opens each RUN with up to `history` earlier policies, and each RUN@CHECKPOINT by itself.

    They come in the order of their folders, so the order of the arguments changes no result.
    """
    entries: dict[tuple[Path, int], Entry] = {}
    for argument in arguments:
        path, at, choice = argument.rpartition("@")
        is_whole_run = not at or Path(argument).is_dir()
        folder = RunFolder(Path(argument if is_whole_run else path))
        choices: list[Choice] = (
            ["latest", *_earlier_steps(folder, history)] if is_whole_run else [choice]
        )
        run = folder.path.resolve()
        for wanted in choices:
            chosen = choose_policy(folder, wanted, named)
            entries.setdefault((run, chosen.steps), Entry(run, chosen))
    latest = dict(sorted(entries.keys()))
    order = sorted((run, steps != latest[run], steps) for run, steps in entries)
    return [entries[run, steps] for run, _, steps in order]


def choose_game(entries: Sequence[Entry], changes: Mapping[str, Any]) -> RunConfig:
    """Returns the first task of the first run that had teams, or else of the first, changed."""
    with_teams = [entry for entry in entries if entry.chosen.policy.has_teams]
    config = (with_teams or entries)[0].chosen.run_config
    return config.for_task(config.tasks[0] if config.tasks else TaskConfig()).changed(changes)


def with_two_teams(config: RunConfig, client: coplay.Client) -> tuple[RunConfig, coplay.Spec]:
    """Returns the config and its spec. A built-in opponent is replaced by agents, if it can be."""
    spec = config.with_teams(client.describe(config.env.name, options=config.env.options))
    if not spec.opposing_teams:
        for key, option in spec.options_schema.get("properties", {}).items():
            if "agents" in option.get("enum", ()):
                config = config.changed({f"env.options.{key}": "agents"})
        spec = config.with_teams(checking.describe(config, client)[0])
    if len(spec.opposing_teams) != 2:
        raise PreconditionError(
            f"a tournament needs two opposing teams, but {spec.name} has "
            f"{len(spec.opposing_teams) or 'none'}: declare them with --set env.teams=..."
        )
    return config, spec


def from_runs(entries: Sequence[Entry], spec: coplay.Spec, *, greedy: bool) -> list[Entrant]:
    """Makes an entrant of each entry. It plays every team for which it has a policy."""
    names = _short_names([entry.run for entry in entries])
    views = [TeamView(spec, team) for team in spec.teams]
    entrants = []
    for run, chosen in entries:
        name = f"{names[run]}@{chosen.steps}"
        players: dict[str, PolicyMaker] = {}
        with naming(name):
            for view in views:
                source = chosen.policy.for_team(view.spec)
                if source is not None and not handicap(source.spec, view.spec):
                    algorithm = source.transfer(source.config, view.spec)
                    players[view.team] = functools.partial(_policy, algorithm, greedy)
            if not players:
                reason = chosen.policy.handicap_as(views[0].team, views[0].spec)
                raise PreconditionError(
                    f"it was trained on {chosen.policy.spec.name}, and fits neither team of "
                    f"{spec.name}: {reason or 'its teams have other names'}"
                )
        origin = {"run": str(run), "steps": chosen.steps, "weights": chosen.weights_digest}
        # An imported agent cannot sample its actions.
        origin["greedy"] = greedy or chosen.run_config.algorithm["name"] == "pymarl"
        caveats = chosen.caveats([spec]) + _other_game(chosen, spec)
        entrants.append(Entrant(name, players, origin, caveats))
    return entrants


def from_scripts(names: Sequence[str], spec: coplay.Spec) -> list[Entrant]:
    """Makes an entrant of each named script or, with no names, of each built-in one that fits."""
    views = [TeamView(spec, team) for team in spec.teams]
    entrants = []
    for name in sorted(set(names)) or BUILT_IN:
        if name not in BUILT_IN and not is_outside(name):
            raise InvalidArgumentError(f"unknown script {brief(name)}: {suggest(name, BUILT_IN)}")
        players: dict[str, PolicyMaker] = {
            view.team: functools.partial(scripted_policy, name, view.spec)
            for view in views
            if can_play(name, view.spec)
        }
        if players:
            entrants.append(Entrant(name, players, {"script": name}, []))
        elif names:
            with naming(name):
                # This raises the script's own reason.
                scripted_policy(name, views[0].spec, np.random.default_rng(0))
    return entrants


def _other_game(chosen: ChosenPolicy, spec: coplay.Spec) -> list[str]:
    """Tells how the tournament's game differs from an entrant's own, but for who plays in it."""
    own = chosen.tasks if len(chosen.tasks) > 1 else [TaskRecord.of(chosen.policy.spec)]
    trained_on = next((task for task in own if task.env == spec.name), None)
    if trained_on is None:
        other = own[0].env if len(own) == 1 else f"{len(own)} other tasks"
        return [f"it was trained on {other}, and plays {spec.name} here"]
    changed = [
        f"{key} was {brief(was)} and is {brief(value)}"
        for key, (was, value) in changed_options(trained_on, spec).items()
        if value != "agents"
    ]
    return [f"it was trained with other options: {', '.join(changed)}"] if changed else []


def _policy(algorithm: Algorithm[Any], greedy: bool, rng: np.random.Generator) -> Policy:
    return algorithm.policy(None if greedy else rng)


def _earlier_steps(run: RunFolder, count: int) -> list[int]:
    """Chooses among the kept policies, after the first step and before the last, evenly."""
    kept = [entry.steps for entry in run.policies.entries() if entry.on_target]
    earlier = sorted({steps for steps in kept if 0 < steps < kept[-1]})
    if len(earlier) <= count:
        return earlier
    places = np.arange(1, count + 1) * (len(earlier) + 1) // (count + 1) - 1
    return [earlier[place] for place in places]


def _short_names(runs: Sequence[Path]) -> dict[Path, str]:
    """Names each run by as few of its path's last folders as tell all the runs apart."""
    depth = 1
    while len({run.parts[-depth:] for run in runs}) < len(set(runs)):
        depth += 1
    return {run: Path(*run.parts[-depth:]).as_posix() for run in runs}
