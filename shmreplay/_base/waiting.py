"""Waiting for other processes.

A waiter sleeps on an event, and is woken at once (csrc/table/events.h). But it also looks for
itself after each short sleep, so no death can leave it asleep. Where there is no event it only
looks, after naps that grow with the time waited.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from shmreplay import _core
from shmreplay.errors import WaitTimeoutError

_SHORTEST_NAP, LONGEST_NAP = 50e-6, 0.02
_FIRST_SLEEP = 0.002  # on an event. A wake-up is most easily lost just as a wait begins

FURTHEST_DUE = 2**30  # ahead of the head, since an event holds only 32 bits of it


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


class Event:
    """A word of shared memory, through which one process wakes others.

    With `due`, a waiter asks to be left asleep until the ring's head has reached that id.
    """

    __slots__ = ("_due", "_mapping", "_offset")

    def __init__(self, mapping: _core.Mapping, offset: int, due: Callable[[], int] = int) -> None:
        self._mapping, self._offset, self._due = mapping, offset, due

    def notify(self) -> None:
        self._mapping.notify(self._offset)

    def prepare(self) -> int:
        return self._mapping.prepare_wait(self._offset, self._due())

    def sleep(self, ticket: int, seconds: float) -> None:
        self._mapping.sleep(self._offset, ticket, seconds)


def wait(
    ready: Callable[[], bool],
    why: Callable[[], str],
    timeout: Deadline | float | None,
    event: Event | None = None,
) -> None:
    """Return once `ready()` is true. It may raise to end the wait.

    Pass an `event` if whoever makes it true notifies one.
    """
    deadline = timeout if isinstance(timeout, Deadline) else Deadline(timeout)
    start, ticket = time.monotonic(), None
    while not ready():
        check_cancelled()
        left = deadline.seconds_left()
        if left == 0:
            raise WaitTimeoutError(f"timed out after {deadline.timeout:g} s waiting for {why()}")
        waited = time.monotonic() - start
        longest = LONGEST_NAP if left is None else min(LONGEST_NAP, left)
        if event is None or not _core.HAS_FUTEXES:
            time.sleep(min(max(waited / 8, _SHORTEST_NAP), longest))
            continue
        earlier, ticket = ticket, event.prepare()
        if ticket == earlier:  # or else `ready` has not looked since this ticket was given
            event.sleep(ticket, min(max(8 * waited, _FIRST_SLEEP), longest))
