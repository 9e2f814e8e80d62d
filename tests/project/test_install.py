"""Coplay as users install it, outside the checkout."""

import os
import re
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from documented import check_rendezvous
from support import ROOT

pytestmark = [pytest.mark.programs, pytest.mark.timeout(600)]
PIP = [sys.executable, "-m", "pip", "--quiet"]


def test_a_wheel_serves_without_torch_and_trains_with_it(tmp_path):
    def run(*command, **variables):
        settings = {"cwd": tmp_path, "env": os.environ | variables, "text": True}
        return subprocess.run(command, capture_output=True, **settings)

    subprocess.run([*PIP, "wheel", "--no-deps", ROOT], cwd=tmp_path, check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    python, command = tmp_path / "venv/bin/python", tmp_path / "venv/bin/coplay"
    wheel = next(tmp_path.glob("*.whl"))
    subprocess.run([*PIP, "--python", python, "install", "--no-compile", wheel], check=True)
    assert "No module named 'torch'" in run(python, "-c", "import torch").stderr
    play = "import coplay; print(coplay.connect().make('public-goods').reset().alive.sum())"
    assert run(python, "-c", play).stdout == "12\n"
    assert "coplay[learner]" in run(command, "train", "pursuit-ppo").stderr

    # The learner's libraries are borrowed. A .pth file brings none of that folder's own .pth files.
    site = next(tmp_path.glob("venv/lib/*/site-packages"))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert str(site) in run(python, "-c", "import coplay_learner as it; print(it.__file__)").stdout
    assert "Trained for 1,024" in run(command, "train", "pursuit-ppo", "--steps=1000").stdout
    run(command, "watch", "runs/pursuit-ppo-1", "--out=a.html", "--episodes=1").check_returncode()
    assert "function showEpisode" in (tmp_path / "a.html").read_text()
    shipped = "import coplay_learner as it; print(it.load_policy('pretrained:battles').spec.masked)"
    assert run(python, "-c", shipped).stdout == "True\n"


def test_pip_resolves_it_beside_rllib(tmp_path):
    # Torch counts as installed, and RLlib's own pin of gymnasium replaces the one that is.
    wanted = [f"{ROOT}[learner,ray]", "ray[rllib]"]
    subprocess.run([*PIP, "install", "--dry-run", *wanted], cwd=tmp_path, check=True)


def test_a_compiled_environment_plugs_in(tmp_path):
    check_rendezvous(ROOT / "examples/compiled_environment", tmp_path)


@pytest.mark.parametrize("place", ["PIP_FIND_LINKS", "TORCH_INDEX", "nowhere", "cuda"])
def test_make_takes_torchs_cpu_build_where_it_can_and_says_when_not(tmp_path, place):
    """An empty wheel stands in for torch, and folders for the indexes."""
    (version,) = re.findall("torch==(.*)", (ROOT / "constraints.txt").read_text())
    (wheels := tmp_path / "index/torch").mkdir(parents=True)
    name = f"torch-{version}+cpu"
    with zipfile.ZipFile(wheels / f"{name}-py3-none-any.whl", "w") as wheel:
        about = f"Metadata-Version: 2.1\nName: torch\nVersion: {version}+cpu\n"
        wheel.writestr(f"{name}.dist-info/METADATA", about)
        wheel.writestr(f"{name}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{name}.dist-info/RECORD", "")
    (wheels / "index.html").write_text(f'<a href="{name}-py3-none-any.whl">torch</a>')

    empty = (tmp_path / "empty").as_uri()
    variables = {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": empty, "TORCH_INDEX": empty}
    variables["PIP_DISABLE_PIP_VERSION_CHECK"] = "1"
    variables |= {
        "PIP_FIND_LINKS": {"PIP_FIND_LINKS": str(wheels)},
        "TORCH_INDEX": {"TORCH_INDEX": wheels.parent.as_uri()},
        "nowhere": {},
        "cuda": {"PIP_FIND_LINKS": str(wheels), "TORCH": "cuda"},
    }[place]
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    command = [tmp_path / "venv/bin/python", ROOT / "scripts/install_torch.py"]
    output = subprocess.check_output(command, env=variables, text=True)

    found = place in ("PIP_FIND_LINKS", "TORCH_INDEX")
    assert any(tmp_path.glob(f"venv/lib/*/site-packages/{name}.dist-info")) == found
    assert ("gigabytes of CUDA" in output) != found
