"""Named groups of cursors. Each has one of the seats for as long as the ring lasts.

The region starts with a word that has a bit for each such seat, and above those four bits for each
acknowledging group, with its seat plus one. Then each seat has an entry: the rows that its group
has taken, those that were gone before it began, and its name. A founder holds the seat's lock,
wipes its bits, writes the entry, and only then swaps the seat into the word. That fails if another
group has come meanwhile, so no name is there twice. Joining changes nothing.
"""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

from shmreplay import _core
from shmreplay._base import interrupts, limits, waiting
from shmreplay._shm.descriptors import Seat
from shmreplay._table.placement import GROUP_BYTES
from shmreplay._table.reading.members import Members
from shmreplay._table.reading.sweep import Sweep
from shmreplay._table.slots import CURSOR_LOCKS
from shmreplay._table.store import Store
from shmreplay.errors import InputError, NoSlotError, WaitTimeoutError

_TAKEN, _BEFORE, _NAME, _UNDELIVERED = 0, 8, 16, 120  # in an entry: see sr_group in layout.h
_FOUNDING_SECONDS = 1.0  # for which others' attempts to found the same group may hold every seat
NO_SEAT = f"a buffer has {len(CURSOR_LOCKS)} groups and other lossless cursors at most"


class Terms(NamedTuple):
    """What a group's founder fixes."""

    starts_now: bool
    acknowledges: bool


class Progress(NamedTuple):
    taken: int
    behind: int  # rows that are held, and that no member has taken
    missed: int
    unacknowledged: int | None = None  # of those taken, in a group that acknowledges


class Saved(NamedTuple):
    """A group's entry, as a checkpoint keeps it."""

    name: str
    taken: int
    before: int  # rows that were gone when it was founded
    acknowledges: bool = False


class Group:
    def __init__(self, store: Store, seat: int) -> None:
        self._store, self.seat = store, seat
        self._at = _region(store) + GROUP_BYTES * (1 + seat)
        in_order = acknowledging_seats(store)
        #: None unless the group acknowledges.
        self.members = Members(store, seat, in_order.index(seat)) if seat in in_order else None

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
        before = load(self._at + _BEFORE)
        return Saved(self.name, max(delivered, 0), before, self.members is not None)

    def progress(self) -> Progress:
        ring, mapping = self._store.ring, self._store.segment.mapping
        due = ring.added() - mapping.load(self._at + _BEFORE)
        behind, taken = ring.count_unseen(self.seat), mapping.load(self._at + _TAKEN)
        missed = max(0, due - behind - taken)
        if not self.members:
            return Progress(taken, behind, missed)
        done = max(0, due - behind - missed)  # a killed `ack` may have counted too many
        unacknowledged = min(self.members.count_rows(), behind)
        return Progress(done + unacknowledged, behind - unacknowledged, missed, unacknowledged)


def _region(store: Store) -> int:
    offset: int = store.layout.placement["regions"]["groups"]
    return store.segment.body + offset


def seats(store: Store) -> int:
    """The region's first word. Its lowest bits are the seats that groups have."""
    return store.segment.mapping.load(_region(store)) if store.layout.version > 1 else 0


def acknowledging_seats(store: Store, taken: int | None = None) -> list[int]:
    """Those of the acknowledging groups, in the order in which the groups were founded."""
    places = (seats(store) if taken is None else taken) >> _core.LOSSLESS_SEATS
    numbers = [places >> 4 * index & 15 for index in range(store.layout.ack_groups)]
    return [number - 1 for number in numbers if number]


def _with_group(store: Store, taken: int, seat: int, acknowledges: bool) -> int:
    """The region's first word, with one more group."""
    if not acknowledges:
        return taken | 1 << seat
    index, room = len(acknowledging_seats(store, taken)), store.layout.ack_groups
    if index >= room:
        raise NoSlotError(
            f"a buffer of more than {limits.SMALL_RING:,} rows has {room} acknowledging groups at "
            "most"
        )
    return taken | 1 << seat | (seat + 1) << (_core.LOSSLESS_SEATS + 4 * index)


def existing(store: Store, taken: int | None = None) -> list[Group]:
    taken = seats(store) if taken is None else taken
    return [Group(store, seat) for seat in range(len(CURSOR_LOCKS)) if taken >> seat & 1]


def _deactivate(store: Store, seat: int) -> None:
    """For the holder of the seat's lock: writers no longer wait for it."""
    while (word := store.ring.counters()["lossless"]) >> seat & 1:
        store.ring.release_seat(seat, word)


def take_free_seat(store: Store, lock: Seat) -> bool:
    """Lock a seat that no group and no cursor has, and wipe its bits."""
    for seat, number in enumerate(CURSOR_LOCKS):
        if lock.take([number]) and not seats(store) >> seat & 1:
            _deactivate(store, seat)  # after a dead holder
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


def join(store: Store, name: str, terms: Terms) -> Group:
    """The group of that name, which is founded if there is none."""

    def has_room() -> bool:
        return len(existing(store)) < len(CURSOR_LOCKS)

    def is_there() -> bool:
        if not _named(store, name) and has_room():
            lock = store.segment.seat()
            interrupts.with_cleanup(lambda: _found(store, name, terms, lock), lock.release)
        return _named(store, name) is not None

    with contextlib.suppress(WaitTimeoutError):
        waiting.wait(is_there, str, _FOUNDING_SECONDS if has_room() else 0)
    group = _named(store, name)
    if not group:
        raise NoSlotError(NO_SEAT)
    if terms.acknowledges != (group.members is not None):
        raise InputError(
            f"ack: the group {name!r} was founded with ack={not terms.acknowledges}, and all its "
            "members need the same"
        )
    return group


def _named(store: Store, name: str, taken: int | None = None) -> Group | None:
    return next((group for group in existing(store, taken) if group.name == name), None)


def _found(store: Store, name: str, terms: Terms, lock: Seat) -> None:
    if not take_free_seat(store, lock):
        return
    seat = CURSOR_LOCKS.index(lock.number)
    if terms.acknowledges:  # until the swap, it looks like a lossless cursor, and ends like one
        store.ring.activate_seat(seat)
    before = store.rows_gone()
    if terms.starts_now:
        if not terms.acknowledges:  # a seat is wiped only once some seat has been in use
            store.ring.activate_seat(seat)
            _deactivate(store, seat)
        Sweep(store).skip_held(seat)
        unseen = store.ring.count_unseen(seat)  # first, so that no later row looks missed
        before = store.ring.added() - unseen
    Group(store, seat).describe(name, 0, before)
    while not _named(store, name, taken := seats(store)):
        founded = _with_group(store, taken, seat, terms.acknowledges)
        store.segment.mapping.swap(_region(store), taken, founded)


def restore(store: Store, entries: dict[int, Saved]) -> None:
    """In a ring that has just been loaded, with these groups' bits in its stamps."""
    taken = 0
    for seat, (name, count, before, acknowledges) in entries.items():
        if acknowledges:
            if reason := store.layout.why_never_lossless:
                raise InputError(f"the acknowledging group {name!r} is refused with {reason}")
            store.ring.activate_seat(seat)
        Group(store, seat).describe(name, count, before)
        taken = _with_group(store, taken, seat, acknowledges)
    store.segment.mapping.store(_region(store), taken)
