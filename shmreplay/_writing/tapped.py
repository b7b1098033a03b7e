"""Writers that also hand every row that they add to a recorder."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._episode import Episode
from .._schema import step_of
from .base import BaseWriter, Tap
from .vector import VectorWriter
from .writer import Writer


class _Tapped(BaseWriter):
    _tap: Tap
    #: The tap knows a stream by its lane, or by the episode that was last added to that lane.
    _names: dict[int, Hashable]
    _start = 0  # of the chunk that is being added

    def _connect(self, open_tap: Callable[[], Tap]) -> None:
        try:
            self._tap, self._names = open_tap(), {}
        except BaseException:
            super().close()
            raise

    def _add_rows(self, *arguments: Any) -> Any:
        *step, priority, rows, lanes = arguments
        self._check()
        self._tap.check()
        schema = self._store.schema
        columns = schema.columns(step, rows)
        before = self._steps
        try:
            ids = super()._add_rows(
                *step_of(schema.nest(columns)), priority, len(columns[0]), lanes
            )
            return ids[0] if rows < 0 else ids
        finally:
            if self._steps > before:
                kept: Any = slice(self._written)
                if isinstance(self, VectorWriter):  # leave out the resets
                    kept = np.flatnonzero(self._streams[lanes[kept]] != _core.STREAM_START)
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
        before, steps = self._names.get(lane, lane), self._steps
        self._names[lane] = name = ("episode", episode.id)
        if self._streams[lane] < 0:
            self._tap.cut(name)
        try:
            self._start = episode.start
            return super()._add_chunk(episode, step, priority, lane)
        finally:
            self._start = 0
            if self._steps == steps:
                self._names[lane] = before


class TappedVectorWriter(_Tapped, VectorWriter):
    pass
