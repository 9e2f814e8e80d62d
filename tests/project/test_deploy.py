"""The files in deploy/, and a real Prometheus that uses them."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import urllib.parse
from pathlib import Path

import pytest
import yaml

import coplay
from support import COPLAY, ROOT, Server, fetch, wait_until

pytestmark = pytest.mark.programs
DEPLOY = ROOT / "deploy"


@pytest.mark.parametrize(
    "command",
    [
        "docker-compose -f compose.yaml config --quiet",
        "docker-compose -f compose.yaml -f compose.sc2.yaml config --quiet",
        "kubernetes-validate --strict kubernetes/servers.yaml kubernetes/learner.yaml",
        "kubernetes-validate --strict kubernetes/workers/workers.yaml",
        "promtool check config prometheus/prometheus.yml",
        "promtool check config prometheus/local.yml",
        "promtool test rules ../tests/data/alerts.yml",
        "actionlint ../.github/workflows/ci.yml",
    ],
)
def test_the_validators_pass(command):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    settings = os.environ | {"GRAFANA_PASSWORD": "", "SC2PATH": "", "PATH": path}
    assert subprocess.run(command.split(), cwd=DEPLOY, env=settings).returncode == 0


@pytest.mark.parametrize("password", ["", "a $ecret"])
def test_compose_needs_no_password_but_grafana_does(password):
    command = ["docker-compose", "config", "--format=json"]
    settings = {"GRAFANA_PASSWORD": password, "PATH": os.environ["PATH"]}
    # Compose prints each dollar twice, as a file would have it.
    printed = subprocess.check_output(command, cwd=DEPLOY, env=settings, text=True)
    grafana = json.loads(printed.replace("$$", "$"))["services"]["grafana"]
    start = [word.replace("/run.sh", "echo started") for word in grafana["entrypoint"]]
    ended = subprocess.run(start, env=grafana["environment"], capture_output=True, text=True)
    assert ended.stdout == ("started\n" if password else "")
    assert ("set GRAFANA_PASSWORD" in ended.stderr) == (not password)


def test_only_the_first_pod_of_the_workers_has_a_volume_and_its_group_applies():
    manifests = list(yaml.safe_load_all((DEPLOY / "kubernetes/workers/workers.yaml").read_text()))
    assert manifests[0]["spec"]["accessModes"] == ["ReadWriteOnce"]
    pods = [each["spec"]["template"]["spec"] for each in manifests if each["kind"] == "Job"]
    assert [len(pod["volumes"]) for pod in pods] == [2, 1]
    first, second = (
        " ".join(pod["containers"][0]["command"] + pod["containers"][0]["args"]) for pod in pods
    )
    assert first.replace("--node-rank=0", "--node-rank=1").startswith(second + " --metrics")


def test_every_container_of_ours_has_a_first_process_that_reaps():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    assert services["server"]["init"]
    assert services["learner"]["init"]
    manifests = "\n---\n".join(path.read_text() for path in DEPLOY.glob("kubernetes/**/*.yaml"))
    specs = [manifest["spec"] for manifest in yaml.safe_load_all(manifests)]
    pods = [spec["template"]["spec"] for spec in specs if "template" in spec]
    assert [pod["shareProcessNamespace"] for pod in pods] == [True] * 4


def plays(**settings):
    """Starts a server, and says whether it pays a lone payer among four players as on paper."""
    with Server(**settings) as server, coplay.connect(server.address) as client:
        env = client.make("public-goods", agents=4)
        env.reset()
        return env.step([[1, 0, 0, 0]]).reward.tolist() == [[-0.5, 0.5, 0.5, 0.5]]


def test_a_server_uses_the_kernels_in_another_users_cache(tmp_path):
    built, own = tmp_path / "built", tmp_path / "own"
    variables = {"NUMBA_CACHE_DIR": str(built), "XDG_CACHE_HOME": str(own)}
    assert plays(environment=variables)
    subprocess.run(["chown", "-R", "10001", built], check=True)

    # Without its capabilities, root can write only to its own files, as any user can.
    ordinary = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    assert plays(environment=variables, prefix=ordinary)

    # Numba reports each kernel that it loads, and each that it compiles and saves.
    shutil.rmtree(own)
    program = "import coplay; coplay.connect().make('public-goods').reset()"
    variables = os.environ | variables | {"NUMBA_DEBUG_CACHE": "1"}
    command = [*ordinary, sys.executable, "-c", program]
    log = subprocess.run(command, env=variables, capture_output=True, text=True).stderr
    assert f"data loaded from '{own}" in log
    assert "data saved" not in log


def test_a_server_starts_on_a_read_only_file_system(tmp_path):
    folders = shlex.join(map(str, ["/tmp", "/var/tmp", Path.home(), ROOT, tmp_path]))
    script = f"""
    for folder in {folders}; do mount --rbind -o ro "$folder" "$folder"; done
    cd {shlex.quote(str(tmp_path))}
    test ! -w .
    exec "$@"
    """
    variables = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "XDG_CACHE_HOME": str(tmp_path)}
    assert plays(environment=variables, prefix=["unshare", "--mount", "sh", "-ec", script, "sh"])


def test_prometheus_scrapes_both_processes_and_answers_the_dashboard(tmp_path, request):
    def launch(*command, **settings):
        process = subprocess.Popen(command, text=True, **settings)
        request.addfinalizer(lambda: (process.kill(), process.wait()))
        return process

    def query(expression):
        try:
            page = fetch(f"http://{web}/api/v1/query?query={urllib.parse.quote(expression)}")
        except OSError:
            return {}
        results = json.loads(page)["data"]["result"]
        return {found["metric"].get("job"): float(found["value"][1]) for found in results}

    with Server() as server:
        flags = ["--server", server.address, "--metrics-port=0", "--steps=1000000000"]
        learner = launch(
            *COPLAY, "train", "pursuit-ppo", *flags, cwd=tmp_path, stderr=subprocess.PIPE
        )
        urls = {"server:9464": server.metrics_url, "learner:9465": learner.stderr.readline()}
        config = (DEPLOY / "prometheus/prometheus.yml").read_text()
        for target, url in urls.items():
            config = config.replace(target, url.split("/")[2])
        config = config.replace("alerts.yml", str(DEPLOY / "prometheus/alerts.yml"))
        (tmp_path / "prometheus.yml").write_text(config)
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            web = f"127.0.0.1:{free.getsockname()[1]}"
        launch(
            "prometheus",
            f"--config.file={tmp_path}/prometheus.yml",
            f"--storage.tsdb.path={tmp_path}/data",
            f"--web.listen-address={web}",
        )

        dashboard = json.loads((DEPLOY / "grafana/dashboards/coplay.json").read_text())
        for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
            wait_until(lambda target=target: any(x >= 0 for x in query(target["expr"]).values()))
        assert query("up") == {"coplay-server": 1, "coplay-learner": 1}
        assert query("rate(coplay_learner_env_steps_total[1m])")["coplay-learner"] > 0
        assert 0 < query('coplay_learner_eval{key="won"}')["coplay-learner"] <= 1
