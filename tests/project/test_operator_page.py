"""The commands of docs/guides/sharing.md work in order, and other clients can use its tokens."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import urllib.parse

import pytest

from documented import PAGES, blocks
from lab import Lab
from support import ROOT, fetch, wait_until

pytestmark = [pytest.mark.programs, pytest.mark.long]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return str(free.getsockname()[1])


def test_the_page_leads_to_a_server_with_two_users_and_a_dashboard(tmp_path, request):
    """Only the ports and the host differ, and the runs are longer."""

    def local(text):
        for old, new in changes.items():
            text = text.replace(old, new)
        return text

    def stop(process):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def run(block):
        """Returns what its commands print. Those in the background print to files."""
        printed = ""
        for line in local(block).splitlines():
            line = line.replace("coplay ", f"{sys.executable} -m coplay ", 1)
            if not line.endswith("&"):
                printed += subprocess.check_output(line, shell=True, cwd=tmp_path, text=True)
                continue
            with (tmp_path / f"{len(background)}.txt").open("w") as file:
                settings = {"stdout": file, "stderr": file, "start_new_session": True}
                process = subprocess.Popen(
                    f"exec {line[:-1]}", shell=True, cwd=tmp_path, **settings
                )
            request.addfinalizer(lambda process=process: stop(process))
            background.append(process)
        return printed

    def output(number):
        return (tmp_path / f"{number}.txt").read_text()

    def users_in(expression):
        with contextlib.suppress(OSError):
            url = local("http://127.0.0.1:9090/api/v1/query?query=") + urllib.parse.quote(
                expression
            )
            return {it["metric"]["user"] for it in json.loads(fetch(url))["data"]["result"]}
        return set()

    changes = {port: free_port() for port in ("50051", "9464", "9090")}
    changes |= {"0.0.0.0": "127.0.0.1", "pursuit-ppo": "pursuit-ppo --steps 1000000000"}
    config = shutil.copytree(ROOT / "deploy", tmp_path / "deploy") / "prometheus/local.yml"
    config.write_text(local(config.read_text()))
    background = []
    serve, add, train, status, monitor, evict, tokens = blocks(
        PAGES[ROOT / "docs/guides/sharing.md"], ""
    )

    run(serve)
    wait_until(lambda: "Serving on" in output(0))
    run(add + train)
    wait_until(lambda: "step " in output(1) and "step " in output(2), 180)
    rows = [line.split()[:2] for line in run(status).splitlines()[1:]]
    assert rows == [["alice", "chase"], ["bob", "sweep"], ["operator", "0"]]

    run(monitor)
    panels = json.loads((ROOT / "deploy/grafana/dashboards/coplay.json").read_text())["panels"]
    queries = [it["expr"] for panel in panels for it in panel["targets"] if "user" in it["expr"]]
    assert len(queries) == 4
    for query in queries:
        wait_until(lambda query=query: users_in(query) >= {"alice", "bob"})

    assert "Evicted 1 client of bob" in run(evict)
    assert background[2].wait(60) == 1
    assert "To go on: coplay train runs/sweep/config.toml" in output(2)
    run(tokens)
    wait_until(lambda: "revoked user=bob" in (tmp_path / "server.log").read_text())
    assert [line.split()[0] for line in run(status).splitlines()[1:]] == ["alice", "operator"]
    assert background[1].poll() is None


def test_the_typescript_client_names_its_run_takes_a_new_token_and_is_evicted(tmp_path):
    folder = ROOT / "clients/typescript"
    subprocess.run(["npm", "ci", "--no-audit", "--no-fund"], cwd=folder, check=True)
    with Lab(tmp_path) as lab:
        script = f"""
        import assert from "node:assert/strict";
        import {{ execFileSync }} from "node:child_process";
        import {{ readFileSync, renameSync, writeFileSync }} from "node:fs";
        import {{ setTimeout as sleep }} from "node:timers/promises";
        import {{ connect }} from "coplay";
        process.chdir({json.dumps(str(tmp_path))});
        const python = {json.dumps(sys.executable)};
        const coplay = (...words) => execFileSync(python, ["-m", "coplay", ...words]);
        const client = await connect("{lab.address}", {{ credentials: "alice", run: "größe" }});
        const env = await client.make("public-goods", {{ options: {{ agents: 4 }} }});
        await env.reset();

        coplay("credentials", "operator", "--user=alice", "--renew");
        renameSync("operator/users/alice/token", "alice/token");
        const stored = JSON.parse(readFileSync("operator/alice.user"));
        stored.tokens.shift();
        writeFileSync("operator/alice.user", JSON.stringify(stored));
        while (!readFileSync("server.log", "utf8").includes("UNAUTHENTICATED")) {{
          const step = await env.step({{ discrete: [1, 0, 0, 0] }});
          assert.deepEqual([...step.reward.data], [-0.5, 0.5, 0.5, 0.5]);
          await sleep(50);
        }}

        coplay("evict", "{lab.address}", "--user=alice", "--run=größe", "--credentials=operator");
        await assert.rejects(env.reset(), {{ code: "PERMISSION_DENIED", message: /evicted/ }});
        await client.close();
        """
        subprocess.run(["node", "--input-type=module", "--eval", script], cwd=folder, check=True)
