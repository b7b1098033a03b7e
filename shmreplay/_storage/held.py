"""A ring's contents, episode by episode, for export."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from .. import _core, _system
from .._store import Store
from .checkpoint_format import ENTRY
from .progress import progress_bar
from .recorder import Recorder, RecorderTap


def held_episodes(store: Store) -> Iterator[tuple[NDArray[np.int64], bool]]:
    """The ids of each run of linked steps, the oldest first, and whether it starts its episode."""
    entries = np.empty(store.extent(), ENTRY)
    no_contents = np.zeros(0, np.int64), 1
    entries = entries[: store.ring.dump(*no_contents, entries, np.empty(len(entries), np.uint8), 0)]
    entries = entries[entries["kind"] == _core.STEP]
    entries = entries[np.argsort(entries["id"])]
    ids = entries["id"].astype(np.int64)
    before = np.searchsorted(ids, ids - entries["back"])
    first = np.where(ids[before] == ids - entries["back"], before, np.arange(len(ids)))
    while (first != (further := first[first])).any():  # each pass doubles the distance covered
        first = further
    order = np.argsort(first, kind="stable")
    for run in np.split(order, np.flatnonzero(np.diff(first[order])) + 1) if len(ids) else ():
        yield ids[run], not entries["back"][run[0]]


def export(store: Store, record: Recorder | _system.Path, progress: bool) -> int:
    ring, leaves = store.ring, store.schema.leaves
    piece = store.schema.piece_rows
    tap, total = RecorderTap(record, store.schema, "flags"), 0
    with progress_bar(progress, "exporting", ring.held()) as advance:
        for ids, starts in held_episodes(store):
            for start in range(0, len(ids), piece):
                columns, held = ring.read(ids[start : start + piece], 0, len(leaves))
                # Rows are overwritten oldest first, so those after the last lost one are a run.
                lost = len(held) - np.append(held[::-1], False).argmin()
                if lost:
                    tap.cut(0)
                whole = starts and not start and not lost  # how much is lost is not known
                tap.append([column[lost:] for column in columns], [0], 0 if whole else 1)
                total += int(len(held) - lost)
                advance(len(held))
            tap.cut(0)
    tap.close()
    return total
