#include "descent.h"

#include "random.h"
#include "tree.h"

/* In proportion to mass. It counts rather than searches, since no branch here is predictable. */
static SR_INLINE size_t choose_child(const sr_family *children, uint64_t *random) {
    double target = sr_fraction(random) * children->across[3];
    double before[] = {0, children->across[0], children->across[1], children->across[2]};
    size_t column = (size_t)(before[1] <= target) + (before[2] <= target) + (before[3] <= target);
    size_t row = 0;
    for (int r = 0; r < 3; r++) row += children->down[r][column] <= target - before[column];
    return 4 * row + column;
}

/* A change is on its way up to this node, or its author died: finish it. */
static void repair(const sr_ring *ring, size_t level, size_t index) {
    for (; level; level--) index *= SR_FANOUT;
    if (ring->writable) sr_tree_refresh(ring, index);
}

/* The fewest nodes that have just the span's positions below them. */
typedef struct {
    size_t count;
    struct {
        size_t level, index;
        uint64_t word;
        double running;
    } nodes[2 * 2 * SR_FANOUT * SR_MAX_LEVELS];
} cover;

static void include(const sr_ring *ring, cover *into, size_t level, size_t index) {
    uint64_t word = sr_load(&ring->trees[0].levels[level][index], relaxed);
    double before = into->count ? into->nodes[into->count - 1].running : 0;
    if (!(sr_mass_in(word) > 0)) return;
    into->nodes[into->count].level = level;
    into->nodes[into->count].index = index;
    into->nodes[into->count].word = word;
    into->nodes[into->count++].running = before + sr_mass_in(word);
}

static void include_range(const sr_ring *ring, cover *into, size_t start, size_t stop) {
    for (size_t level = 0; start < stop; level++, start /= SR_FANOUT, stop /= SR_FANOUT) {
        bool top = level + 1 == ring->level_count;
        while (start < stop && (top || start % SR_FANOUT)) include(ring, into, level, start++);
        while (start < stop && stop % SR_FANOUT) include(ring, into, level, --stop);
    }
}

/* Starts each draw at a node of the span's cover. */
static void enter_span(const sr_ring *ring, sr_span span, uint64_t *random, size_t *indices,
                       uint64_t *words, uint8_t *levels, size_t count) {
    cover parts;
    size_t capacity = (size_t)ring->capacity, stop = span.first + span.count;
    parts.count = 0;
    include_range(ring, &parts, span.first, stop < capacity ? stop : capacity);
    if (stop > capacity) include_range(ring, &parts, 0, stop - capacity);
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
}

/* All draws take each step down together, so that their cache misses overlap. */
SR_VECTORIZED void sr_descend(const sr_ring *ring, sr_span span, uint64_t *random,
                              size_t *positions, uint64_t *leaves, size_t count) {
    _Atomic uint64_t *const *levels = ring->trees[0].levels;
    uint64_t state = *random;
    uint8_t starts[SR_ROUND]; /* the level of the node that each draw starts from */
    sr_family children;
    if (span.count < (size_t)ring->capacity)
        enter_span(ring, span, &state, positions, leaves, starts, count);
    else {
        memset(starts, (int)ring->level_count, count);
        sr_read_family(levels[ring->level_count - 1], &children);
    }
    for (size_t level = ring->level_count; level--;) {
        bool top = level + 1 == ring->level_count;
        size_t real = level ? ring->level_size[level - 1] / SR_FANOUT : (size_t)ring->capacity;
        for (size_t i = 0; i < count; i++) {
            if (starts[i] <= level || (!top && !leaves[i])) continue;
            size_t first = top ? 0 : positions[i] * SR_FANOUT;
            if (!top) {
                sr_read_family(&levels[level][first], &children);
                if ((float)children.across[3] != sr_mass_in(leaves[i]))
                    repair(ring, level + 1, positions[i]);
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
