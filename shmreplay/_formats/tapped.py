"""Writers that also hand every row that they add to a recorder."""

from __future__ import annotations

from typing import Any

from shmreplay._base.convert import Ids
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
    def __init__(
        self, record: Recorder | Path, store: Store, timeout: float | None, link: str, *more: Any
    ) -> None:
        super().__init__(store, timeout, link, *more)
        try:
            self._tap = tap = RecorderTap(record, store.schema, link)
            self._use_tap(tap, tap.number, tap.pending.staged, tap.pending.handed, tap.pending.due)
        except BaseException:
            super().close()
            raise

    def _cut(self, lanes: Ids) -> None:
        super()._cut(lanes)
        for lane in lanes.tolist():
            self._tap.cut(lane)
            self._tap.cut(self._tap.names.pop(lane, lane))

    def close(self) -> None:
        """Also flush the recording. If that fails, closing again tries again."""
        try:
            super().close()
        finally:
            self._tap.close()


class TappedTableWriter(_Tapped, TableWriter):
    pass


class TappedVectorWriter(_Tapped, VectorWriter):
    pass


class TappedWriter(_Tapped, Writer):
    def _add_chunk(self, episode: Episode, step: tuple[Any, ...], priority: Any, lane: int) -> Ids:
        tap, name, steps = self._tap, ("episode", lane, episode.id), self._added
        tap.cut(name if self._streams[lane] < 0 else None)  # which also names the staged rows
        before, tap.names[lane] = tap.names.get(lane, lane), name
        try:
            tap.start, self._stages = episode.start, False
            return super()._add_chunk(episode, step, priority, lane)
        finally:
            tap.start, self._stages = 0, True
            if self._added == steps:
                tap.names[lane] = before
