/* Rewritable units: fields that an update replaces together, in a row that stays where it is.
 *
 * A unit has two copies and a word: version << 30 | holder << 2 | spoiled << 1 | current copy. The
 * holder is the one updater that may write the other copy, named by its seat and by how often that
 * seat has been taken.
 *
 * Updating                                    Reading, between R1 and R4
 *   U1 swap oneself in as the holder            G1 load the word                (acquire)
 *   U2 check that the stamp is the row's        G2 copy the current copy
 *   U3 fence (release); fill the other copy     G3 fence (acquire); start again if the version
 *   U4 swap the word: next version, the            has changed
 *      other copy current, no holder          Writing a new row, after W2
 *                                               N1 if there is a holder, swap `spoiled` in
 *                                               N2 fill the current copy
 *
 * U1, U2, W2 and N1 are sequentially consistent. So an updater either sees that its row is gone, or
 * is seen and spoiled, which makes U4 fail: no update lands on a row's successor. A stopped holder
 * keeps the other copy while the position's next rows use the current one. Only its proven death
 * lets another updater take its place. */
#ifndef SR_UNITS_H
#define SR_UNITS_H

#include "protocol.h"

#define SR_UNIT_VERSION (UINT64_C(1) << 30)

static inline _Atomic uint64_t *sr_unit_word(const sr_unit *unit, const sr_record *row) {
    return (_Atomic uint64_t *)((const char *)row + unit->word);
}

/* What a field's offset counts from, in the copy that `word` calls current. */
static inline char *sr_unit_base(const sr_unit *unit, const sr_record *row, uint64_t word) {
    return (char *)row + (word & 1) * unit->size;
}

/* G1 to G3, around `copy`, a statement that reads from `base`. */
#define SR_READ_UNIT(unit, row, base, copy)                                                        \
    for (bool stable = false; !stable;) {                                                          \
        uint64_t word = sr_load(sr_unit_word(unit, row), acquire);                                 \
        const char *base = sr_unit_base(unit, row, word);                                          \
        SR_PAUSE("unit.reading");                                                                  \
        copy;                                                                                      \
        atomic_thread_fence(memory_order_acquire);                                                 \
        stable = (sr_load(sr_unit_word(unit, row), relaxed) ^ word) < SR_UNIT_VERSION;             \
    }

/* The unit that holds the byte at `offset` in its first copy, or NULL. */
const sr_unit *sr_unit_at(const sr_ring *ring, size_t offset);

/* In both, `index` is the row's place in the columns, and a NULL column is left out. */
void sr_read_units(const sr_ring *ring, const sr_record *row, char *const *columns, size_t index);
void sr_store_units(const sr_ring *ring, sr_record *row, char *const *columns, size_t index);

/* For whoever holds the seat's lock and has no update running: makes the seat's earlier holders
 * count as dead, and returns a new name for `sr_update`. */
uint64_t sr_new_holder(const sr_ring *ring, size_t seat);

/* Replaces each unit whose columns are given. False if the row is gone, or if another updater holds
 * a unit: its seat is then marked in `in_the_way`. */
bool sr_update(const sr_ring *ring, uint64_t holder, int64_t id, char *const *columns, size_t index,
               uint8_t *in_the_way);

#endif
