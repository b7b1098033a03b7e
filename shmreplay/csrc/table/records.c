#include "records.h"

#include "bytes.h"
#include "groups.h"
#include "links.h"
#include "removal.h"
#include "stacks.h"
#include "units.h"
#include "disk.h"

#define AHEAD 64  /* records prefetched */
#define REREADS 8 /* a position that is being overwritten usually holds a new record at once */

bool sr_packing_fits(const sr_ring *ring, const sr_packing *packing) {
    for (size_t p = 0; p < packing->piece_count; p++) {
        const sr_piece *piece = &packing->pieces[p];
        const sr_unit *unit = sr_unit_at(ring, piece->in_row);
        if (!sr_within(piece->in_row, piece->size, SR_RECORD_HEADER,
                       unit ? unit->offset + unit->size : ring->stride) ||
            !sr_within(piece->in_record, piece->size, 0, packing->record_size))
            return false;
    }
    return (!ring->heap.blocks ||
            sr_within(packing->extent, SR_EXTENT_BYTES + 4 * ring->heap.values, 0,
                      packing->record_size)) &&
           (packing->draws < 0 || sr_within((size_t)packing->draws, 4, 0, packing->record_size)) &&
           (packing->seen < 0 || (size_t)packing->seen < packing->record_size);
}

static bool dump_one(const sr_ring *ring, const sr_packing *packing, size_t position,
                     sr_chunk *chunk, size_t *lacking) {
    sr_entry *entry = &chunk->entries[chunk->count];
    char *record = chunk->records + chunk->count * packing->record_size;
    const sr_record *row = sr_record_at(ring, position);
    if (ring->on_disk) sr_expect_records(ring, position, 1);
    uint64_t stamp = sr_load(&row->stamp, acquire); /* R1 */
    if (sr_state(stamp) != SR_ROW && sr_state(stamp) != SR_FRAME) return false;
    if (sr_id(stamp) < sr_floor(ring)) return false;
    float mass =
        ring->prioritized ? sr_mass_in(atomic_load(&ring->trees[0].levels[0][position])) : 0;
    *entry = (sr_entry){sr_id(stamp), mass, row->back, (uint8_t)sr_state(stamp)};
    uint8_t seen = entry->kind == SR_ROW ? stamp >> 2 & packing->groups : 0;
    if (packing->seen >= 0) record[packing->seen] = (char)sr_delivered(ring, position, seen);
    if (entry->kind == SR_ROW && sr_load(&row->next, relaxed) == sr_marked_end(entry->id))
        entry->kind = SR_LAST_ROW;
    if (packing->draws >= 0 && ring->max_draws)
        memcpy(record + packing->draws,
               &(uint32_t){(uint32_t)atomic_load(sr_draws_word(ring, row))}, 4);
    SR_PAUSE("save.copying");
    for (const sr_piece *piece = packing->pieces; piece < packing->pieces + packing->piece_count;
         piece++) {
        const sr_unit *unit = ring->unit_count ? sr_unit_at(ring, piece->in_row) : NULL;
        char *to = record + piece->in_record;
        if (!unit) sr_copy(to, (const char *)row + piece->in_row, piece->size);
        else SR_READ_UNIT(unit, row, base, sr_copy(to, base + piece->in_row, piece->size))
    }
    size_t size = sr_bytes_before(ring, row, ring->heap.values);
    bool fits = size <= chunk->room - chunk->value_bytes;
    if (size > ring->heap.blocks * SR_HEAP_BLOCK ||
        (size && fits &&
         !sr_copy_values(ring, row, entry->id, size, chunk->values + chunk->value_bytes)) ||
        !sr_unchanged(row, entry->id))
        return false;
    if (!fits) *lacking = size;
    else chunk->count++, chunk->value_bytes += size;
    return true;
}

size_t sr_dump(const sr_ring *ring, const sr_packing *packing, size_t start, size_t stop,
               sr_chunk *chunk, size_t *lacking) {
    for (*lacking = 0; start < stop && !*lacking; start += !*lacking)
        for (int tries = REREADS; tries && !dump_one(ring, packing, start, chunk, lacking);)
            tries--;
    return start;
}

static void restore_values(const sr_ring *ring, sr_record *row, int64_t id, const char *values,
                           size_t size) {
    const sr_heap *heap = &ring->heap;
    sr_blocks blocks = {sr_blocks_of(ring, row).first, (uint32_t)sr_blocks_for(size)};
    memcpy((char *)row + heap->extent, &blocks, sizeof blocks);
    for (size_t i = 0; i < blocks.span; i++, values += SR_HEAP_BLOCK, size -= SR_HEAP_BLOCK) {
        size_t block = ((uint64_t)blocks.first + i) % heap->blocks;
        sr_store(&heap->owners[block], sr_owner_word(id, false), relaxed);
        memcpy(heap->bytes + block * SR_HEAP_BLOCK, values,
               size < SR_HEAP_BLOCK ? size : SR_HEAP_BLOCK);
    }
}

bool sr_restore(const sr_ring *ring, const sr_packing *packing, const sr_chunk *chunk) {
    const char *records = chunk->records;
    size_t at = 0, size = 0;
    for (size_t i = 0; i < chunk->count; i++, records += packing->record_size, at += size) {
        sr_entry entry = chunk->entries[i];
        size = 0;
        for (size_t v = 0; v < ring->heap.values; v++) {
            uint32_t one;
            memcpy(&one, records + packing->extent + SR_EXTENT_BYTES + 4 * v, sizeof one);
            size += one;
        }
        if (size > chunk->room - at) return false;
        bool is_last = entry.kind == SR_LAST_ROW;
        if (is_last) entry.kind = SR_ROW;
        if (entry.kind != SR_ROW && entry.kind != SR_FRAME) continue;
        size_t position = sr_position(ring, entry.id);
        sr_record *row = sr_record_at(ring, position);
        for (size_t p = 0; p < packing->piece_count; p++) {
            const sr_piece *piece = &packing->pieces[p];
            sr_copy((char *)row + piece->in_row, records + piece->in_record, piece->size);
        }
        if (ring->heap.blocks) restore_values(ring, row, entry.id, chunk->values + at, size);
        row->back = entry.back;
        int64_t next = entry.id + sr_reach(entry.back, false); /* a guess, as a writer makes it */
        if (!sr_is_open_link(ring, entry.id, next)) next = ~entry.id;
        sr_store(&row->next, is_last ? sr_marked_end(entry.id) : next, relaxed);
        uint32_t draws = 0;
        uint64_t seen = packing->seen < 0 ? 0 : (uint8_t)records[packing->seen] & packing->groups;
        if (packing->draws >= 0) memcpy(&draws, records + packing->draws, sizeof draws);
        if (ring->max_draws) {
            sr_store(sr_draws_word(ring, row), sr_leaf(ring, entry.id, 0) | draws, relaxed);
            if (draws >= ring->max_draws) entry.kind = ring->stack ? SR_FRAME : SR_VOID;
        }
        if (entry.kind != SR_ROW) seen = 0; /* they would be taken for a remover's tag */
        sr_store(&row->stamp, sr_stamp(entry.id, entry.kind) | seen << 2, relaxed);
        sr_set_leaves(ring, position, entry.id, entry.kind == SR_ROW, entry.mass);
    }
    return at == chunk->room;
}

int64_t sr_link_restored(const sr_ring *ring, size_t start, size_t stop) {
    int64_t held = 0, head = sr_head(ring);
    if (stop > sr_extent(ring)) stop = sr_extent(ring);
    for (size_t position = start; position < stop; position++) {
        sr_record *row = sr_record_at(ring, position);
        if (position + AHEAD < stop) sr_prefetch_line(sr_record_at(ring, position + AHEAD));
        uint64_t stamp = sr_load(&row->stamp, relaxed);
        int64_t id = sr_id(stamp);
        if (!stamp && !ring->eviction) { /* or cursors would keep looking for a row to come */
            size_t behind = sr_position(ring, head - 1) + (size_t)ring->capacity - position;
            id = head - 1 - (int64_t)(behind % (size_t)ring->capacity);
            sr_store(&row->stamp, sr_stamp(id, SR_VOID), relaxed);
        }
        if (sr_state(stamp) != SR_ROW) continue;
        if (ring->stack && !sr_frames_held(ring, row, id)) { /* others may still need its frame */
            sr_store(&row->stamp, sr_stamp(id, SR_FRAME), relaxed);
            sr_set_leaves(ring, position, id, false, 0);
            continue;
        }
        held++;
        int64_t before = id - sr_reach(row->back, true);
        sr_record *previous = sr_record_of(ring, before);
        /* A store would cost a write to memory, even of the value that is there. */
        if (before != id && sr_is_row(ring, previous, before) &&
            sr_load(&previous->next, relaxed) != id)
            sr_store(&previous->next, id, relaxed);
    }
    return held;
}
