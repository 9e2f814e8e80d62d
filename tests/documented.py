"""Reads and tries the programs and commands that the docs show."""

import re
import shlex
import subprocess
import sys
from importlib import metadata

import typer

import coplay
from support import COPLAY, ROOT, Server

PAGES = {
    path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}


def blocks(text, language):
    """Returns a page's blocks of code in this language. Shell commands have the language ""."""
    found = re.findall(r"```(\w*)\n(.*?)```", text, re.DOTALL)
    return [code for name, code in found if name == language]


def coplay_commands(script):
    """Returns the arguments of each `coplay` command in a block, without a closing `&`."""
    joined = script.replace("\\\n", " ")
    lines = re.sub(r"( 2>> \S+)? &$", "", joined, flags=re.MULTILINE).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("coplay ")]


def parse(arguments):
    """Parses a command's arguments as `coplay` does, but runs nothing. Returns their values."""
    name, *rest = arguments
    app = typer.Typer(add_completion=False)
    app.command()(metadata.entry_points(group="coplay.commands")[name].load())
    return typer.main.get_command(app).make_context(name, rest).params


def check_rendezvous(example, site):
    """Installs the example of a compiled environment in `site`, checks it, and plays it well."""
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", site, example]
    subprocess.run(install, check=True)
    with Server(environment={"PYTHONPATH": str(site)}) as server:
        subprocess.run([*COPLAY, "check", server.address, "--env=rendezvous"], check=True)
        with coplay.connect(server.address) as client, client.make("rendezvous", 8) as env:
            step = env.reset()
            for _ in range(19):
                step = env.step(step.observation.clip(-1, 1))
    assert step.reward.min() > -0.05
