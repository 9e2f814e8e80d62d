"""Plays whole episodes under a policy."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from coplay.errors import EpisodeLostError
from coplay.specs import Spec
from coplay.steps import Actions, Policy, Step
from coplay.teams import TeamView, join_actions
from coplay.tensors import Array

if TYPE_CHECKING:  # The server's battles import this package, and need no gRPC.
    from coplay.client.remote_env import RemoteEnv


def play_episodes(env: "RemoteEnv", policy: Policy | Mapping[str, Policy]) -> dict[str, Array]:
    """Resets a batch, and plays one episode in each of its B copies.

    `policy` plays all agents. Or it names a policy for each team, which gets that team's view.

    Returns a [B] array for each key of `info`, summed up as `spec.infos` says, and for "return",
    which is the agents' mean. Where teams oppose each other, each has a "return/TEAM" instead.
    """
    views = [TeamView(env.spec, team) for team in env.spec.opposing_teams]
    paid: dict[str, Array] = {f"return/{view.team}": view.agents for view in views}
    paid = paid or {"return": np.arange(env.spec.num_agents)}
    if isinstance(policy, Mapping):
        policy = _together(env.spec, policy)
    step = env.reset()
    copies = len(step.alive)
    results = {key: np.zeros(copies) for key in (*paid, *env.spec.infos)}
    playing, length = np.ones(copies, bool), 0
    while playing.any():
        step = env.step(policy(step))
        length += 1
        if (step.lost & playing).any():
            raise EpisodeLostError("a game crashed or hung, and its episode is lost")
        for key, agents in paid.items():
            results[key][playing] += step.reward[playing].take(agents, axis=1).mean(axis=1)
        for key, aggregate in env.spec.infos.items():
            so_far, new = results[key][playing], step.info[key][playing]
            if aggregate == "sum":
                new = so_far + new
            elif aggregate == "mean":
                new = so_far + (new - so_far) / length
            results[key][playing] = new
        playing &= ~step.ended
    return results


def _together(spec: Spec, policies: Mapping[str, Policy]) -> Policy:
    """Returns a policy for all agents, from one for each team."""
    views = [TeamView(spec, team) for team in policies]

    def act(step: Step) -> Array | Actions:
        return join_actions(spec, {it.team: policies[it.team](it.step(step)) for it in views})

    return act
