/* Clearing a ring, by raising its floor to its head.
 *
 *   F1 set SR_CLEARING in the head
 *   F2 zero the counts of limiter, heap and reservoir, and give `inserted` a new tag
 *   F3 raise the floor to the head
 *   F4 swap SR_CLEARING out of that very head, or go back to F2
 *
 * A writer that finds SR_CLEARING does F2 to F4 itself and drops any ids that it took, so nobody
 * waits for the clearer, and the floor is in place before any id above it is handed out. A writer
 * therefore knows which side of the floor each of its rows is on. Its slot counts those above the
 * floor that it saw last, and slots that have not seen the current one hold no row.
 *
 * Whoever raises `inserted` loads it, checks that no clear has come between, and swaps. The tag
 * makes that swap fail after a later F2, even if the count was zero already. */
#ifndef SR_FLOOR_H
#define SR_FLOOR_H

#include "protocol.h"

#define SR_CLEARING INT64_MIN

static inline bool sr_is_clearing(const sr_ring *ring) {
    return atomic_load(&ring->control->head) & SR_CLEARING;
}

void sr_clear(const sr_ring *ring);
void sr_finish_clear(const sr_ring *ring); /* F2 to F4 */

#endif
