/* Finding the rows with the highest ids. Ids have gaps, so that takes counting. */
#ifndef SR_NEWEST_H
#define SR_NEWEST_H

#include "protocol.h"

/* Lists up to `most` of the rows with the highest ids among the last lap's, from ids[most - 1]
 * down, and returns how many. */
size_t sr_newest(const sr_ring *ring, int64_t head, int64_t *ids, size_t most);

/* Where the newest so many rows began at a handle's last draw. It starts as zeros. */
typedef struct {
    int64_t lowest;
    int64_t added, evicted, removed; /* the ring's counts at that time */
    int64_t moved; /* rows that `lowest` has passed since they were last counted afresh */
} sr_horizon;

/* Brings the horizon up to date, in a time that follows the rows added since. Overlapping adds can
 * leave a few less than `count` rows from `lowest` on, and never more. */
void sr_move_horizon(const sr_ring *ring, sr_horizon *horizon, int64_t count);

#endif
