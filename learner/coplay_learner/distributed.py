"""Lets the processes that train one run, its workers, work together. See docs/guides/workers.md.

The functions that end in `_over_workers` are collectives: every worker must call the same ones in
the same order, with tensors of the same shape. In a single process, they return their argument.
"""

import contextlib
import functools
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, distributed

from coplay.errors import UnavailableError

_GATHERED_BYTES = 2**20
"""Smaller sums gather all terms, which takes half as many rounds as an all-reduce does."""


class WorkerLostError(UnavailableError):
    """Another worker has ended, or has not answered in time."""


def worker_count() -> int:
    """Returns the number of processes that train the present run."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def worker_index() -> int:
    """Returns this process's place among the workers, from 0."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def worker_share(total: int) -> int:
    """Returns each worker's equal share of a total, rounded up."""
    return math.ceil(total / worker_count())


def worker_seed(seed: int, index: int | None = None) -> int:
    """Returns a seed for the random streams of a worker, or of this one. The first keeps `seed`."""
    index = worker_index() if index is None else index
    if index == 0:
        return seed
    sequence = np.random.SeedSequence(seed, spawn_key=(index,))
    return int(np.random.default_rng(sequence).integers(2**63))


def sum_over_workers(tensor: Tensor) -> Tensor:
    """Returns the sum of all workers' tensors, which is the same on each. No gradient passes."""
    if worker_count() == 1:
        return tensor
    total = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
    if total.nbytes * worker_count() <= _GATHERED_BYTES:
        total = functools.reduce(torch.add, _of_all_workers(total))
    else:
        with talking_to_workers():
            distributed.all_reduce(total)
    return total.to(tensor.device)


def min_over_workers(number: int) -> int:
    """Returns the least of all workers' numbers."""
    if worker_count() == 1:
        return number
    return min(map(int, _of_all_workers(torch.tensor(number))))


def wait_for_workers() -> None:
    """Returns once every worker has called this."""
    if worker_count() > 1:
        with talking_to_workers():
            distributed.barrier()


@contextlib.contextmanager
def talking_to_workers() -> Iterator[None]:
    """Turns the failure of a call to torch.distributed into a `WorkerLostError`."""
    try:
        yield
    except RuntimeError as error:
        raise WorkerLostError("another worker has ended, or has stopped answering") from error


def _of_all_workers(own: Tensor) -> list[Tensor]:
    tensors = [torch.empty_like(own) for _ in range(worker_count())]
    with talking_to_workers():
        distributed.all_gather(tensors, own)
    return tensors
