"""Slots and seats: a process's places in a ring, each held for as long as its lock is."""

from __future__ import annotations

import contextlib
import enum
import itertools
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from shmreplay import _core
from shmreplay._base import interrupts
from shmreplay._shm.descriptors import Seat
from shmreplay._shm.segment import FIRST_LOCK
from shmreplay._table.clocks import Clock
from shmreplay._table.store import Store
from shmreplay.errors import NoSlotError

CURSOR_LOCKS = range(FIRST_LOCK, FIRST_LOCK + _core.LOSSLESS_SEATS)
SLOT_LOCK = CURSOR_LOCKS.stop  # that of slot 0; those of updaters and groups follow the last


class Waiting(enum.IntEnum):
    """What a slot shows that its holder waits for."""

    learners = 1
    cursor = 2
    writers = 3


class Slot:
    """A writer's or a learner's slot, held for as long as its lock is."""

    _held = False

    def __init__(self, store: Store, seat: Seat) -> None:
        self._ring, self.seat, self.index = store.ring, seat, seat.number - SLOT_LOCK
        self._clock: Clock | None = Clock(store, self.index)
        self._ring.keep_mapped(True)
        self._held = True
        self.show(None)

    def show(self, reason: Waiting | None) -> None:
        pid = os.getpid()
        if self._held and self.seat.fd >= 0:
            self._ring.label(self.index, pid, reason or 0)
            if clock := self._clock:
                clock.set(reason is not None)

    def release(self) -> None:
        is_ours = False  # of threads that release at once, one does the work

        def give_back() -> None:
            nonlocal is_ours
            is_ours, self._held = is_ours or self._held, False
            if is_ours:
                if self.seat.is_ours:  # or else this is a forked child
                    self._ring.label(self.index, 0, 0)
                self.seat.release()
                self._clock = None  # it would keep the memory mapped

        interrupts.complete(give_back)
        if is_ours:
            self._ring.keep_mapped(False)

    def __del__(self, _is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._held and not _is_finalizing():
            self.release()


def writer_slot(store: Store) -> Slot:
    """Take a free slot, after cleaning up behind every dead writer."""
    seat = store.segment.seat()
    try:
        return _writer_slot(store, seat)
    except BaseException:
        seat.release()
        raise


def _writer_slot(store: Store, seat: Seat) -> Slot:
    ring, count = store.ring, store.layout.slots
    pids = ring.writer_pids()
    for pid in np.unique(pids[pids != 0]):  # one live slot vouches for its whole process
        for index in np.flatnonzero(pids == pid):
            if not seat.take([SLOT_LOCK + int(index)]):
                break
            ring.recover(int(index))
            ring.label(int(index), 0, 0)
            seat.leave()
    numbers = range(SLOT_LOCK, SLOT_LOCK + count)
    unlabelled = map(numbers.__getitem__, np.flatnonzero(ring.writer_pids() == 0))
    taken = seat.take(itertools.chain(unlabelled, numbers[len(pids) :], numbers))
    for pause in (0.005, 0.05):  # another process may be cleaning up the last free one
        if not taken:
            time.sleep(pause)
            taken = seat.take(numbers)
    if taken:
        ring.recover(seat.number - SLOT_LOCK)
        return Slot(store, seat)
    limits = {store.layout.heap_blocks // 2: "heap_bytes", store.layout.max_writers: "max_writers"}
    setting = limits.get(count, "capacity")
    raise NoSlotError(
        f"all {count} writer slots of {store.segment.name} are taken. Close a writer, or create "
        f"the buffer with a larger {setting}"
    )


def reader_slot(store: Store) -> Slot | None:
    """Learners take slots only to be seen in `stats`, and do without if none is free."""
    first = SLOT_LOCK + store.layout.slots
    with contextlib.suppress(OSError):
        seat = store.segment.seat()
        if seat.take(range(first, first + _core.READER_SLOTS)):
            if store.ring.slot(seat.number - SLOT_LOCK)[0]:  # it may have died in an update
                store.ring.resum()
            return Slot(store, seat)
    return None


def slots_in_use(store: Store) -> list[dict[str, Any]]:
    counters, count = store.ring.counters(), store.layout.slots
    used = range(min(counters["slots_used"], count))
    slots = []
    for index in (*used, *range(count, count + _core.READER_SLOTS)):
        pid, waiting, rows = store.ring.slot(index)
        alive = pid and store.segment.is_locked(SLOT_LOCK + index)
        if alive or (pid and index < count and store.ring.slot(index)[0]):
            waits = alive and 0 < waiting <= len(Waiting)
            slots.append(
                {
                    "slot": index,
                    "role": "writer" if index < count else "learner",
                    "pid": pid,
                    "alive": alive,
                    "rows": rows,
                    "waiting_for": Waiting(waiting).name if waits else None,
                }
            )
    return slots


def updater_locks(store: Store) -> range:
    first = SLOT_LOCK + store.layout.slots + _core.READER_SLOTS
    return range(first, first + _core.UPDATER_SEATS)


def member_lock(store: Store, seat: int) -> int:
    """The lock that the lossless members of the seat's group share."""
    return updater_locks(store).stop + seat


def ack_locks(store: Store, seat: int) -> range:
    """Those of the members of the seat's acknowledging group."""
    first = member_lock(store, len(CURSOR_LOCKS)) + seat * _core.ACK_MEMBERS
    return range(first, first + _core.ACK_MEMBERS)
