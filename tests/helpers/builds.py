"""Copies of the project whose C core is built another way: staged, broken on purpose, sanitized."""

import functools
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile

import numpy as np

from tests.helpers.support import ROOT, succeed

COMPILER = os.environ.get("CC", "cc")
OBJECTS = tempfile.TemporaryDirectory()
STAGED = ("-DSR_STAGED",)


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


def copy(directory):
    """Commands that run in `directory` import the copy, once it has a core. Returns the C files."""
    for part in ("shmreplay", "tests", "benchmarks", "demos", "docs"):
        shutil.copytree(ROOT / part, directory / part, ignore=shutil.ignore_patterns("*.so"))
    for part in ("pyproject.toml", "LICENSE"):
        shutil.copy(ROOT / part, directory)
    return sorted(directory.resolve().glob("shmreplay/csrc/*/*.c"))


def build(directory, flags=(), edit=None):
    """A copy with a core. `edit` is (file, old text, new text)."""
    sources = copy(directory)
    edited = edit and (directory / "shmreplay" / edit[0]).resolve()
    if edit:
        assert edited.read_text().count(edit[1]) == 1, f"{edit[1]!r} is not once in {edited.name}"
        edited.write_text(edited.read_text().replace(*edit[1:]))
    objects = [
        compile_to(source.with_suffix(".o"), source, flags)
        if includes(source, edited)
        else unedited(source.relative_to(directory.resolve()), flags)
        for source in sources
    ]
    objects += [unedited("tests/faults/pause.c", flags)] * (flags == STAGED)
    succeed([COMPILER, "-shared", *flags, *objects, "-lm", "-o", directory / "shmreplay/_core.so"])
    return directory


def run_tests(directory, arguments, usual, selection, environment, python=sys.executable):
    """Returns pytest's exit status. The `usual` tests run unless the arguments name others."""
    if not any(argument.startswith("tests") for argument in arguments):
        arguments = [*arguments, *(f"tests/{name}" for name in usual)]
    command = [python, "-m", "pytest", "-q", "-k", selection, *arguments]
    return subprocess.run(command, cwd=directory, env=os.environ | environment).returncode
