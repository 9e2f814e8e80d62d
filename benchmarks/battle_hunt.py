"""Shows how trained policies win their battles: python benchmarks/battle_hunt.py STUDY|RUN

Of a study it takes each map's best run, since that is the likeliest to have found an exploit. A run
of a mixture plays all of SMAC and SMACv2. Each map gets a row in hunt.csv and a strip of pictures.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import coplay
from battle_floors import measure
from coplay.battles.state import read_sides
from coplay.battles.units import STOP_ACTION
from coplay.steps import Policy
from coplay.tensors import Array
from coplay_learner import load_policy
from coplay_learner.store.folder import RunFolder
from generalist import BENCHMARKS
from results import Row, report

EPISODES, EVALUATION_SEED = 256, 10_000
FRAMES, FRAME_SIZE = 8, 240


class Watcher:
    """Passes a policy's actions on, and keeps count of what each copy's first episode was like."""

    def __init__(self, spec: coplay.Spec, policy: Policy) -> None:
        self.spec, self.policy = spec, policy
        self.counts = np.zeros((spec.max_episode_steps + 1, spec.num_agents, spec.num_choices))
        """[step, agent, action]: how often each action was taken."""
        self.steps = self.idle_enemies = self.enemies_under_fire = 0
        self._last: coplay.Step | None = None

    def __call__(self, step: coplay.Step) -> Array:
        actions = np.asarray(self.policy(step))
        copies, agents = np.nonzero(step.alive)
        np.add.at(self.counts[self.steps], (agents, actions[copies, agents]), 1)
        if self._last is not None:
            self._count_idle_enemies(self._last, step)
        self.steps, self._last = self.steps + 1, step
        return actions

    @property
    def idle_share(self) -> float:
        """The share of the enemies under fire that stood by, out of range."""
        return self.idle_enemies / max(self.enemies_under_fire, 1)

    def _count_idle_enemies(self, last: coplay.Step, step: coplay.Step) -> None:
        """Counts the mobile enemies that stand out of range of all allies while a friend is hit."""
        before = read_sides(self.spec, last.state)[1]
        allies, enemies = read_sides(self.spec, step.state)
        is_hit = enemies.health + enemies.shield < before.health + before.shield - 1
        under_fire = (is_hit.any(axis=1) & step.alive.any(axis=1))[:, None] & enemies.alive
        under_fire &= (enemies.figure("speed") > 0) & (enemies.figure("damage") > 0)
        distances = np.linalg.norm(enemies.places[:, :, None] - allies.places[:, None], axis=-1)
        nearest = np.where(allies.alive[:, None], distances, np.inf).min(axis=-1)
        stands = np.linalg.norm(enemies.places - before.places, axis=-1) < 0.01
        out_of_range = nearest > enemies.figure("range") + 3
        self.enemies_under_fire += int(under_fire.sum())
        self.idle_enemies += int((under_fire & stands & out_of_range).sum())


def open_loop(counts: Array) -> Policy:
    """Returns a policy that is blind but for the mask: each agent's commonest legal action."""
    steps = iter(counts)

    def act(step: coplay.Step) -> Array:
        assert step.action_mask is not None
        preference = next(steps) + 0.5 * (np.arange(counts.shape[-1]) == STOP_ACTION)
        return np.asarray(np.where(step.action_mask, preference, -1).argmax(axis=-1))

    return act


def film(client: coplay.Client, spec: coplay.Spec, policy: Policy, path: Path) -> None:
    """Draws evenly spaced moments of the first of eight episodes that is won, or of the last."""
    for seed in range(8):
        with client.make(
            spec.name, 1, EVALUATION_SEED + seed, autoreset=False, options=spec.options
        ) as env:
            step, frames = env.reset(), []
            while step.alive.any():
                step = env.step(policy(step))
                frames.append(env.render(size=FRAME_SIZE))
        if step.info["won"][0]:
            break
    chosen = np.linspace(0, len(frames) - 1, FRAMES + 1)[1:].round().astype(int)
    Image.fromarray(np.hstack([frames[index] for index in chosen])).save(path)


def best_runs(study: Path) -> list[RunFolder]:
    """Returns each map's finished run with the most wins or, among equals, the highest return."""
    scored: dict[str, list[tuple[float, float, Path]]] = {}
    for path in study.glob("runs/*/seed-*"):
        if summary := RunFolder(path).summary():
            result = summary["eval"]["won"], summary["eval"]["return"], path
            scored.setdefault(summary["env"]["name"], []).append(result)
    return [RunFolder(max(results)[-1]) for _, results in sorted(scored.items())]


def hunt(client: coplay.Client, run: RunFolder, name: str, out: Path) -> Row:
    config = run.config()
    options = config.env.options
    with client.make(name, EPISODES, EVALUATION_SEED, autoreset=False, options=options) as env:
        watcher = Watcher(env.spec, load_policy(run.path, spec=env.spec))
        figures = measure(env, watcher)
        blind = measure(env, open_loop(watcher.counts))
    film(client, env.spec, load_policy(run.path, spec=env.spec), out / f"{name}.png")
    return {
        "scenario": name.removeprefix("battle-"),
        "algorithm": config.algorithm["name"],
        "seed": config.seed,
        "steps": config.steps,
        **figures,
        "open_loop_won": blind["won"],
        "idle_enemy_share": round(watcher.idle_share, 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/hunt"))
    arguments = parser.parse_args()
    played = [(run, run.config().env.name) for run in best_runs(arguments.folder)]
    played = played or [(RunFolder(arguments.folder), f"battle-{name}") for name in BENCHMARKS]
    arguments.out.mkdir(parents=True, exist_ok=True)
    with coplay.connect(timeout=600) as client:
        rows = (hunt(client, run, name, arguments.out) for run, name in played)
        report(arguments.out / "hunt.csv", rows)


if __name__ == "__main__":
    main()
