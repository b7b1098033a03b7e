"""One of several rings that are read as one, in the process that has it."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from shmreplay._api.base import TableBase
from shmreplay._base.convert import Ids
from shmreplay._base.tree import Batch
from shmreplay._table.reading import pieces
from shmreplay._table.writing.updater import NewValues


class Source:
    """What can be asked of any source, with ids of its own."""

    def __init__(self, table: TableBase) -> None:
        self._table, self._store, self._ring = table, table._store, table._ring

    def get(self, ids: Ids, fields: tuple[str, ...] | None) -> Batch:
        return self._table._lookup.get(ids, fields)

    def update(self, ids: Ids, columns: NewValues) -> NDArray[np.bool_]:
        return self._table._updater.apply(ids, columns)

    def update_priorities(self, ids: Ids, priorities: NDArray[np.float64]) -> int:
        return self._table.update_priorities(ids, priorities)

    def episode_ids(self, id: int) -> Ids:
        return pieces.episode_ids(self._store, id)

    def nearby(self, ids: Ids, offsets: Ids, repeat_edge: bool) -> Ids:
        return pieces.nearby(self._store, ids, offsets, repeat_edge)

    def remove(self, ids: Ids) -> NDArray[np.bool_]:
        return self._table._updater.remove(ids)
