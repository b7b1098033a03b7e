"""Reading rows by their ids."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._base import checks
from shmreplay._base.convert import Columns, Ids, as_ids
from shmreplay._base.ragged import RaggedArray, objects
from shmreplay._base.tree import Batch, tree_take
from shmreplay._table.choosing.plan import added_keys
from shmreplay._table.reading.sweep import Sweep
from shmreplay._table.schema import Schema, Selection
from shmreplay._table.store import Store

_TRIES = 4  # for the newest rows of a ring so small that writers lap a reader


class Lookup:
    def __init__(self, store: Store) -> None:
        self._store, self._ring = store, store.ring
        self._selection = functools.lru_cache(32)(functools.partial(_select, store.schema))

    def get(self, ids: Any, fields: Any = None) -> Batch:
        """With `ids` and `mask`. Rows that are not held are zeros."""
        template, leaves = self._selection(
            fields if fields is None else checks.paths("fields", fields)
        )
        batch = self._ring.read(template, leaves, ids) or self._ring.read(
            template, leaves, as_ids(ids)
        )
        assert batch
        return batch

    def newest(self, count: int, fields: Any = None) -> Batch:
        store, ring = self._store, self._ring
        store.layout.require_order("newest")
        for _ in range(_TRIES):
            ids, head = ring.newest(count)
            if len(ids) < count and store.has_wrapped():  # unused ids have left older rows in place
                older = Sweep(store)
                older.move_to(max(older.position, head - store.layout.capacity))
                older.drop_overwritten()
                ids = np.concatenate([older.queue, ids])[-count:]
            batch = self.get(ids, fields)
            if (held := batch.pop("mask")).all():
                return batch
        rest: Batch = tree_take(batch, held)
        return rest


def _select(schema: Schema, fields: tuple[str, ...] | None) -> Selection:
    template, leaves = schema.select(fields)
    return Selection(template | added_keys(schema, "ids", "mask"), leaves)


def read_columns(
    store: Store, ids: Ids, leaves: Sequence[int] | None = None
) -> tuple[Columns, NDArray[np.bool_]]:
    """An array for each of these leaves, or of all, and which of the rows are held."""
    numbers = tuple(range(len(store.schema.leaves)) if leaves is None else leaves)
    read = store.ring.read({"columns": numbers} | added_keys(store.schema, "mask"), numbers, ids)
    assert read
    columns = [objects(c) if isinstance(c, RaggedArray) else c for c in read["columns"]]
    return columns, read["mask"]
