"""Named groups of cursors. Each has one of the seats for as long as the ring lasts.

The region starts with a word that has a bit for each such seat. Then each seat has an entry: the
rows that its group has taken, those that were gone before it began, and its name. A founder holds
the seat's lock, wipes its bits, writes the entry, and only then swaps the seat into the word. That
fails if another group has come meanwhile, so no name is there twice. Joining changes nothing.
"""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

from shmreplay._base import interrupts, limits, waiting
from shmreplay._shm.descriptors import Seat
from shmreplay._table.placement import GROUP_BYTES
from shmreplay._table.slots import CURSOR_LOCKS
from shmreplay._table.store import Store
from shmreplay.errors import InputError, NoSlotError, WaitTimeoutError

_TAKEN, _BEFORE, _NAME, _UNDELIVERED = 0, 8, 16, 120  # in an entry: see sr_group in layout.h
_FOUNDING_SECONDS = 1.0  # for which others' attempts to found the same group may hold every seat
NO_SEAT = f"a buffer has {len(CURSOR_LOCKS)} groups and other lossless cursors at most"


class Progress(NamedTuple):
    taken: int
    behind: int  # rows that are held, and that no member has taken
    missed: int


class Saved(NamedTuple):
    """A group's entry, as a checkpoint keeps it."""

    name: str
    taken: int
    before: int  # rows that were gone when it was founded


class Group:
    def __init__(self, store: Store, seat: int) -> None:
        self._store, self.seat = store, seat
        self._at = _region(store) + GROUP_BYTES * (1 + seat)

    @property
    def name(self) -> str:
        with memoryview(self._store.segment.mapping) as memory:
            text = bytes(memory[self._at + _NAME : self._at + _UNDELIVERED])
        return text.rstrip(b"\0").decode(errors="replace")

    def describe(self, name: str, taken: int, before: int) -> None:
        """For whoever founds it."""
        mapping = self._store.segment.mapping
        with memoryview(mapping) as memory:
            memory[self._at + _NAME : self._at + GROUP_BYTES] = name.encode().ljust(
                GROUP_BYTES - _NAME, b"\0"
            )
        mapping.store(self._at + _TAKEN, taken)
        mapping.store(self._at + _BEFORE, before)

    def saved(self) -> Saved:
        """Rows that no caller has got yet are saved as not taken: see csrc/table/groups.h."""
        load = self._store.segment.mapping.load
        delivered = load(self._at + _TAKEN) - load(self._at + _UNDELIVERED)
        return Saved(self.name, max(delivered, 0), load(self._at + _BEFORE))

    def progress(self) -> Progress:
        ring, mapping = self._store.ring, self._store.segment.mapping
        due = ring.added() - mapping.load(self._at + _BEFORE)
        behind, taken = ring.count_unseen(self.seat), mapping.load(self._at + _TAKEN)
        return Progress(taken, behind, max(0, due - behind - taken))


def _region(store: Store) -> int:
    offset: int = store.layout.placement["regions"]["groups"]
    return store.segment.body + offset


def seats(store: Store) -> int:
    """A bit for each seat that a group has."""
    return store.segment.mapping.load(_region(store)) if store.layout.version > 1 else 0


def existing(store: Store, taken: int | None = None) -> list[Group]:
    taken = seats(store) if taken is None else taken
    return [Group(store, seat) for seat in range(len(CURSOR_LOCKS)) if taken >> seat & 1]


def take_free_seat(store: Store, lock: Seat) -> bool:
    """Lock a seat that no group and no cursor has, and wipe its bits."""
    for seat, number in enumerate(CURSOR_LOCKS):
        if lock.take([number]) and not seats(store) >> seat & 1:
            while (word := store.ring.counters()["lossless"]) >> seat & 1:  # a dead holder's
                store.ring.release_seat(seat, word)
            store.ring.wipe_seat(seat)
            return True
        lock.leave()
    return False


def check_name(name: Any) -> str:
    if (
        not isinstance(name, str)
        or not name.isprintable()
        or not 0 < len(name.encode()) <= limits.MAX_GROUP_NAME
    ):
        raise InputError(
            f"group: expected a printable name of 1 to {limits.MAX_GROUP_NAME} bytes, got {name!r}"
        )
    return name


def join(store: Store, name: str) -> Group:
    """The group of that name, which is founded if there is none."""

    def has_room() -> bool:
        return len(existing(store)) < len(CURSOR_LOCKS)

    def is_there() -> bool:
        if not _named(store, name) and has_room():
            lock = store.segment.seat()
            interrupts.with_cleanup(lambda: _found(store, name, lock), lock.release)
        return _named(store, name) is not None

    with contextlib.suppress(WaitTimeoutError):
        waiting.wait(is_there, str, _FOUNDING_SECONDS if has_room() else 0)
    if group := _named(store, name):
        return group
    raise NoSlotError(NO_SEAT)


def _named(store: Store, name: str, taken: int | None = None) -> Group | None:
    return next((group for group in existing(store, taken) if group.name == name), None)


def _found(store: Store, name: str, lock: Seat) -> None:
    if not take_free_seat(store, lock):
        return
    group = Group(store, CURSOR_LOCKS.index(lock.number))
    group.describe(name, 0, store.rows_gone())
    while not _named(store, name, taken := seats(store)):
        store.segment.mapping.swap(_region(store), taken, taken | 1 << group.seat)


def restore(store: Store, entries: dict[int, Saved]) -> None:
    """In a ring that has just been loaded, with these groups' bits in its stamps."""
    for seat, entry in entries.items():
        Group(store, seat).describe(*entry)
    store.segment.mapping.store(_region(store), sum(1 << seat for seat in entries))
