"""The checkout, as it is installed, beside another commit. They take turns on one core.

`python -m benchmarks.against COMMIT` is the quick form. A commit's build is kept in build/commits.
"""

import argparse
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

from . import report, workloads
from .peers import ShmReplay
from .timing import Results, seconds

ROOT = Path(__file__).parent.parent
CALLS = ["add", "prioritized add", "add_step", "sample", "sample(1)", "3-step sample", "sequences"]
CALLS += ["prioritized sample + update", "pixel add", "pixel sample"]


def _built(commit: str) -> Path:
    """A directory from which that commit's shmreplay and these benchmarks can be imported."""
    run = partial(subprocess.run, check=True, stdout=subprocess.PIPE, text=True)
    name = run(["git", "rev-parse", f"{commit}^{{commit}}"], cwd=ROOT).stdout.strip()
    if not (site := ROOT / "build/commits" / f"{name}-{sys.implementation.cache_tag}").exists():
        with tempfile.TemporaryDirectory() as source:
            run(["git", "clone", "--quiet", ROOT, source])
            run(["git", "checkout", "--quiet", name], cwd=source)
            pip = [sys.executable, "-m", "pip"]
            run([*pip, "install", "-q", "--no-deps", "--target", site, source])
    shutil.copytree(ROOT / "benchmarks", site / "benchmarks", dirs_exist_ok=True)
    return site


def against(results: Results, commit: str) -> None:
    builds = {"checkout": ROOT, commit: _built(commit)}
    samples = {call: {label: [] for label in builds} for call in CALLS}
    for _ in results.repeats(5):  # new processes, since each has its own luck with memory
        with contextlib.ExitStack() as running:
            timers = {label: running.enter_context(_start(site)) for label, site in builds.items()}
            for timer in timers.values():
                timer.stdout.readline()  # once it has filled its buffers
            for call in CALLS:
                for label, timer in list(timers.items()) * 15:
                    print(call, file=timer.stdin, flush=True)
                    samples[call][label].append(float(timer.stdout.readline()))
    for call, times in samples.items():
        results.record(f"{call}, by commit", times)


def _start(directory: Path) -> subprocess.Popen:
    command = [sys.executable, "-m", "benchmarks.against", "--serve"]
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
    writer = lanes.buffer.vector_writer(gym.vector.SyncVectorEnv([lambda: env] * 50))
    steps = workloads.vector_steps(50)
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
    print(flush=True)
    for line in sys.stdin:
        run, operations = calls[CALLS.index(line.strip())]
        count = max(1, int(0.01 / seconds(run)))
        print(seconds(run, count) / count / operations * 1e6, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("commit", nargs="?", default="HEAD")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    if (args := parser.parse_args()).serve:
        _serve()
    else:
        against(measured := Results(0.6), args.commit)
        print(report.verdicts(measured))
