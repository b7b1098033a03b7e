"""`make matrix`: every way to install, old and new versions, outside the checkout.

It installs the last commit. NumPy 1.26 has no build for Python 3.13.
"""

import itertools
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.helpers.support import ROOT, succeed

OLD_NUMPY, OLD_GYMNASIUM = "numpy==1.26.*", "gymnasium==1.2.2"
VERSIONS = [
    ("3.10", *pair)
    for pair in itertools.product([OLD_NUMPY, "numpy>=2"], [OLD_GYMNASIUM, "gymnasium"])
]
VERSIONS += [("3.13", "numpy>=2", gymnasium) for gymnasium in (OLD_GYMNASIUM, "gymnasium")]
CORE_TESTS = [
    "replay/test_schema",
    "table/test_sampling",
    "table/test_table",
    "replay/test_vector",
    "integrations/test_wrappers",
    "shm/test_lifetime",
    "formats/test_checkpoint",
    "rollout/test_pool",
    "replay/test_episode",
]


def install_and_run(python, form, requirements, tests=()):
    with tempfile.TemporaryDirectory() as name:
        scratch, options = Path(name), {"cwd": name, "timeout": 900}
        succeed([python, "-m", "venv", "venv"], **options)
        inside = scratch / "venv/bin/python"
        succeed(["git", "clone", "--quiet", ROOT, "source"], **options)
        target = f"git+file://{scratch}/source"
        if form != "git":
            succeed(
                [sys.executable, "-m", "build", "--sdist", "--outdir", "dist", "source"], **options
            )
            (target,) = scratch.glob("dist/*.tar.gz")
        if form == "wheel":
            succeed([inside, "-m", "pip", "wheel", "--no-deps", "-w", "dist", target], **options)
            (target,) = scratch.glob("dist/*.whl")
        succeed([inside, "-m", "pip", "install", target, *requirements], **options)
        shutil.rmtree(scratch / "source/shmreplay")
        succeed([scratch / "venv/bin/shmreplay", "ls"], **options)
        demo = succeed(
            [inside, "source/demos/replay_buffer_demo.py", "--max-steps", 600_000], **options
        )
        if tests:
            succeed(
                [
                    inside,
                    "-m",
                    "pip",
                    "install",
                    "pytest",
                    "pytest-timeout",
                    "hypothesis",
                    "scipy",
                    "tqdm",
                ],
                **options,
            )
            without_ci = {key: value for key, value in os.environ.items() if key != "CI"}
            succeed(
                [inside, "-m", "pytest", *(f"tests/{t}.py" for t in tests)],
                cwd=scratch / "source",
                env=without_ci,
            )
        return demo.stdout.splitlines()[-1]


def check(versions, form):
    version, *requirements = versions
    verdict = install_and_run(
        f"python{version}", form, requirements, CORE_TESTS * (form == "wheel")
    )
    print(f"{' '.join(versions)} {form}: {verdict}", flush=True)


if __name__ == "__main__":
    with ThreadPoolExecutor(2) as pool:
        for job in [
            pool.submit(check, *case)
            for case in itertools.product(VERSIONS, ["wheel", "sdist", "git"])
        ]:
            job.result()
