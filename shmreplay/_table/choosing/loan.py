"""Letting writers pass the rate limiter, for someone who cannot go on without further rows."""

from __future__ import annotations

import contextlib
import math
import os
import time

from shmreplay._table.stats import slots_in_use
from shmreplay._table.store import Store
from shmreplay.errors import ClosedError

_STALL_SECONDS = 0.25


class Loan:
    """Counts rows as sampled that are not, until it is closed. Learners then owe them as usual."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.rows = 0  # that writers have been let add
        self._lent, self._sampled, self._since = 0, -1, 0.0

    def offer(self, rows: int, waiter: int | None = None, *, only_as_learner: bool = False) -> None:
        """Grant it if the writers wait for learners, and no other is at work.

        `waiter` is the caller's own slot, or -1. By default all those of its process are.
        """
        store, pid = self._store, os.getpid()
        if store.ring.may_add():
            return
        if (sampled := store.ring.counters()["sampled"]) != self._sampled:
            self._sampled, self._since = sampled, time.monotonic()
        if time.monotonic() - self._since < _STALL_SECONDS:
            return
        learners = [slot for slot in slots_in_use(store) if slot["role"] == "learner"]
        if only_as_learner and not any(slot["pid"] == pid for slot in learners):
            return
        key, own = ("pid", pid) if waiter is None else ("slot", waiter)
        if all(slot["waiting_for"] or slot[key] == own for slot in learners):
            self.grant(rows)

    def grant(self, rows: int) -> None:
        """If the writers wait for learners, let them add about `rows` more."""
        ring, limiter = self._store.ring, self._store.layout.limiter
        if not limiter or not self._store.segment.writable or ring.may_add():
            return
        counters, ratio = ring.counters(), limiter.samples_per_insert or 0
        owed = (counters["inserted"] + rows - 1 - limiter.min_size) * ratio - counters["charged"]
        amount = max(0, math.ceil(owed - (limiter.tolerance or 0)))
        ring.charge(amount)
        self._lent, self.rows = self._lent + amount, self.rows + rows

    def close(self) -> None:
        lent, self._lent = self._lent, 0
        if lent:
            with contextlib.suppress(ClosedError):
                self._store.ring.charge(-lent)
