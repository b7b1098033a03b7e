/* Which rows to read: uniform or prioritized draws, with or without replacement. */
#ifndef SR_DRAW_H
#define SR_DRAW_H

#include "claim.h"
#include "gather.h"

typedef struct {
    sr_reading reading;
    int64_t *ids;
    float *masses;          /* NULL without priorities */
    _Atomic int64_t *taken; /* without replacement: a set of 1 + id that all samplers share */
    size_t taken_size;      /* a power of two */
} sr_request;

/* Fills rows [start, stop) of a batch. Threads may fill different parts of one at once.
 * SR_EMPTY: too few rows could be read just now. */
sr_status sr_fill(const sr_ring *ring, const sr_request *request, size_t start, size_t stop,
                  uint64_t seed);

/* Turns masses into importance weights, in place. */
void sr_weigh(float *masses, size_t count, double beta);

#endif
