"""A game as a program, for tests. Its options say how to spoil or change the reply to one message.

`early` leaves after step 1, and `late` arrives at step 2. Each observes the step and the seed.
"""

import json
import sys

PICTURE = {"shape": [1, 2], "dtype": "uint8"}
AGENTS = [
    {"name": "steady", "observation": 2, "action": [2, 3]},
    {"name": "early", "observation": 2, "action": 2},
    {"name": "late", "observation": PICTURE, "action": {"shape": [1], "low": 0, "high": 1}},
]
games, options = {}, {}


def show(game):
    steps, seen = len(game["actions"]), [len(game["actions"]), game["seed"] % 256]
    return {
        "observations": [seen, seen if steps < 1 else None, [seen] if steps >= 2 else None],
        "masks": [[1, 1, 0, 1, 0], [False, True], None],
        "state": [steps],
        "rewards": [1, 2 * (steps == 1), 0],
        "terminated": [False, steps >= 1, False],
        "info": {"steps": steps, "heard": game["actions"][-1:]},
    }


def answer(message):
    kind, copy = message["type"], message.get("copy")
    if kind == "describe":
        options.update(message["options"])
        abilities = dict.fromkeys(("masks", "save", "render"), True)
        return {"agents": AGENTS, "state": 1, "max_episode_steps": 4, **abilities}
    if kind == "reset":
        games[copy] = {"seed": message["seed"], "actions": []}
    elif kind == "step":
        games[copy]["actions"].append(message["actions"])
    elif kind == "load":
        games[copy] = message["saved"]
    elif kind == "save":
        return {"saved": games[copy]}
    elif kind == "render":
        return {"pixels": [[[255, 0, 0], [0, 0, 255]]]}
    return show(games[copy])


for line in sys.stdin:
    message = json.loads(line)
    reply, start, end = answer(message), "", "\n"
    if options.get("on") == message["type"] and message.get("copy", 0) >= options.get("copy", 0):
        exec(options["do"])
    print(start + json.dumps(reply), end=end, flush=True)
