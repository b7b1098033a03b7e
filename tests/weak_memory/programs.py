"""Builds each scenario into a program, with the real core or with a weakened copy of it."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.helpers.builds import includes
from tests.helpers.support import ROOT, run, succeed

HERE = Path(__file__).parent
CORE = ROOT / "shmreplay/csrc"
SCENARIOS = sorted(path.stem for path in HERE.glob("scenarios/*.c"))
SCRATCH = tempfile.TemporaryDirectory()
MUTATION_SCHEDULES = 100_000  # at most: a run ends at its first failure
MISSING = "needs g++ and Relacy: apt-get install g++ relacy-dev"

# Without optimization, every access in the source reaches the model, and in the source's order.
C_FLAGS = [
    *("-std=gnu11", "-O0", "-fwrapv", "-DSR_STAGED", "-DSR_PORTABLE", "-DSR_LOG_ENTRIES=2"),
    *("-Werror=implicit-function-declaration", "-I", HERE / "model", "-include", "model.h"),
    *("-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0"),
]
# Relacy is older than today's C++, and jumps between stacks, which fortified builds forbid.
CPP_FLAGS = ["-std=c++11", "-O2", "-w", "-fpermissive", "-fno-access-control", "-U_FORTIFY_SOURCE"]


def is_installed():
    if not shutil.which("g++"):
        return False
    probe = run(["g++", "-E", "-x", "c++", "-"], input="#include <relacy/defs.hpp>")
    return probe.returncode == 0


def new_path():
    return Path(tempfile.mkdtemp(dir=SCRATCH.name)) / "built"


@functools.cache
def adapter():
    target = new_path()
    succeed(["g++", *CPP_FLAGS, "-c", HERE / "model/adapter.cpp", "-o", target])
    return target


@functools.cache
def compiled(source, core):
    target = new_path()
    succeed(["gcc", *C_FLAGS, "-I", core, "-c", source, "-o", target])
    return target


def weakened_core(edits):
    """A copy of the core. Each edit is (a file in csrc/table, old text, new text)."""
    core = new_path().resolve()
    for folder in ("table", "channel", "os"):
        shutil.copytree(CORE / folder, core / folder)
    for name, old, new in edits:
        path = core / "table" / name
        assert path.read_text().count(old) == 1, f"{old!r} is not once in {name}"
        path.write_text(path.read_text().replace(old, new))
    return core


def core_objects(core, edits):
    """Only the files that the edits reach are compiled again."""
    edited = [(core / "table" / name).resolve() for name, _, _ in edits]
    for source in sorted([*core.glob("table/*.c"), *core.glob("channel/*.c")]):
        if any(includes(source, path) for path in edited):
            yield compiled(source, core)
        else:
            yield compiled(CORE / source.relative_to(core), CORE)


def build(scenario, edits=()):
    core = weakened_core(edits) if edits else CORE
    headers = core if any(name.endswith(".h") for name, _, _ in edits) else CORE
    paths = "model/rows.c", "model/futex.c", f"scenarios/{scenario}.c"
    ours = [compiled(HERE / path, headers) for path in paths]
    program = new_path()
    succeed(["g++", adapter(), *ours, *core_objects(core, edits), "-o", program])
    return program


def explore(scenario, schedules, edits=(), symptom=None):
    """Runs until a schedule fails: with that symptom, if one is given.

    Returns the verdict, such as "passed 10 schedules" or "schedule 7: a unit is torn", and the
    history of the schedule that failed.
    """
    command = [build(scenario, edits), str(schedules), *([symptom] if symptom else [])]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode in (0, 1), f"{scenario} ended with {done.returncode}: {done.stdout}"
    history, _, verdict = done.stdout.rstrip().rpartition("\n")
    return verdict, history
