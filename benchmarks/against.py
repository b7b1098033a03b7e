"""The checkout beside another commit. Each is built afresh, and they take turns on one core."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np

from . import workloads
from .peers import ShmReplay
from .timing import Results, seconds

ROOT = Path(__file__).parent.parent
CALLS = ["add", "prioritized add", "add_step", "sample", "sample(1)", "3-step sample", "sequences"]
CALLS += ["prioritized sample + update", "pixel add", "pixel sample"]


def against(results: Results, commit: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        builds = {"checkout": Path(name, "checkout"), commit: Path(name, "other")}
        shutil.copytree(
            ROOT, builds["checkout"], ignore=shutil.ignore_patterns(".*", "*.so", "build")
        )
        subprocess.run(["git", "clone", "--quiet", ROOT, builds[commit]], check=True)
        subprocess.run(["git", "checkout", "--quiet", commit], cwd=builds[commit], check=True)
        for source in builds.values():
            install = [
                "pip",
                "install",
                "--quiet",
                "--no-deps",
                "--target",
                f"{source}-site",
                source,
            ]
            subprocess.run([sys.executable, "-m", *install], check=True)
            shutil.copytree(ROOT / "benchmarks", f"{source}-site/benchmarks")
        samples = {call: {label: [] for label in builds} for call in CALLS}
        for _ in results.repeats(5):  # new processes, since each has its own luck with memory
            with contextlib.ExitStack() as running:
                timers = {
                    label: running.enter_context(_start(f"{source}-site"))
                    for label, source in builds.items()
                }
                for call in CALLS:
                    for label, timer in list(timers.items()) * 15:
                        print(call, file=timer.stdin, flush=True)
                        samples[call][label].append(float(timer.stdout.readline()))
    for call, times in samples.items():
        results.record(f"{call}, by commit", times)


def _start(directory: str) -> subprocess.Popen:
    command = [sys.executable, "-m", "benchmarks.against"]
    return subprocess.Popen(
        command, cwd=directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def _serve() -> None:
    """Times each call that is named on a line, in microseconds, with the shmreplay beside it."""
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    vector, pixels = workloads.vector(1_000_000), workloads.pixels(20_000)
    plain, weighted = ShmReplay(vector).filled(), ShmReplay(vector, alpha=0.6).filled()
    stacked, errors = ShmReplay(pixels, frame_stack=4).filled(), np.linspace(0.1, 1, 256)
    env = gym.Env()
    env.observation_space, env.action_space = vector.observation_space, vector.action_space
    lanes = ShmReplay(vector).filled()
    writer = lanes.buffer.vector_writer(gym.vector.SyncVectorEnv([lambda: env] * 64))
    steps = workloads.vector_steps(64)
    calls = [
        (partial(plain.add_steps, vector.steps), len(vector.steps)),
        (partial(weighted.add_steps, vector.steps), len(vector.steps)),
        (lambda: all(writer.add_step(*step, {}) is not False for step in steps), len(steps)),
        (plain.sample, 1),
        (partial(plain.buffer.sample, 1), 1),
        (partial(plain.buffer.sample, 256, n_step=3, gamma=0.99), 1),
        (partial(plain.buffer.sample_sequences, 64, 80), 1),
        (partial(weighted.sample_and_update, errors), 1),
        (partial(stacked.add_steps, pixels.steps), len(pixels.steps)),
        (stacked.sample, 1),
    ]
    for line in sys.stdin:
        run, operations = calls[CALLS.index(line.strip())]
        count = max(1, int(0.01 / seconds(run)))
        print(seconds(run, count) / count / operations * 1e6, flush=True)


if __name__ == "__main__":
    _serve()
