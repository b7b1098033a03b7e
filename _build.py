"""What the extension needs beyond pyproject.toml: sources, headers, and each compiler's flags."""

import copy
import glob

import numpy
from setuptools import Extension
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

# Merging neighbouring fields' loads and stores into vectors makes a single add 5% slower.
GCC_FLAGS = ["-std=gnu11", "-O3", "-fno-tree-slp-vectorize", "-fvisibility=hidden"]
MSVC_FLAGS = ["/std:c11", "/experimental:c11atomics"]  # from Visual Studio 2022, version 17.5


class BuildWithNumPy(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        for extension in self.extensions:
            extension.sources = sorted(glob.glob("shmreplay/csrc/*/*.c"))
        self.include_dirs.append(numpy.get_include())
        self.force = True  # it does not know which sources include which headers

    def build_extension(self, ext: Extension) -> None:
        if self.compiler.compiler_type == "msvc":  # which optimizes at link time by itself
            ext.extra_compile_args = MSVC_FLAGS
            return super().build_extension(ext)
        ext.extra_compile_args, ext.libraries = GCC_FLAGS, ["m"]
        optimized = copy.copy(ext)
        optimized.extra_compile_args = [*ext.extra_compile_args, "-flto"]
        optimized.extra_link_args = [*ext.extra_link_args, "-O3", "-flto"]
        try:
            super().build_extension(optimized)
        except (CompileError, LinkError):  # some toolchains lack the linker's plugin
            super().build_extension(ext)
