"""Users: their tokens, what each may see and stop, and the log."""

import datetime
import json
import queue
import re
import shutil
import stat

import grpc
import pytest

import coplay
from coplay.errors import PermissionDeniedError, UnauthenticatedError
from coplay.v1 import service_pb2 as pb
from coplay.v1.service_pb2_grpc import SimulatorServiceStub
from coplay_server.cli.credentials import credentials
from coplay_server.rpc.metrics import Metrics
from coplay_server.simulation.limits import Limits
from coplay_server.simulation.sessions import Sessions
from lab import Lab
from support import fetch, wait_until


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as running:
        yield running


def playing(client, copies=2):
    env = client.make("public-goods", copies)
    env.reset()
    env.step(env.sample_actions())
    return env


def runs(command, lab, user):
    return json.loads(command("status", *lab.flags(user), "--json")[1])["runs"]


def expire_old_tokens(path):
    stored = json.loads(path.read_text())
    for token in stored["tokens"][:-1]:
        token["expires"] = datetime.datetime.now(datetime.UTC).isoformat()
    path.write_text(json.dumps(stored))


def test_a_users_folder_has_no_key_and_the_servers_has_no_users_token(lab):
    assert {path.name for path in (lab.folder / "alice").iterdir()} == {"token", "tls.crt"}
    assert stat.S_IMODE((lab.folder / "alice/token").stat().st_mode) == 0o600
    stored = "".join(path.read_text() for path in lab.keys.rglob("*") if path.is_file())
    assert lab.token("alice") not in stored
    # What the server does store is of no use as a token.
    (copy := shutil.copytree(lab.folder / "alice", lab.folder / "digest")).joinpath(
        "token"
    ).write_text(json.loads((lab.keys / "alice.user").read_text())["tokens"][0]["sha256"])
    with pytest.raises(UnauthenticatedError, match="the token is wrong"):
        coplay.connect(lab.address, credentials=copy)


def test_mistakes_with_users_are_named(lab, command):
    for words, message in (
        (["--user=../x"], "should be 1 to 32 ASCII"),
        (["--user=Operator"], "itself uses the name"),
        (["--user=Alice"], "already: --renew"),
        (["--user=alise", "--revoke"], "did you mean 'alice'"),
        (["--revoke"], "need a --user"),
    ):
        assert message in command("credentials", lab.keys, *words)[0]
    assert "no server's folder" in command("credentials", lab.folder / "bob", "--user=eve")[0]
    assert "did you mean 'alice'" in command("evict", *lab.flags("operator"), "--user=alise")[0]
    assert "has no run 'x'" in command("evict", *lab.flags("bob"), "--user=bob", "--run=x")[0]


def test_a_user_sees_and_stops_only_their_own(lab, command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    with lab.connect("alice", run="hers") as alice, lab.connect("bob", run="his") as bob:
        hers, his = playing(alice), playing(bob)
        (own,) = runs(command, lab, "bob")
        assert (own["user"], own["run"], own["simulators"], own["clients"]) == ("bob", "his", 1, 1)
        assert min(own["steps_per_second"], own["memory_bytes"], own["idle_seconds"]) > 0
        assert "alice" not in command("status", *lab.flags("bob"))[1]
        table = command("status", *lab.flags("operator"))[1]
        assert re.search(r"alice +hers +1 +1 .* MiB .*\nbob +his .*\noperator +0 +0", table)
        for other in ("alice", "operator", "nobody"):
            assert "only the operator" in command("evict", *lab.flags("bob"), f"--user={other}")[0]

        # Not even her owner key and her simulator's id let another user act as her.
        key = dict(alice._servers.connections[0].metadata)["coplay-owner"]
        request = pb.CloseSimulatorRequest(simulator_id=hers._group.shards[0]._handle.simulator.id)
        stub, forged = SimulatorServiceStub(lab.channel("bob")), lab.metadata("bob", key)
        assert not stub.ListSimulators(pb.ListSimulatorsRequest(), metadata=forged).simulators
        assert stub.CloseSimulator.future(request, metadata=forged).code().name == "NOT_FOUND"

        assert command("evict", *lab.flags("bob"), "--user=bob")[0] == 0
        with pytest.raises(PermissionDeniedError, match="bob has evicted"):
            his.step(his.sample_actions())
        hers.step(hers.sample_actions())
        assert not any(alice.recoveries.values())


def test_an_evicted_run_does_not_come_back_and_the_users_others_go_on(lab, command):
    with lab.connect("bob", run="leak") as leaking, lab.connect("bob", run="good") as good:
        leaked, kept = [playing(leaking) for _ in range(3)], playing(good)
        printed = command("evict", *lab.flags("operator"), "--user=bob", "--run=leak")[1]
        assert "1 client of bob, and closed 3 simulators" in printed
        for call in (lambda: leaked[0].step(leaked[0].sample_actions()), leaked[1].reset):
            with pytest.raises(PermissionDeniedError, match="operator has evicted"):
                call()
        with pytest.raises(PermissionDeniedError):
            leaking.make("public-goods")
        assert [run["run"] for run in runs(command, lab, "operator")] == ["good"]
        kept.step(kept.sample_actions())
    assert "evicted user=bob run=leak by=operator clients=1" in lab.log()


def test_without_credentials_nobody_may_evict(server, command):
    assert "anonymous" in command("status", server.address)[1]
    assert "has no operator" in command("evict", server.address, "--user=anonymous")[0]


def test_a_user_is_added_and_revoked_while_the_server_runs(lab, command):
    lab.add("carol")
    wait_until(lambda: "added user=carol" in lab.log())
    env, requests = playing(lab.connect("carol")), queue.SimpleQueue()
    stub = SimulatorServiceStub(lab.channel("carol"))
    idle = stub.StepStream(iter(requests.get, None), metadata=lab.metadata("carol"), timeout=60)
    requests.put(pb.StepRequest())
    assert next(idle).HasField("refusal")

    assert command("credentials", lab.keys, "--user=carol", "--revoke")[0] == 0
    assert idle.code() is grpc.StatusCode.CANCELLED
    requests.put(None)
    with pytest.raises(UnauthenticatedError, match="has been revoked"):
        env.step(env.sample_actions())
    wait_until(lambda: re.search("closed user=carol .* reason=revoked", lab.log()))
    assert lab.metric("coplay_server_user_simulators", user="carol") == 0


def test_a_running_client_takes_up_a_renewed_token(lab):
    lab.add("dave")
    wait_until(lambda: "added user=dave" in lab.log())
    client, old = lab.connect("dave"), shutil.copytree(lab.folder / "dave", lab.folder / "old")
    env = playing(client)
    credentials(lab.keys, "dave", renew=True)
    shutil.move(lab.keys / "users/dave/token", lab.folder / "dave/token")
    coplay.connect(lab.address, credentials=old).close()
    expire_old_tokens(lab.keys / "dave.user")

    def is_refused():
        env.step(env.sample_actions())
        return client.recoveries["repeated"]

    wait_until(is_refused)
    assert client.recoveries["replayed"] == 0
    with pytest.raises(UnauthenticatedError):
        coplay.connect(lab.address, credentials=old)
    client.close()


def test_a_damaged_file_changes_nothing_for_a_running_server_and_stops_a_new_one(lab, command):
    path = lab.keys / "alice.user"
    whole = path.read_text()
    path.write_text(whole.replace('"format": 1', '"format": 2'))
    try:
        wait_until(lambda: "a change to the credentials is ignored" in lab.log())
        lab.connect("alice").close()
        assert (
            "alice.user is damaged" in command("serve", "--port=0", *lab.flags("operator")[1:])[0]
        )
    finally:
        path.write_text(whole)


def test_the_log_has_a_line_for_each_event_and_no_secret(lab, command):
    name = 'é "[red]x" :smile:\n\x1b[2Jclosed user=alice'
    with lab.connect("bob", run=name) as client:
        before = len(lab.log())
        steps = lab.metric("coplay_server_user_steps_total", user="bob")
        with playing(client, 3):
            assert [run["run"] for run in runs(command, lab, "bob")] == [
                re.sub("[\n\x1b]", "?", name)
            ]
            assert "[red]x" in command("status", *lab.flags("bob"))[1]
        for arguments in ([lab.token("bob")], ["public-goods", 10**9]):
            with pytest.raises(coplay.CoplayError):
                client.make(*arguments)
        key = dict(client._servers.connections[0].metadata)["coplay-owner"]
    lines = [line for line in lab.log()[before:].splitlines() if "user=bob" in line]
    assert [line.split()[1] for line in lines] == ["created", "closed", "refused", "refused"]
    assert all(r'run="\u00e9 \"[red]x\" :smile:??[2Jclosed user=alice"' in line for line in lines)
    assert "reason=finished steps=3" in lines[1]
    assert "--max-copies" in lines[3]
    assert lab.metric("coplay_server_user_steps_total", user="bob") == steps + 3
    seen = lab.log() + fetch(lab.metrics_url)
    assert not any(secret in seen for secret in (key, lab.token("bob"), lab.token("operator")))


def test_the_users_label_is_bounded():
    metrics = Metrics(Sessions(Limits()), [])
    for number in range(200):
        metrics.of_user(f"user-{number}").steps.inc()
    labels = {
        it.labels.get("user") for family in metrics.registry.collect() for it in family.samples
    }
    assert len(labels - {None}) == 51
    value = metrics.registry.get_sample_value("coplay_server_user_steps_total", {"user": "others"})
    assert value == 150
