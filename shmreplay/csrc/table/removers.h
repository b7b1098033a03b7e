/* Removing a row by its id, and counting that exactly once, in a ring with or without a census.
 *
 * Writers' slots count the rows that they add and overwrite. A removed row is not overwritten, so
 * the remover's seat counts it instead. Two removers may go for one row, and either may be killed,
 * so the stamp says whose removal has yet to be counted: its seen bits hold the seat's number + 1.
 *
 *   X1 note the id, and what the seat's count will be              (release)
 *   X2 swap the stamp from ROW to VOID or FRAME, with the seat's tag
 * Anyone who meets the tag may do the rest, and a writer must before it takes the position:
 *   X3 load what the count will be (acquire); check that the tag is still there; swap the count
 *   X4 swap the tag out of the stamp
 *
 * A seat's next X1 comes after X4, so X3 never takes a later removal's count for this one's.
 * Whoever sums the seats looks for the tag too, so the sum is right after a kill without any
 * recovery.
 *
 * As in a writer's slot, the count holds only under the floor that the seat saw last (floor.h). */
#ifndef SR_REMOVERS_H
#define SR_REMOVERS_H

#include "protocol.h"

static inline bool sr_is_uncounted(uint64_t stamp) {
    return sr_state(stamp) != SR_ROW && sr_state(stamp) != SR_BUSY && stamp & SR_SEEN_BITS;
}

/* X3 and X4. */
void sr_count_removal(const sr_ring *ring, sr_record *row, uint64_t tagged);

/* Says for each row whether this call has removed it. The caller holds the seat's lock. */
void sr_remove_rows(const sr_ring *ring, size_t seat, const int64_t *ids, uint8_t *removed,
                    size_t count);

typedef struct {
    uint64_t ever, above_floor;
} sr_removals;

/* It also takes the mass off any row whose remover has not done so yet, if it may write. */
sr_removals sr_sum_removals(const sr_ring *ring, int64_t floor);

#endif
