#include "descent.h"

#include <stdlib.h>

#include "cover.h"
#include "random.h"

/* In proportion to mass. It counts rather than searches, since no branch here is predictable. */
static SR_INLINE size_t choose_child(const sr_family *children, uint64_t *random) {
    double target = sr_fraction(random) * children->across[3];
    double before[] = {0, children->across[0], children->across[1], children->across[2]};
    size_t column = (size_t)(before[1] <= target) + (before[2] <= target) + (before[3] <= target);
    size_t row = 0;
    for (int r = 0; r < 3; r++) row += children->down[r][column] <= target - before[column];
    return 4 * row + column;
}

/* A change is on its way up to this node, or its author died: finish it. The first is far more
 * common, and then help only gets in the author's way. So a round repairs one node of each level.
 */
static void repair(const sr_ring *ring, size_t level, size_t index) {
    for (; level; level--) index *= SR_FANOUT;
    if (ring->writable) sr_tree_refresh(ring, index);
}

/* Starts each draw at a node of the span's cover. */
static void enter_span(const sr_ring *ring, sr_span span, uint64_t *random, size_t *indices,
                       uint64_t *words, uint8_t *levels, size_t count) {
    sr_cover parts = sr_make_cover(ring, ring->trees, span);
    for (size_t i = 0; i < count; i++) {
        indices[i] = words[i] = levels[i] = 0;
        if (!parts.count) continue;
        size_t low = 0, high = parts.count - 1;
        double target = sr_fraction(random) * parts.nodes[high].running;
        while (low < high) {
            size_t middle = (low + high) / 2;
            if (parts.nodes[middle].running <= target) low = middle + 1;
            else high = middle;
        }
        indices[i] = parts.nodes[low].index;
        words[i] = parts.nodes[low].word;
        levels[i] = (uint8_t)parts.nodes[low].level;
    }
    free(parts.nodes);
}

/* All draws take each step down together, so that their cache misses overlap. */
SR_VECTORIZED void sr_descend(const sr_ring *ring, sr_span span, uint64_t *random,
                              size_t *positions, uint64_t *leaves, size_t count) {
    _Atomic uint64_t *const *levels = ring->trees[0].levels;
    uint64_t state = *random;
    uint8_t starts[SR_ROUND]; /* the level of the node that each draw starts from */
    sr_family children;
    if (span.count < (size_t)ring->capacity || sr_sums_lag(ring))
        enter_span(ring, span, &state, positions, leaves, starts, count);
    else {
        memset(starts, (int)ring->level_count, count);
        sr_read_family(levels[ring->level_count - 1], &children);
    }
    for (size_t level = ring->level_count; level--;) {
        bool top = level + 1 == ring->level_count;
        size_t real = level ? ring->level_size[level - 1] / SR_FANOUT : (size_t)ring->capacity;
        bool has_repaired = false;
        for (size_t i = 0; i < count; i++) {
            if (starts[i] <= level || (!top && !leaves[i])) continue;
            size_t first = top ? 0 : positions[i] * SR_FANOUT;
            if (!top) {
                sr_read_family(&levels[level][first], &children);
                if ((float)children.across[3] != sr_mass_in(leaves[i]) && !has_repaired) {
                    repair(ring, level + 1, positions[i]);
                    has_repaired = true;
                }
            }
            size_t chosen = choose_child(&children, &state);
            uint64_t word = sr_load(&levels[level][first + chosen], relaxed);
            bool found = sr_mass_in(word) > 0 && first + chosen < real;
            positions[i] = found ? first + chosen : 0;
            leaves[i] = found ? word : 0;
            if (level) sr_prefetch_children(&levels[level - 1][positions[i] * SR_FANOUT]);
        }
        SR_PAUSE("draw.descended");
    }
    *random = state;
}
