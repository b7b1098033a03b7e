"""Packages that come with an extra."""

from __future__ import annotations

import importlib
from typing import Any

from shmreplay.errors import MissingExtraError


def require(module: str, extra: str) -> Any:
    """Import an optional package, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"this needs {module}, which comes with shmreplay's '{extra}' extra: run "
            f'pip install ".[{extra}]" in a checkout of shmreplay ({error})'
        ) from error
