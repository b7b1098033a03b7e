"""Letting writers pass the rate limiter for someone who waits for rows before sampling any."""

from __future__ import annotations

import contextlib
import math
import time

from shmreplay._table.slots import Slot
from shmreplay._table.stats import stats
from shmreplay._table.store import Store
from shmreplay.errors import ClosedError

_STALL_SECONDS = 0.25


class Loan:
    """Counts rows as sampled that are not, until it is closed. Learners then owe them as usual."""

    def __init__(self, store: Store, own_slot: Slot | None) -> None:
        self._store, self._own = store, own_slot.index if own_slot else -1
        self._lent, self._sampled, self._since = 0, -1, 0.0

    def offer(self, rows: int) -> None:
        """Let `rows` more be added, if the writers wait for learners and none is at work."""
        store, limiter = self._store, self._store.layout.limiter
        if not limiter or not store.segment.writable or store.ring.may_add():
            return
        if (sampled := store.ring.counters()["sampled"]) != self._sampled:
            self._sampled, self._since = sampled, time.monotonic()
        if time.monotonic() - self._since < _STALL_SECONDS:
            return
        others = (slot for slot in stats(store)["slots"] if slot["slot"] != self._own)
        if not any(slot["role"] == "learner" and not slot["waiting_for"] for slot in others):
            amount = math.ceil(rows * (limiter.samples_per_insert or 0))
            store.ring.charge(amount)
            self._lent += amount

    def close(self) -> None:
        lent, self._lent = self._lent, 0
        if lent:
            with contextlib.suppress(ClosedError):
                self._store.ring.charge(-lent)
