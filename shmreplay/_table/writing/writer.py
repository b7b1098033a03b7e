"""Writers whose caller names the streams."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from shmreplay import _core
from shmreplay._base.aliases import Numbers
from shmreplay._base.convert import OMITTED, Ids
from shmreplay._table.store import Store
from shmreplay._table.writing.base import BaseWriter
from shmreplay._table.writing.streams import stream_key, stream_keys
from shmreplay.errors import InputError

_KEYS_KEPT = 4096  # below this many, no key is forgotten unasked


class KeyedWriter(BaseWriter):
    def __init__(self, store: Store, timeout: float | None, link: str = "flags") -> None:
        super().__init__(store, timeout, link)
        self._lanes: dict[Hashable, int] = {None: 0}  # a key's index in `_streams`
        self._free_lanes: list[int] = []
        self._forget_at = _KEYS_KEPT

    def end_episode(self, stream: Hashable = None) -> None:
        """End a stream, so that no sequence joins its earlier rows to later ones.

        Args:
            stream: The key of the stream to end, which the writer then forgets. By default all
                streams are ended.
        """
        self._check()
        key = stream_key(stream)
        if key is None:
            self._end(list(self._lanes))
        elif key in self._lanes:
            self._end([key])

    def _end(self, keys: list[Hashable]) -> None:
        self._forget(keys)

    def _add_to_streams(
        self, values: tuple[Any, ...], priority: Any, rows: int, stream: Any, streams: Any
    ) -> Ids:
        lanes = [0]
        if stream is not None or streams is not None:
            lanes = self._lanes_of(stream_keys(stream, streams, rows))
        chosen = lanes[0] if streams is None else np.array(lanes, np.int64)
        ids: Ids = self._add_rows(*values, priority, rows, chosen)
        return ids

    def _lane(self, stream: Any) -> int:
        return self._lanes_of([stream_key(stream)])[0]

    def _lanes_of(self, keys: Sequence[Hashable]) -> list[int]:
        self._check()
        lanes = self._lanes
        if len(lanes) >= self._forget_at:
            self._forget_gone(set(keys))
        for key in keys:
            if key not in lanes:
                if not self._free_lanes:
                    count = len(self._streams)
                    self._use_streams(np.append(self._streams, [_core.STREAM_START] * count))
                    self._free_lanes += range(count, 2 * count)
                lanes[key] = self._free_lanes.pop()
        return [lanes[key] for key in keys]

    def _forget_gone(self, spared: set[Hashable]) -> None:
        """Forget the keys whose last row has been overwritten."""
        words = self._streams[list(self._lanes.values())]
        held = self._store.ring.holds(np.where(words >= 0, words, _core.STREAM_OVER - words))
        spared.add(None)
        keys = zip(self._lanes, held.tolist(), strict=True)
        self._forget([key for key, kept in keys if not kept and key not in spared])
        self._forget_at = max(_KEYS_KEPT, 2 * len(self._lanes))

    def _forget(self, keys: list[Hashable]) -> None:
        self._cut(np.array([self._lanes[key] for key in keys], np.int64))
        self._free_lanes += [self._lanes.pop(key) for key in keys if key is not None]


class TableWriter(KeyedWriter, _core.RowWriter):
    """Adds rows to a `Table`. You get one from `table.writer()`.

    A writer belongs to one thread. It can add the rows of several agents or envs, if you give each
    its own `stream` key.
    """

    def _end(self, keys: list[Hashable]) -> None:
        """A table's rows have no flag that says so, so the end is marked in the ring."""
        self._store.ring.mark_ends(self._streams[[self._lanes[key] for key in keys]])
        super()._end(keys)

    def add_batch(
        self,
        rows: Mapping[str, Any],
        *,
        priority: Numbers | None = None,
        stream: Hashable = None,
        streams: Iterable[Hashable] | None = None,
    ) -> Ids:
        """Add several rows, in order.

        Args:
            rows: A dict with an array for each field, whose first axis counts the rows. Rewritable
                fields may be left out.
            priority: One priority for each row, or one for all. This needs `alpha`. By default each
                row gets the largest priority so far.
            stream: Any hashable key that names the agent or env that all the rows come from.
            streams: One such key for each row, instead of `stream`.

        Returns:
            The rows' ids, with -1 for a row that the `eviction` rule did not keep.

        Raises:
            InputError: A value does not fit its field. Nothing was added.
            WaitTimeoutError: The writer's `timeout` ran out. The error's `rows_done` says how many
                rows were dealt with before that.
        """
        schema = self._store.schema
        for leaf, value in zip(schema.leaves, schema.flatten([rows]), strict=True):
            if value is not OMITTED:
                return self._add_to_streams(
                    (rows,), priority, leaf.count_rows(value), stream, streams
                )
        raise InputError("rows: expected at least one field, to say how many rows there are")
