"""Reading each row once: alone, or as one of a group."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shmreplay import _core
from shmreplay._base import checks, interrupts, limits
from shmreplay._base.handle import Handle
from shmreplay._base.tree import Batch
from shmreplay._base.waiting import Deadline
from shmreplay._shm.descriptors import Seat
from shmreplay._table.choosing.plan import added_keys
from shmreplay._table.events import RingEvent
from shmreplay._table.permits import Permit
from shmreplay._table.reading import groups, seats
from shmreplay._table.reading.kept import KeptRows
from shmreplay._table.reading.missed import Missed
from shmreplay._table.reading.sweep import Sweep
from shmreplay._table.schema import Schema
from shmreplay._table.slots import slots_in_use
from shmreplay._table.store import Store
from shmreplay.errors import ClosedError, InputError


class _Fields(NamedTuple):
    leaves: tuple[int, ...]
    query: _core.Query


class Cursor(Handle):
    """A reader that returns each row once, where sampling would pick at random.

    You get one from `cursor()` on a table or a buffer. The rows of each stream come in order. Only
    one thread may read from a cursor, but any thread may close it.
    """

    _hold: Seat | None  # the lock of a cursor that holds writers back

    def __init__(self, store: Store, lossless: bool, group: Any, starts_now: bool = False) -> None:
        store.layout.rule.require_order("a cursor")
        if lossless:
            seats.check_lossless(store, "lossless=True")
        self._join(store, lossless, group, groups.Terms(starts_now, acknowledges=False))
        if lossless:
            self._hold = store.segment.seat()
            self._seat = seats.hold_writers(store, self._group, self._hold)
            store.jams[self] = Cursor._jams
        self._sweep = Sweep(store, self._seat, self._group is not None)
        self._kept = KeptRows(self._sweep)
        self._missed = Missed(store, self._sweep, lossless)
        if starts_now and not self._group:
            self._missed.start_now(self._seat)

    def _join(self, store: Store, lossless: bool, group: Any, terms: groups.Terms) -> None:
        """Set up all that does not depend on how it marks rows."""
        self._store, self._ring = store, store.ring
        self._pid, self._closed, self._name = os.getpid(), False, group
        self._lock = threading.RLock()  # so that no seat is given up in the middle of a read
        self._opener, self._reader = threading.current_thread(), 0
        if lossless or group is not None:  # writers would take us for a free seat's dead holder
            seats.lossless_seats(store)
        self._group = None if group is None else _join(store, groups.check_name(group), terms)
        self._seat = self._group.seat if self._group else -1
        self._hold = None
        self._select = functools.lru_cache(8)(functools.partial(_select, store.schema))
        self._fields = self._select(None)  # those of the rows that it keeps
        self._permit = Permit(store)  # it remembers for how long no learner has been at work
        self._last_missed = 0

    def read(self, max_rows: int | None = None, *, fields: Sequence[str] | None = None) -> Batch:
        """Read the oldest rows that have not been returned yet, without waiting.

        Args:
            max_rows: How many rows to return at most. By default all unread rows.
            fields: The fields to return, as paths such as `["reward", "obs.camera"]`. By default
                all.

        Returns:
            A batch, which may be empty.

        Raises:
            InputError: A path is unknown, or the cursor still holds rows from an unfinished `take`
                that asked for other fields.
        """
        most = 2**62 if max_rows is None else checks.integer("max_rows", max_rows, 0)
        query = self._begin(fields)
        kept = self._move_in(query, most)
        if kept and most:
            return self._kept.deliver(kept if kept < most else most)
        return self._no_rows(query)

    def take(
        self, count: int, timeout: float | None = None, *, fields: Sequence[str] | None = None
    ) -> Batch:
        """Wait for exactly `count` rows, and return them.

        Neither a timeout nor Ctrl-C loses a row. The rows move into the cursor as they arrive. In
        an acknowledging group they stay with the group until all of them are there.

        Args:
            count: How many rows to return. It may exceed the capacity, except with `ack=True`.
            timeout: How many seconds to wait. By default there is no limit.
            fields: The fields to return, as paths such as `["reward", "obs.camera"]`. By default
                all.

        Returns:
            A batch of `count` rows.

        Raises:
            WaitTimeoutError: The `timeout` ran out. The cursor keeps the rows that it has gathered
                for the next call, which must ask for the same `fields`.
            EmptyError: In an acknowledging group, there are too few rows, and the writers have no
                room for more until those are done. With a `timeout`, the call waits instead.
            ClosedError: The cursor was closed, or the creator of the buffer has closed it or died.
        """
        count = checks.integer("count", count, 0, limits.MAX_BATCH)
        deadline = Deadline(checks.seconds(timeout))
        query = self._begin(fields)
        if self._gather(query, count) < count:
            interrupts.with_cleanup(
                lambda: self._wait_for_rows(query, count, deadline), self._permit.withdraw
            )
        return self._kept.deliver(count) if count else self._no_rows(query)

    def _gather(self, query: _core.Query, count: int) -> int:
        """For a `take`. Returns how many of its rows are there."""
        return self._move_in(query, count)

    def _wait_for_rows(self, query: _core.Query, count: int, deadline: Deadline) -> None:
        layout, lacking = self._store.layout, count

        def has_enough() -> bool:
            nonlocal lacking
            added = self._ring.added()  # first, so that the permit allows no row too many
            lacking = count - self._gather(query, count)
            if lacking <= 0:
                self._permit.fulfil()
                return True
            if deadline.timeout is None:
                self._check_for_deadlock(count)
            self._permit.offer(added + min(lacking, layout.capacity))
            return False

        def due() -> int:
            """It wakes before the writers could overwrite what it has not read."""
            room = self._ring.held() if layout.has_census else layout.capacity
            return self._sweep.head_for(min(lacking, room // 4 + 1))

        event = self._store.event(RingEvent.ROWS_CAME, due)
        self._store.wait(has_enough, lambda: self._why_short(lacking, count), deadline, event)

    def _check_for_deadlock(self, count: int) -> None:
        """There is none here, since rows move into the cursor and so make room for the writers."""

    def _why_short(self, lacking: int, count: int) -> str:
        return f"{lacking:,} more of {count:,} rows"

    def _begin(self, fields: Any) -> _core.Query:
        if self._pid != os.getpid():  # before the lock, which a fork may have copied as held
            self._check()
        self._reader = threading.get_ident()
        asked = self._select(fields if fields is None else checks.paths("fields", fields))
        if asked is not self._fields:
            if len(self._kept) and asked.leaves != self._fields.leaves:
                raise InputError(
                    f"fields: this cursor keeps {len(self._kept):,} rows with the fields of an "
                    "earlier call. Ask for the same ones until those have been returned"
                )
            self._fields = asked
        return asked.query

    def _move_in(self, query: _core.Query, count: int) -> int:
        """Read until `count` rows are kept, or no more are there. Returns how many are kept."""
        sweep = self._sweep
        with self._lock:
            if self._closed:
                self._check()
            delivered = sweep.delivered
            lacking = delivered + count - sweep.read
            # The short way is for a cursor that keeps up with writers who leave no holes.
            if lacking > 0 and not (sweep.is_idle and sweep.read_fresh(query, lacking)):
                self._sweep_in(query, delivered + count)
        return sweep.read - delivered

    def _sweep_in(self, query: _core.Query, goal: int) -> None:
        """Read until the sweep's count of rows is `goal`, or it has as many as it first finds."""
        sweep = self._sweep
        wanted = min(goal - sweep.read, 2 * self._store.layout.capacity)
        sweep.fill(wanted)
        goal = min(goal, sweep.read + len(sweep.queue))
        while True:
            found = len(sweep.queue)
            sweep.read_queue(query, goal - sweep.read)
            if sweep.read == goal or found < wanted:
                return
            wanted *= 2  # others are taking or overwriting the front: get ahead of them
            sweep.fill(wanted)

    def _no_rows(self, query: _core.Query) -> Batch:
        return self._ring.request_for_ids(query, 0).unpack(0)

    def wait(self, timeout: float | None = None) -> None:
        """Wait until there is a row to read.

        In a group, another member may take that row before you read it.

        Args:
            timeout: How many seconds to wait. By default there is no limit.

        Raises:
            WaitTimeoutError: The `timeout` ran out.
            ClosedError: The cursor was closed, or the creator of the buffer has closed it or died.
        """
        deadline = Deadline(checks.seconds(timeout))

        def has_rows() -> bool:
            self._check()
            added = self._ring.added()
            if self._has_rows():
                self._permit.fulfil()
                return True
            self._permit.offer(added + 1, only_as_learner=True)
            return False

        def wait() -> None:
            event = self._store.event(RingEvent.ROWS_CAME, lambda: self._sweep.head_for(1))
            self._store.wait(has_rows, lambda: "a new row", deadline, event)

        interrupts.with_cleanup(wait, self._permit.withdraw)

    def _has_rows(self) -> bool:
        with self._lock:
            return len(self._kept) > 0 or self._sweep.first() is not None

    def ack(self, ids: ArrayLike) -> NDArray[np.bool_]:
        """Say that rows are done, so that the group never delivers them again.

        Only then may writers overwrite them. The cursor must have been opened with `ack=True`.

        Args:
            ids: The `ids` of rows that this cursor has returned, in an array of any shape.

        Returns:
            For each id, whether this call acknowledged the row. It is false for a row that is not
            with this cursor, as one that was acknowledged before, removed or cleared.

        Raises:
            InputError: The cursor was opened without `ack=True`, or the ids are not integers.

        Examples:
            >>> import numpy as np
            >>> import shmreplay as sr
            >>> with sr.Table(10, {"job": np.int64}) as jobs:
            ...     ids = jobs.writer().add_batch({"job": [7, 8, 9]})
            ...     with jobs.cursor(group="workers", ack=True) as cursor:
            ...         print(cursor.ack(cursor.take(2)["ids"][0]))
            ...     print(jobs.cursor(group="workers", ack=True).read()["job"])
            True
            [8 9]
        """
        raise InputError("ack needs a cursor that was opened with group= and ack=True")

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
            if self._closed or not self._hold.is_only_holder():
                return False
            return self._holds_writers()

    def _holds_writers(self) -> bool:
        """Whether a writer is waiting for a row that this cursor could read."""
        with self._lock:
            oldest = self._ring.counters()["head"] - self._store.layout.capacity
            if (first := self._sweep.first()) is None:
                return False
            slots = [s["slot"] for s in slots_in_use(self._store) if s["waiting_for"] == "cursor"]
            in_the_heap = np.array(list(map(self._ring.in_the_way, slots)), np.int64)
            return bool(slots and (first < oldest or len(self._sweep.untaken(in_the_heap))))

    @property
    def missed(self) -> int:
        """How many rows were overwritten or removed before they were read.

        In a group, this is the count of the whole group. It is exact while nothing else is running,
        except that each killed writer may put it off by one.
        """
        return self._count_missed()

    def _count_missed(self) -> int:
        if not self._closed and self._pid == os.getpid():
            with self._lock, contextlib.suppress(ClosedError):
                if self._group:
                    self._last_missed = self._group.progress().missed
                else:
                    self._last_missed = self._missed.count()
        return self._last_missed

    def _check(self) -> None:
        if self._closed:
            raise ClosedError("this cursor is closed")
        if self._pid != os.getpid():
            raise ClosedError("this cursor belongs to the parent process; open one in the child")

    def close(self) -> None:
        """Stop reading.

        A lossless cursor no longer holds writers back. With `ack=True`, the rows that it has not
        acknowledged return to the group.
        """
        if self._pid == os.getpid():
            interrupts.complete(self._close)

    def _close(self) -> None:
        with self._lock:
            self._sweep.drop_undelivered()
            self._count_missed()
            self._closed = True
            if self._hold:
                self._hold.release()
                with contextlib.suppress(ClosedError):
                    seats.lossless_seats(self._store)

    def __reduce__(self) -> Any:
        raise InputError(
            "a cursor cannot go to another process; send the buffer, and open one there"
        )

    def __repr__(self) -> str:
        group = f" group={self._name!r}" if self._group else ""
        return f"<Cursor on {self._store.segment.name} lossless={self._hold is not None}{group}>"


def _join(store: Store, name: str, terms: groups.Terms) -> groups.Group:
    store.require_writable("take rows for a group")
    store.layout.require_format_2("group", "it has no room for one")
    return groups.join(store, name, terms)


def _select(schema: Schema, paths: tuple[str, ...] | None) -> _Fields:
    template, leaves = schema.select(paths)
    return _Fields(leaves, _core.Query(template | added_keys(schema, "ids"), leaves))
