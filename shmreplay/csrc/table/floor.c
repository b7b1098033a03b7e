#include "floor.h"

#include "tree.h"

/* By a swap, so that a helper who sleeps here cannot zero a later count. */
static void zero(const sr_ring *ring, _Atomic int64_t *count, bool tagged) {
    int64_t word = atomic_load(count);
    while (sr_is_clearing(ring)) {
        SR_PAUSE("clear.zeroing");
        if (sr_swap(count, &word, tagged ? (int64_t)((uint64_t)(word | SR_ID_BITS) + 1) : 0)) break;
    }
}

void sr_finish_clear(const sr_ring *ring) {
    sr_control *control = ring->control;
    for (int64_t word; (word = atomic_load(&control->head)) & SR_CLEARING;) {
        /* This one first: with none inserted, writers go on and help. */
        zero(ring, &control->inserted, true);
        zero(ring, &control->charged, false);
        if (ring->heap.blocks) zero(ring, &control->heap_evicted, false);
        if (ring->reservoir) zero(ring, &control->offered, false);
        int64_t head = (word & SR_ID_BITS) + ring->reservoir, floor = atomic_load(&control->floor);
        SR_PAUSE("clear.raising");
        while (floor < head && !sr_swap(&control->floor, &floor, head)) {} /* F3 */
        SR_PAUSE("clear.raised");
        sr_swap(&control->head, &word, head); /* F4 */
    }
}

/* This only saves time: a draw that lands below the floor takes the mass off that leaf too. */
static void unweigh(const sr_ring *ring, sr_span span) {
    size_t unsummed = 0; /* 1 + a leaf whose ancestors are out of date */
    for (size_t i = 0; i <= span.count; i++) {
        size_t position = sr_in_span(ring, span, i);
        if (unsummed && (i == span.count || position % SR_FANOUT == 0)) {
            sr_tree_refresh(ring, unsummed - 1);
            unsummed = 0;
        }
        if (i == span.count) break;
        int64_t id = sr_id(atomic_load(&sr_record_at(ring, position)->stamp));
        if (id >= sr_floor(ring)) continue;
        if (i % SR_FANOUT == 0) SR_PAUSE("clear.unweighing");
        if (sr_tree_unweigh(ring, position, sr_leaf(ring, id, 0))) unsummed = position + 1;
    }
}

void sr_clear(const sr_ring *ring) {
    sr_span span = sr_live_span(ring);
    atomic_fetch_or(&ring->control->head, SR_CLEARING); /* F1 */
    SR_PAUSE("clear.begun");
    sr_finish_clear(ring);
    if (ring->tree_count) unweigh(ring, span);
}
