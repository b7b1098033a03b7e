/* How many rows there are, and what the rate limiter makes of that. */
#ifndef SR_COUNTS_H
#define SR_COUNTS_H

#include "protocol.h"

typedef struct {
    int64_t added, evicted, held; /* cleared rows count as evicted */
} sr_totals;

sr_totals sr_counts(const sr_ring *ring);

typedef struct {
    int64_t joined, broken;
} sr_links;

sr_links sr_count_links(const sr_ring *ring);
/* For the holder of the slot. */
void sr_note_links(const sr_ring *ring, sr_slot *slot, sr_links more);

bool sr_may_add(const sr_ring *ring);
/* Counts rows that were added above `floor`, unless they have been cleared. */
void sr_credit(const sr_ring *ring, int64_t rows, int64_t floor);
static inline int64_t sr_inserted(const sr_ring *ring) {
    return sr_load(&ring->control->inserted, acquire) & SR_ID_BITS;
}
/* Charges `rows` to the learners, or pays them back. */
void sr_charge(const sr_ring *ring, int64_t rows);
/* Charges `rows` to the learners unless they are ahead. */
bool sr_admit(const sr_ring *ring, int64_t rows);

#endif
