#include "cover.h"

#include <stdlib.h>

typedef struct {
    const sr_tree *tree;
    sr_cover cover;
    size_t room;
    size_t *changed, changed_count; /* a position in each family whose sums are stale, in order */
    bool out_of_memory;
} builder;

static int compare_positions(const void *one, const void *other) {
    size_t first = *(const size_t *)one, second = *(const size_t *)other;
    return (first > second) - (first < second);
}

static void list_changes(const sr_ring *ring, builder *self) {
    for (sr_change_log *log = NULL; (log = sr_next_log(ring, log));) {
        size_t room = self->changed_count + SR_LOG_ENTRIES;
        size_t *longer = realloc(self->changed, room * sizeof *longer);
        if (!longer) {
            self->out_of_memory = true;
            return;
        }
        self->changed = longer;
        self->changed_count += sr_read_log(ring, log, longer + self->changed_count);
    }
    if (self->changed) qsort(self->changed, self->changed_count, sizeof(size_t), compare_positions);
}

static bool is_stale(const builder *self, size_t level, size_t index) {
    if (!self->changed_count || level == 0) return false;
    size_t width = 1, low = 0, high = self->changed_count;
    while (level--) width *= SR_FANOUT;
    while (low < high) { /* to the first change that is not before the node */
        size_t middle = (low + high) / 2;
        if (self->changed[middle] / width < index) low = middle + 1;
        else high = middle;
    }
    return low < self->changed_count && self->changed[low] / width == index;
}

static void append(builder *self, size_t level, size_t index, uint64_t word) {
    sr_cover *cover = &self->cover;
    if (!(sr_mass_in(word) > 0)) return;
    if (cover->count == self->room) {
        size_t room = 2 * self->room + 128;
        sr_cover_node *longer = realloc(cover->nodes, room * sizeof *longer);
        if (!longer) {
            self->out_of_memory = true;
            return;
        }
        cover->nodes = longer;
        self->room = room;
    }
    double before = cover->count ? cover->nodes[cover->count - 1].running : 0;
    cover->nodes[cover->count++] = (sr_cover_node){level, index, word, before + sr_mass_in(word)};
}

static void include(builder *self, size_t level, size_t index) {
    _Atomic uint64_t *const *levels = self->tree->levels;
    if (!is_stale(self, level, index)) {
        append(self, level, index, sr_load(&levels[level][index], relaxed));
    } else if (level == 1) {
        float mass = (float)sr_sum_of_family(&levels[0][index * SR_FANOUT]);
        append(self, level, index, sr_float_bits(mass));
    } else {
        for (size_t child = 0; child < SR_FANOUT; child++)
            include(self, level - 1, index * SR_FANOUT + child);
    }
}

static void include_range(const sr_ring *ring, builder *self, size_t start, size_t stop) {
    for (size_t level = 0; start < stop; level++, start /= SR_FANOUT, stop /= SR_FANOUT) {
        bool top = level + 1 == ring->level_count;
        while (start < stop && (top || start % SR_FANOUT)) include(self, level, start++);
        while (start < stop && stop % SR_FANOUT) include(self, level, --stop);
    }
}

sr_cover sr_make_cover(const sr_ring *ring, const sr_tree *tree, sr_span span) {
    builder self = {.tree = tree};
    size_t capacity = (size_t)ring->capacity, stop = span.first + span.count;
    if (!ring->writable) list_changes(ring, &self);
    include_range(ring, &self, span.first, stop < capacity ? stop : capacity);
    if (stop > capacity) include_range(ring, &self, 0, stop - capacity);
    free(self.changed);
    if (self.out_of_memory) self.cover.count = 0;
    return self.cover;
}

bool sr_sums_lag(const sr_ring *ring) {
    if (ring->writable) return false;
    for (sr_change_log *log = NULL; (log = sr_next_log(ring, log));)
        if (sr_has_unsummed(log)) return true;
    return false;
}

double sr_total_mass(const sr_ring *ring, const sr_tree *tree) {
    if (!sr_sums_lag(ring)) {
        if (ring->writable) sr_sum_logs(ring);
        return sr_sum_of_family(tree->levels[ring->level_count - 1]);
    }
    sr_cover cover = sr_make_cover(ring, tree, (sr_span){0, (size_t)ring->capacity});
    double total = cover.count ? cover.nodes[cover.count - 1].running : 0;
    free(cover.nodes);
    return total;
}
