#include "newest.h"

#include "counts.h"
#include "heap.h"
#include "links.h"

#define AHEAD 16     /* stamps prefetched */
#define FEW_ROWS 512 /* so few are counted afresh after any add */

size_t sr_newest(const sr_ring *ring, int64_t head, int64_t *ids, size_t most) {
    size_t count = 0, span = sr_live_span(ring).count;
    const sr_record *row = sr_record_of(ring, head);
    for (int64_t id = head - 1; count < most && span--; id--) {
        sr_place place;
        if (sr_visit(ring, row = sr_record_from(ring, row, -1), id, &place))
            ids[most - ++count] = id;
    }
    return count;
}

/* The id of the n-th row after `id` in the direction of `step`, or `end` if that comes first. */
static int64_t nth_row(const sr_ring *ring, int64_t id, int64_t n, int64_t step, int64_t end) {
    const sr_record *row = sr_record_of(ring, id);
    while (n && (end - id) * step > 0) {
        row = sr_record_from(ring, row, step);
        sr_prefetch_line(sr_record_from(ring, row, AHEAD * step));
        n -= sr_is_row(ring, row, id += step);
    }
    return id;
}

/* Whether the row is held, which shows that the newer ones are. It does not if the row has nothing
 * in the heap, or is among its oldest: a newer row may lie in an older run of blocks (heap.c). */
static bool outlasts_no_newer_row(const sr_ring *ring, int64_t id) {
    const sr_record *row = sr_record_of(ring, id);
    if (!sr_is_row(ring, row, id)) return false;
    if (!ring->heap.blocks) return true;
    bool has_had_one_writer = sr_load(&ring->control->slots_used, relaxed) <= 1;
    return sr_blocks_of(ring, row).span && (has_had_one_writer || !sr_blocks_in_danger(ring, row));
}

static bool has_no_gaps(const sr_ring *ring, sr_totals now, int64_t head) {
    return !ring->has_census && head - now.added == ring->origin &&
           (size_t)now.held == sr_live_span(ring).count;
}

void sr_move_horizon(const sr_ring *ring, sr_horizon *horizon, int64_t count) {
    sr_totals now = sr_counts(ring);
    int64_t head = sr_head(ring), lowest = horizon->lowest;
    int64_t more = (now.added - horizon->added) & SR_ID_BITS, moved = horizon->moved + more;
    bool can_go_on = lowest && now.removed == horizon->removed;
    sr_horizon next = {0, now.added, now.evicted, now.removed, 0};
    if (now.held <= count) {
        next.lowest = 0;
    } else if (has_no_gaps(ring, now, head)) {
        next.lowest = head - count;
    } else if (can_go_on && !more && now.evicted == horizon->evicted) {
        return;
    } else if (can_go_on && count > FEW_ROWS && moved < count && !ring->max_draws &&
               head - lowest <= ring->capacity && outlasts_no_newer_row(ring, lowest)) {
        next.lowest = nth_row(ring, lowest, more, 1, head - 1);
        next.moved = moved;
    } else {
        next.lowest = nth_row(ring, head, count, -1, head - (int64_t)sr_live_span(ring).count);
    }
    *horizon = next;
}
