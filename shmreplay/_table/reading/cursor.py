"""Reading each row once: alone, or as one of a group."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shmreplay import _core
from shmreplay._base import checks, limits
from shmreplay._base.handle import Handle
from shmreplay._base.tree import Batch, tree_concatenate, tree_map, tree_take
from shmreplay._shm.descriptors import Seat
from shmreplay._table.choosing.loan import Loan
from shmreplay._table.choosing.plan import Plan, added_keys
from shmreplay._table.reading import groups, seats
from shmreplay._table.reading.missed import Missed
from shmreplay._table.reading.sweep import Sweep
from shmreplay._table.schema import Schema
from shmreplay._table.stats import slots_in_use
from shmreplay._table.store import Store
from shmreplay.errors import ClosedError, InputError


class Cursor(Handle):
    """Returns each row once, in order within its stream.

    `cursor()` of a table or a buffer makes one. One thread reads it, and any may close it.
    """

    def __init__(self, store: Store, lossless: bool, group: Any) -> None:
        self._store, self._ring = store, store.ring
        self._pid, self._closed, self._name = os.getpid(), False, group
        self._lock = threading.RLock()  # so that no seat is given up in the middle of a read
        self._opener, self._reader = threading.current_thread(), 0
        store.layout.require_order("a cursor")
        if lossless:
            seats.check_lossless(store)
        if lossless or group is not None:  # writers would take us for a free seat's dead holder
            seats.lossless_seats(store)
        self._group = None if group is None else _join(store, groups.check_name(group))
        self._seat = self._group.seat if self._group else -1
        self._hold: Seat | None = None
        if lossless:
            self._hold, self._seat = seats.hold_writers(store, self._group)
            store.jams[self] = Cursor._jams
        self._sweep = Sweep(store, self._seat if self._group else None)
        self._missed = Missed(store, self._sweep, lossless)
        self._plans = functools.lru_cache(8)(functools.partial(_plan, store.schema))
        # Rows that have left the ring's queue and not been returned, and the fields that they have.
        self._kept: list[Batch] = []
        self._kept_leaves: tuple[int, ...] = ()
        self._kept_rows = 0
        self._loan = Loan(store)  # it remembers for how long no learner has been at work

    def read(self, max_rows: int | None = None, *, fields: Sequence[str] | None = None) -> Batch:
        """Read the oldest rows that have not been returned yet, without waiting.

        Args:
            max_rows: By default all that are there.
            fields: The paths to copy, by default all.

        Returns:
            A batch, which may be empty.

        Raises:
            InputError: A path is unknown, or rows are kept from a `take` that asked for other
                fields.
        """
        most = 2**62 if max_rows is None else checks.integer("max_rows", max_rows, 0)
        if self._pid != os.getpid():  # before the lock, which a fork may have copied as held
            self._check()
        with self._lock:
            if self._closed:
                self._check()
            plan = self._begin(fields)
            if not self._kept_rows and self._sweep.is_idle and (batch := self._read_on(plan, most)):
                return batch
            missing = max(0, most - self._kept_rows)
            self._sweep.fill(min(missing, 2 * self._store.layout.capacity))
            self._move_in(plan, min(missing, len(self._sweep.queue)), lambda advance: advance())
            return self._give_out(most)

    def _read_on(self, plan: Plan, most: int) -> Batch | None:
        """The short way, for a cursor that keeps up with writers who leave no holes."""
        sweep, group = self._sweep, self._group
        if not (found := self._ring.read_on(plan, sweep.position, most, self._seat, bool(group))):
            return None
        batch, sweep.position, read, lowest, lost = found
        if group:
            group.count(read)
        else:
            self._missed.note(read, lowest, lost)
        if lost:
            return _first_rows(batch, read) if read else None
        return batch

    def take(
        self, count: int, timeout: float | None = None, *, fields: Sequence[str] | None = None
    ) -> Batch:
        """Wait for exactly `count` rows. They move into the cursor as they arrive.

        Args:
            count: It may be more than the ring holds.
            timeout: In seconds; by default it waits for ever.
            fields: The paths to copy, by default all.

        Returns:
            A batch of `count` rows.

        Raises:
            WaitTimeoutError: The time ran out. The next call, with the same `fields`, returns the
                rows so far.
            ClosedError: The cursor was closed, or the owner is gone.
        """
        count, timeout = (
            checks.integer("count", count, 0, limits.MAX_BATCH),
            checks.seconds(timeout),
        )
        self._check()
        plan, missing = self._begin(fields), max(0, count - self._kept_rows)

        def wait(advance: Callable[[], int]) -> None:
            if lacking := advance():

                def full() -> bool:
                    nonlocal lacking
                    if lacking := advance():
                        self._loan.offer(lacking)
                    return not lacking

                with contextlib.closing(self._loan):
                    self._store.wait(full, lambda: f"{lacking:,} more of {count:,} rows", timeout)

        self._move_in(plan, missing, wait)
        return self._give_out(count)

    def _begin(self, fields: Any) -> Plan:
        self._reader = threading.get_ident()
        plan = self._plans(fields if fields is None else checks.paths("fields", fields))
        if self._kept_rows and plan.leaves != self._kept_leaves:
            raise InputError(
                f"fields: this cursor keeps {self._kept_rows:,} rows with the fields of an earlier "
                "call. Ask for the same ones until those have been returned"
            )
        self._kept_leaves = plan.leaves
        return plan

    def _move_in(self, plan: Plan, rows: int, drive: Callable[[Callable[[], int]], object]) -> None:
        """Keep up to `rows` more. `drive` gets a function that moves what is there, and returns
        how many are still lacking."""
        request, filled = self._ring.request(plan._replace(rows=rows), None, None), 0
        assert request

        def advance() -> int:
            nonlocal filled
            with self._lock:
                self._check()
                sweep, wanted = self._sweep, rows - filled
                while filled < rows:
                    sweep.fill(wanted)
                    queue, before = sweep.queue, filled
                    used, filled = request.read(queue, filled, rows, self._seat, bool(self._group))
                    sweep.queue = queue[used:]
                    self._note(request, before, filled, used)
                    if len(queue) < wanted:
                        break
                    wanted *= 2  # others are taking or overwriting the front: get ahead of them
            return rows - filled

        try:
            drive(advance)
        finally:
            batch = request.unpack(filled)
            batch = _first_rows(batch, filled) if filled < rows else batch
            if not self._kept_rows:
                self._kept = [batch]
            elif filled:
                self._kept.append(batch)
            self._kept_rows += filled

    def _note(self, request: _core.Request, start: int, stop: int, used: int) -> None:
        if not self._group:
            lowest = int(request.batch["ids"][start]) if stop > start else _core.MAX_ID
            self._missed.note(stop - start, lowest, used - (stop - start))
        elif stop > start:
            self._group.count(stop - start)

    def _give_out(self, most: int) -> Batch:
        batch, rest = tree_concatenate(self._kept), []
        if self._kept_rows > most:
            batch, rest = tree_take(batch, slice(most)), [tree_take(batch, slice(most, None))]
        self._kept, self._kept_rows = rest, max(0, self._kept_rows - most)
        result: Batch = batch
        return result

    def wait(self, timeout: float | None = None) -> None:
        """Wait until there is a row to read. In a group, another member may take it first.

        Args:
            timeout: In seconds; by default it waits for ever.

        Raises:
            WaitTimeoutError: The time ran out.
            ClosedError: The cursor was closed, or the owner is gone.
        """

        def has_rows() -> bool:
            self._check()
            with self._lock:
                if not (found := self._kept_rows or self._sweep.first() is not None):
                    self._loan.offer(1, only_as_learner=True)
            return bool(found)

        with contextlib.closing(self._loan):
            self._store.wait(has_rows, lambda: "a new row", checks.seconds(timeout))

    def _jams(self) -> bool:
        """Whether writers wait for this cursor, and only the calling thread would read it."""
        if self._reader:
            ours = self._reader == threading.get_ident()
        else:
            users = [t for t in threading.enumerate() if not t.name.startswith("shmreplay")]
            ours = users == [self._opener] == [threading.current_thread()]
        if not ours or self._closed or self._pid != os.getpid() or not self._hold:
            return False
        with self._lock:
            oldest = self._ring.counters()["head"] - self._store.layout.capacity
            first = self._sweep.first()
            if first is None or self._closed or not self._hold.is_only_holder():
                return False
            slots = [s["slot"] for s in slots_in_use(self._store) if s["waiting_for"] == "cursor"]
            in_the_heap = np.array(list(map(self._ring.in_the_way, slots)), np.int64)
            return bool(
                slots and (first < oldest or len(self._ring.unseen(self._seat, in_the_heap)))
            )

    @property
    def missed(self) -> int:
        """How many rows went before they were read: by this cursor, or by any of its group.

        It is exact while nothing else is running, to within one for each writer that was killed.
        """
        if not self._closed and self._pid == os.getpid():
            with self._lock, contextlib.suppress(ClosedError):
                if self._group:
                    self._missed.count = self._group.progress().missed
                else:
                    self._missed.recount()
        return self._missed.count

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
            if self._group and self._kept_rows and not self._closed:
                self._group.count(-self._kept_rows)  # so that the group counts them as missed
            self._missed.count, self._closed = self.missed, True
            if self._hold:
                self._hold.release()
                seats.lossless_seats(self._store)

    def __reduce__(self) -> Any:
        raise InputError(
            "a cursor cannot go to another process; send the buffer, and open one there"
        )

    def __repr__(self) -> str:
        group = f" group={self._name!r}" if self._group else ""
        return f"<Cursor on {self._store.segment.name} lossless={self._hold is not None}{group}>"


def _first_rows(batch: Batch, count: int) -> Batch:
    """Of one that has been unpacked for so many, which are all that its RaggedArrays have."""
    first: Batch = tree_map(lambda c: c[:count].copy() if isinstance(c, np.ndarray) else c, batch)
    return first


def _join(store: Store, name: str) -> groups.Group:
    store.require_writable("take rows for a group")
    store.layout.require_format_2("group", "it has no room for one")
    return groups.join(store, name)


def _plan(schema: Schema, fields: tuple[str, ...] | None) -> Plan:
    template, leaves = schema.select(fields)
    return Plan(template | added_keys(schema, "ids"), leaves, 0)
