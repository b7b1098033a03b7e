/* The shared side of cursors: finding new rows, and holding writers back from unread ones. */
#ifndef SR_CURSOR_H
#define SR_CURSOR_H

#include "protocol.h"

/* Each bound is the lowest id not yet accounted for at its position. Appends the rows below
 * `head` that have been committed there to `found`, keeps in `bounds` only those positions where
 * such a row may still come, and returns how many it found. */
size_t sr_sweep(const sr_ring *ring, int64_t head, int64_t *bounds, size_t *bound_count,
                int64_t *found);

/* How many rows with ids in [low, high) can be read. */
size_t sr_count_held(const sr_ring *ring, int64_t low, int64_t high);

/* A seat's bit in a row's stamp says that the seat's cursor has read it. Writers leave a row
 * alone until every active seat's bit is set. The caller holds the seat's lock. */
void sr_activate_seat(const sr_ring *ring, unsigned seat);
void sr_mark_seen(const sr_ring *ring, unsigned seat, const int64_t *ids, size_t count);
/* For anyone who read `word` and then found the seat's lock free, and for the seat's holder. Fails
 * if any seat has changed hands since. */
bool sr_release_seat(const sr_ring *ring, unsigned seat, uint64_t word);

#endif
