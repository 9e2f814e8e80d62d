"""A game that is a program plays as any hosted game does, and each of its faults is named."""

import base64
import io
import re
import shlex
import shutil
import sys

import numpy as np
import psutil
import pytest
from PIL import Image

import coplay
from coplay.errors import CoplayError, InvalidArgumentError, NotFoundError, ServerError
from coplay_server.envs.hosted.code import Code, Source
from coplay_server.envs.hosted.programs.program_game import ProgramGames
from coplay_server.envs.workers import WorkerError
from support import ROOT, Server, assert_same_step, is_running, wait_until

SCRIPT = ROOT / "tests/scripted_program.py"
COMMAND = shlex.join([sys.executable, "-I", "-S", str(SCRIPT)])


@pytest.fixture(scope="module")
def scripted():
    with coplay.connect(program={"scripted": COMMAND}) as client:
        yield client


@pytest.fixture
def play(monkeypatch):
    """Sends each kind of message to the real program, from this process in place of a worker."""
    monkeypatch.setattr("coplay_server.envs.hosted.progress.report_progress", lambda: None)
    started = []

    def play(on, do, seconds=60, **options):
        started.append(games := ProgramGames(COMMAND, seconds))
        game = games(on=on, do=do, **options)
        game.reset(seed=1)
        game.step({"steady": np.array([0, 1]), "early": 1})
        game.load(game.save())
        return game.render()

    before = set(psutil.Process().children())
    yield play
    for child in set(psutil.Process().children()) - before:
        child.kill()
    for games in started:
        games.close()


@pytest.mark.slow
def test_agents_come_and_go_and_a_snapshot_gives_the_same_future(scripted):
    with scripted.make("scripted", 3, seed=7, fields=["state", "action_mask", "final"]) as env:
        first = env.reset()
        assert env.spec.description == "A program, hosted."
        assert first.observation[0].tolist() == [[0, 7], [0, 7], [0, 0]]
        assert first.action_mask[0, :2].tolist() == [[0, 1, 0, 0, 1, 0], [0, 1, 0, 0, 0, 0]]
        played = [first, env.step(env.sample_actions())]
        saved, moves = env.snapshot(), []
        for _ in range(5):
            moves.append(env.sample_actions())
            played.append(env.step(moves[-1]))
        assert [step.alive[0].tolist() for step in played[:3]] == [[1, 1, 0], [1, 0, 0], [1, 0, 1]]
        assert played[1].reward[0].tolist() == [1, 2, 0]
        assert [step.truncated[0] for step in played] == [0, 0, 0, 0, 1, 0, 0]
        assert played[4].final_state[0] == 4
        assert played[1].info["steps"][0] == 1
        assert len(set(played[4].observation[:, 0, 1])) == 3
        assert env.render(2, size=0)[0, [0, -1]].tolist() == [[255, 0, 0], [0, 0, 255]]
    with scripted.make("scripted", 3, seed=8) as other:
        other.restore(saved)
        for move, step in zip(moves, played[2:], strict=True):
            assert_same_step(other.step(move), step)


@pytest.mark.parametrize(
    ("on", "do", "said"),
    [
        ("describe", "print('Loading')", "printed 'Loading', which is no JSON object. Standard"),
        ("describe", "reply['agent'] = 1", "unknown reply key 'agent': did you mean 'agents'?"),
        ("describe", "reply['agents'][0]['action'] = 0", "'agents.0.action' is 0"),
        ("describe", "reply['agents'][0]['observation'] = {'shap': [2]}", "did you mean"),
        ("describe", "reply['agents'][2]['action']['low'] = 2", "no number of float32 is from 2"),
        ("describe", "reply['agents'][0]['observation'] = {'shape': [9999] * 3}", "has over"),
        ("describe", "reply['agents'] *= 2", "has the name 'steady' twice"),
        ("describe", "reply['opposing_teams'] = {'red': ['x']}", "'x', which is not in agents"),
        ("describe", "reply = {'error': 'size is too small'}", "says: size is too small"),
        ("reset", "reply['observations'].pop()", "observations has 2 entries, but needs 3"),
        ("reset", "reply['observations'][1] = [1]", "'early' has shape [1], but needs [2]"),
        ("reset", "reply['observations'][1] = [1, None]", "only numbers, but has null"),
        ("reset", "reply['observations'][1] = [1, 1e39]", "has 1e+39, but should be finite"),
        ("reset", "reply['observations'][2] = [1, 256]", "has 256, but should have whole numbers"),
        ("reset", "reply['observations'] = [None] * 3", "no agent is there"),
        ("reset", "reply['masks'][1] = [1]", "the mask of 'early' is [1], but needs 2 flags"),
        ("reset", "del reply['state']", "'state' is required"),
        ("reset", "print(json.dumps(reply, indent=1))", "A reply must be on one line"),
        ("reset", "end = '\\nready\\n'", "printed 'ready' after its reply to 'reset'"),
        ("reset", "sys.stdout.buffer.write(b'\\xff\\n')", "which is not UTF-8"),
        ("step", "del reply['terminated']", "the reply key 'terminated' is required"),
        ("step", "reply['rewards'] = [1]", "rewards has 1 entries, but needs 3"),
        ("step", "reply['rewards'][0] = float('nan')", "'rewards.0' is nan"),
        ("step", "reply['observations'][0] = None", "'steady' is null, but it has not terminated"),
        ("step", "while True: print('x' * 99999, end='')", "over 16 MiB without ending the line"),
        ("step", "sys.exit(3)", "the program ended with status 3"),
        ("step", "import os; os.kill(os.getpid(), 9)", "was ended by the signal 9"),
        ("save", "reply = {}", "the reply key 'saved' is required"),
        ("load", "reply = {'error': 'no such game'}", "says: no such game"),
        ("render", "reply['pixels'] = [[1, 2]]", "needs [rows, columns, 3]"),
        ("render", "reply = {'image': 'AAAA'}", "no PNG or JPEG in base64"),
    ],
)
def test_a_fault_names_the_message_and_the_cause(play, on, do, said):
    with pytest.raises(WorkerError, match=f"the message '{on}' failed: .*{re.escape(said)}"):
        play(on, do)


def test_lines_may_be_printed_as_on_windows_and_logs_may_be_long(play, capfd):
    do = "start, end = '\\r\\n\\ufeff', '\\r\\n\\r\\n'; print('log ' * 50_000, file=sys.stderr)"
    assert play("describe", do, padding="x" * 200_000).shape == (128, 256, 3)
    assert capfd.readouterr().err.count("log") >= 30_000


def test_a_frame_may_be_a_png(play):
    Image.new("RGB", (3, 2), "red").save(file := io.BytesIO(), "PNG")
    png = base64.b64encode(file.getvalue()).decode()
    assert (play("render", f"reply = {{'image': '{png}'}}") == [255, 0, 0]).all()


@pytest.mark.slow
def test_a_crash_reaches_the_client_with_the_programs_last_words(scripted):
    with pytest.raises(InvalidArgumentError, match=r"(?s)ZeroDivisionError.*'describe' failed"):
        scripted.describe("scripted", on="describe", do="1 / 0")


@pytest.mark.slow
def test_a_hang_is_named_and_leaves_no_process(tmp_path):
    """Only a worker's second copy hangs, so that the game can be described."""
    script = tmp_path / "a game.py"
    hang = "if message.get('copy'): __import__('time').sleep(999)"
    script.write_text(SCRIPT.read_text().replace("    print(start", f"    {hang}\n    print(start"))
    command = shlex.join([sys.executable, "-I", "-S", str(script)])
    with (
        Server(f"--program=slow={command}", "--hosted-seconds=2", "--client-share=1") as server,
        coplay.connect(server.address) as client,
    ):
        with pytest.raises(ServerError, match=r"'reset' failed: .* not answer within 2 seconds"):
            client.make("slow", 8).reset()
        family = psutil.Process(server.process.pid).children(recursive=True)
        wait_until(lambda: not any(is_running(each.pid) for each in family))
        script.write_text("print('edited')")
        with pytest.raises(CoplayError, match="has changed since the server started"):
            client.make("slow").reset()


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("no-such-program x", "there is no program 'no-such-program' to start: install it"),
        ("game.py", "write ./game.py or name its interpreter"),
        ("./game.py", "make that file executable"),
        ("cat 'game.py", "No closing quotation"),
        ("cat game.py > log", "has '>', but is started without a shell"),
    ],
)
def test_a_command_that_cannot_start_is_refused(command, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(SCRIPT, "game.py")
    with pytest.raises((InvalidArgumentError, NotFoundError), match=re.escape(said)):
        Code.find(Source(command, "program"))


def test_the_digest_follows_the_files_and_arguments_but_not_their_paths(tmp_path):
    def digest(*words):
        return Code.find(Source(shlex.join(["cat", *map(str, words)]), "program")).digest

    moved = shutil.copy(SCRIPT, tmp_path)
    assert digest(SCRIPT) == digest(moved) != digest(moved, "--hard")
    (tmp_path / SCRIPT.name).write_text("edited")
    assert digest(SCRIPT) != digest(moved)
