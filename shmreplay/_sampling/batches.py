"""Batches that sampler threads fill ahead of the learner. The C core works without the GIL."""

from __future__ import annotations

import contextlib
import itertools
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .. import _core, _waiting
from .._handle import Handle
from .._schema import Batch
from ..errors import ClosedError

_Job = tuple[_core.Request, list[bool]]  # and how each range has fared so far


def split(rows: int, parts: int) -> list[tuple[int, int]]:
    """Even ranges, the larger ones first, and none empty."""
    parts = min(parts, rows)
    sizes = (rows // parts + (part < rows % parts) for part in range(parts))
    return list(itertools.pairwise(itertools.accumulate(sizes, initial=0)))


class Steps(NamedTuple):
    """How to make a batch, apart from filling it."""

    begin: Callable[[], _core.Request]
    finish: Callable[[_core.Request, bool], Batch]
    refund: Callable[[int], None]  # for batches that were made and never taken


class _Samplers:
    """One thread for each range of rows.

    The first also begins each batch, and whichever fills its range last finishes it. So none waits
    for another while there is a batch to prefetch.
    """

    def __init__(self, steps: Steps, ranges: list[tuple[int, int]]) -> None:
        self._steps, self._ranges = steps, ranges
        self.pid = os.getpid()
        self.ordered = 0
        self.orders: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self.results: queue.SimpleQueue[Batch | BaseException] = queue.SimpleQueue()
        self._stopping, self._counting = threading.Event(), threading.Lock()
        self._parts = [queue.SimpleQueue[_Job | None]() for _ in ranges[1:]]
        self._threads = [
            threading.Thread(
                target=self._run, args=(n,), name=f"shmreplay-sampler-{n}", daemon=True
            )
            for n in range(len(ranges))
        ]
        for thread in self._threads:
            thread.start()

    def _run(self, number: int) -> None:
        _waiting.cancellation.set(self._stopping)
        take = self._parts[number - 1].get if number else self._begin
        while True:
            try:
                if not self._work(take(), *self._ranges[number]):
                    return
            except _waiting.Cancelled:
                pass
            except BaseException as error:
                self.results.put(error)

    def _begin(self) -> _Job | None:
        wanted = self.orders.get() and not self._stopping.is_set()
        job = (self._steps.begin(), list[bool]()) if wanted else None
        for part in self._parts:
            part.put(job)
        return job

    def _work(self, job: _Job | None, start: int, stop: int) -> bool:
        if job:
            request, outcomes = job
            outcome = request.fill(start, stop)
            with self._counting:
                outcomes.append(outcome)
                last = len(outcomes) == len(self._ranges)
            if last:
                self.results.put(self._steps.finish(request, all(outcomes)))
        return job is not None

    def stop(self) -> None:
        self._stopping.set()
        self.orders.put(False)
        if threading.current_thread() in self._threads:  # by the garbage collector
            return
        for thread in self._threads:
            thread.join()
        unused = 0
        with contextlib.suppress(queue.Empty):
            while True:
                unused += isinstance(self.results.get_nowait(), dict)
        self.results.put(ClosedError("these batches were closed"))  # for a thread that still waits
        self._steps.refund(unused)


class Batches(Handle):
    """An iterator over batches. Its samplers run until you leave the loop or close it."""

    _samplers: _Samplers | None = None

    def __init__(
        self, steps: Steps, ranges: list[tuple[int, int]], prefetch: int, count: int | None
    ) -> None:
        self._steps, self._ranges = steps, ranges
        self._prefetch, self._left = prefetch, float("inf") if count is None else count

    def __iter__(self) -> Iterator[Batch]:
        try:
            while self._left:
                yield next(self)
        finally:
            self._stop()

    def __next__(self) -> Batch:
        if not self._left:
            raise StopIteration
        if not self._samplers or self._samplers.pid != os.getpid():
            self._samplers = _Samplers(self._steps, self._ranges)
        samplers = self._samplers
        while samplers.ordered < min(1 + self._prefetch, self._left):
            samplers.ordered += 1
            samplers.orders.put(True)
        result = samplers.results.get()
        samplers.ordered -= 1
        if isinstance(result, BaseException):
            self._stop()
            raise result
        self._left = max(self._left - 1, 0)
        if not self._left:
            self._stop()
        return result

    def _stop(self) -> None:
        samplers, self._samplers = self._samplers, None
        if samplers and samplers.pid == os.getpid():
            samplers.stop()

    def close(self) -> None:
        """Stop the samplers for good. The rate limiter is paid back for unused batches."""
        self._left = 0
        self._stop()

    def __del__(self, _is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not _is_finalizing():
            self._stop()
