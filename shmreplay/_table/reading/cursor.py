"""Reading each row once."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay import _core
from shmreplay._base import checks
from shmreplay._base.handle import Handle
from shmreplay._base.tree import Batch, tree_take
from shmreplay._shm.descriptors import Seat
from shmreplay._table.reading.lookup import Lookup
from shmreplay._table.reading.sweep import Sweep
from shmreplay._table.slots import CURSOR_LOCKS, lossless_seats
from shmreplay._table.store import Store
from shmreplay.errors import ClosedError, InputError, NoSlotError


class Cursor(Handle):
    """Returns each row once, in order within its stream. One thread reads; any may close it."""

    def __init__(self, store: Store, lookup: Lookup, lossless: bool) -> None:
        self._store, self._ring, self._lookup = store, store.ring, lookup
        self._pid, self._closed = os.getpid(), False
        self._lock = threading.RLock()  # so that no seat is given up in the middle of a read
        self._seat = self._take_seat() if lossless else None
        self._sweep = Sweep(store)
        counters = self._ring.counters()
        self._lowest = _core.MAX_ID  # of the ids returned
        self._missed, self._floor = 0, counters["floor"]
        self._accounted = counters["evicted"]  # rows returned, or gone before the cursor began
        self._recounted_at = _moment(counters)
        if store.layout.stack and store.has_wrapped():  # some rows have lost a frame
            whole = self._ring.count_held(self._sweep.position, counters["head"])
            self._accounted = max(self._accounted, counters["added"] - whole)

    @property
    def _queue(self) -> NDArray[np.int64]:
        return self._sweep.queue

    def _take_seat(self) -> Seat:
        if self._store.layout.stack:
            raise InputError(
                "lossless=True is refused with frame_stack: a row that has been read still holds "
                "frames of unread ones, so it could not be given back to the writers"
            )
        if not self._store.segment.writable:
            raise InputError("lossless=True holds writers back, which a read-only handle cannot")
        seat = self._store.segment.seat()
        if not seat.take(CURSOR_LOCKS):
            raise NoSlotError(f"a buffer has {_core.LOSSLESS_SEATS} lossless cursors at most")
        self._ring.activate_seat(CURSOR_LOCKS.index(seat.number))
        return seat

    def read(self, max_rows: int | None = None, *, fields: Sequence[str] | None = None) -> Batch:
        """The oldest rows that this cursor has not returned yet. There may be none.

        `fields` are the paths to copy, by default all.
        """
        self._check()
        capacity = self._store.layout.capacity
        most = 2 * capacity if max_rows is None else checks.integer("max_rows", max_rows, 0)
        with self._lock:
            self._check()
            return self._read(most, fields if fields is None else checks.paths("fields", fields))

    def _read(self, most: int, fields: tuple[str, ...] | None) -> Batch:
        sweep, wanted = self._sweep, most
        while True:
            sweep.fill(wanted)
            ids = sweep.queue[:wanted]
            batch = self._lookup.get(ids, fields)
            kept = np.flatnonzero(batch.pop("mask"))[:most]
            if len(kept) == most or len(ids) < wanted:
                break
            # Writers are overwriting the front of the queue: reach further, to get ahead of them.
            queued = len(sweep.queue)
            sweep.drop_overwritten()
            self._missed += (queued - len(sweep.queue)) * bool(self._seat)
            wanted += max(most - len(kept), wanted - most)
        if len(kept) < len(ids):
            batch = tree_take(batch, kept)
        ids = ids[: kept[-1] + 1] if 0 < len(kept) == most else ids
        lowest = min([self._lowest, *batch["ids"][:1].tolist()])
        state = sweep.queue[len(ids) :], self._accounted + len(kept), lowest
        # Rows leave the queue last: after Ctrl-C, none may be both forgotten and unmarked.
        if self._seat:
            self._missed += len(ids) - len(kept)
            self._ring.mark_seen(CURSOR_LOCKS.index(self._seat.number), ids)
        sweep.queue, self._accounted, self._lowest = state
        return batch

    def wait(self, timeout: float | None = None) -> None:
        """Wait until there is a row to read."""

        def has_rows() -> bool:
            self._check()
            with self._lock:
                self._sweep.fill(1)
                return len(self._queue) > 0

        self._store.wait(has_rows, lambda: "a new row", checks.seconds(timeout))

    @property
    def missed(self) -> int:
        """How many rows were overwritten or cleared before they were read.

        It is exact while no add is running, to within one for each writer that was killed.
        """
        if not self._closed and self._pid == os.getpid():
            with self._lock, contextlib.suppress(ClosedError):
                self._recount()
        return self._missed

    def _recount(self) -> None:
        """Count the rows that are held and unread: by looking at those, or at the read ones."""
        counters = self._ring.counters()  # first: what happens later can only lower the result
        sweep, head = self._sweep, counters["head"]
        overwrites = not self._seat and self._store.has_wrapped()
        if not (overwrites or counters["floor"] != self._floor) or self._recounted_at == _moment(
            counters
        ):
            return
        sweep.drop_overwritten()
        passed = sweep.position
        if passed - self._lowest < head - passed and not self._store.layout.stack:
            unread = (
                counters["added"]
                - counters["evicted"]
                - self._ring.count_held(self._lowest, passed)
            )
            sweep.move_to(passed)
            unread += int(np.count_nonzero(sweep.queue >= self._lowest))
        else:
            unread = self._ring.count_held(passed, head)
            sweep.move_to(passed)
            unread += len(sweep.queue)
        self._missed = max(self._missed, counters["added"] - self._accounted - unread)
        self._recounted_at = _moment(counters)

    def _check(self) -> None:
        if self._closed:
            raise ClosedError("this cursor is closed")
        if self._pid != os.getpid():
            raise ClosedError("this cursor belongs to the parent process; open one in the child")

    def close(self) -> None:
        """Stop reading. A lossless cursor no longer holds writers back."""
        if self._pid != os.getpid():
            return
        with self._lock, contextlib.suppress(ClosedError):
            self._missed, self._closed = self.missed, True
            if self._seat:
                self._seat.release()
                lossless_seats(self._store)

    def __reduce__(self) -> Any:
        raise InputError(
            "a cursor cannot go to another process; send the buffer, and open one there"
        )

    def __repr__(self) -> str:
        return f"<Cursor on {self._store.segment.name} lossless={self._seat is not None}>"


def _moment(counters: dict[str, int]) -> tuple[int, ...]:
    return counters["added"], counters["evicted"], counters["head"]
