"""Stands in for StarCraft II's executable. It proves launching, decoding, time-outs and clean-up.

It proves nothing about the game's own rules or triggers. Files in its data folder steer it:

    crash, hang   the first game to see one takes it, and fails at its next step of 8 loops
    broken        it exits at once
    eager         allies fire unordered
    deaf          enemies ignore calls for help
    narrow        the playable area leaves out four cells at each edge, in place of two
    orderly       it lists the enemies in the order of their creation
    frail         the enemies have the values of the agents' units
    script.json   frames of units to show, one for each step, in place of its own crude fight

It writes its process id to games/PID, and each request to games/PID as a line of JSON.
"""

import argparse
import itertools
import json
import math
import os
import random
import shlex
import sys
import time
from pathlib import Path

import numpy as np
from google.protobuf.json_format import MessageToDict
from websockets.sync.server import serve

from coplay.battles.units import MARGIN, STOCK_TYPES, TYPES
from coplay_server.envs.battle import grounds
from coplay_server.envs.battle.options import BattleOptions
from coplay_server.envs.battle.scenarios import SCENARIOS, SMAC_MAPS
from coplay_server.envs.sc2 import messages

FIRST_PASSIVE_ID = 1970
PASSIVE = "baneling colossus hydralisk marauder marine medivac stalker zealot zergling".split()  # noqa: SIM905
NAMES = {its.game_id: name for name, its in TYPES.items()} | dict(
    enumerate(PASSIVE, FIRST_PASSIVE_ID)
)
MOVE, ATTACK = 16, 23
RINGS = sorted(itertools.product(range(-9, 10), repeat=2), key=lambda at: math.hypot(*at))


def type_id(name, ally):
    return FIRST_PASSIVE_ID + PASSIVE.index(name) if ally else TYPES[name].game_id


def install(root):
    """Makes `root` look like an installation with all maps."""
    executable = root / "Versions/Base75689/SC2_x64"
    executable.parent.mkdir(parents=True)
    executable.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, __file__])} "$@"\n')
    executable.chmod(0o755)
    (root / "games").mkdir()
    (root / "Maps/SMAC_Maps").mkdir(parents=True)
    for name in [*SMAC_MAPS, "32x32_flat"]:
        (root / f"Maps/SMAC_Maps/{name}.SC2Map").write_text(name)
    return root


class Match:
    def __init__(self, root, map_name, seed):
        self.root, self.map_name = root, map_name
        self.units, self.orders, self.tags, self.loop = {}, {}, itertools.count(4_000_000_001), 0
        self.options = BattleOptions(**SCENARIOS.get(map_name, SCENARIOS["5m"]))
        self.walkable = grounds.cells(self.options.ground_rows, grounds.WALKABLE)
        self.margin = 4 if (root / "narrow").exists() else MARGIN
        self.walkable &= np.pad(np.ones([32 - 2 * self.margin] * 2, bool), self.margin)
        self.chased, self.ranks, self.coins = {}, {}, random.Random(seed)
        script = root / "script.json"
        self.frames = json.loads(script.read_text()) if script.exists() else None
        self.trigger()

    def trigger(self):
        """SMAC's maps bring both sides back once no unit is left."""
        if self.units or self.map_name not in SMAC_MAPS:
            return
        for side in range(2):
            names, points = self.options.teams.created(side), self.options.start_points(side)
            for name, (x, y) in zip(names, points, strict=True):
                self.create(type_id(name, ally=not side), side + 1, x, y)

    def create(self, unit_type, owner, x, y):
        """Units that are created at one point fill the rings of a grid around it."""
        its, tag = self.figures(unit_type), next(self.tags)
        taken = [(unit.pos.x, unit.pos.y) for unit in self.units.values()]
        spots = ((x + 0.75 * dx, y + 0.75 * dy) for dx, dy in RINGS)
        x, y = next(
            spot
            for spot in spots
            if self.is_walkable(*spot) and all(math.dist(spot, other) > 0.7 for other in taken)
        )
        place = {"x": x, "y": y}
        unit = raw.Unit(tag=tag, unit_type=unit_type, owner=owner, pos=place)
        unit.health = unit.health_max = its.max_health
        unit.shield = unit.shield_max = its.max_shield
        self.units[tag] = unit
        goes_last = not (self.root / "orderly").exists() and self.coins.random() < 0.5
        self.ranks[tag] = (1, -tag) if goes_last else (0, tag)

    def figures(self, unit_type):
        is_stock = unit_type < FIRST_PASSIVE_ID and not (self.root / "frail").exists()
        return (STOCK_TYPES if is_stock else TYPES)[NAMES[unit_type]]

    def listed(self):
        """Each unit, in the order of creation, has taken the first or the last free place."""
        return sorted(self.units.values(), key=lambda unit: self.ranks[unit.tag])

    def step(self, loops):
        self.loop += loops
        if self.frames:
            if loops == 8:
                del self.frames[0]
            return
        for _ in range(loops):
            for unit in list(self.units.values()):
                if unit.tag in self.units:
                    self.act(unit)
        self.trigger()

    def act(self, unit):
        def distance(other):
            return math.dist((unit.pos.x, unit.pos.y), (other.x, other.y))

        its, order = self.figures(unit.unit_type), self.orders.get(unit.tag)
        unit.weapon_cooldown = max(unit.weapon_cooldown - 1, 0)
        goal = target = None
        if unit.owner == 2 or (self.root / "eager").exists():
            foes = [other for other in self.units.values() if other.owner != unit.owner]
            target = min(foes, key=lambda other: distance(other.pos), default=None)
            marches = self.options.setup.enemy_orders == "march"
            if marches and target and distance(target.pos) > max(its.range, 5) + 2 * its.radius:
                target, goal = self.units.get(self.chased.get(unit.tag)), self.goal(unit)
        elif order and order.ability_id == ATTACK:
            target = self.units.get(order.target_unit_tag)
        elif order and order.ability_id == MOVE:
            goal = order.target_world_space_pos
        if target:
            goal = target.pos if distance(target.pos) > its.range + 2 * its.radius else None
        if target and not goal and not unit.weapon_cooldown:
            unit.weapon_cooldown, damage = 16 * its.period + 1, its.damage
            self.call_for_help(target, unit)
            target.health -= max(damage - target.shield, 0)
            target.shield = max(target.shield - damage, 0)
            if target.health <= 0:
                del self.units[target.tag]
        if goal and distance(goal):
            share = min(its.speed / 16 / distance(goal), 1)
            x = unit.pos.x + share * (goal.x - unit.pos.x)
            y = unit.pos.y + share * (goal.y - unit.pos.y)
            if self.is_walkable(x, y):
                unit.pos.x, unit.pos.y = x, y

    def goal(self, unit):
        """Marching units line up to the north and south of the map's goal."""
        x, y = (self.options.setup.enemy_goal or self.options.start_points(0))[0]
        return common.Point2D(x=x + unit.tag % 3 * 0.75, y=y + (unit.tag // 3 % 3 - 1) * 0.75)

    def call_for_help(self, victim, attacker):
        if not (self.root / "deaf").exists():
            for unit in self.units.values():
                gap = math.dist((unit.pos.x, unit.pos.y), (victim.pos.x, victim.pos.y))
                if unit.owner == victim.owner and gap <= 4:
                    self.chased[unit.tag] = attacker.tag

    def is_walkable(self, x, y):
        return 0 <= x < 32 and 0 <= y < 32 and self.walkable[int(x), int(y)]


def play(connection, root):
    status, match = "launched", None
    while True:
        request = api.Request.FromString(connection.recv(decode=False))
        kind = request.WhichOneof("request")
        with (root / f"games/{os.getpid()}").open("a") as log:
            print(json.dumps(MessageToDict(request, preserving_proto_field_name=True)), file=log)
        if kind == "quit":
            os._exit(0)
        reply = api.Response(id=request.id)
        answer, asked = getattr(reply, kind), getattr(request, kind)
        answer.SetInParent()
        if kind == "ping":
            answer.game_version = "4.10.0.75689"
        elif kind == "create_game":
            status = "init_game"
            match = Match(root, asked.local_map.map_data.decode(), asked.random_seed)
        elif kind == "join_game":
            status, answer.player_id = "in_game", 1
        elif kind == "game_info":
            start = answer.start_raw
            start.map_size.x = start.map_size.y = 32
            start.playable_area.p0.x = start.playable_area.p0.y = match.margin
            start.playable_area.p1.x = start.playable_area.p1.y = 32 - match.margin
            start.pathing_grid.bits_per_pixel = 1
            start.pathing_grid.data = np.packbits(match.walkable.T).tobytes()
            start.terrain_height.data = bytes(32 * 32)
        elif kind == "data":
            for unit_id in range(FIRST_PASSIVE_ID + len(PASSIVE)):
                answer.units.add(unit_id=unit_id)
        elif kind == "observation":
            answer.observation.game_loop = match.loop
            shown = [raw.Unit(**unit) for unit in match.frames[0]] if match.frames else None
            answer.observation.raw_data.units.extend(shown or match.listed())
        elif kind == "action":
            for action in asked.actions:
                command = action.action_raw.unit_command
                match.orders[command.unit_tags[0]] = command
        elif kind == "step":
            if asked.count == 8:
                fail_on_demand(root)
            match.step(asked.count)
        elif kind == "debug":
            for command in asked.debug:
                for tag in command.kill_unit.tag:
                    match.units.pop(tag, None)
                if (new := command.create_unit).quantity:
                    match.create(new.unit_type, new.owner, new.pos.x, new.pos.y)
        elif kind == "save_replay":
            answer.data = b"a replay of " + match.map_name.encode()
        reply.status = api.Status.Value(status)
        connection.send(reply.SerializeToString())


def fail_on_demand(root):
    for name, fail in (("crash", lambda: os._exit(139)), ("hang", lambda: time.sleep(1e6))):
        try:
            (root / name).unlink()
        except FileNotFoundError:
            continue
        fail()


if __name__ == "__main__":
    messages.load()
    from s2clientprotocol import common_pb2 as common
    from s2clientprotocol import raw_pb2 as raw
    from s2clientprotocol import sc2api_pb2 as api

    parser = argparse.ArgumentParser()
    for flag in ("-listen", "-port", "-dataDir", "-tempDir", "-dataVersion"):
        parser.add_argument(flag)
    flags = parser.parse_args()
    folder = Path(flags.dataDir)
    (folder / f"games/{os.getpid()}").touch()
    if (folder / "broken").exists():
        sys.exit(1)
    with serve(
        lambda connection: play(connection, folder),
        flags.listen,
        int(flags.port),
        ping_interval=None,
    ) as server:
        server.serve_forever()
