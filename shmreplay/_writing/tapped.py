"""Writers that also hand every row that they add to a recorder."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from .. import _core
from .._episode import Episode
from .._schema import step_of
from .base import BaseWriter, Tap
from .vector import VectorWriter
from .writer import Writer


class _Tapped(BaseWriter):
    _tap: Tap
    _stream_name: Hashable = 0  # for rows that all belong to one stream
    _start = 0  # of the chunk that is being added

    def _connect(self, open_tap: Callable[[], Tap]) -> None:
        try:
            self._tap = open_tap()
        except BaseException:
            super().close()
            raise

    def _add_rows(self, *arguments: Any) -> None:
        *step, priority, rows, lanes = arguments
        self._check()
        self._tap.check()
        schema = self._store.schema
        columns = schema.columns(step, rows)
        before = self._steps
        try:
            super()._add_rows(*step_of(schema.nest(columns)), priority, len(columns[0]), lanes)
        finally:
            if self._steps > before and isinstance(self, VectorWriter):
                done = lanes[: self._written]
                kept = np.flatnonzero(self._streams[done] != _core.STREAM_START)  # not resets
                self._tap.append([column[kept] for column in columns], done[kept].tolist())
            elif self._steps > before:
                written = [column[: self._written] for column in columns]
                self._tap.append(written, [self._stream_name], self._start)

    def close(self) -> None:
        """Also flush the recording. If that fails, closing again tries again."""
        super().close()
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
    ) -> None:
        self._add_rows(
            obs, action, reward, next_obs, terminated, truncated, extras, priority, -1, None
        )

    def _add_chunk(self, episode: Episode, step: tuple[Any, ...], priority: Any) -> None:
        self._stream_name = ("episode", episode.id)
        if self._streams[0] < 0:
            self._tap.cut(self._stream_name)
        try:
            self._start = episode.start
            super()._add_chunk(episode, step, priority)
        finally:
            self._start = 0

    def end_episode(self) -> None:
        super().end_episode()
        self._tap.cut(self._stream_name)


class TappedVectorWriter(_Tapped, VectorWriter):
    def end_episode(self, mask: Any = None) -> None:
        super().end_episode(mask)
        for lane in self._chosen(mask).tolist():
            self._tap.cut(lane)
