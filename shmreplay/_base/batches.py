"""Batches that sampler threads fill ahead of the learner. Large copies run without the GIL."""

from __future__ import annotations

import contextlib
import itertools
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from shmreplay._base import checks, waiting
from shmreplay._base.handle import Handle
from shmreplay._base.tree import Batch
from shmreplay.errors import ClosedError, ShmReplayError

_CHECK_SECONDS = 0.25
_Job = tuple[Any, list[bool]]  # a batch that has been begun, and how each range has fared so far


def split(rows: int, parts: int) -> list[tuple[int, int]]:
    """Even ranges, the larger ones first, and none empty."""
    parts = min(parts, rows)
    sizes = (rows // parts + (part < rows % parts) for part in range(parts))
    return list(itertools.pairwise(itertools.accumulate(sizes, initial=0)))


class EndOfPass(Exception):
    """A recipe's `finish` raises it in place of a batch."""


class Recipe:
    """How to make a batch: begin it, fill each of its `ranges` of rows, and finish it."""

    ranges: Sequence[tuple[int, int]] = ((0, 0),)
    crews = 1  # how many batches may be made at once

    def begin(self) -> Any:
        """Returns a job, which the other steps are given."""
        raise NotImplementedError

    def fill(self, job: Any, start: int, stop: int) -> bool:
        return True

    def finish(self, job: Any, filled: bool) -> Batch:
        """`filled` says whether all ranges were."""
        raise NotImplementedError

    def refund(self, job: Any) -> None:
        """For a job whose batch is never taken."""

    def check(self) -> None:
        """Called now and then by a thread that waits for a batch. It may raise."""

    def go_on(self) -> bool:
        """After an EndOfPass, with all threads stopped: whether there is another pass."""
        return False


class _Samplers:
    """Crews of threads, with one thread for each range of rows.

    A crew's first thread also begins each batch, and whichever fills its range last finishes it. So
    none waits for another while there is a batch to prefetch.
    """

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._ordered = recipe, 0
        self._orders = queue.SimpleQueue[bool]()
        self._results = queue.SimpleQueue[tuple[Any, Batch] | BaseException | None]()
        self._stopping, self._lock = threading.Event(), threading.RLock()
        self._threads: list[threading.Thread] = []

    def take(self, ahead: int) -> Batch | BaseException | None:
        """Have `ahead` batches on order, and wait for one. None once the samplers are stopped."""
        with self._lock:
            if self._stopping.is_set():
                return None
            for _ in range(0 if self._threads else self._recipe.crews):
                parts = [queue.SimpleQueue[_Job | None]() for _ in self._recipe.ranges[1:]]
                for number in range(len(self._recipe.ranges)):
                    name = f"shmreplay-sampler-{len(self._threads)}"
                    thread = threading.Thread(
                        target=self._run, args=(number, parts), name=name, daemon=True
                    )
                    thread.start()
                    self._threads.append(thread)
            for _ in range(ahead - self._ordered):
                self._orders.put(True)
            self._ordered = max(self._ordered, ahead) - 1
        while True:
            try:
                result = self._results.get(timeout=_CHECK_SECONDS)
            except queue.Empty:
                self._recipe.check()
                continue
            if result is None:
                self._results.put(None)  # for any other thread that waits
            return result[1] if isinstance(result, tuple) else result

    def _run(self, number: int, parts: list[queue.SimpleQueue[_Job | None]]) -> None:
        waiting.cancellation.event = self._stopping
        while True:
            try:
                job = parts[number - 1].get() if number else self._begin(parts)
                if job is None:
                    return
                self._work(job, *self._recipe.ranges[number])
            except waiting.Cancelled:
                pass
            except BaseException as error:
                self._results.put(error)

    def _begin(self, parts: list[queue.SimpleQueue[_Job | None]]) -> _Job | None:
        wanted = self._orders.get() and not self._stopping.is_set()
        job = (self._recipe.begin(), list[bool]()) if wanted else None
        for part in parts:
            part.put(job)
        return job

    def _work(self, job: _Job, start: int, stop: int) -> None:
        begun, outcomes = job
        outcome = False
        with contextlib.suppress(waiting.Cancelled):
            outcome = self._recipe.fill(begun, start, stop)
        with self._lock:
            outcomes.append(outcome)
            last = len(outcomes) == len(self._recipe.ranges)
        if last and self._stopping.is_set():
            self._recipe.refund(begun)
        elif last:
            self._results.put((begun, self._recipe.finish(begun, all(outcomes))))

    def stop(self) -> bool:
        """Returns whether this call was the first."""
        with self._lock:
            first = not self._stopping.is_set()
            self._stopping.set()
        for _ in range(self._recipe.crews):
            self._orders.put(False)
        if threading.current_thread() not in self._threads:  # it is, for the garbage collector
            for thread in self._threads:
                thread.join()
        with contextlib.suppress(queue.Empty):
            while True:
                if isinstance(unused := self._results.get_nowait(), tuple):
                    self._recipe.refund(unused[0])
        self._results.put(None)
        return first


class Batches(Handle):
    """An iterator over batches, from `batches()`. Its threads run until you leave the loop or close
    it.
    """

    def __init__(self, recipe: Recipe, prefetch: int, count: int | None) -> None:
        self._running: dict[int, _Samplers] = {}  # by process: a forked child has no threads
        self._recipe, self._prefetch = recipe, checks.integer("prefetch", prefetch, 0, 1024)
        self._left = sys.maxsize if count is None else checks.integer("count", count, 0)
        self._closed = self._orphaned = False

    def __iter__(self) -> Iterator[Batch]:
        try:
            yield from iter(self.__next__, None)
        finally:
            self._stop()

    def __next__(self) -> Batch:
        result = None
        while result is None:
            # In this order, either `close` finds the samplers or we find it closed.
            pid = os.getpid()
            samplers = self._running.get(pid) or self._running.setdefault(
                pid, _Samplers(self._recipe)
            )
            if self._closed or self._left <= 0:
                raise StopIteration
            if self._orphaned:
                raise ClosedError("the buffer of these batches is closed")
            try:
                result = samplers.take(min(1 + self._prefetch, self._left))
            except ShmReplayError as error:
                result = error
            if isinstance(result, EndOfPass):
                result = None
                if samplers.stop():  # other threads get no new samplers before the pass has turned
                    if not self._recipe.go_on():
                        self._closed = True
                    self._running.pop(pid, None)
        if isinstance(result, BaseException):
            self._stop()
            raise result
        self._left -= 1
        if self._left <= 0:
            self._stop()
        return result

    def _stop(self) -> None:
        if samplers := self._running.pop(os.getpid(), None):
            samplers.stop()

    def _close_with_parent(self) -> None:
        self._orphaned = True
        self._stop()

    def close(self) -> None:
        """End the loop, from any thread. The rate limiter is paid back for unused batches."""
        self._closed = True
        self._stop()

    def __del__(self, _is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not _is_finalizing():
            self._stop()
