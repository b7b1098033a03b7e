"""Robot datasets: batches beside decoding on demand, cold reads, and the memory of a load."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import shmreplay as sr
from tests.helpers import lerobot

from .timing import Results

BATCH, CHUNK, EPISODE = 32, 16, 100
CAMERA = np.dtype((np.uint8, (96, 96, 3)))


@contextlib.contextmanager
def _on_a_disk() -> Iterator[Path]:
    """The usual temporary folder may be in memory."""
    Path("build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir="build") as folder:
        yield Path(folder).resolve()


def _scene(index: int) -> np.ndarray:
    """A square that moves over a textured background."""
    pixels = np.random.default_rng(0).integers(90, 160, (12, 12, 3), np.uint8)
    pixels = pixels.repeat(8, 0).repeat(8, 1)
    pixels[index % 80 :][:16, index * 3 % 80 :][:, :16] = 220, 40, 40
    return pixels


def _chunks(table: sr.Table, fields: list[str]) -> tuple[dict, dict]:
    rows = table.sample(BATCH, fields=fields)
    ahead = table.nearby(rows["ids"], range(CHUNK), repeat_edge=True)
    return rows, table.get(ahead, fields=["action"])


def _on_demand(root: Path, rows: int) -> Callable[[], object]:
    """As LeRobot does it, at its best: the videos stay open, and the actions are in an array."""
    import av

    videos = [av.open(path) for path in sorted(root.glob("videos/**/*.mp4"))]
    for video in videos:
        video.streams.video[0].thread_count = 1
    random, actions = np.random.default_rng(0), np.zeros((rows + CHUNK, 3), np.float32)
    converter = av.video.reformatter.VideoReformatter()

    def frame_of(row: int) -> np.ndarray:
        file, number = divmod(row, 3 * EPISODE)
        stream, second = videos[file].streams.video[0], number / lerobot.FPS
        videos[file].seek(int((second + 0.01) / stream.time_base), stream=stream)
        frame = next(f for f in videos[file].decode(stream) if f.time > second - 0.01)
        return converter.reformat(frame, format="rgb24").to_ndarray()

    def batch() -> object:
        chosen = random.integers(rows, size=BATCH)
        return np.stack(list(map(frame_of, chosen))), actions[chosen[:, None] + np.arange(CHUNK)]

    return batch


@contextlib.contextmanager
def _lerobot(python: str, folder: Path) -> Iterator[Callable[[], object]]:
    """It needs Python 3.12 and its own PyTorch. It records the same scenes for itself."""
    np.save(
        folder / "frames.npy",
        np.reshape([*map(_scene, range(10 * EPISODE))], (10, EPISODE, *CAMERA.shape)),
    )
    script = Path(__file__).with_name("with_lerobot.py")
    command = [
        python,
        "-P",
        script,
        folder / "theirs",
        folder / "frames.npy",
        str(BATCH),
        str(CHUNK),
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        command, text=True, env=os.environ | {"HF_HUB_OFFLINE": "1"}, **pipes
    ) as child:

        def batch() -> object:
            print(file=child.stdin, flush=True)
            return next(line for line in child.stdout if line == "done\n")

        yield batch


def _write(root: Path, episodes: int, **video) -> Path:
    return lerobot.write(root, "v3.0", [EPISODE] * episodes, [lerobot.VIDEO], _scene, **video)


def robot_batches(results: Results) -> None:
    """With LeRobot's own codec, and its key frame on every second frame."""
    os.environ["SVT_LOG"] = "1"
    episodes = 60 if results.effort >= 0.5 else 3
    with tempfile.TemporaryDirectory() as folder:
        root = _write(Path(folder), episodes, codec="libsvtav1", keyframes=2)
        start = time.perf_counter()
        with sr.offline.load_lerobot(root) as table:
            rate = len(table) / (time.perf_counter() - start)
            results.notes["Frames of 96 by 96 that load_lerobot loads each second"] = rate
            contenders = {
                "shmreplay": lambda: _chunks(table, ["observation.state", lerobot.VIDEO]),
                "av on demand": _on_demand(root, len(table)),
            }
            with contextlib.ExitStack() as closing:
                if python := os.environ.get("LEROBOT_PYTHON"):
                    contenders["LeRobot"] = closing.enter_context(_lerobot(python, root))
                results.race("32 frames with chunks of 16 actions", contenders)


def bytes_read_cold(path: Path, read: Callable[[sr.Table], object]) -> int:
    """What the disk delivers for `read`, once the table's file has been dropped from memory."""

    def so_far() -> int:
        return int(re.search(r"read_bytes: (\d+)", Path("/proc/self/io").read_text())[1])

    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    with sr.Table.attach(path.name, directory=path.parent) as table:
        before = so_far()
        read(table)
        return so_far() - before


def write_cameras(folder: Path, rows: int) -> Path:
    fields = {"left": CAMERA, "action": np.dtype((np.float32, 14)), "right": CAMERA}
    episode = {name: np.ones(EPISODE, kind) for name, kind in fields.items()}
    with sr.Table(rows, fields, name="cameras", directory=folder, keep=True) as table:
        writer = table.writer()
        for _ in range(rows // EPISODE):
            writer.add_batch(episode)
            writer.end_episode()
    return folder / "cameras"


def cold_reads(results: Results) -> None:
    with _on_a_disk() as folder:
        path = write_cameras(folder, results.size(20_000))
        read = bytes_read_cold(path, lambda table: table.sample(256))
        results.notes["Bytes read from a cold disk, over those of a batch"] = read / (
            256 * 2 * CAMERA.itemsize
        )
        read = bytes_read_cold(path, lambda table: _chunks(table, []))
        results.notes["Pages read from a cold disk, for each action beside cameras"] = read / (
            4096 * BATCH * CHUNK
        )


_LOAD = """
import re, sys, threading, time
import shmreplay as sr

def private():
    return int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024

def watch():
    global peak
    while True:
        peak = max(peak, private())
        time.sleep(0.002)

peak = 0
threading.Thread(target=watch, daemon=True).start()
getattr(sr.offline, sys.argv[1])(sys.argv[2], directory=sys.argv[3]).close()
print(peak)
"""


def _peak_mebibytes(loader: str, source: Path, folder: Path) -> float:
    """Of a process's own memory. The pages of the table's file are the system's to drop."""
    command = [sys.executable, "-c", _LOAD, loader, source, folder]
    return float(subprocess.run(command, check=True, capture_output=True, text=True).stdout)


def loading_memory(results: Results) -> None:
    from gymnasium.spaces import Box

    usual = results.size(1_000_000) // 1000
    for times in (1, 10) if results.effort >= 0.5 else (1,):
        with _on_a_disk() as folder:
            root = _write(folder / "robot", max(1, times * usual // 20))
            rows = max(1, times * usual // 20) * EPISODE
            peak = _peak_mebibytes("load_lerobot", root, folder)
            results.notes[f"MiB of memory to load {rows:,} frames of LeRobot"] = peak
            obs, ends = np.zeros((1000, 11), np.float32), np.arange(1000) == 999
            with sr.Recorder(folder / "run", Box(0, 1, (11,)), Box(0, 1, (3,))) as recorder:
                for _ in range(times * usual):
                    recorder.add_transitions(obs, obs[:, :3], obs[:, 0], obs + 0, ends, ends)
            peak = _peak_mebibytes("load_parquet", folder / "run", folder)
            results.notes[f"MiB of memory to load {1000 * times * usual:,} steps of Parquet"] = peak
