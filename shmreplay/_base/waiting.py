"""The one place where shmreplay blocks.

Waiters poll. Nobody has to wake them, so no death can leave one asleep, and adding a row costs no
system call. The nap grows with the time waited, so a long wait uses next to no processor time.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from shmreplay.errors import WaitTimeoutError

_SHORTEST_NAP, _LONGEST_NAP = 50e-6, 0.02


class _Cancellation(threading.local):
    """No ContextVar, because NumPy's calls are slower in a thread that has set one."""

    #: Set by a thread that another may want to stop: its waits then raise Cancelled.
    event: threading.Event | None = None


cancellation = _Cancellation()


class Cancelled(BaseException):
    """The waiting thread was asked to stop."""


def check_cancelled() -> None:
    if (cancelled := cancellation.event) and cancelled.is_set():
        raise Cancelled


def wait(
    ready: Callable[[], bool],
    why: Callable[[], str],
    timeout: float | None,
    bell: threading.Event | None = None,
) -> None:
    """Return once `ready()` is true. It may raise to end the wait. With a `bell` that is
    rung when that may be, it takes long naps."""
    start = time.monotonic()
    while not ready():
        waited = time.monotonic() - start
        check_cancelled()
        if timeout is not None and waited >= timeout:
            raise WaitTimeoutError(f"timed out after {timeout:g} s waiting for {why()}")
        nap = _LONGEST_NAP if bell else min(max(waited / 8, _SHORTEST_NAP), _LONGEST_NAP)
        nap = nap if timeout is None else min(nap, timeout - waited)
        if not bell:
            time.sleep(nap)
        elif bell.wait(nap):
            bell.clear()
