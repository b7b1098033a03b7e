"""The stated limits, and the checks that arguments go through."""

from __future__ import annotations

import importlib
import math
import numbers
import os
import sys
import warnings
from typing import Any

import numpy as np

from .errors import InputError, MissingExtraError, ShmReplayWarning

MAX_CAPACITY = 2**31
MAX_ROW_BYTES = 2**30
MAX_DEPTH = 64
MAX_LEAVES = 4096
MAX_AXES = 30
MAX_WRITERS = 65_536
MAX_STACK = 256
MAX_BATCH = 2**26
MAX_STEPS = 2**20
MAX_MASS = 1e28  # of priority ** alpha; SR_MAX_MASS in csrc/tree.h


def integer(name: str, value: Any, low: int = 1, high: int = 2**63 - 1) -> int:
    """Return `value` as an int. Whole floats pass, since people write a capacity as 1e6."""
    whole = isinstance(value, numbers.Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or not low <= value <= high:
        bounds = f"of at least {low:,}" if high == 2**63 - 1 else f"from {low:,} to {high:,}"
        raise InputError(f"{name}: expected an integer {bounds}, got {value!r}")
    return int(value)


def number(name: str, value: Any, high: float = math.inf) -> float:
    """Return `value` as a finite float that is not negative."""
    real = isinstance(value, (float, numbers.Real)) and not isinstance(value, bool)
    if not real or not 0 <= value <= high or value == math.inf:
        bounds = ", 0 or more" if high == math.inf else f" from 0 to {high:g}"
        raise InputError(f"{name}: expected a finite number{bounds}, got {value!r}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, (int, np.bool_)) or value not in (0, 1):
        raise InputError(f"{name}: expected True or False, got {value!r}")
    return bool(value)


def seconds(timeout: Any) -> float | None:
    return None if timeout is None or timeout == math.inf else number("timeout", timeout)


def path(name: str, value: Any) -> str:
    if not isinstance(value, (str, os.PathLike)):
        raise InputError(f"{name}: expected a path, got {value!r}")
    return os.path.expanduser(os.fsdecode(value))


def warn(message: str) -> None:
    """Warn, naming the nearest line of the caller's own code."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("shmreplay."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, ShmReplayWarning, stacklevel=level)


def require(module: str, extra: str) -> Any:
    """Import an optional package, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"this needs {module}, which comes with shmreplay's '{extra}' extra: run "
            f'pip install ".[{extra}]" in a checkout of shmreplay ({error})'
        ) from error
