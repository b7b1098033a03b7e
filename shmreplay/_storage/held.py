"""A ring's contents, episode by episode, for export. It takes a bit of memory for each position."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from .. import _system
from .._sampling.sweep import Sweep
from .._schema import Columns
from .._store import Store
from .progress import progress_bar
from .recorder import Recorder, RecorderTap

_PIECE_BYTES = 2 << 20


def held_runs(store: Store) -> Iterator[tuple[Columns, NDArray[np.int64]]]:
    """The rows now held, in pieces, with each run of linked rows together and the oldest first.

    With them come times: -1 for a row that continues the one before it, 0 for one that starts an
    episode, and 1 for one whose earlier steps are gone.
    """
    ring, sweep, leaves = store.ring, Sweep(store), store.schema.leaves
    head, listed = ring.counters()["head"], np.zeros(-(-store.layout.capacity // 8), np.uint8)
    room, last = max(1, _PIECE_BYTES // (16 + sum(leaf.nbytes for leaf in leaves))), -1
    while True:
        sweep.fill(room, head)
        ids, times, used = ring.runs(last, sweep.queue, head, listed, room)
        sweep.queue = sweep.queue[used:]
        if len(ids):
            columns, held = ring.read(ids, 0, len(leaves))
            last = int(ids[-1]) if held[-1] else -1
            if not held.all():
                times[1:][~held[:-1] & (times[1:] < 0)] = 1
                columns, times = [column[held] for column in columns], times[held]
            if len(times):
                yield columns, times
        elif sweep.position == head and not len(sweep.queue):
            return


def export(store: Store, record: Recorder | _system.Path, progress: bool) -> int:
    tap, total = RecorderTap(record, store.schema, "flags"), 0
    with progress_bar(progress, "exporting", store.ring.held()) as advance:
        for columns, times in held_runs(store):
            tap.append_runs(columns, times)
            total += len(times)
            advance(len(times))
    tap.close()
    return total
