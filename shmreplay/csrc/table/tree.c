#include "tree.h"

#include <float.h>
#include <math.h>

#include "bytes.h"

#define GROUP 256 /* leaves that climb the tree together */
#define AHEAD 16  /* nodes prefetched */

bool sr_mass_of(const sr_ring *ring, double priority, float *mass) {
    if (!(priority >= 0 && priority <= DBL_MAX)) return false;
    double value = priority >= FLT_MIN && priority <= FLT_MAX
                       ? powf((float)priority, (float)ring->alpha)
                       : pow(priority, ring->alpha);
    if (value > (float)SR_MAX_MASS) return false;
    *mass = priority == 0 ? 0 : value < FLT_MIN ? FLT_MIN : (float)value;
    return true;
}

float sr_largest_mass(const sr_ring *ring) {
    uint32_t bits = sr_load(&ring->control->largest_mass, relaxed);
    return bits ? sr_mass_in(bits) : 1;
}

void sr_note_mass(const sr_ring *ring, float mass) {
    /* Positive floats order as their bits do. */
    uint32_t bits = sr_float_bits(mass), seen = sr_load(&ring->control->largest_mass, relaxed);
    while (mass > 1 && bits > seen && !sr_swap(&ring->control->largest_mass, &seen, bits)) {}
}

/* Swaps in the sum of the children, unless the node is no longer `*word`, which it then updates. */
static SR_INLINE bool try_to_sum(_Atomic uint64_t *node, uint64_t *word,
                                 const _Atomic uint64_t *children) {
    float total = (float)sr_sum_of_family(children);
    SR_PAUSE("tree.summed");
    uint64_t version = (*word >> 32) + 1;
    return sr_swap(node, word, version << 32 | sr_float_bits(total)); /* T2 */
}

/* Afterwards the node includes every change to its children that the caller has made or seen, and
 * so does each later version of it. tree.h has the argument. */
static SR_INLINE void recompute(const sr_tree *tree, size_t level, size_t index) {
    _Atomic uint64_t *node = &tree->levels[level][index];
    const _Atomic uint64_t *children = &tree->levels[level - 1][index * SR_FANOUT];
    uint64_t word = atomic_load(node); /* T1 */
    if (!try_to_sum(node, &word, children)) {
        word = atomic_fetch_add(node, 0); /* T3 */
        if (!try_to_sum(node, &word, children)) try_to_sum(node, &word, children);
    }
    SR_PAUSE("tree.stored");
}

/* Replaces the nodes by their parents, and returns how many there are without the repeats. It may
 * miss a repeat where parents are far apart, which costs only time. */
static SR_INLINE size_t climb_to_parents(size_t *nodes, size_t count) {
    uint8_t last_with[GROUP]; /* for each remainder, the place of the last parent that had it */
    if (count > 1) memset(last_with, 0, sizeof last_with);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        size_t parent = nodes[i] / SR_FANOUT;
        if (kept && nodes[last_with[parent % GROUP]] == parent) continue;
        last_with[parent % GROUP] = (uint8_t)kept;
        nodes[kept++] = parent;
    }
    return kept;
}

/* Recomputes the ancestors of the given leaves. Overwrites `nodes`. */
SR_VECTORIZED static void refresh(const sr_ring *ring, const sr_tree *tree, size_t *nodes,
                                  size_t count) {
    for (size_t level = 1; level < ring->level_count; level++) {
        count = climb_to_parents(nodes, count);
        for (size_t i = 0, fetched = 1; i < count; i++) {
            for (; fetched < count && fetched < i + AHEAD; fetched++) {
                sr_prefetch_line_to_write((const void *)&tree->levels[level][nodes[fetched]]);
                sr_prefetch_children(&tree->levels[level - 1][nodes[fetched] * SR_FANOUT]);
            }
            recompute(tree, level, nodes[i]);
        }
    }
}

void sr_tree_refresh(const sr_ring *ring, size_t position) {
    for (size_t t = 0; t < ring->tree_count; t++)
        refresh(ring, &ring->trees[t], &(size_t){position}, 1);
}

void sr_tree_refresh_many(const sr_ring *ring, const size_t *positions, size_t count) {
    _Static_assert(SR_LOG_ENTRIES <= GROUP, "a whole log climbs together");
    size_t nodes[GROUP];
    for (size_t t = 0; t < ring->tree_count; t++) {
        memcpy(nodes, positions, count * sizeof *nodes);
        refresh(ring, &ring->trees[t], nodes, count);
    }
}

void sr_tree_rebuild(const sr_ring *ring) {
    for (size_t t = 0; t < ring->tree_count; t++)
        for (size_t level = 1; level < ring->level_count; level++)
            for (size_t index = 0; index < ring->level_size[level - 1] / SR_FANOUT; index++)
                recompute(&ring->trees[t], level, index);
}

bool sr_tree_unweigh(const sr_ring *ring, size_t position, uint64_t leaf) {
    bool any = false;
    for (size_t t = ring->tree_count; t--;) { /* the first last: a draw from it finishes the job */
        _Atomic uint64_t *at = &ring->trees[t].levels[0][position];
        for (uint64_t old = atomic_load(at); old >> 32 == leaf >> 32 && (uint32_t)old;)
            any |= sr_swap(at, &old, leaf >> 32 << 32);
    }
    return any;
}

static bool set_leaf(const sr_ring *ring, size_t position, int64_t id, float mass) {
    if (!sr_is_row(ring, sr_record_at(ring, position), id)) return false;
    SR_PAUSE("update.checked");
    _Atomic uint64_t *leaf = &ring->trees[0].levels[0][position];
    uint64_t old = atomic_load(leaf);
    do {
        if (!sr_leaf_is_for(ring, old, id)) return false;
        SR_PAUSE("update.loaded");
    } while (!sr_swap(leaf, &old, sr_leaf(ring, id, mass)));
    SR_PAUSE("update.stored");
    return true;
}

size_t sr_tree_update(const sr_ring *ring, const int64_t *ids, const float *masses, size_t count) {
    size_t applied = 0;
    for (size_t start = 0; start < count; start += GROUP) {
        size_t positions[GROUP], size = count - start < GROUP ? count - start : GROUP, changed = 0;
        float largest = 0;
        for (size_t i = 0; i < size; i++) {
            positions[i] = sr_position(ring, ids[start + i]);
            sr_prefetch_line(sr_record_at(ring, positions[i]));
            sr_prefetch_line_to_write((const void *)&ring->trees[0].levels[0][positions[i]]);
        }
        for (size_t i = 0; i < size; i++) {
            if (!set_leaf(ring, positions[i], ids[start + i], masses[start + i])) continue;
            positions[changed++] = positions[i];
            if (masses[start + i] > largest) largest = masses[start + i];
        }
        sr_note_mass(ring, largest);
        refresh(ring, &ring->trees[0], positions, changed);
        applied += changed;
    }
    return applied;
}
