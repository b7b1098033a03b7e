/* Drawing positions in proportion to their masses in a ring's first tree. */
#ifndef SR_DESCENT_H
#define SR_DESCENT_H

#include "protocol.h"

#define SR_ROUND 256 /* the most draws in one call */

/* Draws among the span's positions, and reports their leaves. A leaf of 0 is a draw that failed. */
void sr_descend(const sr_ring *ring, sr_span span, uint64_t *random, size_t *positions,
                uint64_t *leaves, size_t count);

#endif
