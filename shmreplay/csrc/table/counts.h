/* Counts that are kept in each writer's slot, and summed when they are read. */
#ifndef SR_COUNTS_H
#define SR_COUNTS_H

#include "protocol.h"

typedef struct {
    int64_t added, evicted, held; /* cleared and removed rows count as evicted */
    int64_t removed;              /* by their ids */
} sr_totals;

sr_totals sr_counts(const sr_ring *ring);
/* Of all slots, since the last clear. */
int64_t sr_sum_subtotals(const sr_ring *ring, sr_subtotal which);

typedef struct {
    int64_t joined, broken;
} sr_links;

sr_links sr_count_links(const sr_ring *ring);
/* For the holder of the slot. */
void sr_note_links(const sr_ring *ring, sr_slot *slot, sr_links more);

#endif
