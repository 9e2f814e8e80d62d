"""Builds the algorithm that a config describes."""

import functools
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch

import coplay
from coplay.errors import LimitError, PreconditionError, UnsupportedError
from coplay.observations import has_images
from coplay_learner.algorithms import is_outside
from coplay_learner.algorithms.base import Algorithm
from coplay_learner.algorithms.options import NetworkOptions
from coplay_learner.algorithms.transformed import build_transformed
from coplay_learner.config.schema import CODE_OPTIONS, RunConfig
from coplay_learner.distributed import worker_seed, worker_share
from coplay_learner.teams.lineup import Lineup
from coplay_learner.teams.players import Learner, TeamPolicy
from coplay_learner.teams.roles import Roles
from coplay_learner.transforms.packing import Packing, hides_state

_CUDA_WIDTH = 256


def build(config: RunConfig, spec: coplay.Spec) -> Algorithm[Any]:
    """Sets up torch for a run, and builds the run's algorithm."""
    set_up_torch(config)
    return construct(config, spec)


def set_up_torch(config: RunConfig) -> None:
    """Sets torch's threads and seeds for the whole process, which only training may do."""
    torch.set_num_threads(config.threads)
    torch.manual_seed(worker_seed(config.seed))
    # Otherwise a GPU's convolutions may differ from run to run, and a resume would not be exact.
    torch.backends.cudnn.deterministic = True


def construct(config: RunConfig, spec: coplay.Spec) -> Algorithm[Any]:
    """Builds an algorithm. It seeds torch's CPU generator, which `own_random_state` can undo."""
    config.require_players_named()
    spec = config.with_teams(spec)
    if spec.opposing_teams:
        return line_up(config, config.roles(spec), {})
    torch.default_generator.manual_seed(worker_seed(config.seed))
    try:
        return build_transformed(
            config.algorithm_type,
            config.algorithm_options,
            spec,
            num_envs=worker_share(config.env.num_envs),
            seed=worker_seed(config.seed),
            device=choose_device(config),
        )
    except MemoryError as error:
        raise LimitError(f"the algorithm's buffers do not fit in memory: {error}") from None


def learner_configs(config: RunConfig, roles: Roles) -> dict[str, RunConfig]:
    """Returns the config of each team's learner, as if it trained alone on that team's view."""
    configs = {}
    for team in roles.learners:
        divisions = roles.divisions(team, config.env.num_envs)
        stream = np.random.default_rng([config.seed, 2 + roles.spec.teams.index(team)])
        configs[team] = config.for_one_team(
            {
                "algorithm": config.algorithm_of(team),
                "env.num_envs": sum(division.present.size for division in divisions),
                "seed": int(stream.integers(2**63)),
            }
        )
    return configs


def line_up(config: RunConfig, roles: Roles, trained: Mapping[str, Algorithm[Any]]) -> Lineup:
    """Builds the players of a game with teams. A learner that is not among the `trained` is new."""
    config.require_players_named()
    learners = {}
    for team, own in learner_configs(config, roles).items():
        algorithm = trained[team] if team in trained else construct(own, roles.views[team].spec)
        places = [division.present for division in roles.divisions(team, config.env.num_envs)]
        learners[team] = Learner(algorithm, own.algorithm, places)
    restore = functools.partial(_restore, config)
    return Lineup(roles, learners, restore, num_envs=config.env.num_envs, seed=config.seed)


def config_of(stored: TeamPolicy, config: RunConfig) -> RunConfig:
    """Returns the config that builds a team's stored policy, within a run that has `config`."""
    for name in map(stored["options"].get, CODE_OPTIONS):
        if is_outside(name) and name not in config.outside_players().values():
            raise PreconditionError(
                f"a stored policy needs {name}, which its run's config never names"
            )
    return config.for_one_team(settings_of(stored, config))


def settings_of(stored: TeamPolicy, config: RunConfig) -> dict[str, Any]:
    """Returns the changes to a run's config that build one of its stored policies."""
    options = stored["options"]
    # A policy of Coplay 0.3 lacks this key. Its run's config has been given it, if need be.
    tables = [config.algorithm, *(player.algorithm for player in config.teams.values())]
    if "encoder" in options and any(table.get("flat_stacks") for table in tables):
        options = {"flat_stacks": True, **options}
    return {"algorithm": options, "env.num_envs": stored["num_envs"]}


def _restore(config: RunConfig, stored: TeamPolicy, spec: coplay.Spec) -> Algorithm[Any]:
    with own_random_state():
        algorithm = construct(config_of(stored, config), spec)
    algorithm.load_policy_state(stored["algorithm"])
    return algorithm


def batch_settings(config: RunConfig, spec: coplay.Spec, fields: Sequence[str]) -> dict[str, Any]:
    """Returns keywords for `Client.make`, which keep images as bytes if all players take that."""
    if not (spec.hosted and has_images(spec) and _all_take_typed(config, spec)):
        return {"fields": fields}
    wanted = [name for name in fields if name != "state" or not hides_state(spec)]
    return {"fields": wanted, "typed": True}


def _all_take_typed(config: RunConfig, spec: coplay.Spec) -> bool:
    if not spec.opposing_teams:
        transforms = config.algorithm_type.transforms(config.algorithm_options, spec)
        return bool(transforms) and isinstance(transforms[0], Packing)
    roles = config.roles(spec)
    others = [*roles.fixed.values(), *roles.opponents.values()]
    return all(other.config.player == "random" for other in others) and all(
        _all_take_typed(own, roles.views[team].spec)
        for team, own in learner_configs(config, roles).items()
    )


def choose_device(config: RunConfig) -> torch.device:
    """Returns the config's device. For "auto", that is a GPU only if the networks are wide."""
    if config.device == "cuda" and not torch.cuda.is_available():
        raise UnsupportedError("device is 'cuda', but torch finds no GPU: use 'auto' or 'cpu'")
    if config.device != "auto":
        return torch.device(config.device)
    uses_gpu = benefits_from_gpu(config) and torch.cuda.is_available()
    return torch.device("cuda" if uses_gpu else "cpu")


def precision_of(config: RunConfig, device: torch.device) -> str:
    """Names the types in which a run's learners compute on that device."""
    teams = [team for team, player in config.teams.items() if player.player == "learner"]
    owns = [config.for_one_team({"algorithm": config.algorithm_of(team)}) for team in teams]
    options = [own.algorithm_options for own in (config, *owns)]
    types = {each.compute_type(device) for each in options if isinstance(each, NetworkOptions)}
    return " and ".join(sorted(str(each).removeprefix("torch.") for each in types)) or "float32"


def benefits_from_gpu(config: RunConfig) -> bool:
    """Returns whether the networks are wide enough for `device = "auto"` to choose a GPU."""
    options = config.algorithm_options
    return isinstance(options, NetworkOptions) and max(options.hidden, default=0) >= _CUDA_WIDTH


def own_random_state() -> AbstractContextManager[Any]:
    """Puts torch's global random state back at the end. Users' algorithms may draw from it."""
    held: AbstractContextManager[Any] = torch.random.fork_rng(devices=[])
    return held
