#include "values.h"

#include <stdlib.h>

#include "vacancy.h"
#include "disk.h"

/* Copies `size` bytes of the record's values from `skip` on, or with `compare` only compares. */
static bool visit(const sr_ring *ring, const sr_record *row, int64_t id, size_t skip, size_t size,
                  char *data, bool compare) {
    const sr_heap *heap = &ring->heap;
    sr_blocks blocks = sr_blocks_of(ring, row);
    if (blocks.span > heap->blocks) return false;
    bool gaps = blocks.span != sr_blocks_for(sr_bytes_before(ring, row, heap->values));
    size_t block = (uint64_t)blocks.first % heap->blocks;
    for (size_t left = blocks.span, run; size && left;
         left -= run, block = (block + run) % heap->blocks) {
        run = gaps ? 1 : left < heap->blocks - block ? left : heap->blocks - block;
        if (sr_load(&heap->owners[block], relaxed) != sr_owner_word(id, false)) continue;
        size_t room = run * SR_HEAP_BLOCK, passed = skip < room ? skip : room;
        size_t part = size < room - passed ? size : room - passed;
        const char *from = heap->bytes + block * SR_HEAP_BLOCK + passed;
        sr_expect(ring, from, part);
        if (!compare) memcpy(data, from, part);
        else if (memcmp(data, from, part)) return false;
        SR_PAUSE("heap.read");
        skip -= passed, size -= part, data += part;
    }
    return !size;
}

void sr_empty_value(sr_value *value) {
    if (value->owned) free(value->data);
    *value = (sr_value){0};
}

void sr_read_value(const sr_ring *ring, const sr_field *field, const sr_record *row, int64_t id,
                   sr_arena *arena, sr_value *value) {
    size_t place = sr_place_in_heap(ring, field);
    uint32_t size = sr_value_size(ring, row, place);
    sr_empty_value(value);
    if (!size || !sr_unchanged(row, id)) return;
    if (size <= ring->heap.blocks * SR_HEAP_BLOCK) {
        size_t at = sr_add(&arena->used, size);
        bool fits = sr_within(at, size, 0, arena->size);
        char *data = fits ? arena->data + at : malloc(size);
        if (!data) {
            arena->failure = SR_NO_MEMORY;
            return;
        }
        *value = (sr_value){data, size, !fits, id};
        if (visit(ring, row, id, sr_bytes_before(ring, row, place), size, data, false)) return;
    }
    if (sr_unchanged(row, id)) arena->failure = SR_CORRUPT;
}

bool sr_value_equals(const sr_ring *ring, const sr_field *field, const sr_record *row, int64_t id,
                     const sr_value *value) {
    size_t place = sr_place_in_heap(ring, field);
    return sr_value_size(ring, row, place) == value->size &&
           visit(ring, row, id, sr_bytes_before(ring, row, place), value->size, value->data, true);
}

bool sr_copy_values(const sr_ring *ring, const sr_record *row, int64_t id, size_t total, char *to) {
    return visit(ring, row, id, 0, total, to, false);
}

size_t sr_heap_in_use(const sr_ring *ring) {
    size_t used = 0;
    for (sr_scan scan = sr_scan_records(ring); sr_scan_next(ring, &scan);) {
        for (size_t position = scan.start; position < scan.stop; position++) {
            const sr_record *row = sr_record_at(ring, position);
            int64_t id = sr_id(sr_load(&row->stamp, relaxed));
            if (position + 16 < scan.stop) sr_prefetch_line(sr_record_at(ring, position + 16));
            if (!sr_has_frame(ring, row, id)) continue;
            size_t size = sr_bytes_before(ring, row, ring->heap.values);
            if (sr_unchanged(row, id)) used += size;
        }
    }
    return used;
}
