"""How often writers take cache lines from each other, which decides how they scale to many cores.

It is counted, not timed, so the figures are the same on any machine. sharing.c has the model.
"""

import ctypes
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

from shmreplay import _core

from . import options
from .timing import Results

ROOT = Path(__file__).parent.parent
CAPACITY = 2**18


def build(directory: Path) -> None:
    """A copy of the package whose core reports every access to sharing.c."""
    for part in ("shmreplay", "benchmarks"):
        shutil.copytree(ROOT / part, directory / part, ignore=shutil.ignore_patterns("*.so"))
    compiler = ["gcc", "-std=gnu11", "-O1", "-fPIC", "-U_FORTIFY_SOURCE", "-fno-builtin-memcpy"]
    headers = ["-I", sysconfig.get_path("include"), "-I", np.get_include()]
    reporting = ["-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0", "-Wno-tsan"]
    sources = sorted(directory.glob("shmreplay/csrc/*/*.c"))
    one_object = ["-DSR_PORTABLE", "-r", "-nostdlib", *sources, "-o", "core.o"]
    subprocess.run([*compiler, *headers, *reporting, *one_object], cwd=directory, check=True)
    library = ["-shared", "-Wl,--wrap=memcpy", "core.o", "benchmarks/sharing.c", "-lm"]
    subprocess.run([*compiler, *library, "-o", "shmreplay/_core.so"], cwd=directory, check=True)


def count(directory: Path, writers: int, names: list[str]) -> list[dict]:
    """For each of those options, with the core that has been built in `directory`."""
    command = [sys.executable, "-m", "benchmarks.sharing", str(writers), *names]
    return json.loads(subprocess.check_output(command, cwd=directory))


def shared_lines(results: Results) -> None:
    with tempfile.TemporaryDirectory() as directory:
        build(Path(directory))
        for writers in (2, 16, 64) if results.effort >= 0.5 else (2,):
            results.sharing += count(Path(directory), writers, list(options.OPTIONS))
    results.sharing.sort(key=lambda counts: list(options.OPTIONS).index(counts["option"]))


def _count_here(option: str, writers: int) -> dict:
    """The writers go round the ring once, and then a quarter of a lap is counted.

    So a line that was last touched half a lap ago is taken to have left every cache.
    """
    model, rows = ctypes.CDLL(_core.__file__), CAPACITY // 4 // writers

    def write(number: int) -> None:
        model.join(number)
        try:
            add_rows = options.adding(table, rows)
            for _ in range(4):
                add_rows()
            if number == 0:
                model.forget()
            add_rows()
        finally:
            model.leave()

    with options.full_table(option, CAPACITY) as table:
        memory = np.frombuffer(table._store.segment.mapping, np.uint8)
        model.watch(ctypes.c_size_t(memory.ctypes.data), ctypes.c_size_t(memory.size), writers)
        fork = multiprocessing.get_context("fork")
        processes = [fork.Process(target=write, args=(number,)) for number in range(writers)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
            assert process.exitcode == 0
    model.report(counts := (ctypes.c_uint64 * 3)())
    writes, busiest, reads = (total / (rows * writers) for total in counts)
    per_row = {"writes": writes, "busiest": busiest, "reads": reads}
    return {"option": option, "writers": writers} | per_row


if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # turns pass fastest on one core
    print(json.dumps([_count_here(option, int(sys.argv[1])) for option in sys.argv[2:]]))
