"""Gives a spec the teams that a config declares."""

import dataclasses
import fnmatch
import re
from collections.abc import Iterable, Mapping, Sequence

from coplay.errors import InvalidArgumentError
from coplay.hints import brief, suggest
from coplay.specs import Spec

_NAME = re.compile(r"[\w-]+")


def check_names(key: str, names: Iterable[str]) -> None:
    """Refuses a name that could not be part of a dotted config key, or of a metric's key."""
    for name in names:
        if not _NAME.fullmatch(name):
            raise InvalidArgumentError(
                f"{key} has the name {brief(name)}, but a name may have only letters, digits, "
                "'_' and '-'"
            )


def as_one_team(spec: Spec) -> Spec:
    """Returns the spec of a game whose agents all train together."""
    return dataclasses.replace(spec, opposing_teams=()) if spec.opposing_teams else spec


def with_own_teams(spec: Spec, names: Sequence[str]) -> Spec:
    """Sets the teams that the agents already have against each other. `names` must list them."""
    if sorted(names) != sorted(spec.teams):
        raise InvalidArgumentError(
            f"env.teams is {list(names)}, but the agents of {spec.name} are in the teams "
            f"{list(spec.teams)}. For other teams, give a table with the agents of each"
        )
    return _opposed(spec)


def with_listed_teams(spec: Spec, members: Mapping[str, Sequence[str]]) -> Spec:
    """Puts each agent into the team that lists its name, or a pattern such as "red_*"."""
    names = [agent.name for agent in spec.agents]
    team_of: dict[str, str] = {}
    for team, patterns in members.items():
        if not patterns:
            raise InvalidArgumentError(f"env.teams.{team} lists no agent")
        for pattern in patterns:
            for name in matching_agents(pattern, names, f"env.teams.{team}"):
                if team_of.setdefault(name, team) != team:
                    raise InvalidArgumentError(
                        f"env.teams puts {brief(name)} into both {team_of[name]!r} and {team!r}"
                    )
    for name in names:
        if name not in team_of:
            raise InvalidArgumentError(f"env.teams puts the agent {brief(name)} into no team")
    agents = tuple(agent._replace(team=team_of[agent.name]) for agent in spec.agents)
    # A layout describes the team that the environment made, and no other of the same name.
    layouts = spec.team_layouts if agents == spec.agents else {}
    return _opposed(dataclasses.replace(spec, agents=agents, team_layouts=layouts))


def matching_agents(pattern: str, names: Sequence[str], key: str) -> list[str]:
    """Returns the names that a name or a pattern stands for. An error calls its source `key`."""
    if pattern in names:
        return [pattern]
    found = [name for name in names if fnmatch.fnmatchcase(name, pattern)]
    if not found:
        raise InvalidArgumentError(
            f"{key} has {brief(pattern)}, which matches no agent: {suggest(pattern, names)}"
        )
    return found


def _opposed(spec: Spec) -> Spec:
    if len(spec.teams) < 2:
        raise InvalidArgumentError(
            'env.teams needs two teams or more. If all agents are on one side, set it to "none"'
        )
    check_names("env.teams", spec.teams)
    return dataclasses.replace(spec, opposing_teams=spec.teams)
