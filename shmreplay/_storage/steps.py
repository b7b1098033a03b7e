"""Feeding stored steps into a buffer, with their episodes kept apart and joined up."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._schema import Columns, step_of
from .._store import Store
from .._writing.base import BaseWriter
from .progress import progress_bar


class Steps(NamedTuple):
    """Rows in order. Those of one episode may be interleaved with others, and go on in the next."""

    columns: Columns
    episodes: Sequence[Hashable]
    lanes: NDArray[np.int64]  # for each row, its index in `episodes`
    times: NDArray[Any] | None = None  # for each row, its place in its episode, if known


def feed(
    store: Store, pieces: Iterable[Steps], total: int, progress: bool, timeout: float | None
) -> None:
    """The rate limiter is left out: there may be no learner yet, and none owes for these rows."""
    store = Store(store.segment, dataclasses.replace(store.layout, limiter=None), None)
    open_episodes: dict[Hashable, int] = {}
    with progress_bar(progress, "loading", total) as advance:
        for columns, episodes, lanes, times in pieces:
            if not len(lanes):
                continue
            with BaseWriter(store, timeout, len(episodes)) as writer:
                streams = writer._streams
                if times is not None:
                    found, first = np.unique(lanes, return_index=True)
                    streams[found[times[first] > 0]] = _core.STREAM_CUT
                streams[:] = [
                    open_episodes.pop(*pair) for pair in zip(episodes, streams, strict=True)
                ]
                writer._add_rows(*step_of(store.schema.nest(columns)), None, len(lanes), lanes)
            open_episodes |= {
                episodes[lane]: streams[lane] for lane in np.flatnonzero(streams >= 0).tolist()
            }
            advance(len(lanes))
