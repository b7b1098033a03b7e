/* What to read, once rows are chosen: single steps, n-step returns or sequences. */
#ifndef SR_GATHER_H
#define SR_GATHER_H

#include "protocol.h"

#define SR_BLOCK 16 /* the most picks in one call */

/* A chosen step, and its place in the batch. */
typedef struct {
    const sr_row *row, *late_row; /* the late fields come from the second */
    int64_t id, late_id;
    size_t index;
    bool ok;
} sr_pick;

typedef struct {
    char **columns; /* per field; NULL leaves one out */
    size_t n_step;
    double gamma;
    float *discount;        /* NULL without gamma */
    size_t length, burn_in; /* a length of 0 asks for transitions */
    uint8_t *mask;
} sr_reading;

/* R1 included. */
static inline sr_pick sr_pick_step(const sr_row *row, int64_t id, size_t index) {
    return (sr_pick){row, row, id, id, index, sr_is_step(row, id)};
}

/* Prefetches the other steps that reading this row will need. */
void sr_anticipate(const sr_ring *ring, const sr_reading *reading, const sr_row *row);

/* Both clear `ok` on the picks that were overwritten meanwhile. */
void sr_copy_picks(const sr_ring *ring, char *const *columns, sr_pick *picks, size_t count);
void sr_gather(const sr_ring *ring, const sr_reading *reading, sr_pick *picks, size_t count);

/* Reads steps by id, and sets held[i] to whether row i is good. */
void sr_read_ids(const sr_ring *ring, char *const *columns, const int64_t *ids, uint8_t *held,
                 size_t count);

#endif
