"""Measures a game with two seats beside one client that sends both sides' actions.

Each client is a process of its own, and draws random legal actions. The two arrangements take
turns on one server, and each figure is the median of its turns.
"""

import argparse
import multiprocessing
import statistics
import time
from multiprocessing.connection import Connection
from typing import Any

import coplay
from serving import server
from timing import median_and_range

GAMES: list[tuple[str, int, str, dict[str, Any]]] = [
    ("battle-3m", 256, "enemies", {"opponent": "agents"}),
    ("battle-8m", 256, "enemies", {"opponent": "agents"}),
    ("pursuit-3v1", 1024, "prey", {"prey": "agents"}),
    ("battle-3m", 1, "enemies", {"opponent": "agents"}),
]
EVERYTHING_SHARED = coplay.Seating(share=("state", "infos"))
"""So the two seats together get all that the one client gets."""


def play(env: coplay.RemoteEnv, steps: int) -> float:
    """Plays that many steps of the batch, and returns the steps of one copy for each second."""
    started = time.perf_counter()
    for _ in range(steps):
        env.step(env.sample_actions())
    return steps * env.num_envs / (time.perf_counter() - started)


def be_guest(address: str, orders: Connection) -> None:
    """Joins with each ticket that it is sent, and plays each number of steps."""
    with coplay.connect(address) as client:
        while (order := orders.recv()) is not None:
            if isinstance(order, str):
                env = client.join(order)
                env.reset()
            else:
                play(env, order)


def compare(
    alone: coplay.RemoteEnv, host: coplay.RemoteEnv, guest: Connection, turns: int, seconds: float
) -> list[tuple[float, float]]:
    """Returns the rate of one client and that of two seats, for each turn."""

    def together(steps: int) -> float:
        guest.send(steps + 1)
        play(host, 1)  # The guest is awake after this.
        return play(host, steps)

    play(alone, 10)
    together(10)
    steps = max(round(seconds * play(alone, 30) / alone.num_envs), 1)
    return [(play(alone, steps), together(steps)) for _ in range(turns)]


def report(address: str, turns: int, seconds: float) -> None:
    processes = multiprocessing.get_context("spawn")
    guest, orders = processes.Pipe()
    guests_process = processes.Process(target=be_guest, args=(address, orders), daemon=True)
    guests_process.start()
    print("| Game | Copies | One client, steps a second | Two seats | Ratio (lowest to highest) |")
    print("|---|---|---|---|---|")
    with coplay.connect(address) as client:
        for name, copies, team, options in GAMES:
            with (
                client.make(name, copies, 0, options=options) as alone,
                client.make(
                    name, copies, 0, options=options, guests=[team], seating=EVERYTHING_SHARED
                ) as host,
            ):
                alone.reset()
                host.reset()
                guest.send(host.tickets[team])
                rates = compare(alone, host, guest, turns, seconds)
            one, two = map(statistics.median, zip(*rates, strict=True))
            ratio = median_and_range([seated / single for single, seated in rates])
            print(f"| `{name}` | {copies:,} | {one:,.0f} | {two:,.0f} | {ratio} |", flush=True)
    guest.send(None)
    guests_process.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.3, help="of one client's turn")
    arguments = parser.parse_args()
    with server() as (address, _):
        report(address, arguments.turns, arguments.seconds)


if __name__ == "__main__":
    main()
