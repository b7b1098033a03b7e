"""The iterator that `batches` returns."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator

from shmreplay._base import checks, interrupts
from shmreplay._base.handle import Handle
from shmreplay._base.prefetching import EndOfPass, Made, Prefetcher, Recipe, Result, refund
from shmreplay._base.tree import Batch
from shmreplay.errors import ClosedError, ShmReplayError


class Batches(Handle):
    """An iterator over batches that background threads prepare. `batches()` returns one.

    The threads run until you leave the loop or call `close`.
    """

    def __init__(self, recipe: Recipe, prefetch: int, count: int | None) -> None:
        self._recipe, self._prefetch = recipe, checks.integer("prefetch", prefetch, 0, 1024)
        self._left = sys.maxsize if count is None else checks.integer("count", count, 0)
        self._closed = self._orphaned = False
        # Both are by process. A forked child has no threads, and must not repeat a batch.
        self._put_back: dict[int, list[Result]] = {}  # what an interrupted `next` had received
        self._running: dict[int, Prefetcher] = {}

    def __iter__(self) -> Iterator[Batch]:
        try:
            yield from iter(self.__next__, None)
        finally:
            self._stop()

    def __next__(self) -> Batch:
        received: list[Result] = []
        is_counted = False
        try:
            batch = self._receive(received)
            self._left, is_counted = self._left - 1, True
            if self._left <= 0:
                self._stop()
            return batch
        except interrupts.INTERRUPTS:
            if is_counted:
                self._left += 1
            if received and isinstance(received[0], Made):
                self._put_back.setdefault(os.getpid(), []).append(received[0])
            raise

    def _receive(self, received: list[Result]) -> Batch:
        """The next batch. It is in `received` from the moment at which it leaves its queue."""
        pid = os.getpid()
        while True:
            self._check()
            if put_back := self._put_back.get(pid):
                received[:], put_back[:1] = put_back[:1], []
            else:
                prefetcher = self._running.get(pid) or self._start(pid)
                ahead = min(1 + self._prefetch, self._left)
                if ahead <= 0:  # another thread has just taken the last batch
                    self._stop()
                    raise StopIteration
                try:
                    prefetcher.receive(ahead, received)
                except ShmReplayError:
                    self._stop()
                    raise
                if received[0] is None or isinstance(received[0], EndOfPass):
                    self._end_pass(pid, prefetcher)
                    received.clear()
            for result in received:
                if isinstance(result, Made):
                    return result.batch
                self._stop()
                assert result
                raise result

    def _check(self) -> None:
        if self._closed or self._left <= 0:
            raise StopIteration
        if self._orphaned:
            raise ClosedError("the buffer of these batches is closed")

    def _start(self, pid: int) -> Prefetcher:
        new = Prefetcher(self._recipe)

        def start() -> Prefetcher:
            new.start()
            return self._running.setdefault(pid, new)

        def stop_if_unwanted() -> None:
            # In this order, either `close` finds the threads or we find it closed.
            if self._running.get(pid) is not new or self._closed or self._orphaned:
                new.stop()

        return interrupts.with_cleanup(start, stop_if_unwanted)

    def _end_pass(self, pid: int, prefetcher: Prefetcher) -> None:
        """Other threads get no new prefetcher before the pass has ended."""
        with prefetcher.turning:
            if self._running.get(pid) is prefetcher and not self._orphaned:
                prefetcher.stop()
                if not self._recipe.end_pass():
                    self._closed = True
                self._running.pop(pid, None)

    def _stop(self) -> None:
        pid = os.getpid()
        prefetcher = self._running.get(pid)

        def stop() -> None:
            if prefetcher:
                if self._running.get(pid) is prefetcher:
                    self._running.pop(pid, None)
                prefetcher.stop()
            refund(self._recipe, self._put_back.get(pid, []))

        interrupts.complete(stop)

    def _close_with_parent(self) -> None:
        self._orphaned = True
        self._stop()

    def close(self) -> None:
        """End the loop. Any thread may call this.

        Batches that were prepared but not used no longer count as sampled for the rate limiter.
        """
        self._closed = True
        self._stop()

    def __del__(self, _is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not _is_finalizing() and hasattr(self, "_running"):
            self._stop()
