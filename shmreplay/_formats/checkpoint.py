"""Saving a live ring, and building a new one from the file."""

from __future__ import annotations

import dataclasses
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._base import checks, limits
from shmreplay._base.files import Path, storage_errors, whole_file
from shmreplay._base.progress import progress_bar
from shmreplay._formats.checkpoint_format import (
    CHUNK_BYTES,
    CheckpointReader,
    CheckpointWriter,
    Trailer,
    new_chunk,
    packing,
)
from shmreplay._formats.refitting import HeapPlaces, Resizing
from shmreplay._os import system
from shmreplay._shm.descriptors import Descriptor
from shmreplay._table.layout import Layout
from shmreplay._table.reading import groups
from shmreplay._table.store import Store
from shmreplay.errors import InputError

_PLACEMENT = ("name", "directory", "keep", "seed")
_THREADS = 4
_LINKED_AT_ONCE = 2**19  # positions


def save(store: Store, path: Path, progress: bool) -> None:
    """Visit each position once. Whatever is whole there at that moment is saved."""
    ring, origin, path = store.ring, store.first_id(), checks.path("path", path)
    if os.path.realpath(path) == os.path.realpath(store.segment.path):
        raise InputError(f"path: {path} is the buffer's own segment")
    with whole_file(path) as file:
        saved = {group.seat: group.saved() for group in groups.existing(store)}
        writer = CheckpointWriter(file, store.layout, saved)
        records = _save_records(store, writer, saved, progress)
        counters = _settled_counters(store) | {"records": records, "origin": origin}
        joined, broken = ring.links()
        writer.finish(
            Trailer(
                **{name: counters[name] for name in Trailer._fields if name in counters},
                largest_mass=ring.masses()[1],
                joined=joined,
                broken=broken,
            )
        )


def _save_records(
    store: Store, writer: CheckpointWriter, seats: Iterable[int], progress: bool
) -> int:
    """Returns how many there were."""
    packed, room = packing(store.layout, writer.record, seats), writer.chunk_records
    entries, records = new_chunk(writer.record, room)
    values = np.empty(CHUNK_BYTES if store.layout.in_heap else 0, np.uint8)
    filled = used = total = 0  # the chunk's records and bytes of values, and all earlier records
    with progress_bar(progress, "saving", store.layout.capacity) as advance:
        shown = 0  # positions, on the bar
        for position, end in _occupied_ranges(store):
            while position < end:
                stop = filled + min(room - filled, end - position)
                found, size, reached, lacking = store.ring.dump(
                    packed, entries[filled:stop], records[filled:stop], values[used:], position
                )
                advance(reached - shown)
                shown = reached
                position, filled, used = reached, filled + found, used + size
                if filled and (filled == room or lacking):
                    writer.chunk(entries[:filled], records[:filled], values[:used])
                    total, filled, used = total + filled, 0, 0
                if lacking > len(values):
                    values = np.empty(lacking, np.uint8)
        advance(store.layout.capacity - shown)
    if filled:
        writer.chunk(entries[:filled], records[:filled], values[:used])
    return total + filled


def _occupied_ranges(store: Store) -> Iterator[tuple[int, int]]:
    """Ranges of positions that cover the records, in rising order.

    It looks again after the last one. A heap may have evicted rows while they waited to be saved,
    and the rows that replaced them lie further on.
    """
    passed = 0
    while ahead := [part for part in sorted(store.ring.record_ranges()) if part[1] > passed]:
        for start, end in ahead:
            yield max(start, passed), end
            passed = end


def _settled_counters(store: Store) -> dict[str, int]:
    """A clear that is under way, perhaps by a dead process, is saved as finished."""
    counters, after = store.ring.counters(), store.ring.counters()
    if not after["clearing"] and after["floor"] == counters["floor"]:
        return counters
    end = max(after["head"], after["floor"])
    return after | {"head": end, "floor": end, "inserted": 0, "charged": 0, "offered": 0}


def load(kind: type[Layout], path: Path, *, progress: bool = False, **options: Any) -> Store:
    path = checks.path("path", path)
    for option in options:
        if option not in (known := kind.CHANGEABLE + _PLACEMENT):
            raise InputError(
                f"load cannot take {option}: it takes {', '.join(known)} and "
                "progress, and the rest is fixed by the checkpoint"
            )
    with storage_errors(f"read {path}"):
        file = Descriptor(system.open_to_read(path))
        reader = CheckpointReader(file.fd, path, kind)
        saved, trailer = reader.layout, reader.trailer
        layout = dataclasses.replace(
            saved, placement={}, **{k: options.pop(k) for k in kind.CHANGEABLE if k in options}
        )
        resizing = None
        if layout.capacity != saved.capacity:
            layout.rule.refuse("another capacity", layout.rule.no_resizing)
            resizing = Resizing(reader, layout.capacity)
        heap = HeapPlaces(reader, layout) if layout.in_heap else None

        def adapt(entries: NDArray[Any], records: NDArray[np.uint8]) -> None:
            if heap:
                heap.apply(entries, records)
            if resizing:
                resizing.apply(
                    entries,
                    records[:, reader.record["distances"] :][:, : 8 * layout.stack].view("<u4"),
                )
            if layout.alpha != saved.alpha:
                entries["mass"] = _masses(entries["mass"], saved.alpha, layout.alpha)

        with Store.create(layout, **options) as store:
            store.ring.begin_restore(
                *(
                    resizing.span
                    if resizing
                    else (max(trailer.origin, trailer.floor), trailer.head)
                ),
                heap.head if heap else 0,
            )
            with progress_bar(progress, "loading", trailer.records) as advance:
                _restore(reader, store, adapt, advance)
            same_limiter = layout.limiter == saved.limiter
            store.ring.finish_restore(
                _link(store),
                trailer.added,
                trailer.inserted if same_limiter else -1,
                trailer.charged if same_limiter else 0,
                trailer.sampled,
                trailer.updated,
                trailer.dropped,
                trailer.joined,
                trailer.broken,
                trailer.offered,
                float(_masses(np.array(trailer.largest_mass), saved.alpha, layout.alpha)),
            )
            groups.restore(store, reader.groups)
            store.ring.excuse_added()
    return store


def _restore(
    reader: CheckpointReader,
    store: Store,
    adapt: Callable[[NDArray[Any], NDArray[np.uint8]], None],
    advance: Callable[[int], object],
) -> None:
    """Reading, checksums and copying all run without the GIL, so threads split the file."""
    threads = max(1, min(_THREADS, len(reader.counts)))
    packed, failed = packing(store.layout, reader.record, reader.groups), threading.Event()

    def work(part: int) -> None:
        start, stop = (len(reader.counts) * n // threads for n in (part, part + 1))
        entries, records = new_chunk(reader.record, max(reader.counts, default=0))
        try:
            for chunk in range(start, stop):
                if failed.is_set():
                    return
                count = reader.read(chunk, entries, records)
                adapt(entries[:count], records[:count])
                values = reader.values(chunk)
                if not store.ring.restore(packed, entries[:count], records[:count], values):
                    raise reader.damaged("the sizes of its values do not add up")
                advance(count)
        except BaseException:
            failed.set()
            raise

    with ThreadPoolExecutor(threads) as pool:
        others = [pool.submit(work, part) for part in range(1, threads)]
        work(0)
        for other in others:
            other.result()


def _link(store: Store) -> int:
    """Returns how many rows are held."""

    def link_part(start: int) -> int:
        return store.ring.link_restored(start, start + _LINKED_AT_ONCE)

    starts = range(0, store.layout.capacity, _LINKED_AT_ONCE)
    if len(starts) == 1:
        return link_part(0)
    with ThreadPoolExecutor(_THREADS) as pool:
        return sum(pool.map(link_part, starts))


def _masses(masses: NDArray[Any], old: float | None, new: float | None) -> NDArray[Any]:
    """Masses for another alpha. Without an old one, or with 0, priorities are not known: use 1."""
    if old is None or new is None:
        return np.ones_like(masses)
    with np.errstate(over="ignore"):
        powers = masses.astype(np.float64) ** (new / old if old else 1)
    if powers.max(initial=0) > 1.001 * limits.MAX_MASS:
        raise InputError(
            f"alpha: with {new}, a saved priority ** alpha exceeds {limits.MAX_MASS:g}"
        )
    return np.where(masses > 0, np.maximum(powers, np.finfo(np.float32).tiny), 0)
