/* Where everything lies in a ring, and a process's private view of it.
 *
 * Sizes and offsets come from the view alone. Values read from shared memory only ever pick a
 * row through sr_position(), which cannot leave the mapping. */
#ifndef SR_LAYOUT_H
#define SR_LAYOUT_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

_Static_assert(ATOMIC_LLONG_LOCK_FREE == 2 && ATOMIC_LONG_LOCK_FREE == 2 && sizeof(size_t) == 8,
               "shmreplay needs a 64-bit processor with lock-free atomics");

#define SR_APART 128 /* processors fetch cache lines in pairs */
#define SR_FANOUT 16
#define SR_MAX_LEVELS 8
#define SR_MAX_CAPACITY (INT64_C(1) << 31)
#define SR_MAX_STACK 256
#define SR_READER_SLOTS 128
#define SR_LOSSLESS_SEATS 8
#define SR_FAR UINT32_MAX /* a distance in ids that no held row can be at */

typedef struct {
    alignas(SR_APART) _Atomic int64_t head;      /* the next id to hand out */
    alignas(SR_APART) _Atomic uint64_t lossless; /* generation << 8 | one bit per seat */
    _Atomic uint32_t largest_mass;               /* float bits */
    _Atomic uint32_t slots_used;                 /* writer slots above this were never taken */
    int64_t origin;                              /* the id of position 0 on the first lap */
    _Atomic uint32_t links_in_doubt;             /* some slot has broken more links than it made */
    alignas(SR_APART) _Atomic int64_t inserted;  /* the limiter's two counts */
    alignas(SR_APART) _Atomic int64_t charged;
    _Atomic int64_t sampled, updated, dropped;
} sr_control;

/* Written by the holder of the slot's lock alone. Reader slots use pid, waiting and count. */
typedef struct {
    alignas(SR_APART) _Atomic int32_t pid; /* 0 when free; for display, never proof of life */
    _Atomic int32_t waiting;
    _Atomic int64_t count, evicted; /* steps committed and overwritten, by all holders so far */
    _Atomic int64_t noted, claimed; /* 1 + the id being written, before and after its claim */
    _Atomic int64_t count_after, evicted_after;
    _Atomic int64_t run_start, run_end; /* the ids reserved last */
    _Atomic int64_t joined, broken;     /* steps that did, and did not, continue an open episode */
} sr_slot;

typedef struct {
    _Atomic uint64_t stamp;
    _Atomic int64_t next; /* the stream's next step, or ~own id */
    uint32_t back;        /* distance to the stream's previous step; 0 starts an episode */
    float reward;
    uint8_t terminated, truncated;
} sr_row;

#define SR_ROW_HEADER                                                                              \
    26 /* fields follow unaligned; with frames, 2k uint32 distances come first                     \
        */

/* One leaf of the schema. A stacked leaf is `outer` runs of k pieces of `inner` bytes, and its
 * offset is that of the one frame which a record holds. */
typedef struct {
    size_t offset, size, outer, inner;
    bool late; /* an n-step row takes it from its last step */
} sr_field;

typedef struct {
    int64_t capacity, origin;
    size_t stride, slot_count, stack;
    size_t field_count, obs_count, next_obs; /* fields [0, obs_count) pair with those at next_obs */
    sr_field *fields;
    bool prioritized, writable;
    double alpha;
    double ratio, tolerance; /* the limiter; a ratio of 0 holds neither side */
    int64_t min_size;        /* 0 without a limiter */

    sr_control *control;
    sr_slot *slots; /* slot_count writers, then SR_READER_SLOTS readers */
    char *rows;
    size_t level_count, level_size[SR_MAX_LEVELS];
    _Atomic uint64_t *levels[SR_MAX_LEVELS]; /* leaves first */
} sr_ring;

/* Returns the bytes that the ring takes, or 0 if its sizes are impossible. Given a base, also
 * points the view at it. */
size_t sr_lay_out(sr_ring *ring, char *base);
bool sr_fields_fit(const sr_ring *ring);

static inline size_t sr_position(const sr_ring *ring, int64_t id) {
    return ((uint64_t)id - (uint64_t)ring->origin) % (uint64_t)ring->capacity;
}

static inline sr_row *sr_row_at(const sr_ring *ring, size_t position) {
    return (sr_row *)(ring->rows + position * ring->stride);
}

static inline sr_row *sr_row_of(const sr_ring *ring, int64_t id) {
    return sr_row_at(ring, sr_position(ring, id));
}

/* The row of the id that is `ahead` of this row's own, mostly without a division. */
static inline sr_row *sr_row_from(const sr_ring *ring, const sr_row *row, int64_t ahead) {
    if (ahead >= ring->capacity || ahead <= -ring->capacity) ahead %= ring->capacity;
    int64_t size = ring->capacity * (int64_t)ring->stride;
    int64_t at = ((const char *)row - ring->rows) + ahead * (int64_t)ring->stride;
    return (sr_row *)(ring->rows + (at >= size ? at - size : at < 0 ? at + size : at));
}

#endif
