"""Finding each row's id once, in order within its stream."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from shmreplay._table.store import Store
from shmreplay.errors import FormatError

_SHORTEST_SPAN, _CHUNK = 256, 1 << 16  # in ids


class Sweep:
    """Moves through the ids, no further than it is asked to, and queues the rows that it finds.

    Ids are handed out before their rows are written. So it remembers the holes that it has passed,
    one for each position at most, and looks at them again with every move.
    """

    def __init__(self, store: Store, seat: int | None = None) -> None:
        """With the `seat` of a group, it leaves out the rows that it finds taken."""
        self._seat = seat
        self._store, self._ring, self._capacity = store, store.ring, store.layout.capacity
        self.position = store.first_id()  # every lower id is dealt with
        self.queue: NDArray[np.int64] = np.zeros(0, np.int64)
        self._holes = self.queue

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
            self.move_to(min(head, max(self.position, head - self._capacity) + span))
            if len(self.queue) >= count or self.position == head:
                return
            span = max(span, min(2 * span, _CHUNK))

    def first(self) -> int | None:
        """The next id, if there is one."""
        if self._seat is not None:
            self.queue = self._ring.unseen(self._seat, self.queue)
        self.fill(1)
        return int(self.queue[0]) if len(self.queue) else None

    def move_to(self, stop: int) -> None:
        found, holes = [self.queue], [self._holes]
        end = min(stop, self.position + self._capacity)
        for start in range(self.position, end, _CHUNK):
            bounds = np.arange(start, min(start + _CHUNK, end))
            if len(self._holes):  # a hole stands for its position
                places = (self._holes - start) % self._capacity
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
        queue = np.sort(np.concatenate(found), kind="stable")
        queue = queue if self._seat is None else self._ring.unseen(self._seat, queue)
        self._holes, self.position, self.queue = bounds, stop, queue

    def drop_overwritten(self) -> None:
        self.queue = self.queue[self._ring.holds(self.queue)]
