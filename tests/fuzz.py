"""Sends the service mangled tensors, options and snapshots: python tests/fuzz.py CASES [SEED]

Any fault but a refusal ends it, as does a refusal that changes the state. Some replies are
compressed, and the client is given those mangled too.
"""

import collections
import contextlib
import json
import os
import random
import sys

os.environ["NUMBA_BOUNDSCHECK"] = "1"

import numpy as np

from coplay import snapshots, specs, tensors
from coplay.battles.units import TYPES
from coplay.client.sampling import sample_actions
from coplay.codec import compression, wire
from coplay.errors import CoplayError, ServerError
from coplay.v1 import service_pb2 as pb
from coplay_server.envs.battle.grounds import GROUNDS
from coplay_server.envs.registry import ENVIRONMENTS
from coplay_server.rpc.service import Service
from coplay_server.simulation.limits import Limits
from coplay_server.simulation.owners import Owner

OWNER = Owner("fuzzer", b"key")
TASKS = [
    ("public-goods", {"rounds": 3}),
    ("pursuit-4v2", {"order": "nearest", "approach_reward": 1}),
    ("pursuit-3v2", {"prey": "agents", "order": "nearest"}),
    ("battle-MMM", {"max_steps": 30}),
    ("battle-MMM2", {"opponent": "agents", "order": "nearest", "illegal_actions": "stop"}),
    ("battle-zerg_5_vs_5", {"opponent": "agents", "actions": "polar", "prob_obs_enemy": 0.5}),
    ("battle-2s3z", {"actions": "polar", "reward": "local", "observation": "shared"}),
    ("battle-MMM", {"order": "nearest", "illegal_actions": "stop"}),
    ("battle-terran_5_vs_5", {"prob_obs_enemy": 0.5, "action_mask": False}),
    ("battle-zerg_5_vs_5", {"reflect_chance": None, "ground": "pit", "enemy_start": [[14, 16]]}),
    (
        "battle-2s_vs_1sc",
        {
            "allies": {"colossus": 1, "medivac": 1, "baneling": 2, "spine_crawler": 1},
            "enemies": {"zealot": 2, "hydralisk": 1},
            "ground": "plateau",
            "enemy_start": [[14, 16]],
            "enemy_orders": "march",
        },
    ),
]
NUMBERS = [0, 1, -1, 2, 3, 7, 31, 32, 127, 128, 200, 255, 999, 2**31, 2**63, -(2**63), 10**30, 0.5]
NUMBERS += [1e-300, 1e308, -0.0, float("nan"), float("inf"), -float("inf")]
TEXTS = ["", "nearest", "flee", "polar", "local", "stop", "marine", "../x", "\ud800", "é" * 3000]
TEXTS += ["pit", "open", "hunt", "march", "unit", "agents", "#" * 32]
VIEW = pb.View(fields=[1, 2, 3, 4])


class Fuzzer:
    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.service = Service(ENVIRONMENTS, Limits(max_agents=64, max_message_bytes=1 << 20))
        self.sessions = [self.create(name, json.dumps(options)) for name, options in TASKS]

    def create(self, name, options, copies=2):
        request = pb.CreateSimulatorRequest(environment=name, options_json=options, num_envs=copies)
        made = self.service.create_simulator(request, OWNER).simulator
        specs.unpack(made.spec)
        session = self.service.sessions.get(OWNER, made.id)
        self.call("reset", session, pb.ResetRequest(view=VIEW))
        return session

    def call(self, method, session, request):
        request.simulator_id, request.sequence = session.id, session.log.sequence + 1
        if method != "configure":
            request.view.compressed = self.random.random() < 0.3
        return getattr(self.service, method)(request, OWNER)

    def legal_step(self, session):
        simulator, request = session.simulator, pb.StepRequest(view=VIEW)
        actions = sample_actions(
            simulator.spec, simulator.num_envs, simulator.action_mask, self.rng
        )
        tensors.pack(
            actions, request.discrete_actions if actions.ndim == 2 else request.continuous_actions
        )
        return request

    def value(self, depth=0):
        pick = self.random.choice
        if depth == 0 and self.random.random() < 0.15:
            return self.set_up()
        kind = self.random.randrange(7 if depth < 2 else 5)
        if kind < 5:
            return pick([NUMBERS, NUMBERS, NUMBERS, TEXTS, [None, True, False]][kind])
        items = {
            pick([*TEXTS, "zealot", "medivac"]): self.value(depth + 1) for _ in range(kind - 4)
        }
        return pick([items, list(items.values())])

    def set_up(self):
        """Returns something of the form of a battle's points, ground, types or weights."""
        pick = self.random.choice
        names = self.random.sample([*TYPES, "unit"], self.random.randint(1, 3))
        coordinates = [0, 0.01, 1, 9, 16, 23.5, 31.999, 32]
        points = [[pick(coordinates), pick(coordinates)] for _ in range(pick([1, 1, 2, 3]))]
        marks = pick(["#", "####.", "##^.", "."])
        ground = ["".join(self.random.choices(marks, k=32)) for _ in range(32)]
        counts = {name: pick([0, 1, 2, 5, 0.5, 1e-300]) for name in names}
        return pick([names, points, points, dict.fromkeys(names, points), ground, counts, counts])

    def options(self, spec):
        keys = self.random.choices([*spec.options, *TEXTS[:3]], k=self.random.randint(1, 2))
        text = json.dumps({key: self.value() for key in keys})
        return self.random.choice([text] * 20 + [text[:-2], "[" * 5000, "1" * 9999, "null"])

    def garble(self, data):
        data = bytearray(data)
        for _ in range(self.random.randint(1, 3) if data else 0):
            with np.errstate(all="ignore"):
                number = np.float64(self.random.choice(NUMBERS))
                piece = number.astype(self.random.choice(["f4", "i2", "i4", "u1"])).tobytes()
            at = self.random.randrange(len(data))
            at -= (at - 1) % len(piece) * self.random.randrange(2)  # Slots start at odd places.
            data[max(at, 0) : max(at, 0) + len(piece)] = piece
        return bytes(data)

    def mangle(self, tensor):
        pick = self.random.choice
        match self.random.randrange(6):
            case 0:
                tensor.dtype = self.random.randrange(9)
            case 1:
                tensor.shape[:] = [pick([0, 1, 2, 2**32 - 1]) for _ in range(pick([0, 2, 3, 9]))]
            case 2:
                tensor.data = tensor.data[: self.random.randrange(len(tensor.data) + 1)]
            case 3:
                count = min(int(np.prod(tensor.shape, dtype=float)), 99)
                tensor.values[:] = self.random.choices([*NUMBERS, *[0, 1] * 99], k=count)
                tensor.data = b""
            case _:
                tensor.data = self.garble(tensor.data)

    def tensor(self, session):
        if self.random.random() < 0.2:
            request = pb.ResetRequest(view=VIEW)
            tensors.pack(self.rng.random(2) < 0.1, request.mask)
            self.mangle(request.mask)
            return self.call("reset", session, request)
        request = self.legal_step(session)
        for _ in range(self.random.randint(1, 2)):
            own = (
                request.discrete_actions
                if request.HasField("discrete_actions")
                else request.continuous_actions
            )
            self.mangle(own)
        return self.call("step", session, request)

    def option(self, session):
        spec = session.simulator.spec
        if self.random.random() < 0.5:
            return self.call(
                "configure", session, pb.ConfigureRequest(options_json=self.options(spec))
            )
        made = self.create(spec.name, self.options(spec), self.random.choice([0, 1, 1, 2, 2**31]))
        self.play(made)
        return self.service.sessions.close(made, "finished")

    def scenario(self, _):
        """Describes a battle whose options are each well formed, but need not fit together."""
        pick, sample = self.random.choice, self.random.sample

        def team():
            return {name: pick([0, 1, 2, 9]) for name in sample(list(TYPES), pick([1, 2, 4]))}

        def points():
            coordinates = [0, 0.01, 9, 12.5, 16, 16, 19, 31.999]
            return [[pick(coordinates), pick(coordinates)] for _ in range(pick([1, 1, 2]))]

        rough = ["".join(self.random.choices("######^.", k=32)) for _ in range(32)]
        possible = {
            "ground": pick([*GROUNDS, rough]),
            "ally_start": points(),
            "enemy_start": points(),
            "enemy_orders": pick(["march", "hunt", "none"]),
            "enemy_goal": points(),
            "reflect_chance": pick([None, 0, 1]),
            "use_unit_ranges": True,
            "obs_own_pos": True,
            "prob_obs_enemy": pick([0, 0.5]),
            "action_mask": False,
            "order": "nearest",
            "actions": "polar",
        }
        options = {key: possible[key] for key in sample(list(possible), 4)}
        options |= {"allies": team(), "enemies": team(), "opponent": pick(["scripted", "agents"])}
        if self.random.random() < 0.3:
            options |= {"unit_weights": team(), "never_alone": sample(list(TYPES), 5)}
            options |= {side: {"unit": pick([1, 3, 7])} for side in ("allies", "enemies")}
        made = self.create("battle-3m", json.dumps(options))
        for _ in range(25):
            self.play(made)
        self.service.sessions.close(made, "finished")

    def snapshot(self, session):
        request = pb.RestoreRequest(view=VIEW)
        saved = request.snapshot
        session.simulator.snapshot(saved)
        record = self.random.choice(saved.copies)
        match self.random.randrange(10):
            case 0:
                saved.header.options_json = self.options(session.simulator.spec)
            case 1:
                setattr(
                    saved.header,
                    self.random.choice(["format", "version"]),
                    self.random.randrange(3),
                )
            case 2:
                record.index = self.random.choice([0, 1, 2, 2**32 - 1])
            case 3:
                record.data = record.data[: self.random.randrange(len(record.data))]
            case _:
                record.data = self.garble(record.data)
        if self.random.random() < 0.95:  # Or it would get no further than the checksums.
            saved.header.checksum = snapshots.header_checksum(saved.header)
            record.checksum = snapshots.record_checksum(record)
        self.call("restore", session, request)

    def play(self, session):
        """Whatever was accepted must go on working, and give a snapshot that restores."""
        simulator = session.simulator
        if not simulator.running:
            self.call("reset", session, pb.ResetRequest())
        self.read(self.call("step", session, self.legal_step(session)))
        if self.random.random() < 0.1:
            request = pb.RestoreRequest()
            simulator.snapshot(request.snapshot)
            self.call("restore", session, request)
        if self.random.random() < 0.005:
            simulator.render(0, 32, figures=True)

    def read(self, reply):
        """A step must expand. Garbled, its frame may be refused, but may do nothing worse."""
        start, end, _ = wire.extract(reply, 0, len(reply), pb.StepResponse.STEP_FIELD_NUMBER)
        data, first, last = compression.expand(reply, start, end)
        assert pb.TimeStep.FromString(data[first:last]).observation.shape
        if frame := pb.TimeStep.FromString(reply[start:end]).compressed:
            head = self.garble(frame[:12]) if self.random.random() < 0.3 else frame[:12]
            garbled = pb.TimeStep(compressed=head + self.garble(frame[12:])).SerializeToString()
            with contextlib.suppress(ServerError):
                data, _, size = compression.expand(garbled, 0, len(garbled))
                assert len(data) == size <= compression.MAX_EXPANDED_BYTES

    def case(self):
        session = self.random.choice(self.sessions)
        kinds = [self.tensor, self.option, self.snapshot, self.scenario]
        (kind,) = self.random.choices(kinds, weights=[10, 10, 10, 1])
        if not session.simulator.running:
            self.call("reset", session, pb.ResetRequest())
        before = state(session)
        try:
            kind(session)
        except CoplayError as error:
            if isinstance(error, ServerError) or len(self.service.sessions.all()) > len(TASKS):
                raise
            if state(session) != before:
                raise AssertionError("this refusal changed the state") from error
            return kind.__name__, "refused"
        self.play(session)
        return kind.__name__, "accepted"


def state(session):
    simulator = session.simulator
    arrays = [*simulator._memory.values(), simulator.alive]
    return session.log.sequence, simulator.spec.options, [array.tobytes() for array in arrays]


if __name__ == "__main__":
    fuzzer = Fuzzer(int(sys.argv[2]) if sys.argv[2:] else 0)
    counts = collections.Counter(" ".join(fuzzer.case()) for _ in range(int(sys.argv[1])))
    print(json.dumps(counts, sort_keys=True))
