"""The rows that a recorder has taken and not yet written, and the episodes that they belong to."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._base.convert import Columns
from shmreplay._base.varying import bytes_of
from shmreplay._replay.schema import StepSchema
from shmreplay._table.schema import Schema


class Pending:
    def __init__(self, schema: Schema, row_dtype: np.dtype[Any]) -> None:
        self._schema = schema
        # One tuple, so that Ctrl-C cannot come between dropping rows and counting their file.
        self._state: tuple[NDArray[Any], int, int] = np.zeros(16, row_dtype), 0, 0
        #: For each stream in mid-episode: the episode, its length, and its last observation.
        self.open: dict[Hashable, tuple[int, int, list[bytes]]] = {}
        self._episodes = self._episodes_written = 0
        self._sides = (schema.obs, schema.next_obs) if isinstance(schema, StepSchema) else ((), ())
        self._value_bytes = 0  # of the values that vary in size

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self._value_bytes

    def _bytes_in(self, rows: NDArray[Any]) -> int:
        values = (value for number in self._schema.varying for value in rows[str(number)])
        return sum(getattr(value, "nbytes", 0) or len(value) for value in values)

    @property
    def rows(self) -> NDArray[Any]:
        return self._state[0][: self._state[1]]

    @property
    def files_written(self) -> int:
        return self._state[2]

    @property
    def closed_episodes(self) -> int:
        return self._episodes - self._episodes_written - len(self.open)

    def append(
        self, columns: Columns, streams: Sequence[Hashable], start: int, by_flags: bool
    ) -> None:
        """Take rows: all of one stream, or each of its own. `by_flags` is a writer's link="flags".

        `start` is the first row's place in its episode, in case the rows before it never came.
        """
        store, new = self._stage(columns)
        obs, next_obs = ([columns[number] for number in side] for side in self._sides)
        ended = self._schema.ended(columns).tolist()
        labels = []
        for row, end in enumerate(ended):
            stream = streams[row % len(streams)]
            episode, t, last = self.open.pop(stream, (0, 0, None))
            if last is None or (not by_flags and last != [bytes_of(c[row]) for c in obs]):
                episode, t = self._episodes, 0 if row else start
                self._episodes += 1
            labels.append((episode, t))
            if not end:
                self.open[stream] = episode, t + 1, [bytes_of(c[row]) for c in next_obs]
        if labels:
            new["episode"], new["t"] = zip(*labels, strict=True)
        self._state = store, self._state[1] + len(new), self._state[2]

    def append_runs(self, columns: Columns, stream: Hashable, times: NDArray[np.int64]) -> None:
        """Take rows whose links are known: each continues the last, or starts at its `times`."""
        store, new = self._stage(columns)
        episode, t, _ = self.open.pop(stream, (0, 0, None))
        starts = np.flatnonzero(times >= 0)
        runs = np.cumsum(times >= 0)  # 0 for the run that is open
        new["episode"] = np.where(runs, self._episodes + runs - 1, episode)
        new["t"] = np.append(t, times[starts] - starts)[runs] + np.arange(len(new))
        self._episodes += len(starts)
        self.open[stream] = int(new["episode"][-1]), int(new["t"][-1]) + 1, []
        self._state = store, self._state[1] + len(new), self._state[2]

    def _stage(self, columns: Columns) -> tuple[NDArray[Any], NDArray[Any]]:
        """Copy rows in behind the pending ones. Returns the whole array, and the new part."""
        store, count, _ = self._state
        total = count + len(columns[0])
        if total > len(store):
            store, old = np.empty(2 * total, store.dtype), store
            store[:count] = old[:count]
        for number, column in enumerate(columns):
            store[count:total][str(number)] = column
        self._value_bytes += self._bytes_in(store[count:total])
        return store, store[count:total]

    def first_closed(self, most: int | None) -> NDArray[np.bool_]:
        """Which rows make up the first `most` episodes that can get no further step."""
        episodes = self.rows["episode"]
        closed = np.setdiff1d(episodes, [episode for episode, _, _ in self.open.values()])
        return np.isin(episodes, closed[:most])

    def drop(self, written: slice | NDArray[np.bool_]) -> None:
        """Forget the rows of a file: the first few, or some whole episodes."""
        store, count, files = self._state
        self._value_bytes -= self._bytes_in(self.rows[written]) if self._schema.varying else 0
        if isinstance(written, slice):
            self._state = store[written.stop :], count - written.stop, files + 1
        else:
            rest, gone = self.rows[~written], len(np.unique(self.rows["episode"][written]))
            self._state = rest, len(rest), files + 1
            self._episodes_written += gone
