"""Reading each row once."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from .. import _checks, _core
from .._descriptors import Seat
from .._handle import Handle
from .._schema import Batch
from .._store import CURSOR_LOCKS, Store
from ..errors import ClosedError, FormatError, InputError, NoSlotError


class Cursor(Handle):
    """Returns each row once, in order within its stream. It belongs to one thread.

    Ids are handed out before their rows are written, so the cursor remembers the holes that it has
    passed, one for each position at most, and looks at them again with every sweep.
    """

    def __init__(self, store: Store, lossless: bool) -> None:
        self._store, self._ring = store, store.ring
        self._pid: int | None = os.getpid()
        self._seat = self._take_seat() if lossless else None
        counters = self._ring.counters()
        self._swept_to = counters["origin"]
        self._holes = self._queue = np.zeros(0, np.int64)
        self._missed = 0
        self._accounted = counters["evicted"]  # rows returned, or gone before the cursor began
        self._recounted_at = -1
        if store.layout.frame_stack and self._store.has_wrapped():
            self._sweep()
            self._accounted += self._drop_overwritten()

    def _take_seat(self) -> Seat:
        if self._store.layout.frame_stack:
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

    def read(self, max_rows: int | None = None) -> Batch:
        """The oldest rows that this cursor has not returned yet. There may be none."""
        self._check()
        capacity, leaves = self._store.layout.capacity, len(self._store.schema.leaves)
        most = 2 * capacity if max_rows is None else _checks.integer("max_rows", max_rows, 0)
        if len(self._queue) < most:
            self._sweep()
        ids = self._queue[:most]
        columns, held = self._ring.read(ids, 0, leaves)
        if not held.all() and len(self._queue) >= most:  # writers have lapped the queue
            self._sweep()
            self._drop_overwritten()
            ids = self._queue[:most]
            columns, held = self._ring.read(ids, 0, leaves)
        if not held.all():
            columns = [column[held] for column in columns]
            self._recounted_at = -1
        batch = self._store.schema.nest(columns) | {"ids": ids[held]}
        accounted, rest = self._accounted + len(batch["ids"]), self._queue[len(ids) :]
        # Rows leave the queue last: after Ctrl-C, none may be both forgotten and unmarked.
        if self._seat:
            self._missed += len(ids) - len(batch["ids"])
            self._ring.mark_seen(CURSOR_LOCKS.index(self._seat.number), ids)
        self._queue, self._accounted = rest, accounted
        return batch

    def wait(self, timeout: float | None = None) -> None:
        """Wait until there is a row to read."""

        def has_rows() -> bool:
            self._check()
            if not len(self._queue):
                self._sweep()
            return len(self._queue) > 0

        self._store.wait(has_rows, lambda: "a new row", _checks.seconds(timeout))

    @property
    def missed(self) -> int:
        """How many rows were overwritten before they were read.

        It is exact while no add is running, to within one for each writer that was killed.
        """
        if self._seat or self._pid != os.getpid() or self._ring.closed:
            return self._missed
        counters = self._ring.counters()  # first: rows that come later can only lower the count
        added = counters["added"]
        if self._store.has_wrapped() and added != self._recounted_at:
            self._sweep()
            self._drop_overwritten()
            self._missed = max(self._missed, added - self._accounted - len(self._queue))
            self._recounted_at = added if self._swept_to == counters["head"] else -1
        return self._missed

    def _sweep(self) -> None:
        """Queue the rows that have been committed since the last sweep."""
        capacity, start = self._store.layout.capacity, self._swept_to
        head = self._ring.counters()["head"]
        if not 0 <= start <= head:
            raise FormatError(f"{self._store.segment.path} is damaged: its head has gone back")
        bounds = np.arange(start, min(head, start + capacity), dtype=np.int64)
        if len(self._holes):
            places = (self._holes - start) % capacity
            again = places < len(bounds)
            bounds[places[again]] = self._holes[again]
            bounds = np.concatenate([self._holes[~again], bounds])
        # A row is committed after the one before it in its stream. So once a pass finds nothing
        # new, no row that was found is ahead of its predecessor.
        found = []
        while len(bounds):
            ids, left = self._ring.sweep(bounds, head)
            bounds = bounds[:left]
            if not len(ids):
                break
            found.append(ids)
        queue = (
            np.sort(np.concatenate([self._queue, *found]), kind="stable") if found else self._queue
        )
        self._holes, self._swept_to, self._queue = bounds.copy(), head, queue

    def _drop_overwritten(self) -> int:
        before = len(self._queue)
        self._queue = self._queue[self._ring.holds(self._queue)]
        return before - len(self._queue)

    def _check(self) -> None:
        if self._pid is None:
            raise ClosedError("this cursor is closed")
        if self._pid != os.getpid():
            raise ClosedError("this cursor belongs to the parent process; open one in the child")

    def close(self) -> None:
        """Stop reading. A lossless cursor no longer holds writers back."""
        self._missed = self.missed
        self._pid = None
        if self._seat:
            self._seat.release()
            if not self._ring.closed:
                self._store.lossless_seats()

    def __reduce__(self) -> Any:
        raise InputError(
            "a cursor cannot go to another process; send the buffer, and open one there"
        )

    def __repr__(self) -> str:
        return f"<Cursor on {self._store.segment.name} lossless={self._seat is not None}>"
