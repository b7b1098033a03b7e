"""The build step that the extension needs beyond pyproject.toml: finding NumPy's headers."""

import numpy
from setuptools.command.build_ext import build_ext


class BuildWithNumPy(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.include_dirs.append(numpy.get_include())
