"""Rewriting and removing rows. csrc/table/units.h and removers.h tell the protocols."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay import _core
from shmreplay._base.convert import Ids, as_ids
from shmreplay._base.tree import flatten
from shmreplay._shm.descriptors import Seat
from shmreplay._table.reading.lookup import refuse_ids_of_a_mixture
from shmreplay._table.schema import Schema
from shmreplay._table.slots import updater_locks
from shmreplay._table.store import Store
from shmreplay.errors import InputError, NoSlotError

#: For each leaf, its new values with one leading axis; or None.
NewValues = tuple[NDArray[Any] | None, ...]


class Updater:
    """Each running update or removal has a seat of its own. Idle seats are kept for the next."""

    def __init__(self, store: Store) -> None:
        self._store, self._closed = store, False
        self._locks = updater_locks(store)
        self._idle: list[tuple[Seat, int]] = []  # with its name as a holder

    def update(self, ids: Any, values: Any) -> NDArray[np.bool_]:
        self._store.require_writable("update rows")
        ids = as_ids(ids)
        columns = new_values(self._store.schema, values, ids.shape)
        landed = self.apply(ids.flatten(), columns)
        if not landed.any() and (real := ids[ids >= 0]).size and real.min() > _core.MAX_ID:
            raise InputError("ids: these are a Mixture's own, so call its update")
        return landed.reshape(ids.shape)

    def apply(self, flat: Ids, columns: NewValues) -> NDArray[np.bool_]:
        seat, holder = self._seat()
        try:
            landed, in_the_way = self._store.ring.update(holder, flat, columns)
            if any(in_the_way) and self._free_dead(in_the_way):
                # Try the failures again, but for those that a later duplicate has overtaken.
                latest = dict(zip(flat[landed].tolist(), np.flatnonzero(landed), strict=True))
                again = [n for n in np.flatnonzero(~landed) if latest.get(flat[n], -1) < n]
                landed[again] = self._store.ring.update(
                    holder, flat[again], some_of(columns, again)
                )[0]
            return landed
        finally:
            self._put_back(seat, holder)

    def remove(self, ids: Any) -> NDArray[np.bool_]:
        ids = as_ids(ids)
        refuse_ids_of_a_mixture(ids, "remove")
        self.require_removal()
        seat, holder = self._seat()
        try:
            removed = self._store.ring.remove(self._locks.index(seat.number), ids.flatten())
            if self._store.layout.limiter and removed.any():
                self._store.ring.excuse_added()  # learners may be left with no row to pay with
            return removed.reshape(ids.shape)
        finally:
            self._put_back(seat, holder)

    def require_removal(self) -> None:
        self._store.require_writable("remove rows")
        if "removers" not in self._store.layout.placement["regions"]:
            raise InputError(
                f"remove is refused on a segment of format {self._store.layout.version}, which has "
                "no place to count such rows. Save it and load it, which makes one of the current "
                "format"
            )

    def _put_back(self, seat: Seat, holder: int) -> None:
        self._idle.append((seat, holder))
        if self._closed:
            self.close()

    def _seat(self) -> tuple[Seat, int]:
        with contextlib.suppress(IndexError):
            while (idle := self._idle.pop())[0].fd < 0:  # it is a forked parent's
                pass
            return idle
        seat = self._store.segment.seat()
        if not seat.take(self._locks):
            raise NoSlotError(
                f"at most {len(self._locks)} handles or threads can update or remove at once"
            )
        if not self._store.schema.units:
            return seat, 0
        return seat, self._store.ring.new_holder(self._locks.index(seat.number))

    def _free_dead(self, seats: bytes) -> bool:
        """Whoever gets a seat's lock has proof that its holder is dead."""
        probe, freed = self._store.segment.seat(), False
        try:
            for number in itertools.compress(range(len(seats)), seats):
                if probe.take([self._locks[number]]):
                    self._store.ring.new_holder(number)
                    probe.leave()
                    freed = True
            return freed
        finally:
            probe.release()

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop()[0].release()


def new_values(schema: Schema, values: Any, shape: tuple[int, ...]) -> NewValues:
    given: dict[int, Any] = {}
    if not isinstance(values, Mapping) or not values:
        raise InputError(
            f"values: expected a dict with some of the rewritable fields {list(schema.units)}"
        )
    flatten(schema.template, values, given, "", lambda branch: True)
    columns: list[NDArray[Any] | None] = [None] * len(schema.leaves)
    for path, unit in schema.units.items():
        if not given.keys() & unit:
            continue
        for number in unit:
            leaf = schema.leaves[number]
            if number not in given:
                raise InputError(f"{leaf.path}: missing; an update replaces all of {path!r}")
            columns[number] = leaf.convert_many(given.pop(number), shape).reshape(
                math.prod(shape), *leaf.shape
            )
    if given or all(column is None for column in columns):
        path = schema.leaves[min(given)].path if given else "values"
        raise InputError(
            f"{path}: not rewritable; this was created with rewritable={list(schema.units)}"
        )
    return tuple(columns)


def some_of(columns: NewValues, rows: Any) -> NewValues:
    return tuple(column if column is None else column[rows] for column in columns)
