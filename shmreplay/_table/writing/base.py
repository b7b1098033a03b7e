"""What all writers share: a slot, and a word for each stream."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from shmreplay import _core
from shmreplay._base.convert import Columns, Ids
from shmreplay._base.handle import Handle
from shmreplay._table.store import Store
from shmreplay._table.writing.hooks import Hooks
from shmreplay.errors import InputError


class BaseWriter(_core.Writer, Handle):
    """A stream's word is `_streams[lane]`: see csrc/table/write.h."""

    _hooks: Hooks | None = None

    def __init__(self, store: Store, timeout: float | None, link: str = "flags") -> None:
        if link not in ("obs", "flags"):
            raise InputError(f"link: expected 'obs' or 'flags', got {link!r}")
        store.require_writable("write")
        self._store, words = store, np.full(1, _core.STREAM_START, np.int64)
        templates = tuple(store.schema.arguments.values())
        self._hooks = hooks = Hooks(store, timeout)
        try:
            super().__init__(store.ring, hooks.slot.index, hooks, templates, words, link == "flags")
        except BaseException:
            BaseWriter.close(self)
            raise
        self._needs_owner = store.needs_owner

    def _add_columns(self, columns: Columns, priority: Any, lanes: Ids) -> Ids:
        schema = self._store.schema
        ids: Ids = self._add_rows(
            *schema.values_of(schema.nest(columns)), priority, len(lanes), lanes
        )
        return ids

    def _cut(self, lanes: Ids) -> None:
        """Let the next row of each of these streams start an episode."""
        self._streams[lanes] = _core.STREAM_START

    def close(self) -> None:
        """Close the writer and free its slot. The rows that it has added stay."""
        try:
            if self._hooks and not self._closing:
                self._leave_off()
        finally:
            if self._finish() and self._hooks:
                self._hooks.release()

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
        state = f"slot={self._hooks.slot.index}" if self._hooks and not self._closing else "closed"
        kind = type(self).__name__.removeprefix("Tapped")
        return f"<{kind} on {self._store.segment.name} {state} added={self._added}>"
