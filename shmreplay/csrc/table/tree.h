/* The shared priority tree.
 *
 * A word is a 32-bit tag over a float32 mass (priority ** alpha). A leaf's tag is the lap of the
 * row that it belongs to, so an update for an overwritten row cannot land. An inner node's tag is
 * a version. Nodes are recomputed from their children, never adjusted, so nothing drifts and
 * anyone can finish what a dead process began. There is no root for all writers to fight over. */
#ifndef SR_TREE_H
#define SR_TREE_H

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
    uint64_t lap = ((uint64_t)id - (uint64_t)ring->origin) / (uint64_t)ring->capacity;
    return (lap + 1) << 32 | sr_float_bits(mass);
}

static inline bool sr_leaf_is_for(const sr_ring *ring, uint64_t leaf, int64_t id) {
    return leaf >> 32 == sr_leaf(ring, id, 0) >> 32;
}

/* False for a priority that is negative, not finite, or too large. */
bool sr_mass_of(const sr_ring *ring, double priority, float *mass);
float sr_largest_mass(const sr_ring *ring);
void sr_note_mass(const sr_ring *ring, float mass);
double sr_total_mass(const sr_ring *ring);

/* Recomputes the ancestors of the given leaves. Overwrites `nodes`. */
void sr_tree_refresh(const sr_ring *ring, size_t *nodes, size_t count);
void sr_tree_rebuild(const sr_ring *ring);
/* Takes the mass off a leaf that draws keep landing on in vain, unless it has changed since. */
void sr_tree_silence(const sr_ring *ring, size_t position, uint64_t leaf);
/* Returns how many of the rows were still held. */
size_t sr_tree_update(const sr_ring *ring, const int64_t *ids, const float *masses, size_t count);
/* Draws positions and reports their leaves; a leaf of 0 is a draw that failed. */
void sr_tree_draw(const sr_ring *ring, uint64_t *random, size_t *positions, uint64_t *leaves,
                  size_t count);

#endif
