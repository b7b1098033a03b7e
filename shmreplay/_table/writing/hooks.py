"""The rare paths of an add, which the C core hands back to Python. `_core.Hooks` declares them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay import _core
from shmreplay._base import checks, convert, interrupts
from shmreplay._base.waiting import Deadline
from shmreplay._base.warning import warn
from shmreplay._table.events import RingEvent
from shmreplay._table.packing import Packer
from shmreplay._table.permits import writers_may_add
from shmreplay._table.reading.seats import lossless_seats
from shmreplay._table.slots import Waiting, writer_slot
from shmreplay._table.store import Store
from shmreplay.errors import ClosedError, InputError, WaitTimeoutError

_EVENTS = {Waiting.learners: RingEvent.MAY_ADD, Waiting.cursor: RingEvent.ROOM_FREED}
_WARNINGS = {
    "aliased": "obs and next_obs are the same memory, so both hold the newer observation. The env "
    "reuses its array (or has copy=False): copy obs before you step",
    "unshared": "frame_stack={frame_stack} saves nothing here: observations do not overlap along "
    "frame_axis={frame_axis}, or the buffer is too small for its streams. They are stored exactly, "
    "but the buffer holds far fewer steps than its capacity",
}


class Hooks:
    """It owns the writer's slot. It is given the writer, and keeps no reference that would keep
    a forgotten one alive."""

    def __init__(self, store: Store, timeout: float | None) -> None:
        self._store, self._timeout = store, checks.seconds(timeout)
        self.pack = Packer(store.layout).pack
        self.slot = writer_slot(store)

    def flatten(self, values: tuple[Any, ...]) -> list[Any]:
        return self._store.schema.flatten(values)

    def convert(self, leaf: int, value: Any, rows: int) -> NDArray[Any]:
        return self._store.schema.leaves[leaf].convert(value, rows)

    def priorities(self, value: Any, rows: int) -> NDArray[np.float64]:
        if self._store.layout.alpha is None:
            raise InputError("priority: this buffer has no priorities; create it with alpha=")
        return convert.priorities(value, rows)

    def lane(self, writer: Any, stream: Any) -> int:
        lane: int = writer._lane(stream)
        return lane

    def wait_for_learners(self, writer: _core.Writer) -> None:
        if not writers_may_add(self._store):
            why = "learners to sample: writers are ahead of the rate limiter"
            self._wait(writer, lambda: writers_may_add(self._store), why, Waiting.learners)

    def wait_for_cursors(self, writer: _core.Writer) -> None:
        def has_room() -> bool:
            if writer._blocked():
                lossless_seats(self._store)
            return not writer._blocked()

        self._store.notify(RingEvent.ROWS_CAME)  # the cursor may have asked to sleep for more
        why = "a lossless cursor to read, or a group to acknowledge its oldest row"
        self._wait(writer, has_room, why, Waiting.cursor)

    def check_owner(self) -> None:
        self._store.segment.check_owner()

    def warn(self, about: str) -> None:
        warn(_WARNINGS[about].format_map(self._store.layout.settings()))

    def release(self) -> None:
        self.slot.release()

    def _wait(
        self, writer: _core.Writer, ready: Callable[[], bool], why: str, shown: Waiting
    ) -> None:
        def ready_unless_closed() -> bool:
            if writer._closing:
                raise ClosedError("this writer was closed while the add was waiting")
            return ready()

        def wait() -> None:
            self.slot.show(shown)
            event = self._store.event(_EVENTS[shown])
            self._store.wait(ready_unless_closed, lambda: why, Deadline(self._timeout), event)

        try:
            interrupts.with_cleanup(wait, lambda: self.slot.show(None))
        except WaitTimeoutError as error:
            error.rows_done = writer._written
            error.args = (f"{error}; the first {writer._written} rows of the call were taken",)
            raise
