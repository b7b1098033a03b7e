#include "records.h"

#include "bytes.h"
#include "stacks.h"
#include "tree.h"
#include "units.h"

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
    return true;
}

static bool dump_one(const sr_ring *ring, const sr_packing *packing, size_t position,
                     sr_entry *entry, char *record) {
    const sr_record *row = sr_record_at(ring, position);
    uint64_t stamp = sr_load(&row->stamp, acquire); /* R1 */
    if (sr_state(stamp) != SR_ROW && sr_state(stamp) != SR_FRAME) return false;
    if (sr_id(stamp) < sr_floor(ring)) return false;
    float mass = ring->prioritized ? sr_mass_in(atomic_load(&ring->levels[0][position])) : 0;
    *entry = (sr_entry){sr_id(stamp), mass, row->back, (uint8_t)sr_state(stamp)};
    SR_PAUSE("save.copying");
    for (const sr_piece *piece = packing->pieces; piece < packing->pieces + packing->piece_count;
         piece++) {
        const sr_unit *unit = ring->unit_count ? sr_unit_at(ring, piece->in_row) : NULL;
        char *to = record + piece->in_record;
        if (!unit) sr_copy(to, (const char *)row + piece->in_row, piece->size);
        else SR_READ_UNIT(unit, row, base, sr_copy(to, base + piece->in_row, piece->size))
    }
    return sr_unchanged(row, entry->id);
}

size_t sr_dump(const sr_ring *ring, const sr_packing *packing, size_t start, size_t stop,
               sr_entry *entries, char *records) {
    size_t count = 0;
    for (size_t position = start; position < stop; position++) {
        char *record = records + count * packing->record_size;
        int tries = REREADS;
        while (tries && !dump_one(ring, packing, position, &entries[count], record)) tries--;
        count += tries > 0;
    }
    return count;
}

void sr_restore(const sr_ring *ring, const sr_packing *packing, const sr_entry *entries,
                const char *records, size_t count) {
    for (size_t i = 0; i < count; i++, records += packing->record_size) {
        sr_entry entry = entries[i];
        if (entry.kind != SR_ROW && entry.kind != SR_FRAME) continue;
        size_t position = sr_position(ring, entry.id);
        sr_record *row = sr_record_at(ring, position);
        for (size_t p = 0; p < packing->piece_count; p++) {
            const sr_piece *piece = &packing->pieces[p];
            sr_copy((char *)row + piece->in_row, records + piece->in_record, piece->size);
        }
        row->back = entry.back;
        sr_store(&row->next, ~entry.id, relaxed);
        sr_store(&row->stamp, sr_stamp(entry.id, entry.kind), relaxed);
        if (ring->prioritized)
            sr_store(&ring->levels[0][position],
                     sr_leaf(ring, entry.id, entry.kind == SR_ROW ? entry.mass : 0), relaxed);
    }
}

int64_t sr_finish_restore(const sr_ring *ring) {
    int64_t held = 0;
    for (size_t position = 0, extent = sr_extent(ring); position < extent; position++) {
        sr_record *row = sr_record_at(ring, position);
        if (position + 16 < extent) __builtin_prefetch(sr_record_at(ring, position + 16));
        uint64_t stamp = sr_load(&row->stamp, relaxed);
        int64_t id = sr_id(stamp);
        if (sr_state(stamp) != SR_ROW) continue;
        if (ring->stack && !sr_frames_held(ring, row, id)) { /* others may still need its frame */
            sr_store(&row->stamp, sr_stamp(id, SR_FRAME), relaxed);
            if (ring->prioritized)
                sr_store(&ring->levels[0][position], sr_leaf(ring, id, 0), relaxed);
            continue;
        }
        held++;
        sr_record *previous = sr_record_of(ring, id - row->back);
        if (row->back && sr_is_row(ring, previous, id - row->back))
            sr_store(&previous->next, id, relaxed);
    }
    sr_tree_rebuild(ring);
    return held;
}
