"""Copies of the project whose C core is built another way: staged, broken on purpose, or sanitized.

`python -m tests.helpers.builds` runs the tests of the core under AddressSanitizer and UBSan.
It takes `--quick`, and pytest's arguments.
"""

import functools
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

from tests.helpers.support import ROOT, succeed

COMPILER = os.environ.get("CC", "cc")
OBJECTS = tempfile.TemporaryDirectory()
STAGED = ("-DSR_STAGED",)
SANITIZED = [
    "table",
    "replay",
    "formats/test_checkpoint.py",
    "faults/test_hostile.py",
    "rollout/test_weights.py",
]
# What `.ci/run` has time for: damaged segments, and a file for each part of the core.
QUICK = ["faults/test_hostile.py", "replay/test_varying.py", "replay/test_vector.py"]
QUICK += [f"table/test_{name}.py" for name in ("table", "priorities", "mixture", "groups", "heap")]
# These are slow, and take no new path through the core. EnvPool has faults of its own.
SELECTION = (
    "not (128_writers or spawn or forkserver or test_scale or test_limiter"
    " or torch_helpers or ale_vector or real_pong or envpool or short_fuzzing)"
)


def compile_to(target, source, flags):
    headers = ["-I", sysconfig.get_path("include"), "-I", np.get_include()]
    succeed([COMPILER, "-std=gnu11", "-O1", "-fPIC", *flags, *headers, "-c", source, "-o", target])
    return target


@functools.cache
def unedited(source, flags):
    """Compiled once in each process. The sources' names are not unique, but their paths are."""
    return compile_to(f"{OBJECTS.name}/{abs(hash((source, flags)))}.o", ROOT / source, flags)


def includes(source, header):
    names = re.findall(r'#include "(.*)"', source.read_text())
    return source == header or any(includes((source.parent / n).resolve(), header) for n in names)


def build(directory, flags=(), edit=None):
    """Commands that run in `directory` import the copy. `edit` is (file, old text, new text)."""
    for part in ("shmreplay", "tests", "demos", "docs"):
        shutil.copytree(ROOT / part, directory / part, ignore=shutil.ignore_patterns("*.so"))
    for part in ("pyproject.toml", "LICENSE"):
        shutil.copy(ROOT / part, directory)
    edited = edit and (directory / "shmreplay" / edit[0]).resolve()
    if edit:
        assert edited.read_text().count(edit[1]) == 1, f"{edit[1]!r} is not once in {edited.name}"
        edited.write_text(edited.read_text().replace(*edit[1:]))
    sources = sorted(directory.resolve().glob("shmreplay/csrc/*/*.c"))
    objects = [
        compile_to(source.with_suffix(".o"), source, flags)
        if includes(source, edited)
        else unedited(source.relative_to(directory.resolve()), flags)
        for source in sources
    ]
    objects += [unedited("tests/faults/pause.c", flags)] * (flags == STAGED)
    succeed([COMPILER, "-shared", *flags, *objects, "-lm", "-o", directory / "shmreplay/_core.so"])
    return directory


def sanitize():
    # Also the only build on x86-64 that takes the paths for processors without AVX2.
    flags = ("-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-DSR_PORTABLE")
    runtimes = [
        succeed([COMPILER, f"-print-file-name={name}"]).stdout.strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = os.environ | {
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",  # CPython never frees all
        "PYTHONMALLOC": "malloc",
    }
    arguments = [argument for argument in sys.argv[1:] if argument != "--quick"]
    if not any(argument.startswith("tests") for argument in arguments):
        arguments += [f"tests/{name}" for name in (QUICK if "--quick" in sys.argv else SANITIZED)]
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "pytest", "-q", "--capture=sys", "-k", SELECTION]
        cwd = build(Path(directory), flags)
        return subprocess.run(command + arguments, cwd=cwd, env=environment).returncode


if __name__ == "__main__":
    sys.exit(sanitize())
