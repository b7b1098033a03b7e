"""A handle as a learner: its slot, and its waits for the limiter and for rows."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from shmreplay._base import interrupts, waiting
from shmreplay._base.waiting import Deadline
from shmreplay._table.events import RingEvent
from shmreplay._table.permits import Permit, writers_may_add
from shmreplay._table.slots import Slot, Waiting, reader_slot
from shmreplay._table.store import Store
from shmreplay.errors import EmptyError, WaitTimeoutError

# On a tiny ring, every row can be in the middle of a write for a moment.
_GRACE_SECONDS = 0.5
_LONGEST_RUN = 64  # of ids that a writer reserves: see csrc/table/claim.c


class Learner:
    def __init__(self, store: Store, limited: bool) -> None:
        self._store, self._ring = store, store.ring
        #: Whether the limiter has a say in its draws.
        self.limited = limited and store.segment.writable and store.layout.limiter is not None
        self.slot: Slot | None = None
        self._has_looked = self._closed = False
        self._waiting_threads: set[int] = set()

    def slot_index(self) -> int:
        """That of its slot, which is taken at the first draw and again after a fork; or -1."""
        inherited = self.slot is not None and self.slot.seat.fd < 0
        if (inherited or not self._has_looked) and not self._closed:
            interrupts.opening(self._take_slot)
        return self.slot.index if self.slot else -1

    def _take_slot(self) -> None:
        """Threads may get here together. The first to store its slot wins."""
        old = self.slot
        new = reader_slot(self._store)
        if self.slot is old:  # no other thread runs between this line and the next
            self.slot, self._has_looked = new, True
        for unused in (old, new):
            if unused and unused is not self.slot:
                unused.release()
        if self._closed:  # meanwhile, by another thread
            self.close()

    def count(self, rows: int, *, charge: bool = False) -> int:
        """Count rows as sampled that no `Draw` has counted. With `charge`, for the limiter too.

        Returns the tag that a refund needs.
        """
        if not self._store.segment.writable:
            return 0
        return self._ring.count_sampled(rows, self.slot_index(), charge)

    def wait_for_limiter(self, admitted: Callable[[], bool], deadline: Deadline) -> None:
        if self.limited and not admitted():
            self.slot_index()
            event = self._store.event(RingEvent.MAY_SAMPLE)
            self._wait(admitted, self._why_not_admitted, deadline, event)

    def _why_not_admitted(self) -> str:
        held, limiter = self._ring.held(), self._store.layout.limiter
        if limiter and self._ring.counters()["inserted"] < limiter.min_size:
            return f"the limiter's min_size of {limiter.min_size:,} rows; the buffer holds {held:,}"
        return "writers to add: learners are ahead of the rate limiter"

    def retry(
        self, attempt: Callable[[], bool], why: Callable[[], str], deadline: Deadline
    ) -> None:
        """Repeat an attempt to draw: as a wait if there is a limiter, otherwise for a moment."""
        if self.limited:
            self._retry_while_writers_add(attempt, why, deadline)
            return
        left = deadline.seconds_left()
        grace = _GRACE_SECONDS if left is None else min(left, _GRACE_SECONDS)
        try:
            waiting.wait(attempt, why, grace)
        except WaitTimeoutError:
            raise EmptyError(f"nothing to sample: {why()}") from None

    def _retry_while_writers_add(
        self, attempt: Callable[[], bool], why: Callable[[], str], deadline: Deadline
    ) -> None:
        writers_free_at, added = time.monotonic(), self._ring.added()

        def attempt_unless_hopeless() -> bool:
            nonlocal writers_free_at, added
            if attempt():
                return True
            before, added = added, self._ring.added()
            if added != before or writers_may_add(self._store):
                writers_free_at = time.monotonic()
            elif time.monotonic() - writers_free_at > _GRACE_SECONDS:
                raise hopeless(why())
            return False

        self.slot_index()
        # With no event, since an attempt may scan the ring, which is too much to do at each add.
        self._wait(attempt_unless_hopeless, lambda: f"rows to sample: {why()}", deadline, None)

    def wait_for(self, size: int, deadline: Deadline) -> None:
        """Wait until `size` rows are held, or as many as there is room for."""
        store, ring, permit = self._store, self._ring, Permit(self._store)
        earlier_evictions = 0
        if store.layout.max_times_sampled:  # draws may have made room in the heap since those
            earlier_evictions = ring.counters()["heap_evicted"]

        def reached() -> bool:
            counters = ring.counters()
            lacking = size - counters["held"]
            if lacking <= 0 or store.is_full_early(earlier_evictions):
                permit.fulfil()
                return True
            permit.offer(counters["added"] + lacking, self.slot.index if self.slot else -1)
            return False

        def why() -> str:
            held_back = "" if writers_may_add(store) else ", and writers wait for the rate limiter"
            return f"{size:,} rows; the buffer holds {ring.held():,}{held_back}"

        def due() -> int:
            counters = ring.counters()
            reserved = _LONGEST_RUN * counters["slots_used"]  # ids below the head that may fill
            lacking = min(size - counters["held"], waiting.FURTHEST_DUE)
            return counters["head"] + max(lacking - reserved, 0)

        event = store.event(RingEvent.ROWS_CAME, due)
        interrupts.with_cleanup(lambda: self._wait(reached, why, deadline, event), permit.withdraw)

    def _wait(
        self,
        ready: Callable[[], bool],
        why: Callable[[], str],
        deadline: Deadline,
        event: waiting.Event | None,
    ) -> None:
        slot, thread = self.slot, threading.get_ident()

        def ready_unless_jammed() -> bool:
            if ready():
                return True
            self.check_jams()
            return False

        def wait() -> None:
            self._waiting_threads.add(thread)
            if slot:
                slot.show(Waiting.writers)
            self._store.wait(ready_unless_jammed, why, deadline, event)

        def stop_waiting() -> None:
            self._waiting_threads.discard(thread)
            if slot and not self._waiting_threads:
                slot.show(None)

        interrupts.with_cleanup(wait, stop_waiting)

    def check_jams(self) -> None:
        """Raise if a draw waits for writers who wait for a cursor that the calling thread reads."""
        if not self._waiting_threads:
            return
        if any(jams(cursor) for cursor, jams in list(self._store.jams.items())):
            raise EmptyError(
                "nothing to sample: writers wait for a lossless cursor that this thread reads. "
                "Read it first, or in another thread"
            )

    def close(self) -> None:
        self._closed = True
        if self.slot:
            self.slot.release()


def hopeless(reason: str) -> EmptyError:
    return EmptyError(
        f"nothing to sample: {reason}, and the rate limiter lets no writer add. Raise its min_size "
        "or its tolerance"
    )
