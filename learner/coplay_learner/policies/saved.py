"""Opens a run's trained policy, to play it or to train on from it."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import coplay
from coplay import plugins
from coplay.errors import InvalidArgumentError, NotFoundError, PreconditionError, naming
from coplay.hints import brief, suggest
from coplay.teams import TeamView
from coplay_learner.algorithms import is_outside
from coplay_learner.algorithms.base import Algorithm
from coplay_learner.config import building
from coplay_learner.config.schema import RunConfig
from coplay_learner.state import digest
from coplay_learner.store import archives, provenance
from coplay_learner.store.folder import RunFolder
from coplay_learner.store.formats import PolicyState
from coplay_learner.store.kept import Choice
from coplay_learner.store.migrations import checkpoint as migration
from coplay_learner.store.migrations.records import tasks_of_policy
from coplay_learner.tasks.fitting import handicap, mismatch, obstacle, same_shapes
from coplay_learner.tasks.task import TaskRecord
from coplay_learner.teams.players import TeamPolicy

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SavedPolicy:
    """Holds an algorithm's `policy_state()`, with the config and spec that it was trained under."""

    config: RunConfig
    spec: coplay.Spec
    state: Mapping[str, Any]

    @classmethod
    def of(cls, config: RunConfig, stored: PolicyState) -> "SavedPolicy":
        """Reads a stored policy, whose stage may have had other settings than `config`."""
        own = config.changed(building.settings_of(stored, config))
        return cls(own, archives.unpack_spec(stored["spec"]), stored["algorithm"])

    @property
    def has_teams(self) -> bool:
        return bool(self.config.with_teams(self.spec).opposing_teams)

    def by_team(self) -> dict[str, "SavedPolicy"]:
        """Returns the policy of each team that learnt, as that of a game with no other team."""
        if not self.has_teams:
            return dict.fromkeys(self.spec.teams, self)
        roles = self.config.roles(self.config.with_teams(self.spec))
        own = {team: self._part(stored, team) for team, stored in self.state["learners"].items()}
        return {team: own[learner] for team, learner in roles.learner_of.items()}

    def of_team(self, team: str) -> "SavedPolicy":
        """Returns the policy of the team that a user has named."""
        policies = self.by_team()
        if team not in policies:
            raise InvalidArgumentError(
                f"the run trained no team {brief(team)}: {suggest(team, policies)}"
            )
        return policies[team]

    def frozen(self, key: str) -> dict[str, "SavedPolicy"]:
        """Returns this run's copies of the policies of the frozen run under that config key."""
        return {
            team: self._part(stored, team) for team, stored in self.state["frozen"][key].items()
        }

    def for_team(self, spec: coplay.Spec) -> "SavedPolicy | None":
        """Returns the policy for the one team that `spec` shows, if there is any.

        That is the policy of the team with the same name, or else the only one, if it fits.
        """
        policies = self.by_team()
        if spec.teams[0] in policies:
            return policies[spec.teams[0]]
        first, *others = policies.values()
        is_only = all(other is first for other in others)
        return first if is_only and not mismatch(first.spec, spec) else None

    def handicap_as(self, team: str, spec: coplay.Spec) -> str | None:
        """Returns the `handicap` in `spec` of that team's policy, or else of the first team's."""
        policies = self.by_team()
        return handicap((policies.get(team) or next(iter(policies.values()))).spec, spec)

    def check(self, config: RunConfig, spec: coplay.Spec) -> None:
        """Raises if the policy cannot be transferred to that config and environment."""
        spec = config.with_teams(spec)
        if spec.opposing_teams:
            self._sources(config, spec)
            return
        source = self.for_whole_game(spec)
        reason = obstacle(source.config, source.spec, config, spec)
        if reason:
            raise PreconditionError(f"the policy does not fit {spec.name}: {reason}")

    def transfer(self, config: RunConfig, spec: coplay.Spec) -> Algorithm[Any]:
        """Builds an algorithm that has this policy, with new weights for any new entity slots.

        With teams, a learner for which it has no policy gets new weights too.
        """
        spec = config.with_teams(spec)
        if not spec.opposing_teams:
            self.check(config, spec)
            return self.for_whole_game(spec).reshaped(config, spec)
        roles, sources = config.roles(spec), self._sources(config, spec)
        trained = {}
        for team, own in building.learner_configs(config, roles).items():
            if team in sources:
                trained[team] = sources[team].transfer(own, roles.views[team].spec)
            else:
                _log.warning("the team %r starts with new weights, as no policy fits it", team)
        return building.line_up(config, roles, trained)

    def for_whole_game(self, spec: coplay.Spec) -> "SavedPolicy":
        """Returns the policy for a game whose agents all train as one."""
        source = self.for_team(spec) if self.has_teams else self
        if source is None:
            raise self._fits_no_team(spec)
        return source

    def _sources(self, config: RunConfig, spec: coplay.Spec) -> dict[str, "SavedPolicy"]:
        """Returns the checked policy for each learner that has one, of which there must be one."""
        roles, sources = config.roles(spec), {}
        for team, own in building.learner_configs(config, roles).items():
            source = self.for_team(roles.views[team].spec)
            if source is not None:
                with naming(f"team {team!r}"):
                    source.check(own, roles.views[team].spec)
                sources[team] = source
        if not sources:
            raise self._fits_no_team(spec)
        return sources

    def _fits_no_team(self, spec: coplay.Spec) -> PreconditionError:
        return PreconditionError(
            f"the policy is for {' and '.join(self.by_team())} of {self.spec.name}, and fits no "
            f"learner among {' and '.join(spec.teams)} of {spec.name}"
        )

    def _part(self, stored: TeamPolicy, team: str) -> "SavedPolicy":
        view = TeamView(self.config.with_teams(self.spec), team)
        return SavedPolicy(building.config_of(stored, self.config), view.spec, stored["algorithm"])

    def reshaped(self, config: RunConfig, spec: coplay.Spec) -> Algorithm[Any]:
        """Builds an algorithm with this policy for a game without teams. It checks nothing."""
        unchanged = (
            config.algorithm == self.config.algorithm
            and config.env.num_envs == self.config.env.num_envs
            and same_shapes(spec, self.spec)
        )
        if unchanged:
            return self._restore(config, spec)
        trained = self._restore(self.config, self.spec)
        algorithm = building.construct(config, spec)
        algorithm.adopt(trained)
        return algorithm

    def _restore(self, config: RunConfig, spec: coplay.Spec) -> Algorithm[Any]:
        algorithm = building.construct(config, spec)
        with loading_into(config):
            algorithm.load_policy_state(self.state)
        return algorithm


class ChosenPolicy(NamedTuple):
    """Holds a policy that was chosen from a run, with what the run recorded of it."""

    policy: SavedPolicy
    run_config: RunConfig
    steps: int
    weights_digest: str
    algorithm_digest: str | None
    switches: list[str]
    tasks: list[TaskRecord]
    """The tasks that it was trained on."""

    def caveats(
        self, specs: Sequence[coplay.Spec], client: coplay.Client | None = None
    ) -> list[str]:
        """Lists the ways in which playing it on these specs now is not what it was trained for.

        With a client, it also tells of changes to the other environments that it was trained on.
        """
        changes = []
        # One team can play without the code of the others, which then may not be imported.
        if all(map(self.run_config.may_import, self.run_config.outside_players().values())):
            digest_now = provenance.algorithm_digest(self.run_config)
            changes.append(provenance.algorithm_change(self.algorithm_digest, digest_now))
        played = {spec.name: spec for spec in specs}
        for then in self.tasks:
            if now := played.get(then.env) or _described(then.env, client):
                changes.append(then.code_change(now))
        caveats = [
            f"{change} since this policy was trained" for change in dict.fromkeys(changes) if change
        ]
        caveats += [f"the run switched code while it trained: {switch}" for switch in self.switches]
        trained_on = [task for task in self.tasks if task.teams] or [
            TaskRecord.of(self.policy.spec)
        ]
        known = [parts for task in trained_on for parts in task.observations]
        for spec in specs:
            if not any(parts in known for parts in TaskRecord.of(spec).observations):
                where = f"sees in {spec.name}" if len(specs) > 1 else "now sees"
                caveats.append(
                    f"the policy was trained with other counts of entities than it {where}"
                )
        return list(dict.fromkeys(caveats))


def _described(name: str, client: coplay.Client | None) -> coplay.Spec | None:
    """Returns an environment's present spec, unless the server lacks it or it needs options."""
    with contextlib.suppress(InvalidArgumentError, NotFoundError):
        return client.describe(name) if client else None
    return None


def choose_policy(run: RunFolder, choice: Choice, named: Iterable[str] = ()) -> ChosenPolicy:
    """Reads the chosen policy and no other, and writes nothing. It may import the `named` code."""
    # A run that trained on a GPU can be played anywhere.
    config = run.config(named).changed({"device": "auto"})
    code_digest = records = None
    stored: PolicyState
    switches: list[str] = []
    if run.policies.entries():
        entry, file = run.policies.read(choice)
        stored, records = file, file.get("tasks")
        steps, stage, weights_digest = entry.steps, entry.stage, entry.weights_digest
        code_digest, switches = entry.algorithm_digest, entry.switches
    else:
        steps, checkpoint = run.checkpoints.choose(choice)
        with loading_into(config):
            stored = migration.policy_in(checkpoint, config)
        stage = len(migration.stage_specs(checkpoint)) - 1
        weights_digest = digest(migration.stored_weights(checkpoint))
    policy = SavedPolicy.of(config, stored)
    if records is None:
        known_by = run.provenance()
        stages = known_by.stages if known_by else ()
        records = tasks_of_policy(config.with_teams(policy.spec), stages, stage)
    tasks = [TaskRecord(**record) for record in records if record["share"]]
    return ChosenPolicy(policy, config, steps, weights_digest, code_digest, switches, tasks)


@contextlib.contextmanager
def loading_into(config: RunConfig) -> Iterator[None]:
    """Explains why stored state does not load into an outside algorithm that has been edited."""
    try:
        yield
    except (KeyError, RuntimeError, ValueError) as error:
        name = config.algorithm["name"]
        if not is_outside(name) or plugins.raised(error):
            raise
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise PreconditionError(
            f"the run's state does not fit the present code of {name}: {cause}"
        ) from None
