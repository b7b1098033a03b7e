"""A cursor of an acknowledging group."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shmreplay import _core
from shmreplay._base import checks, interrupts, waiting
from shmreplay._base.convert import as_ids
from shmreplay._base.tree import Batch
from shmreplay._table.reading import groups, seats
from shmreplay._table.reading.cursor import Cursor
from shmreplay._table.reading.kept import KeptRows
from shmreplay._table.reading.sweep import Sweep
from shmreplay._table.slots import slots_in_use
from shmreplay._table.store import Store
from shmreplay.errors import ClosedError, EmptyError, InputError

# While it waits, a member looks for dead ones more rarely the more there are, since all of them do.
_SECONDS_PER_MEMBER = 0.002
_DEADLOCK_SECONDS = 1.0  # in which another member, with a smaller take, could still end it


class AcknowledgingCursor(Cursor):
    """It holds no row while it waits. Writers wait for the oldest unacknowledged row, so a member
    that kept that row while it waited for newer ones would wait for ever."""

    def __init__(self, store: Store, group: Any, starts_now: bool) -> None:
        if group is None:
            raise InputError("ack=True needs a group, to which unacknowledged rows can return")
        store.layout.rule.require_order("a cursor")
        seats.check_lossless(store, "ack=True")
        if not store.layout.ack_groups:
            raise InputError(
                f"ack=True is refused on a segment of format {store.layout.version}, which has no "
                "room for it. Save it and load it, which makes one of the current format"
            )
        self._join(store, True, group, groups.Terms(starts_now, acknowledges=True))
        assert self._group and self._group.members
        self._members = self._group.members
        self._hold = store.segment.seat()
        self._member = self._members.join(self._hold)
        self._times_returned = self._ring.times_returned(self._member)
        self._look_for_dead_at = 0.0
        self._sweep = Sweep(store, self._seat, True, self._member)
        self._kept = KeptRows(self._sweep)

    def take(
        self, count: int, timeout: float | None = None, *, fields: Sequence[str] | None = None
    ) -> Batch:
        if checks.integer("count", count, 0) > self._store.layout.capacity:
            raise InputError(
                f"count: rows stay in the ring until they are acknowledged, so a take cannot "
                f"exceed the capacity, {self._store.layout.capacity:,}; got {count:,}"
            )
        return super().take(count, timeout, fields=fields)

    def wait(self, timeout: float | None = None) -> None:
        self._look_for_dead_at = 0.0
        super().wait(timeout)

    def ack(self, ids: ArrayLike) -> NDArray[np.bool_]:
        array = as_ids(ids)
        self._check()  # before the lock, which a fork may have copied as held
        with self._lock:
            self._check()
            return self._ring.acknowledge(self._member, array.ravel()).reshape(array.shape)

    def _begin(self, fields: Any) -> _core.Query:
        self._look_for_dead_at = 0.0
        self._last_seen = -1, 0.0  # the rows added, and when that count was last news
        return super()._begin(fields)

    def _check_for_deadlock(self, count: int) -> None:
        """An old row that has come back holds the writers, however few rows there are beside it."""
        added, now = self._ring.added(), time.monotonic()
        if added != self._last_seen[0]:
            self._last_seen = added, now
        elif now - self._last_seen[1] >= _DEADLOCK_SECONDS:
            self._last_seen = added, now
            if not self._members.count_rows() and self._holds_writers():
                raise EmptyError(
                    f"there are fewer than {count:,} rows to take, and the writers have no room "
                    "until the oldest of those is acknowledged. Use wait() and read(), which "
                    "returns what is there"
                )

    def _find_returned_rows(self) -> None:
        self._check()
        if time.monotonic() >= self._look_for_dead_at:
            pause = max(_SECONDS_PER_MEMBER * self._members.vacate_dead(), waiting.LONGEST_NAP / 2)
            self._look_for_dead_at = time.monotonic() + pause
        times = self._ring.times_returned(self._member)
        if times != self._times_returned:
            self._sweep.look_again_at(self._ring.returned_rows(self._member))
            self._times_returned = times

    def _move_in(self, query: _core.Query, count: int) -> int:
        with self._lock:
            self._find_returned_rows()
            return super()._move_in(query, count)

    def _gather(self, query: _core.Query, count: int) -> int:
        """Take all of the rows, or none."""
        with self._lock:
            self._find_returned_rows()
            found = len(self._kept)  # after Ctrl-C, there may be some
            if count > 1 and found < count:
                found += self._sweep.count_untaken(count - found)
            if count == 1 or found >= count:
                found = super()._move_in(query, count)
            if found < count and len(self._kept):  # other members were quicker
                interrupts.complete(self._kept.give_back)
            return found

    def _has_rows(self) -> bool:
        with self._lock:
            self._find_returned_rows()
            return super()._has_rows()

    def _why_short(self, lacking: int, count: int) -> str:
        why = super()._why_short(lacking, count)
        if own := self._members.count_rows(self._member):
            why += f". This cursor has {own:,} unacknowledged rows, which writers cannot overwrite"
        elif any(slot["waiting_for"] == "cursor" for slot in slots_in_use(self._store)):
            why += ". Writers have no room until the oldest row is acknowledged; try a smaller take"
        return why

    def _close(self) -> None:
        with self._lock:
            if self._hold and self._hold.fd >= 0:
                with contextlib.suppress(ClosedError):
                    self._members.vacate(self._hold)
            super()._close()
