/* The rate limiter: its counts of rows inserted and rows charged, and who may go ahead.
 *
 * An add is credited to the shared count, or else to a subtotal of its writer's slot. The rows
 * inserted are the sum of all those, and every decision goes by that sum.
 *
 * Subtotals spare busy writers the shared count's cache line, but reading them all would cost more
 * than that saves. So a writer may only use its subtotal up to lots that it has added to `granted`
 * beforehand. The shared count plus `granted` is then never below the sum, and while even that is
 * within the limit, no writer needs to read a subtotal. Lots shrink to nothing near either limit.
 *
 *   B1 a writer adds a lot to `granted`, as floor.h says, and then to its slot's allowance
 *   B2 it stores its new subtotal                                     (release)
 *   B3 a reader loads `granted`, the floor, and the subtotals of the slots that are at that floor
 *   B4 after a clear, a writer zeroes its subtotals and then stores the new floor beside them
 *
 * A lot that is lost to a kill only makes the estimate coarser. */
#ifndef SR_LIMITER_H
#define SR_LIMITER_H

#include "claim.h"

bool sr_may_add(const sr_ring *ring);
/* Counts the claimer's uncredited rows, unless they have been cleared. */
void sr_credit(const sr_claimer *claimer);
int64_t sr_inserted(const sr_ring *ring);
static inline int64_t sr_charged(const sr_ring *ring) {
    return sr_load(&ring->control->charged, relaxed) & SR_ID_BITS;
}

/* Rows that have been charged to the learners, and the count's tag at that time (floor.h). */
typedef struct {
    int64_t rows, tag;
} sr_receipt;

/* Charges `rows` to the learners unless they are ahead. */
bool sr_admit(const sr_ring *ring, int64_t rows, sr_receipt *receipt);
/* Pays the rows back, unless a clear has forgiven them, and empties the receipt. */
void sr_refund(const sr_ring *ring, sr_receipt *receipt);
/* Charges `rows` whether or not the learners are ahead. */
sr_receipt sr_charge(const sr_ring *ring, int64_t rows);

#endif
