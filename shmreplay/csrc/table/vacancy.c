#include "vacancy.h"

#include "changes.h"
#include "links.h"

#define STRETCH (SR_FANOUT * SR_FANOUT) /* positions below one node of a tree's third level */

static size_t smaller(size_t one, size_t other) { return one < other ? one : other; }

/* How many positions lie below the highest node over this one that counts no row; or 0. */
static size_t empty_width(const sr_ring *ring, size_t position) {
    size_t widest = 0, width = STRETCH;
    for (size_t level = 2; level < ring->level_count; level++) {
        uint64_t node = sr_load(&sr_census(ring)->levels[level][position / width], acquire);
        if (sr_mass_in(node) > 0) break;
        widest = width;
        width *= SR_FANOUT;
    }
    return widest;
}

static size_t first_counted(const sr_ring *ring, size_t position, size_t stop) {
    while (position < stop) {
        size_t width = empty_width(ring, position);
        if (!width) return position;
        position += width - position % width;
    }
    return stop;
}

/* How far it is from `position` to the span, going round the ring. */
static size_t distance_to(const sr_ring *ring, size_t position, sr_span span) {
    size_t capacity = (size_t)ring->capacity;
    size_t passed = (position + capacity - span.first) % capacity;
    if (passed < span.count) return 0;
    return span.count ? capacity - passed : capacity;
}

static sr_span run_of(const sr_ring *ring, const sr_slot *slot) {
    int64_t start = sr_load(&slot->run_start, acquire) & SR_ID_BITS;
    int64_t end = sr_load(&slot->run_end, acquire);
    if (end == SR_RUN_OPEN) end = sr_head(ring);
    if (start < ring->origin) start = ring->origin;
    return (sr_span){sr_position(ring, start), end > start ? (size_t)end - (size_t)start : 0};
}

/* The leaves whose change the slot's writer may have yet to note: see sr_own. */
static sr_span unsummed_of(const sr_ring *ring, const sr_slot *slot) {
    int64_t noted = sr_load(&slot->noted, acquire);
    if (noted <= 0) return (sr_span){0, 0};
    return (sr_span){sr_position(ring, noted - 1) / SR_FANOUT * SR_FANOUT, SR_FANOUT};
}

/* The first of the positions whose sums the log has put off, or `stop`. */
static size_t first_in_log(const sr_ring *ring, const sr_change_log *log, size_t position,
                           size_t stop) {
    size_t starts[SR_LOG_ENTRIES], count = sr_read_log(ring, log, starts);
    for (size_t i = 0; i < count; i++)
        if (starts[i] + SR_FANOUT > position)
            stop = smaller(stop, starts[i] > position ? starts[i] : position);
    return stop;
}

static size_t first_in_use(const sr_ring *ring, size_t position, size_t stop) { /* A3 */
    size_t used = smaller(sr_load(&ring->control->slots_used, acquire), ring->slot_count);
    for (size_t s = 0; s < used; s++) {
        stop = smaller(stop, position + distance_to(ring, position, run_of(ring, &ring->slots[s])));
        stop = smaller(stop,
                       position + distance_to(ring, position, unsummed_of(ring, &ring->slots[s])));
        if (s < ring->log_count) stop = first_in_log(ring, &ring->logs[s], position, stop);
    }
    SR_PAUSE("scan.skipping");
    return first_counted(ring, position, stop);
}

bool sr_scan_next(const sr_ring *ring, sr_scan *scan) {
    size_t capacity = (size_t)ring->capacity;
    while (scan->rest.count) {
        size_t first = scan->rest.first, end = smaller(first + scan->rest.count, capacity);
        size_t start = first, stop = end;
        if (scan->skips) {
            if (empty_width(ring, start)) start = first_in_use(ring, start, end);
            stop = start + STRETCH - start % STRETCH;
            while (stop < end && !empty_width(ring, stop)) stop += STRETCH;
            stop = smaller(stop, end);
        }
        scan->start = start;
        scan->stop = stop;
        scan->rest.first = stop % capacity;
        scan->rest.count -= stop - first;
        if (start < stop) return true;
    }
    return false;
}

static int64_t oldest_frame(const sr_ring *ring) {
    int64_t oldest = sr_head(ring);
    for (sr_scan scan = sr_scan_rows(ring, sr_live_span(ring)); sr_scan_next(ring, &scan);) {
        for (size_t position = scan.start; position < scan.stop; position++) {
            sr_place place;
            if (!sr_visit_position(ring, position, &place)) continue;
            for (size_t frame = 0; frame < 2 * ring->stack; frame++) {
                int64_t id = sr_frame_id(ring, place.row, place.id, frame);
                if (id < oldest) oldest = id;
            }
        }
    }
    return oldest;
}

/* The census counts no frames, so where there are any, only what lies before the oldest is left
 * out. */
sr_scan sr_scan_records(const sr_ring *ring) {
    sr_scan scan = sr_scan_rows(ring, sr_live_span(ring));
    if (!ring->stack || !scan.skips) return scan;
    return (sr_scan){.rest = sr_span_from(ring, oldest_frame(ring))};
}
