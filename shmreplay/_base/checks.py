"""The checks that arguments go through."""

from __future__ import annotations

import contextlib
import math
import numbers
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from shmreplay.errors import InputError


def integer(name: str, value: Any, low: int = 1, high: int = 2**63 - 1) -> int:
    """Return `value` as an int. Whole floats pass, since people write a capacity as 1e6."""
    if type(value) is int and low <= value <= high:
        return value
    whole = isinstance(value, numbers.Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or not low <= value <= high:
        bounds = f"of at least {low:,}" if high == 2**63 - 1 else f"from {low:,} to {high:,}"
        raise InputError(f"{name}: expected an integer {bounds}, got {value!r}")
    return int(value)


def number(name: str, value: Any, high: float = math.inf) -> float:
    """Return `value` as a finite float that is not negative."""
    if type(value) is float and 0 <= value < high:
        return value
    real = isinstance(value, (float, numbers.Real)) and not isinstance(value, bool)
    if (
        not real
        or not 0 <= (value.item() if isinstance(value, np.generic) else value) <= high
        or value == math.inf
    ):
        bounds = ", 0 or more" if high == math.inf else f" from 0 to {high:g}"
        raise InputError(f"{name}: expected a finite number{bounds}, got {value!r}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, (int, np.bool_)) or value not in (0, 1):
        raise InputError(f"{name}: expected True or False, got {value!r}")
    return bool(value)


def dtype(name: str, value: Any, expected: str) -> np.dtype[Any]:
    """NumPy would take the `dtype` of anything that has one, and drop its shape."""
    borrows = hasattr(value, "dtype") and not isinstance(value, type)
    if value is not None and not (borrows and getattr(value, "shape", None) != ()):
        with contextlib.suppress(TypeError, ValueError):
            found: np.dtype[Any] = np.dtype(value)
            if found.base.kind in "biufc":
                return found
    raise InputError(
        f"{name}: expected {expected}, got {value!r}. A dtype is boolean or numeric, and can carry "
        "a shape, as in np.dtype((np.float32, (3,)))"
    )


def seconds(timeout: Any) -> float | None:
    return None if timeout is None or timeout == math.inf else number("timeout", timeout)


def path(name: str, value: Any) -> str:
    if not isinstance(value, (str, os.PathLike)):
        raise InputError(f"{name}: expected a path, got {value!r}")
    return os.path.expanduser(os.fsdecode(value))


def paths(name: str, value: Any, like: str = "paths, such as ['action']") -> tuple[str, ...]:
    """A list of fields' paths, or of other names. An iterator would not last for a second look."""
    listed = isinstance(value, Iterable) and not isinstance(value, (str, Iterator))
    items = tuple(value) if listed else ()
    if not listed or not all(isinstance(item, str) for item in items):
        raise InputError(f"{name}: expected a list of {like}, got {value!r}")
    return items


def keywords(given: Iterable[str], known: Any) -> None:
    """For options that are only used later. `known` is their TypedDict."""
    for name in given:
        if name not in known.__annotations__:
            raise InputError(f"{name}: unknown option; expected {', '.join(known.__annotations__)}")
