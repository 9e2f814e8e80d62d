"""The result of some episodes, and how those of several workers or tasks become one."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from coplay_learner.tasks.mixture import Mixture
from coplay_learner.training.workers import messages

_REPORTED = "/reported"


class Result(NamedTuple):
    """Holds the means of some finished episodes. There are none if no episode has finished."""

    means: dict[str, float]
    episodes: int
    lost: int
    cut: int = 0
    """This many of the episodes did not end within the limit, and count as far as they got."""
    agent_returns: Mapping[str, float] = {}
    """Each agent's mean return, by its name. Only an evaluation has them."""


def over_workers(own: Result) -> Result:
    """Returns the result of all workers' episodes. They must all call this together."""
    return pooled([Result(**share) for share in messages.all_gather(own._asdict())])


def pooled(results: Sequence[Result]) -> Result:
    """Returns the result of all their episodes."""
    if len(results) == 1:
        return results[0]
    episodes = [each.episodes for each in results]
    means = weighted_means([each.means for each in results], episodes)
    returns = weighted_means([each.agent_returns for each in results], episodes)
    return _totals(means, results, results)._replace(agent_returns=returns)


def over_tasks(mixture: Mixture, by_task: Mapping[str, Result]) -> Result:
    """Returns the means over the training tasks, followed by each task's own as TASK/KEY.

    Every training task counts alike. There is no such mean while one has finished no episode, or
    of an `info` key that one does not have.
    """
    trained = [by_task[task.name] for task in mixture.tasks]
    if not mixture.task_names:
        return trained[0]
    means = {}
    if all(each.episodes for each in trained):
        declared = [set(task.spec.infos) for task in mixture.tasks]
        partial = set.union(*declared) - set.intersection(*declared)
        averaged = weighted_means([each.means for each in trained], [1] * len(trained))
        means = {
            key: mean
            for key, mean in averaged.items()
            if key.removesuffix(_REPORTED) not in partial
        }
    returns: dict[str, float] = {}
    for name, result in by_task.items():
        returns |= {f"{name}/{agent}": mean for agent, mean in result.agent_returns.items()}
        means |= {f"{name}/{key}": mean for key, mean in result.means.items()}
    return _totals(means, trained, list(by_task.values()))._replace(agent_returns=returns)


def weighted_means(
    means: Sequence[Mapping[str, float]], weights: Sequence[int]
) -> dict[str, float]:
    """Averages several tables of means.

    It follows `Episodes`: a key that a table lacks counts as 0 there, and `KEY/reported` is left
    out where it would be 1.
    """
    total, pairs = sum(weights), list(zip(means, weights, strict=True))
    keys = dict.fromkeys(key for own in means for key in own if not key.endswith(_REPORTED))
    averaged = {}
    for key in keys:
        averaged[key] = sum(own.get(key, 0.0) * weight for own, weight in pairs) / total
        reported = sum(
            own.get(key + _REPORTED, float(key in own)) * weight for own, weight in pairs
        )
        if reported < total:
            averaged[key + _REPORTED] = reported / total
    return averaged


def _totals(
    means: dict[str, float], averaged: Sequence[Result], played: Sequence[Result]
) -> Result:
    return Result(
        means,
        episodes=sum(each.episodes for each in averaged),
        lost=sum(each.lost for each in played),
        cut=sum(each.cut for each in played),
    )
