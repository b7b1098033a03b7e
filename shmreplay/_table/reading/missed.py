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
        self._floor, self._counted_at = counters["floor"], _moment(counters)
        self._gone_before, self._count = store.rows_gone(), 0
        self._skipped_from = _core.MAX_ID

    def start_now(self, seat: int) -> None:
        """Have the sweep skip the rows that are there, and do not count them as missed."""
        self._skipped_from = self._sweep.position
        self._sweep.skip_held(seat)
        unread = self._unread(self._ring.counters())  # first, so that no later row looks missed
        self._gone_before = self._ring.added() - unread

    def count(self) -> int:
        counters = self._ring.counters()  # first: what happens later can only lower the result
        store, sweep = self._store, self._sweep
        evicts = not self._lossless and (store.has_wrapped() or store.layout.has_census)
        was_cleared = counters["floor"] != self._floor
        if (evicts or was_cleared or counters["removed"]) and self._counted_at != _moment(counters):
            due = counters["added"] - self._gone_before
            missed = due - sweep.read - self._unread(counters)
            self._count, self._counted_at = max(self._count, missed), _moment(counters)
        return max(self._count, sweep.lost) if self._lossless else self._count

    def _unread(self, counters: dict[str, int]) -> int:
        """Count the rows that are held and unread: by looking at those, or at the read ones."""
        sweep, head = self._sweep, counters["head"]
        sweep.drop_overwritten()
        passed, lowest = sweep.position, min(sweep.lowest, self._skipped_from)
        if passed - lowest < head - passed and not self._store.layout.stack:
            held = counters["added"] - counters["evicted"]
            unread = held - self._ring.count_held(lowest, passed)
            sweep.move_to(passed)
            return unread + int(np.count_nonzero(sweep.queue >= lowest))
        unread = self._ring.count_held(passed, head)
        sweep.move_to(passed)
        return unread + len(sweep.queue)


def _moment(counters: dict[str, int]) -> tuple[int, ...]:
    return counters["added"], counters["evicted"], counters["head"]
