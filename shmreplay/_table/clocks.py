"""How long the holder of each slot has waited. The region has two words for each slot.

The first says when the slot was taken. The second is the time waited so far; during a wait, the
moment at which that began is subtracted from it. So it is negative just then, and one load gives
a reader both facts. All times are nanoseconds of the monotonic clock, which processes share.
"""

from __future__ import annotations

import time
from typing import NamedTuple

from shmreplay._table.placement import CLOCK_BYTES
from shmreplay._table.store import Store


class Times(NamedTuple):
    held: float  # seconds
    waiting: float


def _offset(store: Store, slot: int) -> int | None:
    """None for a segment of an older format."""
    region: int | None = store.layout.placement["regions"].get("clocks")
    return None if region is None else store.segment.body + region + CLOCK_BYTES * slot


class Clock:
    """For the holder of a slot."""

    def __init__(self, store: Store, slot: int) -> None:
        self._mapping, self._offset = store.segment.mapping, _offset(store, slot)
        self._word = 0
        if self._offset is not None:
            self._mapping.store(self._offset + 8, 0)
            self._mapping.store(self._offset, time.monotonic_ns())

    def set(self, is_waiting: bool) -> None:
        if self._offset is None:
            return
        if is_waiting != (self._word < 0):
            now = time.monotonic_ns()
            self._word += -now if is_waiting else now
        self._mapping.store(self._offset + 8, self._word)


def times_of(store: Store, slot: int) -> Times | None:
    offset = _offset(store, slot)
    if offset is None:
        return None
    taken_at, waiting = (store.segment.mapping.load(offset + n) for n in (0, 8))
    now = time.monotonic_ns()
    if waiting < 0:
        waiting += now
    held = max(now - taken_at, 1)
    return Times(held / 1e9, min(max(waiting, 0), held) / 1e9)
