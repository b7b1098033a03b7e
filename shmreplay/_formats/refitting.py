"""Choosing which of a checkpoint's records a new ring gets, and where they go."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay import _core
from shmreplay._formats.checkpoint_format import CheckpointReader, new_chunk
from shmreplay._table.layout import Layout
from shmreplay.errors import InputError


class Resizing:
    """Chooses the newest records for another capacity.

    An id decides its position. Where gaps would make ids collide in the new ring, or leave it
    mostly holes, the records get new ids, in the same order and above every old one.
    """

    def __init__(self, reader: CheckpointReader, capacity: int) -> None:
        entries, _ = new_chunk({"size": 0}, max(reader.counts, default=0))
        ids, done = np.empty(reader.trailer.records, np.int64), 0
        for chunk in range(len(reader.counts)):
            count = reader.read(chunk, entries, None)
            ids[done : (done := done + count)] = entries["id"][:count]
        ids.sort()
        self._ids = ids = ids[ids >= reader.trailer.floor][-capacity:]
        head = reader.trailer.head
        self._oldest = origin = int(ids[0]) if len(ids) else head
        fits = head - origin <= capacity or len(np.unique(ids % capacity)) == len(ids)
        self._renumber = not fits or min(head - origin, capacity) > 4 * len(ids)
        self.span = (head, head + len(ids)) if self._renumber else (origin, head)

    def apply(self, entries: NDArray[Any], frame_distances: NDArray[Any]) -> None:
        ids = entries["id"].copy()
        entries["kind"][ids < self._oldest] = 0
        if self._renumber:
            ranks = np.searchsorted(self._ids, ids)
            entries["id"] = self.span[0] + ranks
            first = (entries["back"] > _core.FIRST) & (entries["back"] != _core.FAR)
            old = np.where(first, entries["back"] - _core.FIRST, entries["back"])
            back = self._distances(ids, ranks, old)
            # An episode's first row starts its stream, if the episode before it is gone.
            back_to_earlier_episode = np.where(back == _core.FAR, 0, back + _core.FIRST)
            entries["back"] = np.where(first, back_to_earlier_episode, back)
            frame_distances[:] = self._distances(ids[:, None], ranks[:, None], frame_distances)

    def _distances(self, ids: NDArray[Any], ranks: NDArray[Any], old: NDArray[Any]) -> NDArray[Any]:
        targets = np.searchsorted(self._ids, ids - old)
        kept = self._ids[targets] == ids - old
        return np.where(kept, ranks - targets, _core.FAR)


class HeapPlaces:
    """Chooses the newest records whose values fit the heap, and lays those out oldest first."""

    def __init__(self, reader: CheckpointReader, layout: Layout) -> None:
        self._at = at = reader.record["extent"]
        entries, records = new_chunk(reader.record, max(reader.counts, default=0))
        found = [np.zeros((2, 0), np.int64)]
        for chunk in range(len(reader.counts)):
            count = reader.read(chunk, entries, records)
            sizes = records[:count, at + _core.EXTENT_BYTES :][:, : 4 * layout.heap_values]
            totals = sizes.view("<u4").sum(1, np.int64)
            if totals.sum() != reader.value_bytes[chunk]:
                raise reader.damaged("the sizes of its values do not add up")
            found.append(np.stack([entries["id"][:count], totals])[:, entries["kind"][:count] > 0])
        ids, totals = np.concatenate(found, axis=1)
        if (largest := totals.max(initial=0)) > layout.most_heap_bytes:
            raise InputError(
                f"heap_bytes: a saved row has {largest:,} bytes for the heap, and may fill only a "
                "quarter of it"
            )
        order = np.argsort(ids)
        blocks = -(-totals[order] // _core.HEAP_BLOCK)
        kept = np.cumsum(blocks[::-1])[::-1] <= layout.heap_blocks
        self._ids, blocks = ids[order][kept], blocks[kept]
        self._starts = np.append(0, np.cumsum(blocks)).astype("<i8")
        self.head = int(self._starts[-1])

    def apply(self, entries: NDArray[Any], records: NDArray[np.uint8]) -> None:
        entries["kind"][entries["id"] < (self._ids[0] if len(self._ids) else _core.MAX_ID)] = 0
        starts = self._starts[np.searchsorted(self._ids, entries["id"])]
        records[:, self._at : self._at + 8] = starts[:, None].view(np.uint8)
