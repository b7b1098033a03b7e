#include "candidates.h"

#include <stdlib.h>

#include "links.h"
#include "vacancy.h"

#define AHEAD 32 /* records prefetched */
#define SMALL_RING 1024

static bool offer(const sr_ring *ring, const sr_request *request, sr_candidates *list,
                  sr_place place) {
    if (!sr_has_room_for(ring, request, place.row, place.id)) return true;
    if (list->count == list->room) {
        int64_t *ids = realloc(list->ids, (2 * list->room + 64) * sizeof *ids);
        if (!ids) return false;
        list->ids = ids;
        list->room = 2 * list->room + 64;
    }
    list->ids[list->count++] = place.id;
    return true;
}

/* If `place` is the first of its stream that can be drawn, offers the stream's rows that have a
 * whole window around them. So each row is passed a few times, whatever the window's length. */
static bool offer_windows(const sr_ring *ring, const sr_request *request, sr_candidates *list,
                          sr_place place) {
    const sr_reading *reading = request->reading;
    sr_place start = place, end = place;
    size_t before = 0;
    if (sr_backward(ring, &start, true) && start.id >= request->lowest && start.next == place.id)
        return true;
    for (start = place; before < reading->burn_in && sr_backward(ring, &start, true);) before++;
    for (size_t step = 1; step < reading->length; step++)
        if (!sr_forward(ring, &end, true)) return true;
    while (place.id < list->head) {
        /* As writers overwrite a stream's start, its later rows become the first in turn. */
        size_t position = sr_position(ring, place.id);
        if (list->walked[position / 8] >> position % 8 & 1) break;
        list->walked[position / 8] |= (uint8_t)(1 << position % 8);
        if (before++ >= reading->burn_in && sr_passes(&request->filter, place.row) &&
            !offer(ring, request, list, place))
            return false;
        if (!sr_forward(ring, &end, true) || !sr_forward(ring, &place, true)) break;
    }
    return true;
}

static SR_INLINE size_t skip_failing(const sr_ring *ring, sr_condition condition, size_t size,
                                     size_t position, size_t stop) {
    size_t stride = ring->stride;
    condition.size = size;
    for (const char *row = (const char *)sr_record_at(ring, position); position < stop;
         position++, row += stride) {
        sr_prefetch_line((const void *)((uintptr_t)row + AHEAD * stride + condition.offset));
        if (sr_meets(&condition, row)) break;
    }
    return position;
}

/* The next position whose row may meet the condition. Short loops keep more loads in flight. */
static size_t next_meeting(const sr_ring *ring, const sr_condition *condition, size_t position,
                           size_t stop) {
    switch (condition->size) {
    case 1: return skip_failing(ring, *condition, 1, position, stop);
    case 2: return skip_failing(ring, *condition, 2, position, stop);
    case 4: return skip_failing(ring, *condition, 4, position, stop);
    default: return skip_failing(ring, *condition, 8, position, stop);
    }
}

static bool scan(const sr_ring *ring, const sr_request *request, sr_candidates *list, size_t start,
                 size_t stop) {
    bool windows = request->reading->first;
    const sr_filter filter = windows ? (sr_filter){0} : request->filter;
    size_t ahead = AHEAD * ring->stride + (filter.count ? filter.conditions->offset : 0);
    bool skips = filter.count && !filter.conditions->unit;
    for (size_t position = start; position < stop; position++) {
        if (skips && (position = next_meeting(ring, filter.conditions, position, stop)) == stop)
            break;
        const sr_record *row = sr_record_at(ring, position);
        sr_place place;
        sr_prefetch_line((const void *)((uintptr_t)row + ahead));
        if (!sr_passes(&filter, row)) continue;
        if (!sr_visit_position(ring, position, &place))
            list->in_flux |=
                ring->capacity <= SMALL_RING && sr_state(sr_load(&row->stamp, relaxed)) == SR_BUSY;
        else if (place.id >= request->lowest &&
                 !(windows ? offer_windows : offer)(ring, request, list, place))
            return false;
    }
    return true;
}

bool sr_list_candidates(const sr_ring *ring, const sr_request *request, sr_candidates *list) {
    list->head = sr_head(ring);
    sr_scan parts = sr_scan_rows(ring, sr_span_from(ring, request->lowest));
    size_t capacity = (size_t)ring->capacity;
    list->count = list->in_flux = 0;
    bool ok = !request->reading->first || (list->walked = calloc(capacity / 8 + 1, 1));
    while (ok && sr_scan_next(ring, &parts))
        ok = scan(ring, request, list, parts.start, parts.stop);
    free(list->walked);
    list->in_flux |= sr_head(ring) - list->head > ring->capacity / 8;
    return ok;
}

bool sr_weigh_candidates(const sr_ring *ring, sr_candidates *list) {
    size_t count = list->count;
    free(list->sums);
    double *sums = list->sums = malloc((2 * count + 1) * sizeof *sums);
    if (!sums) return list->count = 0, false;
    for (size_t i = 0; i < count; i++) {
        float mass = !ring->prioritized
                         ? 1
                         : sr_mass_in(atomic_load(
                               &ring->trees[0].levels[0][sr_position(ring, list->ids[i])]));
        sums[count + i] = mass > 0 ? mass : 0;
    }
    for (size_t node = count; node-- > 1;) sums[node] = sums[2 * node] + sums[2 * node + 1];
    return true;
}

void sr_free_candidates(sr_candidates *list) {
    free(list->ids);
    free(list->sums);
}

size_t sr_choose_candidate(const sr_candidates *list, uint64_t *random) {
    const double *sums = list->sums;
    double target = sr_fraction(random) * sums[1];
    size_t node = 1;
    while (node < list->count) {
        node *= 2;
        if (!(target < sums[node]) && sums[node + 1] > 0) target -= sums[node++];
    }
    return node - list->count;
}

void sr_drop_candidate(sr_candidates *list, size_t index) {
    size_t node = list->count + index;
    for (list->sums[node] = 0; node /= 2;)
        list->sums[node] = list->sums[2 * node] + list->sums[2 * node + 1];
}
