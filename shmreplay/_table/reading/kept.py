"""The rows that a cursor has read from the ring, and not yet returned to its caller."""

from __future__ import annotations

from typing import Any

import numpy as np

from shmreplay import _core
from shmreplay._base import ragged
from shmreplay._base.tree import Batch, tree_concatenate, tree_map

_Begun = tuple[int, Batch] | None


class KeptRows:
    """The reader numbers its rows from 0, and holds them in parts, by each part's first number."""

    def __init__(self, reader: _core.Reader) -> None:
        self._reader, self._parts = reader, reader.parts
        #: The part that has been delivered in part, if any: its first number, and all its rows.
        self._begun: _Begun = None

    def __len__(self) -> int:
        return self._reader.read - self._reader.delivered

    def deliver(self, count: int) -> Batch:
        """Remove the oldest rows, at least one. After Ctrl-C, they are all still here."""
        reader, start = self._reader, self._reader.delivered
        part = self._parts.get(start)
        if part is None or not count == part.filled == part.rows:
            return self._deliver_pieces(start, start + count)
        try:
            return reader.deliver_part(part)
        except BaseException:
            self._parts[start] = part
            reader.set_delivered(part.batch["ids"], start)
            raise

    def give_back(self) -> None:
        """For a member of an acknowledging group. It can be repeated."""
        self._reader.give_back_undelivered()
        self._begun = None

    def _deliver_pieces(self, start: int, stop: int) -> Batch:
        begun = self._begun
        batch, begun_after, emptied = self._gather(start, stop)
        try:
            self._reader.set_delivered(batch["ids"], stop)
            self._begun = begun_after
            for first in emptied:
                del self._parts[first]
            return batch
        except BaseException:
            self._parts.update(emptied)
            self._begun = begun
            self._reader.set_delivered(batch["ids"], start)
            raise

    def _gather(self, start: int, stop: int) -> tuple[Batch, _Begun, dict[int, _core.Request]]:
        """The rows with these numbers, the part that they leave begun, and those they use up."""
        first, rows = self._begun or (start, None)
        pieces: list[Batch] = []
        emptied: dict[int, _core.Request] = {}
        while first < stop:
            part = self._parts[first]
            end = first + part.filled
            if rows is None:
                rows = part.unpack(part.filled)
            if start <= first and end <= stop and part.filled == part.rows:
                pieces.append(rows)
            else:
                pieces.append(_copy_of(rows, max(start, first) - first, min(stop, end) - first))
            if stop < end:
                return tree_concatenate(pieces), (first, rows), emptied
            emptied[first] = part
            first, rows = end, None
        return tree_concatenate(pieces), None, emptied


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
