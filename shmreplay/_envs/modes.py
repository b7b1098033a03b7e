"""Autoreset modes, and the flags that end an episode."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from shmreplay._base.convert import Leaf
from shmreplay.errors import InputError

STATE_THE_MODE = "State how the env resets: autoreset_mode='NextStep', 'SameStep' or 'Disabled'"

_BOOLS = bool, np.bool_
_TERMINATED = Leaf(("terminated",), np.dtype(bool))
_TRUNCATED = Leaf(("truncated",), np.dtype(bool))


def parse_mode(mode: Any) -> AutoresetMode | None:
    """An AutoresetMode, or its name or value in any case."""
    if mode is None or isinstance(mode, AutoresetMode):
        return mode
    letters = "".join(filter(str.isalpha, str(mode))).lower()
    for known in AutoresetMode:
        if letters == known.value.lower():
            return known
    raise InputError(f"autoreset_mode: expected 'NextStep', 'SameStep' or 'Disabled', got {mode!r}")


def has_ended(terminated: Any, truncated: Any, rows: int = -1) -> Any:
    """From flags in any form: for one env, or with `rows` for each of several."""
    if isinstance(terminated, _BOOLS) and isinstance(truncated, _BOOLS) and rows < 0:
        return terminated or truncated
    return _TERMINATED.convert(terminated, rows) | _TRUNCATED.convert(truncated, rows)
