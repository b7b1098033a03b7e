/* SplitMix64: one word of state, so each call can carry a stream of its own. */
#ifndef SR_RANDOM_H
#define SR_RANDOM_H

#include "../os/compiler.h"

static inline uint64_t sr_random(uint64_t *state) {
    uint64_t z = (*state += UINT64_C(0x9e3779b97f4a7c15));
    z = (z ^ (z >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ (z >> 27)) * UINT64_C(0x94d049bb133111eb);
    return z ^ (z >> 31);
}

/* In [0, bound); the bias is under 2**-33 for any capacity. */
static inline uint64_t sr_below(uint64_t *state, uint64_t bound) {
    return sr_high_product(sr_random(state), bound);
}

static inline double sr_fraction(uint64_t *state) {
    return (double)(int64_t)(sr_random(state) >> 11) * 0x1p-53;
}

#endif
