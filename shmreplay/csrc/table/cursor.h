/* The shared side of cursors: finding new rows, and holding writers back from unread ones. */
#ifndef SR_CURSOR_H
#define SR_CURSOR_H

#include "acks.h"
#include "request.h"

/* Each bound is the lowest id not yet accounted for at its position. Appends the rows below
 * `head` that have been committed there to `found`, keeps in `bounds` only those positions where
 * such a row may still come, and returns how many it found. */
size_t sr_sweep(const sr_ring *ring, int64_t head, int64_t *bounds, size_t *bound_count,
                int64_t *found);

/* How many rows with ids in [low, high) can be read. */
size_t sr_count_held(const sr_ring *ring, int64_t low, int64_t high);

/* A seat's bit in a row's stamp says that the seat's cursor has read it. Writers leave a row alone
 * until every active seat's bit is set.
 *
 * The members of a group share a seat. Each copies a row first, and keeps the copy only if it is
 * the one to set the bit. So a stopped member holds no row, and a killed one loses only those that
 * it has marked. A member of an acknowledging group sets the bit later: see acks.h. */
typedef struct {
    uint64_t bit; /* 0 for a reader with no seat */
    bool shared;
    sr_member member;
} sr_marking;

static inline sr_marking sr_marking_for(long seat, bool shared) {
    uint64_t bit = seat < 0 ? 0 : sr_seen_bit((unsigned)seat % SR_LOSSLESS_SEATS);
    return (sr_marking){.bit = bit, .shared = shared};
}

/* S1. Whether this call has set the bit. */
bool sr_mark_seen(sr_record *row, int64_t id, uint64_t bit);
/* Whether the row is held, and no member of the reader's group has taken it. */
bool sr_is_untaken(const sr_ring *ring, sr_marking marking, int64_t id);

/* A sweep for a cursor that has passed no hole. It lists up to `*count` rows from `*position` on,
 * and updates both. False if it would have to pass a hole, or more than `room` ids. */
bool sr_list_fresh(const sr_ring *ring, sr_marking marking, int64_t *position, size_t room,
                   int64_t *ids, size_t *count);

/* Reads and marks the rows with these ids, into the request from `*index` on, up to `stop`. It
 * leaves out those that it cannot have. Returns how many of the ids it has dealt with. */
size_t sr_read_next(const sr_ring *ring, const sr_request *request, sr_marking marking,
                    const int64_t *ids, size_t count, size_t *index, size_t stop);
/* How many rows that can be read lack the seat's bit. */
size_t sr_count_unseen(const sr_ring *ring, unsigned seat);
/* Takes off the bits of the seat's last holder. The caller holds its lock, and no group has it. */
void sr_wipe_seat(const sr_ring *ring, unsigned seat);
/* The caller holds a lock that shows the seat to be in use. */
void sr_activate_seat(const sr_ring *ring, unsigned seat);
/* For anyone who read `word` and then found the seat's lock free, and for the seat's holder. Fails
 * if any seat has changed hands since. */
bool sr_release_seat(const sr_ring *ring, unsigned seat, uint64_t word);

#endif
