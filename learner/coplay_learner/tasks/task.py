"""A task, which is all that is played: an environment, its options, and who else takes part."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from coplay.errors import PreconditionError
from coplay.specs import Spec
from coplay.teams import TeamView
from coplay_learner.config.schema import RunConfig
from coplay_learner.nn.layouts import observation_layout


@dataclass(frozen=True)
class TaskRecord:
    """Says what was played, as plain data. It is stored with every result.

    A result of an earlier release may tell only the first fields. The others are then empty.
    """

    name: str
    """The task's name in a mixture's results."""
    env: str
    version: int
    code_digest: str | None
    """It is empty for a built-in environment, and None if it was not recorded."""
    options: dict[str, Any] = field(default_factory=dict)
    """All the environment's options, with their defaults."""
    teams: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The agents, observation parts, actions and meaning of each opposing team, or of "all"."""
    players: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each player that does not learn, by its config key. A frozen run has its weights' digest."""
    share: float = 1.0
    """Its share of the training. It is 0 for a task that is only evaluated."""

    @classmethod
    def of(cls, spec: Spec) -> "TaskRecord":
        """Returns the record of an environment that nobody else plays in."""
        sides = {team: TeamView(spec, team).spec for team in spec.opposing_teams} or {"all": spec}
        teams = {team: _describe_team(own) for team, own in sides.items()}
        return cls(spec.name, spec.name, spec.version, spec.code_digest, dict(spec.options), teams)

    @property
    def weights_digests(self) -> dict[str, str]:
        """The digest of each frozen run's weights, by the config key of that player."""
        return {key: own["weights"] for key, own in self.players.items() if "weights" in own}

    @property
    def observations(self) -> list[Any]:
        """The parts of each team's observation."""
        return [team["observation"] for team in self.teams.values()]

    def code_change(self, now: "TaskRecord | Spec") -> str | None:
        """Says how the environment's code is known to differ now, if it is."""
        if self.version != now.version:
            return f"{self.env} has gone from version {self.version} to {now.version}"
        if self.code_digest and self.code_digest != now.code_digest:
            return f"the code of {self.env} has changed"
        return None

    def changes(self, now: "TaskRecord") -> list[str]:
        """Lists every way in which `now` is known to be another task.

        Two results may be pooled only if there is none.
        """
        if self.env != now.env:
            return [f"the environment has gone from {self.env} to {now.env}"]
        if change := self.code_change(now):
            return [change]
        found = [
            f"the option {key} of {self.env} has gone from {was!r} to {value!r}"
            for key, (was, value) in changed_options(self, now).items()
        ]
        if self.teams and now.teams and _members(self) != _members(now):
            found.append(f"the teams of {self.env} have changed")
        for key in self.players | now.players:
            was, has = self.players.get(key, {}), now.players.get(key, {})
            if self.teams and now.teams and _how_it_plays(was) != _how_it_plays(has):
                found.append(f"{key} has another player")
            elif "weights" in was and has.get("weights", was["weights"]) != was["weights"]:
                found.append(f"the weights that {key}.run names have changed")
        return found


@dataclass(frozen=True)
class Task:
    """A task that has been checked against a server."""

    name: str
    config: RunConfig
    """The run's config, with this task as its `env`, and no other."""
    spec: Spec
    """The environment, with the teams that the config gives it."""
    share: float
    copies: int
    """The copies in which training plays it, on all workers together."""

    def record(self, weights_digests: Mapping[str, str]) -> TaskRecord:
        """Returns its record, given the digests of the frozen runs by their config keys."""
        players: dict[str, dict[str, Any]] = {}
        if self.spec.opposing_teams:
            roles = self.config.roles(self.spec)
            for key, own in (*roles.fixed.values(), *roles.opponents.values()):
                players[key] = {"player": own.player}
                if own.run:
                    players[key]["greedy"] = own.greedy
                if own.run and key in weights_digests:
                    players[key]["weights"] = weights_digests[key]
        plain = TaskRecord.of(self.spec)
        return dataclasses.replace(plain, name=self.name, players=players, share=self.share)


def added_options(*tasks: TaskRecord | Spec) -> set[str]:
    """Returns the options that only some of these tasks of one environment have.

    A later release added them. Within one version of an environment, a new option's default leaves
    the game as it was, so having such an option is no difference between two tasks.
    """
    names = [set(task.options) for task in tasks]
    return set.union(*names) - set.intersection(*names)


def changed_options(old: TaskRecord | Spec, new: TaskRecord | Spec) -> dict[str, tuple[Any, Any]]:
    """Returns the old and the new value of each option that differs, except the `added_options`."""
    added = added_options(old, new)
    return {
        key: (value, new.options[key])
        for key, value in old.options.items()
        if key not in added and value != new.options[key]
    }


def as_json(records: Sequence[TaskRecord]) -> Any:
    """Returns the value of a result's key "task": its one record, or a list of several."""
    listed = [dataclasses.asdict(record) for record in records]
    return listed[0] if len(listed) == 1 else listed


def from_json(value: Any) -> list[TaskRecord]:
    """Returns the records that `as_json` was given."""
    return [TaskRecord(**each) for each in (value if isinstance(value, list) else [value])]


def require_same_code(planned: Spec, made: Spec) -> None:
    """Refuses a batch whose environment has changed since the run or evaluation began."""
    if change := TaskRecord.of(planned).code_change(made):
        raise PreconditionError(
            f"{change} while it was in use: restore it, or start the command again to switch"
        )


def _describe_team(spec: Spec) -> dict[str, Any]:
    meaning = spec.meaning
    return {
        "agents": [agent.name for agent in spec.agents],
        "observation": [part._asdict() for part in observation_layout(spec)],
        "actions": list(dict.fromkeys(str(agent.action_space) for agent in spec.agents)),
        "meaning": {
            "columns": {part: list(names) for part, names in meaning.columns.items()},
            "choices": list(meaning.choices),
            "aims": [aim._asdict() for aim in meaning.aims],
            "action_columns": list(meaning.action_columns),
            "defining_options": list(meaning.defining_options),
            "limiting_options": list(meaning.limiting_options),
            "observation_sets": list(meaning.observation_sets),
            "state_sets": list(meaning.state_sets),
        },
    }


def _members(record: TaskRecord) -> dict[str, list[str]]:
    return {team: own["agents"] for team, own in record.teams.items()}


def _how_it_plays(player: Mapping[str, Any]) -> tuple[object, ...]:
    return player.get("player"), player.get("greedy")
