"""Finding each row's id once, in order within its stream."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from shmreplay import _core
from shmreplay._table.reading.members import Member
from shmreplay._table.store import Store
from shmreplay.errors import FormatError

_SHORTEST_SPAN, _CHUNK = 256, 1 << 16  # in ids


class Sweep(_core.Reader):
    """Moves through the ids, no further than it is asked to, and queues the rows that it finds.

    Ids are handed out before their rows are written. So it remembers the holes that it has passed,
    one for each position at most, and looks at them again with every move.
    """

    def __init__(
        self, store: Store, seat: int = -1, shared: bool = False, member: Member | None = None
    ) -> None:
        """If the `seat` is `shared` by a group, it leaves out the rows that it finds taken."""
        super().__init__(store.ring, seat, shared, member)
        self._is_shared, self._has_returned_rows = shared, False
        self._store, self._ring, self._capacity = store, store.ring, store.layout.capacity
        self.position = store.first_id()
        self._holes: NDArray[np.int64] = self.queue

    @property
    def is_idle(self) -> bool:
        """Whether all that it has yet to find lies from `position` on."""
        return not (len(self.queue) or len(self._holes))

    def fill(self, count: int, head: int | None = None) -> None:
        """Queue `count` ids, or all that there are below `head`. Some may be overwritten."""
        counters = self._ring.counters()
        head = counters["head"] if head is None else head
        if self.position <= (floor := min(counters["floor"], head)):
            self.position, self._holes, self.queue = floor, self._holes[:0], self.queue[:0]
        if len(self.queue) >= count:
            return
        if not 0 <= self.position <= head:
            raise FormatError(f"{self._store.segment.path} is damaged: its head has gone back")
        span = max(count, _SHORTEST_SPAN)
        while True:  # ids that are a lap behind are mostly gone, and are passed in one move
            start, _ = self._ring.next_occupied(max(self.position, head - self._capacity), head)
            self.move_to(min(head, start + span))
            if len(self.queue) >= count or self.position == head:
                return
            span = max(span, min(2 * span, _CHUNK))

    def skip_held(self, seat: int) -> None:
        """Pass the rows that are there now, and mark them with the seat unless that is -1.

        It cannot simply move to the head, since writers hold ids below that for rows to come.
        """
        head = self._ring.counters()["head"]
        while True:
            self.fill(_CHUNK, head)
            found, self.queue = self.queue, self.queue[:0]
            if seat >= 0:
                self._ring.mark_seen(seat, found)
            if self.position == head:
                return

    def head_for(self, count: int) -> int:
        """The lowest head at which it could find so many further rows."""
        return self.position + max(count - len(self._holes), 0)

    def count_untaken(self, count: int) -> int:
        """How many rows a group's member could take now, up to `count`."""
        span = count
        while span < len(self.queue):  # a long queue mostly has enough near its front
            if len(self.untaken(self.queue[:span])) >= count:
                return count
            span *= 2
        self.queue = self.untaken(self.queue)
        self.fill(count)
        return min(len(self.queue), count)

    def look_again_at(self, ids: NDArray[np.int64]) -> None:
        """For rows that a member has given back."""
        self._has_returned_rows = True
        self.queue = np.union1d(self.queue, ids[ids < self.position])

    def first(self) -> int | None:
        """The next id, if there is one."""
        self.queue = self._untaken(self.queue)
        self.fill(1)
        return int(self.queue[0]) if len(self.queue) else None

    def move_to(self, stop: int) -> None:
        found, holes = [self.queue], [self._holes]
        for bounds in self._occupied(self.position, min(stop, self.position + self._capacity)):
            if len(self._holes):  # a hole stands for its position
                places = (self._holes - bounds[0]) % self._capacity
                bounds = np.delete(bounds, places[places < len(bounds)])
            ids, left = self._ring.sweep(bounds, stop)
            found.append(ids.copy())
            holes.append(bounds[:left].copy())
        # A row is committed after the one before it in its stream. So once a pass finds nothing
        # new, no row that was found is ahead of its predecessor.
        bounds = np.concatenate(holes)
        while len(bounds):
            ids, left = self._ring.sweep(bounds, stop)
            bounds = bounds[:left]
            if not len(ids):
                break
            found.append(ids)
        queue = self._untaken(np.sort(np.concatenate(found), kind="stable"))
        if self._has_returned_rows:  # one of those may have been a hole as well
            queue = np.unique(queue)
        self._holes, self.position, self.queue = bounds, stop, queue

    def _occupied(self, start: int, stop: int) -> Iterator[NDArray[np.int64]]:
        """The ids of a range, in chunks, apart from those of the ring's empty parts."""
        while start < stop:
            first, start = self._ring.next_occupied(start, stop)
            for chunk in range(first, start, _CHUNK):
                yield np.arange(chunk, min(chunk + _CHUNK, start))

    def _untaken(self, ids: NDArray[np.int64]) -> NDArray[np.int64]:
        return self.untaken(ids) if self._is_shared else ids

    def drop_overwritten(self) -> None:
        self.queue = self.queue[self._ring.holds(self.queue)]
