"""The rows that a cursor has read from the ring, and not yet returned to its caller."""

from __future__ import annotations

from typing import Any

import numpy as np

from shmreplay import _core
from shmreplay._base import ragged
from shmreplay._base.tree import Batch, tree_concatenate, tree_map


class KeptRows:
    """The reader numbers its rows from 0, and holds them in parts, by each part's first number."""

    def __init__(self, reader: _core.Reader) -> None:
        self._reader, self._parts = reader, reader.parts
        #: The first number of the oldest part, and its rows if they have been unpacked already.
        self._front: tuple[int, Batch | None] = 0, None

    def __len__(self) -> int:
        return self._reader.read - self._reader.delivered

    def deliver(self, count: int) -> Batch:
        """Remove the oldest rows, at least one. After Ctrl-C, they are all still here."""
        reader, parts, front = self._reader, self._parts, self._front
        start = reader.delivered
        batch, new_front, emptied = self._gather(start, start + count)
        try:
            reader.set_delivered(batch["ids"], start + count)
            self._front = new_front
            for first in emptied:
                del parts[first]
            return batch
        except BaseException:
            parts.update(emptied)
            self._front = front
            reader.set_delivered(batch["ids"], start)
            raise

    def _gather(
        self, start: int, stop: int
    ) -> tuple[Batch, tuple[int, Batch | None], dict[int, _core.Request]]:
        """The rows with these numbers, the front after them, and the parts that they use up."""
        first, rows = self._front
        pieces, emptied = [], {}
        while first < stop:
            part = self._parts[first]
            filled = part.filled
            if rows is None:
                rows = part.unpack(filled)
            if start <= first and first + part.rows <= stop and filled == part.rows:
                pieces.append(rows)
            else:
                pieces.append(_copy_of(rows, max(start - first, 0), min(stop - first, filled)))
            if stop < first + filled:
                break
            emptied[first] = part
            first, rows = first + filled, None
        return tree_concatenate(pieces), (first, rows), emptied


def _copy_of(batch: Batch, start: int, stop: int) -> Batch:
    """A view would keep the whole batch in memory."""

    def copy(column: Any) -> Any:
        if isinstance(column, np.ndarray):
            return column[start:stop].copy()
        if stop - start == len(column):  # a RaggedArray has only the rows that were filled
            return column
        return ragged.take(column, slice(start, stop))

    copied: Batch = tree_map(copy, batch)
    return copied
