"""Batches that sampler threads fill ahead of the learner. The C core works without the GIL."""

from __future__ import annotations

import itertools
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator

from .. import _core, _waiting
from .._handle import Handle
from .._schema import Batch
from ..errors import ClosedError
from .sampler import Fill

Draw = Callable[[Fill], Batch]


def split(rows: int, parts: int) -> list[tuple[int, int]]:
    """Even ranges, the larger ones first, and none empty."""
    parts = min(parts, rows)
    sizes = (rows // parts + (part < rows % parts) for part in range(parts))
    return list(itertools.pairwise(itertools.accumulate(sizes, initial=0)))


class _Samplers:
    """One thread for each range. The first also starts each batch and hands it over."""

    def __init__(self, draw: Draw, ranges: list[tuple[int, int]]) -> None:
        self._draw, self._first = draw, ranges[0]
        self.pid = os.getpid()
        self.ordered = 0
        self.orders: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self.results: queue.SimpleQueue[Batch | BaseException] = queue.SimpleQueue()
        self._stopping = threading.Event()
        self._parts = [queue.SimpleQueue[_core.Request | None]() for _ in ranges[1:]]
        self._filled: queue.SimpleQueue[bool | Exception] = queue.SimpleQueue()
        helpers = zip(self._parts, ranges[1:], strict=True)
        self._threads = [threading.Thread(target=self._lead)]
        self._threads += [threading.Thread(target=self._help, args=pair) for pair in helpers]
        for number, thread in enumerate(self._threads):
            thread.name, thread.daemon = f"shmreplay-sampler-{number}", True
            thread.start()

    def _lead(self) -> None:
        _waiting.cancellation.set(self._stopping)
        try:
            while self.orders.get() and not self._stopping.is_set():
                self.results.put(self._draw(self._fill))
        except _waiting.Cancelled:
            pass
        except BaseException as error:
            self.results.put(error)
        finally:
            self.results.put(ClosedError("these batches were closed"))
            for part in self._parts:
                part.put(None)

    def _fill(self, request: _core.Request) -> bool:
        for part in self._parts:
            part.put(request)
        outcomes = [request.fill(*self._first), *(self._filled.get() for _ in self._parts)]
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        return all(outcomes)

    def _help(self, part: queue.SimpleQueue[_core.Request | None], rows: tuple[int, int]) -> None:
        while request := part.get():
            outcome: bool | Exception
            try:
                outcome = request.fill(*rows)
            except Exception as error:
                outcome = error
            del request  # so that its memory can be reused
            self._filled.put(outcome)

    def stop(self) -> int:
        """Return how many finished batches nobody took."""
        self._stopping.set()
        self.orders.put(False)
        if threading.current_thread() in self._threads:  # by the garbage collector
            return 0
        for thread in self._threads:
            thread.join()
        unused = 0
        while self.results.qsize() > 1:  # the last wakes a thread that still waits for a batch
            unused += isinstance(self.results.get(), dict)
        return unused


class Batches(Handle):
    """An iterator over batches. Its samplers run until you leave the loop or close it."""

    _samplers: _Samplers | None = None

    def __init__(
        self,
        draw: Draw,
        refund: Callable[[int], None],
        ranges: list[tuple[int, int]],
        prefetch: int,
        count: int | None,
    ) -> None:
        self._draw, self._refund, self._ranges = draw, refund, ranges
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
            self._samplers = _Samplers(self._draw, self._ranges)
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
            self._refund(samplers.stop())

    def close(self) -> None:
        """Stop the samplers for good. The rate limiter is paid back for unused batches."""
        self._left = 0
        self._stop()

    def __del__(self, _is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not _is_finalizing():
            self._stop()
