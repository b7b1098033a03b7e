"""The members of an acknowledging group. csrc/table/acks.h tells how they hold rows.

Each member has a lock, and a bit in the group's region. The bit is set before the member takes a
row, and cleared after its rows have been given back. A bit with a free lock is a dead member's.
"""

from __future__ import annotations

from shmreplay._base import interrupts
from shmreplay._shm.descriptors import Seat
from shmreplay._table.placement import ack_group_bytes
from shmreplay._table.slots import ack_locks
from shmreplay._table.store import Store
from shmreplay.errors import NoSlotError

_BITS_AT, _BITS_IN_WORD = 8, 32  # see sr_ack_group in csrc/table/layout.h

#: As the core takes one: the group's place among the acknowledging ones, its seat, and a number.
Member = tuple[int, int, int]


class Members:
    def __init__(self, store: Store, seat: int, index: int) -> None:
        self._store, self._seat, self._index = store, seat, index
        self._locks = ack_locks(store, seat)
        region = store.segment.body + store.layout.placement["regions"]["acks"]
        self._bits = region + index * ack_group_bytes(store.layout) + _BITS_AT

    def join(self, lock: Seat) -> Member:
        """For as long as `lock` lasts."""
        if not lock.take(self._locks):
            raise NoSlotError(f"an acknowledging group has {len(self._locks)} members at most")
        self.vacate(lock)  # in case its last holder died
        self._set_bit(lock.number, True)
        return self._member(lock.number)

    def vacate(self, lock: Seat) -> None:
        """Give back the rows of the member whose lock the caller holds. It can be repeated."""
        if lock.number in self._in_use():
            self._store.ring.give_back_all(self._member(lock.number))
            self._set_bit(lock.number, False)

    def vacate_dead(self) -> int:
        """Returns how many members there were."""
        segment, in_use = self._store.segment, self._in_use()
        for number in in_use:
            if not segment.is_locked(number):
                self._vacate_dead(number, segment.seat())
        return len(in_use)

    def _vacate_dead(self, number: int, lock: Seat) -> None:
        def take_and_vacate() -> None:
            if lock.take([number]):
                self.vacate(lock)

        interrupts.with_cleanup(take_and_vacate, lock.release)

    def count_rows(self, member: Member | None = None) -> int:
        """How many unacknowledged rows this member has, or by default all living ones."""
        counts = self._store.ring.count_owned((self._index, self._seat, 0))
        if member:
            return int(counts[member[2]])
        living = filter(self._store.segment.is_locked, self._in_use())
        return sum(int(counts[self._member(number)[2]]) for number in living)

    def _member(self, lock_number: int) -> Member:
        return self._index, self._seat, 1 + lock_number - self._locks.start

    def _in_use(self) -> list[int]:
        """The locks whose bits are set."""
        load, found = self._store.segment.mapping.load, []
        for first in range(0, len(self._locks), _BITS_IN_WORD):
            if word := load(self._bits + 8 * (first // _BITS_IN_WORD)):
                locks = self._locks[first : first + min(word.bit_length(), _BITS_IN_WORD)]
                found += [number for bit, number in enumerate(locks) if word >> bit & 1]
        return found

    def _set_bit(self, lock_number: int, value: bool) -> None:
        index, bit = divmod(lock_number - self._locks.start, _BITS_IN_WORD)
        mapping, offset = self._store.segment.mapping, self._bits + 8 * index
        while True:
            word = mapping.load(offset)
            if mapping.swap(offset, word, word | 1 << bit if value else word & ~(1 << bit)):
                return
