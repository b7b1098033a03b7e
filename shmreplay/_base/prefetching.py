"""Threads that make batches ahead of the learner. Large copies run without the GIL."""

from __future__ import annotations

import contextlib
import itertools
import queue
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from shmreplay._base import interrupts, waiting
from shmreplay._base.tree import Batch

_CHECK_SECONDS = 0.25


def split(rows: int, parts: int) -> list[tuple[int, int]]:
    """Even ranges, the larger ones first, and none empty."""
    parts = min(parts, rows)
    size, larger = divmod(rows, parts)
    sizes = [size + 1] * larger + [size] * (parts - larger)
    return list(itertools.pairwise(itertools.accumulate(sizes, initial=0)))


class EndOfPass(Exception):
    """A recipe's `finish` raises it in place of a batch."""


class Recipe:
    """How to make a batch: begin it, fill each of its `ranges` of rows, and finish it."""

    ranges: Sequence[tuple[int, int]] = ((0, 0),)
    batches_at_once = 1

    def begin(self) -> Any:
        """Returns a job, which the other steps are given."""
        raise NotImplementedError

    def fill(self, job: Any, start: int, stop: int) -> bool:
        return True

    def finish(self, job: Any, filled: bool) -> Batch:
        """`filled` says whether all ranges were."""
        raise NotImplementedError

    def refund(self, job: Any) -> None:
        """For a job whose batch is never taken. It may be called twice."""

    def check(self) -> None:
        """Called now and then by a thread that waits for a batch. It may raise."""

    def end_pass(self) -> bool:
        """After an EndOfPass, with all threads stopped: whether there is another pass.

        It may be called twice.
        """
        return False


class Made(NamedTuple):
    job: Any
    batch: Batch


#: None says that the threads have been stopped.
Result = Made | BaseException | None


class _Begun(NamedTuple):
    job: Any
    outcomes: list[bool]  # how each range has fared so far


class Prefetcher:
    """Teams of threads, with one thread for each range of rows.

    A team's leader also begins each batch, and whichever fills its range last finishes it. So none
    waits for another while there is a batch to prefetch.
    """

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._orders, self._results = queue.SimpleQueue[bool](), queue.SimpleQueue[Result]()
        self._unclaimed = 0  # orders that no caller waits for yet
        self._unused: list[Result] = []
        self._stopping, self._counting = waiting.Flag(), threading.Lock()
        self._leaders: list[threading.Thread] = []
        self._helpers: list[tuple[threading.Thread, queue.SimpleQueue[_Begun | None]]] = []
        #: For the caller that ends a pass.
        self.turning = threading.RLock()

    def start(self) -> None:
        """If this is interrupted, `stop` still ends every thread."""
        numbers = itertools.count()

        def thread(target: Any, *arguments: Any) -> threading.Thread:
            name = f"shmreplay-sampler-{next(numbers)}"
            return threading.Thread(target=target, args=arguments, name=name, daemon=True)

        for _ in range(self._recipe.batches_at_once):
            inboxes = [queue.SimpleQueue[_Begun | None]() for _ in self._recipe.ranges[1:]]
            self._leaders.append(thread(self._lead, inboxes))
            for inbox, rows in zip(inboxes, self._recipe.ranges[1:], strict=True):
                self._helpers.append((thread(self._help, inbox, rows), inbox))
        for each in self._threads():
            each.start()

    def _threads(self) -> list[threading.Thread]:
        return self._leaders + [thread for thread, _ in self._helpers]

    def receive(self, ahead: int, into: list[Result]) -> None:
        """Have `ahead` batches on order, wait for a result, and append that to `into`."""
        claimed = False
        try:
            self._unclaimed, claimed = self._unclaimed - 1, True
            while self._unclaimed < ahead - 1:
                self._orders.put(True)
                self._unclaimed += 1
            while not into:
                try:
                    # One call takes the result and stores it, so Ctrl-C cannot come between.
                    into.extend(map(self._results.get, [True], [_CHECK_SECONDS]))
                except queue.Empty:
                    if self._stopping.is_set:
                        into.append(None)
                    else:
                        self._recipe.check()
        except interrupts.INTERRUPTS:
            if claimed and not into:
                self._unclaimed += 1
            raise
        if into[0] is None:
            self._results.put(None)  # for any other thread that waits

    def _lead(self, inboxes: list[queue.SimpleQueue[_Begun | None]]) -> None:
        waiting.cancellation.flag = self._stopping
        while self._orders.get() and not self._stopping.is_set:
            try:
                begun = _Begun(self._recipe.begin(), [])
            except BaseException as error:
                self._report(error)
                continue
            for inbox in inboxes:
                inbox.put(begun)
            self._work(begun, *self._recipe.ranges[0])
        for inbox in inboxes:
            inbox.put(None)

    def _help(self, inbox: queue.SimpleQueue[_Begun | None], rows: tuple[int, int]) -> None:
        waiting.cancellation.flag = self._stopping
        while begun := inbox.get():
            self._work(begun, *rows)
            del begun  # or it would keep the batch in memory while this thread waits

    def _work(self, begun: _Begun, start: int, stop: int) -> None:
        job, outcomes = begun
        try:
            outcome = self._recipe.fill(job, start, stop)
            with self._counting:
                outcomes.append(outcome)
                is_last = len(outcomes) == len(self._recipe.ranges)
            if is_last:
                waiting.check_cancelled()
                self._results.put(Made(job, self._recipe.finish(job, all(outcomes))))
        except EndOfPass as end:
            self._results.put(end)
        except BaseException as error:
            self._recipe.refund(job)
            self._report(error)

    def _report(self, error: BaseException) -> None:
        if not isinstance(error, waiting.Cancelled):
            self._results.put(error)

    def stop(self) -> None:
        """End the threads, and refund the batches that are ready. It may be called twice."""
        self._stopping.is_set = True
        for _ in self._leaders:
            self._orders.put(False)
        if threading.current_thread() not in self._threads():  # it is, for the garbage collector
            _join(self._leaders)
            for _, inbox in self._helpers:  # in case its leader never started
                inbox.put(None)
            _join(self._threads())
        with contextlib.suppress(queue.Empty):
            self._unused.extend(iter(self._results.get_nowait, object()))
        refund(self._recipe, self._unused)
        self._results.put(None)


def refund(recipe: Recipe, results: list[Result]) -> None:
    """Empty a list of results that nobody will take."""
    for result in results.copy():
        if isinstance(result, Made):
            recipe.refund(result.job)
    results.clear()


def _join(threads: list[threading.Thread]) -> None:
    for thread in threads:
        if thread.is_alive():
            thread.join()
