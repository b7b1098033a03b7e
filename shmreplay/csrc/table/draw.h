/* Which rows to read: uniform or prioritized draws among those that a request allows. */
#ifndef SR_DRAW_H
#define SR_DRAW_H

#include "request.h"

/* Fills rows [start, stop) of a request. Threads may fill different parts of one at once.
 * SR_EMPTY: there are too few rows. SR_IN_FLUX: there may be, but writers kept hiding them. */
sr_status sr_fill(const sr_ring *ring, const sr_request *request, size_t start, size_t stop,
                  uint64_t seed);

/* Where draws are limited, a request is filled first, so that one with too few rows spends none.
 * This then counts its draws, and replaces the rows that other samplers have used up meanwhile. If
 * that fails, a further call goes on where it left off. `log` is the learner's, or NULL. */
sr_status sr_spend(const sr_ring *ring, sr_request *request, sr_change_log *log, uint64_t seed);

/* Turns masses into importance weights, in place. */
void sr_weigh(float *masses, size_t count, double beta);

#endif
