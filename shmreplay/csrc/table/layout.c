#include "layout.h"

static size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

bool sr_pack_regions(sr_ring *ring, sr_regions *regions) {
    /* These bounds keep every sum and product below 2**63. */
    if (ring->capacity < 1 || ring->capacity > SR_MAX_CAPACITY || ring->slot_count < 1 ||
        ring->slot_count > (size_t)1 << 20)
        return false;
    size_t generations = ring->unit_count ? SR_UPDATER_SEATS * sizeof(uint32_t) : 0;
    regions->slots = sizeof(sr_control);
    regions->updaters = regions->slots + (ring->slot_count + SR_READER_SLOTS) * sizeof(sr_slot);
    regions->records = regions->trees = regions->updaters + round_up(generations, SR_APART);
    ring->level_count = 0;
    ring->tree_count = (size_t)ring->prioritized + ring->has_census;
    for (size_t nodes = (size_t)ring->capacity; ring->tree_count; nodes /= SR_FANOUT) {
        ring->level_size[ring->level_count++] = nodes = round_up(nodes, SR_FANOUT);
        regions->records += ring->tree_count * nodes * sizeof(uint64_t);
        if (nodes == SR_FANOUT) break;
    }
    return true;
}

static bool fields_fit(const sr_ring *ring) {
    if (ring->stride < sizeof(sr_record) || ring->stride > (size_t)1 << 31 || ring->stride % 8 ||
        ring->stack > SR_MAX_STACK || (ring->eviction && (ring->stack || ring->has_census)) ||
        (ring->max_draws && (!ring->has_census || ring->draws % 8 ||
                             !sr_within(ring->draws, 8, SR_RECORD_HEADER, ring->stride))) ||
        !sr_within(ring->distances, 8 * ring->stack, SR_RECORD_HEADER, ring->stride))
        return false;
    for (sr_field *field = ring->fields; field < ring->fields + ring->field_count; field++) {
        size_t stored = field->size;
        if (field->in_heap) {
            size_t sizes = ring->heap.extent + SR_EXTENT_BYTES;
            if (field->offset - sizes >= 4 * ring->heap.values || (field->offset - sizes) % 4 ||
                (field->outer && !ring->stack))
                return false;
            field->apart = true;
            continue;
        }
        if (field->outer &&
            (!sr_multiply(field->outer, field->inner, &stored) || stored > ring->stride ||
             !ring->stack || stored * ring->stack != field->size))
            return false;
        if (!sr_within(field->offset, stored, SR_RECORD_HEADER, ring->stride)) return false;
        field->apart = field->outer;
    }
    for (sr_unit *unit = ring->units; unit < ring->units + ring->unit_count; unit++) {
        if (unit->word % 8 || !sr_within(unit->word, 8, SR_RECORD_HEADER, ring->stride) ||
            unit->size > ring->stride || unit->stop > ring->field_count ||
            !sr_within(unit->offset, 2 * unit->size, unit->word + 8, ring->stride))
            return false;
        for (size_t f = 0; f < ring->field_count; f++) {
            sr_field *field = &ring->fields[f];
            if (f < unit->first || f >= unit->stop) { /* or it would be read as part of the unit */
                if (field->size && field->offset - unit->offset < unit->size) return false;
                continue;
            }
            if (field->apart ||
                !sr_within(field->offset, field->size, unit->offset, unit->offset + unit->size))
                return false;
            field->apart = true;
        }
    }
    return true;
}

static bool heap_fits(sr_ring *ring, sr_regions at) {
    sr_heap *heap = &ring->heap;
    if (!heap->blocks) return !heap->values;
    /* Stopped writers hold half the blocks at most. */
    heap->chunk = heap->blocks / (2 * ring->slot_count);
    if (heap->chunk > 32) heap->chunk = 32;
    return heap->chunk && heap->blocks <= (size_t)1 << 31 && ring->has_census &&
           heap->values <= 1 << 16 && heap->most <= (size_t)1 << 30 &&
           heap->most <= heap->blocks * SR_HEAP_BLOCK / 4 &&
           sr_within(heap->extent, SR_EXTENT_BYTES + 4 * heap->values, SR_RECORD_HEADER,
                     ring->stride) &&
           (at.owners | at.heap) % SR_APART == 0 &&
           sr_within(at.heap, heap->blocks * SR_HEAP_BLOCK, 0, at.records) &&
           sr_within(at.owners, heap->blocks * sizeof(uint64_t), at.trees, at.heap);
}

/* The groups' region starts with a line that says which seats they have. */
static bool groups_fit(const sr_ring *ring, sr_regions at) {
    size_t entries = (1 + SR_LOSSLESS_SEATS) * sizeof(sr_group);
    size_t bits = SR_LOSSLESS_SEATS * sr_words_of_bits(ring) * sizeof(uint64_t);
    if ((at.groups | at.undelivered) % SR_APART) return false;
    if (at.groups && !sr_within(at.groups, entries, at.trees, at.records)) return false;
    return !at.undelivered || sr_within(at.undelivered, bits, at.groups + entries, at.records);
}

static bool removers_fit(sr_regions at) {
    return !at.removers ||
           (at.removers % SR_APART == 0 &&
            sr_within(at.removers, SR_UPDATER_SEATS * sizeof(sr_remover), at.trees, at.records));
}

static bool acks_fit(const sr_ring *ring, sr_regions at) {
    size_t count = ring->ack_group_count;
    return !count || (count <= SR_LOSSLESS_SEATS && at.groups && at.acks % SR_APART == 0 &&
                      sr_within(at.acks, count * sr_ack_group_bytes(ring), at.trees, at.records));
}

/* Learners change leaves too, where draws are limited. */
static size_t logs_in(const sr_ring *ring, sr_regions at) {
    if (!at.logs) return 0;
    return ring->slot_count + (ring->max_draws ? SR_READER_SLOTS : 0);
}

static bool subtotals_and_logs_fit(const sr_ring *ring, sr_regions at) {
    size_t subtotals = ring->slot_count * sizeof(sr_subtotals);
    size_t logs = logs_in(ring, at) * sizeof(sr_change_log);
    if ((at.subtotals | at.logs) % SR_APART) return false;
    if (at.subtotals && !sr_within(at.subtotals, subtotals, at.trees, at.records)) return false;
    return !at.logs || sr_within(at.logs, logs, at.trees, at.records);
}

static bool rank_fits(const sr_ring *ring) {
    if (!ring->rank.is_used) return true;
    if (ring->rank.field >= ring->field_count) return false;
    const sr_field *field = &ring->fields[ring->rank.field];
    return field->size >= 1 && field->size <= 8 && !field->outer && !field->in_heap;
}

bool sr_map(sr_ring *ring, sr_regions at, char *base, size_t size) {
    sr_regions packed;
    if (!sr_pack_regions(ring, &packed) || !heap_fits(ring, at) || !fields_fit(ring) ||
        !groups_fit(ring, at) || !removers_fit(at) || !acks_fit(ring, at) || !rank_fits(ring) ||
        !subtotals_and_logs_fit(ring, at) ||
        (at.slots | at.updaters | at.trees | at.records) % SR_APART ||
        !sr_within(at.records, (size_t)ring->capacity * ring->stride, 0, size) ||
        !sr_within(at.trees, packed.records - packed.trees, 0, at.records) ||
        !sr_within(at.updaters, packed.trees - packed.updaters, 0, at.trees) ||
        !sr_within(at.slots, packed.updaters - packed.slots, packed.slots, at.updaters))
        return false;
    ring->reciprocal = UINT64_MAX / (uint64_t)ring->capacity;
    ring->control = (sr_control *)base;
    ring->slots = (sr_slot *)(base + at.slots);
    ring->generations = (_Atomic uint32_t *)(base + at.updaters);
    for (size_t t = 0; t < ring->tree_count; t++)
        for (size_t level = 0; level < ring->level_count; level++) {
            ring->trees[t].levels[level] = (_Atomic uint64_t *)(base + at.trees);
            at.trees += ring->level_size[level] * sizeof(uint64_t);
        }
    ring->rows = base + at.records;
    if (at.groups) ring->groups = (sr_group *)(base + at.groups) + 1;
    if (at.undelivered) ring->undelivered = (_Atomic uint64_t *)(base + at.undelivered);
    if (at.removers) ring->removers = (sr_remover *)(base + at.removers);
    ring->ack_groups = base + at.acks;
    if (at.subtotals) ring->subtotals = (sr_subtotals *)(base + at.subtotals);
    ring->logs = (sr_change_log *)(base + at.logs);
    ring->log_count = logs_in(ring, at);
    if (ring->heap.blocks) {
        ring->heap.owners = (_Atomic uint64_t *)(base + at.owners);
        ring->heap.bytes = base + at.heap;
    }
    ring->origin = ring->control->origin;
    return true;
}
