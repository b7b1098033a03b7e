#include "cursor.h"

#include "events.h"
#include "links.h"
#include "vacancy.h"

size_t sr_sweep(const sr_ring *ring, int64_t head, int64_t *bounds, size_t *bound_count,
                int64_t *found) {
    size_t kept = 0, count = 0;
    for (size_t i = 0; i < *bound_count; i++) {
        if (i + 16 < *bound_count) sr_prefetch_line(sr_record_of(ring, bounds[i + 16]));
        int64_t bound = bounds[i];
        const sr_record *row = sr_record_of(ring, bound);
        uint64_t stamp = atomic_load(&row->stamp);
        int64_t id = sr_id(stamp);
        SR_PAUSE("cursor.swept");
        if (id >= head) continue; /* a later sweep starts at the head */
        if (id >= bound && sr_state(stamp) != SR_BUSY) {
            if (id != bound && sr_record_of(ring, id) != row) continue; /* a damaged stamp */
            if (sr_state(stamp) == SR_ROW && id >= sr_floor(ring)) found[count++] = id;
            bound = id + ring->capacity;
        }
        if (bound < head) bounds[kept++] = bound;
    }
    *bound_count = kept;
    return count;
}

bool sr_is_untaken(const sr_ring *ring, sr_marking marking, int64_t id) {
    if (marking.member.group) return sr_is_on_offer(ring, marking.member, id);
    const sr_record *row = sr_record_of(ring, id);
    return sr_is_row(ring, row, id) && !(sr_load(&row->stamp, relaxed) & marking.bit);
}

bool sr_list_fresh(const sr_ring *ring, sr_marking marking, int64_t *position, size_t room,
                   int64_t *ids, size_t *count) {
    int64_t id = *position, head = sr_head(ring);
    size_t found = 0;
    if (id < sr_floor(ring) || id > head || (*count > room && (size_t)(head - id) > room))
        return false;
    for (; id < head && found < *count; id++) {
        uint64_t stamp = atomic_load(&sr_record_of(ring, id)->stamp);
        if (sr_id(stamp) != id || sr_state(stamp) == SR_BUSY || !room--) return false;
        if (sr_state(stamp) != SR_ROW || (marking.shared && stamp & marking.bit)) continue;
        if (!marking.member.group || sr_is_on_offer(ring, marking.member, id)) ids[found++] = id;
    }
    *position = id;
    *count = found;
    return true;
}

/* How many rows of the span can be read, have ids in [low, high), and lack these bits. */
static size_t count_rows(const sr_ring *ring, sr_span span, int64_t low, int64_t high,
                         uint64_t bits) {
    size_t count = 0;
    for (sr_scan scan = sr_scan_rows(ring, span); sr_scan_next(ring, &scan);) {
        for (size_t position = scan.start; position < scan.stop; position++) {
            sr_place place;
            if (position + 16 < scan.stop) sr_prefetch_line(sr_record_at(ring, position + 16));
            count += sr_visit_position(ring, position, &place) && low <= place.id &&
                     place.id < high && !(sr_load(&place.row->stamp, relaxed) & bits);
        }
    }
    return count;
}

size_t sr_count_held(const sr_ring *ring, int64_t low, int64_t high) {
    return count_rows(ring, sr_span_between(ring, low, high), low, high, 0);
}

size_t sr_count_unseen(const sr_ring *ring, unsigned seat) {
    return count_rows(ring, sr_live_span(ring), 0, INT64_MAX, sr_seen_bit(seat));
}

static uint64_t next_generation(uint64_t word) { return word + (1 << SR_LOSSLESS_SEATS); }

void sr_wipe_seat(const sr_ring *ring, unsigned seat) {
    uint64_t bit = sr_seen_bit(seat);
    sr_span span = sr_live_span(ring);
    if (!atomic_load(&ring->control->lossless)) span.count = 0; /* no seat has had a holder yet */
    for (sr_scan scan = sr_scan_rows(ring, span); sr_scan_next(ring, &scan);) {
        for (size_t position = scan.start; position < scan.stop; position++) {
            sr_record *row = sr_record_at(ring, position);
            uint64_t stamp = sr_load(&row->stamp, relaxed);
            while (sr_state(stamp) == SR_ROW && stamp & bit &&
                   !sr_swap(&row->stamp, &stamp, stamp & ~bit)) {}
        }
    }
    SR_PAUSE("cursor.cleared");
}

void sr_activate_seat(const sr_ring *ring, unsigned seat) {
    SR_PAUSE("cursor.activating");
    uint64_t word = atomic_load(&ring->control->lossless);
    while (!sr_swap(&ring->control->lossless, &word, next_generation(word) | 1u << seat)) {}
}

bool sr_release_seat(const sr_ring *ring, unsigned seat, uint64_t word) {
    SR_PAUSE("cursor.releasing");
    uint64_t released = next_generation(word) & ~(UINT64_C(1) << seat);
    if (!sr_swap(&ring->control->lossless, &word, released)) return false;
    sr_notify(&ring->control->events[SR_ROOM_FREED]);
    return true;
}

bool sr_mark_seen(sr_record *row, int64_t id, uint64_t bit) {
    uint64_t stamp = sr_load(&row->stamp, relaxed);
    SR_PAUSE("cursor.marking");
    while ((stamp & ~SR_SEEN_BITS) == sr_stamp(id, SR_ROW) && !(stamp & bit))
        if (sr_swap(&row->stamp, &stamp, stamp | bit)) return true; /* S1 */
    return false;
}

static bool read_if_passing(const sr_ring *ring, const sr_request *request, const sr_record *row,
                            int64_t id, size_t index) {
    sr_pick pick = {row, row, id, id, index, true};
    uint64_t versions;
    do {
        versions = sr_filter_versions(&request->filter, row);
        if (!sr_passes(&request->filter, row)) return false;
        request->reading->gather(ring, request->reading, &pick, 1);
    } while (pick.ok && versions != sr_filter_versions(&request->filter, row));
    return pick.ok;
}

/* For a row that has been copied. False if it goes to another member. */
static bool take(const sr_ring *ring, sr_marking marking, sr_record *row, int64_t id) {
    if (marking.member.group) return sr_take_offered(ring, marking.member, id);
    bool marked = marking.bit && sr_mark_seen(row, id, marking.bit);
    return marked || !marking.shared;
}

size_t sr_read_next(const sr_ring *ring, const sr_request *request, sr_marking marking,
                    const int64_t *ids, size_t count, size_t *index, size_t stop) {
    size_t used = 0;
    for (; used < count && *index < stop; used++) {
        int64_t id = ids[used];
        sr_record *row = sr_record_of(ring, id);
        if (used + SR_BLOCK < count)
            sr_prefetch_row(request->reading, sr_record_of(ring, ids[used + SR_BLOCK]));
        if (id > SR_MAX_ID || !sr_is_row(ring, row, id)) continue; /* R1 */
        if (marking.shared && sr_load(&row->stamp, relaxed) & marking.bit) continue;
        const sr_reading *reading = request->reading;
        bool whole = read_if_passing(ring, request, row, id, *index);
        size_t steps = reading->mask ? reading->burn_in + reading->length : 1;
        if (whole && take(ring, marking, row, id)) request->ids[(*index)++] = id;
        else if (reading->arenas)
            sr_zero_rows(ring, reading, *index * steps,
                         (*index + 1) * steps); /* or torn values would be decoded */
    }
    if (marking.bit && !marking.member.group) sr_notify(&ring->control->events[SR_ROOM_FREED]);
    return used;
}
