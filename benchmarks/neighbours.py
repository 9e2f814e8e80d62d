"""How much one user's runaway clients slow another user: neighbours.py [SECONDS [ROUNDS]]

One user steps a batch, or trains, first alone and then beside each kind of runaway. The server has
the last core to itself, so that what is measured is how it shares its own time out. The runaway's
own process runs at the lowest priority, as it would usually be on another machine. The
server's log goes to standard error.
"""

import contextlib
import io
import multiprocessing
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import NamedTuple

import coplay
from coplay.errors import LimitError
from coplay_server.cli.credentials import credentials
from serving import server
from timing import Work, median_and_range, rate


class Runaway(NamedTuple):
    name: str
    clients: int
    copies: int
    leaks: bool = False
    """Whether each client makes batches without end, and tries again whenever it is refused."""
    is_killed: bool = False


RUNAWAYS = (
    Runaway("48 clients with one copy each", 48, 1),
    Runaway("16 clients with 4,096 copies each", 16, 4096),
    Runaway("2 clients with 65,536 copies each", 2, 65_536),
    Runaway("8 clients that leak batches", 8, 16, leaks=True),
    Runaway("The same, killed", 8, 16, leaks=True, is_killed=True),
)
COPIES = 256


def run_away(address: str, folder: Path, runaway: Runaway, is_ready: Barrier) -> None:
    def loop() -> None:
        client = coplay.connect(address, credentials=folder)
        held = [client.make("pursuit-3v1", runaway.copies)]
        has_started.wait()
        with contextlib.suppress(LimitError):
            while runaway.leaks:
                held.append(client.make("pursuit-3v1", runaway.copies))
        held[0].reset()
        actions = held[0].sample_actions()
        is_ready.wait()
        while True:
            with contextlib.suppress(LimitError):
                if runaway.leaks:
                    held.append(client.make("pursuit-3v1", runaway.copies))
                else:
                    held[0].step(actions)

    os.nice(19)
    has_started = threading.Barrier(runaway.clients)
    for _ in range(runaway.clients):
        threading.Thread(target=loop).start()


@contextlib.contextmanager
def beside(address: str, folder: Path, runaway: Runaway) -> Iterator[None]:
    context = multiprocessing.get_context("spawn")
    is_ready = context.Barrier(runaway.clients + 1)
    process = context.Process(target=run_away, args=(address, folder, runaway, is_ready))
    process.start()
    try:
        is_ready.wait(300)
        if runaway.is_killed:
            process.kill()
        yield
    finally:
        process.kill()
        process.join()


def stepping(client: coplay.Client) -> Work:
    env = client.make("pursuit-3v1", COPIES)
    env.reset()
    actions = env.sample_actions()
    return lambda: len(env.step(actions).reward)


def training(client: coplay.Client) -> Work:
    # The runaway's process imports this file too, and needs no torch.
    from coplay_learner.config import building
    from learners import new_trainer, read_preset

    config = read_preset("pursuit-ppo", {})
    building.set_up_torch(config)
    trainer = new_trainer(config, client)
    return lambda: sum(len(step.reward) for step in trainer.advance())


def main(seconds: float = 10, rounds: float = 3) -> None:
    *cores, servers_core = sorted(os.sched_getaffinity(0))
    with contextlib.ExitStack() as stack:
        keys = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        with contextlib.redirect_stdout(io.StringIO()):
            for user in (None, "alice", "bob"):
                credentials(keys, user)
        address, _ = stack.enter_context(server(f"--credentials={keys}", core=servers_core))
        os.sched_setaffinity(0, cores or [servers_core])
        client = stack.enter_context(coplay.connect(address, credentials=keys / "users/alice"))
        works = {f"Stepping {COPIES} copies": stepping(client), "Training": training(client)}
        for work in works.values():
            rate(work, seconds)
        print("Speed as a share of that alone: the median, and the range of the rounds.\n")
        print(f"| Beside | {' | '.join(works)} |\n|{'---|' * (1 + len(works))}")
        for runaway in RUNAWAYS:
            shares: list[list[float]] = [[] for _ in works]
            for _ in range(int(rounds)):
                alone = [rate(work, seconds) for work in works.values()]
                with beside(address, keys / "users/bob", runaway):
                    for own, work, usual in zip(shares, works.values(), alone, strict=True):
                        own.append(rate(work, seconds) / usual)
            cells = map(median_and_range, shares)
            print(f"| {runaway.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
