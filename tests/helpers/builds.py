"""Copies of the project whose C core is built another way: staged, broken on purpose, or sanitized.

`python -m tests.helpers.builds` runs the tests of the core under AddressSanitizer and UBSan.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

from tests.helpers.support import ROOT, succeed

COMPILER = os.environ.get("CC", "cc")
STAGED = ["-DSR_STAGED", "tests/faults/pause.c"]
SANITIZED = [
    "table",
    "replay",
    "formats/test_checkpoint.py",
    "faults/test_hostile.py",
    "rollout/test_weights.py",
]
# These are slow, and take no new path through the core.
SELECTION = (
    "not (128_writers or spawn or forkserver or test_scale or test_limiter"
    " or torch_helpers or ale_vector or real_pong)"
)


def build(directory, flags=(), edit=None):
    """Commands that run in `directory` import the copy. `edit` is (file, old text, new text)."""
    for part in ("shmreplay", "tests", "demos"):
        shutil.copytree(ROOT / part, directory / part, ignore=shutil.ignore_patterns("*.so"))
    for part in ("pyproject.toml", "LICENSE"):
        shutil.copy(ROOT / part, directory)
    if edit:
        path, old, new = directory / "shmreplay" / edit[0], *edit[1:]
        assert path.read_text().count(old) == 1, f"{old!r} is not once in {path.name}"
        path.write_text(path.read_text().replace(old, new))
    headers = ["-I", sysconfig.get_path("include"), "-I", np.get_include()]
    sources = sorted((directory / "shmreplay/csrc").rglob("*.c"))
    command = [COMPILER, "-std=gnu11", "-O1", "-shared", "-fPIC", *flags, *headers, *sources]
    succeed([*command, "-lm", "-o", "shmreplay/_core.so"], cwd=directory)
    return directory


def sanitize():
    flags = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    runtimes = [
        succeed([COMPILER, f"-print-file-name={name}"]).stdout.strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = os.environ | {
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",  # CPython never frees all
        "PYTHONMALLOC": "malloc",
    }
    tests = [f"tests/{name}" for name in SANITIZED]
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "pytest", "-q", "--capture=sys", "-k", SELECTION]
        cwd = build(Path(directory), flags)
        return subprocess.run(
            command + (sys.argv[1:] or tests), cwd=cwd, env=environment
        ).returncode


if __name__ == "__main__":
    sys.exit(sanitize())
