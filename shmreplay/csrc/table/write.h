/* Adding rows to streams: fields and links. */
#ifndef SR_WRITE_H
#define SR_WRITE_H

#include "bytes.h"
#include "claim.h"
#include "counts.h"
#include "eviction.h"
#include "heap.h"
#include "units.h"

/* A stream is one word: the id of its last row while an episode is open, or one of these. Lower
 * values are for the layer above. */
#define SR_STREAM_START (-1) /* the next row starts an episode */
#define SR_STREAM_CUT (-2)   /* it continues one whose earlier rows are not here */
#define SR_STREAM_GAP (-3)   /* the same, after rows were skipped: a broken link */

typedef struct {
    sr_claimer claimer;
    char *const *columns; /* of the call: one for each field */
    int64_t rows;         /* added so far */
    sr_heap_writer heap;
    sr_links links; /* made and broken in the current stretch */
} sr_writer;

/* The `back` of a row that follows no row here. */
static inline uint32_t sr_back_to_nothing(sr_writer *writer, int64_t stream) {
    if (stream == SR_STREAM_GAP) writer->links.broken++;
    return stream == SR_STREAM_CUT || stream == SR_STREAM_GAP ? SR_FAR : 0;
}

/* Names the values of the next record: those of row `index` of the columns, or for a FRAME none.
 * Stacked ones are left to the caller. */
static inline void sr_choose_values(sr_writer *writer, size_t index, unsigned state) {
    const sr_ring *ring = writer->claimer.ring;
    if (ring->rank.is_used) {
        size_t f = ring->rank.field;
        writer->claimer.rank = sr_rank_of(ring, writer->columns[f] + index * ring->fields[f].size);
    }
    for (size_t f = 0; ring->heap.blocks && f < ring->field_count; f++)
        if (ring->fields[f].in_heap && !ring->fields[f].outer)
            writer->heap.values[sr_place_in_heap(ring, &ring->fields[f])] =
                state == SR_ROW ? (const sr_value *)writer->columns[f] + index : NULL;
}

/* Claims a record, and stores the values that have been named for it. */
static inline sr_status sr_open_record(sr_writer *writer, unsigned state) {
    return writer->claimer.ring->heap.blocks
               ? sr_claim_with_values(&writer->claimer, &writer->heap, state)
               : sr_claim(&writer->claimer, state);
}

/* W4 for the claimed record, from row `index` of the columns. Stacks are left to the caller. */
static inline void sr_store_fields(const sr_writer *writer, size_t index) {
    const sr_ring *ring = writer->claimer.ring;
    char *const *columns = writer->columns, *row = (char *)writer->claimer.row;
    for (const sr_field *field = ring->fields, *end = field + ring->field_count; field < end;
         field++, columns++) {
        size_t size = field->size;
        if (field->apart) continue;
        if (size == 1) row[field->offset] = (*columns)[index];
        else sr_copy(row + field->offset, *columns + index * size, size);
        SR_PAUSE("add.copying");
    }
    if (ring->unit_count) sr_store_units(ring, writer->claimer.row, writer->columns, index);
}

/* For the claimed record, whose stream goes on. Streams mostly advance by the same distance each
 * step, and a right guess spares the next row its swap. Readers see through a wrong one at L2. */
static inline void sr_guess_next(const sr_writer *writer, int64_t previous_id) {
    const sr_claimer *claimer = &writer->claimer;
    int64_t guess = 2 * claimer->id - previous_id;
    if (claimer->ring->format_3 && sr_is_open_link(claimer->ring, claimer->id, guess))
        sr_store(&claimer->row->next, guess, relaxed);
}

/* W7, for the row that was committed last. */
static inline void sr_link(sr_writer *writer, sr_record *previous, int64_t previous_id) {
    int64_t next = sr_load(&previous->next, relaxed);
    if (next != writer->claimer.id && sr_is_open_link(writer->claimer.ring, previous_id, next)) {
        SR_PAUSE("add.linking");
        sr_swap(&previous->next, &next, writer->claimer.id);
    }
    SR_PAUSE("add.linked");
}

/* What a stream remembers of the row that was claimed last. An eviction rule links no rows. */
static inline int64_t sr_last_id(const sr_writer *writer) {
    return writer->claimer.ring->eviction ? SR_NOWHERE : writer->claimer.id;
}

/* Adds row `index` of the columns to a stream. */
sr_status sr_write_row(sr_writer *writer, size_t index, int64_t *stream, float mass);

/* Ends a stretch that added `rows` with masses up to `largest`: see sr_begin. */
void sr_account(sr_writer *writer, int64_t rows, float largest);

#endif
