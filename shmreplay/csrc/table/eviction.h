/* Rules that choose which row a full ring gives up. A ring without one gives up the oldest.
 *
 * Under a rule, the first `capacity` rows above the floor take the next id each. After that the
 * rule chooses a position for each row, or none. A row that is kept is written under an id of a
 * later lap there, so a position's id still never falls. But ids then say nothing of a row's age,
 * and no row is linked to another.
 *
 * Recovery needs an id to have one owner, so a writer uses only laps that equal its slot's number,
 * modulo the number of slots. It raises the head past such an id before it claims it. The head
 * moves only by compare-and-swap, and each clear moves it too, so a swap that succeeds proves that
 * the floor is still the one that the writer saw. */
#ifndef SR_EVICTION_H
#define SR_EVICTION_H

#include "claim.h"

#define SR_NO_POSITION SIZE_MAX

struct sr_eviction {
    const char *name; /* as in _table/eviction.py */
    /* The position for a row that comes to a full ring, or SR_NO_POSITION. Asked once a row. */
    size_t (*choose)(sr_claimer *claimer);
};

extern const sr_eviction sr_reservoir;

/* NULL if there is no such rule. */
const sr_eviction *sr_eviction_named(const char *name);

/* sr_claim, for a ring with a rule. */
sr_status sr_claim_by_rule(sr_claimer *claimer);

#endif
