/* Rules that choose which row a full ring gives up. A ring without one gives up the oldest.
 *
 * Under a rule, the first `capacity` rows above the floor take the next id each. After that the
 * rule chooses a position for each row, or none. A row that is kept is written under an id of a
 * later lap there, so a position's id still never falls. But ids then say nothing of a row's age,
 * and no row is linked to another.
 *
 * Recovery needs an id to have one owner. Where a rule picks positions at random, a writer uses
 * only laps that equal its slot's number, modulo the number of slots. Another rule may pick one
 * position again and again, which would soon use those ids up, so there the writer takes the
 * position's first id from the head on. Either way it raises the head past the id before it claims
 * it. The head moves only by compare-and-swap, and each clear moves it too, so a swap that succeeds
 * proves that the floor is still the one that the writer saw. */
#ifndef SR_EVICTION_H
#define SR_EVICTION_H

#include "claim.h"

#define SR_NO_POSITION SIZE_MAX

#define SR_ANY_RECORD INT64_MIN

/* What a rule gives up: the record with that id, or whichever is at the position. */
typedef struct {
    size_t position;
    int64_t id;
} sr_victim;

struct sr_eviction {
    const char *name; /* as in _table/eviction.py */
    /* For a row that comes to a full ring. SR_NOT_KEPT if there is no place for it. It is asked
     * again only if the record that it has named is gone. */
    sr_status (*choose)(sr_claimer *claimer, sr_victim *victim);
};

extern const sr_eviction sr_reservoir, sr_lowest;

/* A number that orders as the values of the ring's rank field do. NaN gives the lowest. */
uint64_t sr_rank_of(const sr_ring *ring, const char *value);

/* NULL if there is no such rule. */
const sr_eviction *sr_eviction_named(const char *name);

/* sr_claim, for a ring with a rule. */
sr_status sr_claim_by_rule(sr_claimer *claimer);

#endif
