"""64 clients on one server, with some killed all the time: soak.py [MINUTES]"""

import itertools
import multiprocessing
import random
import re
import statistics
import sys
import threading
import time
import urllib.request
from multiprocessing.process import BaseProcess
from typing import Any

from grpc_health.v1 import health_pb2, health_pb2_grpc

import coplay
from coplay.transport.connection import open_channel
from serving import server

PROCESSES, THREADS, LEASE, KILL_EVERY, PAUSE = 8, 8, 15, 20, 0.2
METRICS_PORT = 19464


def play(address: str) -> None:
    while True:
        name = random.choice(["public-goods", "pursuit-3v2", "battle-3m"])
        with coplay.connect(address) as client, client.make(name, 16) as env:
            env.reset()
            for _ in range(random.randrange(200)):
                env.step(env.sample_actions())
                time.sleep(PAUSE)


def crowd(address: str) -> None:
    for _ in range(THREADS):
        threading.Thread(target=play, args=[address]).start()


def metric(name: str) -> float:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    page = direct.open(f"http://127.0.0.1:{METRICS_PORT}/metrics").read().decode()
    return sum(map(float, re.findall(rf"^{name}(?:{{.*}})? (\S+)$", page, re.MULTILINE)))


def main(minutes: float) -> None:
    with server(f"--lease-seconds={LEASE}", f"--metrics-port={METRICS_PORT}") as (address, _):

        def start() -> BaseProcess:
            process = multiprocessing.get_context("spawn").Process(
                target=crowd, args=[address], daemon=True
            )
            process.start()
            return process

        health: Any = health_pb2_grpc.HealthStub(open_channel(address, None, timeout=60))
        crowds, waits, memory = [start() for _ in range(PROCESSES)], [], []
        end = time.monotonic() + 60 * minutes
        for second in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(1)):
            asked = time.perf_counter()
            health.Check(health_pb2.HealthCheckRequest(), timeout=5)
            waits.append(time.perf_counter() - asked)
            memory.append(metric("process_resident_memory_bytes") / 2**20)
            if second % KILL_EVERY == 0:
                crowds.pop(0).kill()
                crowds.append(start())
            time.sleep(1)
        for process in crowds:
            process.kill()
        time.sleep(LEASE + 2)
        fifth = len(memory) // 5
        print(
            "MiB in each fifth:",
            *(round(statistics.mean(memory[at * fifth :][:fifth])) for at in range(5)),
        )
        print(f"health: {len(waits)} answers, the slowest in {1000 * max(waits):.0f} ms")
        for name in ("env_steps_total", "expired_simulators_total", "errors_total", "simulators"):
            print(f"{name}: {metric(f'coplay_server_{name}'):,.0f}")


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 10)
