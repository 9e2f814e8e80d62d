"""Measures a policy that plays any battle: python benchmarks/generalist.py [RUN] [--out DIR]

scenarios.csv has it on SMAC's and SMACv2's scenarios. own_battles.csv has it beside the scripted
teams on battles such as users write. sides.csv has it against those teams, on either side.
"""

import argparse
import functools
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import coplay
from battle_floors import measure
from coplay.battles import TACTICS, ScriptedTeam, play_episodes
from coplay.battles.teams import RACES
from coplay.steps import Policy
from coplay.teams import TeamView
from coplay_learner import load_policy
from coplay_learner.store.folder import RunFolder
from coplay_server.envs.battle.rules.draws import WORTH
from coplay_server.envs.battle.scenarios import SCENARIOS, SMAC_MAPS, describe
from results import Row, read, report

SEED = 2**62
"""No run trains or evaluates on this seed, or on the next, which chooses the close battles."""
EPISODES, OWN_BATTLES = 256, 20
FLOORS = Path(__file__).parent.parent / "docs/results/battles/floors.csv"
VIEW = {"observation": "entities"}
BENCHMARKS = [name for name in SCENARIOS if name in SMAC_MAPS or "_vs_" in name]
STAGES: tuple[dict[str, Any], ...] = (
    {},
    {"ground": "band", "enemy_orders": "march"},
    {"ground": "pentagon", "ally_start": [[10, 10]], "enemy_start": [[18, 20]]},
    {
        "ground": "plateau",
        "ally_start": [[8, 9]],
        "enemy_start": [[24, 9]],
        "enemy_orders": "march",
    },
)


def play(client: coplay.Client, run: str, scenario: str, options: dict[str, Any]) -> Row:
    """Returns the policy's means on one battle."""
    with client.make(
        f"battle-{scenario}", EPISODES, SEED, autoreset=False, **options | VIEW
    ) as env:
        return measure(env, load_policy(run, spec=env.spec))


def scenarios(client: coplay.Client, run: str) -> Iterator[Row]:
    """Yields the policy's results on each scenario, beside those of battle_floors.py."""
    trained = {task.env["name"] for task in RunFolder(Path(run)).config().tasks}
    floors = {(row["scenario"], row["policy"]): row["won"] for row in read(FLOORS)}
    for scenario in BENCHMARKS:
        yield {
            "scenario": scenario,
            "benchmark": "SMAC" if scenario in SMAC_MAPS else "SMACv2",
            "trained_on": "yes" if f"battle-{scenario}" in trained else "no",
            **play(client, run, scenario, {}),
            "random": floors[scenario, "random"],
            "best_script": max(float(floors[scenario, tactic]) for tactic in TACTICS),
        }


def script_wins(
    client: coplay.Client, options: dict[str, Any], episodes: int, seed: int
) -> dict[str, float]:
    """Returns each scripted team's win rate."""
    wins = {}
    for tactic in TACTICS:
        with client.make("battle-8m", episodes, seed, autoreset=False, **options) as env:
            wins[str(tactic)] = measure(env, ScriptedTeam(env.spec, tactic))["won"]
    return wins


def draw_battle(rng: random.Random) -> dict[str, Any] | None:
    """Draws two armies of different races, or gives None if one is plainly the stronger."""
    armies = []
    for race in rng.sample(list(RACES.values()), 2):
        first, second, support = race
        army = {first: rng.randint(0, 14), second: rng.randint(0, 6)}
        army[support] = rng.choice([0, 0, 1, 2])
        armies.append({name: count for name, count in army.items() if count})
        if not army[first] + army[second]:
            return None
    ours, theirs = (sum(WORTH[name] * count for name, count in it.items()) for it in armies)
    if not 0.85 < theirs / ours < 1.25:
        return None
    return {"allies": armies[0], "enemies": armies[1], "max_steps": 200, **rng.choice(STAGES)}


def own_battles(client: coplay.Client, run: str) -> Iterator[Row]:
    """Yields its results on close battles: those where the best script wins 0.2 to 0.8 of 32."""
    rng, found = random.Random(0), 0
    while found < OWN_BATTLES:
        options = draw_battle(rng)
        if options and 0.2 <= max(script_wins(client, options, 32, SEED + 1).values()) <= 0.8:
            found += 1
            scripts = script_wins(client, options, EPISODES, SEED)
            yield {
                "battle": describe(options),
                "ground": options.get("ground", "open"),
                "won": play(client, run, "8m", options)["won"],
                "best_script": max(scripts.values()),
                **scripts,
            }


def sides(client: coplay.Client, run: str) -> Iterator[Row]:
    for scenario in ("8m", "2s3z", "MMM"):
        make = functools.partial(client.make, f"battle-{scenario}", EPISODES, SEED, autoreset=False)
        for ours, theirs in (("allies", "enemies"), ("enemies", "allies")):
            row: Row = {"scenario": scenario, "side": ours}
            for tactic in TACTICS:
                with make(options={"opponent": "agents", **VIEW}) as env:
                    policies: dict[str, Policy] = {
                        ours: load_policy(run, spec=TeamView(env.spec, ours).spec),
                        theirs: ScriptedTeam(TeamView(env.spec, theirs).spec, tactic),
                    }
                    row[tactic] = round(play_episodes(env, policies)[f"won/{ours}"].mean(), 3)
            yield row


def main() -> None:
    parts = {part.__name__: part for part in (scenarios, own_battles, sides)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?", default="pretrained:battles")
    parser.add_argument("--out", type=Path, default=Path("runs/generalist"))
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with coplay.connect(timeout=600) as client:
        for name in arguments.parts:
            report(arguments.out / f"{name}.csv", parts[name](client, arguments.run))


if __name__ == "__main__":
    main()
