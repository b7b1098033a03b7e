/* Rows that go before they are overwritten, and the count of draws that makes them go.
 *
 * Anyone may remove a row, and anyone may finish a removal:
 *   D1 swap the stamp from ROW to VOID, or to FRAME if other rows may need its frame
 *   D2 take the mass off its leaves, and note the change (changes.h)
 *
 * removers.h covers rows that a user removes. The heap and limited draws remove far more, which
 * neither slots nor seats count. Instead the census, a tree in which every row has a mass
 * of 1, gives their number, and uniform draws that do not land in the gaps. After a kill between D1
 * and D2 it is one too high, until a draw lands on that leaf or the position is written again.
 *
 * A record's draws word is tagged like a leaf, with the count for a mass. A sampler copies the row
 * first and then raises the count by compare-and-swap, so no row is returned too often. */
#ifndef SR_REMOVAL_H
#define SR_REMOVAL_H

#include "changes.h"

static inline _Atomic uint64_t *sr_draws_word(const sr_ring *ring, const sr_record *row) {
    return (_Atomic uint64_t *)((const char *)row + ring->draws);
}

/* 0 if the word belongs to another row. */
static inline uint32_t sr_draws_left(const sr_ring *ring, uint64_t word, int64_t id) {
    return sr_leaf_is_for(ring, word, id) && (uint32_t)word < ring->max_draws
               ? ring->max_draws - (uint32_t)word
               : 0;
}

/* Counts one draw, and removes the row after its last. False if it had none left. Here and in the
 * next function, `log` is the caller's own, or NULL. */
bool sr_spend_draw(const sr_ring *ring, sr_change_log *log, int64_t id);
void sr_unweigh(const sr_ring *ring, sr_change_log *log, size_t position, uint64_t leaf); /* D2 */
/* For a draw that has failed: if the leaf's row is gone for good or has no draws left, sees to it
 * that no other lands there. */
void sr_tidy(const sr_ring *ring, size_t position, uint64_t leaf);

#endif
