/* The rule that leaves every row offered equally likely to be held: the n-th is kept with a chance
 * of capacity / n, at a random position. */
#include "eviction.h"
#include "random.h"

static size_t choose_position(sr_claimer *claimer) {
    uint64_t capacity = (uint64_t)claimer->ring->capacity;
    uint64_t since_full = sr_add(&claimer->ring->control->offered, 1) & SR_ID_BITS;
    size_t lot = sr_below(&claimer->random, capacity + 1 + since_full);
    return lot < capacity ? lot : SR_NO_POSITION;
}

const sr_eviction sr_reservoir = {"reservoir", choose_position};
