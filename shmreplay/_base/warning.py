"""Warnings that point at the user's code."""

from __future__ import annotations

import sys
import warnings

from shmreplay.errors import ShmReplayWarning


def warn(message: str) -> None:
    """Warn, naming the nearest line of the caller's own code."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("shmreplay."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, ShmReplayWarning, stacklevel=level)
