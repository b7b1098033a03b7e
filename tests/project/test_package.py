"""What is installed, what is imported, and the public surface."""

import importlib
import inspect
import os
import shutil
import sys
from pathlib import Path
from typing import get_origin, is_typeddict

import pytest

import shmreplay as sr
from tests.helpers.support import ROOT, need, program, run, succeed
from tests.project.installs import install_and_run
from tests.project.public import MODULES, NEVER_CONSTRUCTED

EXTRAS = {"torch", "stable_baselines3", "ray", "pyarrow", "minari", "tqdm", "ale_py", "pandas"}
EXTRAS |= {"av", "h5py"}
EXTRAS |= {"lz4.block", "pettingzoo.utils"}


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_wheel_built_from_the_sdist_runs_the_readmes_example():
    need("build")
    oldest_numpy = ["numpy==1.26.*"] * (sys.version_info < (3, 13))
    assert "rows from" in install_and_run(sys.executable, "wheel", oldest_numpy)


def test_importing_loads_no_extra():
    loaded = succeed(program("import shmreplay.cli; print(*sys.modules)")).stdout.split()
    assert not EXTRAS & set(loaded)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("use", "extra"),
    [
        ("import shmreplay.integrations.torch", "torch"),
        ("import shmreplay.integrations.sb3", "sb3"),
        ("import shmreplay.integrations.ray", "ray"),
        ("sr.Table(1, {'a': int}, compress=['a'], heap_bytes=4096)", "compress"),
        ("import shmreplay.integrations.pettingzoo", "pettingzoo"),
        ("sr.Recorder(sys.argv[1])", "parquet"),
        ("sr.offline.load_minari('a-v0')", "minari"),
        ("sr.offline.load_robomimic('a.hdf5')", "hdf5"),
        ("sr.ReplayBuffer(1, rows.OBS, rows.ACTION).save(sys.argv[1], progress=True)", "progress"),
    ],
)
def test_a_missing_extra_is_named(tmp_path, use, extra):
    code = f"""
    sys.modules.update(dict.fromkeys({EXTRAS}))
    try:
        {use}
    except sr.errors.MissingExtraError as error:
        print(error)
    """
    assert f'".[{extra}]"' in succeed(program(code, tmp_path / "x")).stdout


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(
        inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.name != "self"])
    )


def surface(module):
    for name in getattr(module, "__all__", [n for n in vars(module) if not n.startswith("_")]):
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if is_typeddict(value):
            yield f"{path}: {', '.join(sorted(value.__annotations__))}"
        elif get_origin(value):
            yield path
        elif inspect.isfunction(value):
            yield path + signature(value)
        elif inspect.isclass(value) and issubclass(value, BaseException):
            yield f"{path}: {', '.join(base.__name__ for base in value.__bases__)}"
        elif inspect.isclass(value):
            yield path + ("" if name in NEVER_CONSTRUCTED else signature(value))
            ours = [base for base in value.__mro__ if base.__module__.startswith("shmreplay")]
            for member in sorted({m for base in ours for m in vars(base) if not m.startswith("_")}):
                attribute = getattr(value, member)
                yield f"{path}.{member}" + (
                    signature(attribute)
                    if callable(attribute) and inspect.isroutine(attribute)
                    else ""
                )


@pytest.mark.parametrize("name", [*MODULES, ".cli"], ids=lambda name: f"shmreplay{name}")
def test_the_public_surface_is_pinned(name):
    """A released line of surface.txt may gain optional arguments, and nothing else may change."""
    if MODULES.get(name):
        need(MODULES[name])
    pinned, heading = ROOT / "tests/project/surface.txt", f"# shmreplay{name}"
    sections = {part.partition("\n")[0]: part for part in pinned.read_text().strip().split("\n\n")}
    actual = "\n".join([heading, *surface(importlib.import_module(f"shmreplay{name}"))])
    if os.environ.get("WRITE_SURFACE"):
        sections[heading] = actual
        pinned.write_text("\n\n".join(sections.values()) + "\n")
    assert actual.splitlines() == sections[heading].splitlines()


def test_importing_the_source_without_its_core_names_the_cause(tmp_path):
    shutil.copytree(
        Path(sr.__file__).parent,
        tmp_path / "shmreplay",
        ignore=shutil.ignore_patterns("*.so", "*.pyd"),
    )
    # Without site-packages, where an editable install would supply the core.
    error = run([sys.executable, "-S", "-c", "import shmreplay"], cwd=tmp_path).stderr
    assert "C core has not been built" in error and "pip install --editable ." in error
