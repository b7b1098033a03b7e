"""Reading rows by their ids."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay import _core
from shmreplay._base import checks, limits
from shmreplay._base.convert import Columns, Ids, as_ids
from shmreplay._base.ragged import RaggedArray, objects
from shmreplay._base.tree import Batch, tree_take
from shmreplay._table.choosing.plan import added_keys
from shmreplay._table.reading.sweep import Sweep
from shmreplay._table.schema import Schema, Selection
from shmreplay._table.store import Store
from shmreplay.errors import InputError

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
        batch = self._ring.read(template, leaves, ids, limits.MAX_BATCH)
        if batch is None:
            batch = self._ring.read(template, leaves, batch_of_ids(ids), limits.MAX_BATCH)
        assert batch
        return batch

    def newest(self, count: int, fields: Any = None) -> Batch:
        store, ring = self._store, self._ring
        store.layout.rule.require_order("newest")
        if count > limits.MAX_BATCH:
            checks.integer("count", min(count, ring.held()), 0, limits.MAX_BATCH)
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


def batch_of_ids(ids: Any) -> Ids:
    """As int64. Too many are refused before any is converted."""
    if isinstance(ids, (list, tuple, range)):
        _check_size(len(ids))
    _check_size(math.prod(getattr(ids, "shape", ())))
    converted = as_ids(ids)
    _check_size(converted.size)
    return converted


def refuse_ids_of_a_mixture(ids: Ids, call: str) -> None:
    if ids.size and ids.max() > _core.MAX_ID:
        raise InputError(f"ids: these are a Mixture's own, so call its {call}")


def _check_size(count: int) -> None:
    if count > limits.MAX_BATCH:
        raise InputError(f"ids: a batch has at most {limits.MAX_BATCH:,} rows, and got {count:,}")


def _select(schema: Schema, fields: tuple[str, ...] | None) -> Selection:
    template, leaves = schema.select(fields)
    return Selection(template | added_keys(schema, "ids", "mask"), leaves)


def read_columns(
    store: Store, ids: Ids, leaves: Sequence[int] | None = None
) -> tuple[Columns, NDArray[np.bool_]]:
    """An array for each of these leaves, or of all, and which of the rows are held."""
    numbers = tuple(range(len(store.schema.leaves)) if leaves is None else leaves)
    template = {"columns": numbers} | added_keys(store.schema, "mask")
    read = store.ring.read(template, numbers, ids, ids.size)
    assert read
    columns = [objects(c) if isinstance(c, RaggedArray) else c for c in read["columns"]]
    return columns, read["mask"]
