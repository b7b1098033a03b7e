"""Feeding stored steps into a buffer, with each episode put in order and joined up."""

from __future__ import annotations

import dataclasses
import heapq
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shmreplay import _core
from shmreplay._base.convert import Columns, Ids, as_array
from shmreplay._base.progress import progress_bar
from shmreplay._base.varying import bytes_of
from shmreplay._table.schema import Schema
from shmreplay._table.store import Store
from shmreplay._table.writing.base import BaseWriter
from shmreplay.errors import InputError

_MOST_SPARE_STREAMS = 4096


class Steps(NamedTuple):
    """Some rows. Those of one episode may be interleaved with others, and go on in the next."""

    columns: Columns
    episodes: Sequence[Hashable]  # None stands for rows that do not name their episode
    lanes: Ids  # for each row, its index in `episodes`
    times: Ids | None = None  # for each row, its place in its episode, if known


def reward_shape_of(rewards: Any) -> tuple[int, ...]:
    """From a column of them. One number each is no vector, whatever its axes."""
    shape = as_array(rewards, "rewards").shape[1:]
    return () if shape == (1,) else shape


def natural_key(name: object) -> list[Any]:
    """Sorts part.2 before part.10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split("([0-9]+)", str(name)))]


class Survey:
    """What a first pass over a dataset finds: its size, and whether its rows are in order."""

    def __init__(
        self, schema: Schema, pieces: Iterable[Steps], in_heap: Sequence[int] = ()
    ) -> None:
        self._schema = schema
        self.rows = self.starts = 0
        self.heap_blocks = self.largest_row = 0  # for the leaves `in_heap`, if none were compressed
        self._numbers: dict[Hashable, int] = {}
        places = [np.zeros((2, 0), np.int64)]  # each row's episode, by number, and its time
        for columns, episodes, lanes, times in pieces:
            self.rows += len(lanes)
            self.starts += len(episodes) + int(schema.ended(columns).sum())
            if in_heap and len(lanes):
                self._measure([columns[number] for number in in_heap])
            if times is not None and None not in episodes:
                numbers = [self._numbers.setdefault(e, len(self._numbers)) for e in episodes]
                places.append(np.stack([np.array(numbers, np.int64)[lanes], times]))
        self._places = np.concatenate(places, axis=1)
        order = np.lexsort(self._places[::-1])
        same_episode, same_time = np.diff(self._places[:, order]) == 0
        repeated = np.append(False, same_episode & same_time)[: len(order)]
        #: Whether each row has a place of its own. If so, places are believed over observations.
        self.exact = len(order) == self.rows and not repeated.any()
        firsts = order[~repeated]
        self._shuffled = ((np.diff(firsts) < 0) & (np.diff(self._places[0, firsts]) == 0)).any()
        if self._shuffled and not self.exact:
            raise InputError(
                "the rows are not in the order of 't', and cannot be sorted, because some share "
                "their 'eps_id' and 't' or have none. Load each run by itself, or sort the rows"
            )

    def _measure(self, columns: Columns) -> None:
        sizes = np.zeros(len(columns[0]), np.int64)
        for column in columns:
            sizes += (
                [len(bytes_of(v)) for v in column] if column.dtype.hasobject else column[0].nbytes
            )
        sizes += sizes // 255 + 20 * len(columns)  # the most that LZ4 can add
        self.heap_blocks += int((-(-sizes // _core.HEAP_BLOCK)).sum())
        self.largest_row = max(self.largest_row, int(sizes.max()))

    def in_order(self, pieces: Iterable[Steps]) -> Iterator[Steps]:
        """The same pieces; or if they are shuffled, all their rows in memory, sorted."""
        if not self._shuffled:
            yield from pieces
            return
        parts = zip(*(piece.columns for piece in pieces), strict=True)
        columns = [np.concatenate(column) for column in parts]
        ranks = np.argsort([self._numbers[e] for e in sorted(self._numbers, key=natural_key)])
        episodes, times = ranks[self._places[0]], self._places[1]
        order, size = np.lexsort((times, episodes)), self._schema.piece_rows
        for start in range(0, self.rows, size):
            rows = order[start : start + size]
            present, lanes = np.unique(episodes[rows], return_inverse=True)
            yield Steps([column[rows] for column in columns], present.tolist(), lanes, times[rows])


def check_sizes(store: Store, pieces: Iterable[Steps]) -> None:
    """Refuse a row that is too large for the heap. Only compressing it can tell."""
    with BaseWriter(store, None) as writer:
        writer._checks_only = True
        for steps in pieces:
            writer._add_columns(steps.columns, None, np.zeros_like(steps.lanes))


def feed(
    store: Store, pieces: Iterable[Steps], survey: Survey, progress: bool, timeout: float | None
) -> None:
    """The rate limiter is left out: there may be no learner yet, and none owes for these rows."""
    store = Store(store.segment, dataclasses.replace(store.layout, limiter=None), None)
    link = "flags" if survey.exact else "obs"
    open_episodes: dict[Hashable, tuple[int, int]] = {}  # the stream's word, and the last time
    ended: list[int] = []  # the words of streams whose next episode has not come yet
    with (
        progress_bar(progress, "loading", survey.rows) as advance,
        BaseWriter(store, timeout, link) as writer,
    ):
        for steps in survey.in_order(pieces):
            if len(steps.lanes):
                _add(writer, store.schema, steps, open_episodes, ended)
            advance(len(steps.lanes))


def _add(
    writer: BaseWriter,
    schema: Schema,
    steps: Steps,
    open_episodes: dict[Hashable, tuple[int, int]],
    ended: list[int],
) -> None:
    """Each run of rows that follow each other in an episode goes to one stream."""
    order = np.argsort(steps.lanes, kind="stable")
    lanes = steps.lanes[order]
    first = np.diff(lanes, prepend=-1) != 0
    episodes = [steps.episodes[lane] for lane in lanes[first].tolist()]
    carried = np.array([open_episodes.pop(e, (_core.STREAM_START, 0)) for e in episodes])

    words = np.full(len(lanes), _core.STREAM_START)
    words[first] = carried[:, 0]
    times, breaks = np.zeros_like(lanes), first
    if steps.times is not None:
        times = steps.times[order]
        before, was_open = np.roll(times, 1), ~np.roll(schema.ended(steps.columns)[order], 1)
        before[first], was_open[first] = carried[:, 1], carried[:, 0] >= 0
        skips = (times != before + 1) | (first & ~was_open)
        lost_start = _core.STREAM_START if None in episodes else _core.STREAM_CUT
        after_skip = np.where(was_open, _core.STREAM_GAP, lost_start)
        words[skips] = np.where(times > 0, after_skip, _core.STREAM_START)[skips]
        breaks = first | skips

    runs, streams = np.cumsum(breaks) - 1, np.empty_like(lanes)
    lasts = order[np.roll(breaks, -1)]
    ends = schema.ended(steps.columns)[lasts]
    of_run, spare = _chain(words[breaks], order[breaks], np.where(ends, lasts, -1), len(ended))
    streams[order] = of_run[runs]
    writer._use_streams(np.append(words[breaks], ended).astype(np.int64))
    writer._add_columns(steps.columns, None, streams)
    last = np.roll(first, -1)
    states = zip(
        episodes,
        writer._streams[of_run[runs[last]]].tolist(),
        times[last].tolist(),
        ends[runs[last]],
        strict=True,
    )
    open_episodes |= {episode: (word, time) for episode, word, time, over in states if not over}
    ended[:] = writer._streams[spare[-_MOST_SPARE_STREAMS:]].tolist()


def _chain(words: Ids, firsts: Ids, ends: Ids, waiting: int) -> tuple[Ids, list[int]]:
    """Let each run that starts an episode follow one that has ended, for `across_episodes`.

    A run has its first row's index, and that of the row that ends its episode or -1. Streams are
    numbered like the runs, and then come those that are `waiting`. Returns each run's stream, and
    the streams that wait afterwards.
    """
    streams = np.arange(len(words))
    free = [(-1, len(words) + n) for n in range(waiting)]  # a heap, by the row at which each ended
    for run in np.argsort(firsts).tolist():
        if words[run] == _core.STREAM_START and free and free[0][0] < firsts[run]:
            streams[run] = heapq.heappop(free)[1]
        if ends[run] >= 0:
            heapq.heappush(free, (int(ends[run]), int(streams[run])))
    return streams, [stream for _, stream in sorted(free)]
