"""How a writer or an export feeds a recorder."""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._base.convert import Columns
from shmreplay._base.files import Path
from shmreplay._formats.pending import Copies
from shmreplay._formats.recorder import _MOST_EXPORT_BYTES, Recorder
from shmreplay._table.schema import Schema

_numbers = itertools.count()


class RecorderTap:
    """One writer's streams within a recorder. `_core.Tap` declares the core's calls."""

    def __init__(self, record: Recorder | Path, schema: Schema, link: str) -> None:
        self._recorder = record if isinstance(record, Recorder) else Recorder(record)
        self._recorder._bind(schema)
        self._schema, self.number = schema, next(_numbers)
        #: A stream is known by its lane, or by the episode that was last added to that lane.
        self.names: dict[int, Hashable] = {}
        self.start = 0  # of the chunk that is being added
        with self._recorder._lock:
            self.pending = self._recorder._accepting()
            self.pending.taps[self.number] = self.names, link == "flags"

    def check(self) -> None:
        self._recorder._check()

    def drain(self) -> None:
        with self._recorder._lock:
            self._recorder._accepting()
            self._recorder._write(everything=False)

    def copy(self, values: tuple[Any, ...], rows: int) -> Copies:
        if self.pending.staged:  # by another writer. Those rows are older, and must come first
            with self._recorder._lock:
                self.pending.drain()
        columns = [column.copy() for column in self._schema.columns(values, rows)]
        return Copies(columns, self.number, self.start)

    def append_runs(self, columns: Columns, times: NDArray[np.int64]) -> None:
        """For an export, which writes smaller files so that it needs little memory."""
        with self._recorder._lock:
            self._recorder._accepting().append_runs(columns, (self.number, 0), times)
            self._recorder._write(False, _MOST_EXPORT_BYTES)

    def cut(self, stream: Hashable) -> None:
        self._recorder._cut([(self.number, stream)])

    def close(self) -> None:
        self._recorder._cut_all(self.number)
        self.pending.taps.pop(self.number, None)
        self._recorder.flush()
