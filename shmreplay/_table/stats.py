"""What `stats()` reports."""

from __future__ import annotations

from typing import Any

from shmreplay._table.clocks import Times, times_of
from shmreplay._table.reading import groups
from shmreplay._table.reading.seats import lossless_seats
from shmreplay._table.slots import slots_in_use
from shmreplay._table.store import Store


def _heap_stats(store: Store, counters: dict[str, int]) -> dict[str, Any]:
    capacity, wrapped = store.layout.capacity, store.has_wrapped()
    oldest = counters["head"] - capacity
    # The heap is the limit if rows do not last until the ring comes round to them.
    by_heap = counters["heap_evicted"] and not (
        wrapped and store.ring.count_held(oldest, oldest + 1 + capacity // 50)
    )
    return {
        "heap_bytes": store.layout.heap_bytes,
        "heap_used": store.ring.heap_in_use(),
        "heap_evicted": counters["heap_evicted"],
        "limited_by": "heap" if by_heap else "rows" if wrapped else None,
    }


def _add_waiting(store: Store, slots: list[dict[str, Any]]) -> dict[str, float | None]:
    """Give each slot its `seconds_waiting`, and return the shares of both roles."""
    times = {"writer": Times(0, 0), "learner": Times(0, 0)}
    for slot in slots:
        own = times_of(store, slot["slot"]) if slot["alive"] else None
        slot["seconds_waiting"] = None if own is None else own.waiting
        if own is not None:
            held, waiting = times[slot["role"]]
            times[slot["role"]] = Times(held + own.held, waiting + own.waiting)
    return {
        f"{role}s_waiting": round(waiting / held, 3) if held else None
        for role, (held, waiting) in times.items()
    }


def _group_stats(group: groups.Group, lossless: list[int]) -> dict[str, Any]:
    counts = {key: n for key, n in group.progress()._asdict().items() if n is not None}
    return counts | {"lossless": group.seat in lossless}


def stats(store: Store) -> dict[str, Any]:
    counters, slots, lossless = store.ring.counters(), slots_in_use(store), lossless_seats(store)
    writers = [slot["alive"] for slot in slots if slot["role"] == "writer"]
    return {
        "size": counters["held"],
        "capacity": store.layout.capacity,
        "added": counters["added"],
        "evicted": counters["evicted"],
        **(_heap_stats(store, counters) if store.layout.in_heap else {}),
        "sampled": counters["sampled"],
        "priority_updates": counters["updated"],
        "priority_updates_dropped": counters["dropped"],
        "broken_links": store.ring.links()[1],
        "writers": sum(writers),
        "dead_writers": len(writers) - sum(writers),
        **_add_waiting(store, slots),
        "lossless_cursors": len(lossless),
        "groups": {group.name: _group_stats(group, lossless) for group in groups.existing(store)},
        "slots": slots,
    }
