"""The rows that a recorder has taken and not yet written, and the episodes that they belong to."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmreplay import _core
from shmreplay._base import interrupts
from shmreplay._base.convert import Columns, Ids
from shmreplay._base.varying import bytes_of, rows_differ
from shmreplay._replay.schema import StepSchema
from shmreplay._table.schema import Schema

Stream = tuple[Hashable, Hashable]  # its owner, such as a tap's number, and its key
#: The queue that new rows are taken from, and how many of its items they are.
_Source = tuple[Any, int]
_NO_TAP: tuple[dict[int, Hashable], bool] = {}, False


class Copies(NamedTuple):
    """The values of an add that cannot be staged as plain bytes, copied before it begins."""

    columns: Columns
    tap: int
    start: int  # the first row's place in its episode


class Pending:
    def __init__(self, schema: Schema, row_dtype: np.dtype[Any]) -> None:
        self._schema = schema
        # One tuple, so that Ctrl-C cannot come between dropping rows and counting their file.
        self._state: tuple[NDArray[Any], int, int] = np.zeros(16, row_dtype), 0, 0
        #: For each stream in mid-episode: the episode, its length, and its last observation.
        self.open: dict[Stream, tuple[int, int, list[bytes]]] = {}
        self._episodes = self._episodes_written = 0
        self._sides = (schema.obs, schema.next_obs) if isinstance(schema, StepSchema) else ((), ())
        #: Rows that writers have added, and when those are due: see `_core.Writer._use_tap`.
        self.staged, self.due = bytearray(), np.zeros(2, np.int64)
        #: Adds that were not staged: their copies, and a lane or -1 for each row dealt with.
        self.handed: list[tuple[Copies, Ids]] = []
        #: For each tap's number: the names of its lanes, and whether its writer has link="flags".
        self.taps: dict[Hashable, tuple[dict[int, Hashable], bool]] = {}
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
    def count(self) -> int:
        handed = sum(len(lanes) for _, lanes in self.handed)
        return len(self.rows) + handed + len(self.staged) // self.rows.itemsize

    @property
    def files_written(self) -> int:
        return self._state[2]

    @property
    def closed_episodes(self) -> int:
        return self._episodes - self._episodes_written - len(self.open)

    def drain(self) -> None:
        """Take the rows that writers have added. Those in other threads may go on meanwhile."""
        while self.handed:
            self._take_handed()
        if self.staged:
            self._take_staged()

    def _stream_of(self, tap: int, lane: int) -> Stream:
        names, _ = self.taps.get(tap, _NO_TAP)
        return tap, names.get(lane, lane)

    def _take_handed(self) -> None:
        copies, lanes = self.handed[0]
        kept = np.flatnonzero(lanes >= 0)
        if not len(kept):
            del self.handed[0]
            return
        streams = [self._stream_of(copies.tap, lane) for lane in lanes[kept].tolist()]
        columns = [column[kept] for column in copies.columns]
        self._take(columns, streams, copies.start, (self.handed, 1))

    def _take_staged(self) -> None:
        rows = np.frombuffer(bytes(self.staged), self.rows.dtype)
        store, new = self._room_for(len(rows))
        new.view(np.uint8)[:] = rows.view(np.uint8)
        codes, lanes = np.unique(rows["episode"] << 32 | rows["t"], return_inverse=True)
        streams = [self._stream_of(*divmod(code, 2**32)) for code in codes.tolist()]
        self._label(store, new, streams, lanes, 0, (self.staged, rows.nbytes))

    def append(self, columns: Columns, streams: Sequence[Stream], start: int) -> None:
        """Take rows: all of one stream, or each of its own.

        `start` is the first row's place in its episode, in case the rows before it never came.
        """
        self.drain()
        self._take(columns, streams, start, ([], 0))

    def _take(
        self, columns: Columns, streams: Sequence[Stream], start: int, source: _Source
    ) -> None:
        store, new = self._stage(columns)
        numbers: dict[Stream, int] = {}
        lanes = [numbers.setdefault(stream, len(numbers)) for stream in streams]
        if len(new):
            self._label(store, new, list(numbers), np.broadcast_to(lanes, len(new)), start, source)

    def _label(
        self,
        store: NDArray[Any],
        new: NDArray[Any],
        streams: list[Stream],
        lanes: Ids,
        start: int,
        source: _Source,
    ) -> None:
        """Give the new rows their episodes and places, and count them. Each has a lane, which is
        an index into `streams`."""
        lanes = np.ascontiguousarray(lanes, np.int64)
        columns = [new[name] for name in new.dtype.names or ()]
        obs, next_obs = ([columns[number] for number in side] for side in self._sides)
        ended = np.ascontiguousarray(self._schema.ended(columns))
        order = np.argsort(lanes, kind="stable")  # each stream's rows together
        starts = lanes[order].searchsorted(np.arange(len(streams) + 1))
        firsts, lasts = order[starts[:-1]].tolist(), order[starts[1:] - 1].tolist()

        # Whether each row's obs is the next_obs of the row before it in its stream.
        same = np.ones(len(new), bool)
        for own, before in zip(obs, next_obs, strict=True):
            same[order[1:]] &= ~rows_differ(own[order[1:]], before[order[:-1]])
        places = np.zeros((len(streams), 3), np.int64)
        for lane, (stream, first) in enumerate(zip(streams, firsts, strict=True)):
            episode, t, last_obs = self.open.get(stream, (0, -1, None))
            _, by_flags = self.taps.get(stream[0], _NO_TAP)
            places[lane] = episode, t, by_flags
            same[first] = last_obs == [bytes_of(column[first]) for column in obs]
        new["episode"], new["t"], count = _core.number_steps(
            lanes, same, ended, places, self._episodes, start
        )

        going_on, over = {}, []
        for stream, last, (episode, t, _) in zip(streams, lasts, places.tolist(), strict=True):
            if ended[last]:
                over.append(stream)
            else:
                going_on[stream] = episode, t, [bytes_of(column[last]) for column in next_obs]
        state = store, self._state[1] + len(new), self._state[2]
        queue, used = source

        def commit() -> None:
            if self._state is not state:
                self._state, self._episodes, queue[:used] = state, count, ()
            self.open |= going_on
            for stream in over:
                self.open.pop(stream, None)

        interrupts.complete(commit)

    def append_runs(self, columns: Columns, stream: Stream, times: NDArray[np.int64]) -> None:
        """Take rows whose links are known: each continues the last, or starts at its `times`."""
        self.drain()
        store, new = self._stage(columns)
        episode, t, _ = self.open.pop(stream, (0, 0, None))
        starts = np.flatnonzero(times >= 0)
        runs = np.cumsum(times >= 0)  # 0 for the run that is open
        new["episode"] = np.where(runs, self._episodes + runs - 1, episode)
        new["t"] = np.append(t, times[starts] - starts)[runs] + np.arange(len(new))
        self._episodes += len(starts)
        self.open[stream] = int(new["episode"][-1]), int(new["t"][-1]) + 1, []
        self._state = store, self._state[1] + len(new), self._state[2]

    def _room_for(self, rows: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """An array that starts with the pending rows, and its part for so many more."""
        store, count, _ = self._state
        if count + rows > len(store):
            store, old = np.empty(2 * (count + rows), store.dtype), store
            plain = store.dtype if store.dtype.hasobject else f"V{store.itemsize}"  # far quicker
            store[:count].view(plain)[:] = old[:count].view(plain)
        return store, store[count : count + rows]

    def _stage(self, columns: Columns) -> tuple[NDArray[Any], NDArray[Any]]:
        store, new = self._room_for(len(columns[0]))
        for number, column in enumerate(columns):
            new[str(number)] = column
        self._value_bytes += self._bytes_in(new)
        return store, new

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
            episodes_written = self._episodes_written + gone
            self._state, self._episodes_written = (rest, len(rest), files + 1), episodes_written
