"""A run's settings: the schema of presets, of users' TOML files and of a run's config.toml."""

import shlex
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from coplay.errors import InvalidArgumentError, PreconditionError, naming
from coplay.hints import brief
from coplay.specs import Spec
from coplay.validation import Options, validate
from coplay_learner import algorithms
from coplay_learner.algorithms.base import Algorithm
from coplay_learner.algorithms.options import PolicyOptions
from coplay_learner.config.seats import SeatsConfig
from coplay_learner.config.sources import (
    BUILT_IN,
    as_changes,
    flatten,
    options_left_behind,
    override,
    permission,
)
from coplay_learner.teams import declaring
from coplay_learner.teams.options import PlayerConfig, PoolConfig
from coplay_learner.teams.roles import Roles

FORMAT = 3
_MOST_TASKS = 256
_HOSTING_KEYS = {"module": "pettingzoo", "gymnasium": "gymnasium", "program": "program"}
"""Each of these keys of `env` names a game to host, and has this keyword of `coplay.connect`."""
CODE_OPTIONS = ("name", "encoder")
"""These keys of an `algorithm` table may name code from outside Coplay."""


class Schedule(Options):
    """Makes a mutable option start elsewhere, and move to the task's own value."""

    start: float
    """The option's value at step 0."""
    steps: int = Field(ge=1)
    """The steps after which the option has reached the task's own value."""
    power: float = Field(default=1.0, gt=0)
    """The gap to the task's value is proportional to (1 - progress) to this power. Above 1, the
    last part is slow."""
    win_rate: float = Field(default=0.0, ge=0, lt=1)
    """If above 0, the schedule counts the task's own steps: forwards while the task is won at least
    this often, and backwards while it is not."""

    def value(self, steps: int, end: float) -> float:
        return float(end + (self.start - end) * max(1 - steps / self.steps, 0) ** self.power)


class EnvConfig(Options):
    """Says which environment a run plays, and in how many copies."""

    name: str
    """The environment id. `coplay envs` lists them."""
    module: str = ""
    """A PettingZoo environment's module, which a private server then hosts under `env.name`."""
    gymnasium: str = ""
    """A Gymnasium id, which a private server then hosts under `env.name`. If a package registers
    the id, write "package:ID"."""
    program: str = ""
    """The command of a game that is a program, which a private server then hosts under `env.name`.
    It is started without a shell."""
    num_envs: int = Field(default=64, ge=1, lt=2**32)
    """The number of copies of the environment that are stepped together, over all workers."""
    batches: int = Field(default=1, ge=1, le=256)
    """The number of batches that each worker's copies form. With several, some play while the
    policy answers others, which hides a network's delay."""
    options: dict[str, Any] = Field({})
    """The environment's options. `coplay envs NAME` lists them."""
    schedule: dict[str, Schedule] = Field({})
    """Schedules for mutable options, by the option's name. Each starts the option at another value,
    and moves it to the task's own. Evaluation ignores them."""
    teams: dict[str, list[str]] | list[str] | Literal["none"] = Field({})
    """The teams that oppose each other, in place of those that the game declares: a list of names,
    a table of each team's agents by name or pattern, or "none" to train all as one team."""

    @property
    def hosting_keys(self) -> list[str]:
        """Those of its keys that name a game to host. A valid config has at most one."""
        return [key for key in _HOSTING_KEYS if getattr(self, key)]

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        keys = [f"env.{key}" for key in self.hosting_keys]
        if len(keys) > 1:
            raise ValueError(f"{' and '.join(keys)} each name a game: keep one")
        # A server reads NAME=SOURCE, so the rest of such a name would be taken for code.
        if keys and "=" in self.name:
            raise ValueError(f"env.name is {brief(self.name)}, but a hosted game's has no '='")
        return self


class TaskConfig(Options):
    """An entry of `tasks` or of `eval.tasks`. See docs/guides/mixtures.md."""

    name: str = ""
    """The task's name in results. By default it is the environment's id, followed by its options if
    several tasks have that id, as in "pursuit-3v1,prey=flee"."""
    weight: float = Field(default=1.0, gt=0, le=1e9)
    """The task's share of the copies and of the loss, in proportion to the other tasks' weights.
    `eval.tasks` have none."""
    env: dict[str, Any] = Field(default={})
    """The task's changes to the run's `env`: `name`, `options`, and in `tasks` also `num_envs`,
    `batches` and `schedule`."""

    @model_validator(mode="before")
    @classmethod
    def _nest_dotted_keys(cls, values: Any) -> Any:
        return override({}, flatten(values)) if isinstance(values, dict) else values

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if any(map(self.env.get, _HOSTING_KEYS)):
            raise ValueError(
                "a task cannot have its own env.module, env.gymnasium or env.program: host the "
                "games with `coplay serve`, and name them in env.name"
            )
        return self


class EvalConfig(Options):
    """Says when and how a run measures its policy."""

    every: int = Field(default=50_000, ge=1)
    """The steps between evaluations, each of which adds a line to metrics.jsonl. There is also one
    at the start and one at the end."""
    episodes: int = Field(default=1024, ge=1)
    """The episodes of an evaluation for each task, rounded up so that each copy plays as many."""
    num_envs: int = Field(default=256, ge=1, lt=2**32)
    """The most copies that an evaluation uses."""
    greedy: bool = True
    """Whether evaluation plays the likeliest action, or samples as training does."""
    max_episode_steps: int = Field(default=0, ge=0)
    """The steps after which an evaluation episode is cut. 0 means 10,000, or the environment's own
    limit if that is higher."""
    opponents: dict[str, PlayerConfig] = Field(default={})
    """Fixed players, by name, against which each team's learner is measured. If several teams learn
    and none is listed, that is random play."""
    tasks: list[TaskConfig] = Field(default=[], max_length=_MOST_TASKS)
    """Further tasks that are evaluated, and never trained on."""


class CheckpointConfig(Options):
    """Says what a run saves, and how often. None of it has any effect on training."""

    seconds: float = Field(default=10.0, ge=0)
    """The least time between checkpoints, in seconds."""
    time_share: float = Field(default=0.015, gt=0, le=1)
    """Checkpoints are spaced further apart if they would take more than this share of the time."""
    history: int = Field(default=10, ge=0)
    """The most policies that are kept besides the latest, the best and those at each finish."""
    metric: str = ""
    """The `info` key, or "return", that chooses the best policy. By default it is "won" if the
    environment reports that, and otherwise "return"."""
    goal: Literal["max", "min"] = "max"
    """Whether the best policy has the highest value of `metric` ("max"), or the lowest ("min")."""


class CurriculumConfig(Options):
    """Lists the stages to train on before the run's own task. See docs/guides/curriculum.md."""

    stages: list[dict[str, Any]] | Literal["auto"] = Field([])
    """The source stages, each with its `steps`, `env`, `tasks`, `eval` and `algorithm` keys, and
    perhaps a `win_rate` that ends it. "auto" halves the teams again and again, down to three."""
    set: dict[str, Any] = Field({})
    """Config keys that apply to every stage before the target task, unless it has its own."""
    method: Literal["meta", "warm", "direct"] = "meta"
    """With "meta" the target task starts from a meta-model of all the source stages, and with
    "warm" from the last source. "direct" skips the stages."""
    meta: dict[str, Any] = Field({})
    """Config keys for the stage that trains the meta-model."""
    chain: bool = True
    """Whether each stage before the target task starts from the one before, or from new weights."""
    distillation: float = Field(1.0, ge=0)
    """The weight of the meta-model's KL loss towards the source policies."""
    target_distillation: float = Field(0.0, ge=0)
    """The weight of a KL loss, on the target task, towards the policy that it started from."""
    metric: str = "won"
    """The `info` key whose mean counts as the win rate, in stages, schedules and `active_tasks`.
    For a stage, it may also be "return"."""
    active_tasks: int = Field(0, ge=0)
    """The number of `tasks` that play each rollout, drawn in proportion to `weight` times (1.1 -
    win rate). 0 means all, and any fewer need PPO or a relative."""


class RunConfig(Options):
    """All the settings of a run. Make one with `parse_config`."""

    format: int = Field(default=FORMAT, ge=1)
    """The version of the config's format, which Coplay writes into a run's config.toml."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """The seed of the environment, the first weights, exploration and evaluation."""
    steps: int = Field(default=1_000_000, ge=1)
    """The steps to train for, after any curriculum, rounded up to a multiple of `env.num_envs`. A
    step is one action of every agent in one copy."""
    start_from: str = ""
    """The folder of a run whose weights this run starts from. Its team sizes may differ."""
    start_checkpoint: Literal["latest", "best"] | int = "latest"
    """Which kept policy of the `start_from` run to take: "latest", "best", or a number of steps."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the networks run: "cpu", "cuda", or "auto", which takes a GPU only if a hidden layer
    has 256 units or more."""
    threads: int = Field(default=1, ge=1, le=1024)
    """Torch's CPU threads in each worker. Their number changes rounding, and so the weights."""
    workers: int = Field(default=1, ge=1, le=1024)
    """The processes that train together. Each steps an equal share of `env.num_envs`."""
    env: EnvConfig
    """The environment to train on. With `tasks`, it is only what each of them starts from."""
    tasks: list[TaskConfig] = Field(default=[], max_length=_MOST_TASKS)
    """A mixture of tasks to train on, in place of `env` alone."""
    eval: EvalConfig = EvalConfig()
    """When and how the policy is evaluated."""
    checkpoint: CheckpointConfig = CheckpointConfig()
    """How often the run is saved, and which policies it keeps."""
    curriculum: CurriculumConfig = CurriculumConfig.model_validate({})
    """The stages to train on first, and how tasks are drawn."""
    algorithm: dict[str, Any] = Field({})
    """The algorithm's `name`, and its options. The name is "ppo" by default, and that of your own
    is "package.module:Class"."""
    teams: dict[str, PlayerConfig] = Field({})
    """Who plays each team, by its name. By default, each opposing team has a learner of its own."""
    pool: PoolConfig = PoolConfig()
    """How learners also play against earlier policies of the other team."""
    seats: SeatsConfig = SeatsConfig()
    """Which teams other processes play."""

    _named: frozenset[str] | None = PrivateAttr(None)
    """The outside code that may be imported, or None for any."""

    @model_validator(mode="before")
    @classmethod
    def _let_tasks_imply_env(cls, values: Any) -> Any:
        """A config whose tasks name their environments need not name one of its own."""
        match values.get("tasks"), values.get("env", {}):
            case [dict(first), *_], dict(env) if name := flatten(first).get("env.name"):
                return {**values, "env": {"name": name, **env}}
        return values

    @property
    def title(self) -> str:
        """Says in a few words what it trains on."""
        names = dict.fromkeys(str(task.env.get("name", self.env.name)) for task in self.tasks)
        if len(self.tasks) < 2:
            return next(iter(names), self.env.name)
        listed = " and ".join(names) if len(names) < 3 else f"{len(names)} environments"
        return f"a mixture of {listed}"

    @property
    def lists_tasks(self) -> bool:
        """Whether it has `tasks` or `eval.tasks`, so that each task has results of its own."""
        return bool(self.tasks or self.eval.tasks)

    @property
    def chooses_tasks(self) -> bool:
        """Whether only some of the training tasks play each rollout."""
        return 0 < self.curriculum.active_tasks < len(self.tasks)

    @property
    def deals_tasks(self) -> bool:
        """Whether each task that is drawn plays on one worker, and not in parts on all of them."""
        return self.chooses_tasks and self.curriculum.active_tasks % self.workers == 0

    @property
    def algorithm_name(self) -> Any:
        """The value of `algorithm.name`, which `algorithm_type` checks."""
        return self.algorithm.get("name", "ppo")

    @property
    def algorithm_type(self) -> type[Algorithm[Any]]:
        if algorithms.is_outside(self.algorithm_name):
            self.require_named("algorithm.name", self.algorithm_name)
        return algorithms.find(self.algorithm_name)

    @property
    def algorithm_options(self) -> Options:
        """The options that the algorithm is built with."""
        values = {key: value for key, value in self.algorithm.items() if key != "name"}
        options_type = self.algorithm_type.options_type
        return validate(options_type, values, noun="config key", prefix="algorithm.")

    @property
    def may_import_algorithm(self) -> bool:
        name = self.algorithm_name
        return not algorithms.is_outside(name) or self.may_import(name)

    @property
    def hosted(self) -> dict[str, Any]:
        """The keywords of `coplay.connect` with which a private server hosts the environment."""
        for key, code in self._outside_environment().items():
            self.require_named(key, code)
        env = self.env
        return {_HOSTING_KEYS[key]: {env.name: getattr(env, key)} for key in env.hosting_keys}

    @property
    def players(self) -> dict[str, PlayerConfig]:
        """Returns every player that the config describes, by the dotted key of its table."""
        players = {f"teams.{team}": player for team, player in self.teams.items()}
        for name, player in self.eval.opponents.items():
            players[f"eval.opponents.{name}"] = player
        return players

    def with_teams(self, spec: Spec) -> Spec:
        """Returns the spec as this run sees it: `opposing_teams` lists all its teams, or none."""
        declared = self.env.teams
        if declared == "none":
            return declaring.as_one_team(spec)
        if isinstance(declared, list):
            return declaring.with_own_teams(spec, declared)
        if declared:
            return declaring.with_listed_teams(spec, declared)
        if spec.opposing_teams or ((self.teams or self.seats.is_used) and len(spec.teams) > 1):
            return declaring.with_own_teams(spec, spec.teams)
        return spec

    def roles(self, spec: Spec) -> Roles:
        """Says who plays each team of a spec that `with_teams` returned."""
        players = self.seats.local_players(spec.teams, self.teams)
        return Roles(spec, players, self.eval.opponents, self.pool)

    def algorithm_of(self, team: str) -> dict[str, Any]:
        """Returns the `algorithm` table of a team's learner.

        The team's own keys change the run's table, unless they name another algorithm.
        """
        own = self.teams[team].algorithm if team in self.teams else {}
        if own.get("name", self.algorithm_name) != self.algorithm_name:
            return own
        return override(self.algorithm, flatten(own))

    def for_task(self, entry: TaskConfig) -> "RunConfig":
        """Returns a copy that has one of its tasks as its `env`, and no other."""
        changes = as_changes({"env": entry.env}) if entry.env else {}
        return self.changed({"tasks": [], "eval.tasks": [], **changes})

    def for_one_team(self, changes: Mapping[str, Any]) -> "RunConfig":
        """Returns a changed copy without teams, as for a game that has only one."""
        cleared: dict[str, Any] = {
            "teams": {},
            "pool": {},
            "seats": {},
            "env.teams": {},
            "eval.opponents": {},
        }
        return self.changed(cleared | dict(changes))

    def outside_players(self) -> dict[str, str]:
        """Returns the algorithms, encoders and scripts from outside Coplay, by config key."""
        names = {f"algorithm.{key}": self.algorithm.get(key) for key in CODE_OPTIONS}
        for table, player in self.players.items():
            names[f"{table}.player"] = player.player
            names |= {f"{table}.algorithm.{key}": player.algorithm.get(key) for key in CODE_OPTIONS}
        return {key: str(name) for key, name in names.items() if algorithms.is_outside(name)}

    def outside_code(self) -> dict[str, str]:
        """Returns the same as `outside_players`, and any code of the environment."""
        return self._outside_environment() | self.outside_players()

    def _outside_environment(self) -> dict[str, str]:
        """A Gymnasium id without a package can only be one of Gymnasium's own."""
        if self.env.gymnasium and ":" not in self.env.gymnasium:
            return {}
        return {f"env.{key}": getattr(self.env, key) for key in self.env.hosting_keys}

    def require_players_named(self) -> None:
        """Refuses the outside algorithms and scripts that the user has not named."""
        for key, code in self.outside_players().items():
            self.require_named(key, code)

    def changed(self, changes: Mapping[str, Any]) -> "RunConfig":
        """Returns a copy with new values for these dotted keys."""
        return parse_config(override(self.model_dump(), changes), named=self._named)

    def may_import(self, code: str) -> bool:
        """Says whether the user has named this outside code, in this config or beside it."""
        return self._named is None or code in self._named

    def require_named(self, key: str, code: str) -> None:
        """Refuses outside code that a stored config names, unless the user has named it too."""
        if not self.may_import(permission(key, code)):
            use = "started" if key == "env.program" else "imported"
            raise PreconditionError(
                f"this run needs code from outside Coplay, which is {use} only if you name it. "
                f"If you trust it, add --set {shlex.quote(f'{key}={code}')}"
            )


def parse_config(values: Mapping[str, Any], *, named: Iterable[str] | None = None) -> RunConfig:
    """Checks every key that needs no server, and fills in every default.

    For values that the user did not write, `named` is the only outside code to import.
    """
    found = values.get("format")
    if isinstance(found, int) and found > FORMAT:
        raise PreconditionError(f"the config has format {found}: it needs a newer Coplay")
    config = validate(RunConfig, values, noun="config key")
    config._named = None if named is None else frozenset(named)
    _check_tasks(config)
    return _with_checked_teams(_migrated(_with_defaults(config)))


def _check_tasks(config: RunConfig) -> None:
    for key, entries in (("tasks", config.tasks), ("eval.tasks", config.eval.tasks)):
        declaring.check_names(key, [entry.name for entry in entries if entry.name])
    for entry in config.tasks:
        name = entry.env.get("name", config.env.name)
        for key in options_left_behind(config.env.model_dump(), name):
            raise InvalidArgumentError(
                f"env.options.{key} would also change the task {name}: set it in the tasks that "
                "are to have it"
            )
    for entry in config.eval.tasks:
        if entry.weight != 1 or entry.env.keys() & {"num_envs", "batches", "schedule"}:
            raise InvalidArgumentError(
                "eval.tasks are never trained on, so they have no weight, env.num_envs, "
                "env.batches or env.schedule"
            )


def _migrated(config: RunConfig) -> RunConfig:
    """Writes out what a config of an earlier format meant, wherever that has changed.

    Such a config keeps its number, so that the settings that it is resumed with are read alike.
    """
    changes: dict[str, Any] = {}
    if config.format == 1 and not config.env.name.startswith(BUILT_IN):
        # All the agents of a user's game trained together, and read images flat.
        teams = "none" if config.env.teams == {} and not config.teams else config.env.teams
        changes["env"] = config.env.model_copy(update={"teams": teams})
        options = config.algorithm_options if config.may_import_algorithm else None
        if isinstance(options, PolicyOptions) and options.encoder == "auto":
            changes["algorithm"] = config.algorithm | {"encoder": "flat"}
    if config.format <= 2 and isinstance(config.curriculum.stages, list):
        # A stage with another id took all the run's options.
        stages = [_with_inherited_options(stage, config) for stage in config.curriculum.stages]
        if any(stage is not None for stage in stages):
            stages = [new or old for new, old in zip(stages, config.curriculum.stages, strict=True)]
            changes["curriculum"] = config.curriculum.model_copy(update={"stages": stages})
    return config.model_copy(update=changes or {"format": FORMAT})


def _with_inherited_options(stage: dict[str, Any], config: RunConfig) -> dict[str, Any] | None:
    own = flatten(config.curriculum.set) | flatten(stage)
    left = options_left_behind(config.env.model_dump(), own.get("env.name", config.env.name))
    return flatten({"env.options": left}) | own if left else None


def _with_defaults(config: RunConfig) -> RunConfig:
    if not config.may_import_algorithm:
        return config
    options = config.algorithm_options.model_dump(mode="json", exclude_none=True)
    return config.model_copy(update={"algorithm": {"name": config.algorithm_name, **options}})


def _with_checked_teams(config: RunConfig) -> RunConfig:
    """Checks the players, and fills in the defaults of a team that has another algorithm."""
    declaring.check_names("eval.opponents", config.eval.opponents)
    for name, opponent in config.eval.opponents.items():
        if opponent.learns:
            raise InvalidArgumentError(
                f"eval.opponents.{name} needs a player that does not learn: 'random', a script, "
                "or a run"
            )
    teams = dict(config.teams)
    for team, player in config.teams.items():
        if player.player == "learner" and player.algorithm:
            with naming(f"teams.{team}"):
                table = config.for_one_team({"algorithm": config.algorithm_of(team)}).algorithm
            if table["name"] != config.algorithm["name"]:
                teams[team] = player.model_copy(update={"algorithm": table})
    return config.model_copy(update={"teams": teams})
