"""`make arm`: the core's tests on aarch64, under qemu-user. Arguments go to pytest.

It needs qemu-aarch64, aarch64-linux-gnu-gcc with its C library, and micromamba, which fetches a
Python. Emulation shows that the code runs there, not that its barriers suffice.
"""

import shutil
import sys

from tests.helpers.builds import copy, run_tests
from tests.helpers.support import ROOT, succeed

HOME = ROOT / "build/arm"
PYTHON, COPY = HOME / "python", HOME / "project"
PACKAGES = ["numpy", "gymnasium", "multiprocess", "pytest", "pytest-timeout"]
PACKAGES += ["hypothesis", "scipy", "lz4", "zlib-ng", "tqdm", "pyarrow"]
TABLE = ["table", "clear", "cursor", "groups", "update", "sampling", "priorities", "heap"]
TESTS = [f"table/test_{name}.py" for name in TABLE]
TESTS += [f"replay/test_{name}.py" for name in ("returns", "streams", "frames", "schema")]
TESTS += ["formats/test_formats.py", "rollout/test_weights.py"]
# Too slow under emulation; or they measure this process, and would measure the emulator.
SELECTION = "not (leak or past_4_gb or a_million)"


def fetch():
    slow = {"timeout": 1800}
    create = ["micromamba", "create", "-yq", "-p", PYTHON, "-c", "conda-forge"]
    succeed([*create, "--platform=linux-aarch64", "python=3.11"], **slow)
    platforms = [f"--platform=manylinux{name}_aarch64" for name in ("2014", "_2_27", "_2_28")]
    target = f"--target={PYTHON}/lib/python3.11/site-packages"
    command = [sys.executable, "-m", "pip", "install", "--only-binary=:all:"]
    succeed([*command, "--python-version=3.11", *platforms, target, *PACKAGES], **slow)
    # Child processes start through this script too, so the kernel needs no binfmt entry.
    emulator = 'qemu-aarch64 -L /usr/aarch64-linux-gnu -0 "$0"'
    script = PYTHON / "bin/emulated"
    script.write_text(f'#!/bin/sh\nexec {emulator} {PYTHON}/bin/python3.11 "$@"\n')
    script.chmod(0o755)


def build():
    shutil.rmtree(COPY, ignore_errors=True)
    sources = copy(COPY)
    headers = ["include/python3.11", "lib/python3.11/site-packages/numpy/_core/include"]
    flags = ["-std=gnu11", "-O3", "-shared", "-fPIC", *(f"-I{PYTHON / each}" for each in headers)]
    succeed(
        ["aarch64-linux-gnu-gcc", *flags, *sources, "-lm", "-o", COPY / "shmreplay/_core.so"],
        timeout=600,
    )


if __name__ == "__main__":
    if not (PYTHON / "bin/emulated").exists():
        fetch()
    build()
    environment = {"OPENBLAS_NUM_THREADS": "1"}  # an emulated fork can hang beside other threads
    arguments = ["--timeout=300", *sys.argv[1:]]
    sys.exit(run_tests(COPY, arguments, TESTS, SELECTION, environment, PYTHON / "bin/emulated"))
