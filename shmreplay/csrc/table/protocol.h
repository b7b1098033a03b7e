/* The lock-free protocol. docs/internals.md defines its terms.
 *
 * Ids come from one rising counter, `head`, and an id decides its position in the ring. Each
 * record starts with a stamp: (id + 1) << 10 | seen bits << 2 | state. A position's id never
 * falls, so a stamp that matches twice proves that nobody wrote in between.
 *
 *   VOID   nothing here      ROW    a whole row
 *   BUSY   being written     FRAME  one stacked frame that rows refer to
 *
 * Writing a record                         Reading one
 *   W1 note the id in the writer's slot      R1 load the stamp        (acquire)
 *   W2 swap the stamp to BUSY  (acq_rel)     R2 copy
 *   W3 fence                   (release)     R3 fence                 (acquire)
 *   W4 copy; set the priority leaf           R4 load the stamp again; discard on a mismatch
 *   W5 store the stamp         (release)
 *   W6 count it in the slot    (release)   Following a link
 *   W7 swap the previous row's `next`        L1 load `next`           (acquire)
 *      unless it is right      (release)     L2 read the target; its `back` must point here
 *
 * Barrier pairs
 *   W5 with R1  a reader that sees the id sees the whole record.
 *   W3 with R3  a reader that copied any byte of W4 sees BUSY, or something later, at R4.
 *   W5 with W2  the previous owner's stores land before the next owner's.
 *   W7 with L1  the target of a link that was swapped in is committed.
 *   W6 with C1  (sr_counts) a counted row is committed, and its id is below the head.
 *   V1 with W2  (sr_recover) like W5 with W2, for a dead owner.
 *   S1 with W2  (cursor.c) a lossless reader's copy ends before the row is overwritten.
 *   T2 with T1  (tree.h) whoever loads a sum sees the changes that went into it.
 *
 * Only the owner of a BUSY record stores plainly into it, and only the owner's proven death takes
 * it away; all others skip it. Every store into a record that one does not own (W7, S1, a priority
 * update) is a compare-and-swap from a value that names the id. So a process may sleep for any
 * number of laps at any instruction.
 *
 * Clearing raises a floor, below which no id is held (floor.h). A rewritable unit has a protocol of
 * its own within its record (units.h). A row may be removed before it is overwritten (removal.h and
 * removers.h), and an eviction rule chooses ids another way (eviction.h). Values of varying size
 * lie in a second ring (heap.h). A group may keep its rows until they are acknowledged (acks.h).
 * Sums of priorities are put off (changes.h), and so are the limiter's (limiter.h).
 * Waiters are woken through events (events.h).
 *
 * R2 races with W4 by design, as in every sequence lock. Nothing that R2 read is trusted before R4.
 */
#ifndef SR_PROTOCOL_H
#define SR_PROTOCOL_H

#include <string.h>

#include "layout.h"
#include "pause.h"

#define sr_load(object, order) atomic_load_explicit(object, memory_order_##order)
#define sr_store(object, value, order) atomic_store_explicit(object, value, memory_order_##order)
#define sr_add(object, value) atomic_fetch_add_explicit(object, value, memory_order_relaxed)
#define sr_swap atomic_compare_exchange_strong

enum { SR_VOID, SR_ROW, SR_FRAME, SR_BUSY };
#define SR_SEEN_BITS (UINT64_C(0xff) << 2)
#define SR_SPOILED_BIT UINT64_C(4) /* in a BUSY stamp, in place of those: see heap.h */
#define SR_MAX_ID ((INT64_C(1) << 54) - 3)
#define SR_NOWHERE (SR_MAX_ID + 1) /* an id that no record ever has */

static inline uint64_t sr_stamp(int64_t id, unsigned state) {
    return ((uint64_t)id + 1) << 10 | state;
}
static inline int64_t sr_id(uint64_t stamp) { return (int64_t)(stamp >> 10) - 1; }
static inline unsigned sr_state(uint64_t stamp) { return stamp & 3; }

/* The head and the floor, forced into the range where id arithmetic cannot overflow. */
#define SR_ID_BITS ((INT64_C(1) << 55) - 1)
static inline int64_t sr_head(const sr_ring *ring) {
    return sr_load(&ring->control->head, acquire) & SR_ID_BITS;
}
static inline int64_t sr_floor(const sr_ring *ring) {
    return sr_load(&ring->control->floor, acquire) & SR_ID_BITS;
}

/* R1, for a row, which may have been cleared. */
static inline bool sr_has_row_stamp(const sr_record *row, int64_t id) {
    return (sr_load(&row->stamp, acquire) & ~SR_SEEN_BITS) == sr_stamp(id, SR_ROW);
}

static inline bool sr_is_row(const sr_ring *ring, const sr_record *row, int64_t id) {
    return sr_has_row_stamp(row, id) && id >= sr_floor(ring);
}

static inline uint64_t sr_seen_bit(unsigned seat) { return UINT64_C(4) << seat; }

/* R1, for the frame that a row or a frame record holds; or a removed row's other bytes. */
static inline bool sr_has_frame(const sr_ring *ring, const sr_record *row, int64_t id) {
    uint64_t stamp = sr_load(&row->stamp, acquire);
    return sr_id(stamp) == id && (sr_state(stamp) == SR_ROW || sr_state(stamp) == SR_FRAME) &&
           id >= sr_floor(ring);
}

/* R3 and R4. A record that is VOID under the same id may have lost its blocks. */
static inline bool sr_unchanged(const sr_record *row, int64_t id) {
    atomic_thread_fence(memory_order_acquire);
    uint64_t stamp = sr_load(&row->stamp, relaxed);
    return sr_id(stamp) == id && sr_state(stamp) != SR_VOID;
}

/* How many positions have been handed out at least once. */
static inline size_t sr_extent(const sr_ring *ring) {
    uint64_t issued = (uint64_t)sr_head(ring) - (uint64_t)ring->origin;
    return issued < (uint64_t)ring->capacity ? issued : (size_t)ring->capacity;
}

/* The positions that can hold a row: `count` from `first` on, round the ring. */
typedef struct {
    size_t first, count;
} sr_span;

/* Those of the ids in [start, stop), or all from that of `start` on. */
static inline sr_span sr_span_between(const sr_ring *ring, int64_t start, int64_t stop) {
    uint64_t count = start < stop ? (uint64_t)stop - (uint64_t)start : 0;
    if (count > (uint64_t)ring->capacity) count = (uint64_t)ring->capacity;
    return (sr_span){sr_position(ring, start), count};
}

/* Those of the ids from `start` up to the head. */
static inline sr_span sr_span_to_head(const sr_ring *ring, int64_t start) {
    if (start < ring->origin) start = ring->origin;
    uint64_t issued = (uint64_t)sr_head(ring) - (uint64_t)start;
    if (issued >= (uint64_t)ring->capacity) return (sr_span){0, (size_t)ring->capacity};
    return (sr_span){start == ring->origin ? 0 : sr_position(ring, start), issued};
}

/* Those that can hold a row with an id of `lowest` or more. */
static inline sr_span sr_span_from(const sr_ring *ring, int64_t lowest) {
    int64_t floor = sr_floor(ring);
    return sr_span_to_head(ring, floor > lowest ? floor : lowest);
}

static inline sr_span sr_live_span(const sr_ring *ring) { return sr_span_from(ring, 0); }

static inline size_t sr_in_span(const sr_ring *ring, sr_span span, size_t index) {
    size_t position = span.first + index, capacity = (size_t)ring->capacity;
    return position < capacity ? position : position - capacity;
}

static inline uint32_t sr_distance(int64_t from, int64_t back_to) {
    uint64_t distance = (uint64_t)from - (uint64_t)back_to;
    return distance < SR_FIRST - 1 ? (uint32_t)distance : SR_FAR;
}

/* Whether a `next` is one that only this row can have been given by its add: none, or a guess. */
static inline bool sr_is_open_link(const sr_ring *ring, int64_t id, int64_t next) {
    return next == ~id || (next > id && next - id < ring->capacity);
}

static inline bool sr_starts_episode(uint32_t back) {
    return !back || (back & SR_FIRST && back != SR_FAR);
}

/* How far a `back` leads: within its episode, or also `across` its start. 0 if it leads nowhere. */
static inline int64_t sr_reach(uint32_t back, bool across) {
    return back < SR_FIRST ? back : across && back != SR_FAR ? back - SR_FIRST : 0;
}

#endif
