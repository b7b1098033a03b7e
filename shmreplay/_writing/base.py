"""What all writers share: a slot, and the rare paths that the C core hands back to Python."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .. import _checks, _convert, _core
from .._handle import Handle
from .._schema import STEP_KEYS, Columns
from .._store import Slot, Store, Waiting
from ..errors import ClosedError, InputError, WaitTimeoutError


class Tap(Protocol):
    """Where a writer sends a copy of what it adds."""

    def check(self) -> None:
        """Raise if rows would be refused."""

    def append(self, columns: Columns, streams: Sequence[Hashable], start: int = 0) -> None:
        """Take rows: all of one stream from step `start` of an episode on, or each of its own."""

    def cut(self, stream: Hashable) -> None: ...
    def close(self) -> None: ...


class BaseWriter(_core.Writer, Handle):
    _slot: Slot | None = None

    def __init__(
        self,
        store: Store,
        timeout: float | None,
        link: str,
        streams: int = 1,
        skips_resets: bool = False,
    ) -> None:
        if link not in ("obs", "flags"):
            raise InputError(f"link: expected 'obs' or 'flags', got {link!r}")
        if not store.segment.writable:
            raise InputError("this handle is read-only; attach without readonly=True to write")
        self._store, self._timeout = store, _checks.seconds(timeout)
        words = np.full(streams, _core.STREAM_START, np.int64)
        templates = tuple(store.schema.template.get(key) for key in (*STEP_KEYS, "extras"))
        self._slot = store.writer_slot()
        try:
            super().__init__(
                store.ring, self._slot.index, templates, words, skips_resets, link == "flags"
            )
        except BaseException:
            self._release()
            raise
        self._needs_owner = store.needs_owner

    def _cut(self, lanes: NDArray[np.int64]) -> None:
        """Let the next step of each of these streams start an episode."""
        self._streams[lanes] = _core.STREAM_START

    def close(self) -> None:
        """Give the slot back. Every row added so far stays."""
        try:
            if self._slot and not self._closing:
                self._leave_off()
        finally:
            if self._finish():
                self._release()

    def _leave_off(self) -> None:
        """The last thing that a writer does while it can still add."""

    def __del__(self, _is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not _is_finalizing():  # by then the modules are gone, and the kernel frees the slot
            BaseWriter.close(self)

    def __reduce__(self) -> Any:
        raise InputError(
            "a writer cannot go to another process; send the buffer, and open one there"
        )

    def __repr__(self) -> str:
        state = f"slot={self._slot.index}" if self._slot else "closed"
        kind = "VectorWriter" if hasattr(self, "add_step") else "Writer"
        return f"<{kind} on {self._store.segment.name} {state} added={self._steps}>"

    # The C core calls the rest.

    def _release(self) -> None:
        slot, self._slot = self._slot, None
        if slot:
            slot.release()

    def _check_owner(self) -> None:
        self._store.segment.check_owner()

    def _flatten(self, *step: Any) -> list[Any]:
        return self._store.schema.flatten(*step)

    def _convert(self, index: int, value: Any, rows: int) -> NDArray[Any]:
        return self._store.schema.leaves[index].convert(value, rows)

    def _priorities(self, value: Any, rows: int) -> NDArray[np.float64]:
        if self._store.layout.alpha is None:
            raise InputError("priority: this buffer has no priorities; create it with alpha=")
        return _convert.priorities(value, rows)

    def _wait_for_learners(self) -> None:
        why = "learners to sample: writers are ahead of the rate limiter"
        self._wait(self._store.ring.may_add, why, Waiting.learners)

    def _wait_for_cursors(self) -> None:
        def has_room() -> bool:
            if self._blocked():
                self._store.lossless_seats()
            return not self._blocked()

        self._wait(has_room, "a lossless cursor to read", Waiting.cursor)

    def _wait(self, ready: Callable[[], bool], why: str, shown: Waiting) -> None:
        def ready_unless_closed() -> bool:
            if self._closing:
                raise ClosedError("this writer was closed while the add was waiting")
            return ready()

        try:
            self._store.wait(ready_unless_closed, lambda: why, self._timeout, self._slot, shown)
        except WaitTimeoutError as error:
            error.rows_done = self._written
            error.args = (f"{error}; the first {self._written} rows of the call were taken",)
            raise

    def _warn_aliased(self) -> None:
        _checks.warn(
            "obs and next_obs are the same memory, so both hold the newer observation. The env "
            "reuses its array (or has copy=False): copy obs before you step"
        )

    def _warn_unshared(self) -> None:
        layout = self._store.layout
        _checks.warn(
            f"frame_stack={layout.frame_stack} saves nothing here: observations do not overlap "
            f"along frame_axis={layout.frame_axis}, or the buffer is too small for its streams. "
            "They are stored exactly, but the buffer holds far fewer steps than its capacity"
        )
