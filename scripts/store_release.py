"""Stores what the compatibility tests need from a release, in tests/data/release/VERSION.

Run it once for each release, with the Python of a checkout of that release, and buf on the PATH:

    CHECKOUT/.venv/bin/python scripts/store_release.py CHECKOUT VERSION
"""

import re
import subprocess
import sys
import zipfile
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

import coplay

RELEASES = Path(__file__).resolve().parent.parent / "tests/data/release"
SNAPSHOTS: dict[str, dict[str, Any]] = {
    "public-goods": {"rounds": 7, "groups": 2},
    "pursuit-3v1": {},
    "pursuit-3v2": {"prey": "flee", "approach_reward": 1},
    "pursuit-4v2": {"order": "nearest"},
    "battle-3m": {},
    "tally": {},
}
"""The environments that get a snapshot, and their options. The last is a hosted one."""
COPIES = 2
STEPS_BEFORE = 4
STEPS_AFTER = 30
SUFFIXES = {"python": "py", "toml": "toml", "": "txt"}


def main() -> None:
    checkout = Path(sys.argv[1]).resolve()
    if not Path(coplay.__file__).is_relative_to(checkout):
        sys.exit(f"This Python does not import Coplay from {checkout}.")
    out = RELEASES / sys.argv[2]
    out.mkdir()
    build = ["buf", "build", "--exclude-source-info", "--output", str(out / "contract.binpb")]
    subprocess.run(build, cwd=checkout / "proto", check=True)
    write_archive(out / "client.zip", client_files(checkout))
    write_archive(out / "programs.zip", program_files(checkout))
    store_snapshots(out / "snapshots")


def client_files(checkout: Path) -> dict[str, str]:
    """Returns the client package, with the metadata by which it finds its own commands."""
    root = checkout / "clients/python"
    files = {str(path.relative_to(root)): path.read_text() for path in root.rglob("*.py")}
    commands = [
        f"{command.name} = {command.value}\n"
        for command in metadata.entry_points(group="coplay.commands")
        if command.module.startswith("coplay.")
    ]
    version = metadata.version("coplay")
    files[f"coplay-{version}.dist-info/METADATA"] = f"Name: coplay\nVersion: {version}\n"
    files[f"coplay-{version}.dist-info/entry_points.txt"] = "".join(
        ["[coplay.commands]\n", *commands]
    )
    return files


def program_files(checkout: Path) -> dict[str, str]:
    """Returns the examples, and each block of code in the docs named like guides-client-2.py."""
    files = {
        str(path.relative_to(checkout)): path.read_text()
        for path in (checkout / "examples").rglob("*")
        if path.suffix in (".py", ".toml")
    }
    for page in [checkout / "README.md", *checkout.glob("docs/**/*.md")]:
        name = "-".join(page.relative_to(checkout).with_suffix("").parts).removeprefix("docs-")
        blocks = re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.DOTALL)
        for number, (language, code) in enumerate(blocks, start=1):
            if language in SUFFIXES:
                files[f"docs/{name}-{number}.{SUFFIXES[language]}"] = code
    return files


def write_archive(path: Path, files: Mapping[str, str]) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in sorted(files):
            archive.writestr(name, files[name])


def store_snapshots(out: Path) -> None:
    out.mkdir()
    serve = [sys.executable, "-B", "-m", "coplay", "serve", "--port=0", "--metrics-port=0"]
    with subprocess.Popen(
        [*serve, "--pettingzoo=tally=tally:Tally"], cwd=RELEASES, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stdout is not None
            with coplay.connect(server.stdout.readline().split()[-1], timeout=600) as client:
                for name, options in SNAPSHOTS.items():
                    with client.make(name, COPIES, seed=1, options=options) as env:
                        store_snapshot(env, out / f"{name}.npz")
        finally:
            server.terminate()


def store_snapshot(env: coplay.RemoteEnv, path: Path) -> None:
    """Stores a snapshot from the middle of an episode, and the steps that followed it."""
    env.reset()
    for _ in range(STEPS_BEFORE):
        env.step(env.sample_actions())
    snapshot = np.frombuffer(env.snapshot(), np.uint8)
    future: dict[str, Any] = {"actions": [], "observation": [], "reward": [], "ended": []}
    for _ in range(STEPS_AFTER):
        actions = env.sample_actions()
        step = env.step(actions)
        future["actions"].append(actions)
        future["observation"].append(step.observation)
        future["reward"].append(step.reward)
        future["ended"].append(step.ended)
    np.savez_compressed(path, snapshot=snapshot, **future)


if __name__ == "__main__":
    main()
