#include "groups.h"

#define ROWS_AT_ONCE 256 /* that a member takes before it says so */

static _Atomic uint64_t *word_of(const sr_ring *ring, unsigned seat, size_t position) {
    return &ring->undelivered[seat * sr_words_of_bits(ring) + position / 64];
}

static void set_bits(_Atomic uint64_t *word, uint64_t bits, bool value) {
    if (!bits) return;
    if (value) atomic_fetch_or(word, bits);
    else atomic_fetch_and(word, ~bits);
}

void sr_set_undelivered(const sr_ring *ring, unsigned seat, const int64_t *ids, size_t count,
                        bool undelivered) {
    if (!ring->undelivered || !count) return;
    sr_add(&ring->groups[seat].undelivered, undelivered ? (int64_t)count : -(int64_t)count);
    _Atomic uint64_t *word = NULL;
    uint64_t bits = 0; /* neighbouring rows share a word, which is then changed once */
    for (size_t i = 0; i < count; i++) {
        size_t position = sr_position(ring, ids[i]);
        /* The bit of a row that has been overwritten is its successor's. */
        if (sr_id(sr_load(&sr_record_at(ring, position)->stamp, relaxed)) != ids[i]) continue;
        if (word != word_of(ring, seat, position)) {
            set_bits(word, bits, undelivered);
            word = word_of(ring, seat, position);
            bits = 0;
        }
        bits |= UINT64_C(1) << position % 64;
    }
    set_bits(word, bits, undelivered);
}

size_t sr_take_for_group(const sr_ring *ring, const sr_request *request, unsigned seat,
                         const int64_t *ids, size_t count, size_t *index, size_t stop) {
    size_t used = 0;
    while (used < count && *index < stop) {
        size_t first = *index, last = stop - first < ROWS_AT_ONCE ? stop : first + ROWS_AT_ONCE;
        used += sr_read_next(ring, request, sr_marking_for(seat, true), ids + used, count - used,
                             index, last);
        sr_add(&ring->groups[seat].taken, (int64_t)(*index - first));
        sr_set_undelivered(ring, seat, request->ids + first, *index - first, true);
    }
    return used;
}

void sr_drop_undelivered(const sr_ring *ring, unsigned seat, int64_t count) {
    sr_add(&ring->groups[seat].taken, -count);
    if (ring->undelivered) sr_add(&ring->groups[seat].undelivered, -count);
}

uint8_t sr_delivered(const sr_ring *ring, size_t position, uint8_t seats) {
    if (!ring->undelivered) return seats;
    for (unsigned seat = 0; seats >> seat; seat++) {
        if (!(seats >> seat & 1)) continue;
        if (sr_load(word_of(ring, seat, position), relaxed) >> position % 64 & 1)
            seats &= (uint8_t) ~(1u << seat);
    }
    return seats;
}
