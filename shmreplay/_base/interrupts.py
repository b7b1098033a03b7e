"""Keeping our state whole under Ctrl-C, which can raise between any two lines.

Users interrupt a notebook cell and go on with the same handles. Three habits keep those usable:

- What belongs together changes in one assignment, on one line. Python looks for signals only at
  calls and at the end of a loop, so none comes between its targets.
- A call into the core that changes shared memory notes that in an object, and not just in its
  result, which could be lost before it is stored.
- Any other change is made of steps that can be repeated, and goes through the functions here.

A `finally` block alone is not enough, since Ctrl-C can come inside it. Nor is a destructor, since a
notebook keeps the last traceback, and with that every local variable.
"""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")

#: What a signal handler raises.
INTERRUPTS = (KeyboardInterrupt, SystemExit)


def complete(steps: Callable[[], object]) -> None:
    """Run `steps` to their end: if they are interrupted, run them again before raising."""
    try:
        steps()
    except INTERRUPTS:
        steps()
        raise


def with_cleanup(work: Callable[[], _Result], cleanup: Callable[[], object]) -> _Result:
    """Run `work` and then `cleanup`, however `work` ends. `cleanup` may run twice."""
    try:
        try:
            return work()
        finally:
            cleanup()
    except INTERRUPTS:
        cleanup()
        raise


def opening(make: Callable[[], _Result]) -> _Result:
    """Make something whose destructor frees it. If that is interrupted, it is freed at once."""
    try:
        return make()
    except INTERRUPTS as interrupt:
        traceback.clear_frames(interrupt.__traceback__)
        raise
