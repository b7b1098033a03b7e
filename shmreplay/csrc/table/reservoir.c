/* The rule that leaves every row offered equally likely to be held: the n-th is kept with a chance
 * of capacity / n, at a random position. */
#include "eviction.h"
#include "random.h"

static sr_status choose_position(sr_claimer *claimer, sr_victim *victim) {
    uint64_t capacity = (uint64_t)claimer->ring->capacity;
    uint64_t since_full = sr_add(&claimer->ring->control->offered, 1) & SR_ID_BITS;
    size_t lot = sr_below(&claimer->random, capacity + 1 + since_full);
    if (lot >= capacity) return SR_NOT_KEPT;
    *victim = (sr_victim){lot, SR_ANY_RECORD};
    return SR_OK;
}

const sr_eviction sr_reservoir = {"reservoir", choose_position};
