import json
import os
import signal
import sys
from pathlib import Path

import pytest

import shmreplay as sr
from shmreplay.cli import main
from tests.helpers import rows, tokens
from tests.helpers.support import (
    assert_same,
    contents,
    file_bytes,
    is_running,
    need_posix,
    program,
    succeed,
    until,
)


@pytest.fixture
def shmreplay(capsys, tmp_path):
    def shmreplay(*arguments, code=0):
        assert main([*map(str, arguments), "--directory", str(tmp_path)]) == code
        return "".join(capsys.readouterr())

    return shmreplay


def kill_the_tree(children, name, directory):
    """Returns a function that kills a creator and its janitor at once."""
    code = """
    buffer = sr.ReplayBuffer(8, rows.OBS, rows.ACTION, name=sys.argv[1], directory=sys.argv[2])
    input("ready\\n")
    """
    creator = children.launch(program(code, name, directory), start_new_session=True)
    creator.stdout.readline()
    janitor = int(Path(f"/proc/{creator.pid}/task/{creator.pid}/children").read_text())

    def kill():
        os.killpg(janitor, signal.SIGKILL)
        until(lambda: not is_running(janitor))
        creator.kill()
        creator.wait()

    return kill


def test_ls_and_clean_touch_orphans_only(make, children, shmreplay, tmp_path):
    need_posix("a janitor process")
    assert shmreplay("ls") == "no segments\n"
    make(name="live", directory=tmp_path)
    make(name="kept", directory=tmp_path, keep=True).close()
    (tmp_path / "foreign").write_bytes(bytes(999))
    kill_the_tree(children, "orphan", tmp_path)()
    kill = kill_the_tree(children, "used", tmp_path)
    with sr.ReplayBuffer.attach("used", directory=tmp_path, readonly=True):
        kill()
        states = {
            line.split()[0]: line.split("  ")[-1].strip()
            for line in shmreplay("ls").splitlines()[1:]
        }
        assert states == {
            "kept": "kept",
            "live": "live",
            "orphan": "orphan",
            "used": "in use, owner gone",
        }
        assert "would remove" in shmreplay("clean", "--dry-run") and len(os.listdir(tmp_path)) == 5
        assert "removed" in shmreplay("clean")
        assert sorted(os.listdir(tmp_path)) == ["foreign", "kept", "live", "used"]


def test_inspect_and_save_change_nothing(make, shmreplay, tmp_path):
    buffer = rows.fill(make(name="it", directory=tmp_path, alpha=0.5), 70)
    before = file_bytes(tmp_path / "it")
    facts = json.loads(shmreplay("inspect", "it", "--json"))
    assert (facts["size"], facts["added"], facts["alpha"]) == (64, 70, 0.5)
    assert facts["fields"][0] == {"path": "obs", "dtype": "int64", "shape": [4, 6]}
    assert "(4, 6)" in shmreplay("inspect", "it")
    shmreplay("save", "it", tmp_path / "file")
    assert "own segment" in shmreplay("save", "it", tmp_path / "it", code=1)
    shmreplay("top", "it", "--count", 1, "--interval", 0)
    assert_same(contents(sr.ReplayBuffer.load(tmp_path / "file")), contents(buffer))
    assert file_bytes(tmp_path / "it") == before
    assert "there is no segment" in shmreplay("inspect", "absent", code=1)


def test_top_shows_who_waits_and_who_died(make, children, shmreplay, tmp_path):
    buffer = make(name="it", directory=tmp_path, limiter=sr.RateLimiter(2, tolerance=0))
    rows.fill(buffer, 32).sample(16)
    writers = [children.start(rows.fill, buffer, 1) for _ in range(2)]
    until(
        lambda: (
            buffer.stats()["writers"] == 2
            and all(s["waiting_for"] for s in buffer.stats()["slots"][:2])
        )
    )
    children.kill(writers[0])
    screen = shmreplay("top", "it", "--count", 1, "--interval", 0.01)
    for part in ("32 of 64 rows (50%)", "0.5 overall", "dead slots 1"):
        assert part in screen
    states = {
        int(line.split()[0]): line.split(None, 4)[4] for line in screen.strip().splitlines()[6:]
    }
    assert states == {
        writers[0].pid: "DEAD",
        writers[1].pid: "waiting for learners",
        os.getpid(): "idle",
    }


def test_the_module_runs():
    assert (
        succeed([sys.executable, "-m", "shmreplay", "--version"]).stdout.strip() == sr.__version__
    )


def test_inspect_and_top_show_the_heap(varying, shmreplay, tmp_path):
    name = tokens.fill(varying(999, heap_bytes=8192, directory=tmp_path), 200).name
    assert "of 8.0 KiB heap" in (screen := shmreplay("top", name, "--interval", 0, "--count", 1))
    assert "limited by heap" in screen
    facts = {
        line.split()[0]: line.split()[1:]
        for line in shmreplay("inspect", name).splitlines()
        if line
    }
    assert (facts["limited_by"], facts["tokens"]) == (["heap"], ["int32", "(None,)"])


def test_weights_are_not_inspected_as_a_buffer(shmreplay, tmp_path):
    with sr.SharedWeights({"w": [1.0]}, directory=tmp_path) as weights:
        assert "holds weights" in shmreplay("inspect", weights.name, code=1)


def test_a_checkpoint_is_not_taken_for_a_segment_that_has_gone(shmreplay, tmp_path, monkeypatch):
    (tmp_path / "run").mkdir()
    monkeypatch.chdir(tmp_path / "run")
    Path("replay.ckpt").touch()
    assert "ReplayBuffer.load" in shmreplay("inspect", "replay.ckpt", code=1)
