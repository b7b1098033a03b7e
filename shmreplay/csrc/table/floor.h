/* Clearing a ring, by raising its floor to its head.
 *
 *   F1 set SR_CLEARING in the head
 *   F2 zero the counts of limiter, heap and eviction, and give each a new tag
 *   F3 raise the floor to the head
 *   F4 swap SR_CLEARING out of that very head, or go back to F2
 *   F5 take the mass off the leaves of the records below the floor
 *
 * A writer that finds SR_CLEARING does F2 to F4 itself and drops any ids that it took, so nobody
 * waits for the clearer, and the floor is in place before any id above it is handed out. A writer
 * therefore knows which side of the floor each of its rows is on. Its slot counts those above the
 * floor that it saw last, and slots that have not seen the current one hold no row. The same goes
 * for its subtotals.
 *
 * A count's tag is in the bits above SR_ID_BITS. Whoever changes a count loads it, checks that no
 * clear has come between, and swaps. The tag makes that swap fail after a later F2, even if the
 * count is the same again. Before format 3, only `inserted` has one.
 *
 * F5 may pass a record whose writer has yet to set its leaf. Where that leaf is in a census, the
 * writer looks at the floor after its commit (F6), and takes the mass off itself. F3, F5, that
 * commit and F6 are sequentially consistent, so at least one of the two sees the other. */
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
