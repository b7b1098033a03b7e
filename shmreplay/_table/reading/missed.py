"""Counting the rows that a cursor of no group has missed."""

from __future__ import annotations

import numpy as np

from shmreplay import _core
from shmreplay._table.reading.sweep import Sweep
from shmreplay._table.store import Store


class Missed:
    def __init__(self, store: Store, sweep: Sweep, lossless: bool) -> None:
        self._store, self._ring, self._sweep, self._lossless = store, store.ring, sweep, lossless
        counters = self._ring.counters()
        self._lowest = _core.MAX_ID  # of the ids read
        self.count, self._floor = 0, counters["floor"]
        self._accounted = counters["evicted"]  # rows read, or gone before the cursor began
        self._recounted_at = _moment(counters)
        if store.layout.stack and store.has_wrapped():  # some rows have lost a frame
            whole = self._ring.count_held(sweep.position, counters["head"])
            self._accounted = max(self._accounted, counters["added"] - whole)

    def note(self, read: int, lowest: int, lost: int) -> None:
        self._accounted += read
        if lowest < self._lowest:
            self._lowest = lowest
        if lost and self._lossless:
            self.count += lost

    def recount(self) -> None:
        """Count the rows that are held and unread: by looking at those, or at the read ones."""
        counters = self._ring.counters()  # first: what happens later can only lower the result
        store, sweep, head = self._store, self._sweep, counters["head"]
        evicts = not self._lossless and (store.has_wrapped() or store.layout.has_census)
        if not (evicts or counters["floor"] != self._floor) or self._recounted_at == _moment(
            counters
        ):
            return
        sweep.drop_overwritten()
        passed = sweep.position
        if passed - self._lowest < head - passed and not store.layout.stack:
            held = counters["added"] - counters["evicted"]
            unread = held - self._ring.count_held(self._lowest, passed)
            sweep.move_to(passed)
            unread += int(np.count_nonzero(sweep.queue >= self._lowest))
        else:
            unread = self._ring.count_held(passed, head)
            sweep.move_to(passed)
            unread += len(sweep.queue)
        self.count = max(self.count, counters["added"] - self._accounted - unread)
        self._recounted_at = _moment(counters)


def _moment(counters: dict[str, int]) -> tuple[int, ...]:
    return counters["added"], counters["evicted"], counters["head"]
