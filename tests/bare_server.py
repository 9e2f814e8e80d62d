"""Someone else's server, with only what training needs: bare_server.py FILE PORT.

Its one game pays for naming the bit that is shown. FILE holds a statement that spoils its replies.
"""

import secrets
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np

from coplay import tensors
from coplay.v1 import service_pb2 as pb
from coplay.v1 import service_pb2_grpc, spec_pb2


def spoiled(**named):
    ((name, message),) = named.items()
    if (fault := Path(sys.argv[1]).read_text()).startswith(name):
        exec(fault, named)
    return message


def describe():
    box = spec_pb2.BoxSpace(shape=[1], low=[0], high=[1], dtype="float32")
    agent = {"observation_space": {"box": box}, "action_space": {"discrete": {"size": 2}}}
    spec = spec_pb2.EnvironmentSpec(
        name="bits",
        agents=[{"name": "caller", **agent}],
        state_size=1,
        infos=[{"name": "won", "aggregate": "AGGREGATE_LAST"}],
    )
    return spoiled(spec=spec)


class Bare(service_pb2_grpc.SimulatorServiceServicer):
    def __init__(self):
        self.bits = {}
        self.rng = np.random.default_rng(0)

    def GetLimits(self, request, context):
        limits = pb.Limits(max_copies=1024, max_message_bytes=1 << 22, lease_seconds=60)
        return pb.GetLimitsResponse(limits=spoiled(limits=limits))

    def ListEnvironments(self, request, context):
        return pb.ListEnvironmentsResponse(environments=[describe()])

    def DescribeEnvironment(self, request, context):
        return pb.DescribeEnvironmentResponse(spec=describe())

    def CreateSimulator(self, request, context):
        made = pb.Simulator(
            id=secrets.token_hex(8), spec=describe(), num_envs=request.num_envs, next_sequence=1
        )
        self.bits[made.id] = np.zeros(request.num_envs, np.float32)
        return pb.CreateSimulatorResponse(simulator=spoiled(simulator=made))

    def Reset(self, request, context):
        bits = self.bits[request.simulator_id]
        chosen = tensors.unpack(request.mask, "mask") if request.HasField("mask") else True
        bits[:] = np.where(chosen, self.rng.integers(2, size=len(bits)), bits)
        return pb.ResetResponse(step=self.show(bits, 0 * bits, ended=False))

    def Step(self, request, context):
        bits = self.bits[request.simulator_id]
        won = tensors.unpack(request.discrete_actions, "actions")[:, 0] == bits
        bits[:] = self.rng.integers(2, size=len(bits))
        return pb.StepResponse(step=self.show(bits, won.astype(np.float32), ended=True))

    def StepStream(self, requests, context):
        return (self.Step(request, context) for request in requests)

    def show(self, bits, won, ended):
        no, step = np.zeros(len(bits), bool), pb.TimeStep()
        decision = {
            "observation": bits[:, None, None],
            "state": bits[:, None],
            "alive": ~no[:, None],
            "action_mask": np.ones((len(bits), 1, 2), bool),
        }
        arrays = {f"final_{name}": array[no | ended] for name, array in decision.items()}
        arrays["final_alive"][:] = False
        arrays |= {"reward": won[:, None], "terminated": no | ended, "truncated": no, "lost": no}
        arrays |= {"agent_terminated": no[:, None] | ended, "agent_truncated": no[:, None]}
        for name, array in (decision | arrays).items():
            tensors.pack(array, getattr(step, name))
        tensors.pack(won, step.info["won"])
        return spoiled(step=step)


server = grpc.server(ThreadPoolExecutor(8))
service_pb2_grpc.add_SimulatorServiceServicer_to_server(Bare(), server)
port = server.add_insecure_port(f"127.0.0.1:{sys.argv[2]}")
server.start()
print(f"Serving on 127.0.0.1:{port}\nMetrics on none", flush=True)
sys.stdin.read()
