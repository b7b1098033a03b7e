"""Feeding stored steps into a buffer, with each episode put in order and joined up."""

from __future__ import annotations

import dataclasses
import heapq
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmreplay import _core
from shmreplay._base.convert import Columns, Ids, as_array
from shmreplay._base.progress import progress_bar
from shmreplay._table.schema import Schema
from shmreplay._table.store import Store
from shmreplay._table.writing.base import BaseWriter

_MOST_SPARE_STREAMS = 4096


class Steps(NamedTuple):
    """Some rows. Those of one episode may be interleaved with others, and go on in the next."""

    columns: Columns
    episodes: Sequence[Hashable]  # None stands for rows that do not name their episode
    lanes: Ids  # for each row, its index in `episodes`
    times: Ids | None = None  # for each row, its place in its episode, if known
    ends: NDArray[np.bool_] | None = None  # for a table, whose rows have no flag that says so


def reward_shape_of(rewards: Any) -> tuple[int, ...]:
    """From a column of them. One number each is no vector, whatever its axes."""
    shape = as_array(rewards, "rewards").shape[1:]
    return () if shape == (1,) else shape


def natural_key(name: object) -> list[Any]:
    """Sorts part.2 before part.10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split("([0-9]+)", str(name)))]


def check_sizes(store: Store, pieces: Iterable[Steps]) -> None:
    """Refuse a row that is too large for the heap. Only compressing it can tell."""
    with BaseWriter(store, None) as writer:
        writer._checks_only = True
        for steps in pieces:
            writer._add_columns(steps.columns, None, np.zeros_like(steps.lanes))


def feed(
    store: Store,
    pieces: Iterable[Steps],
    rows: int,
    link: str,
    progress: bool,
    timeout: float | None,
) -> None:
    """The rate limiter is left out: there may be no learner yet, and none owes for these rows."""
    store = Store(store.segment, dataclasses.replace(store.layout, limiter=None), None)
    open_episodes: dict[Hashable, tuple[int, int]] = {}  # the stream's word, and the last time
    ended: list[int] = []  # the words of streams whose next episode has not come yet
    with (
        progress_bar(progress, "loading", rows) as advance,
        BaseWriter(store, timeout, link) as writer,
    ):
        for steps in pieces:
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
    if steps.ends is not None:
        ends = steps.ends[lasts]
        writer._store.ring.mark_ends(writer._streams[of_run[ends]])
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
