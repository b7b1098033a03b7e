"""Letting writers pass the rate limiter, for someone who cannot go on without further rows.

A permit says "writers may go on until the ring's `added` is N". It is a shared lock on the byte
`_FIRST_LOCK + N` of the segment, and a writer that the limiter holds asks the kernel whether any
byte beyond the current count is locked. So a permit ends when its process dies, allows a bounded
number of rows if that process is stopped, and reaches no checkpoint. The limiter's own counts never
hear of it: they go on saying how far the learners are behind.

Draws that find nothing must not let the writers run away, so their permits have a common cap. It is
counted from the last row that the limiter allows, or from the last row that is excused if that is
later. A permit that has done its job excuses the rows added so far, and so does a removal.
Otherwise rows that learners can never pay for, such as those that a filter passes over, would use
the cap up for good.
"""

from __future__ import annotations

import math
import os
import time

from shmreplay._shm.descriptors import Seat
from shmreplay._table.events import RingEvent
from shmreplay._table.slots import slots_in_use
from shmreplay._table.store import Store

_FIRST_LOCK = 2**56  # above every other lock
_STALL_SECONDS = 0.25  # without a draw, before learners count as not at work


def _lock_for(added: int) -> int:
    return _FIRST_LOCK + added % _FIRST_LOCK  # a damaged count must not name another lock


def writers_may_add(store: Store) -> bool:
    """Whether the limiter lets them, or anybody's permit does."""
    if store.ring.may_add():
        return True
    return store.segment.is_locked(_lock_for(store.ring.added()) + 1, or_above=True)


class Permit:
    """One waiter's. It allows nothing until it is granted, and can be granted again and again."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._seats: list[Seat] = []  # two while the permit is being moved
        self._was_granted = False
        self._sampled, self._sampled_at = -1, 0.0  # the learners' count, and when it last changed

    def offer(self, until: int, own_slot: int | None = None, only_as_learner: bool = False) -> None:
        """Grant it while the writers wait for learners and none is at work, and else withdraw it.

        `own_slot` is the waiter's slot as a learner, or -1. By default all those of its process
        are its own. With `only_as_learner`, it must have one.
        """
        if self._store.ring.may_add() or not self._learners_are_idle(own_slot, only_as_learner):
            self.withdraw()
        else:
            self._grant(until)

    def _learners_are_idle(self, own_slot: int | None, only_as_learner: bool) -> bool:
        sampled = self._store.ring.counters()["sampled"]
        if sampled != self._sampled:
            self._sampled, self._sampled_at = sampled, time.monotonic()
        if time.monotonic() - self._sampled_at < _STALL_SECONDS:
            return False
        learners = [slot for slot in slots_in_use(self._store) if slot["role"] == "learner"]
        if own_slot is None:
            others = [slot for slot in learners if slot["pid"] != os.getpid()]
        else:
            others = [slot for slot in learners if slot["slot"] != own_slot]
        if only_as_learner and len(others) == len(learners):
            return False
        return all(slot["waiting_for"] for slot in others)

    def grant_for_draw(self, rows: int, most_ahead: int) -> bool:
        """Allow `rows` more, for a draw that finds too few. Returns whether writers may add.

        However many draws ask, the writers get no further ahead than `most_ahead`.
        """
        store, limiter = self._store, self._store.layout.limiter
        if writers_may_add(store):
            return True
        assert limiter and limiter.samples_per_insert and limiter.tolerance is not None
        counters = store.ring.counters()
        paid_for = (counters["charged"] + limiter.tolerance) / limiter.samples_per_insert
        ahead = counters["inserted"] - limiter.min_size - math.floor(min(paid_for, 2**62))
        room = most_ahead - min(ahead, counters["added"] - counters["excused"])
        if room > 0:
            self._grant(counters["added"] + min(rows, room))
        return room > 0

    def _grant(self, until: int) -> None:
        number = _lock_for(until)
        if not self._store.segment.writable or (self._seats and self._seats[-1].number == number):
            return
        self._was_granted = True
        self._seats.append(self._store.segment.seat())
        self._seats[-1].take([number], shared=True)
        self._release(self._seats[:-1])
        self._store.notify(RingEvent.MAY_ADD)

    def fulfil(self) -> None:
        """Withdraw it, because its holder has got the rows that it waited for."""
        self.withdraw()
        if self._was_granted:
            self._was_granted = False
            self._store.ring.excuse_added()

    def withdraw(self) -> None:
        self._release(self._seats.copy())

    def _release(self, seats: list[Seat]) -> None:
        for seat in seats:
            seat.release()
        self._seats = [seat for seat in self._seats if seat not in seats]
