"""Waiting for other processes.

Waiters poll. Nobody has to wake them, so no death can leave one asleep, and adding a row costs no
system call. The nap grows with the time waited, so a long wait uses next to no processor time.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from shmreplay.errors import WaitTimeoutError

_SHORTEST_NAP, _LONGEST_NAP = 50e-6, 0.02


class Flag:
    """Unlike a threading.Event it has no lock, which Ctrl-C or a signal handler could find held."""

    is_set = False


class _Cancellation(threading.local):
    """No ContextVar, because NumPy's calls are slower in a thread that has set one."""

    #: Given by a thread that another may want to stop. Once it is set, its waits raise Cancelled.
    flag: Flag | None = None
    #: Given by a pool's worker. It returns at once, unless the pool has been paused.
    rest: Callable[[], None] | None = None


cancellation = _Cancellation()


class Cancelled(BaseException):
    """The waiting thread was asked to stop."""


def check_cancelled() -> None:
    if (flag := cancellation.flag) and flag.is_set:
        raise Cancelled


def rest_if_paused() -> None:
    """For a wait inside a worker's policy or env, which would otherwise hold up a pause."""
    if rest := cancellation.rest:
        rest()


class Deadline:
    """When a call's `timeout` runs out. All the waits of one call share one."""

    __slots__ = ("_end", "timeout")

    def __init__(self, timeout: float | None) -> None:
        self.timeout = timeout
        self._end = None if timeout is None else time.monotonic() + timeout

    def seconds_left(self) -> float | None:
        return None if self._end is None else max(0.0, self._end - time.monotonic())


def wait(
    ready: Callable[[], bool],
    why: Callable[[], str],
    timeout: Deadline | float | None,
    bell: threading.Event | None = None,
) -> None:
    """Return once `ready()` is true. It may raise to end the wait.

    If whoever makes it true also sets `bell`, the naps can be long from the start.
    """
    deadline = timeout if isinstance(timeout, Deadline) else Deadline(timeout)
    start = time.monotonic()
    while not ready():
        check_cancelled()
        left = deadline.seconds_left()
        if left == 0:
            raise WaitTimeoutError(f"timed out after {deadline.timeout:g} s waiting for {why()}")
        waited = time.monotonic() - start
        nap = _LONGEST_NAP if bell else min(max(waited / 8, _SHORTEST_NAP), _LONGEST_NAP)
        if left is not None:
            nap = min(nap, left)
        if not bell:
            time.sleep(nap)
        elif bell.wait(nap):
            bell.clear()
