"""`make soak`: memory and descriptors over a long run, and how soon Ctrl-C works."""

import argparse
import contextlib
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

import shmreplay as sr
from tests.helpers.support import Children
from tests.table.test_limiter import WAITS, start_waiting


def usage(pid):
    """Resident MiB, and open descriptors."""
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGESIZE") / 2**20, len(os.listdir(f"/proc/{pid}/fd"))


def make_env():
    return gym.wrappers.FrameStackObservation(gym.make("CartPole-v1"), 4)


def soak(seconds):
    def make_policy(worker):
        return lambda obs: weights.pull() and worker.action_space.sample()

    with (
        tempfile.TemporaryDirectory() as directory,
        sr.ReplayBuffer.from_env(
            make_env(), 20_000, alpha=0.6, frame_stack=4, limiter=sr.RateLimiter(50, min_size=500)
        ) as buffer,
        sr.SharedWeights({"w": np.zeros(10_000)}) as weights,
        sr.RolloutPool(buffer, make_env, make_policy, workers=2) as pool,
    ):
        start, readings = time.monotonic(), []
        for tenth in range(1, 11):
            while time.monotonic() < start + seconds * tenth / 10:
                with (
                    sr.ReplayBuffer.attach(buffer.name) as handle,
                    handle.writer(timeout=0) as writer,
                ):
                    for batch in handle.batches(
                        2048, sample_parallelism=2, n_step=3, gamma=0.9, count=9
                    ):
                        handle.update_priorities(batch["ids"], batch["reward"])
                    handle.sample_sequences(32, 20), handle.cursor().read(), pool.episodes()
                    with contextlib.suppress(TimeoutError):  # this thread must not wait for itself
                        writer.add_episode(handle.sample_episodes(1)[0])
                    weights.publish({"w": np.full(10_000, tenth)})
            buffer.save(f"{directory}/file")
            sr.ReplayBuffer.load(f"{directory}/file").close()
            readings.append([usage(pid) for pid in (os.getpid(), *pool.pids)])
            print(
                f"{time.monotonic() - start:5.0f} s",
                *(f"{m:7.1f} MiB {fds:3} fds" for m, fds in readings[-1]),
            )
        print(f"{buffer.stats()['added']:,} rows added, {buffer.stats()['sampled']:,} sampled")
    memory, descriptors = (np.array(readings[-1]) - readings[2]).max(0)
    return memory < 5 and descriptors <= 0


def ctrl_c():
    slowest = 0
    with Children() as children:
        for wait in WAITS:
            child = start_waiting(children, wait)
            time.sleep(0.5)  # until its naps are at their longest
            start = time.monotonic()
            child.send_signal(signal.SIGINT)
            assert child.stdout.readline() == "interrupted\n"
            slowest = max(slowest, time.monotonic() - start)
    print(f"Ctrl-C ended each of {len(WAITS)} kinds of wait within {slowest * 1000:.0f} ms")
    return slowest < 0.2


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    sys.exit(not all([soak(parser.parse_args().seconds), ctrl_c()]))
