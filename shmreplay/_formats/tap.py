"""How a writer or an export feeds a recorder."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from shmreplay._base.convert import Columns
from shmreplay._base.files import Path
from shmreplay._formats.recorder import _MOST_EXPORT_BYTES, Recorder
from shmreplay._table.schema import Schema


class RecorderTap:
    """One writer's streams within a recorder."""

    def __init__(self, record: Recorder | Path, schema: Schema, link: str) -> None:
        self._recorder = record if isinstance(record, Recorder) else Recorder(record)
        self._recorder._bind(schema)
        self._key, self._by_flags = object(), link == "flags"
        self.check()

    def check(self) -> None:
        self._recorder._check()

    def append(self, columns: Columns, streams: Sequence[Hashable], start: int = 0) -> None:
        self._recorder._append(
            columns, [(self._key, stream) for stream in streams], start, self._by_flags
        )

    def append_runs(self, columns: Columns, times: NDArray[np.int64]) -> None:
        """For an export, which writes smaller files so that it needs little memory."""
        with self._recorder._lock:
            self._recorder._accepting().append_runs(columns, (self._key, 0), times)
            self._recorder._write(False, _MOST_EXPORT_BYTES)

    def cut(self, stream: Hashable) -> None:
        self._recorder._cut([(self._key, stream)])

    def close(self) -> None:
        self._recorder._cut_all(self._key)
        self._recorder.flush()
