/* The shared trees of sums: one of priorities, and one that counts rows (removal.h).
 *
 * A word is a 32-bit tag over a float32 mass (priority ** alpha). A leaf's tag is the lap of the
 * row that it belongs to, so an update for an overwritten row cannot land. An inner node's tag is
 * a version. Nodes are recomputed from their children, never adjusted, so nothing drifts and
 * anyone can finish what a dead process began. There is no root for all writers to fight over,
 * and they put their sums off (changes.h).
 *
 * Recomputing a node, after a change to one of its children
 *   T1 load the node (acquire), and copy the children
 *   T2 swap in their sum, under the next version (acq_rel)
 *   T3 if that fails, add zero to the node (acq_rel), and try twice more
 *
 * Only read-modify-writes change a node, so whoever loads it sees all that its earlier writers saw.
 * T2 or T3 therefore hands our change to everyone who comes later. If both tries after T3 fail, the
 * second winner loaded what the first one wrote, which came after T3: it has summed our change for
 * us. None of this needs a fence, so it holds at every level and for every caller. */
#ifndef SR_TREE_H
#define SR_TREE_H

#include "bytes.h"
#include "protocol.h"

#define SR_MAX_MASS 1e28 /* a full ring of these still sums to a finite float32 */

static inline uint32_t sr_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float sr_mass_in(uint64_t word) {
    uint32_t bits = (uint32_t)word;
    float mass;
    memcpy(&mass, &bits, sizeof mass);
    return mass;
}

static inline uint64_t sr_leaf(const sr_ring *ring, int64_t id, float mass) {
    return (sr_lap(ring, id) + 1) << 32 | sr_float_bits(mass);
}

static inline bool sr_leaf_is_for(const sr_ring *ring, uint64_t leaf, int64_t id) {
    return leaf >> 32 == sr_leaf(ring, id, 0) >> 32;
}

/* A node's children as four rows of four, summed down each column. The compiler turns this into
 * whichever vector instructions it may use, and all of them give the same sums. */
#ifdef SR_HAS_VECTORS
typedef double sr_four __attribute__((vector_size(32)));
#else
typedef double sr_four[4];
#endif
typedef struct {
    sr_four down[4];  /* down[r][c] is the sum of children c, 4 + c, ... 4r + c */
    double across[4]; /* the running sums of the columns */
} sr_family;

/* The copy races with changes, as R2 does. Each mass is an aligned word, so none is torn.
 * Moving a float's exponent and fraction to where a double has them, and scaling by the difference
 * of their biases, converts it exactly. Unlike a cast, that needs no shuffle between lanes. */
static SR_INLINE void sr_read_family(const _Atomic uint64_t *children, sr_family *into) {
#ifdef SR_HAS_VECTORS
    typedef uint64_t four_words __attribute__((vector_size(32)));
#pragma GCC unroll 4
    for (int row = 0; row < 4; row++) {
        four_words words;
        memcpy(&words, (const void *)(children + 4 * row), sizeof words);
        sr_four masses = (sr_four)(words << 33 >> 4) * 0x1p896;
        into->down[row] = row ? into->down[row - 1] + masses : masses;
    }
#else
    for (int child = 0; child < SR_FANOUT; child++) {
        int row = child / 4, column = child % 4;
        double mass = sr_mass_in(sr_load(&children[child], relaxed) & INT32_MAX);
        into->down[row][column] = row ? into->down[row - 1][column] + mass : mass;
    }
#endif
    double total = into->across[0] = into->down[3][0];
    for (int column = 1; column < 4; column++)
        into->across[column] = total += into->down[3][column];
}

static SR_INLINE double sr_sum_of_family(const _Atomic uint64_t *children) {
    sr_family family;
    sr_read_family(children, &family);
    return family.across[3];
}

static SR_INLINE void sr_prefetch_children(const _Atomic uint64_t *children) {
    sr_prefetch_line((const void *)children);
    sr_prefetch_line((const void *)(children + SR_FANOUT / 2));
}

/* False for a priority that is negative, not finite, or too large. */
bool sr_mass_of(const sr_ring *ring, double priority, float *mass);
float sr_largest_mass(const sr_ring *ring);
void sr_note_mass(const sr_ring *ring, float mass);

static inline const sr_tree *sr_census(const sr_ring *ring) {
    return &ring->trees[ring->tree_count - 1];
}

/* For the owner of a record: its leaf in each tree. A record that is no row has no mass in any.
 * Returns whether the sums must be recomputed. They need not be for a row that takes another's
 * place in a census, if its family counts as full. Otherwise the other's writer may have been
 * killed before it noted its change. */
static inline bool sr_set_leaves(const sr_ring *ring, size_t position, int64_t id, bool is_row,
                                 float mass) {
    if (ring->prioritized)
        sr_store(&ring->trees[0].levels[0][position], sr_leaf(ring, id, is_row ? mass : 0),
                 release);
    if (!ring->has_census) return ring->prioritized;
    uint64_t leaf = sr_leaf(ring, id, is_row);
    uint64_t old =
        atomic_exchange_explicit(&sr_census(ring)->levels[0][position], leaf, memory_order_release);
    if (ring->prioritized || (uint32_t)old != (uint32_t)leaf || ring->level_count == 1) return true;
    uint64_t parent = sr_load(&sr_census(ring)->levels[1][position / SR_FANOUT], relaxed);
    return !ring->log_count || sr_mass_in(parent) != SR_FANOUT;
}

/* These four work on every tree. The first recomputes the ancestors of a position's leaves, and the
 * second those of up to SR_LOG_ENTRIES positions. */
void sr_tree_refresh(const sr_ring *ring, size_t position);
void sr_tree_refresh_many(const sr_ring *ring, const size_t *positions, size_t count);
void sr_tree_rebuild(const sr_ring *ring);
/* Takes the mass off the position's leaves if they belong to `leaf`'s row, which is gone for good.
 * Returns whether there was any. The sums are left to the caller. */
bool sr_tree_unweigh(const sr_ring *ring, size_t position, uint64_t leaf);

/* Returns how many of the rows were still held. */
size_t sr_tree_update(const sr_ring *ring, const int64_t *ids, const float *masses, size_t count);
#endif
