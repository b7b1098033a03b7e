"""Writers that also hand every row that they add to a recorder."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._base.files import Path
from shmreplay._formats.recorder import Recorder
from shmreplay._formats.tap import RecorderTap
from shmreplay._replay.episode import Episode
from shmreplay._replay.vector import VectorWriter
from shmreplay._replay.writer import Writer
from shmreplay._table.store import Store
from shmreplay._table.writing.base import BaseWriter
from shmreplay._table.writing.writer import TableWriter


class _Tapped(BaseWriter):
    _tap: RecorderTap
    #: The tap knows a stream by its lane, or by the episode that was last added to that lane.
    _names: dict[int, Hashable]
    _start = 0  # of the chunk that is being added

    def __init__(
        self, record: Recorder | Path, store: Store, timeout: float | None, link: str, *more: Any
    ) -> None:
        super().__init__(store, timeout, link, *more)
        try:
            self._tap, self._names = RecorderTap(record, store.schema, link), {}
        except BaseException:
            super().close()
            raise

    def _add_rows(self, *arguments: Any) -> Any:
        *step, priority, rows, lanes = arguments
        self._check()
        self._tap.check()
        schema = self._store.schema
        columns = schema.columns(step, rows)
        before = self._added
        try:
            ids = super()._add_rows(
                *schema.values_of(schema.nest(columns)), priority, len(columns[0]), lanes
            )
            return ids[0] if rows < 0 else ids
        finally:
            if self._added > before:
                kept: Any = slice(self._written)
                if isinstance(self, VectorWriter):  # leave out the resets
                    kept = np.flatnonzero(~self._only_reset(lanes[kept]))
                used = [lanes] if isinstance(lanes, int) else lanes[kept].tolist()
                names = [self._names.get(lane, lane) for lane in used]
                self._tap.append([column[kept] for column in columns], names, self._start)

    def _cut(self, lanes: NDArray[np.int64]) -> None:
        super()._cut(lanes)
        for lane in lanes.tolist():
            self._tap.cut(lane)
            self._tap.cut(self._names.pop(lane, lane))

    def close(self) -> None:
        """Also flush the recording. If that fails, closing again tries again."""
        try:
            super().close()
        finally:
            self._tap.close()


class TappedTableWriter(_Tapped, TableWriter):
    def add(self, row: Mapping[str, Any], *, priority: Any = None, stream: Any = None) -> int:
        return int(self._add_rows(row, priority, -1, self._lane(stream)))


class TappedWriter(_Tapped, Writer):
    def add_transition(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        *,
        extras: Any = None,
        priority: Any = None,
        stream: Any = None,
    ) -> int:
        step = obs, action, reward, next_obs, terminated, truncated, extras
        return int(self._add_rows(*step, priority, -1, self._lane(stream)))

    def _add_chunk(
        self, episode: Episode, step: tuple[Any, ...], priority: Any, lane: int
    ) -> NDArray[np.int64]:
        before, steps = self._names.get(lane, lane), self._added
        self._names[lane] = name = ("episode", episode.id)
        if self._streams[lane] < 0:
            self._tap.cut(name)
        try:
            self._start = episode.start
            return super()._add_chunk(episode, step, priority, lane)
        finally:
            self._start = 0
            if self._added == steps:
                self._names[lane] = before


class TappedVectorWriter(_Tapped, VectorWriter):
    pass
