#include "groups.h"

/* What a member takes before it says so. A checkpoint that catches it in between misses those. */
#define ROWS_AT_ONCE 256
#define BYTES_AT_ONCE 16384

static _Atomic uint64_t *word_of(const sr_ring *ring, unsigned seat, size_t position) {
    return &ring->undelivered[seat * sr_words_of_bits(ring) + position / 64];
}

static bool is_there(const sr_ring *ring, size_t position, int64_t id) {
    return sr_id(atomic_load(&sr_record_at(ring, position)->stamp)) == id;
}

/* Neighbouring rows share a word, which is changed once for them all. */
typedef struct {
    size_t first; /* the position of the word's lowest bit */
    uint64_t bits;
    int64_t ids[64]; /* of the rows with those bits */
} neighbours;

/* A row may be overwritten, and its successor taken, just before its bit is cleared. That bit is
 * set again: a checkpoint had better repeat a row than lose one. */
static void clear_bits(const sr_ring *ring, unsigned seat, const neighbours *rows) {
    _Atomic uint64_t *word = word_of(ring, seat, rows->first);
    SR_PAUSE("group.delivering");
    atomic_fetch_and(word, ~rows->bits);
    for (uint64_t left = rows->bits; left; left &= left - 1) {
        int bit = sr_lowest_bit(left);
        if (!is_there(ring, rows->first + (size_t)bit, rows->ids[bit]))
            atomic_fetch_or(word, UINT64_C(1) << bit);
    }
}

static void change_bits(const sr_ring *ring, unsigned seat, const neighbours *rows, bool value) {
    if (!rows->bits) return;
    if (value) atomic_fetch_or(word_of(ring, seat, rows->first), rows->bits);
    else clear_bits(ring, seat, rows);
}

void sr_set_undelivered(const sr_ring *ring, unsigned seat, const int64_t *ids, size_t count,
                        bool undelivered) {
    if (!ring->undelivered || !count) return;
    sr_add(&ring->groups[seat].undelivered, undelivered ? (int64_t)count : -(int64_t)count);
    neighbours rows;
    rows.first = rows.bits = 0;
    for (size_t i = 0; i < count; i++) {
        size_t position = sr_position(ring, ids[i]), bit = position % 64;
        if (!is_there(ring, position, ids[i])) continue; /* the bit is its successor's */
        if (position - bit != rows.first) {
            change_bits(ring, seat, &rows, undelivered);
            rows.first = position - bit;
            rows.bits = 0;
        }
        rows.bits |= UINT64_C(1) << bit;
        rows.ids[bit] = ids[i];
    }
    change_bits(ring, seat, &rows, undelivered);
}

static size_t rows_at_once(const sr_reading *reading) {
    if (reading->arenas || reading->bytes >= BYTES_AT_ONCE) return 1;
    if (reading->bytes * ROWS_AT_ONCE <= BYTES_AT_ONCE) return ROWS_AT_ONCE;
    return BYTES_AT_ONCE / reading->bytes;
}

size_t sr_take_for_group(const sr_ring *ring, const sr_request *request, unsigned seat,
                         const int64_t *ids, size_t count, size_t *index, size_t stop) {
    size_t used = 0, most = rows_at_once(request->reading);
    while (used < count && *index < stop) {
        size_t first = *index, last = stop - first < most ? stop : first + most;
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
