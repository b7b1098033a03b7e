/* Eviction that leaves every row offered equally likely to be held.
 *
 * The first `capacity` rows above the floor take the next id each. After that the n-th is kept with
 * a chance of capacity / n, at a random position, under an id of a later lap there. So a position's
 * id still never falls.
 *
 * Recovery needs an id to have one owner, so a writer uses only laps that equal its slot's number,
 * modulo the number of slots. It raises the head past such an id before it claims it. The head
 * moves only by compare-and-swap, and each clear moves it too, so a swap that succeeds proves that
 * the floor is still the one that the writer saw. */
#ifndef SR_RESERVOIR_H
#define SR_RESERVOIR_H

#include "claim.h"

sr_status sr_claim_in_reservoir(sr_claimer *claimer);

#endif
