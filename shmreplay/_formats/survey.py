"""The first pass over a dataset, which checks every row before any is added."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import numpy as np

from shmreplay import _core
from shmreplay._base.convert import Columns, Ids
from shmreplay._base.progress import progress_bar
from shmreplay._base.varying import bytes_of
from shmreplay._formats.steps import Steps, natural_key
from shmreplay._table.schema import Schema
from shmreplay.errors import InputError

#: Reads the whole dataset. Its argument is true for the first pass.
Read = Callable[[bool], Iterable[Steps]]


class Survey:
    """The dataset's size, and whether its rows are in order.

    While they are, it keeps one number for each episode, and nothing for each row.
    """

    def __init__(self, schema: Schema, read: Read, in_heap: Sequence[int], progress: bool) -> None:
        self._schema, self._read = schema, read
        self.rows = self.starts = 0
        self.heap_blocks = self.largest_row = 0  # for the leaves `in_heap`, if none were compressed
        self._last_times: dict[Hashable, int] = {}
        placed, times_rise = 0, True
        with progress_bar(progress, "checking", None) as advance:
            for steps in read(True):
                self.rows += len(steps.lanes)
                self.starts += len(steps.episodes) + int(schema.ended(steps.columns).sum())
                if in_heap and len(steps.lanes):
                    self._measure([steps.columns[number] for number in in_heap])
                if _has_places(steps):
                    placed += len(steps.lanes)
                    times_rise = self._times_rise(steps) and times_rise
                advance(len(steps.lanes))
        #: Whether each row has a place of its own. If so, places are believed over observations.
        self.exact = placed == self.rows
        self._order: Ids | None = None
        if not times_rise:
            self._sort()

    def _measure(self, columns: Columns) -> None:
        sizes = np.zeros(len(columns[0]), np.int64)
        for column in columns:
            sizes += (
                [len(bytes_of(v)) for v in column] if column.dtype.hasobject else column[0].nbytes
            )
        sizes += sizes // 255 + 20 * len(columns)  # the most that LZ4 can add
        self.heap_blocks += int((-(-sizes // _core.HEAP_BLOCK)).sum())
        self.largest_row = max(self.largest_row, int(sizes.max()))

    def _times_rise(self, steps: Steps) -> bool:
        assert steps.times is not None
        order = np.argsort(steps.lanes, kind="stable")
        lanes, times = steps.lanes[order], steps.times[order]
        first = np.diff(lanes, prepend=-1) != 0
        episodes = [steps.episodes[lane] for lane in lanes[first].tolist()]
        before = np.roll(times, 1)
        before[first] = [self._last_times.get(episode, -(2**63)) for episode in episodes]
        self._last_times.update(zip(episodes, times[np.roll(first, -1)].tolist(), strict=True))
        return bool((times > before).all())

    def _sort(self) -> None:
        """A further pass, for each row's episode and time."""
        numbers = {e: n for n, e in enumerate(sorted(self._last_times, key=natural_key))}
        places = [
            np.stack([np.array([numbers[e] for e in steps.episodes])[steps.lanes], times])
            for steps in self._read(False)
            if _has_places(steps) and (times := steps.times) is not None
        ]
        self._episodes, self._times = both = np.concatenate(places, axis=1)
        order = np.lexsort(both[::-1])
        same_episode, same_time = np.diff(both[:, order]) == 0
        repeated = np.append(False, same_episode & same_time)
        self.exact = self.exact and not repeated.any()
        firsts = order[~repeated]
        is_shuffled = ((np.diff(firsts) < 0) & (np.diff(self._episodes[firsts]) == 0)).any()
        if is_shuffled and not self.exact:
            raise InputError(
                "the rows are not in the order of 't', and cannot be sorted, because some share "
                "their 'eps_id' and 't' or have none. Load each run by itself, sort the rows, or "
                "pass ignore=['t']"
            )
        if is_shuffled:
            self._order = order

    def in_order(self) -> Iterator[Steps]:
        """The dataset's pieces; or if its rows are shuffled, all of them in memory, sorted."""
        if self._order is None:
            yield from self._read(False)
            return
        pieces = list(self._read(False))
        columns = [np.concatenate(c) for c in zip(*(p.columns for p in pieces), strict=True)]
        has_ends = all(piece.ends is not None for piece in pieces)
        del pieces
        is_last = np.diff(self._episodes[self._order], append=-1) != 0
        for start in range(0, self.rows, self._schema.piece_rows):
            window = slice(start, start + self._schema.piece_rows)
            rows = self._order[window]
            present, lanes = np.unique(self._episodes[rows], return_inverse=True)
            ends = is_last[window] if has_ends else None
            yield Steps(
                [c[rows] for c in columns], present.tolist(), lanes, self._times[rows], ends
            )


def _has_places(steps: Steps) -> bool:
    return steps.times is not None and None not in steps.episodes and len(steps.lanes) > 0
