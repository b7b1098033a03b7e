"""Checkpoints beside plain reads and writes of as many bytes."""

import collections
import os
import tempfile

import numpy as np

import shmreplay as sr

from . import workloads
from .peers import ShmReplay
from .timing import Results, seconds


def checkpoints(results: Results) -> None:
    buffer = ShmReplay(workloads.vector(results.size(8_200_000))).filled().buffer
    samples: dict[str, dict] = collections.defaultdict(lambda: collections.defaultdict(list))
    with tempfile.TemporaryDirectory() as directory:
        ours, plain = f"{directory}/checkpoint", f"{directory}/plain"
        buffer.save(ours)
        data = np.fromfile(ours, np.uint8)

        def write() -> None:
            with open(plain, "wb") as file:
                file.write(data)
                os.fsync(file.fileno())

        readers = {
            "shmreplay": (ours, sr.ReplayBuffer.load),
            "plain": (plain, lambda path: np.fromfile(path, np.uint8)),
        }
        for _ in results.repeats(5):
            samples["save 1 GB"]["shmreplay"].append(seconds(lambda: buffer.save(ours)) * 1e6)
            samples["save 1 GB"]["plain"].append(seconds(write) * 1e6)
            for name, (path, read) in readers.items():
                with open(path, "rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                for row in ("load 1 GB from disk", "load 1 GB from the page cache"):
                    samples[row][name].append(_time_reading(read, path) * 1e6)
    for row, times in samples.items():
        results.record(row, times)


def _time_reading(read, path: str) -> float:
    np.ones(
        2 * os.path.getsize(path), np.uint8
    )  # a virtual machine may have given its free memory away
    kept = []  # freeing the memory is no part of the time
    return seconds(lambda: kept.append(read(path)))
