"""Clients in other languages, built and run against a real server."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from lab import Lab
from support import ROOT

pytestmark = [pytest.mark.programs, pytest.mark.timeout(600)]
TYPESCRIPT = ROOT / "clients/typescript"


@pytest.fixture(scope="module")
def typescript():
    subprocess.run(["npm", "ci", "--no-audit", "--no-fund"], cwd=TYPESCRIPT, check=True)
    return ["node", TYPESCRIPT / "dist/example.js"]


@pytest.fixture(scope="module")
def cpp():
    build = ROOT / "build/cpp"
    subprocess.run(["cmake", "-S", ROOT / "clients/cpp", "-B", build], check=True)
    subprocess.run(["cmake", "--build", build, "--parallel", "2"], check=True)
    return [build / "chase"]


def test_buf_accepts_the_contract():
    assert subprocess.run(["buf", "lint"], cwd=ROOT / "proto").returncode == 0


def test_the_docs_grpcurl_commands_play_an_episode(server):
    (script,) = re.findall(
        "```sh\n(.*?)```", (ROOT / "docs/guides/languages.md").read_text(), re.DOTALL
    )
    script = script.replace("127.0.0.1:50051", server.address)
    output = subprocess.check_output(["bash", "-eo", "pipefail", "-c", script], text=True)
    assert output.split() == ["[-0.5,0.5,0.5,0.5]", "[1]", "{}"]


@pytest.mark.parametrize("language", ["typescript", "cpp"])
def test_it_sees_pythons_trajectory_with_and_without_a_users_token(
    request, server, client, tmp_path, language
):
    with client.make("pursuit-3v1", 4, 7) as env:
        step, expected = env.reset(), []
        for _ in range(50):
            step = env.step(np.where(step.observation[..., 12:14] > 0, 1, -1))
            expected.append([*step.reward.ravel(), *step.observation.ravel()])
    assert np.max(expected) == 5

    def run(address, folder=""):
        settings = os.environ | {"COPLAY_CREDENTIALS": str(folder)}
        command = [*request.getfixturevalue(language), address]
        return subprocess.run(command, env=settings, capture_output=True, text=True)

    with Lab(tmp_path) as secure:
        keys = tmp_path / "alice"
        for done in (run(server.address), run(secure.address, keys)):
            assert np.array_equal(np.loadtxt(done.stdout.splitlines(), np.float32), expected)
        wrong = shutil.copytree(keys, tmp_path / "wrong")
        (wrong / "token").write_text("x" * 32)
        assert "the token is wrong" in run(secure.address, wrong).stderr


def test_typescripts_errors_snapshots_and_pictures(typescript, server):
    script = f"""
    import assert from "node:assert/strict";
    import {{ connect }} from "coplay";
    const client = await connect("{server.address}");
    await assert.rejects(client.make("battle3m"), {{ code: "NOT_FOUND", message: /did you mean/ }});
    const env = await client.make("battle-3m", {{ numEnvs: 2, options: {{ max_steps: 1 }} }});
    const first = await env.reset({{ seed: 1 }});
    assert.deepEqual(first.actionMask.shape, [2, 3, 9]);
    const saved = await env.snapshot();
    for (const bad of [8, 1.5]) {{
      await assert.rejects(env.step({{ discrete: [1, 1, 1, 1, bad, 1] }}), /copy 1, .* marine_1/);
    }}
    const step = await env.step({{ discrete: new Int32Array(6).fill(4) }});
    assert.deepEqual([...step.truncated.data, ...step.finalObservation.shape], [1, 1, 2, 3, 30]);
    assert.deepEqual(await env.restore(saved), first);
    assert.deepEqual((await env.render(1, 64)).shape, [64, 64, 3]);
    await client.close();
    """
    command = ["node", "--input-type=module", "--eval", script]
    assert subprocess.run(command, cwd=TYPESCRIPT).returncode == 0
