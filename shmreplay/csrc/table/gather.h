/* What to read, once rows are chosen: single rows, or sequences. */
#ifndef SR_GATHER_H
#define SR_GATHER_H

#include "bytes.h"
#include "values.h"

#define SR_BLOCK 16 /* the most picks in one call */

/* A chosen row, and its place in the batch. */
typedef struct {
    const sr_record *row, *late_row; /* the late fields come from the second */
    int64_t id, late_id;
    size_t index;
    bool ok;
} sr_pick;

typedef struct sr_reading sr_reading;
/* Reads each pick into the batch, and clears `ok` on those that were overwritten meanwhile. */
typedef void sr_gatherer(const sr_ring *ring, const sr_reading *reading, sr_pick *picks,
                         size_t count);
sr_gatherer sr_gather_rows, sr_gather_sequences;
/* Prefetches the further rows that will be needed for the rows at these positions. */
typedef void sr_anticipator(const sr_ring *ring, const sr_reading *reading, const size_t *positions,
                            size_t count);

struct sr_reading {
    sr_gatherer *gather;
    sr_anticipator *anticipate; /* or NULL */
    char **columns;             /* per field; NULL leaves one out */
    sr_arena *arenas;           /* per field, if any of the columns' is in the heap */
    size_t start, stop;         /* the bytes of a record that the columns come from */
    size_t bytes;               /* of one row in the columns */
    bool lacks_stack;           /* a stacked field is left out */
    size_t length, burn_in;     /* rows to follow from the chosen one on, and before it */
    uint8_t *mask;              /* NULL unless all of those are copied, as a sequence */
    int64_t *step_ids;          /* their ids, or NULL */
    uint8_t *first;             /* NULL unless sequences are whole, and run on across episodes */
};

/* Sets `start`, `stop`, `bytes` and `lacks_stack` from the columns. */
void sr_measure(const sr_ring *ring, sr_reading *reading);

static SR_INLINE void sr_prefetch_row(const sr_reading *reading, const sr_record *row) {
    if (reading->start) sr_prefetch_line(row);
    sr_prefetch((const char *)row + reading->start, reading->stop - reading->start);
}

/* Makes rows [start, stop) of the columns zeros, or empty. */
void sr_zero_rows(const sr_ring *ring, const sr_reading *reading, size_t start, size_t stop);

/* Reads rows by id, and sets held[i] to whether row i is good. The others are zeros. */
void sr_read_ids(const sr_ring *ring, const sr_reading *reading, const int64_t *ids, uint8_t *held,
                 size_t count);

#endif
