"""A ring's contents, episode by episode, for export. It takes a bit of memory for each position."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from shmreplay import _core
from shmreplay._base.convert import Columns
from shmreplay._base.files import Path
from shmreplay._base.progress import progress_bar
from shmreplay._formats.recorder import Recorder
from shmreplay._formats.tap import RecorderTap
from shmreplay._table.reading.lookup import read_columns
from shmreplay._table.reading.sweep import Sweep
from shmreplay._table.store import Store

_PIECE_BYTES = 2 << 20


def _piece_rows(store: Store) -> int:
    values = store.ring.heap_in_use() // max(1, store.ring.held()) if store.schema.varying else 0
    return max(1, _PIECE_BYTES // (16 + store.schema.row_bytes + values))


def held_runs(store: Store) -> Iterator[tuple[Columns, NDArray[np.int64]]]:
    """The rows now held, in pieces, with each run of linked rows together and the oldest first.

    With them come times: -1 for a row that continues the one before it, 0 for one that starts an
    episode, and 1 for one whose earlier steps are gone.
    """
    if not store.layout.rule.keeps_order:
        yield from _in_any_order(store)
        return
    ring, sweep = store.ring, Sweep(store)
    head, listed = ring.counters()["head"], np.zeros(-(-store.layout.capacity // 8), np.uint8)
    room, last = _piece_rows(store), -1
    while True:
        sweep.fill(room, head)
        ids, times, used = ring.runs(last, sweep.queue, head, listed, room)
        sweep.queue = sweep.queue[used:]
        if len(ids):
            columns, held = read_columns(store, ids)
            last = int(ids[-1]) if held[-1] else -1
            if not held.all():
                times[1:][~held[:-1] & (times[1:] < 0)] = 1
                columns, times = [column[held] for column in columns], times[held]
            if len(times):
                yield columns, times
        elif sweep.position == head and not len(sweep.queue):
            return


def _in_any_order(store: Store) -> Iterator[tuple[Columns, NDArray[np.int64]]]:
    """For a ring none of whose rows is linked to another. This takes an id for each."""
    ids = store.ring.request_for_ids(_core.Query({}, ()), 0).eligible()[0]
    room = _piece_rows(store)
    for start in range(0, len(ids), room):
        columns, held = read_columns(store, ids[start : start + room])
        if held.any():
            yield [column[held] for column in columns], np.ones(held.sum(), np.int64)


def export(store: Store, record: Recorder | Path, progress: bool) -> int:
    tap, total = RecorderTap(record, store.schema, "flags"), 0
    with progress_bar(progress, "exporting", store.ring.held()) as advance:
        for columns, times in held_runs(store):
            tap.append_runs(columns, times)
            total += len(times)
            advance(len(times))
    tap.close()
    return total
