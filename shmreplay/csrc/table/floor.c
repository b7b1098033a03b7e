#include "floor.h"

#include "events.h"
#include "tree.h"
#include "vacancy.h"

/* By a swap, so that a helper who sleeps here cannot zero a later count. */
static void zero(const sr_ring *ring, _Atomic int64_t *count, bool tagged) {
    int64_t word = atomic_load(count);
    while (sr_is_clearing(ring)) {
        SR_PAUSE("clear.zeroing");
        if (sr_swap(count, &word, tagged ? (int64_t)((uint64_t)(word | SR_ID_BITS) + 1) : 0)) break;
    }
}

SR_COLD void sr_finish_clear(const sr_ring *ring) {
    sr_control *control = ring->control;
    for (int64_t word; (word = atomic_load(&control->head)) & SR_CLEARING;) {
        /* These two first: with none inserted, writers go on and help. */
        if (ring->subtotals) zero(ring, &control->granted, true);
        zero(ring, &control->inserted, true);
        zero(ring, &control->charged, ring->format_3);
        if (ring->heap.blocks) zero(ring, &control->heap_evicted, ring->format_3);
        if (ring->eviction) zero(ring, &control->offered, ring->format_3);
        int64_t head = word & SR_ID_BITS, floor = atomic_load(&control->floor);
        if (ring->eviction) head++; /* see eviction.h */
        SR_PAUSE("clear.raising");
        while (floor < head && !sr_swap(&control->floor, &floor, head)) {} /* F3 */
        SR_PAUSE("clear.raised");
        sr_swap(&control->head, &word, head); /* F4 */
    }
}

/* F5, for the leaves below one node. */
static void unweigh_family(const sr_ring *ring, size_t start, size_t stop) {
    bool changed = false;
    for (size_t position = start; position < stop; position++) {
        int64_t id = sr_id(atomic_load(&sr_record_at(ring, position)->stamp));
        if (id >= sr_floor(ring)) continue;
        if (position == start) SR_PAUSE("clear.unweighing");
        if (sr_tree_unweigh(ring, position, sr_leaf(ring, id, 0))) changed = true;
    }
    if (changed) sr_tree_refresh(ring, start);
}

/* If its process is killed, a draw that lands below the floor takes the mass off that leaf. */
static void unweigh(const sr_ring *ring, sr_span span) {
    for (sr_scan scan = sr_scan_rows(ring, span); sr_scan_next(ring, &scan);) {
        for (size_t start = scan.start, stop; start < scan.stop; start = stop) {
            stop = start + SR_FANOUT - start % SR_FANOUT;
            unweigh_family(ring, start, stop < scan.stop ? stop : scan.stop);
        }
    }
}

void sr_clear(const sr_ring *ring) {
    int64_t old_floor = sr_floor(ring);
    if (ring->max_draws) SR_PAUSE("clear.beginning");
    atomic_fetch_or(&ring->control->head, SR_CLEARING); /* F1 */
    SR_PAUSE("clear.begun");
    sr_finish_clear(ring);
    sr_notify(&ring->control->events[SR_MAY_ADD]);
    sr_notify(&ring->control->events[SR_ROOM_FREED]);
    if (ring->tree_count) unweigh(ring, sr_span_to_head(ring, old_floor));
}
