/* How many rows there are, and what the rate limiter makes of that. */
#ifndef SR_COUNTS_H
#define SR_COUNTS_H

#include "protocol.h"

typedef struct {
    int64_t added, evicted, held; /* cleared and removed rows count as evicted */
    int64_t removed;              /* by their ids */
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
