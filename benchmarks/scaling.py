"""Size, latency, TLS and start-up. It needs Linux and two cores."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import coplay
from contenders import remote
from serving import server
from timing import Work, median_and_range, rate

COPLAY = [sys.executable, "-m", "coplay"]
FIRST, SECOND, *_ = sorted(os.sched_getaffinity(0))
USUAL = "pursuit-3v1", 4096


def median_rate(work: Work) -> float:
    rate(work, 0.3)
    return statistics.median(rate(work, 0.5) for _ in range(3))


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def sizes() -> None:
    hundred = {"allies": {"marine": 100}, "enemies": {"marine": 100}}
    for label, name, copies, options in (
        ("pursuit-3v1", *USUAL, {}),
        ("pursuit-3v1", "pursuit-3v1", 40_960, {}),
        ("battle-8m", "battle-8m", 256, {}),
        ("battle-8m", "battle-8m", 2560, {}),
        ("25 a side", "battle-25m", 64, {}),
        ("100 a side", "battle-25m", 16, hundred),
    ):
        with server() as (address, pid), coplay.connect(address) as client:
            found = median_rate(remote(client, name, copies, 1, **options))
            print(f"{label}, {copies:,} copies: {found:,.0f} steps/s, {peak_mib(pid):.0f} MiB")


def latency() -> None:
    """Each client is a thread with its own connection, and steps one copy as fast as it can."""

    def play(env: coplay.RemoteEnv) -> list[float]:
        actions, times = env.sample_actions(), [time.perf_counter()]
        while times[-1] < times[0] + 4:
            env.step(actions)
            times.append(time.perf_counter())
        return list(np.diff(times)[5:])

    with server(core=SECOND) as (address, _):
        for clients in (1, 64):
            envs = [coplay.connect(address).make("pursuit-3v1") for _ in range(clients)]
            for env in envs:
                env.reset()
            with ThreadPoolExecutor(clients) as threads:
                times = np.concatenate(list(threads.map(play, envs)))
            median, high = 1000 * np.percentile(times, [50, 99])
            print(f"{clients} clients: median {median:.2f} ms, 99th percentile {high:.2f} ms")


@contextlib.contextmanager
def secured() -> Iterator[coplay.Client]:
    with tempfile.TemporaryDirectory() as keys:
        subprocess.run([*COPLAY, "credentials", keys], check=True, stdout=subprocess.DEVNULL)
        with server("--credentials", keys) as (address, _):
            yield coplay.connect(address, credentials=keys)


def tls() -> None:
    with server() as (address, _), coplay.connect(address) as client, secured() as secure:
        usual, encrypted = remote(client, *USUAL), remote(secure, *USUAL)
        ratios = [rate(encrypted, 0.6) / rate(usual, 0.6) for _ in range(8)][1:]
    print("with TLS:", median_and_range(ratios, "x"))


def start_up() -> None:
    def first_step() -> None:
        with server() as (address, _), coplay.connect(address) as client:
            env = client.make("battle-8m")
            env.reset()
            env.step(env.sample_actions())
            times.append(time.perf_counter() - started)

    def show_help() -> None:
        subprocess.run([*COPLAY, "--help"], check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - started)

    for label, task in (("a new server's first step", first_step), ("coplay --help", show_help)):
        times: list[float] = []
        for _ in range(5):
            started = time.perf_counter()
            task()
        print(f"{label}: {statistics.median(times):.2f} s")


if __name__ == "__main__":
    os.sched_setaffinity(0, {FIRST})
    for part in (sizes, latency, tls, start_up):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
