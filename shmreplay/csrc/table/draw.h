/* Which rows to read: uniform or prioritized draws, with or without replacement; the newest. */
#ifndef SR_DRAW_H
#define SR_DRAW_H

#include "claim.h"
#include "gather.h"

typedef struct {
    const sr_reading *reading;
    int64_t *ids;
    float *masses;          /* NULL without priorities */
    _Atomic int64_t *taken; /* without replacement: a set of 1 + id that all samplers share */
    size_t taken_size;      /* a power of two */
} sr_request;

/* Fills rows [start, stop) of a batch. Threads may fill different parts of one at once.
 * SR_EMPTY: too few rows could be read just now. */
sr_status sr_fill(const sr_ring *ring, const sr_request *request, size_t start, size_t stop,
                  uint64_t seed);

/* Lists up to `most` of the rows with the highest ids among the last lap's, from ids[most - 1]
 * down, and returns how many. */
size_t sr_newest(const sr_ring *ring, int64_t head, int64_t *ids, size_t most);

/* Turns masses into importance weights, in place. */
void sr_weigh(float *masses, size_t count, double beta);

#endif
